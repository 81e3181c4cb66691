//! From a finished part to everything that hears of it.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use super::{
    config::Config,
    station::{Board, Shown},
};
use crate::{
    clock,
    cores::lock,
    frame::Frame,
    inspector::Heat,
    journal::{self, Archive, Entry, Listener},
    message::{Alarm, AlarmKind, Delivery, PartResult, Reason, Verdict},
    mqtt::Outgoing,
    pipeline::{Part, Parts},
    watchdog::Beat,
};

/// A power cut loses at most about this much of the journal.
const CHECKPOINT: Duration = Duration::from_secs(10);

/// What goes with a result through the recorder.
pub struct Attached {
    frame: Option<Arc<Frame>>,
    heat: Option<Heat>,
    reply: Option<oneshot::Sender<PartResult>>,
}

impl Attached {
    /// Lets go of the pictures, when the recorder is too far behind to hold them all.
    pub fn lighten(&mut self) {
        (self.frame, self.heat) = (None, None);
    }
}

/// A part's result, but for its `seq`, which the recorder gives.
pub fn entry_for(part: Part, station: &str) -> (Verdict, Entry<Attached>) {
    let Part { opened, trigger, capture, product, outcome } = part;
    let decided = Instant::now();
    let exposed = capture.as_ref().map(|capture| capture.exposed);
    let trigger_to_exposure = trigger.as_ref().and(exposed).map(|exposed| exposed.saturating_duration_since(opened));
    let (part_id, reply) = trigger.map_or((None, None), |trigger| (trigger.part_id.ok().flatten(), trigger.reply));
    let (name, frame) = capture.map_or((None, None), |capture| (capture.name, capture.frame.ok()));
    let (heat, inspection, fault) = match outcome {
        Ok((heat, inspection)) => (Some(heat), Some(inspection), None),
        Err(fault) => (None, None, Some(fault)),
    };
    let verdict = inspection.as_ref().map_or(Verdict::Reject, |inspection| inspection.verdict);
    let result = PartResult {
        id: uuid::Uuid::new_v4().to_string(),
        seq: 0,
        time: clock::wall_time(exposed.unwrap_or(opened)),
        station: station.into(),
        recipe: product.as_ref().map(|product| product.name.clone()),
        revision: product.as_ref().map(|product| product.revision.clone()),
        part_id: part_id.or(name),
        verdict,
        rejected: u8::from(verdict == Verdict::Reject),
        reason: (verdict == Verdict::Reject).then(|| fault.as_ref().map_or(Reason::Anomaly, |fault| fault.reason)),
        detail: fault.map(|fault| fault.detail),
        score: inspection.as_ref().map(|inspection| inspection.measurement.score),
        threshold: product.map(|product| product.threshold()),
        regions: inspection.map(|inspection| inspection.regions).unwrap_or_default(),
        latency_ms: clock::milliseconds(decided - opened),
        trigger_to_exposure_ms: trigger_to_exposure.map(clock::milliseconds),
        late: false,
    };
    (verdict, Entry::Part { result: Box::new(result), decided, extra: Attached { frame, heat, reply } })
}

/// Hands recorded results on, from the recorder's thread.
pub struct Spreader {
    pub config: Config,
    pub board: Arc<Mutex<Board>>,
    pub broker: UnboundedSender<Outgoing>,
    pub alarms: Sender<Alarm>,
    pub images: Sender<Arc<Shown>>,
    pub observer: Box<dyn FnMut(&PartResult) + Send>,
    /// When a pass, and a reject, was last saved.
    pub saved: [Option<Instant>; 2],
}

impl Spreader {
    fn is_worth_saving(&mut self, result: &PartResult) -> bool {
        let (journal, continuous) = (&self.config.journal, self.config.rules().parts == Parts::Newest);
        let least = if continuous { journal.continuous_image_s } else { 0 };
        let seconds = if result.verdict == Verdict::Pass { journal.pass_image_s.max(least) } else { least };
        let saved = &mut self.saved[usize::from(result.rejected)];
        let due = saved.is_none_or(|saved| saved.elapsed().as_secs() >= seconds.into());
        *saved = if due { Some(Instant::now()) } else { *saved };
        due
    }
}

impl Listener<Attached> for Spreader {
    fn deliver(&mut self, delivery: Delivery) {
        let _ = self.broker.send(Outgoing::Result(delivery));
    }

    fn recorded(&mut self, result: PartResult, Attached { frame, heat, reply }: Attached) {
        (self.observer)(&result);
        let (inspected, shown) =
            (result.score.is_some(), Arc::new(Shown { result, decided: Instant::now(), frame, heat }));
        let wanted = (inspected || shown.frame.is_some()) && self.is_worth_saving(&shown.result);
        let dropped = wanted && (shown.frame.is_none() || self.images.try_send(shown.clone()).is_err());
        let mut board = lock(&self.board);
        board.tally.counts.dropped_images += u64::from(dropped);
        board.tally.add(&shown.result, &self.config.alarms, |alarm| _ = self.alarms.send(alarm));
        board.latest = Some(shown.clone());
        drop(board);
        if let Some(reply) = reply {
            let _ = reply.send(shown.result.clone());
        }
    }

    fn alarm(&mut self, alarm: Alarm) {
        let _ = self.alarms.send(alarm);
    }

    fn backlog(&mut self, undelivered: u64, dropped: u64) {
        let counts = &mut lock(&self.board).tally.counts;
        (counts.backlog, counts.dropped_results) = (undelivered, dropped);
    }
}

/// The slow work of the disk, away from the recorder: saving images, and flushing the journal.
pub fn keep_images(
    config: &Config,
    images: &Receiver<Arc<Shown>>,
    broker: &UnboundedSender<Outgoing>,
    alarms: &Sender<Alarm>,
    beat: &Beat,
) -> Result<()> {
    let cap = u64::from(config.journal.images_mb) << 20;
    let mut archive = (cap > 0).then(|| Archive::open(&config.state_dir, cap));
    let mut flushed = Instant::now();
    loop {
        if flushed.elapsed() >= CHECKPOINT {
            // The recorder reports a failing journal.
            let _ = journal::checkpoint(&config.state_dir);
            flushed = Instant::now();
        }
        let shown = match beat.waiting(|| images.recv_deadline(flushed + CHECKPOINT)) {
            Ok(shown) => shown,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        let Shown { result, frame: Some(frame), heat, .. } = &*shown else { continue };
        let publish = config.mqtt.as_ref().is_some_and(|mqtt| mqtt.images) && result.verdict == Verdict::Reject;
        let heat = heat
            .as_ref()
            .filter(|_| publish || archive.is_some())
            .and_then(|heat| heat.to_jpeg(frame, Archive::HEAT_SIDE).ok());
        if let Some(archive) = &mut archive {
            let _ = alarms.send(AlarmKind::Images.unless(&archive.save(result.seq, frame, heat.as_deref())));
        }
        if let Some(jpeg) = heat.filter(|_| publish) {
            let _ = broker.send(Outgoing::Image { id: result.id.clone(), jpeg });
        }
    }
}
