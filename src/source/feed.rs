//! Keeps a source open: notices a stall or a frozen picture, and opens it again after any fault.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use super::{Capture, Kind, Next, Settings, camera};
use crate::{
    clock,
    cores::lock,
    frame::Frame,
    message::{Controls, Reason},
    watchdog::Beat,
};

const POLL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_millis(250);
/// Cameras and programs are slow to give their first frame.
const FIRST_FRAME: Duration = Duration::from_secs(10);
/// A picture frozen for this long gets the source opened again.
const FROZEN: Duration = Duration::from_secs(3);

/// This many in a row are a fault of the camera.
const DAMAGED_FRAMES: u64 = 5;

pub enum FeedEvent {
    Frame(Capture),
    Up,
    Down(String),
    End,
}

pub struct Feed {
    settings: Settings,
    /// Whether frames come only when a wire triggers the camera, so that silence is normal.
    wired: bool,
    controls: Mutex<Arc<Controls>>,
    latest: Mutex<Option<Arc<Frame>>>,
    stopped: AtomicBool,
}

/// What outlasts one opening of the source.
struct Run<'a> {
    settings: Settings,
    /// `None` before the first report, then the fault if there is one.
    reported: Option<Option<String>>,
    previous: Option<Arc<Frame>>,
    emit: &'a mut dyn FnMut(FeedEvent),
}

impl Run<'_> {
    fn report(&mut self, fault: Option<String>) {
        if self.reported.as_ref() != Some(&fault) {
            (self.emit)(fault.clone().map_or(FeedEvent::Up, FeedEvent::Down));
            self.reported = Some(fault);
        }
    }
}

enum Closed {
    ForGood,
    ForNewControls,
}

impl Feed {
    pub fn new(settings: Settings, wired: bool) -> Self {
        Self { settings, wired, controls: Mutex::default(), latest: Mutex::default(), stopped: AtomicBool::new(false) }
    }

    /// Sets the product's camera controls. A camera is opened again if they differ.
    pub fn set_controls(&self, controls: &Controls) {
        let mut current = lock(&self.controls);
        if **current != *controls && self.settings.kind == Kind::Camera {
            *current = Arc::new(controls.clone());
        }
    }

    /// The newest frame, while the source is up.
    pub fn latest(&self) -> Option<Arc<Frame>> {
        lock(&self.latest).clone()
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Runs until the source ends or [`Feed::stop`] is called.
    pub fn run(&self, beat: &Beat, emit: &mut dyn FnMut(FeedEvent)) {
        let mut run = Run { settings: self.settings.clone(), reported: None, previous: None, emit };
        while !self.is_stopped() {
            beat.busy();
            match self.run_once(&mut run, beat) {
                Ok(Closed::ForGood) => break,
                Ok(Closed::ForNewControls) => run.report(Some("the camera is taking new settings".into())),
                Err(error) => {
                    *lock(&self.latest) = None;
                    run.report(Some(format!("{error:#}")));
                    std::thread::sleep(RETRY);
                }
            }
        }
    }

    fn run_once(&self, run: &mut Run, beat: &Beat) -> Result<Closed> {
        let controls = lock(&self.controls).clone();
        let mut source = run.settings.open(&controls)?;
        let (live, is_camera) = (!self.settings.on_demand(), self.settings.kind == Kind::Camera);
        tracing::debug!("opened {}", source.describe());
        if self.wired || !live {
            run.report(None);
        }
        let stall =
            |period: Duration| self.settings.stall_ms.map_or((4 * period).max(Duration::from_secs(1)), clock::from_ms);
        let (mut heard, mut changed) = (Instant::now(), Instant::now());
        let (mut period, mut damaged) = (None, 0);
        while !self.is_stopped() {
            beat.busy();
            if !Arc::ptr_eq(&controls, &lock(&self.controls)) {
                drop(source);
                camera::reset_controls(&run.settings, &controls);
                return Ok(Closed::ForNewControls);
            }
            let mut capture = match source.next(POLL)? {
                Next::Frame(capture) => capture,
                Next::End => {
                    (run.emit)(FeedEvent::End);
                    break;
                }
                Next::NotYet => {
                    let patience = period.map_or(FIRST_FRAME.max(stall(Duration::ZERO)), stall);
                    if live && !self.wired && heard.elapsed() > patience {
                        bail!("{} has stalled: it gives no frames", source.describe());
                    }
                    continue;
                }
            };
            (heard, period) = (Instant::now(), Some(capture.period).filter(|period| !period.is_zero()));
            capture.controls = is_camera.then(|| controls.clone());
            damaged = if capture.frame.is_err() && live { damaged + 1 } else { 0 };
            if damaged == DAMAGED_FRAMES {
                run.report(Some(format!("{} gives only damaged frames", source.describe())));
            }
            if let Ok(frame) = capture.frame.clone() {
                let frozen = live && self.settings.frozen_check != Some(false) && run.previous.as_ref() == Some(&frame);
                if frozen {
                    let cause = format!("{} is frozen: a frame is identical to the last", source.describe());
                    capture.frame = Err(Reason::Camera.because(&cause));
                    if changed.elapsed() > FROZEN && !self.wired {
                        bail!(cause);
                    }
                    run.report(Some(cause));
                } else {
                    changed = heard;
                    run.report(None);
                }
                // A camera that was unplugged forgets its size.
                if let (true, None, Ok(size)) = (is_camera, run.settings.size(), frame.size()) {
                    (run.settings.width, run.settings.height) = (Some(size.width), Some(size.height));
                }
                *lock(&self.latest) = Some(frame.clone());
                run.previous = Some(frame);
            }
            beat.waiting(|| (run.emit)(FeedEvent::Frame(capture)));
        }
        Ok(Closed::ForGood)
    }
}
