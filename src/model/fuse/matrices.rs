//! The matrix products of a transformer, or of a search among stored patches.

use tract_onnx::pb::NodeProto;

use super::{Rewrite, other_input};
use crate::model::{
    graph::{input, output, sizes},
    kernels::MatMul,
};

impl<'a> Rewrite<'a> {
    /// Takes a product with a constant, and the bias after it; or one of attention, where neither side is broadcast.
    pub(super) fn matrix_product(&mut self, node: &'a NodeProto) -> Option<()> {
        let (mut end, mut inputs) = (output(node), vec![input(node, 0)]);
        let transposed = self
            .index
            .producer(input(node, 1))
            .filter(|producer| producer.op_type == "Transpose" && sizes(producer, "perm", 0) == Some([1, 0]));
        let kernel = if let Some(weights) = self.index.weights(transposed.map_or(input(node, 1), |t| input(t, 0))) {
            let [first, second] = weights.shape[..] else { return None };
            let (rows, outputs, steps) =
                if transposed.is_some() { (second, first, [1, second]) } else { (first, second, [second, 1]) };
            let sum = self.only_consumer(end).filter(|next| next.op_type == "Add");
            let bias =
                sum.and_then(|sum| self.index.weights(other_input(sum, end))).filter(|bias| bias.shape == [outputs]);
            if let (Some(sum), Some(_)) = (sum, &bias) {
                end = self.absorb(sum);
            }
            let bias = bias.map_or(vec![0.0; outputs], |bias| bias.values);
            MatMul::by_constant(rows, &bias, |row, column| weights.values[row * steps[0] + column * steps[1]])
        } else {
            let neighbours = [self.index.producer(inputs[0]), self.only_consumer(end)];
            neighbours.iter().flatten().find(|neighbour| neighbour.op_type == "Softmax")?;
            inputs.push(input(node, 1));
            MatMul::BY_INPUT
        };
        inputs.iter().for_each(|name| self.new.restore(name));
        self.new.kernel(kernel, &inputs);
        self.new.nodes.last_mut()?.output = vec![end.into()];
        Some(())
    }
}
