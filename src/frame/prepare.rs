//! From a frame to the working image. Teaching, calibrating, replaying and the line all come through here.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Decoded, Filter, Frame, Picture, Request, file, resize};
use crate::{
    geometry::{Rect, Size},
    limits,
};

const ASPECT_TOLERANCE: f64 = 1.05;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preparation {
    /// The frame size that `roi` is measured in.
    pub frame: Size,
    /// The least and greatest width over height among the calibration images.
    pub aspect: [f64; 2],
    pub roi: Rect,
    /// The working size.
    pub size: Size,
    /// 1 for grey, 3 for RGB.
    pub channels: usize,
    pub filter: Filter,
    /// JPEGs are decoded at one part in this many, while that leaves the region at least the working size.
    pub jpeg_reduction: u32,
}

impl Preparation {
    /// The JPEG reduction for a new recipe. It leaves the resize filter half as many pixels again as it gives.
    pub fn reduction_for(roi: Size, size: Size) -> u32 {
        file::reduction(roi, Size::new(size.width.saturating_mul(3) / 2, size.height.saturating_mul(3) / 2), 8)
    }

    pub fn validate(&self) -> Result<()> {
        let Self { frame, roi, size, .. } = self;
        let least = Size::square(limits::WORKING_SIDE_MIN);
        ensure!(size.covers(least), "the working size {size} is below the least, {least}");
        ensure!(
            size.pixels() <= limits::WORKING_PIXELS,
            "the working size {size} is past the limit, the area of 4096x4096"
        );
        ensure!(roi.is_inside(*frame), "the region of interest {roi} does not lie inside the {frame} frame");
        ensure!(matches!(self.channels, 1 | 3), "channels is {}, and must be 1 or 3", self.channels);
        ensure!(
            matches!(self.jpeg_reduction, 1 | 4 | 8),
            "jpeg_reduction is {}, and must be 1, 4 or 8",
            self.jpeg_reduction
        );
        let [least, most] = self.aspect;
        ensure!(least > 0.0 && least <= most && most.is_finite(), "aspect must be [least, greatest], above 0");
        Ok(())
    }

    pub fn accepts_shape(&self, size: Size) -> bool {
        (self.aspect[0] / ASPECT_TOLERANCE..=self.aspect[1] * ASPECT_TOLERANCE).contains(&size.aspect())
    }

    /// Where the region of interest lies in a frame of `size`.
    pub fn place(&self, size: Size) -> Result<Placement> {
        ensure!(
            self.accepts_shape(size),
            "the image is {size}, but the recipe was calibrated on frames shaped like {}: another aspect ratio is never stretched",
            self.frame
        );
        Ok(Placement { frame: size, region: self.roi.rescaled(self.frame, size) })
    }
}

/// The part of a frame that the working image shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub frame: Size,
    pub region: Rect,
}

/// Values in [0, 1], one whole channel after another.
#[derive(Clone, Debug, Default)]
pub struct WorkingImage {
    pub size: Size,
    pub values: Vec<f32>,
}

impl WorkingImage {
    pub fn channels(&self) -> usize {
        self.values.len() / self.size.area().max(1)
    }

    pub fn reshape(&mut self, size: Size, channels: usize) {
        self.size = size;
        self.values.resize(size.area() * channels, 0.0);
    }

    pub fn to_rgb(&self) -> image::RgbImage {
        let (area, channels) = (self.size.area(), self.channels());
        image::RgbImage::from_fn(self.size.width, self.size.height, |x, y| {
            let at = (y * self.size.width + x) as usize;
            [0, 1, 2].map(|channel| (self.values[channel % channels * area + at] * 255.0).round() as u8).into()
        })
    }

    /// Makes `copy` this image shifted right and down, with its edges repeated, and brightened by `gain`.
    pub fn vary(&self, (right, down): (isize, isize), gain: f32, copy: &mut Self) {
        let (width, height) = self.size.dims();
        let source = |i: usize, shift: isize, length: usize| i.saturating_add_signed(-shift).min(length - 1);
        copy.reshape(self.size, self.channels());
        for (line, row) in copy.values.chunks_exact_mut(width).enumerate() {
            let from = &self.values[(line - line % height + source(line % height, down, height)) * width..][..width];
            row.iter_mut().enumerate().for_each(|(x, value)| *value = (from[source(x, right, width)] * gain).min(1.0));
        }
    }

    #[inline(always)]
    fn fill<T: Copy + Into<f32>>(&mut self, samples: &[T], white: f32) {
        let area = self.size.area();
        let unit = |sample: T| sample.into() / white;
        if samples.len() == area {
            for plane in self.values.chunks_exact_mut(area) {
                plane.iter_mut().zip(samples).for_each(|(value, &sample)| *value = unit(sample));
            }
        } else if self.values.len() == area {
            // BT.601 luma, as Pillow and OpenCV make grey.
            for (value, &[r, g, b]) in self.values.iter_mut().zip(samples.as_chunks().0) {
                *value = 0.299 * unit(r) + 0.587 * unit(g) + 0.114 * unit(b);
            }
        } else {
            let (red, rest) = self.values.split_at_mut(area);
            let (green, blue) = rest.split_at_mut(area);
            for (((red, green), blue), &[r, g, b]) in red.iter_mut().zip(green).zip(blue).zip(samples.as_chunks().0) {
                (*red, *green, *blue) = (unit(r), unit(g), unit(b));
            }
        }
    }
}

/// Buffers that one thread reuses from frame to frame.
#[derive(Default)]
pub struct Preparer {
    resizer: fast_image_resize::Resizer,
    spare: Vec<u8>,
    pub image: WorkingImage,
}

impl Preparer {
    /// Crops, resizes and scales `frame` into `self.image`.
    pub fn prepare(&mut self, frame: &Frame, how: &Preparation) -> Result<Placement> {
        let placement = how.place(frame.size()?)?;
        let reduction = file::reduction(placement.region.size(), how.size, how.jpeg_reduction);
        let request = Request { region: placement.region, reduction };
        let Decoded { picture, crop } = frame.decode(placement.frame, request, std::mem::take(&mut self.spare))?;
        self.image.reshape(how.size, how.channels);
        match resize(&mut self.resizer, &picture, crop, how.size, how.filter)? {
            Picture::ImageLuma16(samples) => self.image.fill(&samples, 65535.0),
            Picture::ImageRgb16(samples) => self.image.fill(&samples, 65535.0),
            bytes => crate::simd::vectorised!(_ => self.image.fill(bytes.as_bytes(), 255.0)),
        }
        self.spare = match picture {
            Picture::ImageLuma8(samples) => samples.into_raw(),
            Picture::ImageRgb8(samples) => samples.into_raw(),
            _ => Vec::new(),
        };
        Ok(placement)
    }
}
