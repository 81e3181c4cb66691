//! What the daemon's threads share: the state that is shown, and the ways to ask for something.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;
use crossbeam_channel::Sender;
use tokio::sync::oneshot;

use super::{
    config::{Config, Mode},
    results::Attached,
    tally::Tally,
};
use crate::{
    cores::lock,
    frame::Frame,
    inspector::{Heat, Inspector},
    journal::Entry,
    message::{Alarm, AlarmKind, PartResult, State, Status, Trigger},
    pipeline::{Command, Judge},
    source::Feed,
};

/// A finished part with its pictures.
pub struct Shown {
    pub result: PartResult,
    pub decided: std::time::Instant,
    pub frame: Option<Arc<Frame>>,
    pub heat: Option<Heat>,
}

/// The station as a person would see it.
pub struct Board {
    pub judge: Judge,
    pub alarms: BTreeMap<AlarmKind, Alarm>,
    /// Whether the source has been heard from yet.
    pub source_known: bool,
    pub stopping: bool,
    pub tally: Tally,
    pub latest: Option<Arc<Shown>>,
}

impl Board {
    pub fn new(judge: Judge) -> Self {
        Self {
            judge,
            alarms: BTreeMap::new(),
            source_known: false,
            stopping: false,
            tally: Tally::default(),
            latest: None,
        }
    }

    pub fn inspector(&self) -> Option<&Arc<Inspector>> {
        if let Judge::Ready(inspector) = &self.judge { Some(inspector) } else { None }
    }

    /// Whether a part that came now would be inspected.
    pub fn is_ready(&self) -> bool {
        self.inspector().is_some()
            && !self.stopping
            && self.source_known
            && [AlarmKind::Camera, AlarmKind::Format].iter().all(|kind| !self.alarms.contains_key(kind))
    }

    pub fn status(&self) -> Status {
        let faults: Vec<&str> =
            self.alarms.values().filter(|alarm| alarm.kind.degrades()).map(|alarm| alarm.detail.as_str()).collect();
        let (state, detail) = match &self.judge {
            _ if self.stopping => (State::Offline, "stopping".into()),
            _ if !faults.is_empty() => (State::Degraded, faults.join("; ")),
            Judge::Setup => (State::Setup, "there is no recipe yet, so nothing passes".into()),
            _ if !self.is_ready() => (State::Degraded, "starting".into()),
            _ => (State::Running, String::new()),
        };
        Status::new(state, detail, self.inspector().map(|inspector| inspector.name.clone()))
    }
}

pub enum Errand {
    Change { name: String, number: u64 },
    Reload,
}

pub struct Request {
    pub errand: Errand,
    pub origin: &'static str,
    pub reply: oneshot::Sender<Result<Arc<Inspector>>>,
}

pub struct Station {
    pub config: Config,
    pub feed: Arc<Feed>,
    pub(super) board: Arc<Mutex<Board>>,
    pub(super) commands: Sender<Command>,
    /// With the number of the last change of product.
    pub(super) requests: Mutex<(u64, Sender<Request>)>,
    pub(super) journal: Sender<Entry<Attached>>,
}

impl Station {
    pub fn board(&self) -> MutexGuard<'_, Board> {
        lock(&self.board)
    }

    /// Writes a change to the station into the journal.
    pub fn note(&self, origin: &str, what: String) {
        tracing::info!("{origin}: {}", what.replace(char::is_control, " "));
        let _ = self.journal.send(Entry::Change { origin: origin.into(), what });
    }

    pub fn trigger(&self, trigger: Trigger) -> Result<()> {
        anyhow::ensure!(self.config.trigger.mode == Mode::External, "triggers need trigger.mode = \"external\"");
        anyhow::ensure!(!self.board().stopping, "the station is stopping");
        self.commands.send(Command::Trigger(trigger)).map_err(|_| anyhow::anyhow!("the station is stopping"))
    }

    /// Parts from this moment on are judged by the named recipe, or not at all.
    pub fn change_product(&self, name: String, origin: &'static str) -> oneshot::Receiver<Result<Arc<Inspector>>> {
        let mut requests = lock(&self.requests);
        requests.0 += 1;
        let _ = self.commands.send(Command::Hold(requests.0));
        ask(&requests.1, Errand::Change { name, number: requests.0 }, origin)
    }

    /// Reads the current recipe again, while it goes on judging.
    pub fn reload(&self, origin: &'static str) -> oneshot::Receiver<Result<Arc<Inspector>>> {
        ask(&lock(&self.requests).1, Errand::Reload, origin)
    }
}

fn ask(requests: &Sender<Request>, errand: Errand, origin: &'static str) -> oneshot::Receiver<Result<Arc<Inspector>>> {
    let (reply, answer) = oneshot::channel();
    let _ = requests.send(Request { errand, origin, reply });
    answer
}
