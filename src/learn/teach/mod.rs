//! Learning a product from good parts alone, with no gradients.
//!
//! A frozen trunk describes each patch of an image. Each head keeps a bank of good patches, and the map is how far
//! a patch is from the nearest. An entry remembers its image, so each good image can be scored as if unseen.

mod bank;
mod dinov2;
mod efficientnet;
mod heads;
mod views;
mod weights;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bank::{Bank, Patches};
use heads::{BORDER, Trunk};
use views::{Looker, Views};

use super::{Choices, GoodImages, Learned, SizeChoice, finish, good_images::listing};
use crate::{
    cores::{self, Crew},
    frame::Filter,
    geometry::Size,
    inspector::{self, Gauge},
    memory,
    model::{Kind, Wiring},
    progress::Progress,
    scoring::{Bilinear, Maps, Scorer, Scoring},
};

pub const LEAST_IMAGES: usize = 10;
/// The default working size has the area of a square with this many cells a side.
const CELLS: u32 = 24;
/// A working image of more cells than the square of this runs as tiles of this many a side.
const TILE_CELLS: u32 = 32;
const BANK: usize = 1024;
const SIGMA: f64 = 6.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backbone {
    /// EfficientNet-B0
    #[default]
    Fast,
    /// That and DINOv2 ViT-S/14: about ten times the work
    Accurate,
}

impl Backbone {
    /// The side of a cell, in working pixels.
    fn cell(self) -> u32 {
        if self == Self::Fast { 16 } else { dinov2::PATCH }
    }

    /// The bytes of patches that fit in memory beside its weights. A larger folder is taken in interleaved rounds.
    fn round_bytes(self) -> usize {
        if self == Self::Fast { 240 << 20 } else { 150 << 20 }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// The pretrained network that describes the image
    #[arg(long, default_value = "fast")]
    pub backbone: Backbone,
    /// The backbone's model.safetensors, on a box with no network; `accurate` takes two
    #[arg(long, value_name = "FILE")]
    pub weights: Vec<PathBuf>,
}

pub fn teach(good: &GoodImages, choices: &Choices, options: &Options, progress: &Progress) -> Result<Learned> {
    let count = good.images.len();
    ensure!(
        count >= LEAST_IMAGES,
        "teaching needs at least {LEAST_IMAGES} different good images, and there are {count}"
    );
    let cell = options.backbone.cell();
    let size =
        choices.size.unwrap_or(SizeChoice::Side(CELLS * cell)).shaped_like(choices.region(good).size(), 2 * cell);
    let prepare = choices.preparation(good, size, 3, Filter::Bilinear)?;
    let usual_area = Size::square(CELLS * cell).area() as f64;
    let defaults = Scoring { sigma: SIGMA, ..Scoring::default() };
    // Far above the default size, the usual share of the pixels would drown a small flaw.
    let top_fraction = defaults.top_fraction / (size.area() as f64 / usual_area).floor().max(1.0);
    let made_by = format!("teach --backbone {:?}", options.backbone).to_lowercase();
    let mut recipe = choices.draft(good, made_by, prepare, wiring(size, cell), Scoring { top_fraction, ..defaults })?;

    let calibration = &recipe.calibration;
    let ignored = inspector::ignored(recipe.mask.as_deref(), &calibration.prepare)?;
    let scorer = Scorer::new(&calibration.scoring, size, ignored)?;
    let trunk = Trunk::build(options.backbone, calibration.model.tile, &options.weights, progress)?;
    let views = Views::new(&trunk, calibration, scorer.ignored())?;
    memory::release_freed();
    let (banks, distances) = fit(good, &trunk, &views, options.backbone.round_bytes(), progress)?;

    let usual = views.mean_distances(&distances);
    let (mut maps, mut bilinear, mut scored) = (Maps::default(), Bilinear::default(), Vec::new());
    for (image, distances) in good.images.iter().zip(&distances) {
        maps.raw.reshape(size);
        maps.raw.values.fill(0.0);
        for (tile, distances) in distances.chunks_exact(distances.len() / views.tiling.count()).enumerate() {
            let map = trunk.join(distances, &usual);
            views.tiling.add_map(tile, &map.values, map.size, &mut bilinear, &mut maps.raw.values);
        }
        scored.push((image, scorer.score(&mut maps)));
    }
    drop(views);
    memory::release_freed();
    let detector = trunk.into_detector(&banks, &usual);
    let gauge = Gauge::with_model(&recipe, &detector)?;
    recipe.model = detector.to_bytes();
    recipe.provenance.fitted = listing(&good.images);
    finish(recipe, &gauge, &scored, good)
}

/// One tile up to a size, then tiles that overlap by the cells which their borders spoil.
fn wiring(size: Size, cell: u32) -> Wiring {
    let most = Size::square(TILE_CELLS * cell);
    let tile = if size.area() <= most.area() { size } else { size.min(most) };
    let margin = if tile == size { 0 } else { BORDER.len() as u32 * cell };
    let step = |side: u32, length: u32| if side == length { side } else { side - 2 * margin };
    Wiring {
        margin,
        ..Wiring::plain(Kind::Map, tile, Size::new(step(tile.width, size.width), step(tile.height, size.height)))
    }
}

/// The images to leave out of the banks when scoring one. Neighbouring files may show the same part.
fn neighbours(image: usize, count: usize) -> std::ops::RangeInclusive<u32> {
    let reach = (count / 10).min(4);
    image.saturating_sub(reach) as u32..=(image + reach) as u32
}

/// Fills the banks. Gives with them each image's distances when it is left out, by tile, head and cell.
fn fit(
    good: &GoodImages,
    trunk: &Trunk,
    views: &Views,
    round_bytes: usize,
    progress: &Progress,
) -> Result<(Vec<Bank>, Vec<Vec<f32>>)> {
    let (count, threads) = (good.images.len(), cores::available());
    let crew = Crew::new(threads)?;
    let per_image = |head: &heads::Features| 2 * views.tiling.count() * head.grid.area() * head.channels;
    let rounds = count.div_ceil((round_bytes / (4 * trunk.heads.iter().map(per_image).sum::<usize>())).max(1));
    let bank_size = BANK * views.tiling.count().isqrt().min(4);
    let room = |head: &heads::Features| {
        Vec::with_capacity(count.div_ceil(rounds) * per_image(head) + bank_size * head.channels)
    };
    let mut patches: Vec<Patches> =
        trunk.heads.iter().map(|head| Patches { values: room(head), images: Vec::new() }).collect();
    let mut banks = Vec::new();
    progress.begin("Teaching", 4 * count);
    for round in 0..rounds {
        for held in &mut patches {
            held.values.clear();
            held.images.clear();
        }
        let jobs = (round..count).step_by(rounds).flat_map(|image| views.of(image, &[false, true]));
        cores::for_each_in_order(
            jobs,
            threads,
            |looker: &mut Looker, view| Ok((view, views.look(looker, good, view)?)),
            |seen: Result<_>| {
                let (view, features) = seen?;
                views.append(view, &features, &mut patches);
                progress.advance(usize::from(view.tile == 0));
                Ok(())
            },
        )?;
        for (index, (head, held)) in trunk.heads.iter().zip(&mut patches).enumerate() {
            crew.run(|| {
                if round == 0 {
                    banks.push(Bank::new(held, head.channels, head.whitening, count)?);
                }
                banks[index].whiten(&mut held.values);
                banks[index].absorb(held, bank_size);
                if round + 1 == rounds {
                    banks[index].charge_tolls(held);
                }
                anyhow::Ok(())
            })?;
        }
        progress.advance(count / rounds);
    }

    let mut distances = vec![Vec::new(); count];
    let measure = |looker: &mut Looker, view: views::View| {
        // The last round's patches are still here, and white.
        let mut fresh = (view.image % rounds + 1 != rounds).then(|| views.look(looker, good, view)).transpose()?;
        let (mut rest, mut found) = (fresh.as_deref_mut(), Vec::new());
        for ((head, bank), held) in trunk.heads.iter().zip(&banks).zip(&patches) {
            let length = head.grid.area() * head.channels;
            let white: &[f32] = match rest.as_mut().and_then(|rest| rest.split_off_mut(..length)) {
                Some(own) => {
                    bank.whiten(own);
                    own
                }
                None => &held.values[view.image / rounds * per_image(head) + view.tile * length..][..length],
            };
            found.extend(bank.distances(white, &neighbours(view.image, count))?);
        }
        Ok((view, found))
    };
    cores::for_each_in_order(
        (0..count).flat_map(|image| views.of(image, &[false])),
        threads,
        measure,
        |measured: Result<_>| {
            let (view, found) = measured?;
            distances[view.image].extend(found);
            progress.advance(usize::from(view.tile == 0));
            Ok(())
        },
    )?;
    Ok((banks, distances))
}
