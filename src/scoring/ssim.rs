//! The SSIM and absolute-error map.
//!
//! It works on the sum `s = x + y` and difference `d = x - y`, in which SSIM is
//! `(ms² - md² + 2·C1) / (ms² + md² + 2·C1) · (vs - vd + 2·C2) / (vs + vd + 2·C2)`. That needs four window sums
//! instead of five, and the rounding of `vs` on white falls on both sides of its fraction.

use fearless_simd::prelude::*;

use super::{
    Scoring,
    plane::{Plane, mirror, mirror_ends},
};
use crate::{
    frame::WorkingImage,
    limits,
    simd::{load, splat, starts, store, vectorised},
};

pub fn error_map(x: &WorkingImage, y: &WorkingImage, settings: &Scoring, lines: &mut Vec<f32>, map: &mut Plane) {
    map.reshape(x.size);
    lines.resize(4 * x.channels() * (x.size.width as usize + settings.ssim_window - 1), 0.0);
    let map = &mut map.values;
    match settings.ssim_window {
        // A constant lets the compiler unroll the usual case.
        7 => vectorised!(simd => error_rows(simd, x, y, 7, settings, lines, map)),
        window => vectorised!(simd => error_rows(simd, x, y, window, settings, lines, map)),
    }
}

#[inline(always)]
fn error_rows<S: Simd>(
    simd: S,
    x: &WorkingImage,
    y: &WorkingImage,
    window: usize,
    settings: &Scoring,
    lines: &mut [f32],
    map: &mut [f32],
) {
    let ((width, height), area, channels) = (x.size.dims(), x.size.area(), x.channels());
    let (radius, line, lanes) = (window / 2, width + window - 1, S::f32s::LEN);
    let count = (window * window) as f32;
    let (c1, c2) = (2.0 * settings.ssim_c1 as f32, 2.0 * settings.ssim_c2 as f32);
    let ssim_share = settings.ssim_weight as f32 / channels as f32;
    let error_share = (1.0 - settings.ssim_weight as f32) / channels as f32;
    let zero = splat(simd, 0.0);
    let mut offsets = [0; limits::SSIM_WINDOW];

    for (row, errors) in map.chunks_exact_mut(width).enumerate() {
        for (tap, offset) in offsets[..window].iter_mut().enumerate() {
            *offset = mirror((row + tap) as isize - radius as isize, height) * width;
        }
        for (channel, lines) in lines.chunks_exact_mut(4 * line).enumerate() {
            let (x, y) = (&x.values[channel * area..][..area], &y.values[channel * area..][..area]);
            for column in starts(width, lanes) {
                let mut sums = [zero; 4];
                for offset in &offsets[..window] {
                    let (x, y) = (load(simd, x, offset + column), load(simd, y, offset + column));
                    // Centring keeps the squares small.
                    let (s, d) = (x + y - 1.0, x - y);
                    sums = [sums[0] + s, sums[1] + d, s.mul_add(s, sums[2]), d.mul_add(d, sums[3])];
                }
                for (i, sum) in sums.into_iter().enumerate() {
                    store::<S>(sum, lines, i * line + radius + column);
                }
            }
            lines.chunks_exact_mut(line).for_each(|line| mirror_ends(line, radius));
        }
        for column in starts(width, lanes) {
            let mut error = zero;
            for (channel, lines) in lines.chunks_exact(4 * line).enumerate() {
                let mut sums = [zero; 4];
                for (i, sum) in sums.iter_mut().enumerate() {
                    let run = &lines[i * line + column..][..window - 1 + lanes];
                    for tap in 0..window {
                        *sum += load(simd, run, tap);
                    }
                }
                let (centred, md) = (sums[0] * (1.0 / count), sums[1] * (1.0 / count));
                let vs = (sums[2] - sums[0] * centred) * (1.0 / (count - 1.0)) + c2;
                let vd = (sums[3] - sums[1] * md) * (1.0 / (count - 1.0));
                let (ms, md) = ((centred + 1.0) * (centred + 1.0) + c1, md * md);
                let dissimilarity = (ms * vd + md * vs) * 2.0 / ((ms + md) * (vs + vd));
                let at = channel * area + row * width + column;
                let absolute = (load(simd, &x.values, at) - load(simd, &y.values, at)).abs();
                error += dissimilarity * ssim_share + absolute * error_share;
            }
            store::<S>(error, errors, column);
        }
    }
}
