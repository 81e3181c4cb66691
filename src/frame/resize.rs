//! The one antialiased resize.

use anyhow::{Context, Result};
use fast_image_resize::{
    FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer,
    images::{CroppedImage, Image, ImageRef},
};
use serde::{Deserialize, Serialize};

use super::Picture;
use crate::geometry::{Rect, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Filter {
    Bilinear,
    Bicubic,
    Lanczos3,
}

/// The `crop` of a picture at `size`. Pixels outside the crop play no part.
pub fn resize(resizer: &mut Resizer, picture: &Picture, crop: Rect, size: Size, filter: Filter) -> Result<Picture> {
    let mut resized = Picture::new(size.width, size.height, picture.color());
    let (kind, bytes): (_, &mut [u8]) = match &mut resized {
        Picture::ImageLuma8(samples) => (PixelType::U8, samples),
        Picture::ImageRgb8(samples) => (PixelType::U8x3, samples),
        Picture::ImageLuma16(samples) => (PixelType::U16, bytemuck::cast_slice_mut(samples)),
        Picture::ImageRgb16(samples) => (PixelType::U16x3, bytemuck::cast_slice_mut(samples)),
        _ => None.context("only grey and RGB pictures are resized")?,
    };
    let filter = match filter {
        Filter::Bilinear => FilterType::Bilinear,
        Filter::Bicubic => FilterType::CatmullRom,
        Filter::Lanczos3 => FilterType::Lanczos3,
    };
    let whole = ImageRef::new(picture.width(), picture.height(), picture.as_bytes(), kind)?;
    let source = CroppedImage::new(&whole, crop.x, crop.y, crop.width, crop.height)?;
    let mut target = Image::from_slice_u8(size.width, size.height, bytes, kind)?;
    resizer.resize(&source, &mut target, &ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter)))?;
    Ok(resized)
}
