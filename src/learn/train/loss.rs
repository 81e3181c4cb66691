//! The training loss: mostly SSIM, with some squared error.

use burn::tensor::{Device, Tensor, TensorData};

use crate::scoring::{Scoring, mirror};

pub struct Loss {
    /// Times a tile's row, this gives the mean of each window along it. Mirroring the border trains the edge pixels,
    /// which would otherwise outscore real defects.
    means: Tensor<2>,
    settings: Scoring,
}

impl Loss {
    /// For square tiles of `side` pixels.
    pub fn new(side: usize, settings: &Scoring, device: &Device) -> Self {
        let (radius, mut means) = (settings.ssim_window as isize / 2, vec![0.0f32; side * side]);
        for (centre, offset) in (0..side).flat_map(|centre| (-radius..=radius).map(move |offset| (centre, offset))) {
            means[mirror(centre as isize + offset, side) * side + centre] += 1.0 / settings.ssim_window as f32;
        }
        Self { means: Tensor::from_data(TensorData::new(means, [side, side]), device), settings: settings.clone() }
    }

    /// Window means as two matrix products, which are fast both ways. Each tile comes out transposed.
    fn mean(&self, tiles: Tensor<3>) -> Tensor<3> {
        let [count, side, _] = tiles.dims();
        let along_rows =
            |x: Tensor<3>| x.reshape([count * side, side]).matmul(self.means.clone()).reshape([count, side, side]);
        along_rows(along_rows(tiles).swap_dims(1, 2))
    }

    pub fn of(&self, output: Tensor<4>, target: Tensor<4>) -> Tensor<1> {
        let Scoring { ssim_weight, ssim_window, ssim_c1, ssim_c2, .. } = self.settings;
        let (x, y): (Tensor<3>, Tensor<3>) = (output.flatten(0, 1), target.flatten(0, 1));
        // In the sum and difference, as the error map has it.
        let (sum, difference) = (x.clone() + y.clone(), x - y);
        let squared_error = difference.clone().square();
        let (ms, md) = (self.mean(sum.clone()).square(), self.mean(difference).square());
        let sample = (ssim_window * ssim_window) as f64 / (ssim_window * ssim_window - 1) as f64;
        let vs = self.mean(sum.square()) - ms.clone() + 2.0 * ssim_c2 / sample;
        let vd = self.mean(squared_error.clone()) - md.clone();
        let ms = ms + 2.0 * ssim_c1;
        let half_dissimilarity = (ms.clone() * vd.clone() + md.clone() * vs.clone()) / ((ms + md) * (vs + vd));
        half_dissimilarity.mean() * (2.0 * ssim_weight) + squared_error.mean() * (1.0 - ssim_weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        frame::WorkingImage,
        geometry::Size,
        learn::train::network::{tensor, values},
        scoring::{Maps, Scorer},
    };

    const SHAPE: [usize; 4] = [1, 2, 16, 16];

    fn images() -> [Vec<f32>; 2] {
        let mut rng = fastrand::Rng::with_seed(17);
        [(); 2].map(|()| (0..512).map(|i| 0.3 * rng.f32() + (i % 16) as f32 / 32.0).collect())
    }

    #[test]
    fn its_ssim_is_that_of_the_error_map() {
        let (settings, device, size) =
            (Scoring { ssim_weight: 1.0, ..Scoring::default() }, Device::flex(), Size::square(16));
        let [x, y] = images();
        let loss = values(
            Loss::new(16, &settings, &device).of(tensor(x.clone(), SHAPE, &device), tensor(y.clone(), SHAPE, &device)),
        )[0];
        let mut maps = Maps::default();
        Scorer::new(&settings, size, None).unwrap().compare(
            &WorkingImage { size, values: x },
            &WorkingImage { size, values: y },
            &mut maps,
        );
        assert!((loss - maps.raw.values.iter().sum::<f32>() / 256.0).abs() < 1e-4);
    }

    #[test]
    fn its_gradient_matches_finite_differences() {
        let device = Device::flex().autodiff();
        let (loss, [x, y]) = (Loss::new(16, &Scoring::default(), &device), images());
        let of = |x: Tensor<4>| loss.of(x, tensor(y.clone(), SHAPE, &device));
        let input = tensor(x.clone(), SHAPE, &device).require_grad();
        let gradient = values(input.grad(&of(input.clone()).backward()).unwrap());
        let largest = gradient.iter().fold(0.0f32, |most, slope| most.max(slope.abs()));
        for at in (0..512).step_by(17) {
            let [above, below] = [0.01, -0.01].map(|step| {
                let mut moved = x.clone();
                moved[at] += step;
                values(of(tensor(moved, SHAPE, &device)))[0]
            });
            assert!(((above - below) / 0.02 - gradient[at]).abs() < 0.01 * largest, "pixel {at}");
        }
    }
}
