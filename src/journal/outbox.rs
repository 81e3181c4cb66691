//! Which result goes to the broker next. A live one never waits behind the backlog.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::store::Store;
use crate::message::{Delivery, LinkEvent, PartResult, to_json};

/// A result that has waited this long for the broker is late.
const LIVE: Duration = Duration::from_secs(2);
const LIVE_IN_FLIGHT: usize = 512;
const LATE_IN_FLIGHT: usize = 64;
/// Results kept in memory while neither the disk nor the broker takes them.
const UNSAVED: usize = 20_000;

struct Held {
    result: PartResult,
    live_until: Instant,
    journalled: bool,
}

#[derive(Default)]
pub struct Outbox {
    connection: Option<u64>,
    /// Results that may still go out live.
    fresh: BTreeMap<u64, Held>,
    live_in_flight: BTreeMap<u64, Held>,
    /// Late results that only memory holds, until they are acknowledged.
    unsaved: BTreeMap<u64, PartResult>,
    /// Whether each is in the journal.
    late_in_flight: HashMap<u64, bool>,
    /// The backlog is the undelivered results up to `late_through`. On this connection, those up to `sent` are out.
    late_through: u64,
    sent: u64,
    /// Acknowledged, which the journal has yet to record.
    pub acknowledged: Vec<u64>,
    pub undelivered: u64,
    pub dropped: u64,
}

impl Outbox {
    /// Takes on what earlier runs left undelivered, up to `last`.
    pub fn adopt(&mut self, last: u64, pending: u64) {
        self.late_through = self.late_through.max(last);
        self.sent = 0;
        self.undelivered += pending;
    }

    pub fn add(&mut self, result: PartResult, decided: Instant, journalled: bool) {
        self.undelivered += 1;
        self.fresh.insert(result.seq, Held { result, live_until: decided + LIVE, journalled });
    }

    pub fn count_dropped(&mut self, count: u64) {
        self.dropped += count;
        self.undelivered = self.undelivered.saturating_sub(count);
    }

    pub fn hear(&mut self, event: LinkEvent) {
        match event {
            LinkEvent::Up { connection } => self.connection = Some(connection),
            LinkEvent::Down => {
                self.fresh.append(&mut self.live_in_flight);
                self.late_in_flight.clear();
                (self.connection, self.sent) = (None, 0);
            }
            LinkEvent::Acknowledged { seq } => {
                let live = self.live_in_flight.remove(&seq).map(|held| held.journalled);
                let Some(journalled) = live.or_else(|| self.late_in_flight.remove(&seq)) else { return };
                self.acknowledged.extend(journalled.then_some(seq));
                self.unsaved.remove(&seq);
                self.undelivered = self.undelivered.saturating_sub(1);
            }
        }
    }

    /// Sends what there is room for.
    pub fn send(&mut self, now: Instant, store: Option<&Store>, mut send: impl FnMut(Delivery)) -> Result<()> {
        while let Some(entry) = self.fresh.first_entry().filter(|entry| entry.get().live_until <= now) {
            let (seq, held) = entry.remove_entry();
            self.late_through = self.late_through.max(seq);
            self.unsaved.extend((!held.journalled).then_some((seq, held.result)));
            if self.unsaved.len() > UNSAVED {
                self.unsaved.pop_first();
                self.count_dropped(1);
            }
        }
        let Some(connection) = self.connection else { return Ok(()) };
        let mut deliver = |result: &PartResult, live_until| {
            send(Delivery { connection, seq: result.seq, verdict: result.verdict, json: to_json(result), live_until });
        };
        while self.live_in_flight.len() < LIVE_IN_FLIGHT
            && let Some((seq, held)) = self.fresh.pop_first()
        {
            deliver(&held.result, Some(held.live_until));
            self.live_in_flight.insert(seq, held);
        }
        while self.late_in_flight.len() <= LATE_IN_FLIGHT && self.sent < self.late_through {
            let stored =
                store.map_or(Ok(Vec::new()), |store| store.backlog(self.sent, self.late_through, LATE_IN_FLIGHT))?;
            let in_memory =
                self.unsaved.range(self.sent + 1..).take(LATE_IN_FLIGHT).map(|(_, result)| (result.clone(), false));
            let mut oldest: Vec<_> = stored.into_iter().map(|result| (result, true)).chain(in_memory).collect();
            oldest.sort_by_key(|(result, _)| result.seq);
            self.sent = oldest.get(LATE_IN_FLIGHT - 1).map_or(self.late_through, |(result, _)| result.seq);
            for (result, journalled) in oldest.into_iter().take(LATE_IN_FLIGHT) {
                let seq = result.seq;
                if !(self.live_in_flight.contains_key(&seq)
                    || self.late_in_flight.contains_key(&seq)
                    || self.acknowledged.contains(&seq))
                {
                    deliver(&PartResult { late: true, ..result }, None);
                    self.late_in_flight.insert(seq, journalled);
                }
            }
        }
        Ok(())
    }
}
