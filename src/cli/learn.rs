//! `teach`, `train` and `import`, and the flags that they share.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{self, say};
use crate::{
    geometry::Rect,
    learn::{self, Choices, GoodImages, Learned, SizeChoice},
    progress::Progress,
    recipe::Recipe,
    scoring::{Method, Pooling, Threshold},
};

#[derive(clap::Args)]
#[command(next_help_heading = "The threshold")]
pub struct ThresholdFlags {
    /// How it is set; each of the flags below implies its method [default: quantile]
    #[arg(long, value_name = "M")]
    method: Option<Method>,
    /// The share of good parts to pass [default: 0.95]
    #[arg(long, value_name = "Q", group = "level")]
    quantile: Option<f64>,
    /// Standard deviations above the mean good score [default: 3]
    #[arg(long, value_name = "K", group = "level")]
    sigmas: Option<f64>,
    /// A score above this is a reject
    #[arg(long, value_name = "T", group = "level", allow_negative_numbers = true)]
    threshold: Option<f64>,
}

impl ThresholdFlags {
    /// `base` with what the flags change.
    pub fn over(&self, base: Threshold) -> Result<Threshold> {
        let implied =
            [(self.quantile, Method::Quantile), (self.sigmas, Method::Mahalanobis), (self.threshold, Method::Manual)];
        let implied = implied.into_iter().find_map(|(flag, method)| flag.map(|_| method));
        let method = self.method.or(implied).unwrap_or(base.method);
        ensure!(
            implied.is_none_or(|implied| implied == method),
            "--quantile goes with --method quantile, --sigmas with mahalanobis, and --threshold with manual"
        );
        ensure!(self.method != Some(Method::Manual) || self.threshold.is_some(), "--method manual needs --threshold");
        let [value, quantile, sigmas] =
            [(self.threshold, base.value), (self.quantile, base.quantile), (self.sigmas, base.sigmas)]
                .map(|(flag, old)| flag.unwrap_or(old));
        let threshold = Threshold { value, method, quantile, sigmas };
        threshold.validate().map(|()| threshold)
    }
}

#[derive(clap::Args)]
struct Shared {
    /// Images of good parts
    #[arg(value_name = "GOOD_DIR")]
    good: PathBuf,
    /// The recipe folder to write
    #[arg(long, value_name = "RECIPE")]
    out: PathBuf,
    /// Replace the recipe if it exists
    #[arg(long)]
    force: bool,
    /// Inspect only this region, in the images' pixels
    #[arg(long, value_name = "X,Y,W,H")]
    roi: Option<Rect>,
    /// A picture of the whole frame: white is ignored, black inspected
    #[arg(long, value_name = "MASK.png")]
    ignore: Option<PathBuf>,
    /// The working size. N is a square for import; otherwise that area, in the shape of the region
    #[arg(long, value_name = "N|WxH")]
    size: Option<SizeChoice>,
    /// Smoothing of the map, in working pixels [default: 2; for teach, 6]
    #[arg(long, allow_negative_numbers = true)]
    sigma: Option<f64>,
    /// How the map becomes a score [default: top-k]
    #[arg(long)]
    pooling: Option<Pooling>,
    /// The share of the pixels that top-k averages [default: 0.002]
    #[arg(long, value_name = "SHARE")]
    top_fraction: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threshold: ThresholdFlags,
}

impl Shared {
    fn make(&self, learn: impl FnOnce(&Choices, &Progress) -> Result<Learned>) -> Result<()> {
        Recipe::check_destination(&self.out, self.force)?;
        let Self { roi, size, sigma, pooling, top_fraction, .. } = *self;
        let choices = Choices {
            roi,
            ignore: self.ignore.clone(),
            size,
            threshold: self.threshold.over(Threshold::default())?,
            sigma,
            pooling,
            top_fraction,
        };
        let learned = learn(&choices, &Progress::on_terminal())?;
        // Again, since learning takes a while.
        Recipe::check_destination(&self.out, self.force)?;
        learned.recipe.write(&self.out)?;
        report(&learned, &self.out, self.json)
    }
}

pub fn report(learned: &Learned, folder: &Path, as_json: bool) -> Result<()> {
    let calibration = &learned.recipe.calibration;
    if as_json {
        let mut summary = learned.summary();
        summary["recipe"] = json!(folder.to_string_lossy());
        return output::json(&summary);
    }
    let threshold = calibration.threshold;
    let how = match threshold.method {
        Method::Quantile => format!("the {} quantile of the good scores", threshold.quantile),
        Method::Mahalanobis => format!("the mean good score plus {} standard deviations", threshold.sigmas),
        Method::Manual => "set by hand".into(),
    };
    say!("Wrote {}, revision {}, working at {}.", folder.display(), calibration.revision(), calibration.prepare.size)?;
    say!("The threshold is {:.6}: {how}.", threshold.value)?;
    threshold.expectation(&calibration.measured.scores).iter().try_for_each(|expectation| say!("{expectation}"))?;
    learned.notes.iter().try_for_each(|note| say!("{note}"))?;
    if !learned.outliers.is_empty() {
        say!("These images look unlike the rest. If one shows a bad part, take it out and run this again:")?;
    }
    learned.outliers.iter().try_for_each(|(path, score)| say!("  {score:.4}  {}", path.display()))
}

#[derive(clap::Args)]
pub struct Teach {
    #[command(flatten)]
    options: learn::teach::Options,
    #[command(flatten)]
    shared: Shared,
}

impl Teach {
    pub fn run(&self) -> Result<()> {
        self.shared.make(|choices, progress| {
            learn::teach::teach(&GoodImages::read(&self.shared.good, progress)?, choices, &self.options, progress)
        })
    }
}

#[cfg(feature = "train")]
#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    options: learn::train::Options,
}

#[cfg(feature = "train")]
impl Train {
    pub fn run(&self) -> Result<()> {
        self.shared.make(|choices, progress| learn::train::train(&self.shared.good, choices, &self.options, progress))
    }
}

#[derive(clap::Args)]
pub struct Import {
    /// An autoencoder, or a model that gives an anomaly map
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    options: learn::import::Options,
}

impl Import {
    pub fn run(&self) -> Result<()> {
        self.shared.make(|choices, progress| {
            learn::import::import(&self.model, &self.shared.good, choices, &self.options, progress)
        })
    }
}
