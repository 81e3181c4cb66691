//! A conveyor of drawn parts: turned metal flanges with varied pose and light, some of them flawed.

use std::{f32::consts::TAU, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use image::{GrayImage, RgbImage};

use super::{Capture, Next, Pace, Settings, Source};
use crate::{
    frame::{Colour, Frame, PixelFormat, RawLayout},
    geometry::Size,
};

pub const SIZE: Size = Size::square(384);
/// The flange's radius, in half-widths of the picture.
const RADIUS: f32 = 0.8;
const FLAWED_SHARE: f32 = 0.25;
/// Seeds from here up are the conveyor's, and no data set's.
const CONVEYOR_SEEDS: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Scratch,
    Dent,
    Stain,
    Chip,
}

impl Flaw {
    pub const ALL: [Self; 4] = [Self::Scratch, Self::Dent, Self::Stain, Self::Chip];

    pub fn name(self) -> &'static str {
        match self {
            Self::Scratch => "scratch",
            Self::Dent => "dent",
            Self::Stain => "stain",
            Self::Chip => "chip",
        }
    }

    /// The flaw of the conveyor's part `number`, if it has one.
    pub fn on_conveyor(number: u64) -> Option<Self> {
        let mut rng = Rng::with_seed(!number);
        rng.choice(Self::ALL).filter(|_| rng.f32() < FLAWED_SHARE)
    }
}

/// Where a flaw is and what form it takes, in the part's own coordinates.
struct Mark {
    flaw: Flaw,
    centre: (f32, f32),
    /// Sine and cosine of its direction.
    direction: (f32, f32),
    size: f32,
    wobble: f32,
}

fn between(rng: &mut Rng, low: f32, high: f32) -> f32 {
    low + (high - low) * rng.f32()
}

/// From 0 to 1 as `distance` falls through zero, over about `softness`.
fn inside(distance: f32, softness: f32) -> f32 {
    (0.5 - distance / softness).clamp(0.0, 1.0)
}

fn blend(under: [f32; 3], over: [f32; 3], share: f32) -> [f32; 3] {
    std::array::from_fn(|i| under[i] + (over[i] - under[i]) * share)
}

impl Mark {
    fn new(flaw: Flaw, rng: &mut Rng) -> Self {
        let distance = if flaw == Flaw::Chip { RADIUS - 0.02 } else { between(rng, 0.38, 0.6) };
        let (sine, cosine) = between(rng, 0.0, TAU).sin_cos();
        let (direction, size, wobble) =
            (between(rng, 0.0, TAU).sin_cos(), between(rng, 0.07, 0.11), between(rng, 0.0, TAU));
        Self { flaw, centre: (distance * cosine, distance * sine), direction, size, wobble }
    }

    /// How much of the point the flaw covers, and its colour there.
    fn at(&self, (x, y): (f32, f32), metal: [f32; 3], belt: [f32; 3]) -> (f32, [f32; 3]) {
        let ((dx, dy), (sine, cosine)) = ((x - self.centre.0, y - self.centre.1), self.direction);
        if dx.abs().max(dy.abs()) > 2.2 * self.size {
            return (0.0, metal);
        }
        let (along, across, distance) = (dx * cosine + dy * sine, dy * cosine - dx * sine, dx.hypot(dy));
        let outline = |lobes: f32| self.size * (1.0 + 0.2 * (lobes * dy.atan2(dx) + self.wobble).sin());
        match self.flaw {
            Flaw::Scratch => {
                let off = (across - 0.5 * along * along * self.wobble.sin()).abs() - 0.009;
                (inside(off.max(along.abs() - 2.0 * self.size), 0.008), metal.map(|value| value * 0.35))
            }
            Flaw::Dent => {
                let slope = (dx + dy) / self.size * (1.25 - distance / self.size).max(0.0);
                (inside(distance - self.size, 0.02), metal.map(|value| value * (0.9 + 1.1 * slope)))
            }
            Flaw::Stain => {
                (inside(distance - outline(3.0), 0.025), [metal[0] * 0.66, metal[1] * 0.45, metal[2] * 0.25])
            }
            Flaw::Chip => (inside(distance - outline(5.0), 0.008), belt),
        }
    }
}

/// A part's picture, and the mask of its flaw.
pub fn draw(seed: u64, flaw: Option<Flaw>) -> (RgbImage, GrayImage) {
    let mut rng = Rng::with_seed(seed);
    let shift = (between(&mut rng, -0.05, 0.05), between(&mut rng, -0.05, 0.05));
    let (light, tilt) =
        (between(&mut rng, 0.92, 1.08), (between(&mut rng, -0.06, 0.06), between(&mut rng, -0.06, 0.06)));
    let (sine, cosine) = between(&mut rng, 0.0, TAU).sin_cos();
    let mark = flaw.map(|flaw| Mark::new(flaw, &mut rng));
    let mut mask = GrayImage::new(SIZE.width, SIZE.height);
    let picture = RgbImage::from_fn(SIZE.width, SIZE.height, |column, row| {
        let [u, v] = [column, row].map(|n| (2 * n + 1) as f32 / SIZE.width as f32 - 1.0);
        let (x, y) = (u - shift.0, v - shift.1);
        let radius = (x * x + y * y).sqrt().max(1e-3);
        let belt = [0.1, 0.15, 0.15].map(|value| value * (1.0 - 0.35 * inside(radius - RADIUS - 0.03, 0.1)));
        // Turning marks throw two soft spokes of light, and the bevels catch the lamp from one side.
        let sheen = ((x * cosine + y * sine) / radius).powi(2);
        let bevel = (inside(0.735 - radius, 0.02) - inside(radius - 0.28, 0.02)) * (x + y) / radius;
        let shade = 0.62 + 0.12 * sheen - 0.12 * bevel - 0.16 * inside((radius - 0.68).abs() - 0.012, 0.02);
        let metal = [shade, shade * 1.01, shade * 1.05];
        let solid = inside(radius - RADIUS, 0.012) * inside(0.2 - radius, 0.012);
        let (cover, flawed) = mark.as_ref().map_or((0.0, metal), |mark| mark.at((x, y), metal, belt));
        mask.put_pixel(column, row, [255 * u8::from(cover * solid > 0.5)].into());
        let exposure = 255.0 * light * (1.0 + tilt.0 * u + tilt.1 * v);
        let noisy = |value: f32| (value * exposure + 5.0 * (rng.f32() - rng.f32()) + 0.5) as u8;
        blend(belt, blend(metal, flawed, cover), solid).map(noisy).into()
    });
    (picture, mask)
}

/// Its part ids are the parts' numbers, from 1.
pub struct Conveyor {
    number: u64,
    last: u64,
    pace: Pace,
}

impl Conveyor {
    pub fn new(settings: &Settings) -> Self {
        Self { number: 0, last: settings.parts.unwrap_or(u64::MAX), pace: Pace::new(settings.fps.or(Some(5.0))) }
    }
}

impl Source for Conveyor {
    fn next(&mut self, timeout: Duration) -> Result<Next> {
        if self.number == self.last {
            return Ok(Next::End);
        }
        if !self.pace.wait(timeout) {
            return Ok(Next::NotYet);
        }
        self.number += 1;
        let bytes = draw(CONVEYOR_SEEDS + self.number, Flaw::on_conveyor(self.number)).0.into_raw();
        let layout = RawLayout {
            format: PixelFormat::Rgb,
            size: SIZE,
            stride: 3 * SIZE.width as usize,
            colour: Colour::default(),
        };
        Ok(Next::Frame(Capture {
            name: Some(self.number.to_string()),
            ..Capture::now(Ok(Frame { bytes, raw: Some(layout) }))
        }))
    }

    fn describe(&self) -> String {
        "the synthetic conveyor".into()
    }
}
