//! Ordinary and transposed convolution, straight from the input with no patch matrix.

#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use fearless_simd::{f32x16, prelude::*};

use super::{Activation, Kernel, LANES, Line, Output, Shape, Tensor, Window, axis::Class};
use crate::{cores, simd::vectorised};

/// Pixels summed at once: with their weights they fill AVX2's sixteen registers.
pub const PIXELS: usize = 6;
/// Pixels in one thread's turn.
const BLOCK: usize = 12 * PIXELS;

/// Inputs: the image; then a factor for each of its channels, if `gated`; then a tensor to add, if `residual`.
pub struct Dense {
    pub(super) rows: Window,
    pub(super) columns: Window,
    pub(super) inputs: usize,
    outputs: usize,
    /// By panel of sixteen outputs, then row tap, column tap and input channel.
    weights: Vec<Line>,
    bias: Vec<Line>,
    pub activation: Activation,
    pub gated: bool,
    pub residual: bool,
}

/// The runs of input and weights that the pixels of one class multiply.
#[derive(Clone, Copy)]
pub struct Reach {
    runs: usize,
    length: usize,
    input_step: usize,
    first_weight: usize,
    weight_step: usize,
}

impl Dense {
    /// `weight` is asked by output channel, input channel, row tap and column tap.
    pub fn new(
        [rows, columns]: [Window; 2],
        inputs: usize,
        bias: &[f32],
        weight: impl Fn(usize, usize, usize, usize) -> f32,
    ) -> Self {
        let outputs = bias.len();
        let mut weights = Vec::with_capacity(outputs.div_ceil(LANES) * rows.taps * columns.taps * inputs);
        for panel in 0..outputs.div_ceil(LANES) {
            for y in rows.tap_order() {
                for x in columns.tap_order() {
                    weights.extend(
                        (0..inputs).map(|input| Line::of_panel(panel, outputs, |output| weight(output, input, y, x))),
                    );
                }
            }
        }
        let bias = Line::panels(bias);
        Self {
            rows,
            columns,
            inputs,
            outputs,
            weights,
            bias,
            activation: Activation::None,
            gated: false,
            residual: false,
        }
    }

    pub(super) fn reach(&self, row: &Class, column: &Class, width: usize) -> Reach {
        Reach {
            runs: row.taps,
            length: column.taps * self.inputs,
            input_step: width * self.inputs,
            first_weight: (row.first_tap * self.columns.taps + column.first_tap) * self.inputs,
            weight_step: self.columns.taps * self.inputs,
        }
    }

    /// One panel's weights and bias.
    pub(super) fn panel(&self, panel: usize) -> (&[Line], &Line) {
        let length = self.weights.len() / self.bias.len();
        (&self.weights[panel * length..][..length], &self.bias[panel])
    }

    #[inline(always)]
    fn block<S: Simd>(&self, simd: S, job: &Job, weights: &[Line], inputs: &[Tensor], output: &Output) {
        let ([_, height, width, _], [_, output_height, output_width, _]) = (inputs[0].shape, output.shape);
        let (rows, columns) = (&job.row.positions, &job.column.positions);
        let (mut sources, mut targets) = ([0; BLOCK], [0; BLOCK]);
        let (mut line, mut column) = (job.pixels.start / columns.len(), job.pixels.start % columns.len());
        let (mut image, mut row) = (line / rows.len(), line % rows.len());
        for (source, target) in sources.iter_mut().zip(&mut targets).take(job.pixels.len()) {
            let ((y, from_y), (x, from_x)) = (rows[row], columns[column]);
            *source = ((image * height + from_y) * width + from_x) * self.inputs;
            *target = ((image * output_height + y) * output_width + x) * self.outputs;
            column += 1;
            if column == columns.len() {
                (line, column) = (line + 1, 0);
                (image, row) = (line / rows.len(), line % rows.len());
            }
        }
        let reach = self.reach(job.row, job.column, width);
        let residual = self.residual.then(|| inputs[inputs.len() - 1].values);
        let panels = weights.chunks_exact(weights.len() / self.bias.len()).zip(&self.bias).enumerate();
        let (count, mut lines) = (job.pixels.len(), [Line::default(); BLOCK]);
        for (panel, weights) in panels.skip(job.panels.start).take(job.panels.len()) {
            for (sources, lines) in sources[..count].chunks(PIXELS).zip(lines.chunks_exact_mut(PIXELS)) {
                if sources.len() > PIXELS / 2 {
                    keep(sums::<S, PIXELS>(simd, inputs[0].values, sources, weights, reach), lines);
                } else {
                    keep(sums::<S, { PIXELS / 2 }>(simd, inputs[0].values, sources, weights, reach), lines);
                }
            }
            let (lines, first) = (&mut lines[..count], panel * LANES);
            if let Some(residual) = residual {
                for (line, target) in lines.iter_mut().zip(&targets) {
                    (line.load(simd) + load_lanes(simd, &residual[target + first..])).store_array(&mut line.0);
                }
            }
            self.activation.apply(simd, lines);
            for (line, target) in lines.iter().zip(&targets) {
                // SAFETY: each pixel and panel belongs to exactly one job.
                store_lanes(line.load(simd), unsafe { output.part(target + first, (self.outputs - first).min(LANES)) });
            }
        }
    }
}

#[inline(always)]
pub fn keep<S: Simd, const N: usize>(sums: [f32x16<S>; N], lines: &mut [Line]) {
    for (sum, line) in sums.into_iter().zip(&mut lines[..N]) {
        sum.store_array(&mut line.0);
    }
}

/// Some pixels of one class, counted through the whole batch, and some panels.
struct Job<'a> {
    row: &'a Class,
    column: &'a Class,
    pixels: std::ops::Range<usize>,
    panels: std::ops::Range<usize>,
}

impl Kernel for Dense {
    fn name(&self) -> &'static str {
        "Dense"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let [batch, height, width, channels] = inputs[0];
        ensure!(channels == self.inputs, "a convolution over {} channels is given {channels}", self.inputs);
        let shape = [batch, self.rows.length(height)?, self.columns.length(width)?, self.outputs];
        ensure!(!self.gated || inputs[1] == [batch, 1, 1, channels], "a gate does not fit its convolution");
        ensure!(!self.residual || inputs.last() == Some(&shape), "a residual does not fit its convolution");
        Ok(shape)
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        let [batch, height, width, _] = inputs[0].shape;
        let (rows, columns) =
            (self.rows.classes(height, output.shape[1]), self.columns.classes(width, output.shape[2]));
        // A gate differs from image to image, and goes into the weights.
        let together = if self.gated { 1 } else { batch };
        for first in (0..batch).step_by(together) {
            let gate = self.gated.then(|| &inputs[1].values[first * self.inputs..][..self.inputs]);
            let gated = gate.map(|gate| {
                let mut weights = Vec::with_capacity(self.weights.len());
                vectorised!(simd => for run in self.weights.chunks_exact(gate.len()) {
                    weights.extend(run.iter().zip(gate).map(|(line, &gate)| Line((line.load(simd) * gate).to_array())));
                });
                weights
            });
            let weights = gated.as_ref().unwrap_or(&self.weights);
            // Few enough panels in a turn that their weights stay in the second-level cache.
            let turn = ((128 << 10) * self.bias.len() / size_of_val(&weights[..])).max(1);
            let mut jobs = Vec::new();
            for panel in (0..self.bias.len()).step_by(turn) {
                for (row, column) in rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column))) {
                    let count = row.positions.len() * column.positions.len();
                    let end = (first + together) * count;
                    let job =
                        |at: usize| Job { row, column, pixels: at..end.min(at + BLOCK), panels: panel..panel + turn };
                    jobs.extend((first * count..end).step_by(BLOCK).map(job));
                }
            }
            cores::each(jobs.len(), |job| vectorised!(simd => self.block(simd, &jobs[job], weights, inputs, output)));
        }
    }
}

/// One panel's sums for up to `N` pixels, each given by where its first run of input starts.
#[inline(always)]
pub fn sums<S: Simd, const N: usize>(
    simd: S,
    input: &[f32],
    sources: &[usize],
    (weights, bias): (&[Line], &Line),
    reach: Reach,
) -> [f32x16<S>; N] {
    let mut sums = [bias.load(simd); N];
    for run in 0..reach.runs {
        let weights = &weights[reach.first_weight + run * reach.weight_step..][..reach.length];
        let mut lines = [input; N];
        for (i, line) in lines.iter_mut().enumerate() {
            *line = &input[sources[i.min(sources.len() - 1)] + run * reach.input_step..][..reach.length];
        }
        for (k, weight) in weights.iter().enumerate() {
            let weight = weight.load(simd);
            for (sum, line) in sums.iter_mut().zip(lines) {
                // SAFETY: every line was cut to the length of `weights`.
                *sum = weight.mul_add(unsafe { *line.get_unchecked(k) }, *sum);
            }
        }
    }
    sums
}

/// The first sixteen values, with zeros where there are fewer.
#[inline(always)]
pub fn load_lanes<S: Simd>(simd: S, values: &[f32]) -> f32x16<S> {
    match values.first_chunk() {
        Some(whole) => f32x16::load_array_ref(simd, whole),
        None => Line::of_panel(0, values.len(), |lane| values[lane]).load(simd),
    }
}

#[inline(always)]
pub fn store_lanes<S: Simd>(vector: f32x16<S>, target: &mut [f32]) {
    match target.len() {
        LANES => vector.store_slice(target),
        8 => target.copy_from_slice(&vector.to_array()[..8]),
        lanes => target.copy_from_slice(&vector.to_array()[..lanes]),
    }
}

impl Line {
    /// The values of one panel of `channels`, with zeros past the last.
    pub fn of_panel(panel: usize, channels: usize, value: impl Fn(usize) -> f32) -> Self {
        Self(std::array::from_fn(
            |lane| if panel * LANES + lane < channels { value(panel * LANES + lane) } else { 0.0 },
        ))
    }

    pub fn panels(values: &[f32]) -> Vec<Self> {
        (0..values.len().div_ceil(LANES)).map(|panel| Self::of_panel(panel, values.len(), |i| values[i])).collect()
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }
}
