//! Reading the journal, while the daemon runs or not.

use std::{io::Write, path::Path};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, types::Value};
use serde::{Deserialize, Serialize};

use super::store::{self, SETTLED, SPAN};
use crate::message::{PartResult, Reason, Verdict};

/// Rows in one read. A reader that held the journal for a whole export would keep its log from being reused.
const PAGE: usize = 2000;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
    pub verdict: Option<Verdict>,
    pub recipe: Option<String>,
    pub part: Option<String>,
    /// Only a `seq` below this, to page backwards.
    pub before: Option<u64>,
    /// Only the newest this many.
    pub limit: Option<usize>,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(serialize_with = "crate::message::milliseconds")]
    pub time: Timestamp,
    pub origin: String,
    pub what: String,
}

pub struct History(Connection);

/// A filter as SQL.
struct Query {
    condition: String,
    values: Vec<Value>,
    /// How to reach the settled rows.
    access: &'static str,
    /// Settled matches have a `seq` strictly between these.
    within: [i64; 2],
    /// The last row that was settled when `within` was read. Later ones count as new, even once they settle.
    settled: i64,
}

impl History {
    pub fn open(folder: &Path) -> Result<Self> {
        ensure!(
            folder.join(store::FILE).try_exists().unwrap_or(true),
            "there is no journal in {}: has the station run?",
            folder.display()
        );
        let (connection, ready) = store::connect(folder, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        ensure!(ready, "the journal in {} is empty", folder.display());
        connection.pragma_update(None, "temp_store", "MEMORY")?;
        Ok(Self(connection))
    }

    fn query(&self, filter: &Filter) -> Result<Query> {
        let (since, until) = (filter.since.map(Timestamp::as_millisecond), filter.until.map(Timestamp::as_millisecond));
        let terms: [(&str, Option<Value>); 5] = [
            ("time_ms >=", since.map(Value::from)),
            ("time_ms <", until.map(Value::from)),
            ("rejected =", filter.verdict.map(|verdict| (verdict == Verdict::Reject).into())),
            ("recipe =", filter.recipe.clone().map(Value::from)),
            ("part_id =", filter.part.clone().map(Value::from)),
        ];
        let (mut condition, mut values) = (String::new(), Vec::new());
        for (test, value) in terms.into_iter().filter_map(|(test, value)| Some((test, value?))) {
            values.push(value);
            condition += &format!(" AND {test} ?{}", values.len() + 3);
        }
        let overlapping = format!(
            "SELECT min(first_seq), max(first_seq), {SETTLED} FROM spans WHERE latest_ms >= ? AND earliest_ms < ?"
        );
        let times = [since.unwrap_or(i64::MIN), until.unwrap_or(i64::MAX)];
        let (first, last, settled): (Option<i64>, Option<i64>, i64) =
            self.0.query_row(&overlapping, times, |row| row.try_into())?;
        let within = [first.map_or(0, |first| first - 1), last.map_or(0, |last| (last + SPAN as i64).min(settled + 1))];
        let access = match filter {
            Filter { part: Some(_), .. } => "INDEXED BY by_part",
            Filter { recipe: Some(_), .. } => "INDEXED BY by_recipe",
            _ => "INDEXED BY by_verdict",
        };
        Ok(Query { condition, values, access, within, settled })
    }

    /// Up to `count` matches with a `seq` strictly between the bounds.
    fn page(
        &self,
        query: &Query,
        [above, below]: [u64; 2],
        newest_first: bool,
        count: usize,
    ) -> Result<Vec<(u64, String)>> {
        let Query { condition, access, within: [low, high], settled, .. } = query;
        let order = if newest_first { "DESC" } else { "ASC" };
        let new =
            format!("SELECT seq FROM results NOT INDEXED WHERE seq > max(?1, {settled}) AND seq < ?2 {condition}");
        // One branch for each verdict, so that the indexes give each in `seq` order and SQLite only merges them.
        let settled = |rejected: u8| {
            format!(
                "SELECT seq FROM results {access} WHERE settled = 1 AND rejected = {rejected} AND seq > max(?1, {low}) AND seq < min(?2, {high}) {condition}"
            )
        };
        let matches = format!("{} UNION ALL {} UNION ALL {new} ORDER BY seq {order} LIMIT ?3", settled(0), settled(1));
        let mut statement = self
            .0
            .prepare_cached(&format!("SELECT seq, json FROM results WHERE seq IN ({matches}) ORDER BY seq {order}"))?;
        let bounds = [above, below, count as u64].map(|n| Value::from(n.min(i64::MAX as u64) as i64));
        let values = rusqlite::params_from_iter(bounds.iter().chain(&query.values));
        Ok(statement
            .query_map(values, |row| Ok((row.get::<_, i64>(0)? as u64, row.get(1)?)))?
            .collect::<Result<_, _>>()?)
    }

    /// The newest `count` matches, newest first.
    pub fn newest(&self, filter: &Filter, count: usize) -> Result<Vec<PartResult>> {
        let rows = self.page(&self.query(filter)?, [0, filter.before.unwrap_or(u64::MAX)], true, count)?;
        rows.iter().map(|(_, json)| Ok(serde_json::from_str(json)?)).collect()
    }

    /// Calls `take` with each match's JSON, oldest first.
    pub fn each(&self, filter: &Filter, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let query = self.query(filter)?;
        let end = filter.before.unwrap_or(u64::MAX);
        let Some((last, _)) = self.page(&query, [0, end], true, 1)?.pop() else { return Ok(()) };
        let (mut first, mut left) = (if filter.limit.is_some() { last + 1 } else { 1 }, filter.limit.unwrap_or(0));
        while let Some((oldest, _)) = self.page(&query, [0, first], true, left.min(PAGE))?.pop() {
            (first, left) = (oldest, left.saturating_sub(PAGE));
        }
        let mut above = first - 1;
        loop {
            let rows = self.page(&query, [above, last + 1], false, PAGE)?;
            let Some((seq, _)) = rows.last() else { return Ok(()) };
            above = *seq;
            rows.iter().try_for_each(|(_, json)| take(json))?;
        }
    }

    /// The newest changes to the station, newest first.
    pub fn changes(&self, count: u32) -> Result<Vec<Change>> {
        let mut statement = self.0.prepare("SELECT time_ms, origin, what FROM changes ORDER BY rowid DESC LIMIT ?")?;
        let change = |row: &rusqlite::Row| {
            Ok(Change {
                time: Timestamp::from_millisecond(row.get(0)?).unwrap_or_default(),
                origin: row.get(1)?,
                what: row.get(2)?,
            })
        };
        Ok(statement.query_map([count], change)?.collect::<Result<_, _>>()?)
    }
}

pub struct CsvWriter<W: Write>(csv::Writer<W>);

impl<W: Write> CsvWriter<W> {
    pub fn new(output: W) -> Result<Self> {
        let mut writer = csv::Writer::from_writer(output);
        let columns =
            "seq,time,station,recipe,revision,part_id,verdict,reason,score,threshold,regions,latency_ms,id,detail";
        writer.write_record(columns.split(','))?;
        Ok(Self(writer))
    }

    pub fn write(&mut self, json: &str) -> Result<()> {
        let result: PartResult = serde_json::from_str(json)?;
        let text = |text: Option<&str>| crate::spreadsheet::text(text.unwrap_or_default()).into_owned();
        let row = (
            (result.seq, format!("{:.3}", result.time), text(Some(&result.station)), text(result.recipe.as_deref())),
            (&result.revision, text(result.part_id.as_deref()), result.verdict, result.reason.map(Reason::as_str)),
            (
                result.score,
                result.threshold,
                result.regions.len(),
                result.latency_ms,
                &result.id,
                text(result.detail.as_deref()),
            ),
        );
        Ok(self.0.serialize(row)?)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.0.flush()?)
    }
}
