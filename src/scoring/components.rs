//! 8-connected regions of a mask.

use std::ops::Range;

/// Marked pixels side by side in one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub row: usize,
    pub columns: Range<usize>,
    /// Which region it belongs to, counted from 0.
    pub region: usize,
}

/// The runs of marked pixels in reading order, and the number of regions.
pub fn components(marked: &[bool], width: usize) -> (Vec<Run>, usize) {
    // Until the last step, `region` is the index of an earlier run in the same region, or the run's own.
    fn root(runs: &mut [Run], mut index: usize) -> usize {
        while runs[index].region != index {
            runs[index].region = runs[runs[index].region].region;
            index = runs[index].region;
        }
        index
    }
    let mut runs: Vec<Run> = Vec::new();
    let mut above = 0..0;
    for (row, line) in marked.chunks_exact(width).enumerate() {
        let (first, mut end) = (runs.len(), 0);
        while let Some(gap) = line[end..].iter().position(|&marked| marked) {
            let start = end + gap;
            end = start + line[start..].iter().take_while(|&&marked| marked).count();
            let index = runs.len();
            runs.push(Run { row, columns: start..end, region: index });
            while !above.is_empty() && runs[above.start].columns.end < start {
                above.start += 1;
            }
            for other in above.clone() {
                if runs[other].columns.start > end {
                    break;
                }
                let (a, b) = (root(&mut runs, other), root(&mut runs, index));
                runs[a.max(b)].region = a.min(b);
            }
        }
        above = first..runs.len();
    }
    let mut count = 0;
    for index in 0..runs.len() {
        let parent = runs[index].region;
        runs[index].region = if parent == index { count } else { runs[parent].region };
        count += usize::from(parent == index);
    }
    (runs, count)
}
