//! The metrics that depend only on how scores rank: ROC, precision-recall and PRO.

/// AUPRO is the area up to this false-positive rate.
const PRO_LIMIT: f64 = 0.3;
/// The least movement between two kept points of a curve. Areas use every point.
const CURVE_STEP: f64 = 0.004;

/// All that share one score.
#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    pub score: f64,
    pub positives: u64,
    pub negatives: u64,
    /// The sum over the positives of one over the size of their defect region.
    pub regions: f64,
}

#[derive(Clone, Debug)]
pub struct Ranking {
    pub auroc: f64,
    pub aupr: f64,
    pub average_precision: f64,
    pub crossover_threshold: f64,
    /// Recall and precision at the crossover.
    pub crossover: [f64; 2],
    /// `None` if the levels have no regions.
    pub aupro: Option<f64>,
    /// False-positive rate and recall.
    pub roc: Vec<[f64; 2]>,
    /// Recall and precision.
    pub pr: Vec<[f64; 2]>,
}

impl Ranking {
    /// From each part's score, and whether it is defective.
    pub fn of_parts(mut parts: Vec<(f64, bool)>) -> Option<Self> {
        parts.sort_by(|a, b| b.0.total_cmp(&a.0));
        Self::of(parts.chunk_by(|a, b| a.0 == b.0).map(|tied| {
            let positives = tied.iter().filter(|part| part.1).count() as u64;
            Level { score: tied[0].0, positives, negatives: tied.len() as u64 - positives, regions: 0.0 }
        }))
    }

    /// From levels in falling order of score. `None` unless both classes are there.
    pub fn of(levels: impl Iterator<Item = Level> + Clone) -> Option<Self> {
        let add = |(p, n, r): (f64, f64, f64), level: Level| {
            (p + level.positives as f64, n + level.negatives as f64, r + level.regions)
        };
        let (positives, negatives, regions) = levels.clone().fold((0.0, 0.0, 0.0), add);
        if positives == 0.0 || negatives == 0.0 {
            return None;
        }
        let (mut auroc, mut aupr, mut average_precision, mut aupro) = (0.0, 0.0, 0.0, 0.0);
        let (mut roc, mut pr) = (vec![[0.0; 2]], Vec::new());
        let (mut counts, mut last, mut last_precision) = ((0.0, 0.0, 0.0), [0.0; 3], None);
        let mut crossover = (f64::INFINITY, 0.0, [0.0; 2]);
        for level in levels {
            counts = add(counts, level);
            let (recall, rate, overlap) = (counts.0 / positives, counts.1 / negatives, counts.2 / regions);
            let precision = counts.0 / (counts.0 + counts.1);
            let [last_recall, last_rate, last_overlap] = std::mem::replace(&mut last, [recall, rate, overlap]);
            auroc += (rate - last_rate) * (recall + last_recall) / 2.0;
            aupr += (recall - last_recall) * (precision + last_precision.replace(precision).unwrap_or(precision)) / 2.0;
            average_precision += (recall - last_recall) * precision;
            if last_rate < PRO_LIMIT && rate > last_rate {
                let width = rate.min(PRO_LIMIT) - last_rate;
                aupro += width * (last_overlap + (overlap - last_overlap) * width / (rate - last_rate) / 2.0);
            }
            if recall > 0.0 && (precision - recall).abs() <= crossover.0 {
                crossover = ((precision - recall).abs(), level.score, [recall, precision]);
            }
            if pr.is_empty() {
                pr.push([0.0, precision]);
            }
            for (curve, point) in [(&mut roc, [rate, recall]), (&mut pr, [recall, precision])] {
                let moved = |kept: &[f64; 2]| (kept[0] - point[0]).abs() + (kept[1] - point[1]).abs() >= CURVE_STEP;
                curve.extend((curve.last().is_none_or(moved) || (rate, recall) == (1.0, 1.0)).then_some(point));
            }
        }
        let (_, crossover_threshold, crossover) = crossover;
        let aupro = (regions > 0.0).then_some(aupro / PRO_LIMIT);
        Some(Self { auroc, aupr, average_precision, crossover_threshold, crossover, aupro, roc, pr })
    }
}
