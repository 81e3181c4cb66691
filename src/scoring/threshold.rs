//! A threshold from the scores of good parts, and what it promises.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use statrs::distribution::{Beta, ContinuousCDF};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Passes a chosen share of good parts
    Quantile,
    /// The mean good score plus a number of standard deviations
    Mahalanobis,
    /// The number given
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Threshold {
    /// A score above this is a reject. The other fields say how it was, and will next be, worked out.
    pub value: f64,
    pub method: Method,
    pub quantile: f64,
    pub sigmas: f64,
}

impl Default for Threshold {
    fn default() -> Self {
        Self { value: 0.0, method: Method::Quantile, quantile: 0.95, sigmas: 3.0 }
    }
}

impl Threshold {
    pub fn validate(&self) -> Result<()> {
        let Self { value, quantile, sigmas, .. } = *self;
        ensure!(value.is_finite(), "the threshold is {value}, and must be a finite number");
        ensure!(
            quantile > 0.0 && quantile < 1.0,
            "the quantile is {quantile}, and must lie between 0 and 1, as 0.95 does"
        );
        ensure!(sigmas.is_finite() && sigmas >= 0.0, "sigmas is {sigmas}, and must be 0 or more");
        Ok(())
    }

    /// This threshold with its value worked out from the scores of good parts that the model has not seen.
    pub fn fitted(mut self, scores: &[f64]) -> Result<Self> {
        self.validate()?;
        ensure!(scores.iter().all(|score| score.is_finite()), "a good part's score is not a finite number");
        if self.method == Method::Manual {
            return Ok(self);
        }
        ensure!(scores.len() >= 2, "a threshold needs at least 2 good images, and there are {}", scores.len());
        let count = scores.len() as f64;
        let mean = scores.iter().sum::<f64>() / count;
        let deviation = (scores.iter().map(|score| (score - mean).powi(2)).sum::<f64>() / count).sqrt();
        ensure!(
            deviation > 1e-6 * mean.abs(),
            "all {count} good images score {mean:.6}, which is no calibration. \
             Is it one photo copied, a frozen camera, or a model whose output is clamped?"
        );
        self.value = match self.method {
            Method::Mahalanobis => mean + self.sigmas * deviation,
            _ => quantile(scores, self.quantile),
        };
        Ok(self)
    }

    pub fn expectation(&self, scores: &[f64]) -> Option<Expectation> {
        let count = scores.len() as f64;
        let rank = if self.method == Method::Quantile && self.value == quantile(scores, self.quantile) {
            (self.quantile * (count + 1.0)).clamp(1.0, count)
        } else {
            scores.iter().filter(|&&score| score <= self.value).count() as f64
        };
        // The share of new good parts above the score of this rank follows a Beta law.
        let law = Beta::new(count + 1.0 - rank, rank).ok()?;
        let needed = (self.quantile / (1.0 - self.quantile) - 1e-9).ceil() as usize;
        let above_all = scores.iter().all(|&score| score < self.value);
        Some(Expectation {
            rate: 1.0 - rank / (count + 1.0),
            interval: [if above_all { 0.0 } else { law.inverse_cdf(0.025) }, law.inverse_cdf(0.975)],
            images: scores.len(),
            above_all,
            images_needed: (self.method == Method::Quantile && needed > scores.len()).then_some(needed),
        })
    }
}

/// The value at rank `q·(n + 1)` of the sorted scores, so that a new one lies below it with probability `q`.
pub fn quantile(scores: &[f64], q: f64) -> f64 {
    let mut sorted = scores.to_vec();
    sorted.sort_by(f64::total_cmp);
    let Some(&last) = sorted.last() else { return f64::NAN };
    let at = (q * (sorted.len() + 1) as f64 - 1.0).max(0.0);
    match sorted.get(at as usize..at as usize + 2) {
        Some(&[low, high]) => low + (high - low) * at.fract(),
        _ => last,
    }
}

/// How many good parts a threshold will reject.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Expectation {
    pub rate: f64,
    /// 95% interval of `rate`.
    pub interval: [f64; 2],
    pub images: usize,
    /// The threshold is above every good score, so `rate` is only an upper bound.
    pub above_all: bool,
    /// How many images the quantile takes, when there were fewer.
    pub images_needed: Option<usize>,
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rate, low, high] = [self.rate, self.interval[0], self.interval[1]].map(|share| 1000.0 * share);
        let (about, decimals) = (if self.above_all { "at most about" } else { "about" }, usize::from(rate < 10.0));
        write!(
            f,
            "Expect {about} {rate:.decimals$} good parts in 1,000 to be rejected \
             (95% interval {low:.decimals$} to {high:.decimals$}, from {} images).",
            self.images
        )?;
        match self.images_needed {
            Some(needed) => write!(f, " The quantile needs {needed} images, so the largest score is the threshold."),
            None => Ok(()),
        }
    }
}
