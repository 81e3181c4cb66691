//! All of tract: reading ONNX, making it fast, and running it over a working image.

mod builder;
mod describe;
mod fuse;
mod graph;
mod kernels;
mod network;
mod onnx;
mod tiles;

use anyhow::{Result, ensure};
pub use builder::{Attribute, Builder};
pub use describe::{Input, Output};
pub use kernels::are_vectorised;
pub use network::{Network, Session};
pub use onnx::Onnx;
use serde::{Deserialize, Serialize};
pub use tiles::Tiling;

use crate::{
    frame::WorkingImage,
    geometry::Size,
    scoring::{Bilinear, Plane},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The model redraws its input as a good part would look
    #[value(alias = "autoencoder")]
    Reconstruction,
    /// The model gives an anomaly map
    #[value(alias = "anomaly-map")]
    Map,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Channels first, as PyTorch exports
    Nchw,
    /// Channels last, as Keras exports
    Nhwc,
}

impl Layout {
    pub fn shape(self, batch: usize, channels: usize, size: Size) -> [usize; 4] {
        let (width, height) = size.dims();
        match self {
            Self::Nchw => [batch, channels, height, width],
            Self::Nhwc => [batch, height, width, channels],
        }
    }

    /// How far apart channels, and neighbouring pixels, lie in a tile.
    fn steps(self, channels: usize, tile: Size) -> (usize, usize) {
        match self {
            Self::Nchw => (tile.area(), 1),
            Self::Nhwc => (1, channels),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum OutputRange {
    /// Scaled and normalised as the input is
    Input,
    /// From 0 to 1
    Unit,
}

/// How a model is fed and read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wiring {
    pub kind: Kind,
    /// The tensor to read, which need not be one of the graph's outputs.
    pub output: String,
    pub layout: Layout,
    pub tile: Size,
    pub stride: Size,
    /// Pixels discarded along a tile's edge where another tile covers them.
    pub margin: u32,
    /// The model gets `(value · scale - mean) / std` of each value in [0, 1].
    pub scale: f64,
    pub mean: [f64; 3],
    pub std: [f64; 3],
    pub output_range: OutputRange,
}

impl Wiring {
    /// A channels-first model that takes [0, 1] and gives [`Builder::OUTPUT`].
    pub fn plain(kind: Kind, tile: Size, stride: Size) -> Self {
        Self {
            kind,
            output: Builder::OUTPUT.into(),
            layout: Layout::Nchw,
            tile,
            stride,
            margin: 0,
            scale: 1.0,
            mean: [0.0; 3],
            std: [1.0; 3],
            output_range: OutputRange::Input,
        }
    }

    /// The factor and offset from a value in [0, 1] to the model's input.
    fn normalisation(&self, channel: usize) -> (f32, f32) {
        ((self.scale / self.std[channel]) as f32, (-self.mean[channel] / self.std[channel]) as f32)
    }

    /// Copies the tile at `corner` into `input`, as the model wants it.
    pub fn gather(&self, image: &WorkingImage, corner: (usize, usize), input: &mut [f32]) {
        let ((width, height), stride) = (self.tile.dims(), image.size.width as usize);
        let (channel_step, pixel_step) = self.layout.steps(image.channels(), self.tile);
        for (channel, plane) in image.values.chunks_exact(image.size.area()).enumerate() {
            let (factor, offset) = self.normalisation(channel);
            for y in 0..height {
                let source = &plane[(corner.1 + y) * stride + corner.0..][..width];
                let target = &mut input[channel * channel_step + y * width * pixel_step..];
                if pixel_step == 1 {
                    target.iter_mut().zip(source).for_each(|(to, from)| *to = from * factor + offset);
                } else {
                    target
                        .iter_mut()
                        .step_by(pixel_step)
                        .zip(source)
                        .for_each(|(to, from)| *to = from * factor + offset);
                }
            }
        }
    }
}

/// A model ready to run on working images of one size. Threads share it.
pub struct Model {
    wiring: Wiring,
    pub network: Network,
    tiling: Tiling,
    batch: usize,
    /// The size of one tile's output.
    output: Size,
}

/// What one thread reuses from frame to frame.
#[derive(Default)]
pub struct Runner {
    session: Session,
    bilinear: Bilinear,
    /// The model's answer at the working size: a reconstruction, or a map in one channel.
    pub answer: WorkingImage,
}

/// Tiles run together share the weights' trip through the cache, up to this many pixels.
const BATCH_PIXELS: usize = 48 << 10;

impl Model {
    pub fn load(onnx: &Onnx, wiring: &Wiring, size: Size, channels: usize) -> Result<Self> {
        let positive = |value: &f64| value.is_finite() && *value > 0.0;
        ensure!(positive(&wiring.scale) && wiring.std.iter().all(positive), "scale and std must be above 0");
        ensure!(wiring.mean.iter().all(|mean| mean.is_finite()), "mean must be finite");
        let tiling = Tiling::new(size, wiring.tile, wiring.stride, wiring.margin)?;
        let runs = tiling.count().div_ceil((BATCH_PIXELS / wiring.tile.area()).max(1));
        let batch = onnx.input()?.batch().unwrap_or(tiling.count().div_ceil(runs));
        let input = wiring.layout.shape(batch, channels, wiring.tile);
        let network = Network::load(onnx, input, &wiring.output)?;
        let shape = network.output_shape();
        let output = match wiring.kind {
            Kind::Reconstruction => (shape == input).then_some(wiring.tile),
            Kind::Map => describe::map_size(shape, batch),
        };
        let Some(output) = output else {
            let wanted = if wiring.kind == Kind::Map { "a one-channel map" } else { "a reconstruction" };
            anyhow::bail!(
                "the output {:?} has the shape {shape:?}, which is not {wanted} of the input {input:?}",
                wiring.output
            );
        };
        Ok(Self { wiring: wiring.clone(), network, tiling, batch, output })
    }

    pub fn kind(&self) -> Kind {
        self.wiring.kind
    }

    /// Runs every tile and averages the overlaps into `runner.answer`.
    pub fn run(&self, image: &WorkingImage, runner: &mut Runner) -> Result<()> {
        let Runner { session, bilinear, answer } = runner;
        let tile_length = self.wiring.tile.area() * image.channels();
        let channels = if self.kind() == Kind::Map { 1 } else { image.channels() };
        answer.reshape(image.size, channels);
        answer.values.fill(0.0);
        for first in (0..self.tiling.count()).step_by(self.batch) {
            let tiles = first..self.tiling.count().min(first + self.batch);
            let fill = |input: &mut [f32]| {
                for (tile, input) in tiles.clone().zip(input.chunks_exact_mut(tile_length)) {
                    self.wiring.gather(image, self.tiling.corner(tile), input);
                }
            };
            self.network.run(session, fill, |output| {
                for (tile, output) in tiles.clone().zip(output.chunks_exact(self.output.area() * channels)) {
                    match self.kind() {
                        Kind::Map => self.tiling.add_map(tile, output, self.output, bilinear, &mut answer.values),
                        Kind::Reconstruction => self.add_reconstruction(tile, output, answer),
                    }
                }
            })?;
        }
        Ok(())
    }

    fn add_reconstruction(&self, tile: usize, output: &[f32], answer: &mut WorkingImage) {
        let (width, height) = self.wiring.tile.dims();
        let (channel_step, pixel_step) = self.wiring.layout.steps(answer.channels(), self.wiring.tile);
        for (channel, plane) in answer.values.chunks_exact_mut(answer.size.area()).enumerate() {
            let (factor, offset) = match self.wiring.output_range {
                OutputRange::Input => self.wiring.normalisation(channel),
                OutputRange::Unit => (1.0, 0.0),
            };
            let inverse = factor.recip();
            for y in 0..height {
                let row = &output[channel * channel_step + y * width * pixel_step..];
                self.tiling.add_row(
                    tile,
                    y,
                    row.iter().step_by(pixel_step).map(|value| (value - offset) * inverse),
                    plane,
                );
            }
        }
    }
}

impl Runner {
    /// Hands a map over without copying it.
    pub fn swap_map(&mut self, map: &mut Plane) {
        map.size = self.answer.size;
        std::mem::swap(&mut map.values, &mut self.answer.values);
    }
}
