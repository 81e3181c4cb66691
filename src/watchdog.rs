//! Threads whose death or hang cannot go unnoticed.

use std::{
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::cores::{contain, lock};

/// A stage's sign of life. A stage that waits for work is healthy however long it waits.
#[derive(Clone, Default)]
pub struct Beat(Arc<Mutex<Health>>);

#[derive(Default)]
enum Health {
    #[default]
    Waiting,
    Busy(Instant),
    Dead(String),
}

impl Beat {
    /// The stage starts on something that should not take long.
    pub fn busy(&self) {
        *lock(&self.0) = Health::Busy(Instant::now());
    }

    /// Runs `wait`, which may rightly take any time.
    pub fn waiting<R>(&self, wait: impl FnOnce() -> R) -> R {
        *lock(&self.0) = Health::Waiting;
        let result = wait();
        self.busy();
        result
    }
}

#[derive(Default)]
pub struct Watchdog {
    stages: Vec<(&'static str, Beat)>,
}

impl Watchdog {
    pub fn spawn(
        &mut self,
        name: &'static str,
        stage: impl FnOnce(&Beat) -> Result<()> + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let beat = Beat::default();
        self.stages.push((name, beat.clone()));
        let run = move || {
            let outcome = contain(|| stage(&beat));
            *lock(&beat.0) = outcome.map_or_else(|error| Health::Dead(format!("{error:#}")), |()| Health::Waiting);
        };
        thread::Builder::new().name(name.into()).spawn(run).context("cannot start a thread")
    }

    /// An error if a stage has died, or has been on one thing for longer than `limit`.
    pub fn check(&self, limit: Duration) -> Result<()> {
        for (name, beat) in &self.stages {
            match &*lock(&beat.0) {
                Health::Dead(cause) => anyhow::bail!("the {name} stage died: {cause}"),
                Health::Busy(since) if since.elapsed() > limit => {
                    anyhow::bail!("the {name} stage has hung for {limit:?}")
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_is_healthy_and_a_hang_or_a_death_is_not() {
        let (step, steps) = crossbeam_channel::bounded::<()>(0);
        let (reached, stage_is_there) = crossbeam_channel::bounded(0);
        let mut watchdog = Watchdog::default();
        let stage = watchdog.spawn("test", move |beat| {
            let pause = || (reached.send(()), steps.recv());
            let _ = beat.waiting(pause);
            let _ = pause();
            anyhow::bail!("out of luck")
        });
        stage_is_there.recv().unwrap();
        assert!(watchdog.check(Duration::ZERO).is_ok());
        step.send(()).unwrap();
        stage_is_there.recv().unwrap();
        assert!(watchdog.check(Duration::ZERO).unwrap_err().to_string().contains("hung"));
        assert!(watchdog.check(Duration::MAX).is_ok());
        step.send(()).unwrap();
        stage.unwrap().join().unwrap();
        assert_eq!(watchdog.check(Duration::MAX).unwrap_err().to_string(), "the test stage died: out of luck");
    }
}
