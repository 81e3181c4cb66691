//! The sequencer's thread and the workers.

mod presence;
mod sequencer;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, at, bounded, never, select_biased};
pub use presence::{Presence, Travel};
use sequencer::{Job, Product, Sequencer};
pub use sequencer::{Parts, Rules};

use crate::{
    clock,
    cores::Crew,
    inspector::{Heat, Inspection, Inspector, Workspace},
    message::{Controls, Fault, Trigger},
    source::FeedEvent,
    watchdog::{Beat, Watchdog},
};

pub type Judge = sequencer::Judge<Arc<Inspector>>;
pub type Part = sequencer::Part<Arc<Inspector>>;
type Answer = (u64, Result<(Heat, Inspection), Fault>);

impl Product for Arc<Inspector> {
    type Answer = (Heat, Inspection);

    fn delay(&self) -> Option<Duration> {
        self.calibration.camera.trigger_delay_ms.map(clock::from_ms)
    }

    fn controls(&self) -> &Controls {
        &self.calibration.camera.controls
    }
}

pub enum Command {
    Trigger(Trigger),
    /// Parts from now on wait for the numbered change of product.
    Hold(u64),
    Install {
        change: Option<u64>,
        judge: Judge,
    },
    /// Finish the open parts, then end.
    Stop,
}

pub struct Pipeline {
    pub commands: Sender<Command>,
    pub frames: Sender<FeedEvent>,
    pub skipped: Arc<AtomicU64>,
    /// Ends after [`Command::Stop`] or the source's end, once every part is finished.
    pub thread: JoinHandle<()>,
}

struct Channels {
    commands: Receiver<Command>,
    frames: Receiver<FeedEvent>,
    jobs: Sender<Job<Arc<Inspector>>>,
    answers: Receiver<Answer>,
    skipped: Arc<AtomicU64>,
}

impl Pipeline {
    /// `finish` gets each part in order, on the sequencer's thread.
    pub fn start(
        rules: Rules,
        judge: Judge,
        watchdog: &mut Watchdog,
        finish: impl FnMut(Part) + Send + 'static,
    ) -> Result<Self> {
        let (jobs, queue) = bounded::<Job<Arc<Inspector>>>(rules.workers);
        let (reply, answers) = bounded(rules.workers);
        let crew = Arc::new(Crew::new(rules.workers)?);
        for _ in 0..rules.workers {
            let (queue, reply, crew) = (queue.clone(), reply.clone(), crew.clone());
            watchdog.spawn("worker", move |beat| {
                let mut workspace = Workspace::default();
                while let Ok(Job { ticket, product, frame }) = beat.waiting(|| queue.recv()) {
                    let inspection = crew.run(|| product.inspect(&frame, &mut workspace));
                    let _ = reply.send((ticket, inspection.map(|found| (product.heat(&found, &workspace), found))));
                }
                Ok(())
            })?;
        }
        let ((commands, commands_in), (frames, frames_in), skipped) =
            (bounded(1024), bounded(2), Arc::<AtomicU64>::default());
        let channels = Channels { commands: commands_in, frames: frames_in, jobs, answers, skipped: skipped.clone() };
        let thread =
            watchdog.spawn("sequencer", move |beat| sequence(Sequencer::new(rules, judge), &channels, beat, finish))?;
        Ok(Self { commands, frames, skipped, thread })
    }
}

fn sequence(
    mut sequencer: Sequencer<Arc<Inspector>>,
    channels: &Channels,
    beat: &Beat,
    mut finish: impl FnMut(Part),
) -> Result<()> {
    let (no_frames, mut ending) = (never(), false);
    while !(ending && sequencer.is_idle() && channels.commands.is_empty()) {
        let frames = if sequencer.wants_frame() { &channels.frames } else { &no_frames };
        let expiry = sequencer.next_expiry().map_or_else(never, at);
        // Commands come before frames, so that a trigger is known before the frame that follows it.
        beat.waiting(|| {
            select_biased! {
                recv(channels.answers) -> answer => {
                    let (ticket, answer) = answer?;
                    sequencer.answer(ticket, answer);
                }
                recv(channels.commands) -> command => match command? {
                    Command::Trigger(trigger) => sequencer.trigger(trigger),
                    Command::Hold(change) => sequencer.hold(change),
                    Command::Install { change, judge } => sequencer.install(change, judge),
                    Command::Stop => {
                        sequencer.stop();
                        ending = true;
                    }
                },
                recv(frames) -> event => match event? {
                    FeedEvent::Frame(capture) => sequencer.frame(capture),
                    FeedEvent::Up => sequencer.camera(None),
                    FeedEvent::Down(fault) => sequencer.camera(Some(fault)),
                    FeedEvent::End => {
                        sequencer.camera(Some("the source has no more frames".into()));
                        ending = true;
                    }
                },
                recv(expiry) -> _ => {}
            }
            anyhow::Ok(())
        })?;
        sequencer.advance(Instant::now(), |job| drop(channels.jobs.send(job)), &mut finish);
        channels.skipped.store(sequencer.skipped, Ordering::Relaxed);
    }
    Ok(())
}
