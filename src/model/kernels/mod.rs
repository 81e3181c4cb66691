//! Our own tract operators. They take and give channels-last `f32` tensors, sixteen channels to a vector.
//!
//! Each output value is summed in a fixed order, so a score does not depend on the number of threads.

mod activation;
mod axis;
mod dense;
mod depthwise;
mod line;
mod matrices;
mod op;
mod output;
mod product;
mod spatial;

pub use activation::Activation;
use anyhow::Result;
pub use axis::Window;
pub use dense::Dense;
pub use depthwise::Depthwise;
use fearless_simd::Level;
pub use line::LANES;
use line::Line;
pub use matrices::MatMul;
pub use op::Fused;
use output::Output;
pub use spatial::{ChannelReduce, GlobalMean, Interleave, Pool, Reduction, Shuffle, Upsample};

/// Batch, height, width, channels.
pub type Shape = [usize; 4];

#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub shape: Shape,
    pub values: &'a [f32],
}

pub trait Kernel: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// Whether each input is a stack of matrices of any rank, which it sees as `[count, 1, rows, columns]`.
    fn takes_matrices(&self) -> bool {
        false
    }

    /// The output's shape, or why the inputs do not fit.
    fn shape(&self, inputs: &[Shape]) -> Result<Shape>;

    /// If the kernel has a second, small output with the same mean for each channel: the rows that each of its stands for.
    fn summary_rows(&self) -> Option<usize> {
        None
    }

    /// Writes every value of `output`. The inputs have passed [`Kernel::shape`].
    fn run(&self, inputs: &[Tensor], output: &Output);
}

/// Whether this CPU has a vector unit that Rust can use. On 32-bit ARM only tract's assembly reaches NEON.
pub fn are_vectorised() -> bool {
    let level = Level::new();
    #[cfg(target_arch = "x86_64")]
    return level.as_avx2().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    return !level.is_fallback();
}
