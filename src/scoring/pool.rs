//! One number from a map.

use fearless_simd::prelude::*;
use serde::{Deserialize, Serialize};

use crate::simd::{load, vectorised};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    /// The mean of the largest values
    #[value(alias = "top_k", alias = "topk")]
    TopK,
    /// The largest value: fires on one hot pixel
    Max,
    /// The mean of all values: drowns a small flaw
    Mean,
}

pub fn sum(values: &[f32]) -> f64 {
    let (runs, rest) = values.as_chunks::<8>();
    let sums = runs.iter().fold([0.0; 8], |sums, run| std::array::from_fn(|i| sums[i] + f64::from(run[i])));
    sums.iter().sum::<f64>() + rest.iter().copied().map(f64::from).sum::<f64>()
}

/// The mean of the `count` largest values that are not ignored, or NaN if any value is not finite.
pub fn top_mean(values: &[f32], ignored: Option<&[bool]>, count: usize, kept: &mut Vec<f32>) -> f64 {
    kept.clear();
    if !vectorised!(simd => collect_top(simd, values, ignored, count, kept)) {
        return f64::NAN;
    }
    keep_largest(kept, count);
    // A fixed order makes the sum independent of the vector width.
    kept.sort_unstable_by(f32::total_cmp);
    sum(kept) / kept.len() as f64
}

/// Keeps every value above a floor that rises as larger ones turn up, so most vectors cost one comparison.
#[inline(always)]
fn collect_top<S: Simd>(simd: S, values: &[f32], ignored: Option<&[bool]>, count: usize, kept: &mut Vec<f32>) -> bool {
    let lanes = S::f32s::LEN;
    let mut floor = f32::NEG_INFINITY;
    for (index, run) in values.chunks(lanes).enumerate() {
        if run.len() == lanes {
            let vector = load(simd, run, 0);
            if (vector.simd_le(floor) & vector.simd_ge(f32::MIN)).all_true() {
                continue;
            }
        }
        for (lane, &value) in run.iter().enumerate() {
            if !value.is_finite() {
                return false;
            }
            if value > floor && !ignored.is_some_and(|ignored| ignored[index * lanes + lane]) {
                kept.push(value);
            }
        }
        if kept.len() >= 2 * count + 64 {
            keep_largest(kept, count);
            floor = kept[count - 1];
        }
    }
    true
}

/// Leaves the `count` largest, the least of them last.
fn keep_largest(values: &mut Vec<f32>, count: usize) {
    if values.len() > count {
        values.select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a));
        values.truncate(count);
    }
}
