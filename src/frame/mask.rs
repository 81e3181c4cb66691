//! Black-and-white pictures: what to ignore, and where defects are.

use anyhow::Result;

use super::{Frame, Picture, file};
use crate::geometry::{Rect, Size};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask {
    pub size: Size,
    pub marked: Vec<bool>,
}

impl Mask {
    /// Marks whatever is over half as bright as the brightest pixel, so 0/1, 0/255 and any colour on black all work.
    /// Transparent pixels count as black.
    pub fn decode(frame: &Frame) -> Result<Self> {
        let size = frame.size()?;
        let picture = if frame.is_jpeg() {
            frame.picture()?
        } else {
            crate::cores::contain(|| file::decode_with_alpha(&frame.bytes))?
        };
        let marked = match picture {
            Picture::ImageLuma8(grey) => bright(&grey),
            other => {
                let brightness = |[r, g, b, alpha]: [u16; 4]| if alpha > u16::MAX / 2 { r.max(g).max(b) } else { 0 };
                bright(&other.into_rgba16().pixels().map(|pixel| brightness(pixel.0)).collect::<Vec<_>>())
            }
        };
        Ok(Self { size, marked })
    }

    /// White where marked, on black.
    pub fn to_png(&self) -> Result<Vec<u8>> {
        super::to_png(&super::picture_of(
            self.size,
            self.marked.iter().map(|&marked| 255 * u8::from(marked)).collect(),
        )?)
    }

    pub fn count(&self) -> usize {
        self.marked.iter().filter(|&&marked| marked).count()
    }

    /// The `region` of this mask at `size`, by the nearest pixel.
    pub fn sampled(&self, region: Rect, size: Size) -> Self {
        let nearest = |i: u32, start: u32, from: u32, to: u32| {
            (u64::from(start) + (2 * u64::from(i) + 1) * u64::from(from) / (2 * u64::from(to))) as usize
        };
        let columns: Vec<_> = (0..size.width).map(|x| nearest(x, region.x, region.width, size.width)).collect();
        let marked = (0..size.height).flat_map(|y| {
            let row = &self.marked[nearest(y, region.y, region.height, size.height) * self.size.width as usize..];
            columns.iter().map(|&x| row[x])
        });
        Self { size, marked: marked.collect() }
    }
}

fn bright<T: Copy + Ord + Into<u32>>(levels: &[T]) -> Vec<bool> {
    let half = levels.iter().copied().max().map_or(0, Into::into) / 2;
    levels.iter().map(|&level| level.into() > half).collect()
}
