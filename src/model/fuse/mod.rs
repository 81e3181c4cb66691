//! Rewrites an ONNX graph to use our kernels, before tract reads it.
//!
//! Convolutions take in the scaling, residual and activation that follow them, and work channels last. A tensor stays
//! in that layout through the operators that allow it, and is transposed back for any that does not. Whatever is not
//! recognised is left to tract.

mod convolution;
mod matrices;

use std::collections::{HashMap, HashSet};

use convolution::Convolution;
use tract_onnx::pb::{GraphProto, NodeProto, TensorProto, tensor_proto::DataType};

use super::{
    Attribute,
    builder::{node, tensor},
    graph::{self, Index, attribute, input, integer, output, sizes, text},
    kernels::{ChannelReduce, Fused, GlobalMean, Interleave, Kernel, Pool, Reduction, Upsample, Window},
};

/// The graph that computes `result`, and the operators to put in place of its new nodes, by node name.
pub fn fuse(graph: &GraphProto, result: &str) -> (GraphProto, Vec<(String, Fused)>) {
    let mut rewrite = Rewrite { index: Index::new(graph), result, new: NewGraph::default(), absorbed: HashSet::new() };
    for node in &graph.node {
        if !rewrite.absorbed.contains(output(node)) && rewrite.replace(node).is_none() {
            node.input.iter().for_each(|name| rewrite.new.restore(name));
            rewrite.new.nodes.push(node.clone());
        }
    }
    rewrite.new.restore(result);
    let NewGraph { nodes, constants, mut kernels, .. } = rewrite.new;
    let fused = graph::needed_for(result, graph, &nodes, &constants);
    let kept: HashSet<&str> = fused.node.iter().map(|node| node.name.as_str()).collect();
    kernels.retain(|(name, _)| kept.contains(name.as_str()));
    (fused, kernels)
}

#[derive(Default)]
struct NewGraph {
    nodes: Vec<NodeProto>,
    constants: Vec<TensorProto>,
    kernels: Vec<(String, Fused)>,
    /// For a tensor of the old graph, the name of its channels-last twin.
    twins: HashMap<String, String>,
    /// For a twin, a small tensor with the same mean for each channel.
    summaries: HashMap<String, String>,
    /// Tensors that so far exist only as their twins.
    missing: HashSet<String>,
}

impl NewGraph {
    fn push(&mut self, kind: &str, inputs: &[&str], attributes: &[(&str, Attribute)]) -> String {
        let name = format!("gonogo/{}", self.nodes.len());
        self.nodes.push(node(kind, inputs, &name, attributes));
        name
    }

    fn kernel(&mut self, kernel: impl Kernel, inputs: &[&str]) -> String {
        let name = self.push("Fused", inputs, &[]);
        let fused = Fused::new(kernel);
        if let (2, Some(node)) = (fused.output_count(), self.nodes.last_mut()) {
            node.output.push(format!("{name}/summary"));
            self.summaries.insert(name.clone(), node.output[1].clone());
        }
        self.kernels.push((name.clone(), fused));
        name
    }

    fn constant(&mut self, shape: &[usize], values: &[f32]) -> String {
        let name = format!("gonogo/constant/{}", self.constants.len());
        self.constants.push(tensor(&name, shape, DataType::Float, bytemuck::cast_slice(values)));
        name
    }

    fn define(&mut self, name: &str, twin: String) {
        self.twins.insert(name.into(), twin);
        self.missing.insert(name.into());
    }

    fn restore(&mut self, name: &str) {
        if self.missing.remove(name) {
            self.nodes.push(node("Transpose", &[&self.twins[name]], name, &[("perm", Attribute::Ints(&[0, 3, 1, 2]))]));
        }
    }
}

struct Rewrite<'a> {
    index: Index<'a>,
    result: &'a str,
    new: NewGraph,
    /// The outputs of nodes that an earlier kernel took in.
    absorbed: HashSet<&'a str>,
}

impl<'a> Rewrite<'a> {
    fn only_consumer(&self, name: &str) -> Option<&'a NodeProto> {
        match *self.index.consumers(name) {
            [node] if name != self.result && node.output.len() == 1 => Some(node),
            _ => None,
        }
    }

    fn absorb(&mut self, node: &'a NodeProto) -> &'a str {
        self.absorbed.insert(output(node));
        output(node)
    }

    /// The twin of a tensor that is known to be a channels-first `f32` image.
    fn twin(&mut self, name: &str) -> String {
        if !self.new.twins.contains_key(name) {
            let twin = match self.index.producer(name) {
                // Keras wraps its graph in transposes.
                Some(node) if node.op_type == "Transpose" && sizes(node, "perm", 0) == Some([0, 3, 1, 2]) => {
                    input(node, 0).into()
                }
                _ => self.new.kernel(Interleave, &[name]),
            };
            self.new.twins.insert(name.into(), twin);
        }
        self.new.twins[name].clone()
    }

    /// Adds our form of `node`, if it has one.
    fn replace(&mut self, node: &'a NodeProto) -> Option<()> {
        if let Some(convolution) = Convolution::read(&self.index, node) {
            return self.convolution(node, convolution);
        }
        let first = self.new.twins.get(input(node, 0)).cloned();
        let twin = match node.op_type.as_str() {
            _ if node.output.len() != 1 => return None,
            "MatMul" => return self.matrix_product(node),
            "Identity" => first?,
            "Transpose" if sizes(node, "perm", 0)? == [0, 2, 3, 1] => {
                self.new.nodes.push(super::builder::node("Identity", &[&first?], output(node), &[]));
                return Some(());
            }
            "Relu" | "Sigmoid" | "Tanh" | "Sqrt" | "Elu" | "LeakyRelu" | "HardSigmoid" | "HardSwish" | "Clip" => {
                let mut inputs: Vec<&str> = node.input.iter().map(String::as_str).collect();
                *inputs.first_mut()? = first.as_ref()?;
                let twin = self.new.push(&node.op_type, &inputs, &[]);
                self.new.nodes.last_mut()?.attribute = node.attribute.clone();
                twin
            }
            "Add" | "Sub" | "Mul" | "Div" | "Max" | "Min"
                if node.input.iter().any(|name| self.new.twins.contains_key(name)) =>
            {
                let [a, b] = [self.operand(input(node, 0))?, self.operand(input(node, 1))?];
                (node.input.len() == 2).then(|| self.new.push(&node.op_type, &[&a, &b], &[]))?
            }
            "Concat" if integer(node, "axis", 0) == 1 => {
                let twins: Vec<String> =
                    node.input.iter().map(|name| self.new.twins.get(name).cloned()).collect::<Option<_>>()?;
                self.new.push(
                    "Concat",
                    &twins.iter().map(String::as_str).collect::<Vec<_>>(),
                    &[("axis", Attribute::Int(3))],
                )
            }
            "GlobalAveragePool" => {
                let source = self.new.summaries.get(first.as_ref()?).cloned().or(first)?;
                self.new.kernel(GlobalMean, &[&source])
            }
            "ReduceMin" if reduces_channels(node) => self.new.kernel(ChannelReduce(Reduction::Min), &[&first?]),
            "ReduceSumSquare" if reduces_channels(node) => {
                self.new.kernel(ChannelReduce(Reduction::SumOfSquares), &[&first?])
            }
            "MaxPool" | "AveragePool" if integer(node, "ceil_mode", 0) == 0 => {
                let windows = windows(node, sizes(node, "kernel_shape", 0)?, false)?;
                let mean = Pool::Mean { windows, counts_padding: integer(node, "count_include_pad", 0) == 1 };
                self.new.kernel(if node.op_type == "MaxPool" { Pool::Max(windows) } else { mean }, &[&first?])
            }
            "Resize" => self.new.kernel(upsample(&self.index, node)?, &[&first?]),
            _ => return None,
        };
        self.new.define(output(node), twin);
        Some(())
    }

    /// The channels-last form of one side of an arithmetic operator.
    fn operand(&mut self, name: &str) -> Option<String> {
        if let Some(twin) = self.new.twins.get(name) {
            return Some(twin.clone());
        }
        let weights = self.index.weights(name)?;
        match weights.shape[..] {
            [] | [1] => Some(name.into()),
            [1, channels, 1, 1] | [channels, 1, 1] => Some(self.new.constant(&[1, 1, 1, channels], &weights.values)),
            [1, 1, height, width] => Some(self.new.constant(&[1, height, width, 1], &weights.values)),
            _ => None,
        }
    }
}

fn other_input<'a>(node: &'a NodeProto, name: &str) -> &'a str {
    input(node, usize::from(input(node, 0) == name))
}

fn reduces_channels(node: &NodeProto) -> bool {
    attribute(node, "axes").is_some_and(|axes| axes.ints == [1]) && integer(node, "keepdims", 1) == 1
}

/// The row and column windows of a convolution or pool with explicit padding and no dilation.
fn windows(node: &NodeProto, taps: [usize; 2], transposed: bool) -> Option<[Window; 2]> {
    let (strides, pads) = (sizes::<2>(node, "strides", 1)?, sizes::<4>(node, "pads", 0)?);
    let plain = matches!(text(node, "auto_pad", "NOTSET"), b"NOTSET" | b"VALID")
        && sizes(node, "dilations", 1)? == [1, 1]
        && attribute(node, "output_shape").is_none()
        && !strides.contains(&0)
        && !taps.contains(&0);
    let extra = sizes::<2>(node, "output_padding", 0)?;
    let window = |axis: usize| {
        let pads = [pads[axis], pads[axis + 2].checked_sub(extra[axis])?];
        plain.then_some(Window { taps: taps[axis], stride: strides[axis], pads, transposed })
    };
    Some([window(0)?, window(1)?])
}

fn upsample(index: &Index, node: &NodeProto) -> Option<Upsample> {
    let [1.0, 1.0, rows, columns] = index.numbers(input(node, 2))?[..] else { return None };
    let how = (
        text(node, "mode", "nearest"),
        text(node, "coordinate_transformation_mode", "half_pixel"),
        text(node, "nearest_mode", "round_prefer_floor"),
    );
    let bilinear = match how {
        (b"linear", b"half_pixel", _) => true,
        (b"nearest", b"asymmetric", b"floor") | (b"nearest", b"half_pixel", b"round_prefer_floor") => false,
        _ => return None,
    };
    let whole = [rows, columns].iter().all(|factor| (1.0..=1024.0).contains(factor) && factor.fract() == 0.0);
    (whole && attribute(node, "axes").is_none())
        .then_some(Upsample { factors: [rows as usize, columns as usize], bilinear })
}
