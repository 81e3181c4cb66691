//! Part numbers that never repeat.
//!
//! Numbers are reserved in blocks, with an fsync for each. After a crash the system's cache still has the journal's
//! last number, so counting goes on from it; after a power cut it goes on from the end of the reserved block.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const FILE: &str = "sequence.json";
const BLOCK: u64 = 10_000;
/// The file keeps one size and is written in place, which works on a full disk.
const FILE_BYTES: usize = 160;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    format: u32,
    last: u64,
    reserved: u64,
    boot: String,
}

pub struct Counter {
    file: Option<File>,
    state: Stored,
}

impl Counter {
    /// `journalled` is the journal's last number, if the journal can be read.
    pub fn open(folder: &Path, journalled: Option<u64>) -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned();
        Self::open_in_boot(folder, journalled, boot)
    }

    fn open_in_boot(folder: &Path, journalled: Option<u64>, boot: String) -> Self {
        let path = folder.join(FILE);
        let stored = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
        let last = match (stored, journalled) {
            (Some(stored), Some(last)) if stored.boot == boot && !boot.is_empty() => stored.last.max(last),
            (Some(stored), last) => stored.reserved.max(stored.last).max(last.unwrap_or(0)),
            (None, Some(last @ 1..)) => last + 2 * BLOCK,
            (None, _) => 0,
        };
        let file = File::options().write(true).create(true).truncate(false).open(path).ok();
        let mut counter = Self { file, state: Stored { format: 1, last, reserved: last, boot } };
        if counter.reserve().is_err() {
            // Nothing can be stored, so only the clock can set this run apart from the last.
            counter.state.last = last.max(jiff::Timestamp::now().as_millisecond().unsigned_abs());
        }
        counter
    }

    pub fn last(&self) -> u64 {
        self.state.last
    }

    pub fn take(&mut self) -> u64 {
        self.state.last += 1;
        self.state.last
    }

    /// Call before numbers that were taken are made public.
    pub fn reserve(&mut self) -> Result<()> {
        if self.state.last + BLOCK / 2 < self.state.reserved {
            return Ok(());
        }
        let before = std::mem::replace(&mut self.state.reserved, self.state.last + BLOCK);
        self.save(true).inspect_err(|_| self.state.reserved = before)
    }

    /// Stores the last number, for when the journal could not.
    pub fn save(&self, durably: bool) -> Result<()> {
        let save = || {
            let file = self.file.as_ref().context("it cannot be opened")?;
            file.write_all_at(format!("{:FILE_BYTES$}\n", serde_json::to_string(&self.state)?).as_bytes(), 0)?;
            anyhow::Ok(if durably { file.sync_all() } else { Ok(()) }?)
        };
        save().with_context(|| format!("cannot write {FILE}"))
    }

    /// Gives back the reserved numbers, so that the next start leaves no gap.
    pub fn close(&mut self) -> Result<()> {
        self.state.reserved = self.state.last;
        self.save(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_go_on_after_a_stop_or_crash_and_never_repeat_after_a_power_cut() {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(12));
        let (mut boot, mut published, mut journalled, mut gap_allowed) = (0, 0, 0, false);
        for _ in 0..40 {
            let mut counter = Counter::open_in_boot(folder.path(), Some(journalled), boot.to_string());
            assert!(counter.last() == published || (gap_allowed && counter.last() > published));
            for _ in 0..rng.u32(1..30_000) {
                published = counter.take();
                counter.reserve().unwrap();
            }
            (journalled, gap_allowed) = (published, false);
            match rng.u32(..3) {
                0 => (boot, ()) = (boot + 1, counter.close().unwrap()),
                1 => (boot, journalled, gap_allowed) = (boot + 1, rng.u64(..=published), true),
                _ => {}
            }
        }
    }
}
