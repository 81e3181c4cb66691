//! Making recipes. Each way of making one ends in the same calibration.

mod calibrate;
mod good_images;
pub mod import;
pub mod teach;
#[cfg(feature = "train")]
pub mod train;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
pub use calibrate::{calibrate, finish, set_threshold};
pub use good_images::{GoodImage, GoodImages};
use serde_json::json;

use crate::{
    frame::{Filter, Frame, Mask, Preparation},
    geometry::{Rect, Size},
    model::Wiring,
    recipe::{Calibration, FORMAT, Measured, Provenance, Recipe},
    scoring::{Pooling, Scoring, Threshold},
};

/// What the user may choose for any new recipe.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub roi: Option<Rect>,
    /// A picture of the whole frame, white where ignored.
    pub ignore: Option<PathBuf>,
    pub size: Option<SizeChoice>,
    pub threshold: Threshold,
    pub sigma: Option<f64>,
    pub pooling: Option<Pooling>,
    pub top_fraction: Option<f64>,
}

/// `--size N` or `--size WxH`.
#[derive(Clone, Copy, Debug)]
pub enum SizeChoice {
    Side(u32),
    Exact(Size),
}

impl std::str::FromStr for SizeChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size: Size = text.parse()?;
        Ok(if text.trim().parse::<u32>().is_ok() { Self::Side(size.width) } else { Self::Exact(size) })
    }
}

impl SizeChoice {
    /// With `N` meaning a square.
    fn literally(self) -> Size {
        match self {
            Self::Side(side) => Size::square(side),
            Self::Exact(size) => size,
        }
    }

    /// With `N` meaning the area of that square in the shape of `region`, and each side a multiple of `step`.
    fn shaped_like(self, region: Size, step: u32) -> Size {
        match self {
            Self::Side(side) => region.with_area_of(side, step),
            Self::Exact(size) => {
                let snap = |side: u32| (side.saturating_add(step / 2) / step).max(1) * step;
                Size::new(snap(size.width), snap(size.height))
            }
        }
    }
}

/// A new or recalibrated recipe, and what its maker should know.
pub struct Learned {
    pub recipe: Recipe,
    pub notes: Vec<String>,
    /// Good images that score far above the rest, the highest first.
    pub outliers: Vec<(PathBuf, f64)>,
}

impl Learned {
    pub fn summary(&self) -> serde_json::Value {
        let calibration = &self.recipe.calibration;
        let (threshold, scores) = (calibration.threshold, &calibration.measured.scores);
        let outliers: Vec<_> =
            self.outliers.iter().map(|(path, score)| json!({"path": path.to_string_lossy(), "score": score})).collect();
        json!({
            "revision": calibration.revision(),
            "kind": calibration.model.kind,
            "size": calibration.prepare.size,
            "threshold": threshold.value,
            "method": threshold.method,
            "images": scores.len(),
            "false_rejects": threshold.expectation(scores),
            "outliers": outliers,
            "notes": self.notes,
        })
    }
}

impl Choices {
    fn region(&self, good: &GoodImages) -> Rect {
        self.roi.unwrap_or(Rect::whole(good.frame))
    }

    fn preparation(&self, good: &GoodImages, size: Size, channels: usize, filter: Filter) -> Result<Preparation> {
        let roi = self.region(good);
        let jpeg_reduction = Preparation::reduction_for(roi.size(), size);
        let preparation =
            Preparation { frame: good.frame, aspect: good.aspect, roi, size, channels, filter, jpeg_reduction };
        preparation.validate()?;
        Ok(preparation)
    }

    /// A recipe that still lacks its model and scores.
    fn draft(
        &self,
        good: &GoodImages,
        made_by: String,
        prepare: Preparation,
        model: Wiring,
        defaults: Scoring,
    ) -> Result<Recipe> {
        let scoring = Scoring {
            sigma: self.sigma.unwrap_or(defaults.sigma),
            pooling: self.pooling.unwrap_or(defaults.pooling),
            top_fraction: self.top_fraction.unwrap_or(defaults.top_fraction),
            ..defaults
        };
        scoring.validate()?;
        self.threshold.validate()?;
        let mask =
            self.ignore.as_deref().map(|path| read_mask(path).with_context(|| format!("--ignore {}", path.display())));
        let mask = mask.transpose()?;
        crate::inspector::ignored(mask.as_deref(), &prepare)?;
        let (threshold, camera, measured) =
            (self.threshold, good.camera.clone().unwrap_or_default(), Measured::default());
        Ok(Recipe {
            name: String::new(),
            calibration: Calibration { format: FORMAT, threshold, camera, prepare, model, scoring, measured },
            model: Vec::new(),
            mask,
            reference: Vec::new(),
            provenance: Provenance { made_by, ..Provenance::default() },
        })
    }
}

/// Any kind of mask file as a plain black-and-white PNG.
fn read_mask(path: &std::path::Path) -> Result<Vec<u8>> {
    let mask = Mask::decode(&Frame::read(path)?)?;
    ensure!(mask.count() > 0, "it ignores nothing: paint the areas to ignore in white, on black");
    mask.to_png()
}
