//! What a graph says of its input and outputs.

use anyhow::{Context, Result, bail, ensure};
use tract_onnx::pb::{ValueInfoProto, tensor_shape_proto::dimension, type_proto};

use super::{
    Onnx,
    graph::{Index, input},
    network,
};
use crate::geometry::Size;

/// The image input. `None` is a dimension that the model leaves open.
pub struct Input {
    pub dims: [Option<usize>; 4],
    /// It takes bytes, not floats.
    pub bytes: bool,
}

impl Input {
    pub fn batch(&self) -> Option<usize> {
        self.dims[0]
    }
}

pub struct Output {
    pub name: String,
    pub shape: Vec<usize>,
    /// The tensor that this output is a clamped copy of, if it is one.
    pub unclamped: Option<String>,
}

impl Output {
    pub fn is_map(&self, batch: usize) -> bool {
        map_size(&self.shape, batch).is_some()
    }
}

pub(super) fn map_size(shape: &[usize], batch: usize) -> Option<Size> {
    let (count, height, width) = match *shape {
        [count, 1, height, width] | [count, height, width, 1] | [count, height, width] => (count, height, width),
        [height @ (2..), width] if batch == 1 => (1, height, width),
        _ => return None,
    };
    (count == batch && height > 0 && width > 0 && height * width > 1).then_some(Size::new(width as u32, height as u32))
}

fn tensor_type(value: &ValueInfoProto) -> Option<&type_proto::Tensor> {
    let type_proto::Value::TensorType(tensor) = value.r#type.as_ref()?.value.as_ref()?;
    Some(tensor)
}

impl Onnx {
    pub fn input(&self) -> Result<Input> {
        const UINT8: i32 = 2;
        let index = Index::new(&self.graph);
        let inputs: Vec<_> = self.graph.input.iter().filter(|input| !index.is_constant(&input.name)).collect();
        let [image] = inputs[..] else { bail!("the model has {} inputs, and must take one image", inputs.len()) };
        let tensor = tensor_type(image).context("the model's input is not a tensor")?;
        let Some(shape) = &tensor.shape else { return Ok(Input { dims: [None; 4], bytes: tensor.elem_type == UINT8 }) };
        ensure!(
            shape.dim.len() == 4,
            "the model's input has {} dimensions, and an image has 4: batch, channels, height and width",
            shape.dim.len()
        );
        let dims = std::array::from_fn(|axis| match shape.dim[axis].value {
            Some(dimension::Value::DimValue(n @ 1..)) => Some(n.min(i32::MAX.into()) as usize),
            _ => None,
        });
        Ok(Input { dims, bytes: tensor.elem_type == UINT8 })
    }

    /// Any tensor of the graph, given an input of `shape`.
    pub fn output(&self, shape: [usize; 4], name: &str) -> Result<Output> {
        let shape = network::output_shape(self, shape, name)?;
        Ok(Output { name: name.into(), shape, unclamped: unclamped(&Index::new(&self.graph), name) })
    }

    /// The graph's floating-point outputs, given an input of `shape`.
    pub fn outputs(&self, shape: [usize; 4]) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        let mut refusal = None;
        // One at a time, so that an operator which only a spare output needs does not matter.
        for value in self.graph.output.iter().filter(|value| could_be_a_picture(value)) {
            match self.output(shape, &value.name) {
                Ok(output) => outputs.push(output),
                Err(error) => refusal = Some(error),
            }
        }
        refusal.filter(|_| outputs.is_empty()).map_or(Ok(outputs), Err)
    }
}

fn could_be_a_picture(value: &ValueInfoProto) -> bool {
    const UNSTATED_OR_FLOAT: [i32; 4] = [0, 1, 10, 11];
    tensor_type(value).is_none_or(|tensor| {
        UNSTATED_OR_FLOAT.contains(&tensor.elem_type) && tensor.shape.as_ref().is_none_or(|shape| shape.dim.len() != 1)
    })
}

/// Walks back through clamps, and the choices with fixed conditions that anomalib puts after them.
fn unclamped<'a>(index: &Index<'a>, mut name: &'a str) -> Option<String> {
    let mut found = None;
    // Bounded, since a malformed graph may loop.
    for _ in 0..16 {
        let Some(node) = index.producer(name) else { break };
        name = match node.op_type.as_str() {
            "Identity" | "Clip" => input(node, 0),
            "Min" | "Max" if node.input.len() == 2 && index.is_constant(input(node, 1)) => input(node, 0),
            "Min" | "Max" if node.input.len() == 2 && index.is_constant(input(node, 0)) => input(node, 1),
            "Where" => match index.numbers(input(node, 0)).as_deref() {
                Some(&[condition]) => input(node, if condition == 0.0 { 2 } else { 1 }),
                _ => break,
            },
            _ => break,
        };
        if matches!(node.op_type.as_str(), "Clip" | "Min" | "Max") {
            found = Some(name.to_owned());
        }
    }
    found
}
