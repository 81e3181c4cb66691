//! The one antialiased resize.

use anyhow::{Result, bail};
use fast_image_resize::{
    FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedCroppedImage, TypedImage, TypedImageRef},
    pixels::{U8, U8x3, U16, U16x3},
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
    let filter = match filter {
        Filter::Bilinear => FilterType::Bilinear,
        Filter::Bicubic => FilterType::CatmullRom,
        Filter::Lanczos3 => FilterType::Lanczos3,
    };
    let mut job = Job { resizer, picture, crop, size, filter };
    let mut resized = Picture::new(size.width, size.height, picture.color());
    match &mut resized {
        Picture::ImageLuma8(samples) => job.run::<U8>(samples),
        Picture::ImageRgb8(samples) => job.run::<U8x3>(samples),
        Picture::ImageLuma16(samples) => job.run::<U16>(bytemuck::cast_slice_mut(samples)),
        Picture::ImageRgb16(samples) => job.run::<U16x3>(bytemuck::cast_slice_mut(samples)),
        _ => bail!("only grey and RGB pictures are resized"),
    }?;
    Ok(resized)
}

struct Job<'a> {
    resizer: &'a mut Resizer,
    picture: &'a Picture,
    crop: Rect,
    size: Size,
    filter: FilterType,
}

impl Job<'_> {
    /// The library's untyped call would put the code for all its pixel types in the binary.
    fn run<P: PixelTrait>(&mut self, target: &mut [u8]) -> Result<()> {
        let Self { picture, crop, size, filter, .. } = *self;
        let whole = TypedImageRef::<P>::from_buffer(picture.width(), picture.height(), picture.as_bytes())?;
        let source = TypedCroppedImage::from_ref(&whole, crop.x, crop.y, crop.width, crop.height)?;
        let mut target = TypedImage::from_buffer(size.width, size.height, target)?;
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
        Ok(self.resizer.resize_typed(&source, &mut target, &options)?)
    }
}
