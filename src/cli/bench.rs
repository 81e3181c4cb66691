use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::json;

use super::output::{self, say};
use crate::{
    clock::milliseconds,
    cores::{self, Crew},
    daemon::Latency,
    files,
    frame::Frame,
    inspector::{Inspector, Stages, Workspace},
    limits,
    scoring::quantile,
};

/// Images are read into memory up to this many bytes, so that they barely count in the peak.
const HELD_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The recipe folder
    recipe: PathBuf,
    /// Images like those the camera gives
    #[arg(value_name = "IMAGE_DIR")]
    images: PathBuf,
    /// Threads to use [default: one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=limits::THREADS as i64))]
    threads: Option<u16>,
    /// How long to measure latency for, and frames a second for
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
    /// Also show the time in each of the model's operators, on one thread
    #[arg(long)]
    operators: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let threads = args.threads.map_or_else(cores::available, usize::from);
    let (inspector, crew) = (Inspector::load(&args.recipe)?, Crew::new(threads)?);
    let (mut frames, mut held, mut workspace) = (Vec::new(), 0, Workspace::default());
    for path in files::some_images_in(&args.images)? {
        let frame = Frame::read(&path)?;
        // This also warms the caches.
        crew.run(|| inspector.inspect(&frame, &mut workspace)).with_context(|| path.display().to_string())?;
        held += frame.bytes.len();
        frames.push(frame);
        if held > HELD_BYTES || frames.len() == 40 {
            break;
        }
    }
    let for_a_while = || {
        let end = Instant::now() + Duration::from_secs(args.seconds.into());
        frames
            .iter()
            .cycle()
            .enumerate()
            .take_while(move |(count, _)| *count < 2 * threads || Instant::now() < end)
            .map(|(_, frame)| frame)
    };
    let timed = |workspace: &mut Workspace, frame: &Frame| {
        let start = Instant::now();
        crew.run(|| inspector.inspect(frame, workspace))
            .map(|inspection| (milliseconds(start.elapsed()), inspection.measurement.stages))
    };

    let (latencies, stages): (Vec<f64>, Vec<Stages>) =
        for_a_while().map(|frame| timed(&mut workspace, frame)).collect::<Result<_, _>>()?;
    drop(workspace);
    let (start, mut count) = (Instant::now(), 0.0);
    cores::for_each_in_order(for_a_while(), threads, timed, |result| Ok(result.map(|_| count += 1.0)?))?;
    let fps = count / start.elapsed().as_secs_f64();

    let latency = Latency::of(&latencies).context("no frame was timed")?;
    let median = |stage: fn(&Stages) -> Duration| {
        quantile(&stages.iter().map(|s| milliseconds(stage(s))).collect::<Vec<_>>(), 0.5)
    };
    let (prepare, model, score) = (median(|s| s.prepare), median(|s| s.model), median(|s| s.score));
    let (peak, operators) = (peak_rss_mb(), args.operators.then(|| inspector.gauge.profile()).transpose()?);
    if args.json {
        let stages = json!({"prepare": prepare, "model": model, "score": score});
        return output::json(
            &json!({"latency_ms": latency, "fps": fps, "stages_ms": stages, "peak_rss_mb": peak, "threads": threads, "operators_ms": operators}),
        );
    }
    say!("One frame at a time  {:.2} ms, and {:.2} ms at p99", latency.p50, latency.p99)?;
    say!("  decode and resize  {prepare:.2} ms")?;
    say!("  model              {model:.2} ms")?;
    say!("  map and score      {score:.2} ms")?;
    say!("Pipeline full        {fps:.1} frames a second on {threads} thread{}", if threads == 1 { "" } else { "s" })?;
    peak.iter().try_for_each(|peak| say!("Peak memory          {peak:.0} MB"))?;
    operators.iter().flatten().try_for_each(|(name, time)| say!("  {name:18} {time:.2} ms"))
}

fn peak_rss_mb() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: f64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim_end_matches("kB").trim().parse().ok()?;
    Some((kibibytes * 1024.0 / 1e5).round() / 10.0)
}
