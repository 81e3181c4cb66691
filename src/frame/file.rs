//! Image file formats, told apart by their content.

use std::io::Cursor;

use anyhow::{Context, Result, anyhow, ensure};
use image::{ImageDecoder, ImageReader, metadata::Orientation};
use zune_jpeg::{
    JpegDecoder,
    errors::DecodeErrors,
    zune_core::{
        bytestream::ZCursor,
        colorspace::ColorSpace,
        options::{DecoderOptions, JpegScale},
    },
};

use super::{Picture, picture_of};
use crate::{geometry::Size, limits};

pub fn is_jpeg(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0xff, 0xd8])
}

/// The largest JPEG reduction, up to `most`, that leaves `region` no smaller than `needed`.
/// A half is never used: it decodes slower than the whole.
pub fn reduction(region: Size, needed: Size, most: u32) -> u32 {
    let leaves_enough = |by: u32| Size::new(region.width / by, region.height / by).covers(needed);
    [8, 4].into_iter().find(|&by| by <= most && leaves_enough(by)).unwrap_or(1)
}

pub fn size(bytes: &[u8]) -> Result<Size> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let (size, orientation) = if is_jpeg(bytes) {
        let decoder = open_jpeg(bytes)?;
        (jpeg_size(&decoder)?, jpeg_orientation(&decoder))
    } else {
        let mut decoder = open_other(bytes)?;
        let (width, height) = decoder.dimensions();
        (Size::new(width, height), decoder.orientation()?)
    };
    let sideways = matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
    Ok(if sideways { size.transposed() } else { size })
}

/// The upright picture. Alpha is dropped, as the training tools do.
pub fn decode(bytes: &[u8], reduction: u32, spare: Vec<u8>) -> Result<Picture> {
    let picture = if is_jpeg(bytes) { decode_jpeg(bytes, reduction, spare)? } else { decode_with_alpha(bytes)? };
    let colour = picture.color();
    Ok(match (colour.has_color(), colour.bytes_per_pixel() > colour.channel_count()) {
        (false, false) => picture.into_luma8().into(),
        (false, true) => picture.into_luma16().into(),
        (true, false) => picture.into_rgb8().into(),
        (true, true) => picture.into_rgb16().into(),
    })
}

/// The upright picture of any format but JPEG, as stored.
pub fn decode_with_alpha(bytes: &[u8]) -> Result<Picture> {
    let mut decoder = open_other(bytes)?;
    let orientation = decoder.orientation()?;
    let mut picture = Picture::from_decoder(decoder).context("the image is damaged or cut off")?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

fn open_other(bytes: &[u8]) -> Result<impl ImageDecoder> {
    ensure!(!bytes.is_empty(), "the file is empty");
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    ensure!(reader.format().is_some(), "it is not a PNG, JPEG, BMP, TIFF or WebP image");
    let mut allowed = image::Limits::default();
    allowed.max_alloc = Some(16 * limits::IMAGE_PIXELS);
    reader.limits(allowed);
    reader.into_decoder().context("the image cannot be decoded")
}

type Jpeg<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

fn open_jpeg(bytes: &[u8]) -> Result<Jpeg<'_>> {
    // Without strict mode, a cut-off scan is filled with grey.
    let options = DecoderOptions::default().set_strict_mode(true).set_max_width(1 << 16).set_max_height(1 << 16);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(damaged)?;
    Ok(decoder)
}

fn decode_jpeg(bytes: &[u8], reduction: u32, mut samples: Vec<u8>) -> Result<Picture> {
    let mut decoder = open_jpeg(bytes)?;
    let grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    let scale = match reduction {
        8 => Some(JpegScale::Eighth),
        4 => Some(JpegScale::Quarter),
        _ => None,
    };
    let output = if grey { ColorSpace::Luma } else { ColorSpace::RGB };
    decoder.set_options(decoder.options().jpeg_set_out_colorspace(output).jpeg_set_scale(scale));
    decoder.decode_headers().map_err(damaged)?;
    let size = jpeg_size(&decoder)?;
    samples.resize(size.area() * output.num_components(), 0);
    decoder.decode_into(&mut samples).map_err(damaged)?;
    let mut picture = picture_of(size, samples)?;
    picture.apply_orientation(jpeg_orientation(&decoder));
    Ok(picture)
}

fn jpeg_size(decoder: &Jpeg) -> Result<Size> {
    let (width, height) = decoder.output_dimensions().context("the JPEG does not state its size")?;
    Ok(Size::new(width as u32, height as u32))
}

fn jpeg_orientation(decoder: &Jpeg) -> Orientation {
    decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif)).unwrap_or(Orientation::NoTransforms)
}

fn damaged(error: DecodeErrors) -> anyhow::Error {
    anyhow!("the JPEG is damaged or cut off ({})", error.to_string().trim().trim_matches('"'))
}
