//! Trying each thing that a config names, without starting the station.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::{Config, Mode, products::Products, runtime};
use crate::{
    clock,
    inspector::{Inspector, Workspace},
    mqtt::Link,
    pipeline::Judge,
    source::Next,
    web,
};

const FRAME_WAIT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub ok: bool,
    pub detail: String,
}

pub fn check(config: &Config) -> Vec<Finding> {
    let judge = Products::start(config).map(|products| products.judge);
    let inspector = if let Ok(Judge::Ready(inspector)) = &judge { Some(inspector.clone()) } else { None };
    let gpio = || {
        anyhow::Ok(
            (config.gpio.open_trigger()?.is_some() | config.gpio.open_outputs()?.is_some())
                .then(|| "the lines are free".into()),
        )
    };
    let checks = [
        ("config", Ok(Some(format!("station {}", config.station)))),
        ("recipe", judge.and_then(|judge| recipe(config, judge)).map(Some)),
        ("source", source(config, inspector.as_deref()).map(Some)),
        ("presence", config.presence().map(|presence| presence.map(|_| "the empty belt is readable".into()))),
        ("state", state(config).map(Some)),
        (
            "broker",
            config
                .mqtt
                .as_ref()
                .map(|mqtt| runtime()?.block_on(Link::listener(mqtt, &config.station, "cmd/#")?.try_once()))
                .transpose(),
        ),
        ("web", config.web.as_ref().map(|settings| Ok(web::Server::bind(settings)?.url())).transpose()),
        ("gpio", gpio()),
    ];
    let finding = |(check, outcome): (&'static str, Result<Option<String>>)| {
        let outcome = outcome.transpose()?;
        Some(Finding { check, ok: outcome.is_ok(), detail: outcome.unwrap_or_else(|error| format!("{error:#}")) })
    };
    checks.into_iter().filter_map(finding).collect()
}

fn recipe(config: &Config, judge: Judge) -> Result<String> {
    match (judge, &config.recipe) {
        (Judge::Ready(found), _) => {
            Ok(format!("{}, revision {}, threshold {:.4}", found.name, found.revision, found.threshold()))
        }
        (Judge::Failed(cause), _) => bail!(cause),
        (_, Some(path)) => bail!(
            "there is no recipe at {}: make it with `gonogo teach`, or the station waits in setup",
            path.display()
        ),
        (_, None) => Ok("none yet, so the station will wait in setup".into()),
    }
}

fn source(config: &Config, inspector: Option<&Inspector>) -> Result<String> {
    let mut source =
        config.source.open(&inspector.map(|found| found.calibration.camera.controls.clone()).unwrap_or_default())?;
    if config.trigger.mode == Mode::Camera && !config.source.on_demand() {
        return Ok(format!("{}, which waits for its trigger", source.describe()));
    }
    let (start, mut trouble, mut tries) = (Instant::now(), anyhow::anyhow!("it gives no frames"), 0);
    // A camera's first frames are often unfinished.
    while start.elapsed() < FRAME_WAIT && tries < 5 {
        let frame = match source.next(Duration::from_millis(200))? {
            Next::Frame(capture) => capture.frame,
            Next::NotYet => continue,
            Next::End => break,
        };
        tries += 1;
        let judge = || {
            let (frame, start) = (frame?, Instant::now());
            let Some(inspector) = inspector else {
                return Ok(format!("a {} frame", frame.picture().and(frame.size())?));
            };
            let inspection = inspector.inspect(&frame, &mut Workspace::default())?;
            let (took, measured) = (start.elapsed(), inspection.measurement);
            ensure!(
                config.deadline().is_none_or(|deadline| took < deadline),
                "judging a frame took {took:.0?}: raise trigger.deadline_ms"
            );
            let verdict = inspection.verdict.as_str();
            Ok(format!(
                "a {} frame scores {:.4} ({verdict}) in {:.0} ms",
                measured.placement.frame,
                measured.score,
                clock::milliseconds(took)
            ))
        };
        match judge() {
            Ok(outcome) => return Ok(format!("{}; {outcome}", source.describe())),
            Err(error) => trouble = error,
        }
    }
    Err(trouble.context(source.describe()))
}

fn state(config: &Config) -> Result<String> {
    let existing = config.state_dir.ancestors().find(|folder| folder.exists()).unwrap_or(&config.state_dir);
    tempfile::tempfile_in(existing)
        .with_context(|| format!("cannot write in {}: set state_dir", existing.display()))?;
    Ok(config.state_dir.display().to_string())
}
