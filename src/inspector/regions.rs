//! Boxes around the hot parts of a map.

use crate::{
    frame::Placement,
    limits,
    message::Region,
    scoring::{Plane, components},
};

/// The strongest groups of inspected pixels at or above `level`, in the frame's pixels.
pub fn find(map: &Plane, ignored: Option<&[bool]>, level: f32, placement: Placement) -> Vec<Region> {
    let mut hot: Vec<bool> = map.values.iter().map(|&value| value >= level).collect();
    hot.iter_mut().zip(ignored.unwrap_or(&[])).for_each(|(hot, ignored)| *hot &= !ignored);
    let (width, height) = map.size.dims();
    let (runs, count) = components(&hot, width);
    let mut boxes = vec![([width, height, 0, 0], f32::MIN); count];
    for run in runs {
        let ([left, top, right, bottom], peak) = boxes[run.region];
        let edges =
            [left.min(run.columns.start), top.min(run.row), right.max(run.columns.end), bottom.max(run.row + 1)];
        boxes[run.region] = (edges, map.row(run.row)[run.columns].iter().copied().fold(peak, f32::max));
    }
    boxes.sort_by(|a, b| b.1.total_cmp(&a.1));
    let region = placement.region;
    let span = |first: usize, end: usize, from: usize, to: u32| {
        let (from, to) = (from as u64, u64::from(to));
        let start = first as u64 * to / from;
        (start as u32, ((end as u64 * to).div_ceil(from) - start) as u32)
    };
    let in_frame = |&([left, top, right, bottom], peak): &([usize; 4], f32)| {
        let ((x, width), (y, height)) =
            (span(left, right, width, region.width), span(top, bottom, height, region.height));
        Region { x: region.x + x, y: region.y + y, width, height, peak }
    };
    boxes.iter().take(limits::REGIONS).map(in_frame).collect()
}
