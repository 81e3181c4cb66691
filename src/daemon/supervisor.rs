//! Watches the stages, and tells the broker, the outputs, the log and systemd how the station is.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use sd_notify::NotifyState;
use tokio::sync::mpsc::UnboundedSender;

use super::station::Station;
use crate::{
    gpio::Signal,
    message::{Alarm, AlarmKind, State, Status, to_json},
    mqtt::Outgoing,
    watchdog::Watchdog,
};

const TICK: Duration = Duration::from_millis(100);
/// A stage that is on one thing for this long, or for four deadlines if that is more, takes the process down.
const HANG: Duration = Duration::from_secs(30);
/// With no deadline, as for a folder.
const SLOWEST_FRAME: Duration = Duration::from_secs(600);

pub struct Supervisor {
    pub station: Arc<Station>,
    /// The stages that a verdict depends on.
    pub line: Watchdog,
    /// The disk and the network, whose slowness must not stop the line.
    pub support: Watchdog,
    pub alarms: Receiver<Alarm>,
    pub broker: UnboundedSender<Outgoing>,
    pub outputs: Sender<Signal>,
    pub skipped: Arc<AtomicU64>,
    pub told: Told,
}

/// What has been said, and when.
#[derive(Default)]
pub struct Told {
    status: Option<Status>,
    stats: Option<Instant>,
    checks: Option<Instant>,
    pub broker_reached: bool,
}

fn is_due(last: &mut Option<Instant>, period: Duration) -> bool {
    let due = last.is_none_or(|last| last.elapsed() >= period);
    *last = if due { Some(Instant::now()) } else { *last };
    due
}

pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

impl Supervisor {
    /// One round, of at most a tick. An error means that the process must end.
    pub fn tick(&mut self) -> Result<()> {
        self.tick_within(TICK)
    }

    /// Ticks briskly until `done`.
    pub fn until(&mut self, mut done: impl FnMut(&Self) -> bool) -> Result<()> {
        while !done(self) {
            self.tick_within(TICK / 50)?;
        }
        self.tick_within(Duration::ZERO)
    }

    fn tick_within(&mut self, wait: Duration) -> Result<()> {
        let alarms: Vec<Alarm> = self.alarms.recv_timeout(wait).into_iter().chain(self.alarms.try_iter()).collect();
        alarms.into_iter().for_each(|alarm| self.take(alarm));
        let deadline = self.station.config.deadline();
        let limit = deadline.map_or(SLOWEST_FRAME, |deadline| HANG.max(4 * deadline));
        self.line.check(limit)?;
        self.support.check(limit)?;

        let prompt = self.line.check(deadline.map_or(limit, |deadline| deadline.max(Duration::from_secs(1)))).is_ok();
        let _ = self.outputs.try_send(Signal::Alive { ready: prompt && self.station.board().is_ready() });
        if is_due(&mut self.told.checks, 5 * TICK) {
            notify(&[NotifyState::Watchdog]);
            self.check_frames_and_scores();
        }
        let status = self.station.board().status();
        if self.told.status.as_ref() != Some(&status) {
            self.tell(status);
        }
        let stats_period = self.station.config.mqtt.as_ref().map(|mqtt| Duration::from_secs(mqtt.stats_s.into()));
        self.station.board().tally.counts.skipped_frames = self.skipped.load(Ordering::Relaxed);
        if stats_period.is_some_and(|period| is_due(&mut self.told.stats, period)) {
            self.send_stats();
        }
        Ok(())
    }

    pub fn send_stats(&self) {
        let _ = self.broker.send(Outgoing::Stats(to_json(&self.station.board().tally.stats())));
    }

    pub fn tell(&mut self, status: Status) {
        let words = [
            format!("{:?}", status.state).to_lowercase(),
            status.recipe.clone().unwrap_or_default(),
            status.detail.clone(),
        ];
        let line = words
            .into_iter()
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(": ")
            .replace(char::is_control, " ");
        // The alarms behind a degraded state are logged as they come.
        if status.state != State::Degraded && self.told.status.as_ref() != Some(&status) {
            tracing::info!("{line}");
        }
        notify(&[NotifyState::Status(&line)]);
        let _ = self.broker.send(Outgoing::Status(status.clone()));
        self.told.status = Some(status);
    }

    fn check_frames_and_scores(&mut self) {
        let board = self.station.board();
        let (inspector, drifting) = (board.inspector().cloned(), board.alarms.contains_key(&AlarmKind::Drift));
        let good = inspector.as_ref().map_or(&[][..], |inspector| &inspector.calibration.measured.scores);
        let drift = board.tally.drift(good, &self.station.config.alarms, drifting);
        drop(board);
        let size = self
            .station
            .feed
            .latest()
            .filter(|_| !self.station.config.source.on_demand())
            .and_then(|frame| frame.size().ok());
        let shape = inspector.zip(size).map(|(inspector, size)| inspector.calibration.prepare.place(size)).transpose();
        drift.into_iter().chain([AlarmKind::Format.unless(&shape)]).for_each(|alarm| self.take(alarm));
    }

    fn take(&mut self, alarm: Alarm) {
        let mut board = self.station.board();
        board.source_known |= alarm.kind == AlarmKind::Camera;
        let before =
            if alarm.active { board.alarms.get(&alarm.kind).cloned() } else { board.alarms.remove(&alarm.kind) };
        let news = before.as_ref().map_or(alarm.active, |before| !alarm.active || before.detail != alarm.detail);
        if alarm.active && news {
            board.alarms.insert(alarm.kind, alarm.clone());
        }
        // A new connection has missed whatever was said without one.
        let connected = alarm.kind == AlarmKind::Broker && !alarm.active;
        let (status, standing) =
            (board.status(), board.alarms.values().filter(|_| connected).cloned().collect::<Vec<_>>());
        drop(board);
        match (news, alarm.active) {
            (true, true) => tracing::warn!("{}", alarm.detail.replace(char::is_control, " ")),
            (true, false) => tracing::info!(
                "over: {}",
                before.map(|before| before.detail).unwrap_or_default().replace(char::is_control, " ")
            ),
            _ => {}
        }
        if connected {
            self.told.broker_reached = true;
            self.tell(status);
        }
        for alarm in standing.iter().chain((news && alarm.kind != AlarmKind::Broker).then_some(&alarm)) {
            let _ = self.broker.send(Outgoing::Alarm(to_json(alarm)));
        }
    }
}
