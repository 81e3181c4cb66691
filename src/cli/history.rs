use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use jiff::{Span, Timestamp, Zoned, civil::DateTime, tz::TimeZone};

use super::{ConfigFile, output::printable};
use crate::{
    journal::{CsvWriter, Filter, History},
    message::{PartResult, Verdict},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// From this time on: 2027-01-02, "2027-01-02 06:00" (both local), 2027-01-02T06:00Z, or 8h for that long ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only passes, or only rejects
    #[arg(long)]
    verdict: Option<Verdict>,
    /// Only parts judged by this recipe
    #[arg(long, value_name = "NAME")]
    recipe: Option<String>,
    /// Only this part id
    #[arg(long, value_name = "ID", alias = "part-id", allow_hyphen_values = true)]
    part: Option<String>,
    /// Only the newest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print one line of JSON for each result
    #[arg(long)]
    json: bool,
}

fn time(text: &str) -> Result<Timestamp, String> {
    let local = || text.parse::<DateTime>()?.to_zoned(TimeZone::system());
    let ago = || Zoned::now().checked_sub(text.parse::<Span>()?.abs());
    let parsed = text.parse().or_else(|_| local().or_else(|_| ago()).map(|zoned| zoned.timestamp()));
    parsed.map_err(|_| "expected a time such as 2027-01-02 or 2027-01-02T06:00Z, or a span such as 8h".into())
}

pub fn run(args: &Args) -> Result<()> {
    let history = History::open(&args.config.load()?.state_dir)?;
    let Args { since, until, verdict, limit, .. } = *args;
    let filter =
        Filter { since, until, verdict, recipe: args.recipe.clone(), part: args.part.clone(), before: None, limit };
    if args.csv {
        let mut csv = CsvWriter::new(stdout())?;
        return history.each(&filter, |json| csv.write(json)).and_then(|()| csv.finish());
    }
    let mut output = BufWriter::new(stdout());
    history.each(&filter, |json| {
        Ok(if args.json {
            writeln!(output, "{json}")
        } else {
            writeln!(output, "{}", for_people(&serde_json::from_str(json)?))
        }?)
    })?;
    Ok(output.flush()?)
}

fn for_people(result: &PartResult) -> String {
    let outcome = result
        .score
        .map_or_else(|| result.reason.map_or("", |reason| reason.as_str()).into(), |score| format!("{score:.4}"));
    let (recipe, part) = (result.recipe.as_deref().unwrap_or("-"), result.part_id.as_deref().unwrap_or(""));
    printable(&format!(
        "{:>8}  {:.3}  {:6}  {outcome:9}  {recipe}  {part}",
        result.seq,
        result.time,
        result.verdict.as_str().to_uppercase()
    ))
}
