//! A kernel as a tract operator.

use std::{fmt, sync::Arc};

use tract_onnx::{
    tract_core::ops::EvalOp,
    tract_hir::{internal::*, ops::expandable::Expansion},
};

use super::{Kernel, Output, Shape};

#[derive(Clone)]
pub struct Fused(Arc<dyn Kernel>);

impl Fused {
    pub fn new(kernel: impl Kernel) -> Self {
        Self(Arc::new(kernel))
    }

    pub fn output_count(&self) -> usize {
        1 + usize::from(self.0.summary_rows().is_some())
    }

    /// A tensor's shape as the kernel sees it.
    fn view(&self, sizes: &[usize]) -> TractResult<Shape> {
        let shape = match *sizes {
            [ref stack @ .., rows, columns] if self.0.takes_matrices() => {
                Some([stack.iter().product(), 1, rows, columns])
            }
            _ => Shape::try_from(sizes).ok(),
        };
        shape.filter(|shape| !shape.contains(&0)).with_context(|| format!("{self:?} cannot take a tensor of {sizes:?}"))
    }

    fn shapes_for<'a, D: DimLike + 'a>(&self, inputs: impl Iterator<Item = &'a [D]>) -> TractResult<TVec<Vec<usize>>> {
        let inputs: Vec<Vec<usize>> =
            inputs.map(|shape| shape.iter().map(DimLike::to_usize).collect()).collect::<Result<_, _>>()?;
        let shape = self.0.shape(&inputs.iter().map(|sizes| self.view(sizes)).collect::<TractResult<Vec<_>>>()?)?;
        if self.0.takes_matrices() {
            let stack = |input: usize| &inputs[input][..inputs[input].len() - 2];
            ensure!((1..inputs.len()).all(|other| stack(other) == stack(0)), "{self:?} cannot broadcast");
            return Ok(tvec![[stack(0), &shape[2..]].concat()]);
        }
        let summary = self.0.summary_rows().map(|rows| [shape[0], shape[1].div_ceil(rows), 1, shape[3]]);
        Ok([shape].into_iter().chain(summary).map(Vec::from).collect())
    }
}

impl fmt::Debug for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

impl PartialEq for Fused {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Fused {}

impl Expansion for Fused {
    fn name(&self) -> StaticName {
        self.0.name().into()
    }

    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        s: &mut Solver<'r>,
        inputs: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        outputs.iter().try_for_each(|output| s.equals(&output.datum_type, DatumType::F32))?;
        s.given_all(inputs.iter().map(|input| &input.shape), move |s, shapes: Vec<TVec<TDim>>| {
            let mut shapes = outputs.iter().zip(self.shapes_for(shapes.iter().map(|shape| &shape[..]))?);
            shapes.try_for_each(|(output, shape)| {
                s.equals(&output.shape, shape.iter().map(|n| n.to_dim()).collect::<TVec<_>>())
            })
        })
    }

    fn nboutputs(&self) -> TractResult<usize> {
        Ok(self.output_count())
    }

    fn wire(&self, name: &str, model: &mut TypedModel, inputs: &[OutletId]) -> TractResult<TVec<OutletId>> {
        model.wire_node(name, self.clone(), inputs)
    }
}

impl Op for Fused {
    fn name(&self) -> StaticName {
        self.0.name().into()
    }

    op_as_typed_op!();
}

impl TypedOp for Fused {
    fn output_facts(&self, inputs: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        Ok(self.shapes_for(inputs.iter().map(|input| &input.shape[..]))?.into_iter().map(f32::fact).collect())
    }

    as_op!();
}

impl EvalOp for Fused {
    #[allow(unsafe_code)]
    fn eval(&self, _: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let shapes = self.shapes_for(inputs.iter().map(|input| input.shape()))?;
        let mut views = TVec::new();
        for input in &inputs {
            views.push(super::Tensor {
                shape: self.view(input.shape())?,
                values: input.try_as_plain_ram()?.as_slice()?,
            });
        }
        // SAFETY: a kernel writes every value before the tensor is read. Zeroing first would cost a pass over memory.
        let mut result = unsafe { Tensor::uninitialized_aligned::<f32>(&shapes[0], align_of::<super::Line>())? };
        let mut summary = vec![0.0; shapes.get(1).map_or(0, |shape| shape.iter().product())];
        let second = shapes.get(1).map(|shape| self.view(shape)).transpose()?;
        let second = second.map(|shape| Output::new(shape, &mut summary, None));
        self.0.run(
            &views,
            &Output::new(self.view(&shapes[0])?, result.try_as_plain_ram_mut()?.as_slice_mut()?, second.as_ref()),
        );
        let summary = shapes.get(1).map(|shape| Tensor::from_shape(shape, &summary)).transpose()?;
        Ok([result].into_iter().chain(summary).map(TValue::from).collect())
    }

    fn eval_out_of_plan(&self, inputs: TVec<TValue>) -> TractResult<Option<TVec<TValue>>> {
        self.eval(&EvalContext::out_of_plan(), inputs).map(Some)
    }
}
