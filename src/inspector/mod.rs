//! From a frame and a recipe to a verdict. The line, `inspect`, `eval`, `calibrate` and `bench` all come through here.

mod heat;
mod regions;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
pub use heat::Heat;

use crate::{
    frame::{Frame, Mask, Placement, Preparation, Preparer, WorkingImage},
    message::{Fault, Reason, Region, Verdict},
    model::{Kind, Model, Onnx, Runner},
    recipe::{Calibration, Recipe},
    scoring::{Maps, Pooling, Scorer},
};

/// How far the reference frame's score may move, as a share of the good scores.
const REFERENCE_TOLERANCE: f64 = 0.005;

/// Buffers that one thread reuses from frame to frame. After a measurement they hold its pictures.
#[derive(Default)]
pub struct Workspace {
    preparer: Preparer,
    runner: Runner,
    pub maps: Maps,
}

/// Gives scores; it knows no threshold.
pub struct Gauge {
    preparation: Preparation,
    model: Model,
    pub scorer: Scorer,
}

#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    /// Always finite.
    pub score: f64,
    pub placement: Placement,
    pub stages: Stages,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stages {
    /// Decoding, cropping and resizing.
    pub prepare: Duration,
    pub model: Duration,
    /// From the model's answer to the score.
    pub score: Duration,
}

impl Gauge {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        Self::with_model(recipe, &Onnx::parse(&recipe.model)?)
    }

    pub fn with_model(recipe: &Recipe, onnx: &Onnx) -> Result<Self> {
        let Calibration { prepare, model, scoring, .. } = &recipe.calibration;
        prepare.validate()?;
        let scorer = Scorer::new(scoring, prepare.size, ignored(recipe.mask.as_deref(), prepare)?)?;
        let model = Model::load(onnx, model, prepare.size, prepare.channels)?;
        Ok(Self { preparation: prepare.clone(), model, scorer })
    }

    pub fn measure(&self, frame: &Frame, workspace: &mut Workspace) -> Result<Measurement, Fault> {
        let Workspace { preparer, runner, maps } = workspace;
        let start = Instant::now();
        let placement = preparer.prepare(frame, &self.preparation).map_err(|error| Reason::BadFrame.because(error))?;
        let prepared = Instant::now();
        self.model.run(&preparer.image, runner).map_err(|error| Reason::Model.because(error))?;
        let answered = Instant::now();
        match self.model.kind() {
            Kind::Reconstruction => self.scorer.compare(&preparer.image, &runner.answer, maps),
            Kind::Map => runner.swap_map(&mut maps.raw),
        }
        let score = self.scorer.score(maps);
        if !score.is_finite() {
            return Err(Reason::Model.because("the model's output is not a finite number"));
        }
        let stages = Stages { prepare: prepared - start, model: answered - prepared, score: answered.elapsed() };
        Ok(Measurement { score, placement, stages })
    }

    /// Milliseconds in each kind of operator over one run of the model.
    pub fn profile(&self) -> Result<Vec<(String, f64)>> {
        self.model.network.profile()
    }

    /// That of the last measurement in `workspace`, if the model gives one.
    pub fn reconstruction<'a>(&self, workspace: &'a Workspace) -> Option<&'a WorkingImage> {
        (self.model.kind() == Kind::Reconstruction).then_some(&workspace.runner.answer)
    }
}

/// A recipe's ignore mask at the working size.
pub fn ignored(png: Option<&[u8]>, prepare: &Preparation) -> Result<Option<Mask>> {
    let Some(png) = png else { return Ok(None) };
    let mask = Mask::decode(&Frame::encoded(png.to_vec())).context("the ignore mask")?;
    let placement = prepare.place(mask.size).map_err(|_| {
        anyhow!("the ignore mask is {}, and must be shaped like the whole frame, {}", mask.size, prepare.frame)
    })?;
    Ok(Some(mask.sampled(placement.region, prepare.size)))
}

/// A recipe that has been checked and is ready to judge. Threads share it.
pub struct Inspector {
    pub name: String,
    pub revision: String,
    pub calibration: Calibration,
    pub gauge: Gauge,
    /// The map value that counts as hot, over the threshold.
    peak_ratio: f64,
}

#[derive(Clone, Debug)]
pub struct Inspection {
    pub verdict: Verdict,
    pub regions: Vec<Region>,
    pub measurement: Measurement,
}

impl Inspector {
    pub fn load(folder: &Path) -> Result<Self> {
        Self::new(Recipe::read(folder)?).with_context(|| format!("the recipe {} is refused", folder.display()))
    }

    pub fn new(mut recipe: Recipe) -> Result<Self> {
        const MEND: &str = "copy it again, or run `gonogo calibrate RECIPE GOOD_DIR`";
        let calibration = recipe.calibration.clone();
        let measured = &calibration.measured;
        ensure!(
            recipe.fingerprint() == measured.fingerprint,
            "its fingerprint does not match: the model, mask, preparation or scoring changed after the threshold was set; {MEND}"
        );
        calibration.check_ceiling()?;
        // Each copy of the weights goes as soon as the next is made.
        let onnx = Onnx::parse(&std::mem::take(&mut recipe.model))?;
        let gauge = Gauge::with_model(&recipe, &onnx)?;
        drop(onnx);
        crate::memory::release_freed();
        let mut workspace = Workspace::default();
        let reference = gauge.measure(&Frame::encoded(recipe.reference), &mut workspace);
        let score = reference.map_err(|fault| anyhow!("its reference frame cannot be scored ({fault}); {MEND}"))?.score;
        let scale = measured.scores.iter().fold(score.abs(), |most, good| most.max(good.abs()));
        ensure!(
            (score - measured.reference_score).abs() <= REFERENCE_TOLERANCE * scale,
            "its reference frame scores {score:.6} here, and {:.6} was stored; {MEND}",
            measured.reference_score
        );
        // A mean lies far below the peaks of even a good part.
        let peak_ratio = match calibration.scoring.pooling {
            Pooling::Mean if score > 0.0 => gauge.scorer.pool(Pooling::Max, &mut workspace.maps) / score,
            _ => 1.0,
        };
        Ok(Self { name: recipe.name, revision: calibration.revision(), calibration, gauge, peak_ratio })
    }

    pub fn threshold(&self) -> f64 {
        self.calibration.threshold.value
    }

    fn hot_level(&self) -> f32 {
        (self.threshold() * self.peak_ratio) as f32
    }

    pub fn inspect(&self, frame: &Frame, workspace: &mut Workspace) -> Result<Inspection, Fault> {
        let measurement = self.gauge.measure(frame, workspace)?;
        let verdict = Verdict::of(measurement.score, self.threshold());
        let regions = match verdict {
            Verdict::Pass => Vec::new(),
            Verdict::Reject => {
                let peak = self.gauge.scorer.pool(Pooling::Max, &mut workspace.maps) as f32;
                let level = self.hot_level().min(peak);
                regions::find(&workspace.maps.smooth, self.gauge.scorer.ignored(), level, measurement.placement)
            }
        };
        Ok(Inspection { verdict, regions, measurement })
    }

    /// The heat map of the last inspection in `workspace`.
    pub fn heat(&self, inspection: &Inspection, workspace: &Workspace) -> Heat {
        Heat::new(&workspace.maps.smooth, self.hot_level(), inspection)
    }
}
