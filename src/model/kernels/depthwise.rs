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
    dense::{PIXELS, keep, load_lanes, store_lanes, sums},
};
use crate::{cores, simd::vectorised};

/// Output rows in one thread's turn. Bands keep a large input in the cache from one panel to the next, at the cost of a
/// row or two fed twice.
const BAND: usize = 24;

pub struct Depthwise {
    /// Neither gated nor with a residual.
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

    #[inline(always)]
    fn fetch_row<S: Simd>(
        &self,
        simd: S,
        source: &Source,
        (image, panel): (usize, usize),
        y: usize,
        line: &mut [Line],
    ) {
        let Tensor { shape: [_, height, width, channels], values } = source.input;
        let Some(feeder) = &self.feeder else {
            for (x, pixel) in line.iter_mut().enumerate() {
                load_lanes(simd, &values[((image * height + y) * width + x) * channels + panel * LANES..])
                    .store_array(&mut pixel.0);
            }
            return;
        };
        let (class, from_y) = source.row_of[y];
        let (first, weights) = ((image * height + from_y) * width, feeder.panel(panel));
        for column in &source.columns {
            let reach = feeder.reach(&source.rows[class], column, width);
            for positions in column.positions.chunks(PIXELS) {
                let positions: [_; PIXELS] = std::array::from_fn(|i| positions[i.min(positions.len() - 1)]);
                let sums =
                    sums::<S, PIXELS>(simd, values, &positions.map(|(_, x)| (first + x) * channels), weights, reach);
                for (sum, (x, _)) in sums.into_iter().zip(positions) {
                    sum.store_array(&mut line[x].0);
                }
            }
        }
        feeder.activation.apply(simd, line);
    }

    #[inline(always)]
    fn panel<S: Simd>(
        &self,
        simd: S,
        source: &Source,
        (image, panel): (usize, usize),
        band: std::ops::Range<usize>,
        output: &Output,
    ) {
        let [_, height, width, _] = output.shape;
        let Window { taps, stride, pads: [before, _], .. } = self.columns;
        let padded = (width.next_multiple_of(PIXELS) * stride + taps).max(before + source.width);
        let mut ring = vec![Line::default(); self.rows.taps * padded];
        let weights = &self.weights[panel * self.rows.taps * taps..][..self.rows.taps * taps];
        let lanes = (self.channels - panel * LANES).min(LANES);
        let (mut fetched, mut met) = (0, Vec::with_capacity(self.rows.taps));
        let (mut finished, mut total) =
            (vec![Line::default(); width.next_multiple_of(PIXELS)], f32x16::splat(simd, 0.0));
        for y in band.clone() {
            met.clear();
            for (tap, weights) in weights.chunks_exact(taps).enumerate() {
                let Some(row) = self.rows.input_for(y, tap, source.height) else { continue };
                let slot = row % self.rows.taps * padded;
                if row >= fetched {
                    self.fetch_row(simd, source, (image, panel), row, &mut ring[slot + before..][..source.width]);
                    fetched = row + 1;
                }
                met.push((slot, weights));
            }
            for x in (0..width).step_by(PIXELS) {
                let (lines, bias) = (&ring[x * stride..], self.bias[panel].load(simd));
                // A constant stride saves the arithmetic on addresses.
                let sums = match stride {
                    1 => window_sums(simd, lines, &met, bias, 1),
                    2 => window_sums(simd, lines, &met, bias, 2),
                    _ => window_sums(simd, lines, &met, bias, stride),
                };
                keep(sums, &mut finished[x..]);
            }
            self.activation.apply(simd, &mut finished[..width]);
            let mut row_total = f32x16::splat(simd, 0.0);
            for (x, line) in finished[..width].iter().enumerate() {
                let at = ((image * height + y) * width + x) * self.channels + panel * LANES;
                // SAFETY: each panel of each band belongs to exactly one call.
                store_lanes(line.load(simd), unsafe { output.part(at, lanes) });
                row_total += line.load(simd);
            }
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

/// The sums for a few neighbouring pixels. `rows` has where each row of taps starts in `lines`, and its weights.
#[inline(always)]
fn window_sums<S: Simd>(
    simd: S,
    lines: &[Line],
    rows: &[(usize, &[Line])],
    bias: f32x16<S>,
    stride: usize,
) -> [f32x16<S>; PIXELS] {
    let mut sums = [bias; PIXELS];
    for &(start, weights) in rows {
        for (run, weight) in lines[start..].windows((PIXELS - 1) * stride + 1).zip(weights) {
            let weight = weight.load(simd);
            for (i, sum) in sums.iter_mut().enumerate() {
                *sum = run[i * stride].load(simd).mul_add(weight, *sum);
            }
        }
    }
    sums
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
            vectorised!(simd => self.panel(simd, &source, (image, job % panels), rows, output));
        });
    }
}
