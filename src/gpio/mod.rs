//! The trigger input and the outputs, through the GPIO character device.

mod pulses;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use gpiocdev::{
    Request,
    line::{Bias, EdgeDetection, Value},
};
use pulses::Pulses;
use serde::Deserialize;

use crate::{
    clock::{self, from_ms},
    message::{Alarm, AlarmKind, Verdict},
    watchdog::Beat,
};

/// How long one word from the supervisor keeps the ready and heartbeat outputs going.
const LEASE: Duration = Duration::from_millis(500);

/// The `[gpio]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// Default: `/dev/gpiochip0`.
    pub chip: Option<PathBuf>,
    pub trigger: Option<TriggerLine>,
    pub pass: Option<PulseLine>,
    pub reject: Option<PulseLine>,
    pub ready: Option<ReadyLine>,
    pub heartbeat: Option<HeartbeatLine>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TriggerLine {
    line: u32,
    #[serde(default)]
    active_low: bool,
    #[serde(default = "ms::<2>")]
    debounce_ms: u32,
    /// Default: as the board has it.
    pull: Option<Pull>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Pull {
    Up,
    Down,
    None,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PulseLine {
    line: u32,
    #[serde(default)]
    active_low: bool,
    #[serde(default = "ms::<50>")]
    pulse_ms: u32,
    /// From the trigger to the pulse. Default: the pulse comes with the verdict.
    delay_ms: Option<u32>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadyLine {
    line: u32,
    #[serde(default)]
    active_low: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeartbeatLine {
    line: u32,
    #[serde(default)]
    active_low: bool,
    #[serde(default = "ms::<1000>")]
    period_ms: u32,
}

fn ms<const DEFAULT: u32>() -> u32 {
    DEFAULT
}

/// What the outputs are told.
pub enum Signal {
    /// With no `trigger` time a pulse might meet another part, so none is given.
    Verdict { verdict: Verdict, trigger: Option<Instant> },
    /// Every stage is alive, and whether a part would be inspected now.
    Alive { ready: bool },
    /// Finish the pending pulses, then end.
    Stop,
}

impl Settings {
    /// The line and polarity of pass, reject, ready and heartbeat.
    fn outputs(&self) -> [Option<(u32, bool)>; 4] {
        let [pass, reject] = [self.pass, self.reject].map(|pulse| pulse.map(|pulse| (pulse.line, pulse.active_low)));
        [
            pass,
            reject,
            self.ready.map(|ready| (ready.line, ready.active_low)),
            self.heartbeat.map(|beat| (beat.line, beat.active_low)),
        ]
    }

    pub fn validate(&self, deadline_ms: u32) -> Result<()> {
        let mut lines: Vec<u32> =
            self.outputs().into_iter().flatten().map(|(line, _)| line).chain(self.trigger.map(|t| t.line)).collect();
        lines.sort_unstable();
        lines.windows(2).try_for_each(|pair| {
            ensure!(pair[0] != pair[1], "gpio line {} is used twice", pair[0]);
            Ok(())
        })?;
        for (name, pulse) in [("pass", self.pass), ("reject", self.reject)] {
            let Some(PulseLine { pulse_ms, delay_ms, .. }) = pulse else { continue };
            ensure!((1..=10_000).contains(&pulse_ms), "gpio.{name}.pulse_ms must be from 1 to 10000");
            ensure!(
                delay_ms.is_none_or(|delay| delay > deadline_ms && delay <= 60_000),
                "gpio.{name}.delay_ms must exceed trigger.deadline_ms ({deadline_ms}), so that the verdict is in by then, and be at most 60000"
            );
        }
        ensure!(self.heartbeat.is_none_or(|beat| beat.period_ms >= 20), "gpio.heartbeat.period_ms must be at least 20");
        Ok(())
    }

    fn request(
        &self,
        line: u32,
        active_low: bool,
        set_up: impl FnOnce(&mut gpiocdev::request::Builder),
    ) -> Result<Request> {
        let chip = self.chip.clone().unwrap_or("/dev/gpiochip0".into());
        let mut builder = Request::builder();
        builder.on_chip(&chip).with_consumer("gonogo").with_line(line);
        if active_low {
            builder.as_active_low();
        }
        set_up(&mut builder);
        builder.request().with_context(|| format!("cannot take gpio line {line} of {}", chip.display()))
    }

    pub fn open_trigger(&self) -> Result<Option<TriggerInput>> {
        let Some(TriggerLine { line, active_low, debounce_ms, pull }) = self.trigger else { return Ok(None) };
        let debounce = from_ms(debounce_ms);
        let bias = pull.map(|pull| match pull {
            Pull::Up => Bias::PullUp,
            Pull::Down => Bias::PullDown,
            Pull::None => Bias::Disabled,
        });
        let request = self.request(line, active_low, |builder| {
            builder
                .as_input()
                .with_bias(bias)
                .with_edge_detection(EdgeDetection::RisingEdge)
                .with_debounce_period(debounce);
            builder.with_kernel_event_buffer_size(1024);
        })?;
        Ok(Some(TriggerInput { request, debounce }))
    }

    pub fn open_outputs(&self) -> Result<Option<Outputs>> {
        let mut lines = [const { None }; 4];
        for (request, output) in lines.iter_mut().zip(self.outputs()) {
            let open =
                |(line, active_low)| self.request(line, active_low, |builder| _ = builder.as_output(Value::Inactive));
            *request = output.map(open).transpose()?;
        }
        Ok(lines.iter().any(Option::is_some).then(|| Outputs { settings: self.clone(), lines, levels: [false; 4] }))
    }
}

pub struct TriggerInput {
    request: Request,
    debounce: Duration,
}

impl TriggerInput {
    /// Calls `trigger` with the time of each active edge, for ever.
    pub fn run(self, beat: &Beat, trigger: impl Fn(Instant)) -> Result<()> {
        loop {
            let edge = beat.waiting(|| self.request.read_edge_event()).context("cannot read the trigger line")?;
            // The kernel stamps an edge when the line has held for the debounce time.
            trigger(clock::before(clock::from_monotonic(Duration::from_nanos(edge.timestamp_ns)), self.debounce));
        }
    }
}

pub struct Outputs {
    settings: Settings,
    lines: [Option<Request>; 4],
    levels: [bool; 4],
}

impl Outputs {
    fn set(&mut self, levels: [bool; 4]) -> Result<()> {
        for ((line, level), wanted) in self.lines.iter().zip(&mut self.levels).zip(levels) {
            if let Some(line) = line.as_ref().filter(|_| std::mem::replace(level, wanted) != wanted) {
                line.set_lone_value(wanted.into()).context("cannot set a gpio output")?;
            }
        }
        Ok(())
    }

    /// Drives the outputs. This thread touches neither disk nor network.
    pub fn run(mut self, signals: &Receiver<Signal>, beat: &Beat, alarm: impl Fn(Alarm)) -> Result<()> {
        let lines = [(self.settings.pass, Verdict::Pass), (self.settings.reject, Verdict::Reject)];
        let mut pulses =
            lines.map(|(line, verdict)| Pulses::new(from_ms(line.map_or(0, |line| line.pulse_ms)), verdict));
        let half_beat = self.settings.heartbeat.map(|heartbeat| from_ms(heartbeat.period_ms) / 2);
        let (mut ready_until, mut toggled, mut stopping, mut missed) = (Instant::now(), Instant::now(), false, 0);
        loop {
            let now = Instant::now();
            let ready = now < ready_until && !stopping;
            let toggles = half_beat.is_some_and(|half| now >= toggled + half);
            toggled = if toggles { now } else { toggled };
            let [pass, reject] = pulses.each_mut().map(|pulses| pulses.level(now));
            self.set([pass, reject, ready, ready && self.levels[3] != toggles])?;
            if std::mem::replace(&mut missed, pulses[0].missed + pulses[1].missed) != missed {
                alarm(AlarmKind::Gpio.raise(format_args!("{missed} pulses could not be given on time")));
            }
            let next_pulse = pulses.iter().filter_map(Pulses::next_change).min();
            if stopping && next_pulse.is_none() {
                return Ok(());
            }
            let wake = [next_pulse, half_beat.map(|half| toggled + half), ready.then_some(ready_until)];
            match beat.waiting(|| signals.recv_deadline(wake.into_iter().flatten().min().unwrap_or(now + LEASE))) {
                Ok(Signal::Verdict { verdict, trigger }) => {
                    let index = usize::from(verdict == Verdict::Reject);
                    match (lines[index].0, trigger) {
                        (Some(line), Some(trigger)) => {
                            pulses[index].add(line.delay_ms.map_or_else(Instant::now, |delay| trigger + from_ms(delay)))
                        }
                        (Some(_), None) => pulses[index].missed += 1,
                        (None, _) => {}
                    }
                }
                Ok(Signal::Alive { ready }) => {
                    ready_until = Instant::now() + if ready { LEASE } else { Duration::ZERO }
                }
                Ok(Signal::Stop) => stopping = true,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        // Some chips hold a released line where it was.
        let _ = self.set([false; 4]);
    }
}
