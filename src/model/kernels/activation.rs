//! Activations, applied while a sum is still in the first-level cache.

use fearless_simd::{f32x16, prelude::*, u32x16};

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
    /// A short loop of its own keeps the constants in registers. Unrolled into a kernel, it takes twice as long.
    #[inline(always)]
    pub(super) fn apply<S: Simd>(self, simd: S, lines: &mut [Line]) {
        macro_rules! each {
            ($x:ident => $value:expr) => {
                for line in lines {
                    let $x = line.load(simd);
                    $value.store_array(&mut line.0);
                }
            };
        }
        match self {
            Self::None => {}
            Self::Clamp(low, high) => each!(x => x.max(low).min(high)),
            Self::Leaky(slope) => each!(x => x.min(0.0).mul_add(slope, x.max(0.0))),
            Self::Elu(alpha) => each!(x => (exp(x.min(0.0), 1.0) - 1.0).mul_add(alpha, x.max(0.0))),
            Self::Sigmoid => each!(x => (exp(x, -1.0) + 1.0).recip()),
            Self::Silu => each!(x => x / (exp(x, -1.0) + 1.0)),
        }
    }
}

/// `e^(sign·x)`, to 3 parts in ten million, with `x` clamped so that the result is a normal number.
#[inline(always)]
fn exp<S: Simd>(x: f32x16<S>, sign: f32) -> f32x16<S> {
    // Adding this leaves the nearest integer in the low bits.
    const ROUND: f32 = 12_582_912.0;
    let (x, factor) = (x.max(-40.0).min(40.0), sign * std::f32::consts::LOG2_E);
    let whole = x.mul_add(factor, ROUND);
    let rest = x.mul_sub(factor, whole - ROUND);
    let power = rest.mul_add(1.326_472_7e-3, 9.671_513e-3).mul_add(rest, 5.550_733_6e-2).mul_add(rest, 0.240_222_42);
    let power = power.mul_add(rest, std::f32::consts::LN_2).mul_add(rest, 1.0);
    (power.bitcast::<u32x16<S>>() + (whole.bitcast::<u32x16<S>>() << 23)).bitcast()
}
