//! Small helpers for kernels written once over the CPU's native vector.

use fearless_simd::prelude::*;

/// Runs `$body` compiled for the best vector unit of this CPU. What it calls must be `#[inline(always)]`.
macro_rules! vectorised {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $body)
    };
}
pub(crate) use vectorised;

#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], at: usize) -> S::f32s {
    S::f32s::from_slice(simd, &values[at..at + S::f32s::LEN])
}

#[inline(always)]
pub fn store<S: Simd>(vector: S::f32s, values: &mut [f32], at: usize) {
    vector.store_slice(&mut values[at..at + S::f32s::LEN]);
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> S::f32s {
    S::f32s::splat(simd, value)
}

/// Where each run of `lanes` starts so as to cover `length`, which is at least `lanes`. The last overlaps the one before.
#[inline(always)]
pub fn starts(length: usize, lanes: usize) -> impl Iterator<Item = usize> {
    (0..length.div_ceil(lanes)).map(move |i| (i * lanes).min(length - lanes))
}
