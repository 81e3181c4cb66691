//! From an error map to a score and a threshold: pure maths on slices.

mod blur;
mod components;
mod plane;
mod pool;
mod ssim;
mod threshold;

use anyhow::{Result, ensure};
pub use components::{Run, components};
pub use plane::{Bilinear, Plane, Tap, mirror};
pub use pool::Pooling;
use serde::{Deserialize, Serialize};
pub use threshold::{Expectation, Method, Threshold, quantile};

use crate::{
    frame::{Mask, WorkingImage},
    geometry::Size,
    limits,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scoring {
    /// The share of `1 - SSIM` in the error map; the rest is absolute error.
    pub ssim_weight: f64,
    pub ssim_window: usize,
    pub ssim_c1: f64,
    pub ssim_c2: f64,
    pub sigma: f64,
    pub pooling: Pooling,
    /// The share of the inspected pixels that Top-K averages.
    pub top_fraction: f64,
}

impl Default for Scoring {
    fn default() -> Self {
        Self {
            ssim_weight: 0.84,
            ssim_window: 7,
            ssim_c1: 1e-4,
            ssim_c2: 9e-4,
            sigma: 2.0,
            pooling: Pooling::TopK,
            top_fraction: 0.002,
        }
    }
}

impl Scoring {
    pub fn validate(&self) -> Result<()> {
        let Self { ssim_weight, ssim_window, ssim_c1, ssim_c2, sigma, top_fraction, .. } = *self;
        ensure!((0.0..=1.0).contains(&ssim_weight), "ssim_weight is {ssim_weight}, and must be from 0 to 1");
        ensure!(
            ssim_window % 2 == 1 && (3..=limits::SSIM_WINDOW).contains(&ssim_window),
            "ssim_window is {ssim_window}, and must be odd, from 3 to {}",
            limits::SSIM_WINDOW
        );
        ensure!(
            [ssim_c1, ssim_c2].iter().all(|c| (1e-12..=1.0).contains(c)),
            "ssim_c1 and ssim_c2 must be from 1e-12 to 1"
        );
        ensure!(
            (0.0..=limits::SIGMA.into()).contains(&sigma),
            "sigma is {sigma}, and must be from 0 to {}",
            limits::SIGMA
        );
        ensure!(
            top_fraction > 0.0 && top_fraction <= 1.0,
            "top_fraction is {top_fraction}, and must be above 0, up to 1"
        );
        Ok(())
    }
}

/// The map-to-score half of an inspection.
pub struct Scorer {
    settings: Scoring,
    kernel: Vec<f32>,
    /// At the working size.
    ignored: Option<Mask>,
    inspected: usize,
}

/// Buffers that one thread reuses from frame to frame.
#[derive(Default)]
pub struct Maps {
    /// The error or anomaly map, at the working size.
    pub raw: Plane,
    /// `raw` smoothed, and 0 where ignored.
    pub smooth: Plane,
    scratch: Vec<f32>,
}

impl Scorer {
    pub fn new(settings: &Scoring, size: Size, ignored: Option<Mask>) -> Result<Self> {
        settings.validate()?;
        let inspected = size.area() - ignored.as_ref().map_or(0, Mask::count);
        ensure!(
            inspected > 0,
            "the ignore mask covers the whole region of interest: white is ignored, black inspected"
        );
        Ok(Self { settings: settings.clone(), kernel: blur::kernel(settings.sigma), ignored, inspected })
    }

    /// Fills `maps.raw` with the difference between an image and its reconstruction.
    pub fn compare(&self, image: &WorkingImage, reconstruction: &WorkingImage, maps: &mut Maps) {
        ssim::error_map(image, reconstruction, &self.settings, &mut maps.scratch, &mut maps.raw);
    }

    /// Smooths `maps.raw` and pools it. The score is NaN if an inspected value is not finite.
    pub fn score(&self, maps: &mut Maps) -> f64 {
        self.zero_ignored(&mut maps.raw);
        blur::blur(&maps.raw, &self.kernel, &mut maps.scratch, &mut maps.smooth);
        self.zero_ignored(&mut maps.smooth);
        self.pool(self.settings.pooling, maps)
    }

    /// Pools `maps.smooth`.
    pub fn pool(&self, pooling: Pooling, maps: &mut Maps) -> f64 {
        let count = match pooling {
            Pooling::Mean => return pool::sum(&maps.smooth.values) / self.inspected as f64,
            Pooling::Max => 1,
            Pooling::TopK => ((self.settings.top_fraction * self.inspected as f64) as usize).max(1),
        };
        pool::top_mean(&maps.smooth.values, self.ignored(), count, &mut maps.scratch)
    }

    /// For each working pixel, whether it is left out.
    pub fn ignored(&self) -> Option<&[bool]> {
        self.ignored.as_ref().map(|mask| &mask.marked[..])
    }

    fn zero_ignored(&self, map: &mut Plane) {
        for (value, &ignored) in map.values.iter_mut().zip(self.ignored().unwrap_or(&[])) {
            *value = if ignored { 0.0 } else { *value };
        }
    }
}
