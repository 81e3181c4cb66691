//! When one output is on: a pulse of its own for each part, with many in flight.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::message::Verdict;

/// Pulses that would overlap are cut short to leave this gap, and are never shorter than it.
const GAP: Duration = Duration::from_millis(2);
/// Later than this, a pulse may meet the next part.
const LATE: Duration = Duration::from_millis(100);

pub struct Pulses {
    width: Duration,
    verdict: Verdict,
    due: VecDeque<Instant>,
    on: bool,
    changed: Option<Instant>,
    /// Pulses that were late: a pass is then withheld, a reject still given.
    pub missed: u64,
}

impl Pulses {
    pub fn new(width: Duration, verdict: Verdict) -> Self {
        Self { width, verdict, due: VecDeque::new(), on: false, changed: None, missed: 0 }
    }

    pub fn add(&mut self, due: Instant) {
        self.due.insert(self.due.partition_point(|&other| other <= due), due);
    }

    pub fn next_change(&self) -> Option<Instant> {
        let next = self.due.front().copied();
        let Some(changed) = self.changed else { return next };
        if !self.on {
            return next.map(|due| due.max(changed + GAP));
        }
        let cut = next.map(|due| crate::clock::before(due, GAP).max(changed + GAP));
        cut.into_iter().chain([changed + self.width]).min()
    }

    pub fn level(&mut self, now: Instant) -> bool {
        while self.next_change().is_some_and(|change| change <= now) {
            let late = !self.on && self.due.pop_front().is_some_and(|due| now - due > LATE);
            self.missed += u64::from(late);
            if !(late && self.verdict == Verdict::Pass) {
                (self.on, self.changed) = (!self.on, Some(now));
            }
        }
        self.on
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn close_parts_each_get_an_edge_on_time() {
        let (mut rng, start) = (fastrand::Rng::with_seed(11), Instant::now());
        let (mut pulses, mut due) = (Pulses::new(50 * MS, Verdict::Pass), vec![0]);
        for _ in 0..200 {
            due.push(due[due.len() - 1] + rng.u32(4..120));
        }
        due.iter().rev().for_each(|&ms| pulses.add(start + ms * MS));
        let mut was = false;
        let rising = |&ms: &u32| !std::mem::replace(&mut was, pulses.level(start + ms * MS)) && was;
        assert_eq!((0..30_000).filter(rising).collect::<Vec<_>>(), due);
        assert_eq!((pulses.missed, pulses.next_change()), (0, None));
    }

    #[test]
    fn after_a_hang_a_pass_is_withheld_and_a_reject_is_not() {
        for verdict in [Verdict::Pass, Verdict::Reject] {
            let (mut pulses, start) = (Pulses::new(50 * MS, verdict), Instant::now());
            pulses.add(start);
            assert_eq!((pulses.level(start + 101 * MS), pulses.missed), (verdict == Verdict::Reject, 1));
        }
    }
}
