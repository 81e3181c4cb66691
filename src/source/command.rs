//! MJPEG from another program's standard output.

use std::{
    io::{BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    process::{Child, ChildStdout, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Capture, Next, Settings, Source, mjpeg::Splitter, readable};
use crate::{clock, cores::lock, files::without_secrets, frame::Frame};

pub struct Command {
    program: String,
    child: Child,
    output: ChildStdout,
    /// The last line on its standard error.
    complaint: Arc<Mutex<String>>,
    splitter: Splitter,
    chunk: Vec<u8>,
    lag: Duration,
    last_frame: Option<Instant>,
    period: Duration,
}

impl Command {
    pub fn start(settings: &Settings) -> Result<Self> {
        let (program, arguments) = settings.command.split_first().context("source.command is empty")?;
        let mut command = std::process::Command::new(program);
        // A group of its own, so that a script's children are stopped with it.
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.env_remove("NOTIFY_SOCKET").spawn().with_context(|| {
            let hint = if program.contains(' ') { " (give each argument as a string of its own)" } else { "" };
            format!("cannot run {:?}{hint}", without_secrets(program))
        })?;
        let (output, errors) = child.stdout.take().zip(child.stderr.take()).context("the command has no pipes")?;
        let complaint = Arc::<Mutex<String>>::default();
        let latest = complaint.clone();
        std::thread::spawn(move || {
            let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
            while errors.by_ref().take(4096).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                let text = without_secrets(String::from_utf8_lossy(&line).trim());
                if !text.is_empty() {
                    tracing::debug!("command: {text}");
                    *lock(&latest) = text.chars().take(200).collect();
                }
                line.clear();
            }
        });
        Ok(Self {
            program: program.clone(),
            child,
            output,
            complaint,
            splitter: Splitter::default(),
            chunk: vec![0; 64 << 10],
            lag: clock::from_ms(settings.lag_ms.unwrap_or(0)),
            last_frame: None,
            period: Duration::ZERO,
        })
    }

    fn capture(&mut self, bytes: Vec<u8>) -> Capture {
        let capture = Capture::now(Ok(Frame::encoded(bytes)));
        if let Some(gap) = self.last_frame.replace(capture.arrived).map(|last| capture.arrived - last) {
            // One stall must not pass for the usual rate.
            let usual = gap.min(2 * self.period + Duration::from_millis(100));
            self.period = if self.period.is_zero() { gap } else { (self.period * 7 + usual) / 8 };
        }
        Capture { exposed: clock::before(capture.arrived, self.lag), period: self.period, ..capture }
    }

    fn ended(&mut self) -> anyhow::Error {
        // Its last words and its status come a moment after the pipe closes.
        std::thread::sleep(Duration::from_millis(50));
        let how =
            self.child.try_wait().ok().flatten().map_or("it closed its output".into(), |status| status.to_string());
        anyhow!("{} ended ({how}) {}", self.program, lock(&self.complaint))
    }
}

impl Source for Command {
    fn next(&mut self, timeout: Duration) -> Result<Next> {
        let end = Instant::now() + timeout;
        loop {
            if let Some(bytes) = self.splitter.frame() {
                return Ok(Next::Frame(self.capture(bytes)));
            }
            let left = end.saturating_duration_since(Instant::now());
            if left.is_zero() || !readable(&self.output, left)? {
                return Ok(Next::NotYet);
            }
            match self.output.read(&mut self.chunk)? {
                0 => return Err(self.ended()),
                length => self.splitter.push(&self.chunk[..length])?,
            }
        }
    }

    fn describe(&self) -> String {
        format!("MJPEG from {}", self.program)
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
