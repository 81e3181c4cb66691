//! The SQLite file.
//!
//! A new row is in no index, so committing a part writes about two small pages. Once a second the new rows are
//! "settled" together, which puts them into the partial indexes.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, params};

use crate::message::{PartResult, to_json};

pub const FILE: &str = "journal.sqlite";
const FORMAT: i64 = 1;
/// Results in each row of `spans`.
pub const SPAN: u64 = 1024;
const PAGE_BYTES: u64 = 1024;
const EVICTED_AT_ONCE: u32 = 500;
const SEARCHED_AT_ONCE: u32 = 5000;

const SCHEMA: &str = "
    CREATE TABLE results (
        seq INTEGER PRIMARY KEY,
        time_ms INTEGER NOT NULL,
        recipe TEXT,
        part_id TEXT,
        rejected INTEGER NOT NULL,
        pending INTEGER NOT NULL, -- the broker has yet to acknowledge it
        settled INTEGER NOT NULL,
        json TEXT NOT NULL
    ) STRICT;
    CREATE INDEX by_recipe ON results (recipe, rejected, seq, time_ms) WHERE settled = 1;
    CREATE INDEX by_verdict ON results (rejected, seq, time_ms) WHERE settled = 1;
    CREATE INDEX by_part ON results (part_id, rejected) WHERE settled = 1 AND part_id IS NOT NULL;
    CREATE INDEX outbox ON results (seq) WHERE settled = 1 AND pending = 1;
    -- The times within each 1024 results. They narrow a search by time, whichever way the clock has jumped.
    CREATE TABLE spans (first_seq INTEGER PRIMARY KEY, earliest_ms INTEGER NOT NULL, latest_ms INTEGER NOT NULL) STRICT;
    CREATE TABLE changes (time_ms INTEGER NOT NULL, origin TEXT NOT NULL, what TEXT NOT NULL) STRICT;
    PRAGMA user_version = 1;";

/// The newest settled row. Every later one is not.
pub const SETTLED: &str =
    "(SELECT coalesce((SELECT seq FROM results NOT INDEXED WHERE settled = 1 ORDER BY seq DESC LIMIT 1), 0))";

#[derive(Debug)]
pub struct NewerFormat;

impl std::fmt::Display for NewerFormat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it was written by a newer gonogo: upgrade, or move it away")
    }
}

/// Opens the journal, and says whether it has its tables yet.
pub fn connect(folder: &Path, flags: OpenFlags) -> Result<(Connection, bool)> {
    let connect = || {
        let connection = Connection::open_with_flags(folder.join(FILE), flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(Duration::from_millis(500))?;
        let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(format <= FORMAT, NewerFormat);
        Ok((connection, format > 0))
    };
    connect().with_context(|| format!("cannot open the journal {}", folder.join(FILE).display()))
}

pub struct Store {
    connection: Connection,
    /// No delivered result is left up to this number, so eviction need not read through a long backlog again.
    undelivered_through: u64,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let (connection, ready) = connect(folder, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        // A commit is then a write with no fsync. It survives a crash, and a power cut leaves the file whole.
        let settings = format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 4200000; PRAGMA temp_store = MEMORY;"
        );
        let schema = if ready { String::new() } else { format!("BEGIN; {SCHEMA} COMMIT;") };
        connection
            .execute_batch(&(settings + &schema))
            .with_context(|| format!("cannot write {}", folder.join(FILE).display()))?;
        Ok(Self { connection, undelivered_through: 0 })
    }

    fn number(&self, query: &str) -> Result<u64> {
        Ok(self.connection.prepare_cached(query)?.query_row([], |row| row.get::<_, i64>(0))? as u64)
    }

    pub fn last_seq(&self) -> Result<u64> {
        self.number("SELECT coalesce(max(seq), 0) FROM results")
    }

    /// Among the settled rows.
    pub fn pending_count(&self) -> Result<u64> {
        self.number("SELECT count(*) FROM results INDEXED BY outbox WHERE settled = 1 AND pending = 1")
    }

    pub fn append<'a>(&mut self, results: impl Iterator<Item = &'a PartResult>, pending: bool) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let mut insert = transaction.prepare_cached("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, 0, ?)")?;
        for result in results {
            let PartResult { seq, time, recipe, part_id, rejected, .. } = result;
            insert.execute(params![
                *seq as i64,
                time.as_millisecond(),
                recipe,
                part_id,
                rejected,
                pending,
                to_json(result)
            ])?;
        }
        drop(insert);
        Ok(transaction.commit()?)
    }

    /// Takes the `acknowledged` results out of the outbox, and indexes the new rows.
    pub fn settle(&mut self, acknowledged: &[u64]) -> Result<()> {
        self.undelivered_through =
            acknowledged.iter().fold(self.undelivered_through, |through, seq| through.min(seq - 1));
        let transaction = self.connection.transaction()?;
        let mut delivered = transaction.prepare_cached("UPDATE results SET pending = 0 WHERE seq = ?")?;
        acknowledged.iter().try_for_each(|&seq| delivered.execute([seq as i64]).map(drop))?;
        drop(delivered);
        let widen = format!(
            "INSERT INTO spans SELECT seq / {SPAN} * {SPAN}, min(time_ms), max(time_ms) FROM results WHERE seq > {SETTLED} GROUP BY 1
             ON CONFLICT DO UPDATE SET earliest_ms = min(earliest_ms, excluded.earliest_ms), latest_ms = max(latest_ms, excluded.latest_ms)"
        );
        transaction.prepare_cached(&widen)?.execute([])?;
        transaction.prepare_cached(&format!("UPDATE results SET settled = 1 WHERE seq > {SETTLED}"))?.execute([])?;
        Ok(transaction.commit()?)
    }

    /// The oldest undelivered results with a `seq` above `after`, up to `through`.
    pub fn backlog(&self, after: u64, through: u64, count: usize) -> Result<Vec<PartResult>> {
        let query = format!(
            "SELECT seq, json FROM results INDEXED BY outbox WHERE settled = 1 AND pending = 1 AND seq > ?1 AND seq <= ?2
             UNION ALL SELECT seq, json FROM results WHERE seq > max(?1, {SETTLED}) AND seq <= ?2 AND pending = 1
             ORDER BY seq LIMIT ?3"
        );
        let mut query = self.connection.prepare_cached(&query)?;
        let rows = query.query_map([after as i64, through as i64, count as i64], |row| row.get::<_, String>(1))?;
        rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
    }

    /// Removes some of the oldest results if the file is over `cap` bytes, delivered ones first, and never the newest.
    /// Returns how many of them were undelivered, or `None` if there is no more to do.
    pub fn evict(&mut self, cap: u64) -> Result<Option<u64>> {
        if (self.number("PRAGMA page_count")? - self.number("PRAGMA freelist_count")?) * PAGE_BYTES <= cap {
            return Ok(None);
        }
        let newest = self.number(&format!("SELECT {SETTLED}"))?;
        let remove = |pending: u8, after: u64, before: u64| {
            let oldest = format!(
                "SELECT seq FROM results WHERE pending = {pending} AND seq > {after} AND seq < {before} ORDER BY seq LIMIT {EVICTED_AT_ONCE}"
            );
            self.connection.execute(&format!("DELETE FROM results WHERE seq IN ({oldest})"), [])
        };
        let after = self.undelivered_through;
        let searched =
            format!("SELECT seq FROM results WHERE seq > {after} ORDER BY seq LIMIT 1 OFFSET {SEARCHED_AT_ONCE}");
        let before = self.number(&format!("SELECT min(coalesce(({searched}), {newest}), {newest})"))?;
        if remove(0, after, before)? > 0 {
            return Ok(Some(0));
        }
        self.undelivered_through = before.saturating_sub(1);
        Ok(if before < newest { Some(0) } else { Some(remove(1, 0, newest)? as u64).filter(|&dropped| dropped > 0) })
    }

    pub fn note_change(&self, origin: &str, what: &str) -> Result<()> {
        self.connection.execute(
            "INSERT INTO changes VALUES (?, ?, ?)",
            params![jiff::Timestamp::now().as_millisecond(), origin, what],
        )?;
        Ok(())
    }
}

/// Puts what has been committed onto the disk itself. It has its own connection, so the recorder does not wait.
pub fn checkpoint(folder: &Path) -> Result<()> {
    Ok(connect(folder, OpenFlags::SQLITE_OPEN_READ_WRITE)?.0.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?)
}
