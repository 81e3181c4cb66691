//! Matrix products as pointwise convolutions, so that a lone frame's cores share them.

#![allow(unsafe_code)]

use anyhow::{Result, ensure};

use super::{Dense, Kernel, Output, Shape, Tensor, Window};

/// Inputs: a stack of matrices; then as many to multiply them by, unless those are one constant.
pub struct MatMul(Option<Dense>);

/// `weight` is asked by row and column. There are `rows`, each as long as `bias`.
fn pointwise(rows: usize, bias: &[f32], weight: impl Fn(usize, usize) -> f32) -> Dense {
    let window = Window { taps: 1, stride: 1, pads: [0; 2], transposed: false };
    Dense::new([window; 2], rows, bias, |column, row, _, _| weight(row, column))
}

impl MatMul {
    pub const BY_INPUT: Self = Self(None);

    pub fn by_constant(rows: usize, bias: &[f32], weight: impl Fn(usize, usize) -> f32) -> Self {
        Self(Some(pointwise(rows, bias, weight)))
    }
}

impl Kernel for MatMul {
    fn name(&self) -> &'static str {
        "MatMul"
    }

    fn takes_matrices(&self) -> bool {
        true
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        if let Some(constant) = &self.0 {
            return constant.shape(inputs);
        }
        let ([count, _, rows, depth], [.., other_depth, columns]) = (inputs[0], inputs[1]);
        ensure!(depth == other_depth, "{depth} columns cannot multiply {other_depth} rows");
        Ok([count, 1, rows, columns])
    }

    fn run(&self, inputs: &[Tensor], output: &Output) {
        if let Some(constant) = &self.0 {
            return constant.run(inputs, output);
        }
        let ([_, _, rows, depth], columns) = (inputs[0].shape, output.shape[3]);
        let pairs = inputs[0].values.chunks_exact(rows * depth).zip(inputs[1].values.chunks_exact(depth * columns));
        for (index, (values, weights)) in pairs.enumerate() {
            // SAFETY: each matrix of the output is handed out once.
            let product = unsafe { output.part(index * rows * columns, rows * columns) };
            pointwise(depth, &vec![0.0; columns], |row, column| weights[row * columns + column]).run(
                &[Tensor { shape: [1, 1, rows, depth], values }],
                &Output::new([1, 1, rows, columns], product, None),
            );
        }
    }
}
