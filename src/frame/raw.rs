//! Uncompressed camera frames.

use anyhow::{Context, Result, ensure};
use yuv::{YuvBiPlanarImage, YuvConversionMode, YuvRange, YuvStandardMatrix};

use super::{Decoded, bayer, picture_of};
use crate::geometry::{Rect, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PixelFormat {
    Yuyv,
    Uyvy,
    /// The chroma plane follows the luma plane, with the same stride.
    Nv12,
    Rgb,
    Bgr,
    Grey8,
    /// The low `bits` of little-endian 16-bit words.
    Grey16 {
        bits: u8,
    },
    /// 8-bit, by the column and row of the first red sample.
    Bayer {
        red: (usize, usize),
    },
}

/// The formats we read by their V4L2 codes, best first.
const FOURCCS: [(&str, PixelFormat); 15] = [
    ("YUYV", PixelFormat::Yuyv),
    ("UYVY", PixelFormat::Uyvy),
    ("NV12", PixelFormat::Nv12),
    ("NM12", PixelFormat::Nv12),
    ("RGB3", PixelFormat::Rgb),
    ("BGR3", PixelFormat::Bgr),
    ("RGGB", PixelFormat::Bayer { red: (0, 0) }),
    ("GRBG", PixelFormat::Bayer { red: (1, 0) }),
    ("GBRG", PixelFormat::Bayer { red: (0, 1) }),
    ("BA81", PixelFormat::Bayer { red: (1, 1) }),
    ("GREY", PixelFormat::Grey8),
    ("Y10", PixelFormat::Grey16 { bits: 10 }),
    ("Y12", PixelFormat::Grey16 { bits: 12 }),
    ("Y14", PixelFormat::Grey16 { bits: 14 }),
    ("Y16", PixelFormat::Grey16 { bits: 16 }),
];

impl PixelFormat {
    pub fn fourccs() -> impl Iterator<Item = &'static str> {
        FOURCCS.iter().map(|(code, _)| *code)
    }

    pub fn from_fourcc(code: &str) -> Option<Self> {
        FOURCCS.iter().find(|(known, _)| *known == code).map(|(_, format)| *format)
    }

    /// Bytes a pixel in the first plane.
    pub fn pixel_bytes(self) -> usize {
        match self {
            Self::Nv12 | Self::Grey8 | Self::Bayer { .. } => 1,
            Self::Yuyv | Self::Uyvy | Self::Grey16 { .. } => 2,
            Self::Rgb | Self::Bgr => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Matrix {
    #[default]
    Bt601,
    Bt709,
    Bt2020,
    Smpte240,
}

/// How samples encode colour, as the driver reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Colour {
    pub matrix: Matrix,
    /// Black is 16 and white 235, on an 8-bit scale.
    pub limited_range: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawLayout {
    pub format: PixelFormat,
    pub size: Size,
    /// Bytes from one row to the next, padding included.
    pub stride: usize,
    pub colour: Colour,
}

/// Converts only `region`, with the border that chroma pairs and the Bayer filter need.
pub(super) fn decode(bytes: &[u8], layout: &RawLayout, region: Rect, mut samples: Vec<u8>) -> Result<Decoded> {
    let RawLayout { format, size, stride, colour } = *layout;
    let (full_width, full_height) = size.dims();
    let pairs = matches!(format, PixelFormat::Yuyv | PixelFormat::Uyvy | PixelFormat::Nv12);
    let row_bytes = full_width.next_multiple_of(if pairs { 2 } else { 1 }) * format.pixel_bytes();
    let rows = full_height + if format == PixelFormat::Nv12 { full_height.div_ceil(2) } else { 0 };
    ensure!(size.covers(Size::square(2)), "a {size} frame is too small");
    ensure!(stride >= row_bytes, "rows of {stride} bytes cannot hold {} pixels", size.width);
    let needed = stride.saturating_mul(rows - 1).saturating_add(row_bytes);
    ensure!(bytes.len() >= needed, "the frame is cut off: {} of {needed} bytes", bytes.len());

    let (left, top) = (region.x.saturating_sub(1) & !1, region.y.saturating_sub(1) & !1);
    let end = |start: u32, length: u32, limit: u32| (start + length + 1).next_multiple_of(2).min(limit);
    let window =
        Size::new(end(region.x, region.width, size.width) - left, end(region.y, region.height, size.height) - top);
    let crop = Rect { x: region.x - left, y: region.y - top, ..region };
    let (width, height) = window.dims();
    let first = &bytes[top as usize * stride + left as usize * format.pixel_bytes()..];
    let lines = || first.chunks(stride).take(height).map(|row| &row[..width * format.pixel_bytes()]);

    if let PixelFormat::Grey16 { bits } = format {
        let top_value = f32::from(u16::MAX >> (16 - bits));
        let step = (top_value + 1.0) / 256.0;
        let (black, white) = if colour.limited_range { (16.0 * step, 235.0 * step) } else { (0.0, top_value) };
        let gain = 65535.0 / (white - black);
        let mut words = Vec::with_capacity(window.area());
        for line in lines() {
            let levels = line.as_chunks().0.iter().map(|&word| f32::from(u16::from_le_bytes(word)));
            words.extend(levels.map(|level| ((level - black) * gain + 0.5) as u16));
        }
        let grey = image::ImageBuffer::<image::Luma<u16>, _>::from_raw(window.width, window.height, words);
        return Ok(Decoded { picture: grey.context("the frame is cut off")?.into(), crop });
    }

    let channels = if format == PixelFormat::Grey8 { 1 } else { 3 };
    samples.resize(window.area() * channels, 0);
    match format {
        PixelFormat::Yuyv | PixelFormat::Uyvy | PixelFormat::Nv12 => {
            let chroma = bytes.get((full_height + top as usize / 2) * stride + left as usize..).unwrap_or(&[]);
            convert_yuv(first, chroma, layout, window, &mut samples)?;
        }
        PixelFormat::Bayer { red } => bayer::demosaic(first, stride, (width, height), red, &mut samples),
        _ => {
            for (line, row) in lines().zip(samples.chunks_exact_mut(width * channels)) {
                if format == PixelFormat::Bgr {
                    yuv::bgr_to_rgb(line, line.len() as u32, row, line.len() as u32, window.width, 1)?;
                } else {
                    row.copy_from_slice(line);
                }
            }
        }
    }
    if colour.limited_range && !pairs {
        for sample in &mut samples {
            *sample = ((u32::from(*sample).clamp(16, 235) - 16) * 255 / 219) as u8;
        }
    }
    Ok(Decoded { picture: picture_of(window, samples)?, crop })
}

/// Goes a row at a time: the library wants whole rows, and a window's last row stops short of the stride.
fn convert_yuv(luma: &[u8], chroma: &[u8], layout: &RawLayout, window: Size, rgb: &mut [u8]) -> Result<()> {
    let range = if layout.colour.limited_range { YuvRange::Limited } else { YuvRange::Full };
    let matrix = match layout.colour.matrix {
        Matrix::Bt601 => YuvStandardMatrix::Bt601,
        Matrix::Bt709 => YuvStandardMatrix::Bt709,
        Matrix::Bt2020 => YuvStandardMatrix::Bt2020,
        Matrix::Smpte240 => YuvStandardMatrix::Smpte240,
    };
    let (width, even) = (window.width, window.width.next_multiple_of(2));
    let (mut lumas, mut chromas) = (vec![0; even as usize], vec![0; even as usize]);
    for (y, row) in rgb.chunks_exact_mut(3 * width as usize).enumerate() {
        let line = &luma[y * layout.stride..];
        let (y_plane, uv_plane) = if layout.format == PixelFormat::Nv12 {
            (line, &chroma[y / 2 * layout.stride..][..even as usize])
        } else {
            // The library's own packed conversion has 6-bit coefficients, and differs from one CPU to another.
            let (first, second) = if layout.format == PixelFormat::Yuyv {
                (&mut lumas, &mut chromas)
            } else {
                (&mut chromas, &mut lumas)
            };
            first
                .iter_mut()
                .zip(second)
                .zip(line.as_chunks().0)
                .for_each(|((first, second), &pair)| [*first, *second] = pair);
            (&lumas[..], &chromas[..])
        };
        let planes = YuvBiPlanarImage {
            y_plane: &y_plane[..width as usize],
            y_stride: width,
            uv_plane,
            uv_stride: even,
            width,
            height: 1,
        };
        yuv::yuv_nv12_to_rgb(&planes, row, 3 * width, range, matrix, YuvConversionMode::Balanced)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(code: &str, size: Size, padding: usize, limited_range: bool) -> RawLayout {
        let format = PixelFormat::from_fourcc(code).unwrap();
        let stride = size.width.next_multiple_of(2) as usize * format.pixel_bytes() + padding;
        RawLayout { format, size, stride, colour: Colour { limited_range, ..Colour::default() } }
    }

    fn pixels(bytes: &[u8], layout: &RawLayout, region: Rect) -> image::RgbImage {
        let Decoded { picture, crop } = decode(bytes, layout, region, Vec::new()).unwrap();
        picture.crop_imm(crop.x, crop.y, crop.width, crop.height).into_rgb8()
    }

    #[test]
    fn each_format_gives_a_known_colour() {
        let (orange, grey) = ([200, 100, 50], [128; 3]);
        let cases: [(_, _, [&[u8]; 3], [u8; 3]); _] = [
            ("YUYV", true, [&[123, 91, 123, 175]; 3], orange),
            ("YUYV", false, [&[124, 86, 124, 182]; 3], orange),
            ("UYVY", true, [&[91, 123, 175, 123]; 3], orange),
            ("NV12", true, [&[123, 123], &[123, 123], &[91, 175]], orange),
            ("RGB3", false, [&[200, 100, 50, 200, 100, 50]; 3], orange),
            ("BGR3", false, [&[50, 100, 200, 50, 100, 200]; 3], orange),
            ("RGGB", false, [&[200, 100], &[100, 50], &[]], orange),
            ("GRBG", false, [&[100, 200], &[50, 100], &[]], orange),
            ("GBRG", false, [&[100, 50], &[200, 100], &[]], orange),
            ("BA81", false, [&[50, 100], &[100, 200], &[]], orange),
            ("GREY", true, [&[126, 126]; 3], grey),
            ("Y10", false, [&[0, 2, 0, 2]; 3], grey),
            ("Y16", false, [&[0, 128, 0, 128]; 3], grey),
        ];
        for (code, limited, rows, expected) in cases {
            let bytes: Vec<u8> = rows.iter().flat_map(|row| [row, &[255; 5][..]].concat()).collect();
            for pixel in pixels(&bytes, &layout(code, Size::square(2), 5, limited), Rect::from([0, 0, 2, 2])).pixels() {
                assert!(pixel.0.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 2), "{code}: {pixel:?}");
            }
        }
    }

    #[test]
    fn a_region_equals_that_part_of_the_whole_and_a_short_frame_is_refused() {
        let mut rng = fastrand::Rng::with_seed(2);
        for code in PixelFormat::fourccs().flat_map(|code| [code; 20]) {
            let size = Size::new(rng.u32(2..150), rng.u32(2..12));
            let layout = layout(code, size, rng.usize(..9), rng.bool());
            let bytes: Vec<u8> = (0..layout.stride * 2 * size.height as usize).map(|_| rng.u8(..)).collect();
            let (x, y) = (rng.u32(..size.width), rng.u32(..size.height));
            let region = Rect::from([x, y, rng.u32(1..=size.width - x), rng.u32(1..=size.height - y)]);
            let whole = pixels(&bytes, &layout, Rect::whole(size));
            let expected = image::imageops::crop_imm(&whole, x, y, region.width, region.height).to_image();
            let found = pixels(&bytes, &layout, region);
            // Vector and scalar tails of the colour conversion round differently.
            assert!(found.iter().zip(expected.iter()).all(|(a, b)| a.abs_diff(*b) <= 2), "{code} {size} {region}");
            assert!(decode(&bytes[..layout.stride * (size.height as usize - 1)], &layout, region, Vec::new()).is_err());
        }
    }
}
