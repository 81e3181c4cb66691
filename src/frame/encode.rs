//! Pictures to files.

use anyhow::{Context, Result};
use image::{
    RgbImage,
    codecs::png::{CompressionType, FilterType, PngEncoder},
};

use super::Picture;

pub fn to_jpeg(picture: &RgbImage, quality: u8) -> Result<Vec<u8>> {
    let side = |n: u32| u16::try_from(n).context("the picture is too large for a JPEG");
    let mut bytes = Vec::new();
    let encoder = jpeg_encoder::Encoder::new(&mut bytes, quality);
    encoder.encode(picture, side(picture.width())?, side(picture.height())?, jpeg_encoder::ColorType::Rgb)?;
    Ok(bytes)
}

pub fn to_png(picture: &Picture) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    picture.write_with_encoder(PngEncoder::new_with_quality(
        &mut bytes,
        CompressionType::Fast,
        FilterType::Adaptive,
    ))?;
    Ok(bytes)
}
