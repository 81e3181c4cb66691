//! The record of every part: a SQLite journal that is also the MQTT outbox, and the saved images beside it.

mod archive;
mod counter;
mod history;
mod outbox;
mod store;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
pub use archive::{Archive, SavedImages};
use counter::Counter;
use crossbeam_channel::{Receiver, at, select_biased};
pub use history::{Change, CsvWriter, Filter, History};
use outbox::Outbox;
use store::Store;
pub use store::checkpoint;

use crate::{
    message::{Alarm, AlarmKind, Delivery, LinkEvent, PartResult},
    watchdog::Beat,
};

const SETTLE: Duration = Duration::from_secs(1);
/// Parts in one transaction.
const BATCH: usize = 256;

/// What the recorder is given. `T` is whatever the caller wants back with the numbered result.
pub enum Entry<T> {
    Part {
        result: Box<PartResult>,
        decided: Instant,
        extra: T,
    },
    Change {
        origin: String,
        what: String,
    },
    /// Deliver what is held, for a bounded time, then end.
    Close {
        patience: Duration,
    },
}

/// Where the recorder's work goes.
pub trait Listener<T> {
    fn deliver(&mut self, delivery: Delivery);
    /// A result has its number, and is committed unless the disk failed.
    fn recorded(&mut self, result: PartResult, extra: T);
    fn alarm(&mut self, alarm: Alarm);
    fn backlog(&mut self, undelivered: u64, dropped: u64);
}

/// Numbers each result, commits it, and only then lets it out. A failing disk does not stop results.
pub struct Recorder {
    folder: PathBuf,
    cap: u64,
    store: Option<Store>,
    counter: Counter,
    /// `None` with no broker.
    outbox: Option<Outbox>,
    fault: Option<String>,
}

impl Recorder {
    /// Fails only for a journal that a newer release wrote.
    pub fn open(folder: &Path, cap: u64, with_broker: bool) -> Result<Self> {
        let mut outbox = with_broker.then(Outbox::default);
        let (store, last, fault) = match open_store(folder, &mut outbox) {
            Ok((store, last)) => (Some(store), Some(last), None),
            Err(error) if error.is::<store::NewerFormat>() => return Err(error),
            Err(error) => (None, None, Some(format!("{error:#}"))),
        };
        Ok(Self { folder: folder.into(), cap, store, counter: Counter::open(folder, last), outbox, fault })
    }

    pub fn run<T>(
        mut self,
        entries: &Receiver<Entry<T>>,
        link: &Receiver<LinkEvent>,
        beat: &Beat,
        listener: &mut impl Listener<T>,
    ) -> Result<()> {
        let (mut next_settle, mut closing) = (Instant::now() + SETTLE, None::<Instant>);
        let (mut reported_fault, mut reported_drops) = (None, 0);
        loop {
            if reported_fault != self.fault {
                reported_fault.clone_from(&self.fault);
                listener
                    .alarm(self.fault.as_ref().map_or(AlarmKind::Disk.clear(), |fault| AlarmKind::Disk.raise(fault)));
            }
            let (undelivered, dropped) =
                self.outbox.as_ref().map_or((0, 0), |outbox| (outbox.undelivered, outbox.dropped));
            listener.backlog(undelivered, dropped);
            if closing.is_some_and(|end| undelivered == 0 || Instant::now() >= end) {
                self.settle();
                if undelivered > 0 {
                    tracing::warn!(
                        "{undelivered} results are undelivered; those in the journal go out at the next start"
                    );
                }
                self.counter.close().unwrap_or_else(|error| tracing::warn!("{error:#}"));
                return Ok(());
            }
            let wake = at(closing.map_or(next_settle, |end| end.min(next_settle)));
            let first = beat.waiting(|| {
                select_biased! {
                    recv(entries) -> entry => entry.map(Some),
                    recv(link) -> event => event.map(|event| self.outbox.as_mut().map(|outbox| outbox.hear(event))).map(|_| None),
                    recv(wake) -> _ => Ok(None),
                }
            })?;
            let mut parts = Vec::new();
            for entry in first.into_iter().chain(entries.try_iter().take(BATCH)) {
                match entry {
                    Entry::Part { result, decided, extra } => {
                        parts.push((PartResult { seq: self.counter.take(), ..*result }, decided, extra))
                    }
                    Entry::Change { origin, what } => _ = self.write(|store| store.note_change(&origin, &what)),
                    Entry::Close { patience } => closing = Some(Instant::now() + patience),
                }
            }
            let journalled = parts.is_empty() || self.commit(parts.iter().map(|(result, ..)| result));
            if let Some(outbox) = &mut self.outbox {
                link.try_iter().for_each(|event| outbox.hear(event));
                parts.iter().for_each(|(result, decided, _)| outbox.add(result.clone(), *decided, journalled));
                if let Err(error) =
                    outbox.send(Instant::now(), self.store.as_ref(), |delivery| listener.deliver(delivery))
                {
                    self.fault = Some(format!("cannot read the journal: {error:#}"));
                }
            }
            parts.into_iter().for_each(|(result, _, extra)| listener.recorded(result, extra));
            if Instant::now() >= next_settle
                || self.outbox.as_ref().is_some_and(|outbox| outbox.acknowledged.len() >= 2 * BATCH)
            {
                // Evicting goes a little at a time, with parts in between.
                next_settle = Instant::now() + if self.settle() { SETTLE / 100 } else { SETTLE };
                if std::mem::replace(&mut reported_drops, dropped) != dropped {
                    listener.alarm(
                        AlarmKind::ResultsDropped
                            .raise(format_args!("{dropped} undelivered results were dropped for lack of room")),
                    );
                }
            }
        }
    }

    fn write<R>(&mut self, write: impl FnOnce(&mut Store) -> Result<R>) -> Option<R> {
        let outcome = write(self.store.as_mut()?)
            .with_context(|| format!("cannot write the journal in {}", self.folder.display()));
        outcome.inspect_err(|error| self.fault = Some(format!("{error}: {}", error.root_cause()))).ok()
    }

    fn commit<'a>(&mut self, results: impl Iterator<Item = &'a PartResult>) -> bool {
        let (reserved, pending) = (self.counter.reserve(), self.outbox.is_some());
        let journalled = self.write(|store| store.append(results, pending)).is_some();
        if journalled {
            self.fault = reserved.err().map(|error| format!("{error:#}"));
        } else {
            let _ = self.counter.save(false);
        }
        journalled
    }

    /// The chores of each second. Returns whether there is more to evict.
    fn settle(&mut self) -> bool {
        if self.store.is_none()
            && let Ok((store, last)) =
                crate::files::create_folder(&self.folder).and_then(|()| open_store(&self.folder, &mut self.outbox))
        {
            self.counter = Counter::open(&self.folder, Some(last.max(self.counter.last())));
            (self.store, self.fault) = (Some(store), None);
        }
        // Lost with a failing disk, they are at worst sent again.
        let acknowledged =
            self.outbox.as_mut().map(|outbox| std::mem::take(&mut outbox.acknowledged)).unwrap_or_default();
        let cap = self.cap;
        let evicted = self.write(|store| store.settle(&acknowledged).and_then(|()| store.evict(cap))).flatten();
        self.outbox.iter_mut().for_each(|outbox| outbox.count_dropped(evicted.unwrap_or(0)));
        evicted.is_some()
    }
}

/// Opens the journal and hands its backlog to the outbox. Gives its last number too.
fn open_store(folder: &Path, outbox: &mut Option<Outbox>) -> Result<(Store, u64)> {
    let mut store = Store::open(folder)?;
    store.settle(&[]).with_context(|| format!("cannot write the journal in {}", folder.display()))?;
    let (last, pending) = (store.last_seq()?, store.pending_count()?);
    outbox.iter_mut().for_each(|outbox| outbox.adopt(last, pending));
    Ok((store, last))
}
