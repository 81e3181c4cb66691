//! Noisy grey parts, some with a red blot, and small models that find it.

use gonogo::{
    frame::{to_jpeg, to_png},
    model::{Attribute, Builder},
};
use image::{GrayImage, RgbImage};

use super::Scratch;

pub const SIZE: (u32, u32) = (128, 96);
/// Left, top and side of the blot.
pub const BLOT: (u32, u32, u32) = (80, 24, 12);

fn in_blot(x: u32, y: u32) -> bool {
    (BLOT.0..BLOT.0 + BLOT.2).contains(&x) && (BLOT.1..BLOT.1 + BLOT.2).contains(&y)
}

pub fn part(seed: u64, bad: bool) -> RgbImage {
    let mut rng = fastrand::Rng::with_seed(seed);
    RgbImage::from_fn(SIZE.0, SIZE.1, |x, y| {
        let colour = if bad && in_blot(x, y) { [230, 20, 20] } else { [60 + x as u8; 3] };
        colour.map(|value| value + rng.u8(..12)).into()
    })
}

pub fn png(seed: u64, bad: bool) -> Vec<u8> {
    to_png(&part(seed, bad).into()).unwrap()
}

pub fn jpeg(seed: u64, bad: bool) -> Vec<u8> {
    to_jpeg(&part(seed, bad), 90).unwrap()
}

/// `level` on the blot and as far around it as `margin`.
pub fn blot_mask(level: u8, margin: u32) -> GrayImage {
    let near = |x: u32, y: u32| {
        (BLOT.0 - margin..BLOT.0 + BLOT.2 + margin).contains(&x)
            && (BLOT.1 - margin..BLOT.1 + BLOT.2 + margin).contains(&y)
    };
    GrayImage::from_fn(SIZE.0, SIZE.1, |x, y| [level * u8::from(near(x, y))].into())
}

/// A map of how much redder than green each pixel is, passed through `finish`.
pub fn redness(shape: [usize; 4], finish: impl FnOnce(&mut Builder, String) -> String) -> Vec<u8> {
    let mut graph = Builder::default();
    let map = graph.convolve("Conv", Builder::INPUT, (&[1, 3, 1, 1], &[1.0, -1.0, 0.0]), &[0.1], [1, 0, 1]);
    let map = finish(&mut graph, map);
    graph.finish(&shape, &map, &[0, 1, 0, 0]).to_bytes()
}

/// An "autoencoder" that blurs. A dimension of 0 is left open.
pub fn blurrer(shape: [usize; 4], channels_last: bool) -> Vec<u8> {
    let mut graph = Builder::default();
    let x = if channels_last { graph.transpose(Builder::INPUT, &[0, 3, 1, 2]) } else { Builder::INPUT.into() };
    let x = graph.op_with(
        "AveragePool",
        &[&x],
        &[("kernel_shape", Attribute::Ints(&[7, 7])), ("pads", Attribute::Ints(&[3; 4]))],
    );
    let x = if channels_last { graph.transpose(&x, &[0, 2, 3, 1]) } else { x };
    graph.finish(&shape, &x, &shape).to_bytes()
}

impl Scratch {
    /// With 20 parts in `good/`, and `mixed/0.png` to `5.png`, of which the odd ones are bad.
    pub fn with_parts() -> Self {
        let scratch = Self::new();
        (0..20).for_each(|seed| scratch.write(&format!("good/{seed:02}.png"), png(seed, false)));
        (0..6).for_each(|n| scratch.write(&format!("mixed/{n}.png"), png(100 + n, n % 2 == 1)));
        scratch.write("redness.onnx", redness([1, 3, 48, 64], |_, map| map));
        scratch
    }

    /// With those, and a recipe `recipes/red` that tells them apart with room to spare.
    pub fn with_recipe() -> Self {
        let scratch = Self::with_parts();
        scratch.ok("import redness.onnx good --out recipes/red --threshold 0.3");
        scratch
    }
}
