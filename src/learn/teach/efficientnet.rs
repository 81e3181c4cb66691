//! The first six stages of timm's EfficientNet-B0 as an ONNX graph, with batch norm folded in.

use anyhow::Result;

use super::{heads::Features, weights::Tensors};
use crate::{geometry::Size, model::Builder};

/// The stride of each stage's first block.
const STRIDES: [usize; 6] = [1, 2, 2, 2, 1, 2];
const EPSILON: f32 = 1e-5;

struct Trunk<'a> {
    graph: &'a mut Builder,
    weights: &'a Tensors<'a>,
}

/// The outputs of stages 3, 4 and 5 for a normalised image of `size`.
pub fn stages(graph: &mut Builder, weights: &Tensors, image: &str, size: Size) -> Result<Vec<Features>> {
    let mut trunk = Trunk { graph, weights };
    let stem = trunk.convolve(image, "conv_stem", Some("bn1"), 2)?;
    let (mut x, mut reduction, mut stages) = (trunk.silu(&stem), 2, Vec::new());
    for (stage, stride) in STRIDES.into_iter().enumerate() {
        let blocks = (0..)
            .map(|block| format!("blocks.{stage}.{block}"))
            .take_while(|name| weights.has(&format!("{name}.conv_dw.weight")));
        for (block, name) in blocks.enumerate() {
            let y = trunk.block(&x, &name, if block == 0 { stride } else { 1 })?;
            x = if block == 0 { y } else { trunk.graph.op("Add", &[&y, &x]) };
        }
        reduction *= stride as u32;
        if stage >= 3 {
            let channels = weights.values(&format!("blocks.{stage}.0.bn3.bias"))?.len();
            stages.push(Features::new(x.clone(), channels, Size::new(size.width / reduction, size.height / reduction)));
        }
    }
    Ok(stages)
}

impl Trunk<'_> {
    fn silu(&mut self, x: &str) -> String {
        let sigmoid = self.graph.op("Sigmoid", &[x]);
        self.graph.op("Mul", &[x, &sigmoid])
    }

    fn convolve(&mut self, x: &str, name: &str, norm: Option<&str>, stride: usize) -> Result<String> {
        let (shape, mut kernel) = self.weights.get(&format!("{name}.weight"))?;
        let mut bias = self.weights.values(&format!("{}.bias", norm.unwrap_or(name)))?;
        if let Some(norm) = norm {
            let [gain, mean, variance] =
                ["weight", "running_mean", "running_var"].map(|part| self.weights.values(&format!("{norm}.{part}")));
            let (gain, mean, variance) = (gain?, mean?, variance?);
            for (channel, filter) in kernel.chunks_exact_mut(shape[1..].iter().product()).enumerate() {
                let factor = gain[channel] / (variance[channel] + EPSILON).sqrt();
                filter.iter_mut().for_each(|weight| *weight *= factor);
                bias[channel] -= mean[channel] * factor;
            }
        }
        let group = if name.ends_with("conv_dw") { shape[0] } else { 1 };
        Ok(self.graph.convolve("Conv", x, (&shape, &kernel), &bias, [stride, shape[2] / 2, group]))
    }

    /// An inverted-residual block without its shortcut. The very first has no expansion.
    fn block(&mut self, x: &str, block: &str, stride: usize) -> Result<String> {
        let name = |part: &str| format!("{block}.{part}");
        let expands = self.weights.has(&name("conv_pwl.weight"));
        let (x, depthwise_norm, projection, projection_norm) = if expands {
            let wide = self.convolve(x, &name("conv_pw"), Some(&name("bn1")), 1)?;
            (self.silu(&wide), "bn2", "conv_pwl", "bn3")
        } else {
            (x.to_owned(), "bn1", "conv_pw", "bn2")
        };
        let x = self.convolve(&x, &name("conv_dw"), Some(&name(depthwise_norm)), stride)?;
        let x = self.silu(&x);
        let gate = self.graph.op("GlobalAveragePool", &[&x]);
        let gate = self.convolve(&gate, &name("se.conv_reduce"), None, 1)?;
        let gate = self.silu(&gate);
        let gate = self.convolve(&gate, &name("se.conv_expand"), None, 1)?;
        let gate = self.graph.op("Sigmoid", &[&gate]);
        let gated = self.graph.op("Mul", &[&x, &gate]);
        self.convolve(&gated, &name(projection), Some(&name(projection_norm)), 1)
    }
}
