//! Heat maps, on a scale tied to the threshold so that a good part looks calm.

use anyhow::Result;
use image::RgbImage;

use super::Inspection;
use crate::{
    frame::{Frame, Placement, to_jpeg},
    geometry::{Rect, Size},
    message::Region,
    scoring::{Bilinear, Plane},
};

/// Colour and opacity at shares of the threshold: clear well below it, amber at it, red past it.
const RAMP: [(f32, [f32; 4]); 5] = [
    (0.9, [60.0, 140.0, 255.0, 0.0]),
    (0.98, [60.0, 170.0, 255.0, 0.3]),
    (1.0, [255.0, 215.0, 0.0, 0.5]),
    (1.25, [255.0, 110.0, 0.0, 0.55]),
    (1.6, [225.0, 0.0, 30.0, 0.62]),
];
/// The stored value of a pixel at the threshold.
const UNIT: f32 = 128.0;

/// One inspection's map, small enough to keep and draw later.
#[derive(Clone, Debug)]
pub struct Heat {
    size: Size,
    levels: Vec<u8>,
    placement: Placement,
    regions: Vec<Region>,
}

impl Heat {
    pub(super) fn new(map: &Plane, hot: f32, inspection: &Inspection) -> Self {
        let gain = UNIT / hot.abs().max(f32::MIN_POSITIVE * UNIT);
        let levels = map.values.iter().map(|value| ((value - hot) * gain + UNIT) as u8).collect();
        Self {
            size: map.size,
            levels,
            placement: inspection.measurement.placement,
            regions: inspection.regions.clone(),
        }
    }

    /// `frame` under this heat map, with no side longer than `side`.
    pub fn to_jpeg(&self, frame: &Frame, side: u32) -> Result<Vec<u8>> {
        let mut picture = frame.preview(side)?;
        self.draw(&mut picture);
        to_jpeg(&picture, 85)
    }

    /// Draws on a picture of the whole frame, of any size.
    pub fn draw(&self, picture: &mut RgbImage) {
        let size = Size::new(picture.width(), picture.height());
        let area = self.placement.region.rescaled(self.placement.frame, size);
        let colours: [[f32; 4]; 256] = std::array::from_fn(|level| colour(level as f32 / UNIT));
        let levels: Vec<f32> = self.levels.iter().copied().map(f32::from).collect();
        Bilinear::default().rows(&levels, self.size, area.size(), |y, row| {
            for (x, &level) in (area.x..).zip(row).filter(|(_, level)| **level > RAMP[0].0 * UNIT) {
                let (pixel, colour) = (picture.get_pixel_mut(x, area.y + y as u32), colours[level as usize]);
                pixel
                    .0
                    .iter_mut()
                    .zip(colour)
                    .for_each(|(under, over)| *under = mix(f32::from(*under), over, colour[3]) as u8);
            }
        });
        let thickness = (size.width.max(size.height) / 400).max(1);
        if area.size() != size {
            outline(picture, area, thickness, [90, 200, 255]);
        }
        for &Region { x, y, width, height, .. } in &self.regions {
            let found = Rect { x, y, width, height }.rescaled(self.placement.frame, size);
            outline(picture, found, 2 * thickness, [0; 3]);
            outline(picture, found, thickness, [255; 3]);
        }
    }
}

fn mix(from: f32, to: f32, share: f32) -> f32 {
    from + (to - from) * share
}

fn colour(share: f32) -> [f32; 4] {
    let next = RAMP.iter().position(|stop| stop.0 > share).unwrap_or(RAMP.len() - 1).max(1);
    let ((start, from), (end, to)) = (RAMP[next - 1], RAMP[next]);
    std::array::from_fn(|i| mix(from[i], to[i], ((share - start) / (end - start)).clamp(0.0, 1.0)))
}

/// Draws around `rect`, so as not to hide a small flaw.
fn outline(picture: &mut RgbImage, rect: Rect, thickness: u32, colour: [u8; 3]) {
    let (left, right) = (rect.x.saturating_sub(thickness), (rect.x + rect.width + thickness).min(picture.width()));
    for y in rect.y.saturating_sub(thickness)..(rect.y + rect.height + thickness).min(picture.height()) {
        let gap = if (rect.y..rect.y + rect.height).contains(&y) { rect.width } else { 0 };
        (left..rect.x).chain(rect.x + gap..right).for_each(|x| picture.put_pixel(x, y, colour.into()));
    }
}
