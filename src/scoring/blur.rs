//! Separable Gaussian smoothing.

use fearless_simd::prelude::*;

use super::plane::{Plane, mirror, mirror_ends};
use crate::{
    limits,
    simd::{load, splat, starts, store, vectorised},
};

const MAX_TAPS: usize = 8 * limits::SIGMA as usize + 1;

pub fn kernel(sigma: f64) -> Vec<f32> {
    let radius = (4.0 * sigma + 0.5) as i32;
    if radius == 0 {
        return vec![1.0];
    }
    let weights: Vec<f64> = (-radius..=radius).map(|i| (-0.5 * (f64::from(i) / sigma).powi(2)).exp()).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| (weight / total) as f32).collect()
}

pub fn blur(source: &Plane, kernel: &[f32], lines: &mut Vec<f32>, target: &mut Plane) {
    target.reshape(source.size);
    let (width, half) = (source.size.width as usize, source.size.height as usize / 2);
    lines.resize(2 * (width + kernel.len() - 1), 0.0);
    let ((upper, lower), (one, other)) =
        (target.values.split_at_mut(half * width), lines.split_at_mut(width + kernel.len() - 1));
    crate::cores::split(&mut [(0, upper, one), (half, lower, other)], 1, |_, part| {
        let (first, rows, line) = &mut part[0];
        vectorised!(simd => blur_rows(simd, source, kernel, line, *first, rows));
    });
}

/// Fills `target` with the rows from `first` on.
#[inline(always)]
fn blur_rows<S: Simd>(simd: S, source: &Plane, kernel: &[f32], line: &mut [f32], first: usize, target: &mut [f32]) {
    let ((width, height), radius) = (source.size.dims(), kernel.len() / 2);
    let mut offsets = [0; MAX_TAPS];
    let beside: [usize; MAX_TAPS] = std::array::from_fn(|tap| tap);
    for (y, row) in (first..).zip(target.chunks_exact_mut(width)) {
        for (tap, offset) in offsets[..kernel.len()].iter_mut().enumerate() {
            *offset = mirror((y + tap) as isize - radius as isize, height) * width;
        }
        weighted_sum(simd, &source.values, &offsets, kernel, &mut line[radius..radius + width]);
        mirror_ends(line, radius);
        weighted_sum(simd, line, &beside, kernel, row);
    }
}

#[inline(always)]
fn weighted_sum<S: Simd>(simd: S, values: &[f32], offsets: &[usize], kernel: &[f32], row: &mut [f32]) {
    // Four sums at once hide the latency of the multiply-add.
    if row.len() >= 4 * S::f32s::LEN {
        weighted_sums::<S, 4>(simd, values, offsets, kernel, row);
    } else {
        weighted_sums::<S, 1>(simd, values, offsets, kernel, row);
    }
}

#[inline(always)]
fn weighted_sums<S: Simd, const N: usize>(simd: S, values: &[f32], offsets: &[usize], kernel: &[f32], row: &mut [f32]) {
    let lanes = S::f32s::LEN;
    for x in starts(row.len(), N * lanes) {
        let mut sums = [splat(simd, 0.0); N];
        for (offset, &weight) in offsets.iter().zip(kernel) {
            let run = &values[offset + x..][..N * lanes];
            for (i, sum) in sums.iter_mut().enumerate() {
                *sum = load(simd, run, i * lanes).mul_add(weight, *sum);
            }
        }
        for (i, sum) in sums.into_iter().enumerate() {
            store::<S>(sum, row, x + i * lanes);
        }
    }
}
