//! Gives every part exactly one outcome, in order and in time. It does no I/O and reads no clock.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    frame::Frame,
    message::{Controls, Fault, Reason, Trigger},
    source::Capture,
};

/// Bytes of frames that may wait for a worker.
const QUEUED_BYTES: usize = 64 << 20;
/// Parts that may be open before the oldest is given up, whatever the deadline.
const OPEN_PARTS: usize = 16_384;

const NO_FRAME_IN_VIEW: &str = "the camera gave no frame while the part was in view";

/// What makes a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parts {
    /// The newest frame, whenever a worker is free.
    Newest,
    EachFrame,
    Triggers,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub parts: Parts,
    pub deadline: Option<Duration>,
    /// From a trigger to the exposure, unless the product has its own.
    pub delay: Duration,
    pub workers: usize,
    /// Frames wait to be taken, so none is skipped or stale.
    pub on_demand: bool,
}

/// What the sequencer needs of a recipe.
pub trait Product: Clone {
    type Answer;
    fn delay(&self) -> Option<Duration>;
    fn controls(&self) -> &Controls;
}

/// What judges the parts that arrive now.
#[derive(Clone)]
pub enum Judge<P> {
    Ready(P),
    /// There is no recipe yet.
    Setup,
    /// The numbered change of product is under way. Parts wait for it.
    Changing(u64),
    Failed(String),
}

pub struct Job<P> {
    pub ticket: u64,
    pub product: P,
    pub frame: Arc<Frame>,
}

pub struct Part<P: Product> {
    /// The trigger's time, or the frame's arrival.
    pub opened: Instant,
    pub trigger: Option<Trigger>,
    pub capture: Option<Capture>,
    pub product: Option<P>,
    pub outcome: Result<P::Answer, Fault>,
}

struct Ticket<P: Product> {
    opened: Instant,
    trigger: Option<Trigger>,
    capture: Option<Capture>,
    judge: Judge<P>,
    stage: Stage<P::Answer>,
}

enum Stage<A> {
    NeedsFrame,
    NeedsWorker,
    Working,
    Done(Result<A, Fault>),
}

impl<A> Stage<A> {
    fn failed(reason: Reason, detail: &str) -> Self {
        Self::Done(Err(reason.because(detail)))
    }
}

pub struct Sequencer<P: Product> {
    rules: Rules,
    judge: Judge<P>,
    /// The delay of the last product that was ready.
    delay: Duration,
    tickets: VecDeque<Ticket<P>>,
    /// The number of the oldest ticket.
    first: u64,
    /// A frame that no part has taken.
    newest: Option<Capture>,
    busy: usize,
    camera_fault: Option<String>,
    stopping: bool,
    pub skipped: u64,
}

impl<P: Product> Sequencer<P> {
    pub fn new(rules: Rules, judge: Judge<P>) -> Self {
        let (tickets, delay) = (VecDeque::new(), rules.delay);
        let mut sequencer = Self {
            rules,
            judge: Judge::Setup,
            delay,
            tickets,
            first: 0,
            newest: None,
            busy: 0,
            camera_fault: None,
            stopping: false,
            skipped: 0,
        };
        sequencer.install(None, judge);
        sequencer
    }

    fn open(&mut self, opened: Instant, trigger: Option<Trigger>, capture: Option<Capture>, stage: Stage<P::Answer>) {
        self.tickets.push_back(Ticket { opened, trigger, capture, judge: self.judge.clone(), stage });
    }

    pub fn trigger(&mut self, trigger: Trigger) {
        let stage = match &trigger.part_id {
            Err(cause) => Stage::failed(Reason::BadFrame, cause),
            Ok(_) if self.stopping => Stage::failed(Reason::Overrun, "the station is stopping"),
            Ok(_) => Stage::NeedsFrame,
        };
        self.open(trigger.at, Some(trigger), None, stage);
    }

    pub fn wants_frame(&self) -> bool {
        !self.rules.on_demand || self.newest.is_none()
    }

    pub fn frame(&mut self, capture: Capture) {
        if self.rules.parts == Parts::EachFrame && !self.rules.on_demand {
            for _ in 0..(capture.lost as usize).min(OPEN_PARTS) {
                self.open(
                    capture.arrived,
                    None,
                    None,
                    Stage::failed(Reason::Camera, "the driver dropped this part's frame"),
                );
            }
            let stage = if self.stopping {
                Stage::failed(Reason::Overrun, "the station is stopping")
            } else {
                Stage::NeedsWorker
            };
            return self.open(capture.arrived, None, Some(capture), stage);
        }
        let missed = u64::from(capture.lost) + u64::from(self.newest.replace(capture).is_some());
        if self.rules.parts == Parts::Newest && !matches!(self.judge, Judge::Setup) {
            self.skipped += missed;
        }
    }

    pub fn camera(&mut self, fault: Option<String>) {
        self.camera_fault = fault;
    }

    pub fn answer(&mut self, ticket: u64, answer: Result<P::Answer, Fault>) {
        self.busy -= 1;
        if let Some(ticket) = ticket.checked_sub(self.first).and_then(|index| self.tickets.get_mut(index as usize)) {
            ticket.stage = Stage::Done(answer);
        }
    }

    /// Parts from now on wait for the numbered change of product.
    pub fn hold(&mut self, change: u64) {
        self.judge = Judge::Changing(change);
    }

    /// Ends the numbered change of product or, with no number, replaces the recipe of the current one.
    pub fn install(&mut self, change: Option<u64>, judge: Judge<P>) {
        let awaits = |held: &Judge<P>| matches!(held, Judge::Changing(number) if Some(*number) == change);
        if let Judge::Ready(product) = &judge {
            self.delay = product.delay().unwrap_or(self.rules.delay);
        }
        for ticket in self.tickets.iter_mut().filter(|ticket| awaits(&ticket.judge)) {
            ticket.judge = judge.clone();
            // Its frame was chosen by the last product's delay.
            let (due, timed) = (ticket.opened + self.delay, ticket.trigger.is_some() && !self.rules.on_demand);
            match (&ticket.stage, ticket.capture.as_ref().filter(|_| timed)) {
                (Stage::NeedsWorker, Some(capture)) if capture.exposed < due => {
                    (ticket.capture, ticket.stage) = (None, Stage::NeedsFrame)
                }
                (Stage::NeedsWorker, Some(capture)) if capture.exposed > due + capture.longest_wait() => {
                    ticket.stage = Stage::failed(Reason::Camera, NO_FRAME_IN_VIEW);
                }
                _ => {}
            }
        }
        if awaits(&self.judge) || !matches!(self.judge, Judge::Changing(_)) {
            self.judge = judge;
        }
    }

    /// Takes on no more parts.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// Whether no part is open, and no frame on hand would become one.
    pub fn is_idle(&self) -> bool {
        self.tickets.is_empty() && (self.stopping || self.newest.is_none() || !self.rules.on_demand)
    }

    /// A little before the deadline, so that the reject is out within it.
    fn expiry(&self, ticket: &Ticket<P>) -> Option<Instant> {
        self.rules.deadline.map(|deadline| ticket.opened + deadline - (deadline / 50).min(Duration::from_millis(20)))
    }

    /// When [`Sequencer::advance`] must next be called, if nothing happens before.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiry(self.tickets.front()?)
    }

    /// Moves every part on as far as it can go. Call it after each event.
    pub fn advance(&mut self, now: Instant, mut start: impl FnMut(Job<P>), mut finish: impl FnMut(Part<P>)) {
        self.release(now, &mut finish);
        match self.rules.parts {
            Parts::Triggers => self.give_frame_to_trigger(now),
            Parts::Newest | Parts::EachFrame => self.make_part_of_frame(now),
        }
        self.dispatch(&mut start);
        self.release(now, &mut finish);
    }

    fn give_frame_to_trigger(&mut self, now: Instant) {
        let mut waiting = self.tickets.iter_mut().filter(|ticket| matches!(ticket.stage, Stage::NeedsFrame));
        if let Some(fault) = &self.camera_fault {
            return waiting.for_each(|ticket| ticket.stage = Stage::failed(Reason::Camera, fault));
        }
        let Some(capture) = &self.newest else { return };
        if self.rules.on_demand {
            if let Some(ticket) = waiting.next() {
                (ticket.capture, ticket.stage) =
                    (self.newest.take().map(|c| Capture { exposed: now, ..c }), Stage::NeedsWorker);
            }
            return;
        }
        let due = |ticket: &Ticket<P>| match &ticket.judge {
            Judge::Ready(product) => ticket.opened + product.delay().unwrap_or(self.rules.delay),
            _ => ticket.opened + self.delay,
        };
        // A frame shows one part: the last to arrive, even if that one is already turned down.
        let (mut superseded, mut taken) = (false, false);
        for ticket in self.tickets.iter_mut().rev().filter(|ticket| due(ticket) <= capture.exposed) {
            if matches!(ticket.stage, Stage::NeedsFrame) {
                ticket.stage = if capture.exposed > due(ticket) + capture.longest_wait() {
                    Stage::failed(Reason::Camera, NO_FRAME_IN_VIEW)
                } else if superseded {
                    Stage::failed(Reason::Overrun, "the next part arrived before this one had a frame")
                } else {
                    (ticket.capture, taken) = (Some(capture.clone()), true);
                    Stage::NeedsWorker
                };
            }
            superseded = true;
        }
        if taken {
            self.newest = None;
        }
    }

    fn make_part_of_frame(&mut self, now: Instant) {
        let judged = match &self.judge {
            Judge::Changing(_) => false,
            Judge::Setup => self.rules.parts == Parts::EachFrame,
            Judge::Ready(product) => self.newest.as_ref().is_some_and(|capture| suits(capture, product)),
            Judge::Failed(_) => true,
        };
        if matches!(self.judge, Judge::Setup) && !judged {
            self.newest = None;
        }
        if judged
            && !self.stopping
            && self.busy < self.rules.workers
            && let Some(capture) = self.newest.take()
        {
            let capture =
                if self.rules.on_demand { Capture { exposed: now, arrived: now, ..capture } } else { capture };
            self.open(capture.arrived, None, Some(capture), Stage::NeedsWorker);
        }
    }

    fn dispatch(&mut self, start: &mut impl FnMut(Job<P>)) {
        let mut queued = 0;
        for (number, ticket) in (self.first..).zip(&mut self.tickets) {
            let (Stage::NeedsWorker, Some(capture)) = (&ticket.stage, &ticket.capture) else { continue };
            ticket.stage = match (&capture.frame, &ticket.judge) {
                (Err(fault), _) => Stage::Done(Err(fault.clone())),
                (_, Judge::Setup) => Stage::failed(Reason::Model, "the station has no recipe"),
                (_, Judge::Failed(cause)) => Stage::failed(Reason::Model, cause),
                (_, Judge::Ready(product)) if !suits(capture, product) => {
                    Stage::failed(Reason::Camera, "the frame was taken with the last product's camera settings")
                }
                (Ok(frame), Judge::Ready(product)) if self.busy < self.rules.workers => {
                    self.busy += 1;
                    start(Job { ticket: number, product: product.clone(), frame: frame.clone() });
                    Stage::Working
                }
                (Ok(_), _) if queued > QUEUED_BYTES && !self.rules.on_demand => {
                    ticket.capture = None;
                    Stage::failed(Reason::Overrun, "too many parts are waiting for a worker")
                }
                (Ok(frame), _) => {
                    queued += frame.bytes.len();
                    continue;
                }
            };
        }
    }

    fn release(&mut self, now: Instant, finish: &mut impl FnMut(Part<P>)) {
        while let Some(ticket) = self.tickets.front() {
            let expired = self.expiry(ticket).is_some_and(|expiry| now >= expiry) || self.tickets.len() > OPEN_PARTS;
            let ready = expired || matches!(ticket.stage, Stage::Done(_));
            let Some(Ticket { opened, trigger, capture, judge, stage }) = self.tickets.pop_front_if(|_| ready) else {
                break;
            };
            self.first += 1;
            let outcome = match stage {
                Stage::Done(outcome) if !expired || outcome.is_err() => outcome,
                Stage::NeedsFrame if !self.rules.on_demand => {
                    Err(Reason::Camera.because("no frame came before the deadline"))
                }
                _ => Err(Reason::Overrun.because("the part was not judged before the deadline")),
            };
            let product = if let Judge::Ready(product) = judge { Some(product) } else { None };
            finish(Part { opened, trigger, capture, product, outcome });
        }
    }
}

fn suits(capture: &Capture, product: &impl Product) -> bool {
    capture.controls.as_deref().is_none_or(|controls| controls == product.controls())
}

#[cfg(test)]
#[path = "sequencer_tests.rs"]
mod tests;
