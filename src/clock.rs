//! Between the kernel's monotonic clock, `Instant` and the wall clock. Only labels use the wall clock, so it may jump.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// The moment that a driver stamped with `CLOCK_MONOTONIC`.
pub fn from_monotonic(stamp: Duration) -> Instant {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    before(Instant::now(), now.saturating_sub(stamp))
}

pub fn before(moment: Instant, by: Duration) -> Instant {
    moment.checked_sub(by).unwrap_or(moment)
}

pub fn wall_time(moment: Instant) -> Timestamp {
    let now = Timestamp::now();
    now.checked_sub(moment.elapsed()).unwrap_or(now)
}

/// Milliseconds to the microsecond.
pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}

pub fn from_ms(milliseconds: u32) -> Duration {
    Duration::from_millis(milliseconds.into())
}

/// The CPU time that this thread has used.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Waits until `done`, for at most `patience`.
pub fn wait_for(patience: Duration, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(1));
    }
}
