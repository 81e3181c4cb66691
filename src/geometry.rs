//! Sizes and rectangles in whole pixels.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Width and height. Stored as `[width, height]`, typed as `N` or `WxH`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "[u32; 2]", into = "[u32; 2]")]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    pub const fn new(width: u32, height: u32) -> Self {
        Self { width, height }
    }

    pub const fn square(side: u32) -> Self {
        Self::new(side, side)
    }

    /// The pixel count, safe to compute before any limit has been checked.
    pub fn pixels(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    /// The pixel count as a buffer length.
    pub fn area(self) -> usize {
        self.width as usize * self.height as usize
    }

    pub fn dims(self) -> (usize, usize) {
        (self.width as usize, self.height as usize)
    }

    pub fn aspect(self) -> f64 {
        f64::from(self.width) / f64::from(self.height)
    }

    pub fn covers(self, other: Size) -> bool {
        self.width >= other.width && self.height >= other.height
    }

    pub fn transposed(self) -> Self {
        Self::new(self.height, self.width)
    }

    pub fn min(self, other: Size) -> Self {
        Self::new(self.width.min(other.width), self.height.min(other.height))
    }

    /// This shape with about the area of a `side` square, each side a multiple of `step`.
    pub fn with_area_of(self, side: u32, step: u32) -> Self {
        let stretch = self.aspect().sqrt();
        let snap = |k: f64| ((f64::from(side) * k / f64::from(step)).round() as u32).max(1).saturating_mul(step);
        Self::new(snap(stretch), snap(1.0 / stretch))
    }

    /// This shape, shrunk if need be so that neither side exceeds `side`.
    pub fn within(self, side: u32) -> Self {
        let factor = (f64::from(side) / f64::from(self.width.max(self.height))).min(1.0);
        let scale = |n: u32| ((f64::from(n) * factor).round() as u32).max(1);
        Self::new(scale(self.width), scale(self.height))
    }
}

impl From<[u32; 2]> for Size {
    fn from([width, height]: [u32; 2]) -> Self {
        Self { width, height }
    }
}

impl From<Size> for [u32; 2] {
    fn from(size: Size) -> Self {
        [size.width, size.height]
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
        match (width.trim().parse(), height.trim().parse()) {
            (Ok(width @ 1..), Ok(height @ 1..)) => Ok(Self { width, height }),
            _ => Err("expected a number of pixels, as 256 or 640x480".into()),
        }
    }
}

/// A rectangle from the top left corner. Stored as `[x, y, width, height]`, typed as `X,Y,W,H`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u32; 4]", into = "[u32; 4]")]
pub struct Rect {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

impl Rect {
    pub fn whole(size: Size) -> Self {
        Self::from([0, 0, size.width, size.height])
    }

    pub fn size(self) -> Size {
        Size::new(self.width, self.height)
    }

    pub fn is_inside(self, size: Size) -> bool {
        let fits =
            |start: u32, length: u32, end: u32| length > 0 && start.checked_add(length).is_some_and(|n| n <= end);
        fits(self.x, self.width, size.width) && fits(self.y, self.height, size.height)
    }

    /// The same part of the picture after `from` is resized to `to`. Never empty.
    pub fn rescaled(self, from: Size, to: Size) -> Self {
        let span = |start: u32, length: u32, from: u32, to: u32| {
            let scale = |n: u32| ((u64::from(n) * u64::from(to) + u64::from(from / 2)) / u64::from(from)) as u32;
            let first = scale(start).min(to - 1);
            (first, scale(start + length).clamp(first + 1, to) - first)
        };
        let (x, width) = span(self.x, self.width, from.width, to.width);
        let (y, height) = span(self.y, self.height, from.height, to.height);
        Self { x, y, width, height }
    }
}

impl From<[u32; 4]> for Rect {
    fn from([x, y, width, height]: [u32; 4]) -> Self {
        Self { x, y, width, height }
    }
}

impl From<Rect> for [u32; 4] {
    fn from(rect: Rect) -> Self {
        [rect.x, rect.y, rect.width, rect.height]
    }
}

impl fmt::Display for Rect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},{}", self.x, self.y, self.width, self.height)
    }
}

impl FromStr for Rect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers: Result<Vec<u32>, _> = text.split(',').map(|n| n.trim().parse()).collect();
        match numbers.as_deref() {
            Ok(&[x, y, width @ (1..), height @ (1..)]) => Ok(Self { x, y, width, height }),
            _ => Err("expected X,Y,W,H in pixels, as 100,50,640,480".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rescaled_rectangle_stays_inside_and_survives_its_text_form() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let [from, to] = [(); 2].map(|()| Size::new(rng.u32(1..5000), rng.u32(1..50)));
            let (x, y) = (rng.u32(..from.width), rng.u32(..from.height));
            let rect = Rect::from([x, y, rng.u32(1..=from.width - x), rng.u32(1..=from.height - y)]);
            assert!(rect.rescaled(from, to).is_inside(to), "{rect} from {from} to {to}");
            assert_eq!(rect.rescaled(from, from), rect);
            assert_eq!(rect.to_string().parse(), Ok(rect));
            assert_eq!(from.to_string().parse(), Ok(from));
        }
    }

    #[test]
    fn empty_and_malformed_text_is_refused() {
        for text in ["", "0", "12x", "-3", "1x2x3", "99999999999"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        for text in ["1,2,3", "1,2,0,4", "1,2,3,4,5", "a,b,c,d"] {
            assert!(text.parse::<Rect>().is_err(), "{text}");
        }
    }
}
