//! Convolutions, and the neighbours that they take in.

use tract_onnx::pb::NodeProto;

use super::{Rewrite, other_input, reduces_channels, windows};
use crate::model::{
    Attribute,
    graph::{Index, attribute, input, integer, output},
    kernels::{Activation, Dense, Depthwise, LANES, Shuffle, Window},
};

pub struct Convolution {
    windows: [Window; 2],
    inputs: usize,
    depthwise: bool,
    /// As ONNX stores them.
    weights: Vec<f32>,
    /// By output channel.
    scale: Vec<f32>,
    bias: Vec<f32>,
    activation: Activation,
}

impl Convolution {
    pub fn read(index: &Index, node: &NodeProto) -> Option<Self> {
        let transposed = match node.op_type.as_str() {
            "Conv" => false,
            "ConvTranspose" => true,
            _ => return None,
        };
        let weights = index.weights(input(node, 1))?;
        let [first, second, rows, columns] = weights.shape[..] else { return None };
        let (outputs, inputs) = if transposed { (second, first) } else { (first, second) };
        let group = integer(node, "group", 1);
        let depthwise = !transposed && group > 1 && inputs == 1 && group == outputs as i64;
        let bias = if input(node, 2).is_empty() { vec![0.0; outputs] } else { index.weights(input(node, 2))?.values };
        let windows = windows(node, [rows, columns], transposed)?;
        let (weights, scale, activation) = (weights.values, vec![1.0; outputs], Activation::None);
        ((group == 1 || depthwise) && bias.len() == outputs).then_some(Self {
            windows,
            inputs,
            depthwise,
            weights,
            scale,
            bias,
            activation,
        })
    }

    fn weight(&self, output: usize, input: usize, y: usize, x: usize) -> f32 {
        let [rows, columns] = self.windows;
        let pair = if rows.transposed { input * self.bias.len() + output } else { output * self.inputs + input };
        self.weights[(pair * rows.taps + y) * columns.taps + x] * self.scale[output]
    }

    fn dense(&self) -> Dense {
        let mut dense =
            Dense::new(self.windows, self.inputs, &self.bias, |output, input, y, x| self.weight(output, input, y, x));
        dense.activation = self.activation;
        dense
    }

    fn depthwise(&self, feeder: Option<Dense>) -> Depthwise {
        let mut kernel = Depthwise::new(self.windows, &self.bias, |channel, y, x| self.weight(channel, 0, y, x));
        (kernel.feeder, kernel.activation) = (feeder, self.activation);
        kernel
    }

    /// Whether neighbouring pixels read evenly spaced inputs, as [`Depthwise::feeder`] needs.
    fn can_feed(&self) -> bool {
        self.windows.iter().all(|window| !window.transposed && window.pads.iter().all(|&pad| pad < window.taps))
    }

    /// Whether a whole block of a transposed convolution's output fits the vector that one pixel would leave nearly empty.
    fn suits_shuffle(&self) -> bool {
        let [rows, columns] = self.windows;
        rows.transposed && rows.stride * columns.stride * self.bias.len() <= LANES
    }

    /// The ordinary convolution that [`Shuffle`] turns into this transposed one.
    fn shuffle_feeder(&self) -> Dense {
        let ([rows, columns], outputs) = (self.windows, self.bias.len());
        let tap = |window: Window, phase: usize, tap: usize| {
            Some(phase + (Shuffle::feeder_window(window).taps - 1 - tap) * window.stride)
                .filter(|&tap| tap < window.taps)
        };
        let weight = |lane: usize, input: usize, y: usize, x: usize| {
            let phase = lane / outputs;
            let taps = tap(rows, phase / columns.stride, y).zip(tap(columns, phase % columns.stride, x));
            taps.map_or(0.0, |(y, x)| self.weight(lane % outputs, input, y, x))
        };
        let bias = self.bias.repeat(rows.stride * columns.stride);
        let mut dense = Dense::new(self.windows.map(Shuffle::feeder_window), self.inputs, &bias, weight);
        dense.activation = self.activation;
        dense
    }

    /// The column and row whose product is this one-channel kernel, as a Gaussian's is.
    fn factors(&self) -> Option<(Vec<f32>, Vec<f32>)> {
        let [rows, columns] = self.windows;
        let (at, &peak) = self.weights.iter().enumerate().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))?;
        let column: Vec<f32> = (0..rows.taps).map(|y| self.weight(0, 0, y, at % columns.taps) / peak).collect();
        let row: Vec<f32> = (0..columns.taps).map(|x| self.weight(0, 0, at / columns.taps, x)).collect();
        let close = |(i, weight): (usize, &f32)| {
            (column[i / columns.taps] * row[i % columns.taps] - weight).abs() <= 1e-6 * peak.abs()
        };
        (!rows.transposed && self.weights.len() > 25 && self.weights.iter().enumerate().all(close))
            .then_some((column, row))
    }
}

impl<'a> Rewrite<'a> {
    pub(super) fn convolution(&mut self, node: &'a NodeProto, mut convolution: Convolution) -> Option<()> {
        if (convolution.inputs, convolution.bias.len()) == (1, 1) {
            return self.separate(node, &convolution);
        }
        let mut end = self.absorb_scaling(output(node), &mut convolution);
        let plain = !convolution.depthwise && !convolution.suits_shuffle();
        let residual = self.residual(end).filter(|_| plain);
        if let Some((sum, _)) = residual {
            end = self.absorb(sum);
        }
        end = self.absorb_activation(end, &mut convolution);
        let gate = self.gate(input(node, 0)).filter(|_| plain);
        let source = self.twin(gate.map_or(input(node, 0), |(image, _)| image));
        let next = self.only_consumer(end).filter(|_| plain && gate.is_none() && residual.is_none());
        let follower = next.filter(|_| convolution.can_feed());
        let follower =
            follower.and_then(|next| Some((next, Convolution::read(&self.index, next).filter(|c| c.depthwise)?)));
        let search = next.filter(|next| {
            next.op_type == "ReduceMin" && reduces_channels(next) && convolution.activation == Activation::None
        });

        let twin = if convolution.depthwise {
            self.new.kernel(convolution.depthwise(None), &[&source])
        } else if convolution.suits_shuffle() {
            let blocks = self.new.kernel(convolution.shuffle_feeder(), &[&source]);
            self.new.kernel(Shuffle { windows: convolution.windows }, &[&blocks])
        } else if let Some((next, mut depthwise)) = follower {
            end = self.absorb(next);
            end = self.absorb_scaling(end, &mut depthwise);
            end = self.absorb_activation(end, &mut depthwise);
            self.new.kernel(depthwise.depthwise(Some(convolution.dense())), &[&source])
        } else {
            let mut dense = convolution.dense();
            (dense.gated, dense.residual, dense.least) = (gate.is_some(), residual.is_some(), search.is_some());
            end = search.map_or(end, |search| self.absorb(search));
            let others = gate.map(|(_, gate)| gate).into_iter().chain(residual.map(|(_, other)| other));
            let inputs: Vec<String> = [source].into_iter().chain(others.map(|name| self.twin(name))).collect();
            self.new.kernel(dense, &inputs.iter().map(String::as_str).collect::<Vec<_>>())
        };
        self.new.define(end, twin);
        Some(())
    }

    /// Leaves a one-channel blur to tract, as two thin passes if it can be.
    fn separate(&mut self, node: &NodeProto, convolution: &Convolution) -> Option<()> {
        let (column, row) = convolution.factors()?;
        let [[top, bottom, down], [left, right, across]] =
            convolution.windows.map(|w| [w.pads[0], w.pads[1], w.stride].map(|n| n as i64));
        self.new.restore(input(node, 0));
        let (column, row) =
            (self.new.constant(&[1, 1, column.len(), 1], &column), self.new.constant(&[1, 1, 1, row.len()], &row));
        let bias = self.new.constant(&[1], &convolution.bias);
        let mut pass = |inputs: &[&str], strides: [i64; 2], pads: [i64; 4]| {
            self.new.push("Conv", inputs, &[("strides", Attribute::Ints(&strides)), ("pads", Attribute::Ints(&pads))])
        };
        let half = pass(&[input(node, 0), &column], [down, 1], [top, 0, bottom, 0]);
        pass(&[&half, &row, &bias], [1, across], [0, left, 0, right]);
        self.new.nodes.last_mut()?.output = node.output.clone();
        Some(())
    }

    /// Takes in batch norm and per-channel constants after `end`, and returns the new end.
    fn absorb_scaling(&mut self, mut end: &'a str, convolution: &mut Convolution) -> &'a str {
        while let Some((node, steps)) =
            self.only_consumer(end).and_then(|node| Some((node, self.scaling(node, end, convolution.bias.len())?)))
        {
            for ((scale, bias), (factor, offset)) in convolution.scale.iter_mut().zip(&mut convolution.bias).zip(steps)
            {
                (*scale, *bias) = (*scale * factor, *bias * factor + offset);
            }
            end = self.absorb(node);
        }
        end
    }

    /// The factor and offset that `node` applies to each channel of `name`, if that is all it does.
    fn scaling(&self, node: &NodeProto, name: &str, channels: usize) -> Option<Vec<(f32, f32)>> {
        if node.op_type == "BatchNormalization" {
            let read =
                |position| self.index.weights(input(node, position)).map(|w| w.values).filter(|v| v.len() == channels);
            let (gain, offset, mean, variance) = (read(1)?, read(2)?, read(3)?, read(4)?);
            let epsilon = attribute(node, "epsilon").map_or(1e-5, |epsilon| epsilon.f);
            let factor = |c: usize| gain[c] / (variance[c] + epsilon).sqrt();
            return Some((0..channels).map(|c| (factor(c), offset[c] - mean[c] * factor(c))).collect());
        }
        let multiplies = matches!(node.op_type.as_str(), "Mul" | "Add").then_some(node.op_type == "Mul")?;
        let constant = self.index.weights(other_input(node, name))?;
        let fits = matches!(constant.shape[..], [] | [1])
            || constant.shape == [1, channels, 1, 1]
            || constant.shape == [channels, 1, 1];
        let step = |&value: &f32| if multiplies { (value, 0.0) } else { (1.0, value) };
        fits.then(|| constant.values.iter().cycle().take(channels).map(step).collect())
    }

    fn absorb_activation(&mut self, end: &'a str, convolution: &mut Convolution) -> &'a str {
        if let [sigmoid, product] = *self.index.consumers(end)
            && (sigmoid.op_type.as_str(), product.op_type.as_str()) == ("Sigmoid", "Mul")
            && end != self.result
            && self.only_consumer(output(sigmoid)).is_some_and(|next| std::ptr::eq(next, product))
        {
            convolution.activation = Activation::Silu;
            self.absorb(sigmoid);
            return self.absorb(product);
        }
        let Some(node) = self.only_consumer(end) else { return end };
        let alpha = |default: f32| attribute(node, "alpha").map_or(default, |alpha| alpha.f);
        let bounds = || Some([1, 2].map(|position| self.index.numbers(input(node, position))));
        convolution.activation = match node.op_type.as_str() {
            "Relu" => Activation::Clamp(0.0, f32::INFINITY),
            "LeakyRelu" => Activation::Leaky(alpha(0.01)),
            "Elu" => Activation::Elu(alpha(1.0)),
            "Sigmoid" => Activation::Sigmoid,
            "Clip" => match bounds() {
                Some([Some(low), Some(high)]) if low.len() == 1 && high.len() == 1 => {
                    Activation::Clamp(low[0], high[0])
                }
                _ => return end,
            },
            _ => return end,
        };
        self.absorb(node)
    }

    /// The `Add` after `end` and its other input, if that is an image computed earlier.
    fn residual(&self, end: &str) -> Option<(&'a NodeProto, &'a str)> {
        let sum = self.only_consumer(end).filter(|node| node.op_type == "Add")?;
        let other = other_input(sum, end);
        self.new.twins.contains_key(other).then_some((sum, other))
    }

    /// The image and gate that `name` is the product of, as in squeeze-and-excite.
    fn gate(&self, name: &str) -> Option<(&'a str, &'a str)> {
        let product = self.index.producer(name).filter(|node| node.op_type == "Mul")?;
        let (image, gate) = (input(product, 0), input(product, 1));
        let back = |node: &&'a NodeProto| self.index.producer(input(node, 0));
        let path: Vec<_> = std::iter::successors(self.index.producer(gate), back).take(5).collect();
        let kinds: Vec<&str> = path.iter().map(|node| node.op_type.as_str()).collect();
        let squeezed = kinds == ["Sigmoid", "Conv", "Mul", "Conv", "GlobalAveragePool"] && input(path[4], 0) == image;
        (squeezed && self.new.twins.contains_key(image) && self.new.twins.contains_key(gate)).then_some((image, gate))
    }
}
