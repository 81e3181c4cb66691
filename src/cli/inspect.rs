use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use serde::Serialize;

use super::{
    FAILED, logging,
    output::{self, say},
};
use crate::{
    cores::{self, Crew},
    files,
    frame::{Frame, to_png},
    inspector::{Inspection, Inspector, Workspace},
    message::{Fault, Reason, Region, Verdict},
};

/// The longest side of a heat map.
const HEAT_SIDE: u32 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The recipe folder
    recipe: PathBuf,
    /// Image files, or folders to search for them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Write each image's heat map into this folder
    #[arg(long, value_name = "DIR")]
    heatmaps: Option<PathBuf>,
    /// Print one line of JSON for each image
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line {
    path: String,
    verdict: Verdict,
    score: Option<f64>,
    threshold: f64,
    regions: Vec<Region>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (inspector, crew) = (Inspector::load(&args.recipe)?, Crew::new(cores::available())?);
    let work = |workspace: &mut Workspace, (path, heat_map): (PathBuf, Option<PathBuf>)| {
        let frame = Frame::read(&path).map_err(|error| Reason::BadFrame.because(error.root_cause()));
        let inspected = frame.and_then(|frame| Ok((crew.run(|| inspector.inspect(&frame, workspace))?, frame)));
        let drawn = match (&inspected, heat_map) {
            (Ok((inspection, frame)), Some(target)) => draw(&inspector, inspection, frame, workspace, &target),
            _ => Ok(()),
        };
        (Line::new(&path, inspector.threshold(), inspected.map(|(inspection, _)| inspection)), drawn)
    };
    let (mut status, mut counts) = (0, [0; 2]);
    cores::for_each_in_order(jobs(args)?, cores::available(), work, |(line, drawn)| {
        let rejected = line.verdict == Verdict::Reject;
        counts[usize::from(rejected)] += 1;
        status = status.max(if line.error.is_some() { FAILED } else { rejected.into() });
        line.error.iter().for_each(|error| logging::fatal(&anyhow::anyhow!("{}: {error}", line.path)));
        let score = line.score.map_or("not inspected".into(), |score| format!("{score:.4}"));
        let printed = if args.json {
            output::json(&line)
        } else {
            say!("{:6}  {score}  {}", line.verdict.as_str().to_uppercase(), line.path)
        };
        // The exit status must speak for every image, even if the reader has gone.
        printed.or_else(|error| if output::is_closed_pipe(&error) { Ok(()) } else { Err(error) }).and(drawn)
    })?;
    if !args.json {
        let _ = say!("{} passed and {} rejected, at the threshold {:.4}.", counts[0], counts[1], inspector.threshold());
    }
    Ok(ExitCode::from(status))
}

impl Line {
    fn new(path: &Path, threshold: f64, outcome: Result<Inspection, Fault>) -> Self {
        let path = path.to_string_lossy().into_owned();
        let unseen = Self {
            path,
            verdict: Verdict::Reject,
            score: None,
            threshold,
            regions: Vec::new(),
            reason: None,
            error: None,
        };
        match outcome {
            Ok(Inspection { verdict, regions, measurement }) => {
                Self { verdict, score: Some(measurement.score), regions, ..unseen }
            }
            Err(fault) => Self { reason: Some(fault.reason), error: Some(fault.detail), ..unseen },
        }
    }
}

/// Each image, with where its heat map goes: its path below the folder given, and never that of another file.
fn jobs(args: &Args) -> Result<Vec<(PathBuf, Option<PathBuf>)>> {
    let (mut jobs, mut taken) = (Vec::new(), HashSet::new());
    for given in &args.paths {
        let (root, images) = if given.is_dir() {
            (given.as_path(), files::some_images_in(given)?)
        } else {
            (files::parent_of(given), vec![given.clone()])
        };
        for image in images {
            let target = args.heatmaps.as_ref().and_then(|folder| {
                let name = image.strip_prefix(root).map_or_else(|_| files::name_of(&image).into(), Path::to_owned);
                let numbered = |n: usize| {
                    folder.join(&name).with_extension(if n == 1 { "heat.png".into() } else { format!("{n}.heat.png") })
                };
                (1..).map(numbered).find(|target| taken.insert(target.clone()))
            });
            jobs.push((image, target));
        }
    }
    Ok(jobs)
}

fn draw(
    inspector: &Inspector,
    inspection: &Inspection,
    frame: &Frame,
    workspace: &Workspace,
    target: &Path,
) -> Result<()> {
    let mut picture = frame.preview(HEAT_SIDE)?;
    inspector.heat(inspection, workspace).draw(&mut picture);
    files::create_folder(files::parent_of(target))?;
    files::write(target, to_png(&picture.into())?)
}
