//! Training tiles, drawn at random from the working images.

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::Options;
use crate::{
    cores, frame::Preparer, geometry::Size, learn::GoodImage, model::Tiling, progress::Progress, recipe::Calibration,
};

/// The side of the squares that are blanked, and the share of them.
const PATCH: usize = 8;
const MASKED: usize = 4;
/// Tiles that a validation loss is measured on.
const CHECKED: usize = 32;
const LIMIT_BYTES: u64 = 4 << 30;

pub struct Tiles {
    /// Channels first, as bytes to save memory.
    images: Vec<Vec<u8>>,
    size: Size,
    side: usize,
    tiling: Tiling,
}

impl Tiles {
    pub fn load(images: &[GoodImage], calibration: &Calibration, progress: &Progress) -> Result<Self> {
        let (prepare, mut loaded) = (&calibration.prepare, Vec::new());
        let tiling = Tiling::new(prepare.size, calibration.model.tile, calibration.model.stride, 0)?;
        ensure!(
            3 * prepare.size.pixels() * images.len() as u64 <= LIMIT_BYTES,
            "{} images of {} are past the limit of {} GiB: lower --size",
            images.len(),
            prepare.size,
            LIMIT_BYTES >> 30
        );
        let load = |preparer: &mut Preparer, image: &GoodImage| {
            image
                .prepare(preparer, prepare)
                .map(|()| preparer.image.values.iter().map(|value| (value * 255.0).round() as u8).collect())
        };
        progress.begin("Loading", images.len());
        cores::for_each_in_order(images, cores::available(), load, |image| {
            progress.advance(1);
            image.map(|image| loaded.push(image))
        })?;
        Ok(Self { images: loaded, size: prepare.size, side: calibration.model.tile.width as usize, tiling })
    }

    /// The same few unmasked tiles each time, from all through `images`.
    pub fn sample(images: &[GoodImage], calibration: &Calibration, progress: &Progress) -> Result<Vec<f32>> {
        let spread: Vec<_> = images.iter().step_by(images.len().div_ceil(CHECKED).max(1)).cloned().collect();
        let (tiles, mut rng, mut values) = (Self::load(&spread, calibration, progress)?, Rng::with_seed(0), Vec::new());
        tiles
            .images
            .iter()
            .cycle()
            .take(CHECKED)
            .for_each(|image| tiles.cut(image, tiles.corner(false, &mut rng), 1.0, [false; 2], &mut values));
        Ok(values)
    }

    /// An epoch sees as many pixels as the images have.
    pub fn steps_per_epoch(&self, batch: usize) -> usize {
        (self.images.len() * self.size.area()).div_ceil(batch * self.side * self.side)
    }

    /// The corner of one of the tiles that inspection uses or, `shifted`, of any.
    fn corner(&self, shifted: bool, rng: &mut Rng) -> [usize; 2] {
        let ((width, height), side) = (self.size.dims(), self.side);
        if !shifted {
            return self.tiling.corner(rng.usize(..self.tiling.count())).into();
        }
        // Drawn from beyond the edge and clamped, since tiles flush with it are common at inspection.
        [width, height].map(|length| rng.usize(..=length - side + side / 2).saturating_sub(side / 4).min(length - side))
    }

    fn cut(&self, image: &[u8], [left, top]: [usize; 2], gain: f32, mirrored: [bool; 2], values: &mut Vec<f32>) {
        let ((width, height), side) = (self.size.dims(), self.side);
        let along = |i: usize, mirrored: bool| if mirrored { side - 1 - i } else { i };
        for (plane, y) in image.chunks_exact(width * height).flat_map(|plane| (0..side).map(move |y| (plane, y))) {
            let row = &plane[(top + along(y, mirrored[1])) * width + left..][..side];
            values.extend((0..side).map(|x| (f32::from(row[along(x, mirrored[0])]) * gain / 255.0).min(1.0)));
        }
    }

    /// Tiles with a quarter of their patches blanked, and the same tiles whole.
    pub fn batch(&self, count: usize, options: &Options, rng: &mut Rng) -> (Vec<f32>, Vec<f32>) {
        let (side, mut whole) = (self.side, Vec::new());
        for _ in 0..count {
            let (gain, mirrored) =
                (1.0 + options.augment * (2.0 * rng.f32() - 1.0), [(); 2].map(|()| options.flip && rng.bool()));
            self.cut(
                &self.images[rng.usize(..self.images.len())],
                self.corner(options.shift, rng),
                gain,
                mirrored,
                &mut whole,
            );
        }
        let (mut masked, across) = (whole.clone(), side / PATCH);
        for tile in masked.chunks_exact_mut(3 * side * side) {
            for patch in rng.choose_multiple(0..across * across, across * across / MASKED) {
                for (channel, y) in (0..3).flat_map(|channel| (0..PATCH).map(move |y| (channel, y))) {
                    tile[(channel * side + patch / across * PATCH + y) * side + patch % across * PATCH..][..PATCH]
                        .fill(0.0);
                }
            }
        }
        (masked, whole)
    }
}
