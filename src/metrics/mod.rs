//! Detection metrics. Defective is the positive class, and what the data cannot define is `None`, never 0.

mod histogram;
mod pimo;
mod ranking;

pub use histogram::Histogram;
pub use pimo::{GoodPixels, PIMO_BOUNDS, PimoImage, PimoScale};
pub use ranking::{Level, Ranking};
use serde::Serialize;

/// Counts of parts by truth and verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Confusion {
    pub true_positives: u64,
    pub false_positives: u64,
    pub true_negatives: u64,
    pub false_negatives: u64,
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

impl Confusion {
    /// From whether each part is defective, and whether it was rejected.
    pub fn count(parts: impl IntoIterator<Item = (bool, bool)>) -> Self {
        let mut counts = Self::default();
        for part in parts {
            *match part {
                (true, true) => &mut counts.true_positives,
                (false, true) => &mut counts.false_positives,
                (false, false) => &mut counts.true_negatives,
                (true, false) => &mut counts.false_negatives,
            } += 1;
        }
        counts
    }

    pub fn good(self) -> u64 {
        self.false_positives + self.true_negatives
    }

    pub fn defective(self) -> u64 {
        self.true_positives + self.false_negatives
    }

    pub fn accuracy(self) -> Option<f64> {
        share(self.true_positives + self.true_negatives, self.good() + self.defective())
    }

    pub fn precision(self) -> Option<f64> {
        share(self.true_positives, self.true_positives + self.false_positives).filter(|_| self.defective() > 0)
    }

    pub fn recall(self) -> Option<f64> {
        share(self.true_positives, self.defective())
    }

    pub fn f1(self) -> Option<f64> {
        share(2 * self.true_positives, self.true_positives + self.false_positives + self.defective())
            .filter(|_| self.defective() > 0)
    }

    pub fn false_reject_rate(self) -> Option<f64> {
        share(self.false_positives, self.good())
    }

    pub fn escape_rate(self) -> Option<f64> {
        share(self.false_negatives, self.defective())
    }
}

/// Wilson's 95% interval for `hits` in `trials`.
pub fn wilson(hits: u64, trials: u64) -> Option<[f64; 2]> {
    const Z: f64 = 1.959_963_984_540_054;
    let (p, n) = (share(hits, trials)?, trials as f64);
    let (centre, spread) = (p + Z * Z / (2.0 * n), Z * (p * (1.0 - p) / n + Z * Z / (4.0 * n * n)).sqrt());
    Some([centre - spread, centre + spread].map(|bound| (bound / (1.0 + Z * Z / n)).clamp(0.0, 1.0)))
}

#[cfg(test)]
mod tests;
