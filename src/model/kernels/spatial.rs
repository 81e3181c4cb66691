//! The cheap operators between convolutions, so that a tensor need not leave the channels-last layout.

use anyhow::{Result, ensure};
use fearless_simd::{f32x16, prelude::*};

use super::{Kernel, LANES, Output, Shape, Tensor, Window};
use crate::{scoring::Tap, simd::vectorised};

impl Tensor<'_> {
    #[inline(always)]
    fn pixel(&self, image: usize, y: usize, x: usize) -> &[f32] {
        let [_, height, width, channels] = self.shape;
        &self.values[((image * height + y) * width + x) * channels..][..channels]
    }
}

#[inline(always)]
fn add_scaled(totals: &mut [f32], values: &[f32], factor: f32) {
    totals.iter_mut().zip(values).for_each(|(total, value)| *total += value * factor);
}

/// From channels first to channels last.
pub struct Interleave;

impl Kernel for Interleave {
    fn name(&self) -> &'static str {
        "Interleave"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let [batch, channels, height, width] = inputs[0];
        Ok([batch, height, width, channels])
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        let [_, height, width, channels] = output.shape;
        output.rows(|image, y, row| {
            let line =
                |channel: usize| &inputs[0].values[((image * channels + channel) * height + y) * width..][..width];
            if channels == 3 {
                let colours = line(0).iter().zip(line(1)).zip(line(2));
                return row
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(colours)
                    .for_each(|(pixel, ((r, g), b))| *pixel = [*r, *g, *b]);
            }
            for channel in 0..channels {
                row[channel..].iter_mut().step_by(channels).zip(line(channel)).for_each(|(to, from)| *to = *from);
            }
        });
    }
}

pub struct GlobalMean;

impl Kernel for GlobalMean {
    fn name(&self) -> &'static str {
        "GlobalMean"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok([inputs[0][0], 1, 1, inputs[0][3]])
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        let [_, height, width, channels] = inputs[0].shape;
        output.rows(|image, _, means| {
            // Row by row, which also keeps the rounding error small.
            let mut rows = vec![0.0; height * channels];
            for (y, sums) in rows.chunks_exact_mut(channels).enumerate() {
                (0..width).for_each(|x| add_scaled(sums, inputs[0].pixel(image, y, x), 1.0));
            }
            means.fill(0.0);
            rows.chunks_exact(channels).for_each(|sums| add_scaled(means, sums, 1.0 / (height * width) as f32));
        });
    }
}

pub enum Pool {
    Max([Window; 2]),
    Mean { windows: [Window; 2], counts_padding: bool },
}

impl Kernel for Pool {
    fn name(&self) -> &'static str {
        "Pool"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let (Self::Max([rows, columns]) | Self::Mean { windows: [rows, columns], .. }) = self;
        let [batch, height, width, channels] = inputs[0];
        Ok([batch, rows.length(height)?, columns.length(width)?, channels])
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        let (Self::Max([rows, columns]) | Self::Mean { windows: [rows, columns], .. }) = self;
        let [_, height, width, channels] = inputs[0].shape;
        output.rows(|image, y, row| {
            vectorised!(_ => for (x, pixel) in row.chunks_exact_mut(channels).enumerate() {
                let ys = (0..rows.taps).filter_map(|tap| rows.input_for(y, tap, height));
                let xs = (0..columns.taps).filter_map(|tap| columns.input_for(x, tap, width));
                let count = match self {
                    Self::Mean { counts_padding: false, .. } => ys.clone().count() * xs.clone().count(),
                    _ => rows.taps * columns.taps,
                };
                pixel.fill(if matches!(self, Self::Max(_)) { f32::MIN } else { 0.0 });
                for from_y in ys {
                    for from_x in xs.clone() {
                        let values = inputs[0].pixel(image, from_y, from_x);
                        match self {
                            Self::Max(_) => pixel.iter_mut().zip(values).for_each(|(a, &b)| *a = if *a > b { *a } else { b }),
                            Self::Mean { .. } => add_scaled(pixel, values, 1.0 / count as f32),
                        }
                    }
                }
            });
        });
    }
}

/// Enlarges by whole factors (rows, columns), with pixel centres at half-integers.
pub struct Upsample {
    pub factors: [usize; 2],
    pub bilinear: bool,
}

impl Kernel for Upsample {
    fn name(&self) -> &'static str {
        "Upsample"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let [batch, height, width, channels] = inputs[0];
        Ok([batch, height * self.factors[0], width * self.factors[1], channels])
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        let [_, height, width, channels] = inputs[0].shape;
        output.rows(|image, y, row| {
            let down = Tap::new(y, height, output.shape[1]);
            for (x, pixel) in row.chunks_exact_mut(channels).enumerate() {
                if !self.bilinear {
                    pixel.copy_from_slice(inputs[0].pixel(image, y / self.factors[0], x / self.factors[1]));
                    continue;
                }
                pixel.fill(0.0);
                for (from_y, row_share) in down.shares() {
                    for (from_x, share) in Tap::new(x, width, output.shape[2]).shares() {
                        add_scaled(pixel, inputs[0].pixel(image, from_y, from_x), row_share * share);
                    }
                }
            }
        });
    }
}

/// Spreads each pixel's channels over a block of the strides of `windows`, which are a transposed convolution's.
/// The input is that convolution done as an ordinary one: see [`Shuffle::feeder_window`].
pub struct Shuffle {
    pub windows: [Window; 2],
}

impl Shuffle {
    /// The ordinary convolution that meets every tap of a transposed one.
    pub fn feeder_window(transposed: Window) -> Window {
        let taps = transposed.taps.div_ceil(transposed.stride);
        Window { taps, stride: 1, pads: [taps - 1; 2], transposed: false }
    }
}

impl Kernel for Shuffle {
    fn name(&self) -> &'static str {
        "Shuffle"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let ([batch, height, width, channels], [rows, columns]) = (inputs[0], self.windows);
        let length = |window: Window, fed: usize| window.length(fed + 1 - Self::feeder_window(window).taps);
        ensure!(channels % (rows.stride * columns.stride) == 0, "{channels} channels do not fill whole blocks");
        Ok([batch, length(rows, height)?, length(columns, width)?, channels / (rows.stride * columns.stride)])
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        let ([rows, columns], channels) = (self.windows, output.shape[3]);
        let (block, skipped) = (columns.stride * channels, columns.pads[0] * channels);
        output.rows(|image, y, row| {
            let (from_y, first) = ((y + rows.pads[0]) / rows.stride, (y + rows.pads[0]) % rows.stride * block);
            let values = (0..inputs[0].shape[2]).flat_map(|x| &inputs[0].pixel(image, from_y, x)[first..first + block]);
            let mut targets = row.iter_mut();
            values.skip(skipped).for_each(|from| targets.next().into_iter().for_each(|to| *to = *from));
        });
    }
}

#[derive(Clone, Copy)]
pub enum Reduction {
    Min,
    SumOfSquares,
}

/// One value from each pixel's channels.
pub struct ChannelReduce(pub Reduction);

impl ChannelReduce {
    #[inline(always)]
    fn reduce<S: Simd>(&self, simd: S, values: &[f32]) -> f32 {
        let (runs, rest) = values.as_chunks::<LANES>();
        let mut total = f32x16::splat(simd, if matches!(self.0, Reduction::Min) { f32::INFINITY } else { 0.0 });
        for run in runs {
            let run = f32x16::load_array_ref(simd, run);
            total = if matches!(self.0, Reduction::Min) { total.min(run) } else { run.mul_add(run, total) };
        }
        match self.0 {
            Reduction::Min => rest.iter().fold(total.reduce_min(), |least, &value| least.min(value)),
            Reduction::SumOfSquares => rest.iter().fold(total.reduce_sum(), |sum, value| sum + value * value),
        }
    }
}

impl Kernel for ChannelReduce {
    fn name(&self) -> &'static str {
        "ChannelReduce"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok([inputs[0][0], inputs[0][1], inputs[0][2], 1])
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        output.rows(|image, y, row| {
            vectorised!(simd => for (x, value) in row.iter_mut().enumerate() {
                *value = self.reduce(simd, inputs[0].pixel(image, y, x));
            });
        });
    }
}
