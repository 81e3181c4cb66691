//! The autoencoder in burn, and the same as an ONNX graph.

use burn::{
    module::{Module, Param},
    tensor::{
        Device, Tensor, TensorData,
        activation::sigmoid,
        module::{batch_norm, batch_norm_train, conv_transpose2d, conv2d},
        ops::{ConvOptions, ConvTransposeOptions},
    },
};
use fastrand::Rng;

use crate::model::{Builder, Onnx};

/// Layers that halve the tile. As many double it again.
pub const HALVINGS: u32 = 4;
/// Layers before the code; the rest are transposed.
const ENCODER: usize = HALVINGS as usize + 1;

const EPSILON: f64 = 1e-3;
const MOMENTUM: f32 = 0.05;

pub fn tensor<const D: usize>(values: Vec<f32>, shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values, shape), device)
}

pub fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().as_slice().expect("the network is in f32").to_vec()
}

#[derive(Module, Debug)]
pub struct Autoencoder {
    kernels: Vec<Param<Tensor<4>>>,
    /// Batch norm's, after each layer but the last.
    gains: Vec<Param<Tensor<1>>>,
    biases: Vec<Param<Tensor<1>>>,
}

/// The mean and variance of each normalised layer's channels. They are kept apart from the network so that
/// several threads can train it at once, repeatably.
#[derive(Clone, Default)]
pub struct Statistics(Vec<[Vec<f32>; 2]>);

impl Statistics {
    pub fn move_towards(&mut self, batch: Self) {
        if self.0.is_empty() {
            self.0 = batch.0;
            return;
        }
        for (kept, new) in self.0.iter_mut().flatten().flatten().zip(batch.0.iter().flatten().flatten()) {
            *kept += MOMENTUM * (new - *kept);
        }
    }
}

/// Kernels of 4 halve or double the size, and those of 3 keep it.
fn stride_of(kernel: &Tensor<4>) -> usize {
    kernel.dims()[2] - 2
}

/// ELU as its tangent at `x`, which has the same value and gradient there. burn's own takes five passes each way.
fn elu(x: Tensor<4>) -> Tensor<4> {
    let (shape, device, at) = (x.dims(), x.device(), values(x.clone()));
    let slopes: Vec<f32> = at.iter().map(|x| x.min(0.0).exp()).collect();
    let offsets = at.iter().zip(&slopes).map(|(x, slope)| slope - 1.0 - x.min(0.0) * slope).collect();
    x * tensor(slopes, shape, &device) + tensor(offsets, shape, &device)
}

impl Autoencoder {
    /// `width` is the channels of the first layer, and of the code.
    pub fn new(width: usize, rng: &mut Rng, device: &Device) -> Self {
        let channels = [3, width, 2 * width, 4 * width, 8 * width, width];
        let steps = (0..ENCODER).chain((0..ENCODER).rev());
        let kernel = |(layer, step): (usize, usize)| {
            // A transposed layer's kernel has its inputs first, so it is shaped like the layer that it mirrors.
            let taps = if step + 1 == ENCODER { 3 } else { 4 };
            let shape = [channels[step + 1], channels[step], taps, taps];
            let glorot = (6.0 / ((shape[0] + shape[1]) * taps * taps) as f32).sqrt();
            // No batch norm follows the last layer, and its sigmoid should start near grey.
            let spread = if layer + 1 == 2 * ENCODER { 0.1 * glorot } else { glorot };
            Param::from_tensor(tensor(
                (0..shape.iter().product()).map(|_| spread * (2.0 * rng.f32() - 1.0)).collect(),
                shape,
                device,
            ))
        };
        let normalised = channels[1..].iter().chain(channels[1..ENCODER].iter().rev());
        Self {
            kernels: steps.enumerate().map(kernel).collect(),
            gains: normalised.clone().map(|&channels| Param::from_tensor(Tensor::ones([channels], device))).collect(),
            biases: normalised
                .chain(&[3])
                .map(|&channels| Param::from_tensor(Tensor::zeros([channels], device)))
                .collect(),
        }
    }

    /// Normalises by the `known` statistics or, with none, by those of the batch, which it then gives.
    pub fn forward(&self, mut x: Tensor<4>, known: Option<&Statistics>) -> (Tensor<4>, Statistics) {
        let mut measured = Statistics::default();
        for (layer, kernel) in self.kernels.iter().map(Param::val).enumerate() {
            let (stride, gain, bias) =
                ([stride_of(&kernel); 2], self.gains.get(layer).map(Param::val), self.biases[layer].val());
            x = if layer < ENCODER {
                conv2d(x, kernel, None, ConvOptions::new(stride, [1; 2], [1; 2], 1))
            } else {
                conv_transpose2d(
                    x,
                    kernel,
                    gain.is_none().then(|| bias.clone()),
                    ConvTransposeOptions::new(stride, [1; 2], [0; 2], [1; 2], 1),
                )
            };
            x = match (gain, known) {
                (None, _) => sigmoid(x),
                (Some(gain), Some(known)) => {
                    let [mean, variance] =
                        known.0[layer].clone().map(|values| tensor(values, gain.dims(), &gain.device()));
                    elu(batch_norm(x, gain, bias, mean, variance, EPSILON))
                }
                (Some(gain), None) => {
                    let normalised = batch_norm_train(x, gain, bias, EPSILON);
                    measured.0.push([normalised.mean, normalised.variance].map(values));
                    elu(normalised.output)
                }
            };
        }
        (x, measured)
    }

    /// With batch norm folded in, for any number of tiles of `side` pixels.
    pub fn to_onnx(&self, statistics: &Statistics, side: usize) -> Onnx {
        let (mut graph, mut x) = (Builder::default(), Builder::INPUT.to_owned());
        for (layer, kernel) in self.kernels.iter().map(Param::val).enumerate() {
            let (shape, stride, norm) = (kernel.dims(), stride_of(&kernel), self.gains.get(layer));
            let (mut weights, mut bias) = (values(kernel), values(self.biases[layer].val()));
            if let Some(gain) = norm {
                let (gain, [mean, variance]) = (values(gain.val()), &statistics.0[layer]);
                let factor = |channel: usize| gain[channel] / (variance[channel] + EPSILON as f32).sqrt();
                for (pair, filter) in weights.chunks_exact_mut(shape[2] * shape[3]).enumerate() {
                    filter.iter_mut().for_each(|weight| {
                        *weight *= factor(if layer < ENCODER { pair / shape[1] } else { pair % shape[1] })
                    });
                }
                bias.iter_mut().enumerate().for_each(|(channel, bias)| *bias -= mean[channel] * factor(channel));
            }
            x = graph.convolve(
                if layer < ENCODER { "Conv" } else { "ConvTranspose" },
                &x,
                (&shape, &weights),
                &bias,
                [stride, 1, 1],
            );
            x = graph.op(if norm.is_some() { "Elu" } else { "Sigmoid" }, &[&x]);
        }
        graph.finish(&[0, 3, side, side], &x, &[0, 3, side, side])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Network, Session};

    #[test]
    fn the_tangent_is_elu_in_value_and_gradient() {
        let ways: [fn(Tensor<4>) -> Tensor<4>; 2] = [elu, |x| burn::tensor::activation::elu(x, 1.0)];
        let [ours, theirs] = ways.map(|elu| {
            let x = tensor(vec![-9.0, -1.0, -0.01, 0.3, 2.0], [1, 1, 1, 5], &Device::flex().autodiff()).require_grad();
            let y = elu(x.clone());
            [values(y.clone()), values(x.grad(&y.square().sum().backward()).unwrap())].concat()
        });
        assert!(ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 1e-6), "{ours:?} is not {theirs:?}");
    }

    #[test]
    fn the_written_graph_gives_the_network_s_output() {
        let (mut rng, shape, device) = (Rng::with_seed(18), [2, 3, 32, 32], Device::flex().autodiff());
        let input: Vec<f32> = (0..shape.iter().product()).map(|_| rng.f32()).collect();
        let mut network = Autoencoder::new(4, &mut rng, &device);
        // So that the output is far from flat.
        let last = network.kernels.pop().unwrap();
        network.kernels.push(last.map(|kernel| kernel * 10.0));
        let (expected, statistics) = network.forward(tensor(input.clone(), shape, &device), None);
        let expected = values(expected);
        let written =
            Network::load(&Onnx::parse(&network.to_onnx(&statistics, 32).to_bytes()).unwrap(), shape, Builder::OUTPUT)
                .unwrap();
        let found = written.run(&mut Session::default(), |x| x.copy_from_slice(&input), <[f32]>::to_vec).unwrap();
        assert!(expected.iter().any(|value| (value - 0.5).abs() > 0.1));
        assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4));
    }
}
