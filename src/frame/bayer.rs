//! Bilinear demosaicing.

/// Fills `rgb` from a mosaic of at least 2x2 whose first red sample is at `red` (column, row).
pub fn demosaic(mosaic: &[u8], stride: usize, (width, height): (usize, usize), red: (usize, usize), rgb: &mut [u8]) {
    // Reflecting without repeating the edge keeps each neighbour's colour.
    let before = |i: usize| if i == 0 { 1 } else { i - 1 };
    let after = |i: usize, length: usize| if i + 1 == length { i - 1 } else { i + 1 };
    crate::cores::split(&mut rgb[..3 * width * height], 3 * width, |y, pixels| {
        let rows = [before(y), y, after(y, height)].map(|y| &mosaic[y * stride..][..width]);
        let red_row = y % 2 == red.1;
        let first_is_green = (red.0 == 0) != red_row;
        let pixels = pixels.as_chunks_mut::<3>().0;
        let mut fill = |x: usize, columns: [usize; 3]| {
            let around = rows.map(|row| columns.map(|x| u16::from(row[x])));
            pixels[x] = interpolate(around, x.is_multiple_of(2) == first_is_green, red_row);
        };
        fill(0, [1, 0, 1]);
        (1..width - 1).for_each(|x| fill(x, [x - 1, x, x + 1]));
        fill(width - 1, [width - 2, width - 1, width - 2]);
    });
}

#[inline(always)]
fn interpolate([above, level, below]: [[u16; 3]; 3], green: bool, red_row: bool) -> [u8; 3] {
    let (beside, upright) = (level[0] + level[2], above[1] + below[1]);
    let [of_row, green, of_other_rows] = if green {
        [beside.div_ceil(2), level[1], upright.div_ceil(2)]
    } else {
        [level[1], (beside + upright + 2) / 4, (above[0] + above[2] + below[0] + below[2] + 2) / 4]
    };
    if red_row { [of_row, green, of_other_rows] } else { [of_other_rows, green, of_row] }.map(|value| value as u8)
}
