//! Activations, applied while a sum is still in the first-level cache.

use fearless_simd::{f32x16, i32x16, prelude::*, u32x16};

use super::Line;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    None,
    /// ReLU and ReLU6.
    Clamp(f32, f32),
    Leaky(f32),
    Elu(f32),
    Sigmoid,
    Silu,
}

impl Activation {
    /// Hands `take` each line's number and its activated value. A short loop of its own keeps the constants in
    /// registers, and stores that miss the cache overlap its arithmetic.
    #[inline(always)]
    pub(super) fn apply<S: Simd>(self, simd: S, lines: &[Line], mut take: impl FnMut(usize, f32x16<S>)) {
        macro_rules! each {
            ($x:ident => $value:expr) => {
                for (index, line) in lines.iter().enumerate() {
                    let $x = line.load(simd);
                    take(index, $value);
                }
            };
        }
        match self {
            Self::None => each!(x => x),
            Self::Clamp(low, high) => each!(x => x.max(low).min(high)),
            Self::Leaky(slope) => each!(x => x.min(0.0).mul_add(slope, x.max(0.0))),
            Self::Elu(alpha) => each!(x => (exp(x.min(0.0), 1.0) - 1.0).mul_add(alpha, x.max(0.0))),
            Self::Sigmoid => each!(x => (exp(x, -1.0) + 1.0).recip()),
            Self::Silu => each!(x => x / (exp(x, -1.0) + 1.0)),
        }
    }
}

/// `e^(sign·x)`, to 3 parts in a million, with `x` clamped so that the result is a normal number.
#[inline(always)]
fn exp<S: Simd>(x: f32x16<S>, sign: f32) -> f32x16<S> {
    const LIMIT: f32 = 40.0;
    // Adding this leaves the nearest integer in the low bits.
    const ROUND: f32 = 12_582_912.0;
    // Clamping the bits as integers leaves the multipliers free.
    let x = x.bitcast::<i32x16<S>>().min(LIMIT.to_bits() as i32).bitcast::<u32x16<S>>().min((-LIMIT).to_bits());
    let (x, factor) = (x.bitcast::<f32x16<S>>(), sign * std::f32::consts::LOG2_E);
    let whole = x.mul_add(factor, ROUND);
    let rest = x.mul_sub(factor, whole - ROUND);
    let power = rest.mul_add(9.582_853e-3, 5.590_642_6e-2).mul_add(rest, 0.240_240_99);
    let power = power.mul_add(rest, 0.693_124_2).mul_add(rest, 1.0);
    (power.bitcast::<u32x16<S>>() + (whole.bitcast::<u32x16<S>>() << 23)).bitcast()
}
