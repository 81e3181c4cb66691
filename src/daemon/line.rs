//! Source, triggers and pipeline joined: what `run` and `capture` share.

use std::sync::Arc;

use anyhow::{Context, Result};
use crossbeam_channel::Sender;

use super::config::{BadConfig, Config, Mode};
use crate::{
    message::{Alarm, AlarmKind, Trigger},
    pipeline::{Command, Judge, Part, Pipeline, Presence},
    source::{Feed, FeedEvent, Kind},
    watchdog::Watchdog,
};

pub struct Line {
    pub pipeline: Pipeline,
    pub feed: Arc<Feed>,
    presence: Option<Presence>,
}

impl Line {
    /// Starts all but the source. `finish` gets each part in order.
    pub fn new(
        config: &Config,
        judge: Judge,
        watchdog: &mut Watchdog,
        finish: impl FnMut(Part) + Send + 'static,
    ) -> Result<Self> {
        if config.source.kind == Kind::Folder {
            config.source.open(&Default::default()).context(BadConfig)?;
        }
        let (presence, trigger_line) =
            (config.presence().context(BadConfig)?, config.gpio.open_trigger().context(BadConfig)?);
        let feed = Arc::new(Feed::new(config.source.clone(), config.trigger.mode == Mode::Camera));
        if let Judge::Ready(inspector) = &judge {
            feed.set_controls(&inspector.calibration.camera.controls);
        }
        let pipeline = Pipeline::start(config.rules(), judge, watchdog, finish)?;
        if let Some(input) = trigger_line {
            let commands = pipeline.commands.clone();
            watchdog.spawn("trigger", move |beat| {
                input.run(beat, |at| _ = commands.send(Command::Trigger(Trigger::at(at))))
            })?;
        }
        Ok(Self { pipeline, feed, presence })
    }

    /// Starts the source. Its state goes to `alarms`.
    pub fn open_source(
        &mut self,
        watchdog: &mut Watchdog,
        alarms: Sender<Alarm>,
    ) -> Result<std::thread::JoinHandle<()>> {
        let (feed, frames, mut presence) = (self.feed.clone(), self.pipeline.frames.clone(), self.presence.take());
        let mut blind = 0;
        let mut forward = move |event: FeedEvent| {
            let event = match (event, &mut presence) {
                (FeedEvent::Frame(capture), Some(presence)) => {
                    let part = presence.watch(capture);
                    // One bad frame hides no part, since a part is in many.
                    let was = std::mem::replace(&mut blind, 0);
                    blind = if part.is_err() { was + 1 } else { 0 };
                    if (was >= BLIND_FRAMES) != (blind >= BLIND_FRAMES) {
                        let _ = alarms.send(AlarmKind::Camera.unless(
                            &part.as_ref().map_err(|error| anyhow::anyhow!("cannot watch for parts: {error:#}")),
                        ));
                    }
                    let Ok(Some(part)) = part else { return };
                    FeedEvent::Frame(part)
                }
                (event, _) => event,
            };
            match &event {
                FeedEvent::Up => _ = alarms.send(AlarmKind::Camera.clear()),
                FeedEvent::Down(fault) => _ = alarms.send(AlarmKind::Camera.raise(fault)),
                FeedEvent::Frame(_) | FeedEvent::End => {}
            }
            let _ = frames.send(event);
        };
        watchdog.spawn("source", move |beat| {
            feed.run(beat, &mut forward);
            Ok(())
        })
    }
}

/// Unreadable frames in a row before presence is said to be blind.
const BLIND_FRAMES: u32 = 3;
