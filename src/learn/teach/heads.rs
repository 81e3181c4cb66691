//! The detector's graph: a trunk's features, each measured against a bank of good ones, and the distances joined.

use anyhow::Result;

use super::{
    Backbone,
    bank::Bank,
    dinov2, efficientnet,
    weights::{self, Tensors},
};
use crate::{
    geometry::Size,
    model::{Attribute, Builder, Onnx},
    progress::Progress,
    scoring::{Bilinear, Plane},
};

const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];
/// A convolutional head's weights for the outermost ring of cells and the next. Zero padding makes their features noisy.
pub const BORDER: [f32; 2] = [0.7, 0.9];
/// What a transformer's head counts for beside a convolutional one. It pads nothing, so its border counts in full.
const TRANSFORMER_WEIGHT: f32 = 2.0;
/// The least distance, as a share of the usual one. Near zero, a square root would magnify rounding errors.
const FLOOR: f32 = 0.2;

/// A channels-first tensor of the graph, with a cell for each patch of the image.
#[derive(Clone)]
pub struct Features {
    pub tensor: String,
    pub channels: usize,
    pub grid: Size,
    /// How far they are whitened: 0.5 is fully.
    pub whitening: f64,
    pub from_transformer: bool,
}

impl Features {
    pub fn new(tensor: String, channels: usize, grid: Size) -> Self {
        Self { tensor, channels, grid, whitening: 0.5, from_transformer: false }
    }
}

/// The graph from an image up to what each head compares.
pub struct Trunk {
    graph: Builder,
    input: [usize; 4],
    /// The first has the finest grid. Any other has that one, or half of it.
    pub heads: Vec<Features>,
}

impl Trunk {
    pub fn build(backbone: Backbone, tile: Size, given: &[std::path::PathBuf], progress: &Progress) -> Result<Self> {
        let mut graph = Builder::default();
        let (mean, inverse) =
            (graph.floats(&[1, 3, 1, 1], &IMAGENET_MEAN), graph.floats(&[1, 3, 1, 1], &IMAGENET_STD.map(f32::recip)));
        let image = graph.op("Sub", &[Builder::INPUT, &mean]);
        let mut image = graph.op("Mul", &[&image, &inverse]);
        let grid = Size::new(tile.width / backbone.cell(), tile.height / backbone.cell());
        let (size, mut transformer_heads) = (Size::new(grid.width * 16, grid.height * 16), Vec::new());
        if backbone == Backbone::Accurate {
            let file = weights::DINOV2.fetch(given, progress)?;
            let blocks = dinov2::blocks(&mut graph, &Tensors::parse(&file)?, &image, grid)?;
            let sum =
                blocks[1..].iter().fold(blocks[0].tensor.clone(), |sum, block| graph.op("Add", &[&sum, &block.tensor]));
            transformer_heads =
                vec![blocks[1].clone(), blocks[2].clone(), blurred(&mut graph, Features { tensor: sum, ..blocks[0] })];
            // So that both trunks give the same grid.
            let sizes = graph.integers(&[1, 3, size.height.into(), size.width.into()]);
            image = graph.op_with("Resize", &[&image, "", "", &sizes], &[("mode", Attribute::Text("linear"))]);
        }
        let file = weights::EFFICIENTNET.fetch(given, progress)?;
        let stages = efficientnet::stages(&mut graph, &Tensors::parse(&file)?, &image, size)?;
        let tensor = graph.op_with("Concat", &[&stages[0].tensor, &stages[1].tensor], &[("axis", Attribute::Int(1))]);
        let fine = Features::new(tensor, stages[0].channels + stages[1].channels, grid);
        let mut heads = vec![
            fine.clone(),
            blurred(&mut graph, fine),
            unit_length(&mut graph, Features { whitening: 0.375, ..stages[2].clone() }),
        ];
        heads.extend(transformer_heads.into_iter().map(|head| Features { from_transformer: true, ..head }));
        Ok(Self { graph, input: [1, 3, tile.height as usize, tile.width as usize], heads })
    }

    /// A model whose output is each head's patches in turn, a cell's channels together.
    pub fn for_teaching(&self) -> Onnx {
        let mut graph = self.graph.clone();
        let flatten = |head: &Features| {
            let by_cell = graph.transpose(&head.tensor, &[0, 2, 3, 1]);
            graph.reshape(&by_cell, &[-1])
        };
        let parts: Vec<String> = self.heads.iter().map(flatten).collect();
        let all = graph.op_with(
            "Concat",
            &parts.iter().map(String::as_str).collect::<Vec<_>>(),
            &[("axis", Attribute::Int(0))],
        );
        graph.finish(&self.input, &all, &[0])
    }

    /// The finished detector. `usual` is each head's mean distance on good parts that are not in its bank.
    pub fn into_detector(self, banks: &[Bank], usual: &[f32]) -> Onnx {
        let (mut graph, grid) = (self.graph, self.heads[0].grid);
        let shape = [1, 1, grid.height as usize, grid.width as usize];
        let over_channels = [("axes", Attribute::Ints(&[1]))];
        let mut total: Option<String> = None;
        for ((head, bank), &usual) in self.heads.iter().zip(banks).zip(usual) {
            let mut pointwise = |x: &str, (weights, bias): (Vec<f32>, Vec<f32>)| {
                graph.convolve("Conv", x, (&[bias.len(), head.channels, 1, 1], &weights), &bias, [1, 0, 1])
            };
            let white = pointwise(&head.tensor, bank.whitening_layer());
            let against = pointwise(&white, bank.distance_layer());
            let (nearest, length) = (
                graph.op_with("ReduceMin", &[&against], &over_channels),
                graph.op_with("ReduceSumSquare", &[&white], &over_channels),
            );
            let (squared, floor, share) = (
                graph.op("Add", &[&nearest, &length]),
                graph.scalar((FLOOR * usual).powi(2)),
                graph.scalar(usual.recip()),
            );
            let squared = graph.op("Max", &[&squared, &floor]);
            let distance = graph.op("Sqrt", &[&squared]);
            let distance = graph.op("Mul", &[&distance, &share]);
            let distance = if head.grid == grid { distance } else { graph.enlarge(&distance, 2.0) };
            let weights = graph.floats(&shape, &cell_weights(head, &self.heads));
            let distance = graph.op("Mul", &[&distance, &weights]);
            total = Some(total.map_or(distance.clone(), |total| graph.op("Add", &[&total, &distance])));
        }
        graph.finish(&self.input, &total.unwrap_or_default(), &shape)
    }

    /// What the detector's graph makes of the heads' distances, given one head after another. Cross-validation needs
    /// it outside the graph, whose banks hold every image.
    pub fn join(&self, mut distances: &[f32], usual: &[f32]) -> Plane {
        let grid = self.heads[0].grid;
        let (mut total, mut enlarged) = (vec![0.0; grid.area()], Plane::default());
        for (head, usual) in self.heads.iter().zip(usual) {
            let own = distances.split_off(..head.grid.area()).unwrap_or_default();
            let scaled: Vec<f32> = own.iter().map(|distance| (distance / usual).max(FLOOR)).collect();
            Bilinear::default().resize(&scaled, head.grid, grid, &mut enlarged);
            for ((total, value), weight) in total.iter_mut().zip(&enlarged.values).zip(cell_weights(head, &self.heads))
            {
                *total += value * weight;
            }
        }
        Plane { size: grid, values: total }
    }
}

/// The share of each cell of the map that comes from `head`, one of `heads`.
fn cell_weights(head: &Features, heads: &[Features]) -> Vec<f32> {
    let weight = |head: &Features| if head.from_transformer { TRANSFORMER_WEIGHT } else { 1.0 };
    let share = weight(head) / heads.iter().map(weight).sum::<f32>();
    let border: &[f32] = if head.from_transformer { &[] } else { &BORDER };
    let (width, height) = heads[0].grid.dims();
    let ring = |at: usize| (at % width).min(width - 1 - at % width).min(at / width).min(height - 1 - at / width);
    (0..width * height).map(|at| border.get(ring(at)).unwrap_or(&1.0) * share).collect()
}

/// Smoothed by [1 2 1] / 4 each way with the edge repeated, which is two 2x2 means. It suits rough surfaces.
fn blurred(graph: &mut Builder, features: Features) -> Features {
    let mean = |x: String, pad: i64| {
        graph.op_with(
            "AveragePool",
            &[&x],
            &[("kernel_shape", Attribute::Ints(&[2, 2])), ("pads", Attribute::Ints(&[pad; 4]))],
        )
    };
    Features { tensor: [1, 0].into_iter().fold(features.tensor, mean), ..features }
}

fn unit_length(graph: &mut Builder, features: Features) -> Features {
    let (squares, tiny) = (
        graph.op_with("ReduceSumSquare", &[&features.tensor], &[("axes", Attribute::Ints(&[1]))]),
        graph.scalar(1e-12),
    );
    let squares = graph.op("Add", &[&squares, &tiny]);
    let length = graph.op("Sqrt", &[&squares]);
    Features { tensor: graph.op("Div", &[&features.tensor, &length]), ..features }
}
