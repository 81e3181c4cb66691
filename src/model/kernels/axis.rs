//! Which taps of a kernel meet which inputs, along one axis.

use anyhow::{Context, Result};

/// A kernel's reach along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub taps: usize,
    pub stride: usize,
    /// Zeros around the input; or, when transposed, what is cut from the output.
    pub pads: [usize; 2],
    pub transposed: bool,
}

/// Output positions that use the same taps. Leaving out the taps that meet padding saves copying the input into a
/// padded one, and up to a third of the work on small maps.
pub struct Class {
    /// A run of taps in the order of [`Window::tap_order`], which meets a run of inputs.
    pub first_tap: usize,
    pub taps: usize,
    /// Each output position, and the first input that it reads.
    pub positions: Vec<(usize, usize)>,
}

impl Window {
    pub fn length(self, input: usize) -> Result<usize> {
        let Self { taps, stride, pads: [before, after], .. } = self;
        let length = if self.transposed {
            ((input - 1) * stride + taps).checked_sub(before + after)
        } else {
            (input + before + after).checked_sub(taps).map(|room| room / stride + 1)
        };
        length.filter(|&length| length > 0).context("a kernel is larger than its input")
    }

    /// The order to store taps in, so that neighbouring inputs meet neighbouring taps.
    pub fn tap_order(self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.taps).collect();
        if self.transposed {
            order.sort_by_key(|tap| (tap % self.stride, std::cmp::Reverse(*tap)));
        }
        order
    }

    /// The input that `tap` meets at output position `at`.
    pub fn input_for(self, at: usize, tap: usize, input: usize) -> Option<usize> {
        let found = if self.transposed {
            (at + self.pads[0]).checked_sub(tap).filter(|n| n % self.stride == 0).map(|n| n / self.stride)
        } else {
            (at * self.stride + tap).checked_sub(self.pads[0])
        };
        found.filter(|&found| found < input)
    }

    pub fn classes(self, input: usize, output: usize) -> Vec<Class> {
        let order = self.tap_order();
        let mut classes: Vec<Class> = Vec::new();
        for at in 0..output {
            let mut met = order.iter().enumerate().filter_map(|(i, &tap)| Some((i, self.input_for(at, tap, input)?)));
            let ((first_tap, first_input), taps) = met.next().map_or(((0, 0), 0), |first| (first, 1 + met.count()));
            match classes.iter_mut().find(|class| (class.first_tap, class.taps) == (first_tap, taps)) {
                Some(class) => class.positions.push((at, first_input)),
                None => classes.push(Class { first_tap, taps, positions: vec![(at, first_input)] }),
            }
        }
        classes
    }
}
