//! One channel of floats, and its bilinear resize.

use crate::geometry::Size;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plane {
    pub size: Size,
    pub values: Vec<f32>,
}

impl Plane {
    pub fn reshape(&mut self, size: Size) {
        self.size = size;
        self.values.resize(size.area(), 0.0);
    }

    #[inline(always)]
    pub fn row(&self, y: usize) -> &[f32] {
        let width = self.size.width as usize;
        &self.values[y * width..][..width]
    }
}

/// The index that `i` reflects to in `0..length`, repeating the edge: `c b a | a b c`.
#[inline(always)]
pub fn mirror(i: isize, length: usize) -> usize {
    if (0..length as isize).contains(&i) {
        return i as usize;
    }
    let folded = i.rem_euclid(2 * length as isize) as usize;
    folded.min(2 * length - 1 - folded)
}

/// Fills the `radius` values at each end of `row` by mirroring what lies between them.
#[inline(always)]
pub fn mirror_ends(row: &mut [f32], radius: usize) {
    let width = row.len() - 2 * radius;
    for i in 0..radius {
        row[radius - 1 - i] = row[radius + mirror(-1 - i as isize, width)];
        row[radius + width + i] = row[radius + mirror((width + i) as isize, width)];
    }
}

/// Resizes a row at a time, with pixel centres at half-integers, so that a large result is never held whole.
#[derive(Default)]
pub struct Bilinear {
    sizes: (Size, Size),
    columns: Vec<Tap>,
    /// Two source rows at the target width, and which they are.
    widened: [(Option<usize>, Vec<f32>); 2],
    row: Vec<f32>,
}

/// The two source positions that a resized one lies between.
#[derive(Clone, Copy)]
pub struct Tap {
    low: usize,
    high: usize,
    weight: f32,
}

impl Tap {
    pub fn new(i: usize, from: usize, to: usize) -> Self {
        let at = ((i as f64 + 0.5) * from as f64 / to as f64 - 0.5).clamp(0.0, (from - 1) as f64);
        let (low, weight) = (at as usize, at.fract() as f32);
        Self { low, high: low + usize::from(weight > 0.0), weight }
    }

    pub fn shares(self) -> [(usize, f32); 2] {
        [(self.low, 1.0 - self.weight), (self.high, self.weight)]
    }
}

impl Bilinear {
    /// Calls `take` with the number and values of each row of `source` resized from `from` to `to`.
    pub fn rows(&mut self, source: &[f32], from: Size, to: Size, mut take: impl FnMut(usize, &[f32])) {
        let ((from_width, from_height), (width, height)) = (from.dims(), to.dims());
        if from == to {
            return source.chunks_exact(width).enumerate().for_each(|(y, row)| take(y, row));
        }
        if self.sizes != (from, to) {
            self.sizes = (from, to);
            self.columns = (0..width).map(|x| Tap::new(x, from_width, width)).collect();
        }
        self.widened.iter_mut().for_each(|(held, _)| *held = None);
        for y in 0..height {
            let tap = Tap::new(y, from_height, height);
            for wanted in [tap.low, tap.high] {
                let (held, values) = &mut self.widened[wanted % 2];
                if held.replace(wanted) != Some(wanted) {
                    let line = &source[wanted * from_width..][..from_width];
                    values.clear();
                    values.extend(self.columns.iter().map(|c| line[c.low] + (line[c.high] - line[c.low]) * c.weight));
                }
            }
            let (low, high) = (&self.widened[tap.low % 2].1, &self.widened[tap.high % 2].1);
            self.row.clear();
            self.row.extend(low.iter().zip(high).map(|(low, high)| low + (high - low) * tap.weight));
            take(y, &self.row);
        }
    }

    pub fn resize(&mut self, source: &[f32], from: Size, to: Size, target: &mut Plane) {
        target.size = to;
        target.values.clear();
        self.rows(source, from, to, |_, row| target.values.extend_from_slice(row));
    }
}
