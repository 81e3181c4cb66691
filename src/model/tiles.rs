//! Covering a working image with a smaller model's tiles.

use anyhow::{Result, ensure};

use crate::{geometry::Size, limits, scoring::Bilinear};

/// Tiles in reading order. The last row and column are flush to the edge.
pub struct Tiling {
    size: Size,
    tile: Size,
    columns: Vec<Span>,
    rows: Vec<Span>,
}

/// A tile along one axis.
struct Span {
    start: usize,
    /// Its share of each pixel. The shares of all tiles add up to one.
    shares: Vec<f32>,
}

impl Tiling {
    pub fn new(size: Size, tile: Size, stride: Size, margin: u32) -> Result<Self> {
        ensure!(
            tile.pixels() > 0 && size.covers(tile),
            "the working size {size} is smaller than the model's input, {tile}"
        );
        let mut count = 1;
        for (length, side, step) in [(size.width, tile.width, stride.width), (size.height, tile.height, stride.height)]
        {
            let most = if side == length { u32::MAX } else { side.saturating_sub(margin.saturating_mul(2)) };
            ensure!((1..=most).contains(&step), "the stride {stride} would leave gaps between {tile} tiles");
            count *= u64::from((length - side).div_ceil(step)) + 1;
        }
        ensure!(
            count <= limits::TILES as u64,
            "{count} tiles are past the limit of {}: raise the stride",
            limits::TILES
        );
        let columns = spans(size.width as usize, tile.width as usize, stride.width as usize, margin as usize);
        let rows = spans(size.height as usize, tile.height as usize, stride.height as usize, margin as usize);
        Ok(Self { size, tile, columns, rows })
    }

    pub fn count(&self) -> usize {
        self.columns.len() * self.rows.len()
    }

    fn spans(&self, tile: usize) -> (&Span, &Span) {
        (&self.columns[tile % self.columns.len()], &self.rows[tile / self.columns.len()])
    }

    pub fn corner(&self, tile: usize) -> (usize, usize) {
        let (column, row) = self.spans(tile);
        (column.start, row.start)
    }

    /// Adds a tile's share of its row `y` to `plane`.
    pub fn add_row(&self, tile: usize, y: usize, values: impl Iterator<Item = f32>, plane: &mut [f32]) {
        let (column, row) = self.spans(tile);
        let target = &mut plane[(row.start + y) * self.size.width as usize + column.start..][..column.shares.len()];
        let row_share = row.shares[y];
        for ((total, share), value) in target.iter_mut().zip(&column.shares).zip(values) {
            *total += value * share * row_share;
        }
    }

    /// Adds a tile's share of its map, of any size, to `plane`.
    pub fn add_map(&self, tile: usize, map: &[f32], size: Size, bilinear: &mut Bilinear, plane: &mut [f32]) {
        bilinear.rows(map, size, self.tile, |y, row| self.add_row(tile, y, row.iter().copied(), plane));
    }
}

fn spans(length: usize, side: usize, step: usize, margin: usize) -> Vec<Span> {
    let last = length - side;
    let starts: Vec<usize> = (0..last).step_by(step).chain([last]).collect();
    let used = |start: usize| if start == 0 { 0 } else { margin }..if start == last { side } else { side - margin };
    let mut cover = vec![0.0f32; length];
    starts.iter().for_each(|&start| used(start).for_each(|i| cover[start + i] += 1.0));
    let share = |start: usize, i: usize| if used(start).contains(&i) { cover[start + i].recip() } else { 0.0 };
    starts.iter().map(|&start| Span { start, shares: (0..side).map(|i| share(start, i)).collect() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pixel_is_covered_exactly_once_in_all() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..300 {
            let tile = Size::new(rng.u32(5..20), rng.u32(5..20));
            let size = Size::new(tile.width + rng.u32(..30), tile.height + rng.u32(..30));
            let margin = rng.u32(..3);
            let stride = Size::new(rng.u32(1..=tile.width - 2 * margin), rng.u32(1..=tile.height - 2 * margin));
            let tiling = Tiling::new(size, tile, stride, margin).unwrap();
            let mut plane = vec![0.0; size.area()];
            (0..tiling.count())
                .for_each(|i| tiling.add_map(i, &[1.0], Size::square(1), &mut Bilinear::default(), &mut plane));
            assert!(plane.iter().all(|total| (total - 1.0).abs() < 1e-4), "{size} by {tile}, {stride} apart");
        }
        assert!(Tiling::new(Size::square(128), Size::square(64), Size::square(65), 0).is_err());
    }
}
