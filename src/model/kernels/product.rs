//! The inner loop of every ordinary convolution: a few pixels times one panel of weights, summed in registers.

#![allow(unsafe_code)]

use fearless_simd::{f32x8, f32x16, prelude::*};

use super::{LANES, Line, line::prefetch};

/// Pixels summed at once: with their weights they fill AVX2's sixteen registers.
pub const PIXELS: usize = 6;
/// The same for a panel of at most eight outputs.
const NARROW_PIXELS: usize = 8;
/// How far ahead of a group's input the cache is filled, in values.
const AHEAD: usize = 2048;

/// The runs of input and weights that the pixels of one class multiply.
#[derive(Clone, Copy)]
pub struct Reach {
    pub runs: usize,
    pub length: usize,
    pub input_step: usize,
    pub first_weight: usize,
    pub weight_step: usize,
}

/// Up to sixteen output channels.
#[derive(Clone, Copy)]
pub struct Panel<'a> {
    pub weights: &'a [Line],
    pub bias: &'a Line,
    pub lanes: usize,
}

impl Panel<'_> {
    /// Fills `sums`, a line a pixel. `source` gives where a pixel's first run starts in `input`.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        self,
        simd: S,
        input: &[f32],
        reach: Reach,
        source: impl Fn(usize) -> usize + Copy,
        sums: &mut [Line],
    ) {
        let mut done = 0;
        if self.lanes <= LANES / 2 {
            done = self.groups::<S, f32x8<S>, NARROW_PIXELS>(simd, input, reach, source, sums, done);
        }
        done = self.groups::<S, f32x16<S>, PIXELS>(simd, input, reach, source, sums, done);
        done = self.groups::<S, f32x16<S>, { PIXELS / 2 }>(simd, input, reach, source, sums, done);
        self.groups::<S, f32x16<S>, 1>(simd, input, reach, source, sums, done);
    }

    /// Does whole groups of `N` pixels from `done` on, and gives how many are done then.
    #[inline(always)]
    fn groups<S: Simd, V: SimdFloat<S, Element = f32>, const N: usize>(
        self,
        simd: S,
        input: &[f32],
        reach: Reach,
        source: impl Fn(usize) -> usize,
        lines: &mut [Line],
        mut done: usize,
    ) -> usize {
        let span = reach.runs.saturating_sub(1) * reach.input_step + reach.length;
        for group in lines[done..].as_chunks_mut::<N>().0 {
            let mut starts = [input.as_ptr(); N];
            for (pixel, start) in starts.iter_mut().enumerate() {
                *start = input[source(done + pixel)..][..span].as_ptr();
            }
            let mut sums = [V::from_slice(simd, &self.bias.0[..V::LEN]); N];
            for run in 0..reach.runs {
                let weights = &self.weights[reach.first_weight + run * reach.weight_step..][..reach.length];
                for (at, weight) in (run * reach.input_step..).zip(weights) {
                    prefetch(starts[0].wrapping_add(AHEAD + at * 8));
                    let weight = V::from_slice(simd, &weight.0[..V::LEN]);
                    for (sum, start) in sums.iter_mut().zip(starts) {
                        // SAFETY: `at` is below `span`, and each start has that many values.
                        *sum = weight.mul_add(unsafe { *start.add(at) }, *sum);
                    }
                }
            }
            for (sum, line) in sums.into_iter().zip(group) {
                sum.store_slice(&mut line.0[..V::LEN]);
            }
            done += N;
        }
        done
    }
}
