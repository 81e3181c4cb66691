//! A tensor that several threads fill at once.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::Shape;
use crate::cores;

pub struct Output<'a> {
    pub shape: Shape,
    /// See [`super::Kernel::summary_rows`].
    pub summary: Option<&'a Output<'a>>,
    start: *mut f32,
    length: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the only access is `part`, whose callers keep to parts of their own.
unsafe impl Sync for Output<'_> {}

impl<'a> Output<'a> {
    pub fn new(shape: Shape, values: &'a mut [f32], summary: Option<&'a Self>) -> Self {
        Self { shape, summary, start: values.as_mut_ptr(), length: values.len(), borrow: PhantomData }
    }

    /// The `length` values from `at`.
    ///
    /// # Safety
    /// Nothing else may use them while the slice lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, at: usize, length: usize) -> &mut [f32] {
        assert!(at + length <= self.length);
        // SAFETY: in bounds by the check above, and unshared by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(at), length) }
    }

    /// Calls `work` for each row, with its image and row numbers.
    pub fn rows(&self, work: impl Fn(usize, usize, &mut [f32]) + Sync) {
        let [images, height, width, channels] = self.shape;
        cores::each(images * height, |row| {
            // SAFETY: each row is handed out once.
            work(row / height, row % height, unsafe { self.part(row * width * channels, width * channels) });
        });
    }
}
