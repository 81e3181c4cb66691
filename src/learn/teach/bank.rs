//! One head's memory of good patches: whitened, and chosen to cover them all as closely as a few can.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use nalgebra::DMatrix;
use ndarray::{Array1, Array2, ArrayView2, Axis};

use crate::cores;

/// Added to each variance, as a share of their mean, so that whitening does not blow noise up.
const RIDGE: f64 = 1e-3;
/// With few images whitening overfits, so the share is at least this over the square of their number.
const FEW_IMAGES_RIDGE: f64 = 10.0;
/// Rows in one thread's turn at a product.
const TURN: usize = 512;
/// The farthest patches, among which new entries are picked between two passes over them all.
const SHORTLIST: usize = 512;
/// The covariance is summed in this many parts, however many threads there are, so that it is repeatable.
const PARTS: usize = 8;
/// Patches sampled for each entry, to tell the common entries from the rare.
const SAMPLES: usize = 32;
/// An entry's toll for each e-fold in the patches that it serves, as a share of the squared radius that covers them.
const TOLL: f32 = 0.025;

/// Patches, one a row, with the image that each came from.
#[derive(Default)]
pub struct Patches {
    pub values: Vec<f32>,
    /// `None` for a patch that is ignored.
    pub images: Vec<Option<u32>>,
}

pub struct Bank {
    mean: Array1<f32>,
    /// Patches times this are white.
    projection: Array2<f32>,
    entries: Array2<f32>,
    images: Vec<u32>,
    /// Each entry's squared length, plus its toll.
    bias: Array1<f32>,
}

fn rows(values: &[f32], width: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((values.len() / width, width), values).expect("patches are whole rows")
}

fn squared_lengths(rows: ArrayView2<f32>) -> Array1<f32> {
    rows.outer_iter().map(|row| row.dot(&row)).collect()
}

/// For each row, the least of `bias - 2·row·entry` over the entries, plus its own squared length.
fn nearest(rows: ArrayView2<f32>, entries: ArrayView2<f32>, bias: &Array1<f32>) -> Array1<f32> {
    let mut least = Array1::from_elem(rows.nrows(), f32::INFINITY);
    for (products, &bias) in entries.dot(&rows.t()).outer_iter().zip(bias) {
        least.zip_mut_with(&products, |least, &product| *least = least.min(bias - 2.0 * product));
    }
    least + squared_lengths(rows)
}

impl Bank {
    /// An empty bank that whitens patches like these, from a folder of so many `images`: it divides each principal
    /// axis by its variance to the `power`.
    pub fn new(patches: &Patches, width: usize, power: f64, images: usize) -> Result<Self> {
        let kept: Vec<usize> = (0..patches.images.len()).filter(|&row| patches.images[row].is_some()).collect();
        ensure!(!kept.is_empty(), "the ignore mask leaves nothing to learn from");
        let all = rows(&patches.values, width);
        let mean = kept.iter().fold(Array1::<f64>::zeros(width), |sum, &row| sum + all.row(row).mapv(f64::from));
        let mean = mean.mapv(|sum| (sum / kept.len() as f64) as f32);
        let mut parts = vec![Array2::<f32>::zeros((0, 0)); PARTS];
        cores::split(&mut parts, 1, |part, sum| {
            let scatter = |turn: &[usize]| {
                let centred = all.select(Axis(0), turn) - &mean;
                centred.t().dot(&centred)
            };
            sum[0] = kept
                .chunks(TURN)
                .skip(part)
                .step_by(PARTS)
                .fold(Array2::zeros((width, width)), |sum, turn| sum + scatter(turn));
        });
        let covariance = DMatrix::from_fn(width, width, |i, j| {
            parts.iter().map(|part| f64::from(part[(i, j)])).sum::<f64>() / kept.len() as f64
        });
        let ridge = RIDGE.max(FEW_IMAGES_RIDGE / (images * images) as f64) * covariance.trace() / width as f64;
        ensure!(ridge > 0.0 && ridge.is_finite(), "the images are blank: there is nothing to learn from");
        let axes = covariance.symmetric_eigen();
        let factors = axes.eigenvalues.map(|variance| (variance.max(0.0) + ridge).powf(-power));
        let projection =
            Array2::from_shape_fn((width, width), |(i, j)| (axes.eigenvectors[(i, j)] * factors[j]) as f32);
        Ok(Self { mean, projection, entries: Array2::zeros((0, width)), images: Vec::new(), bias: Array1::zeros(0) })
    }

    /// Whitens patches in place.
    pub fn whiten(&self, values: &mut [f32]) {
        let width = self.mean.len();
        cores::split(values, TURN * width, |_, turn| {
            let white = (&rows(turn, width) - &self.mean).dot(&self.projection);
            turn.iter_mut().zip(&white).for_each(|(value, white)| *value = *white);
        });
    }

    /// Chooses `size` entries from those held and the whitened `patches`, each the farthest from those before it.
    pub fn absorb(&mut self, patches: &mut Patches, size: usize) {
        let (width, own) = (self.mean.len(), patches.images.len());
        patches.values.extend(&self.entries);
        patches.images.extend(self.images.iter().map(|&image| Some(image)));
        let all = rows(&patches.values, width);
        let mut distances: Vec<f32> =
            patches.images.iter().map(|image| image.map_or(f32::NEG_INFINITY, |_| f32::MAX)).collect();
        let mut chosen: Vec<usize> = Vec::new();
        while chosen.len() < size {
            let batch = pick(all, &mut distances, size - chosen.len());
            if batch.is_empty() {
                break;
            }
            let entries = all.select(Axis(0), &batch);
            let bias = squared_lengths(entries.view());
            cores::split(&mut distances, TURN, |turn, distances| {
                let found = nearest(
                    rows(&patches.values[turn * TURN * width..][..distances.len() * width], width),
                    entries.view(),
                    &bias,
                );
                distances.iter_mut().zip(found).for_each(|(distance, found)| *distance = distance.min(found));
            });
            chosen.extend(batch);
        }
        self.entries = all.select(Axis(0), &chosen);
        self.images = chosen.iter().filter_map(|&row| patches.images[row]).collect();
        self.bias = squared_lengths(self.entries.view());
        patches.values.truncate(own * width);
        patches.images.truncate(own);
    }

    /// Adds a toll to each entry's squared distances, the higher the more of the whitened `patches` it is nearest to.
    /// Unusual but good patches, such as an edge's, are served thinly and would otherwise drown a flaw on a plain surface.
    pub fn charge_tolls(&mut self, patches: &Patches) {
        let all = rows(&patches.values, self.mean.len());
        let kept = (0..all.nrows()).filter(|&row| patches.images[row].is_some());
        let sample = fastrand::Rng::with_seed(0).choose_multiple(kept, SAMPLES * self.images.len());
        let mut found = vec![(0, 0.0); sample.len()];
        cores::split(&mut found, TURN, |turn, found| {
            let turn = all.select(Axis(0), &sample[turn * TURN..][..found.len()]);
            for ((found, products), own) in
                found.iter_mut().zip(turn.dot(&self.entries.t()).outer_iter()).zip(turn.rows())
            {
                let length = own.dot(&own);
                let distances = products.iter().zip(&self.bias).map(|(product, bias)| bias - 2.0 * product + length);
                *found = distances.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
            }
        });
        let mut served = vec![0.0f32; self.images.len()];
        found.iter().for_each(|&(entry, _)| served[entry] += 1.0);
        found.sort_by(|a, b| a.1.total_cmp(&b.1));
        let cover = found.get(found.len() * 999 / 1000).map_or(0.0, |found| found.1.max(0.0));
        self.bias.iter_mut().zip(served).for_each(|(bias, served)| *bias += TOLL * cover * served.ln_1p());
    }

    /// Each whitened patch's distance to the nearest entry that is not from one of the `left_out` images.
    pub fn distances(&self, white: &[f32], left_out: &RangeInclusive<u32>) -> Result<Vec<f32>> {
        ensure!(
            self.images.iter().any(|image| !left_out.contains(image)),
            "a few neighbouring images differ so much that they crowd out all the others: look at those first"
        );
        let mut bias = self.bias.clone();
        bias.iter_mut()
            .zip(&self.images)
            .filter(|(_, image)| left_out.contains(image))
            .for_each(|(bias, _)| *bias = f32::INFINITY);
        let width = self.mean.len();
        Ok(white
            .chunks(TURN * width)
            .flat_map(|turn| nearest(rows(turn, width), self.entries.view(), &bias))
            .map(|d| d.max(0.0).sqrt())
            .collect())
    }

    /// The weights and bias of a pointwise convolution that whitens.
    pub fn whitening_layer(&self) -> (Vec<f32>, Vec<f32>) {
        (
            self.projection.t().iter().copied().collect(),
            self.mean.dot(&self.projection).iter().map(|value| -value).collect(),
        )
    }

    /// Those of one that gives the squared distance to each entry with its toll, less the patch's own squared length.
    pub fn distance_layer(&self) -> (Vec<f32>, Vec<f32>) {
        (self.entries.iter().map(|value| -2.0 * value).collect(), self.bias.to_vec())
    }
}

/// The next greedy picks that can be made from a shortlist alone: those still farther than any patch outside it.
/// Their `distances` become minus infinity.
fn pick(all: ArrayView2<f32>, distances: &mut [f32], most: usize) -> Vec<usize> {
    let mut list: Vec<usize> = (0..distances.len()).filter(|&row| distances[row] > f32::NEG_INFINITY).collect();
    let mut floor = f32::MIN;
    if list.len() > SHORTLIST {
        floor = distances
            [*list.select_nth_unstable_by(SHORTLIST, |&a, &b| distances[b].total_cmp(&distances[a]).then(a.cmp(&b))).1];
        list.truncate(SHORTLIST);
        list.sort_unstable();
    }
    let candidates = all.select(Axis(0), &list);
    let products = candidates.dot(&candidates.t());
    let (mut near, mut batch) = (list.iter().map(|&row| distances[row]).collect::<Vec<_>>(), Vec::new());
    while let Some(best) = (0..near.len())
        .rev()
        .max_by(|&a, &b| near[a].total_cmp(&near[b]))
        .filter(|&best| near[best] >= floor && batch.len() < most)
    {
        batch.push(list[best]);
        for (other, near) in near.iter_mut().enumerate() {
            *near = near.min(products[(other, other)] + products[(best, best)] - 2.0 * products[(best, other)]);
        }
        (near[best], distances[list[best]]) = (f32::NEG_INFINITY, f32::NEG_INFINITY);
    }
    batch
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patches(count: usize) -> Patches {
        let mut rng = fastrand::Rng::with_seed(16);
        let row = |_| {
            let [a, b, c] = [(); 3].map(|()| rng.f32());
            [5.0 + a, 2.0 * a + b, b - 2.0 * c]
        };
        Patches {
            values: (0..count).flat_map(row).collect(),
            images: (0..count as u32).map(|row| (row % 7 > 0).then_some(row / 100)).collect(),
        }
    }

    #[test]
    fn the_bank_is_white_and_is_the_plain_greedy_choice() {
        let mut patches = patches(3000);
        let mut bank = Bank::new(&patches, 3, 0.5, 200).unwrap();
        bank.whiten(&mut patches.values);
        let white = rows(&patches.values, 3).to_owned();
        let covariance = white.t().dot(&white) / 3000.0;
        assert!(
            covariance.indexed_iter().all(|((i, j), value)| (value - f32::from(i == j)).abs() < 0.06),
            "{covariance}"
        );

        bank.absorb(&mut patches, 40);
        let apart = |a: usize, b: usize| (&white.row(a) - &white.row(b)).mapv(|d| d * d).sum();
        let mut plain = vec![1];
        while plain.len() < 40 {
            let gap = |row: usize| plain.iter().map(|&entry| apart(row, entry)).fold(f32::MAX, f32::min);
            plain.push((0..3000).filter(|row| row % 7 > 0).max_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap());
        }
        assert_eq!(bank.entries, white.select(Axis(0), &plain));

        let own = &patches.values[3..6];
        assert!(bank.distances(own, &(5..=9)).unwrap()[0] < 0.01);
        let others = plain.iter().filter(|&&row| row >= 100).map(|&row| apart(1, row)).fold(f32::MAX, f32::min).sqrt();
        assert!((bank.distances(own, &(0..=0)).unwrap()[0] - others).abs() < 1e-3);
    }

    #[test]
    fn an_entry_that_serves_more_patches_charges_more() {
        let mut patches = patches(3000);
        // One patch far from the rest, which is an entry of its own.
        patches.values[3..6].copy_from_slice(&[9.0, 9.0, 9.0]);
        let mut bank = Bank::new(&patches, 3, 0.5, 200).unwrap();
        bank.whiten(&mut patches.values);
        bank.absorb(&mut patches, 20);
        bank.charge_tolls(&patches);
        let tolls = bank.distances(bank.entries.as_slice().unwrap(), &(99..=99)).unwrap();
        assert!(tolls[1..].iter().all(|&toll| toll > tolls[0] && toll < 1.0), "{tolls:?}");
    }
}
