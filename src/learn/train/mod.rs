//! Training the masked autoencoder on the CPU.

mod loss;
mod network;
mod tiles;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use burn::{
    module::Module,
    optim::{AdamWConfig, GradientsAccumulator, GradientsParams},
    tensor::Device,
};
use fastrand::Rng;
use loss::Loss;
use network::{Autoencoder, HALVINGS, Statistics, tensor, values};
use rayon::prelude::*;
use tiles::Tiles;

use super::{Choices, GoodImage, GoodImages, Learned, SizeChoice, calibrate, good_images::listing};
use crate::{
    frame::Filter,
    geometry::Size,
    model::{Kind, Onnx, Wiring},
    progress::Progress,
    recipe::{Calibration, Losses},
    scoring::Scoring,
};

const SIDE: u32 = 128;
const BATCH: usize = 16;
/// A batch is worked on in this many parts at once, each with batch statistics of its own.
const SHARDS: usize = 2;
const DECAY: f32 = 1e-4;
/// A run is a few hundred steps, so Adam's usual 0.999 would never forget the large gradients of the first.
const BETA_2: f32 = 0.95;
/// The shares of a run in which the rate rises from zero, and falls to it again.
const WARM_UP: f64 = 0.05;
const COOL_DOWN: f64 = 0.7;
/// One good image in this many is held back for the threshold.
const HELD_BACK: usize = 5;
const LEAST_IMAGES: usize = 2 * HELD_BACK;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Training")]
pub struct Options {
    /// The side of the tiles that the network sees, a multiple of 16
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(16..=256))]
    pub tile: u32,
    /// Channels of the first layer; the deepest has eight times as many
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=128))]
    pub width: u32,
    /// Passes over the training images
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub epochs: u32,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 0.003)]
    pub rate: f64,
    /// The same seed and images give the same model
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Vary the brightness of the training tiles by up to this share
    #[arg(long, default_value_t = 0.0, value_name = "SHARE")]
    pub augment: f32,
    /// Cut the training tiles anywhere, for parts whose position varies [default: where inspection does]
    #[arg(long)]
    pub shift: bool,
    /// Also mirror the training tiles, for parts that may lie either way
    #[arg(long)]
    pub flip: bool,
    /// Defective parts whose loss is recorded for the report; it never affects the model
    #[arg(long, value_name = "DIR")]
    pub anomalous: Option<PathBuf>,
}

pub fn train(folder: &Path, choices: &Choices, options: &Options, progress: &Progress) -> Result<Learned> {
    ensure!(options.tile.is_multiple_of(1 << HALVINGS), "--tile is {}, and must be a multiple of 16", options.tile);
    ensure!((0.0..=0.5).contains(&options.augment), "--augment is {}, and must be from 0 to 0.5", options.augment);
    ensure!(options.rate > 0.0 && options.rate < 1.0, "--rate is {}, and must lie between 0 and 1", options.rate);
    let mut good = GoodImages::read(folder, progress)?;
    let count = good.images.len();
    ensure!(
        count >= LEAST_IMAGES,
        "training needs at least {LEAST_IMAGES} different good images, and {} has {count}",
        folder.display()
    );
    let size = choices.size.unwrap_or(SizeChoice::Side(SIDE)).shaped_like(choices.region(&good).size(), 1);
    let tile = Size::square(options.tile);
    ensure!(size.covers(tile), "the working size {size} is smaller than a {tile} tile: raise --size or lower --tile");
    let prepare = choices.preparation(&good, size, 3, Filter::Lanczos3)?;
    let wiring = Wiring::plain(Kind::Reconstruction, tile, Size::square(options.tile / 2));
    let mut recipe = choices.draft(&good, "train".into(), prepare, wiring, Scoring::default())?;

    let (held_back, fitted) = split(std::mem::take(&mut good.images));
    let anomalous = options.anomalous.as_deref().map(|folder| GoodImages::read(folder, progress)).transpose()?;
    let (model, losses) = fit(
        &recipe.calibration,
        [&fitted, &held_back, &anomalous.map(|a| a.images).unwrap_or_default()],
        options,
        progress,
    )?;
    recipe.model = model.to_bytes();
    (recipe.provenance.fitted, recipe.provenance.losses) = (listing(&fitted), losses);
    good.images = held_back;
    calibrate(recipe, &good, progress)
}

/// Holds back short runs from all through the folder: they cover its batches, and keep most shots of one part together.
fn split(images: Vec<GoodImage>) -> (Vec<GoodImage>, Vec<GoodImage>) {
    let run = (images.len() / 40).clamp(1, 4);
    let (held, fitted): (Vec<_>, Vec<_>) =
        images.into_iter().enumerate().partition(|(index, _)| index / run % HELD_BACK == HELD_BACK / 2);
    [held, fitted].map(|part| part.into_iter().map(|(_, image)| image).collect()).into()
}

fn fit(
    calibration: &Calibration,
    [fitted, good, anomalous]: [&[GoodImage]; 3],
    options: &Options,
    progress: &Progress,
) -> Result<(Onnx, Losses)> {
    let (side, mut rng) = (options.tile as usize, Rng::with_seed(options.seed));
    let training = Tiles::load(fitted, calibration, progress)?;
    let checks = [Tiles::sample(good, calibration, progress)?, Tiles::sample(anomalous, calibration, progress)?];
    let (plain, device) = (Device::flex(), Device::flex().autodiff());
    let loss = |device: &Device| Loss::new(side, &calibration.scoring, device);
    let mut statistics = Statistics::default();
    let mut network = Autoencoder::new(options.width as usize, &mut rng, &device);
    let mut optimiser = AdamWConfig::new().with_beta_2(BETA_2).with_weight_decay(DECAY).with_epsilon(1e-7).init();
    let (shape, steps) = ([BATCH / SHARDS, 3, side, side], training.steps_per_epoch(BATCH));
    let (mut losses, total) = (Losses::default(), options.epochs as usize * steps);
    progress.begin("Training", total);
    for epoch in 0..options.epochs as usize {
        let mut sum = 0.0;
        for step in 0..steps {
            let shards: Vec<_> = (0..SHARDS)
                .map(|_| (network.clone().fork(&device), training.batch(shape[0], options, &mut rng)))
                .collect();
            let learn = |(copy, (masked, target)): (Autoencoder, _)| {
                let (output, measured) = copy.forward(tensor(masked, shape, &device), None);
                let cost = loss(&device).of(output, tensor(target, shape, &device)) / SHARDS as f64;
                (GradientsParams::from_grads(cost.backward(), &copy), measured, values(cost)[0])
            };
            let mut gradients = GradientsAccumulator::new();
            for (gradient, measured, cost) in shards.into_par_iter().map(learn).collect::<Vec<_>>() {
                gradients.accumulate(&network, gradient);
                statistics.move_towards(measured);
                sum += f64::from(cost);
            }
            let done = ((epoch * steps + step) as f64 + 0.5) / total as f64;
            let rate = options.rate * (done / WARM_UP).min((1.0 - done) / COOL_DOWN).min(1.0);
            network = optimiser.step(rate, network, gradients.grads());
            progress.remark(format!("loss {:.4}", sum / (step + 1) as f64));
            progress.advance(1);
        }
        ensure!(sum.is_finite(), "training diverged in epoch {}: try another --seed", epoch + 1);
        losses.train.push(sum / steps as f64);
        let trained = network.valid();
        for (batch, series) in
            checks.iter().zip([&mut losses.val_good, &mut losses.val_anomalous]).filter(|(batch, _)| !batch.is_empty())
        {
            let tiles = tensor(batch.clone(), [batch.len() / (3 * side * side), 3, side, side], &plain);
            series.push(values(loss(&plain).of(trained.forward(tiles.clone(), Some(&statistics)).0, tiles))[0].into());
        }
    }
    Ok((network.valid().to_onnx(&statistics, side), losses))
}
