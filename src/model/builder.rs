//! Writing ONNX graphs.

use tract_onnx::pb::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, TensorShapeProto, TypeProto,
    ValueInfoProto, attribute_proto::AttributeType, tensor_proto::DataType, tensor_shape_proto, type_proto,
};

use super::Onnx;

#[derive(Clone, Copy)]
pub enum Attribute<'a> {
    Int(i64),
    Ints(&'a [i64]),
    Float(f32),
    Text(&'a str),
}

/// A graph in the making, in opset 17. Tensors go by name, and the image is [`Builder::INPUT`].
#[derive(Clone, Default)]
pub struct Builder {
    graph: GraphProto,
}

impl Builder {
    pub const INPUT: &str = "image";
    pub const OUTPUT: &str = "output";

    pub fn floats(&mut self, shape: &[usize], values: &[f32]) -> String {
        self.constant(shape, DataType::Float, bytemuck::cast_slice(values))
    }

    pub fn scalar(&mut self, value: f32) -> String {
        self.floats(&[], &[value])
    }

    pub fn integers(&mut self, values: &[i64]) -> String {
        self.constant(&[values.len()], DataType::Int64, bytemuck::cast_slice(values))
    }

    fn constant(&mut self, shape: &[usize], kind: DataType, bytes: &[u8]) -> String {
        let name = format!("constant_{}", self.graph.initializer.len());
        self.graph.initializer.push(tensor(&name, shape, kind, bytes));
        name
    }

    pub fn op(&mut self, kind: &str, inputs: &[&str]) -> String {
        self.op_with(kind, inputs, &[])
    }

    pub fn op_with(&mut self, kind: &str, inputs: &[&str], attributes: &[(&str, Attribute)]) -> String {
        let name = format!("{}_{}", kind.to_lowercase(), self.graph.node.len());
        self.graph.node.push(node(kind, inputs, &name, attributes));
        name
    }

    pub fn transpose(&mut self, x: &str, order: &[i64]) -> String {
        self.op_with("Transpose", &[x], &[("perm", Attribute::Ints(order))])
    }

    pub fn reshape(&mut self, x: &str, shape: &[i64]) -> String {
        let shape = self.integers(shape);
        self.op("Reshape", &[x, &shape])
    }

    /// Resizes the rows and columns bilinearly.
    pub fn enlarge(&mut self, x: &str, factor: f32) -> String {
        let scales = self.floats(&[4], &[1.0, 1.0, factor, factor]);
        self.op_with("Resize", &[x, "", &scales], &[("mode", Attribute::Text("linear"))])
    }

    /// A `Conv` or `ConvTranspose` with the same stride and padding on every side.
    pub fn convolve(
        &mut self,
        kind: &str,
        x: &str,
        weights: (&[usize], &[f32]),
        bias: &[f32],
        [stride, pad, group]: [usize; 3],
    ) -> String {
        let kernel = [weights.0[2] as i64, weights.0[3] as i64];
        let (weights, bias) = (self.floats(weights.0, weights.1), self.floats(&[bias.len()], bias));
        let attributes = [
            ("kernel_shape", Attribute::Ints(&kernel)),
            ("strides", Attribute::Ints(&[stride as i64; 2])),
            ("pads", Attribute::Ints(&[pad as i64; 4])),
            ("group", Attribute::Int(group as i64)),
        ];
        self.op_with(kind, &[x, &weights, &bias], &attributes)
    }

    /// The model that gives `result` as [`Builder::OUTPUT`]. A dimension of 0 is left open.
    pub fn finish(mut self, input_shape: &[usize], result: &str, output_shape: &[usize]) -> Onnx {
        self.graph.node.push(node("Identity", &[result], Self::OUTPUT, &[]));
        let graph = GraphProto {
            name: "gonogo".into(),
            input: vec![value(Self::INPUT, input_shape)],
            output: vec![value(Self::OUTPUT, output_shape)],
            ..self.graph
        };
        let header = ModelProto {
            ir_version: 8,
            producer_name: "gonogo".into(),
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: 17 }],
            ..Default::default()
        };
        Onnx { header, graph }
    }
}

pub(super) fn tensor(name: &str, shape: &[usize], kind: DataType, bytes: &[u8]) -> TensorProto {
    let dims = shape.iter().map(|&n| n as i64).collect();
    TensorProto { name: name.into(), dims, data_type: kind as i32, raw_data: bytes.to_vec(), ..Default::default() }
}

pub(super) fn node(kind: &str, inputs: &[&str], output: &str, attributes: &[(&str, Attribute)]) -> NodeProto {
    let attribute = |&(name, value): &(&str, Attribute)| {
        let named =
            |kind: AttributeType| AttributeProto { name: name.into(), r#type: kind as i32, ..Default::default() };
        match value {
            Attribute::Int(i) => AttributeProto { i, ..named(AttributeType::Int) },
            Attribute::Ints(ints) => AttributeProto { ints: ints.to_vec(), ..named(AttributeType::Ints) },
            Attribute::Float(f) => AttributeProto { f, ..named(AttributeType::Float) },
            Attribute::Text(text) => AttributeProto { s: text.into(), ..named(AttributeType::String) },
        }
    };
    NodeProto {
        op_type: kind.into(),
        name: output.into(),
        input: inputs.iter().map(|&input| input.into()).collect(),
        output: vec![output.into()],
        attribute: attributes.iter().map(attribute).collect(),
        ..Default::default()
    }
}

fn value(name: &str, shape: &[usize]) -> ValueInfoProto {
    use tensor_shape_proto::{Dimension, dimension::Value};
    let dimension = |(axis, &n): (usize, &usize)| Dimension {
        value: Some(if n == 0 { Value::DimParam(format!("axis_{axis}")) } else { Value::DimValue(n as i64) }),
        ..Default::default()
    };
    let shape = TensorShapeProto { dim: shape.iter().enumerate().map(dimension).collect() };
    let tensor = type_proto::Tensor { elem_type: DataType::Float as i32, shape: Some(shape) };
    let kind = TypeProto { value: Some(type_proto::Value::TensorType(tensor)), ..Default::default() };
    ValueInfoProto { name: name.into(), r#type: Some(kind), ..Default::default() }
}
