//! Ordinary and transposed convolution, straight from the input with no patch matrix.

#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use fearless_simd::prelude::*;

use super::{
    Activation, Kernel, LANES, Line, Output, Shape, Tensor, Window,
    axis::Class,
    line::{load_lanes, prefetch, store_lanes, with_scratch},
    product::{PIXELS, Panel, Reach},
};
use crate::{cores, simd::vectorised};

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
    /// Gives only the least of each pixel's outputs, with no residual or activation: a search for the nearest patch.
    pub least: bool,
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
            least: false,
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

    #[inline(always)]
    pub(super) fn panel(&self, panel: usize) -> Panel<'_> {
        let (length, lanes) = (self.panel_length(), (self.outputs - panel * LANES).min(LANES));
        Panel { weights: &self.weights[panel * length..][..length], bias: &self.bias[panel], lanes }
    }

    fn panel_length(&self) -> usize {
        self.rows.taps * self.columns.taps * self.inputs
    }

    /// `scratch` has two lines for each pixel of a block and, if there is a gate, room for one panel's weights.
    #[inline(always)]
    fn block<S: Simd>(&self, simd: S, job: &Job, inputs: &[Tensor], output: &Output, scratch: &mut [Line]) {
        let (lines, rest) = scratch.split_at_mut(BLOCK);
        let (least, gated) = rest.split_at_mut(BLOCK);
        let ([_, height, width, _], [_, output_height, output_width, channels]) = (inputs[0].shape, output.shape);
        let (rows, columns) = (&job.row.positions, &job.column.positions);
        let (count, mut sources, mut targets) = (job.pixels.len(), [0; BLOCK], [0; BLOCK]);
        let (line, mut column) = (job.pixels.start / columns.len(), job.pixels.start % columns.len());
        let (mut image, mut row) = (line / rows.len(), line % rows.len());
        let gate = self.gated.then(|| &inputs[1].values[image * self.inputs..][..self.inputs]);
        for (source, target) in sources.iter_mut().zip(&mut targets).take(count) {
            let ((y, from_y), (x, from_x)) = (rows[row], columns[column]);
            *source = ((image * height + from_y) * width + from_x) * self.inputs;
            *target = ((image * output_height + y) * output_width + x) * channels;
            column += 1;
            if column == columns.len() {
                (image, row, column) = if row + 1 == rows.len() { (image + 1, 0, 0) } else { (image, row + 1, 0) };
            }
        }
        let reach = self.reach(job.row, job.column, width);
        let residual = self.residual.then(|| inputs[inputs.len() - 1].values);
        let (lines, least) = (&mut lines[..count], &mut least[..if self.least { count } else { 0 }]);
        least.fill(Line([f32::INFINITY; LANES]));
        for index in job.panels.clone() {
            let (mut panel, first) = (self.panel(index), index * LANES);
            if let Some(gate) = gate {
                for (gated, run) in gated.chunks_exact_mut(gate.len()).zip(panel.weights.chunks_exact(gate.len())) {
                    for ((gated, weight), &gate) in gated.iter_mut().zip(run).zip(gate) {
                        (weight.load(simd) * gate).store_array(&mut gated.0);
                    }
                }
                panel.weights = gated;
            }
            panel.multiply(simd, inputs[0].values, reach, |pixel| sources[pixel], lines);
            if self.least {
                for (least, line) in least.iter_mut().zip(&mut *lines) {
                    if panel.lanes < LANES {
                        line.0[panel.lanes..].fill(f32::INFINITY);
                    }
                    least.load(simd).min(line.load(simd)).store_array(&mut least.0);
                }
                continue;
            }
            if let Some(residual) = residual {
                for (line, target) in lines.iter_mut().zip(&targets) {
                    (line.load(simd) + load_lanes(simd, &residual[target + first..])).store_array(&mut line.0);
                }
            }
            self.activation.apply(
                simd,
                lines,
                #[inline(always)]
                |pixel, value| {
                    // SAFETY: each pixel and panel belongs to exactly one job.
                    let target = unsafe { output.part(targets[pixel] + first, panel.lanes) };
                    prefetch(target.as_ptr().wrapping_add(BLOCK * channels));
                    store_lanes(value, target);
                },
            );
        }
        for (least, &target) in least.iter().zip(&targets) {
            // SAFETY: each pixel belongs to exactly one job, which has all its panels.
            let target = unsafe { output.part(target, 1) };
            target[0] = least.load(simd).reduce_min();
        }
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
        let outputs = if self.least { 1 } else { self.outputs };
        let shape = [batch, self.rows.length(height)?, self.columns.length(width)?, outputs];
        ensure!(!self.gated || inputs[1] == [batch, 1, 1, channels], "a gate does not fit its convolution");
        ensure!(!self.residual || inputs.last() == Some(&shape), "a residual does not fit its convolution");
        Ok(shape)
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        let [batch, height, width, _] = inputs[0].shape;
        let (rows, columns) =
            (self.rows.classes(height, output.shape[1]), self.columns.classes(width, output.shape[2]));
        // A gate differs from image to image.
        let together = if self.gated { 1 } else { batch };
        // Few enough panels in a turn that their weights stay in the second-level cache.
        let cached = ((128 << 10) / size_of::<Line>() / self.panel_length()).max(1);
        let (all, mut jobs) = (self.bias.len(), Vec::new());
        let turn = if self.least { all } else { cached };
        for (first, panel) in (0..batch).step_by(together).flat_map(|i| (0..all).step_by(turn).map(move |p| (i, p))) {
            for (row, column) in rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column))) {
                let count = row.positions.len() * column.positions.len();
                let (end, panels) = ((first + together) * count, panel..all.min(panel + turn));
                let job = |at: usize| Job { row, column, pixels: at..end.min(at + BLOCK), panels: panels.clone() };
                jobs.extend((first * count..end).step_by(BLOCK).map(job));
            }
        }
        cores::each(jobs.len(), |job| {
            with_scratch(2 * BLOCK + usize::from(self.gated) * self.panel_length(), |scratch| {
                vectorised!(simd => self.block(simd, &jobs[job], inputs, output, scratch));
            });
        });
    }
}
