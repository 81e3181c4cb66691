//! The real daemon on the synthetic conveyor, with a broker and a subscriber of its own.

mod broker;
mod export;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use crossbeam_channel::unbounded;

use super::output::{self, say};
use crate::{
    daemon::{self, Config, Web},
    files,
    message::{LinkEvent, PartResult, Verdict},
    metrics::Confusion,
    mqtt::{self, Incoming, Link},
    recipe::{CALIBRATION, MODEL, REFERENCE, Recipe},
    source::synthetic::Flaw,
    web,
};

const STATION: &str = "demo";
const RECIPE: [(&str, &[u8]); 3] = [
    (CALIBRATION, include_bytes!("../../../assets/demo/calibration.toml")),
    (MODEL, include_bytes!("../../../assets/demo/model.onnx")),
    (REFERENCE, include_bytes!("../../../assets/demo/reference.jpg")),
];

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this many parts [default: run until Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..1 << 40))]
    parts: Option<u64>,
    /// Parts a second [default: 2; with --parts, 25]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    rate: Option<u32>,
    /// Write the parts as an MVTec-style folder with masks, and exit
    #[arg(long, value_name = "DIR", conflicts_with_all = ["parts", "rate"])]
    export: Option<PathBuf>,
    /// Print each result, then the summary, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(folder) = &args.export {
        return export::export(folder);
    }
    let home = tempfile::Builder::new().prefix("gonogo-demo-").tempdir().context("cannot make a temporary folder")?;
    let port = broker::start()?;
    let config = station(home.path(), port, args)?;
    let any_port = Web { listen: ([127, 0, 0, 1], 0).into(), ..Web::default() };
    let page = web::Server::bind(&Web::default()).or_else(|_| web::Server::bind(&any_port))?;
    let promise = Recipe::read(&home.path().join("recipes/flange"))?.calibration;
    let join = format!("Join in with: mosquitto_sub -h 127.0.0.1 -p {port} -t 'gonogo/{STATION}/result/#' -v");
    for text in [format!("Watch the line at {}", page.url()), join] {
        if args.json { tracing::info!("{text}") } else { output::line(&text)? }
    }

    let results = subscribe(config.mqtt.as_ref().context("the demo has a broker")?)?;
    let line = std::thread::spawn(|| daemon::run(config, Some(page), |_| {}));
    let (mut parts, mut seen, mut printed) = (Vec::new(), HashSet::new(), Ok(()));
    loop {
        let finished = line.is_finished();
        let Ok(result) = results.recv_timeout(Duration::from_millis(100)) else {
            if finished { break } else { continue }
        };
        let Some(number) = result.part_id.as_ref().and_then(|id| id.parse().ok()).filter(|&number| seen.insert(number))
        else {
            continue;
        };
        let flaw = Flaw::on_conveyor(number);
        parts.push((flaw.is_some(), result.verdict == Verdict::Reject));
        if printed.is_ok() {
            printed = if args.json { output::json(&result) } else { print(number, &result, flaw) };
            if printed.is_err() {
                // Nobody is reading: stop as Ctrl-C would, so that the folder is removed.
                signal_hook::low_level::raise(signal_hook::consts::SIGTERM)?;
            }
        }
    }
    let Ok(outcome) = line.join() else { bail!("the station stopped unexpectedly") };
    outcome.and(printed)?;
    summarise(Confusion::count(parts), promise.threshold.quantile, args.json)
}

fn station(home: &Path, port: u16, args: &Args) -> Result<Config> {
    files::replace_in_folder(&home.join("recipes/flange"), &RECIPE.map(|(name, bytes)| (name, Some(bytes))))?;
    let (rate, parts) = (
        args.rate.unwrap_or(if args.parts.is_some() { 25 } else { 2 }),
        args.parts.map_or(String::new(), |n| format!("parts = {n}")),
    );
    let text = format!(
        "station = '{STATION}'\nrecipe = 'recipes/flange'\nstate_dir = 'state'\n\
         [source]\nkind = 'synthetic'\nfps = {rate}\n{parts}\n[trigger]\nmode = 'camera'\n\
         [mqtt]\nurl = 'mqtt://127.0.0.1:{port}'\n[journal]\nimages_mb = 100\nresults_mb = 50"
    );
    Config::parse(&text, &home.join("demo.toml"))
}

/// The results as any other subscriber would get them.
fn subscribe(settings: &mqtt::Settings) -> Result<crossbeam_channel::Receiver<PartResult>> {
    let (link, runtime) = (Link::listener(settings, STATION, "result/#")?, daemon::runtime()?);
    let ((result, results), (up, subscribed)) = (unbounded(), unbounded());
    std::thread::spawn(move || {
        runtime.block_on(link.listen(|incoming| match incoming {
            Incoming::Link(LinkEvent::Up { .. }) => _ = up.send(()),
            Incoming::Message { payload, .. } => {
                _ = serde_json::from_slice(payload).map(|parsed| result.send(parsed).is_ok())
            }
            _ => {}
        }));
    });
    subscribed.recv_timeout(Duration::from_secs(10)).context("the demo's broker did not start")?;
    Ok(results)
}

fn print(number: u64, result: &PartResult, flaw: Option<Flaw>) -> Result<()> {
    let truth = match (flaw, result.verdict) {
        (None, Verdict::Pass) => "good".into(),
        (None, Verdict::Reject) => "good: a false reject".into(),
        (Some(flaw), Verdict::Pass) => format!("{}: missed", flaw.name()),
        (Some(flaw), Verdict::Reject) => flaw.name().into(),
    };
    let [score, threshold] =
        [result.score, result.threshold].map(|value| value.map_or("none".into(), |value| format!("{value:.3}")));
    say!(
        "part {number:>4}  {:6}  score {score} against {threshold}  {:5.1} ms  ({truth})",
        result.verdict.as_str().to_uppercase(),
        result.latency_ms
    )
}

fn summarise(counts: Confusion, quantile: f64, as_json: bool) -> Result<()> {
    let (caught, flawed, rejected, good) =
        (counts.true_positives, counts.defective(), counts.false_positives, counts.good());
    if as_json {
        return output::json(
            &serde_json::json!({"flawed": flawed, "caught": caught, "good": good, "false_rejects": rejected}),
        );
    }
    say!("")?;
    say!("Caught {caught} of {flawed} flawed parts.")?;
    say!(
        "Rejected {rejected} of {good} good parts; the recipe's {quantile} quantile implies about {:.1}.",
        (1.0 - quantile) * good as f64
    )
}
