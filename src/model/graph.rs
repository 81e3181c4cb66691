//! Questions about an ONNX graph.

use std::collections::{HashMap, HashSet};

use tract_onnx::{
    data_resolver::FopenDataResolver,
    pb::{AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto},
    prelude::{DatumType, Tensor},
    tensor::load_tensor,
};

pub struct Index<'a> {
    constants: HashMap<&'a str, &'a TensorProto>,
    producers: HashMap<&'a str, &'a NodeProto>,
    consumers: HashMap<&'a str, Vec<&'a NodeProto>>,
}

/// A constant `f32` tensor.
pub struct Weights {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl<'a> Index<'a> {
    pub fn new(graph: &'a GraphProto) -> Self {
        let constants = graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
        let mut index = Self { constants, producers: HashMap::new(), consumers: HashMap::new() };
        for node in &graph.node {
            index.producers.extend(node.output.iter().map(|output| (output.as_str(), node)));
            node.input.iter().for_each(|input| index.consumers.entry(input).or_default().push(node));
            let constant = match node.op_type.as_str() {
                "Constant" => attribute(node, "value").and_then(|value| value.t.as_ref()),
                "Identity" => index.constants.get(input(node, 0)).copied(),
                _ => None,
            };
            index.constants.extend(constant.map(|tensor| (output(node), tensor)));
        }
        index
    }

    pub fn producer(&self, name: &str) -> Option<&'a NodeProto> {
        self.producers.get(name).copied()
    }

    pub fn consumers(&self, name: &str) -> &[&'a NodeProto] {
        self.consumers.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn is_constant(&self, name: &str) -> bool {
        self.constants.contains_key(name)
    }

    fn tensor(&self, name: &str) -> Option<Tensor> {
        load_tensor(&FopenDataResolver, self.constants.get(name)?, None).ok()
    }

    /// A constant of any numeric type, as floats.
    pub fn numbers(&self, name: &str) -> Option<Vec<f32>> {
        Some(self.tensor(name)?.cast_to::<f32>().ok()?.try_as_plain_ram().ok()?.as_slice().ok()?.to_vec())
    }

    /// A constant, if it is `f32`, finite and not empty.
    pub fn weights(&self, name: &str) -> Option<Weights> {
        let tensor = self.tensor(name).filter(|tensor| tensor.datum_type() == DatumType::F32 && tensor.len() > 0)?;
        let values: Vec<f32> = tensor.try_as_plain_ram().ok()?.as_slice().ok()?.to_vec();
        values.iter().all(|value| value.is_finite()).then(|| Weights { shape: tensor.shape().to_vec(), values })
    }
}

/// The name of a node's input; empty if it has none there.
pub fn input(node: &NodeProto, position: usize) -> &str {
    node.input.get(position).map_or("", String::as_str)
}

pub fn output(node: &NodeProto) -> &str {
    node.output.first().map_or("", String::as_str)
}

pub fn attribute<'a>(node: &'a NodeProto, name: &str) -> Option<&'a AttributeProto> {
    node.attribute.iter().find(|attribute| attribute.name == name)
}

pub fn integer(node: &NodeProto, name: &str, default: i64) -> i64 {
    attribute(node, name).map_or(default, |attribute| attribute.i)
}

pub fn text<'a>(node: &'a NodeProto, name: &str, default: &'a str) -> &'a [u8] {
    attribute(node, name).map_or(default.as_bytes(), |attribute| &attribute.s)
}

/// A list attribute of exactly `N` sizes.
pub fn sizes<const N: usize>(node: &NodeProto, name: &str, default: usize) -> Option<[usize; N]> {
    let Some(attribute) = attribute(node, name) else { return Some([default; N]) };
    let sizes: Option<Vec<usize>> = attribute.ints.iter().map(|&n| u16::try_from(n).ok().map(usize::from)).collect();
    sizes?.try_into().ok()
}

/// Whether a node hides the tensors it reads in a graph of its own.
pub fn has_subgraph(graph: &GraphProto) -> bool {
    graph.node.iter().flat_map(|node| &node.attribute).any(|attribute| attribute.g.is_some())
}

/// `graph` with `nodes` for its own and `constants` added, keeping only what `result` needs.
pub fn needed_for(result: &str, graph: &GraphProto, nodes: &[NodeProto], constants: &[TensorProto]) -> GraphProto {
    let keep_all = has_subgraph(graph);
    let mut needed = HashSet::from([result]);
    let mut node = Vec::new();
    for candidate in nodes.iter().rev() {
        if keep_all || candidate.output.iter().any(|output| !output.is_empty() && needed.contains(output.as_str())) {
            needed.extend(candidate.input.iter().map(String::as_str));
            node.push(candidate.clone());
        }
    }
    node.reverse();
    let constants = graph.initializer.iter().chain(constants);
    GraphProto {
        node,
        initializer: constants
            .filter(|constant| keep_all || needed.contains(constant.name.as_str()))
            .cloned()
            .collect(),
        input: graph
            .input
            .iter()
            .filter(|input| graph.initializer.iter().all(|c| c.name != input.name))
            .cloned()
            .collect(),
        output: vec![ValueInfoProto { name: result.into(), ..Default::default() }],
        ..Default::default()
    }
}
