//! Pixel scores counted into bins, so that memory does not grow with the number of pixels.
//!
//! A bin is the floats that share their sign, exponent and first 15 bits of mantissa, which makes it 3 parts in
//! 100,000 wide at any scale. Only the exponents that occur take memory.

use super::Level;

const BIN_BITS: u32 = 15;
const BINS: usize = 1 << BIN_BITS;
const DROPPED_BITS: u32 = 23 - BIN_BITS;
/// Sign and exponent.
const PAGES: usize = 512;

/// Pages of bins, made when first used.
struct Pages<T>(Vec<Option<Box<[T]>>>);

impl<T: Copy + Default> Pages<T> {
    fn new() -> Self {
        Self(vec![None; PAGES])
    }

    #[inline(always)]
    fn bin(&mut self, key: usize) -> &mut T {
        &mut self.0[key / BINS].get_or_insert_with(|| vec![T::default(); BINS].into())[key % BINS]
    }

    fn get(&self, key: usize) -> T {
        self.0[key / BINS].as_ref().map_or(T::default(), |page| page[key % BINS])
    }

    fn keys(&self) -> impl Iterator<Item = usize> + '_ {
        (0..PAGES).filter(|&page| self.0[page].is_some()).flat_map(|page| page * BINS..(page + 1) * BINS)
    }
}

/// Rises with the value.
#[inline(always)]
fn key(value: f32) -> usize {
    // Adding zero turns -0 into 0.
    let bits = (value + 0.0).to_bits();
    ((bits ^ ((bits as i32 >> 31) as u32 | 1 << 31)) >> DROPPED_BITS) as usize
}

/// The least value in a bin.
fn floor_of(key: usize) -> f32 {
    let bits = (key as u32) << DROPPED_BITS;
    f32::from_bits(if bits >> 31 == 1 { bits ^ 1 << 31 } else { !bits })
}

pub struct Histogram {
    negatives: Pages<u64>,
    /// With the sum of one over their regions' sizes.
    positives: Pages<(u64, f64)>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { negatives: Pages::new(), positives: Pages::new() }
    }
}

impl Histogram {
    pub fn add_negatives(&mut self, values: &[f32]) {
        values.iter().for_each(|&value| *self.negatives.bin(key(value)) += 1);
    }

    /// Pixels of a defect region that has `size` of them in all.
    pub fn add_positives(&mut self, values: &[f32], size: usize) {
        let share = 1.0 / size as f64;
        for &value in values {
            let bin = self.positives.bin(key(value));
            *bin = (bin.0 + 1, bin.1 + share);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.negatives.keys().for_each(|key| *self.negatives.bin(key) += other.negatives.get(key));
        for key in other.positives.keys() {
            let (bin, more) = (self.positives.bin(key), other.positives.get(key));
            *bin = (bin.0 + more.0, bin.1 + more.1);
        }
    }

    /// The bins that hold anything, in falling order.
    pub fn levels(&self) -> impl Iterator<Item = Level> + Clone + '_ {
        let pages =
            (0..PAGES).rev().filter(|&page| self.negatives.0[page].is_some() || self.positives.0[page].is_some());
        let level = |key: usize| {
            let (positives, regions) = self.positives.get(key);
            Level { score: floor_of(key).into(), positives, negatives: self.negatives.get(key), regions }
        };
        pages
            .flat_map(|page| (page * BINS..(page + 1) * BINS).rev())
            .map(level)
            .filter(|level| level.positives + level.negatives > 0)
    }

    /// The most that binning can have moved the AUROC: pairs in one bin count as tied. Those at zero really are.
    pub fn auroc_error_bound(&self) -> f64 {
        let (mut tied, mut positives, mut negatives) = (0.0, 0.0, 0.0);
        for level in self.levels() {
            tied += if level.score == 0.0 { 0.0 } else { level.positives as f64 * level.negatives as f64 };
            (positives, negatives) = (positives + level.positives as f64, negatives + level.negatives as f64);
        }
        tied / (2.0 * positives * negatives)
    }
}
