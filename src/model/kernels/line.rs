//! Sixteen channels: one cache line, and one vector.

use std::cell::Cell;

use fearless_simd::{f32x16, prelude::*};

pub const LANES: usize = 16;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

impl Line {
    /// The values of one panel of `channels`, with zeros past the last.
    pub fn of_panel(panel: usize, channels: usize, value: impl Fn(usize) -> f32) -> Self {
        Self(std::array::from_fn(
            |lane| if panel * LANES + lane < channels { value(panel * LANES + lane) } else { 0.0 },
        ))
    }

    pub fn panels(values: &[f32]) -> Vec<Self> {
        (0..values.len().div_ceil(LANES)).map(|panel| Self::of_panel(panel, values.len(), |i| values[i])).collect()
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }
}

/// Lends `work` this thread's spare lines, with whatever they last held. Allocating for each job would make the
/// threads queue for the allocator.
pub fn with_scratch(length: usize, work: impl FnOnce(&mut [Line])) {
    thread_local!(static SCRATCH: Cell<Vec<Line>> = const { Cell::new(Vec::new()) });
    let mut lines = SCRATCH.take();
    lines.resize(length.max(lines.len()), Line::default());
    work(&mut lines[..length]);
    SCRATCH.set(lines);
}

/// The first sixteen values, with zeros where there are fewer.
#[inline(always)]
pub fn load_lanes<S: Simd>(simd: S, values: &[f32]) -> f32x16<S> {
    match values.first_chunk() {
        Some(whole) => f32x16::load_array_ref(simd, whole),
        None => Line::of_panel(0, values.len(), |lane| values[lane]).load(simd),
    }
}

#[inline(always)]
pub fn store_lanes<S: Simd>(vector: f32x16<S>, target: &mut [f32]) {
    match target.len() {
        LANES => vector.store_slice(target),
        8 => vector.split().0.store_slice(target),
        lanes => target.copy_from_slice(&vector.to_array()[..lanes]),
    }
}

/// Starts to bring the line at `address` into the cache. Any address will do.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: likewise.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
}
