//! Depthwise convolution, with the convolution that feeds it.
//!
//! In an inverted-residual block the expanded tensor is the largest by far. Here it exists only as a few rows of
//! sixteen channels, which stay in the cache.

#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use fearless_simd::{f32x16, prelude::*};

use super::{
    Activation, Dense, Kernel, LANES, Line, Output, Shape, Tensor, Window,
    axis::Class,
    line::{load_lanes, prefetch, store_lanes, with_scratch},
};
use crate::{
    cores,
    simd::{load, store, vectorised},
};

/// Output rows in one thread's turn. Bands keep a large input in the cache from one panel to the next, at the cost of a
/// row or two fed twice.
const BAND: usize = 48;
/// Pixels summed at once.
const PIXELS: usize = 6;

pub struct Depthwise {
    /// A plain convolution, each of whose pixels meets some input.
    pub feeder: Option<Dense>,
    rows: Window,
    columns: Window,
    channels: usize,
    /// By panel, row tap and column tap.
    weights: Vec<Line>,
    bias: Vec<Line>,
    pub activation: Activation,
}

/// The tensor that is convolved, which the feeder may have yet to compute.
struct Source<'a> {
    input: Tensor<'a>,
    height: usize,
    width: usize,
    /// The feeder's classes.
    rows: Vec<Class>,
    columns: Vec<Class>,
    /// For each row, its class and first input row.
    row_of: Vec<(usize, usize)>,
}

impl Depthwise {
    /// `weight` is asked by channel, row tap and column tap.
    pub fn new([rows, columns]: [Window; 2], bias: &[f32], weight: impl Fn(usize, usize, usize) -> f32) -> Self {
        let (channels, taps) = (bias.len(), rows.taps * columns.taps);
        let line =
            |i: usize| Line::of_panel(i / taps, channels, |c| weight(c, i % taps / columns.taps, i % columns.taps));
        let weights = (0..channels.div_ceil(LANES) * taps).map(line).collect();
        Self { feeder: None, rows, columns, channels, weights, bias: Line::panels(bias), activation: Activation::None }
    }

    fn source_shape(&self, input: Shape) -> Result<Shape> {
        self.feeder.as_ref().map_or(Ok(input), |feeder| feeder.shape(&[input]))
    }

    /// Fills `line` with one panel of the source's row `y`. `sums` is at least as long.
    #[inline(always)]
    fn fetch_row<S: Simd>(
        &self,
        simd: S,
        source: &Source,
        (image, panel, y): (usize, usize, usize),
        line: &mut [Line],
        sums: &mut [Line],
    ) {
        let Tensor { shape: [_, height, width, channels], values } = source.input;
        let Some(feeder) = &self.feeder else {
            for (x, pixel) in line.iter_mut().enumerate() {
                load_lanes(simd, &values[((image * height + y) * width + x) * channels + panel * LANES..])
                    .store_array(&mut pixel.0);
            }
            return;
        };
        let ((class, from_y), step) = (source.row_of[y], feeder.columns.stride * channels);
        for column in &source.columns {
            let (reach, (x, from_x)) = (feeder.reach(&source.rows[class], column, width), column.positions[0]);
            let first = ((image * height + from_y) * width + from_x) * channels;
            let sums = &mut sums[x..][..column.positions.len()];
            feeder.panel(panel).multiply(simd, values, reach, |pixel| first + pixel * step, sums);
        }
        feeder.activation.apply(
            simd,
            &sums[..line.len()],
            #[inline(always)]
            |x, value| value.store_array(&mut line[x].0),
        );
    }

    /// The length of a row of the source with its padding, for an output so wide.
    fn padded(&self, source: &Source, width: usize) -> usize {
        let Window { taps, stride, pads: [before, _], .. } = self.columns;
        (width.next_multiple_of(PIXELS) * stride + taps).max(before + source.width)
    }

    /// `scratch` has a padded row for each row of taps, and one more.
    #[inline(always)]
    fn panel<S: Simd>(
        &self,
        simd: S,
        source: &Source,
        (image, panel): (usize, usize),
        band: std::ops::Range<usize>,
        output: &Output,
        scratch: &mut [Line],
    ) {
        let [_, height, width, _] = output.shape;
        let Window { taps, stride, pads: [before, _], .. } = self.columns;
        let padded = self.padded(source, width);
        let (sums, ring) = scratch.split_at_mut(padded);
        for row in ring.chunks_exact_mut(padded) {
            row[..before].fill(Line::default());
            row[before + source.width..].fill(Line::default());
        }
        let weights = &self.weights[panel * self.rows.taps * taps..][..self.rows.taps * taps];
        let lanes = (self.channels - panel * LANES).min(LANES);
        let (mut fetched, mut met) = (0, Vec::with_capacity(self.rows.taps));
        let mut total = f32x16::splat(simd, 0.0);
        for y in band.clone() {
            met.clear();
            for (tap, weights) in weights.chunks_exact(taps).enumerate() {
                let Some(row) = self.rows.input_for(y, tap, source.height) else { continue };
                let slot = row % self.rows.taps * padded;
                if row >= fetched {
                    self.fetch_row(simd, source, (image, panel, row), &mut ring[slot + before..][..source.width], sums);
                    fetched = row + 1;
                }
                met.push((slot, weights));
            }
            let (bias, whole) = (&self.bias[panel], &mut sums[..width.next_multiple_of(PIXELS)]);
            // Constants save the arithmetic on addresses, and let neighbouring taps share their loads.
            match (taps, stride) {
                (3, 1) => window_sums(simd, ring, &met, bias, (3, 1), whole),
                (3, 2) => window_sums(simd, ring, &met, bias, (3, 2), whole),
                (5, 1) => window_sums(simd, ring, &met, bias, (5, 1), whole),
                (5, 2) => window_sums(simd, ring, &met, bias, (5, 2), whole),
                other => window_sums(simd, ring, &met, bias, other, whole),
            }
            let (first, mut row_total) = ((image * height + y) * width, f32x16::splat(simd, 0.0));
            self.activation.apply(
                simd,
                &sums[..width],
                #[inline(always)]
                |x, value| {
                    // SAFETY: each panel of each band belongs to exactly one call.
                    let target = unsafe { output.part((first + x) * self.channels + panel * LANES, lanes) };
                    prefetch(target.as_ptr().wrapping_add(width * self.channels));
                    store_lanes(value, target);
                    row_total += value;
                },
            );
            total += row_total;
        }
        if let Some(summary) = output.summary {
            let bands = summary.shape[1];
            let at = (image * bands + band.start / BAND) * self.channels + panel * LANES;
            // SAFETY: likewise.
            store_lanes(total * (bands as f32 / (height * width) as f32), unsafe { summary.part(at, lanes) });
        }
    }
}

/// The sums for a row of pixels. `rows` has where each row of taps starts in `lines`, and its weights.
#[inline(always)]
fn window_sums<S: Simd>(
    simd: S,
    lines: &[Line],
    rows: &[(usize, &[Line])],
    bias: &Line,
    (taps, stride): (usize, usize),
    row: &mut [Line],
) {
    // A register's worth of channels at a time, so that an input stays in one for all its taps.
    let lanes = S::f32s::LEN;
    for (group, targets) in row.as_chunks_mut::<PIXELS>().0.iter_mut().enumerate() {
        for first in (0..LANES).step_by(lanes) {
            let mut sums = [load(simd, &bias.0, first); PIXELS];
            for &(start, weights) in rows {
                let run = &lines[start + group * PIXELS * stride..][..(PIXELS - 1) * stride + taps];
                for (tap, weight) in weights[..taps].iter().enumerate() {
                    let weight = load(simd, &weight.0, first);
                    for (i, sum) in sums.iter_mut().enumerate() {
                        *sum = load(simd, &run[i * stride + tap].0, first).mul_add(weight, *sum);
                    }
                }
            }
            for (sum, target) in sums.into_iter().zip(&mut *targets) {
                store::<S>(sum, &mut target.0, first);
            }
        }
    }
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "Depthwise"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let [batch, height, width, channels] = self.source_shape(inputs[0])?;
        ensure!(channels == self.channels, "a convolution over {} channels is given {channels}", self.channels);
        Ok([batch, self.rows.length(height)?, self.columns.length(width)?, channels])
    }

    fn summary_rows(&self) -> Option<usize> {
        Some(BAND)
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        let input = inputs[0];
        let [batch, height, width, _] = self.source_shape(input.shape).expect("the shapes were checked");
        let (rows, columns) = match &self.feeder {
            Some(feeder) => {
                (feeder.rows.classes(input.shape[1], height), feeder.columns.classes(input.shape[2], width))
            }
            None => Default::default(),
        };
        let mut row_of = vec![(0, 0); height];
        for (index, class) in rows.iter().enumerate() {
            class.positions.iter().for_each(|&(y, from_y)| row_of[y] = (index, from_y));
        }
        let source = Source { input, height, width, rows, columns, row_of };
        let (panels, bands) = (self.bias.len(), output.shape[1].div_ceil(BAND));
        cores::each(batch * bands * panels, |job| {
            let (image, first) = (job / panels / bands, job / panels % bands * BAND);
            let rows = first..output.shape[1].min(first + BAND);
            with_scratch((self.rows.taps + 1) * self.padded(&source, output.shape[2]), |scratch| {
                vectorised!(simd => self.panel(simd, &source, (image, job % panels), rows, output, scratch));
            });
        });
    }
}
