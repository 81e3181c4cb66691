//! Bilinear demosaicing.

use std::hint::select_unpredictable;

use crate::simd::vectorised;

/// Fills `rgb` from a mosaic of at least 2x2 whose first red sample is at `red` (column, row).
pub fn demosaic(mosaic: &[u8], stride: usize, (width, height): (usize, usize), red: (usize, usize), rgb: &mut [u8]) {
    // Reflecting without repeating the edge keeps each neighbour's colour.
    let before = |i: usize| if i == 0 { 1 } else { i - 1 };
    let after = |i: usize, length: usize| if i + 1 == length { i - 1 } else { i + 1 };
    crate::cores::split(&mut rgb[..3 * width * height], 3 * width, |y, pixels| {
        let rows = [before(y), y, after(y, height)].map(|y| &mosaic[y * stride..][..width]);
        let (pixels, red_row) = (pixels.as_chunks_mut().0, y % 2 == red.1);
        let is_green = |x: usize| (x % 2 == red.0) != red_row;
        for x in [0, width - 1] {
            let around = rows.map(|row| [row[before(x)], row[x], row[after(x, width)]]);
            fill(around.each_ref().map(|row| &row[..]), is_green(x), red_row, &mut pixels[x..=x]);
        }
        vectorised!(_ => fill(rows, is_green(1), red_row, &mut pixels[1..width - 1]));
    });
}

/// Each of `rows` reaches a sample past each end of `pixels`. The loop has no branch, so that it is vectorised.
#[inline(always)]
fn fill([above, level, below]: [&[u8]; 3], first_is_green: bool, red_row: bool, pixels: &mut [[u8; 3]]) {
    let length = pixels.len() + 2;
    let (above, level, below) = (&above[..length], &level[..length], &below[..length]);
    for x in 0..length - 2 {
        let at = |row: &[u8], offset: usize| u16::from(row[x + offset]);
        let (own, beside, upright) = (at(level, 1), at(level, 0) + at(level, 2), at(above, 1) + at(below, 1));
        let corners = at(above, 0) + at(above, 2) + at(below, 0) + at(below, 2);
        let on_green = (x as u16).is_multiple_of(2) == first_is_green;
        let mean =
            |at_green: u16, elsewhere: u16| ((select_unpredictable(on_green, at_green, elsewhere) + 2) / 4) as u8;
        let (of_row, green, of_others) =
            (mean(2 * beside, 4 * own), mean(4 * own, beside + upright), mean(2 * upright, corners));
        pixels[x] = if red_row { [of_row, green, of_others] } else { [of_others, green, of_row] };
    }
}
