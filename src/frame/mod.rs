//! Pixels: frames as they arrive, and the one path from a frame to a model's working image.

mod bayer;
mod encode;
mod file;
mod mask;
mod prepare;
mod raw;
mod resize;

use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use encode::{to_jpeg, to_png};
/// A decoded picture: grey or RGB, of 8 or 16 bits.
pub use image::DynamicImage as Picture;
pub use mask::Mask;
pub use prepare::{Placement, Preparation, Preparer, WorkingImage};
pub use raw::{Colour, Matrix, PixelFormat, RawLayout};
pub use resize::{Filter, resize};

use crate::{
    cores, files,
    geometry::{Rect, Size},
    limits,
};

/// One image as a camera or a file gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub bytes: Vec<u8>,
    /// `None` for an image file format, which describes itself.
    pub raw: Option<RawLayout>,
}

/// The part of a frame that is wanted, and how far a JPEG may be reduced while it is decoded.
#[derive(Clone, Copy)]
struct Request {
    region: Rect,
    reduction: u32,
}

/// A picture that holds at least the requested region.
struct Decoded {
    picture: Picture,
    /// Where the region lies in `picture`.
    crop: Rect,
}

impl Frame {
    pub fn encoded(bytes: Vec<u8>) -> Self {
        Self { bytes, raw: None }
    }

    pub fn read(path: &Path) -> Result<Self> {
        files::read(path, limits::IMAGE_BYTES).map(Self::encoded)
    }

    pub fn is_jpeg(&self) -> bool {
        self.raw.is_none() && file::is_jpeg(&self.bytes)
    }

    /// The size when upright, from the header alone.
    pub fn size(&self) -> Result<Size> {
        let size = match &self.raw {
            Some(layout) => layout.size,
            None => cores::contain(|| file::size(&self.bytes))?,
        };
        ensure!(size.pixels() > 0, "the image has no pixels");
        ensure!(
            size.pixels() <= limits::IMAGE_PIXELS,
            "the image is {size}, past the limit of {} megapixels",
            limits::IMAGE_PIXELS / 1_000_000
        );
        Ok(size)
    }

    /// The whole picture at full resolution.
    pub fn picture(&self) -> Result<Picture> {
        let size = self.size()?;
        Ok(self.decode(size, Request { region: Rect::whole(size), reduction: 1 }, Vec::new())?.picture)
    }

    /// The whole picture for a person to look at, with no side longer than `side`.
    pub fn preview(&self, side: u32) -> Result<image::RgbImage> {
        let size = self.size()?;
        let target = size.within(side);
        let request = Request { region: Rect::whole(size), reduction: file::reduction(size, target, 8) };
        let Decoded { picture, crop } = self.decode(size, request, Vec::new())?;
        Ok(resize(&mut Default::default(), &picture, crop, target, Filter::Bilinear)?.into_rgb8())
    }

    /// A file that holds exactly this frame's pixels, and its extension.
    pub fn to_lossless_file(&self) -> Result<(Vec<u8>, &'static str)> {
        if self.raw.is_some() {
            return Ok((to_png(&self.picture()?)?, "png"));
        }
        let format = image::guess_format(&self.bytes).context("the frame is not an image")?;
        Ok((self.bytes.clone(), format.extensions_str()[0]))
    }

    /// `spare` lends its allocation to the picture.
    fn decode(&self, size: Size, request: Request, spare: Vec<u8>) -> Result<Decoded> {
        cores::contain(|| match &self.raw {
            Some(layout) => raw::decode(&self.bytes, layout, request.region, spare),
            None => {
                let picture = file::decode(&self.bytes, request.reduction, spare)?;
                Ok(Decoded { crop: request.region.rescaled(size, size_of(&picture)), picture })
            }
        })
    }
}

fn size_of(picture: &Picture) -> Size {
    Size::new(picture.width(), picture.height())
}

/// Wraps 8-bit samples, one or three a pixel.
fn picture_of(size: Size, samples: Vec<u8>) -> Result<Picture> {
    let picture = if samples.len() == size.area() {
        image::GrayImage::from_raw(size.width, size.height, samples).map(Picture::from)
    } else {
        image::RgbImage::from_raw(size.width, size.height, samples).map(Picture::from)
    };
    picture.context("the decoder gave too few pixels")
}
