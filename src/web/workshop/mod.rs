//! Setting products up while the line runs. Capturing and teaching are jobs, one at a time.

mod product;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use product::MOST_IMAGES;
pub use product::{Areas, Product, Set};
use serde_json::{Value, json};

use super::guard::Role;
use crate::{
    cores::{self, lock},
    daemon::{Mode, Station},
    files,
    learn::teach::Backbone,
    pipeline::Judge,
    progress::Progress,
    recipe::{CameraSettings, Shelf},
    source::{Kind, camera},
};

/// Between two captures in continuous mode, so that they can show different parts.
const INTERVAL: Duration = Duration::from_millis(400);
/// For a camera to open again with its controls locked.
const REOPENING: Duration = Duration::from_secs(1);

pub struct Workshop {
    station: Arc<Station>,
    job: Mutex<Option<Arc<Job>>>,
    pub editing: Arc<Mutex<()>>,
}

struct Job {
    kind: &'static str,
    product: String,
    progress: Progress,
    stop: AtomicBool,
    outcome: Mutex<Option<Result<Value, String>>>,
}

impl Workshop {
    pub fn new(station: Arc<Station>) -> Self {
        Self { station, job: Mutex::default(), editing: Arc::default() }
    }

    fn homes(&self) -> Shelf {
        Shelf(self.station.config.state_dir.join("products"))
    }

    pub fn names(&self) -> Vec<String> {
        files::folders_in(&self.homes().0).unwrap_or_default().iter().map(|folder| files::name_of(folder)).collect()
    }

    pub fn product(&self, name: &str) -> Result<Product> {
        Ok(Product { home: self.homes().folder(name)?, installed: self.station.config.shelf().folder(name)? })
    }

    /// The current or last job.
    pub fn job(&self) -> Value {
        let Some(job) = lock(&self.job).clone() else { return Value::Null };
        let ((step, done), outcome) = (job.progress.state(), lock(&job.outcome).clone());
        let (result, error) = (outcome.clone().and_then(Result::ok), outcome.clone().and_then(Result::err));
        json!({"kind": job.kind, "product": job.product, "running": outcome.is_none(), "step": step, "done": done, "result": result, "error": error})
    }

    pub fn stop_capturing(&self) {
        lock(&self.job).iter().for_each(|job| job.stop.store(true, Ordering::Relaxed));
    }

    /// `work` gives its result, and what to journal.
    fn start(
        &self,
        kind: &'static str,
        name: &str,
        work: impl FnOnce(&Product, &Job) -> Result<(Value, String)> + Send + 'static,
    ) -> Result<()> {
        let (product, station, mut current) = (self.product(name)?, self.station.clone(), lock(&self.job));
        ensure!(
            current.as_ref().is_none_or(|job| lock(&job.outcome).is_some()),
            "another capture or teach is under way"
        );
        let job = Arc::new(Job {
            kind,
            product: name.into(),
            progress: Progress::hidden(),
            stop: false.into(),
            outcome: None.into(),
        });
        *current = Some(job.clone());
        std::thread::spawn(move || {
            cores::give_way();
            let outcome = cores::contain(|| work(&product, &job)).map_err(|error| format!("{error:#}"));
            crate::memory::release_freed();
            let what = outcome
                .as_ref()
                .map_or_else(|cause| format!("could not {kind}: {cause}"), |(_, change)| change.clone());
            station.note(Role::Engineer.origin(), format!("{:?}: {what}", job.product));
            *lock(&job.outcome) = Some(outcome.map(|(result, _)| result));
        });
        Ok(())
    }

    pub fn teach(&self, name: &str, backbone: Backbone) -> Result<()> {
        self.start("teach", name, move |product, job| {
            let learned = product.teach(backbone, &job.progress)?;
            let calibration = &learned.recipe.calibration;
            Ok((
                learned.summary(),
                format!("taught revision {} from {} images", calibration.revision(), calibration.measured.scores.len()),
            ))
        })
    }

    pub fn capture(&self, name: &str, count: usize) -> Result<()> {
        ensure!((1..=MOST_IMAGES).contains(&count), "count must be from 1 to {MOST_IMAGES}");
        let (station, editing) = (self.station.clone(), self.editing.clone());
        self.start("capture", name, move |product, job| {
            job.progress.begin("Capturing", count);
            hold_camera(&station, product)?;
            let continuous = station.config.trigger.mode == Mode::Continuous;
            let newest = || {
                if continuous {
                    station.feed.latest()
                } else {
                    station.board().latest.as_ref().and_then(|shown| shown.frame.clone())
                }
            };
            let (mut last, mut saved) = (newest(), 0);
            while saved < count && !job.stop.load(Ordering::Relaxed) {
                std::thread::sleep(if continuous { INTERVAL } else { INTERVAL / 40 });
                let Some(frame) = newest().filter(|frame| last.as_ref() != Some(frame) && frame.picture().is_ok())
                else {
                    continue;
                };
                let _one_at_a_time = lock(&editing);
                product.add(Set::Good, &frame)?;
                (last, saved) = (Some(frame), saved + 1);
                job.progress.advance(1);
            }
            Ok((json!({"saved": saved}), format!("captured {saved} good images")))
        })
    }
}

/// Records the camera's settings with the images. They are also put in force, unless a running recipe has its own.
fn hold_camera(station: &Station, product: &Product) -> Result<()> {
    let (source, folder) = (&station.config.source, product.folder(Set::Good));
    if source.kind != Kind::Camera {
        return Ok(());
    }
    let judge = station.board().judge.clone();
    let running = if let Judge::Ready(inspector) = &judge {
        inspector.calibration.camera.clone()
    } else {
        CameraSettings::default()
    };
    let settings = match CameraSettings::beside(&folder)? {
        Some(settings) => settings,
        None => CameraSettings { controls: camera::locked_controls(source, &running.controls)?, ..running.clone() },
    };
    ensure!(
        running.controls.is_empty()
            || running.controls.iter().all(|(name, value)| settings.controls.get(name) == Some(value)),
        "the running product sets the camera differently from this product's earlier images: change to this product first"
    );
    files::create_folder(&folder)?;
    settings.write_beside(&folder)?;
    if !matches!(judge, Judge::Ready(_)) {
        station.feed.set_controls(&settings.controls);
        std::thread::sleep(REOPENING);
    }
    Ok(())
}
