//! Each kernel against tract's plain operator, on random shapes.

use fastrand::Rng;
use gonogo::{
    cores::Crew,
    model::{Attribute, Builder, Network, Session, are_vectorised},
};

const INPUT: &str = Builder::INPUT;

struct Case {
    rng: Rng,
    graph: Builder,
}

impl Case {
    fn values(&mut self, count: usize, spread: f32) -> Vec<f32> {
        (0..count).map(|_| (2.0 * self.rng.f32() - 1.0) * spread).collect()
    }

    fn constant(&mut self, shape: &[usize]) -> String {
        let values = self.values(shape.iter().product(), 1.0);
        self.graph.floats(shape, &values)
    }

    fn convolve(&mut self, kind: &str, x: &str, [inputs, outputs, taps]: [usize; 3], geometry: [usize; 3]) -> String {
        let shape =
            if kind == "Conv" { [outputs, inputs / geometry[2], taps, taps] } else { [inputs, outputs, taps, taps] };
        let weights = self.values(shape.iter().product(), 2.0 / ((inputs / geometry[2] * taps * taps) as f32).sqrt());
        let bias = self.values(outputs, 1.0);
        self.graph.convolve(kind, x, (&shape, &weights), &bias, geometry)
    }

    fn silu(&mut self, x: &str) -> String {
        let sigmoid = self.graph.op("Sigmoid", &[x]);
        self.graph.op("Mul", &[x, &sigmoid])
    }

    fn activate(&mut self, x: &str) -> String {
        match self.rng.choice(["Relu", "Elu", "LeakyRelu", "Sigmoid", "Tanh", "Identity", "Clip", "Silu"]).unwrap() {
            "Silu" => self.silu(x),
            "Clip" => {
                let (low, high) = (self.graph.scalar(0.0), self.graph.scalar(0.6));
                self.graph.op("Clip", &[x, &low, &high])
            }
            kind => self.graph.op(kind, &[x]),
        }
    }
}

/// Builds graphs on an input with the given number of channels, and checks that `kernel` runs in each and agrees.
fn check(kernel: &str, rounds: u64, build: impl Fn(&mut Case, usize) -> String) {
    let crew = Crew::new(3).unwrap();
    for seed in 0..rounds {
        let mut case = Case { rng: Rng::with_seed(seed), graph: Builder::default() };
        let shape = [
            case.rng.usize(1..3),
            case.rng.usize(2..36),
            case.rng.usize(7..if seed % 4 == 3 { 110 } else { 30 }),
            case.rng.usize(7..18),
        ];
        let result = build(&mut case, shape[1]);
        let input = case.values(shape.iter().product(), 2.0);
        let onnx = case.graph.finish(&shape, &result, &[0; 4]);
        let [ours, stock] =
            [Network::load, Network::load_stock].map(|load| load(&onnx, shape, Builder::OUTPUT).unwrap());
        let run = |network: &Network| {
            network.run(&mut Session::default(), |x| x.copy_from_slice(&input), <[f32]>::to_vec).unwrap()
        };
        let (found, expected) = (run(&ours), run(&stock));
        assert_eq!(ours.output_shape(), stock.output_shape(), "seed {seed}");
        for (found, expected) in found.iter().zip(&expected) {
            assert!(
                (found - expected).abs() <= 5e-5 * (1.0 + expected.abs()),
                "seed {seed}: {found} is not {expected}"
            );
        }
        assert_eq!(crew.run(|| run(&ours)), found, "seed {seed}: threads changed the result");
        let used = ours.profile().unwrap();
        let any = kernel.is_empty() || !are_vectorised();
        assert!(any || used.iter().any(|(name, _)| name == kernel), "seed {seed} ran {used:?}");
    }
}

#[test]
fn convolution_with_scaling_and_activation() {
    check("Dense", 40, |case, channels| {
        let (outputs, taps) = (case.rng.usize(2..40), case.rng.usize(1..6));
        let geometry = [case.rng.usize(1..4), case.rng.usize(..taps), 1];
        let mut x = case.convolve("Conv", INPUT, [channels, outputs, taps], geometry);
        for kind in ["Mul", "Add"] {
            let constant = case.constant(&[1, outputs, 1, 1]);
            x = case.graph.op(kind, &[&constant, &x]);
        }
        let [gain, offset, mean] = [(); 3].map(|()| case.constant(&[outputs]));
        let variance = case.graph.floats(&[outputs], &vec![0.7; outputs]);
        let x = case.graph.op("BatchNormalization", &[&x, &gain, &offset, &mean, &variance]);
        case.activate(&x)
    });
}

#[test]
fn transposed_convolution() {
    for (kernel, outputs) in [("Dense", 17..40), ("Shuffle", 1..4)] {
        check(kernel, 20, |case, channels| {
            let (outputs, taps) = (case.rng.usize(outputs.clone()), case.rng.usize(2..6));
            let geometry = [case.rng.usize(1..3), case.rng.usize(..taps), 1];
            let x = case.convolve("ConvTranspose", INPUT, [channels, outputs, taps], geometry);
            case.activate(&x)
        });
    }
}

#[test]
fn depthwise_convolution_alone_and_fed() {
    check("Depthwise", 30, |case, mut channels| {
        let mut x = INPUT.to_owned();
        if case.rng.bool() {
            let (wide, taps) = (case.rng.usize(2..50), case.rng.usize(1..4));
            let (kind, stride) = (case.rng.choice(["Conv", "Conv", "ConvTranspose"]).unwrap(), case.rng.usize(1..3));
            let pad = case.rng.usize(taps / 2..=taps);
            x = case.convolve(kind, &x, [channels, wide, taps], [stride, pad, 1]);
            (x, channels) = (case.activate(&x), wide);
        }
        let taps = case.rng.usize(1..6);
        let geometry = [case.rng.usize(1..4), case.rng.usize(taps / 3..taps), channels];
        let x = case.convolve("Conv", &x, [channels, channels, taps], geometry);
        case.activate(&x)
    });
}

#[test]
fn inverted_residual_with_squeeze_and_excite() {
    check("GlobalMean", 8, |case, channels| {
        let mut step = |x: &str, shape, geometry| {
            let x = case.convolve("Conv", x, shape, geometry);
            case.silu(&x)
        };
        let wide = step(INPUT, [channels, 40, 1], [1, 0, 1]);
        let wide = step(&wide, [40, 40, 5], [1, 2, 40]);
        let gate = case.graph.op("GlobalAveragePool", &[&wide]);
        let gate = case.convolve("Conv", &gate, [40, 4, 1], [1, 0, 1]);
        let gate = case.silu(&gate);
        let gate = case.convolve("Conv", &gate, [4, 40, 1], [1, 0, 1]);
        let gate = case.graph.op("Sigmoid", &[&gate]);
        let gated = case.graph.op("Mul", &[&wide, &gate]);
        let narrow = case.convolve("Conv", &gated, [40, channels, 1], [1, 0, 1]);
        case.graph.op("Add", &[&narrow, INPUT])
    });
}

#[test]
fn the_least_of_a_convolution_s_outputs() {
    check("Dense", 12, |case, channels| {
        let (outputs, taps) = (case.rng.usize(2..70), case.rng.usize(1..4));
        let x = case.convolve("Conv", INPUT, [channels, outputs, taps], [1, taps / 2, 1]);
        // So that a panel's unused lanes, which hold zero, would be the least.
        let lift = case.graph.scalar(20.0);
        let x = case.graph.op("Add", &[&x, &lift]);
        case.graph.op_with("ReduceMin", &[&x], &[("axes", Attribute::Ints(&[1]))])
    });
}

#[test]
fn a_linear_layer_and_attention() {
    check("MatMul", 12, |case, channels| {
        let by_cell = case.graph.transpose(INPUT, &[0, 2, 3, 1]);
        let (flat, width) = (case.rng.bool(), case.rng.usize(1..40));
        let tokens = if flat { case.graph.reshape(&by_cell, &[0, -1, channels as i64]) } else { by_cell };
        let weights = case.values(channels * width, 1.0 / channels as f32);
        let (weights, bias) = if case.rng.bool() {
            (case.graph.floats(&[channels, width], &weights), case.constant(&[width]))
        } else {
            let stored = case.graph.floats(&[width, channels], &weights);
            (case.graph.transpose(&stored, &[1, 0]), case.constant(&[1, width]))
        };
        let keys = case.graph.op("MatMul", &[&tokens, &weights]);
        let keys = case.graph.op("Add", &[&bias, &keys]);
        let turned = case.graph.transpose(&keys, if flat { &[0, 2, 1] } else { &[0, 1, 3, 2] });
        let affinities = case.graph.op("MatMul", &[&keys, &turned]);
        let shares = case.graph.op("Softmax", &[&affinities]);
        let mixed = case.graph.op("MatMul", &[&shares, &tokens]);
        case.graph.reshape(&mixed, &[1, 1, -1, channels as i64])
    });
}

#[test]
fn operators_between_convolutions() {
    let window = [
        ("kernel_shape", Attribute::Ints(&[3, 3])),
        ("pads", Attribute::Ints(&[1; 4])),
        ("strides", Attribute::Ints(&[2, 1])),
    ];
    let over_channels = [("axes", Attribute::Ints(&[1]))];
    let cases: [(&str, &str, &[_]); 6] = [
        ("Pool", "MaxPool", &window),
        ("Pool", "AveragePool", &window),
        ("ChannelReduce", "ReduceMin", &over_channels),
        ("ChannelReduce", "ReduceSumSquare", &over_channels),
        ("Upsample", "Resize", &[("mode", Attribute::Text("linear"))]),
        ("Upsample", "Resize", &[]),
    ];
    for (kernel, kind, attributes) in cases {
        check(kernel, 3, |case, channels| {
            let x = case.convolve("Conv", INPUT, [channels, 19, 1], [1, 0, 1]);
            let x = case.graph.op_with("Concat", &[&x, INPUT], &[("axis", Attribute::Int(1))]);
            let scales = case.graph.floats(&[4], &[1.0, 1.0, 2.0, 3.0]);
            case.graph.op_with(kind, &[&x, "", &scales][..if kind == "Resize" { 3 } else { 1 }], attributes)
        });
    }
}

#[test]
fn a_separable_blur() {
    check("", 3, |case, channels| {
        let grey = case.convolve("Conv", INPUT, [channels, 1, 1], [1, 0, 1]);
        let (column, row) = (case.values(7, 1.0), case.values(7, 1.0));
        let weights: Vec<f32> = column.iter().flat_map(|a| row.iter().map(move |b| a * b)).collect();
        case.graph.convolve("Conv", &grey, (&[1, 1, 7, 7], &weights), &[0.5], [1, 2, 1])
    });
}

#[test]
fn a_broadcast_is_not_a_residual() {
    check("", 2, |case, channels| {
        let x = case.convolve("Conv", INPUT, [channels, 8, 1], [1, 0, 1]);
        let mean = case.graph.op("GlobalAveragePool", &[&x]);
        let x = case.convolve("Conv", &x, [8, 8, 3], [1, 1, 1]);
        case.graph.op("Add", &[&x, &mean])
    });
}
