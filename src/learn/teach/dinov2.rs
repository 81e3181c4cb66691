//! The first eight blocks of timm's DINOv2 ViT-S/14 as an ONNX graph.

use anyhow::Result;
use fast_image_resize::{
    FilterType, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedImage, TypedImageRef},
    pixels::F32,
};

use super::{heads::Features, weights::Tensors};
use crate::{
    geometry::Size,
    model::{Attribute, Builder},
};

pub const PATCH: u32 = 14;
const WIDTH: usize = 384;
const HEADS: usize = 6;
const TAKEN: [usize; 3] = [3, 5, 7];

/// A gain and an offset for each channel.
type Affine = [Vec<f32>; 2];

fn identity(channels: usize) -> Affine {
    [vec![1.0; channels], vec![0.0; channels]]
}

struct Transformer<'a> {
    graph: &'a mut Builder,
    weights: &'a Tensors<'a>,
    tokens: i64,
}

/// The normalised patch tokens after blocks 3, 5 and 7, for a normalised image of `grid` patches.
pub fn blocks(graph: &mut Builder, weights: &Tensors, image: &str, grid: Size) -> Result<Vec<Features>> {
    let (cells, width) = (grid.area() as i64, WIDTH as i64);
    let mut net = Transformer { graph, weights, tokens: cells + 1 };
    let ((shape, kernel), bias) = (weights.get("patch_embed.proj.weight")?, weights.values("patch_embed.proj.bias")?);
    let patches = net.graph.convolve("Conv", image, (&shape, &kernel), &bias, [PATCH as usize, 0, 1]);
    let patches = net.graph.transpose(&patches, &[0, 2, 3, 1]);
    let patches = net.graph.reshape(&patches, &[cells, width]);
    let class = net.graph.floats(&[1, WIDTH], &weights.values("cls_token")?);
    let x = net.graph.op_with("Concat", &[&class, &patches], &[("axis", Attribute::Int(0))]);
    let positions = net.graph.floats(&[grid.area() + 1, WIDTH], &positions(&weights.values("pos_embed")?, grid)?);
    let (mut x, mut taken) = (net.graph.op("Add", &[&x, &positions]), Vec::new());
    for block in 0..=TAKEN[2] {
        x = net.block(&x, &format!("blocks.{block}"))?;
        if TAKEN.contains(&block) {
            let (normalised, [start, end, axis]) =
                (net.normalise(&x, &net.affine("norm")?), [1, cells + 1, 0].map(|n| net.graph.integers(&[n])));
            let patches = net.graph.op("Slice", &[&normalised, &start, &end, &axis]);
            let patches = net.graph.reshape(&patches, &[1, grid.height.into(), grid.width.into(), width]);
            taken.push(Features::new(net.graph.transpose(&patches, &[0, 3, 1, 2]), WIDTH, grid));
        }
    }
    Ok(taken)
}

/// The class token's position, then the square of learned ones resized to `grid` as timm does.
fn positions(learned: &[f32], grid: Size) -> Result<Vec<f32>> {
    let side = (learned.len() / WIDTH - 1).isqrt() as u32;
    let mut resized = learned[..WIDTH].to_vec();
    resized.resize((grid.area() + 1) * WIDTH, 0.0);
    let (mut resizer, options) =
        (Resizer::new(), ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom)));
    for channel in 0..WIDTH {
        let plane: Vec<F32> = learned[WIDTH + channel..].iter().step_by(WIDTH).map(|&value| F32::new(value)).collect();
        let mut target = TypedImage::<F32>::new(grid.width, grid.height);
        resizer.resize_typed(&TypedImageRef::new(side, side, &plane)?, &mut target, &options)?;
        resized[WIDTH + channel..].iter_mut().step_by(WIDTH).zip(target.pixels()).for_each(|(to, from)| *to = from.0);
    }
    Ok(resized)
}

impl Transformer<'_> {
    /// A layer norm's gains and offsets.
    fn affine(&self, name: &str) -> Result<Affine> {
        Ok([self.weights.values(&format!("{name}.weight"))?, self.weights.values(&format!("{name}.bias"))?])
    }

    fn normalise(&mut self, x: &str, affine: &Affine) -> String {
        let [gain, offset] = affine.each_ref().map(|values| self.graph.floats(&[WIDTH], values));
        self.graph.op_with("LayerNormalization", &[x, &gain, &offset], &[("epsilon", Attribute::Float(1e-6))])
    }

    /// As many outputs of a linear layer as there are `factors`, from output `first` on, each times its factor.
    /// It takes in the `affine` step before it, which would cost a pass of its own.
    fn linear(
        &mut self,
        x: &str,
        [gains, offsets]: &Affine,
        name: &str,
        first: usize,
        factors: &[f32],
    ) -> Result<String> {
        let ((shape, weights), bias) =
            (self.weights.get(&format!("{name}.weight"))?, self.weights.values(&format!("{name}.bias"))?);
        let (inputs, outputs) = (shape[1], factors.len());
        let weight = |input: usize, output: usize| weights[(first + output) * inputs + input] * factors[output];
        let transposed: Vec<f32> =
            (0..inputs * outputs).map(|i| weight(i / outputs, i % outputs) * gains[i / outputs]).collect();
        let offset = |output: usize| (0..inputs).map(|input| weight(input, output) * offsets[input]).sum::<f32>();
        let bias: Vec<f32> =
            (0..outputs).map(|output| bias[first + output] * factors[output] + offset(output)).collect();
        let (weights, bias) =
            (self.graph.floats(&[inputs, outputs], &transposed), self.graph.floats(&[outputs], &bias));
        let product = self.graph.op("MatMul", &[x, &weights]);
        Ok(self.graph.op("Add", &[&product, &bias]))
    }

    fn attend(&mut self, x: &str, affine: &Affine, name: &str) -> Result<String> {
        let mut by_head = |third: usize, factor: f32, order: [i64; 3]| {
            let projected = self.linear(x, affine, name, third * WIDTH, &[factor; WIDTH])?;
            let split = self.graph.reshape(&projected, &[self.tokens, HEADS as i64, (WIDTH / HEADS) as i64]);
            anyhow::Ok(self.graph.transpose(&split, &order))
        };
        let queries = by_head(0, ((WIDTH / HEADS) as f32).sqrt().recip(), [1, 0, 2])?;
        let (keys, values) = (by_head(1, 1.0, [1, 2, 0])?, by_head(2, 1.0, [1, 0, 2])?);
        let affinities = self.graph.op("MatMul", &[&queries, &keys]);
        let shares = self.graph.op("Softmax", &[&affinities]);
        let mixed = self.graph.op("MatMul", &[&shares, &values]);
        let mixed = self.graph.transpose(&mixed, &[1, 0, 2]);
        Ok(self.graph.reshape(&mixed, &[self.tokens, WIDTH as i64]))
    }

    fn gelu(&mut self, x: &str) -> String {
        let [root_two, one, half] = [std::f32::consts::SQRT_2, 1.0, 0.5].map(|value| self.graph.scalar(value));
        let gate = self.graph.op("Div", &[x, &root_two]);
        let gate = self.graph.op("Erf", &[&gate]);
        let gate = self.graph.op("Add", &[&gate, &one]);
        let product = self.graph.op("Mul", &[x, &gate]);
        self.graph.op("Mul", &[&product, &half])
    }

    fn block(&mut self, x: &str, block: &str) -> Result<String> {
        let name = |part: &str| format!("{block}.{part}");
        let y = self.normalise(x, &identity(WIDTH));
        let y = self.attend(&y, &self.affine(&name("norm1"))?, &name("attn.qkv"))?;
        let y = self.linear(&y, &identity(WIDTH), &name("attn.proj"), 0, &self.weights.values(&name("ls1.gamma"))?)?;
        let x = self.graph.op("Add", &[x, &y]);
        let y = self.normalise(&x, &identity(WIDTH));
        let y = self.linear(&y, &self.affine(&name("norm2"))?, &name("mlp.fc1"), 0, &[1.0; 4 * WIDTH])?;
        let y = self.gelu(&y);
        let y =
            self.linear(&y, &identity(4 * WIDTH), &name("mlp.fc2"), 0, &self.weights.values(&name("ls2.gamma"))?)?;
        Ok(self.graph.op("Add", &[&x, &y]))
    }
}
