//! One ONNX graph as a tract plan, from an input of a fixed shape to one tensor.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tract_onnx::{
    pb::ModelProto,
    tract_core::ops::unimpl::UnimplementedOp,
    tract_hir::{internal::*, ops::expandable::expand},
};

use super::{Onnx, fuse, graph, kernels};
use crate::{cores::contain, limits};

pub struct Network {
    plan: Arc<TypedSimplePlan>,
    input_shape: [usize; 4],
    input_type: DatumType,
    output_shape: Vec<usize>,
}

/// One thread's state for whichever network it ran last.
#[derive(Default)]
pub struct Session(Option<TypedSimpleState>);

#[derive(Clone, Copy, PartialEq)]
enum Operators {
    Stock,
    Fused,
}

impl Network {
    pub fn load(onnx: &Onnx, input: [usize; 4], output: &str) -> Result<Self> {
        if kernels::are_vectorised() && !graph::has_subgraph(&onnx.graph) {
            // The rewrite does not know shapes, so it can mistake a broadcast for a residual. Its kernels then refuse.
            match Self::with(Operators::Fused, onnx, input, output) {
                Ok(network) => return Ok(network),
                Err(error) => tracing::debug!("using tract's own operators: {error:#}"),
            }
        }
        Self::load_stock(onnx, input, output)
    }

    /// With tract's own operators only: the reference that ours are measured against.
    pub fn load_stock(onnx: &Onnx, input: [usize; 4], output: &str) -> Result<Self> {
        Self::with(Operators::Stock, onnx, input, output)
    }

    fn with(operators: Operators, onnx: &Onnx, input_shape: [usize; 4], output: &str) -> Result<Self> {
        let model = typed(operators, onnx, input_shape, output)?;
        let (input_type, output_shape) = (model.input_fact(0)?.datum_type, shape_of_output(&model)?);
        let plan = contain(|| model.into_optimized()?.into_runnable()).context("tract cannot run this model")?;
        Ok(Self { plan, input_shape, input_type, output_shape })
    }

    pub fn output_shape(&self) -> &[usize] {
        &self.output_shape
    }

    /// Runs the network on what `fill` writes into a zeroed input, and lends the output to `read`.
    pub fn run<R>(
        &self,
        session: &mut Session,
        fill: impl FnOnce(&mut [f32]),
        read: impl FnOnce(&[f32]) -> R,
    ) -> Result<R> {
        let mut input = Tensor::zero::<f32>(&self.input_shape)?;
        let mut view = input.try_as_plain_ram_mut()?;
        let values = view.as_slice_mut::<f32>()?;
        fill(values);
        if !self.input_type.is_float() {
            values.iter_mut().for_each(|value| *value = value.round());
        }
        if self.input_type != DatumType::F32 {
            input = input.cast_to_dt(self.input_type)?.into_owned();
        }
        // A state that failed half way is dropped, not reused.
        let kept = session.0.take().filter(|state| Arc::ptr_eq(state.plan(), &self.plan));
        let mut state = kept.map_or_else(|| self.plan.spawn(), Ok)?;
        let outputs = contain(|| state.run(tvec![input.into()])).context("the model failed")?;
        session.0 = Some(state);
        let output = outputs[0].cast_to::<f32>()?;
        ensure!(output.shape() == self.output_shape, "the model's output changed shape");
        Ok(read(output.try_as_plain_ram()?.as_slice()?))
    }

    /// Milliseconds in each kind of operator over one run, the slowest first.
    pub fn profile(&self) -> Result<Vec<(String, f64)>> {
        let mut times = HashMap::<String, f64>::new();
        let input = Tensor::zero_dt(self.input_type, &self.input_shape)?;
        self.plan.spawn()?.run_plan_with_eval(tvec![input.into()], |turn, state, node, inputs| {
            let start = std::time::Instant::now();
            let outputs = tract_core::plan::eval(turn, state, node, inputs);
            *times.entry(node.op.name().into_owned()).or_default() += start.elapsed().as_secs_f64() * 1e3;
            outputs
        })?;
        let mut times: Vec<_> = times.into_iter().collect();
        times.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(times)
    }
}

pub(super) fn output_shape(onnx: &Onnx, input: [usize; 4], output: &str) -> Result<Vec<usize>> {
    shape_of_output(&typed(Operators::Stock, onnx, input, output)?)
}

fn shape_of_output(model: &TypedModel) -> Result<Vec<usize>> {
    let shape = model.output_fact(0)?.shape.as_concrete();
    Ok(shape.context("the shape of the model's output depends on the image's content")?.to_vec())
}

fn typed(operators: Operators, onnx: &Onnx, shape: [usize; 4], output: &str) -> Result<TypedModel> {
    check_size(&shape, "the input")?;
    ensure!(
        onnx.graph.node.iter().any(|node| node.output.iter().any(|name| name == output)),
        "the model has no tensor named {output:?}"
    );
    let model = contain(|| {
        let (graph, fused) = match operators {
            Operators::Fused => fuse::fuse(&onnx.graph, output),
            Operators::Stock => (graph::needed_for(output, &onnx.graph, &onnx.graph.node, &[]), Vec::new()),
        };
        let proto = ModelProto { graph: Some(graph), ..onnx.header.clone() };
        // PyTorch states shapes with a symbolic batch that tract cannot unify with a concrete one.
        let loader = tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
        let mut model = loader.with_ignore_output_types(true).model_for_proto_model(&proto)?;
        drop(proto);
        for (name, kernel) in fused {
            model.node_by_name_mut(name)?.op = expand(kernel);
        }
        if let Some(missing) = model.nodes().iter().find_map(|node| node.op_as::<UnimplementedOp>()) {
            let name = missing.name();
            bail!("it has no operator {}", name.trim_start_matches("Unimplemented(").trim_end_matches(')'));
        }
        let datum = model.input_fact(0)?.datum_type.concretize().unwrap_or(DatumType::F32);
        model.with_input_fact(0, InferenceFact::dt_shape(datum, shape))?.into_typed()
    });
    let model = model.with_context(|| format!("tract cannot run this model on an input of {shape:?}"))?;
    for node in model.nodes() {
        node.outputs
            .iter()
            .filter_map(|output| output.fact.shape.as_concrete())
            .try_for_each(|s| check_size(s, &node.name))?;
    }
    Ok(model)
}

fn check_size(shape: &[usize], name: &str) -> Result<()> {
    let bytes = shape.iter().fold(4u64, |bytes, &n| bytes.saturating_mul(n as u64));
    ensure!(
        bytes <= limits::TENSOR_BYTES,
        "{name} would be {shape:?}, past the limit of {} MiB for one tensor: use a smaller size or tile",
        limits::TENSOR_BYTES >> 20
    );
    Ok(())
}
