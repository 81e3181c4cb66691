//! Where frames come from: a camera, a folder, another program, or the synthetic conveyor.

pub mod camera;
mod command;
mod feed;
mod folder;
mod mjpeg;
mod settings;
pub mod synthetic;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
pub use feed::{Feed, FeedEvent};
pub use settings::{Kind, Settings};

use crate::{
    frame::Frame,
    message::{Controls, Fault},
};

/// A frame, or the failure to get one, and when.
#[derive(Clone, Debug)]
pub struct Capture {
    pub frame: Result<Arc<Frame>, Fault>,
    /// No later than the start of its exposure.
    pub exposed: Instant,
    pub arrived: Instant,
    /// The usual time from one frame to the next.
    pub period: Duration,
    /// Frames that the driver dropped just before this one.
    pub lost: u32,
    /// A file's name, which becomes the part id.
    pub name: Option<String>,
    /// The product's controls that a camera took it with.
    pub controls: Option<Arc<Controls>>,
}

impl Capture {
    /// A frame later than this after it was due may show another part.
    pub fn longest_wait(&self) -> Duration {
        Duration::from_millis(250).max(self.period * 5 / 2)
    }

    pub fn now(frame: Result<Frame, Fault>) -> Self {
        let (now, frame) = (Instant::now(), frame.map(Arc::new));
        Self { frame, exposed: now, arrived: now, period: Duration::ZERO, lost: 0, name: None, controls: None }
    }
}

pub enum Next {
    Frame(Capture),
    NotYet,
    End,
}

pub trait Source: Send {
    /// Waits at most about `timeout`. After an error the source must be opened again.
    fn next(&mut self, timeout: Duration) -> Result<Next>;

    fn describe(&self) -> String;
}

/// Holds a source to a frame rate.
struct Pace {
    period: Option<Duration>,
    due: Instant,
}

impl Pace {
    fn new(fps: Option<f64>) -> Self {
        Self { period: fps.map(|fps| Duration::from_secs_f64(fps.recip())), due: Instant::now() }
    }

    /// Whether the next frame fell due within `timeout`.
    fn wait(&mut self, timeout: Duration) -> bool {
        let Some(period) = self.period else { return true };
        let remaining = self.due.saturating_duration_since(Instant::now());
        std::thread::sleep(remaining.min(timeout));
        if remaining <= timeout {
            self.due = (self.due + period).max(Instant::now());
        }
        remaining <= timeout
    }
}

/// Waits for a device or pipe to have something to read, or to fail.
fn readable(file: impl std::os::fd::AsFd, timeout: Duration) -> Result<bool> {
    use rustix::event::{PollFd, PollFlags, poll};
    match poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&timeout.try_into()?)) {
        Err(rustix::io::Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}
