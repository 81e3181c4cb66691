//! A category's figures, as `eval --json` prints them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    dataset::Category,
    replay::{POOLINGS, Replay, Scored},
};
use crate::{
    message::Verdict,
    metrics::{Confusion, Ranking, wilson},
    recipe::{Calibration, Provenance},
    scoring::{Method, Pooling, Threshold},
};

#[derive(Serialize)]
pub struct Figures {
    pub category: String,
    pub recipe: RecipeName,
    pub threshold: f64,
    pub quantile_threshold: Option<f64>,
    pub mahalanobis_threshold: Option<f64>,
    /// The threshold came from the good images that it is measured on.
    pub optimistic: bool,
    pub image: ImageFigures,
    pub pixel: PixelFigures,
    pub pooling: Vec<PoolingFigures>,
    /// Why each figure that is null is so.
    pub undefined: BTreeMap<&'static str, String>,
    pub scores: BTreeMap<String, Option<f64>>,
    /// Images that could not be inspected, and why. They are in no figure.
    pub unreadable: BTreeMap<String, String>,
    /// Defective images that are left out of the pixel figures, and why.
    pub mask_problems: BTreeMap<String, String>,
    /// Test images that the recipe was "fitted" or "calibrated" on.
    pub seen: BTreeMap<String, &'static str>,
    pub unlabelled: Vec<String>,
}

#[derive(Serialize)]
pub struct RecipeName {
    pub name: String,
    pub revision: String,
    pub fingerprint: String,
}

#[derive(Default, Serialize)]
pub struct Ranked {
    pub auroc: Option<f64>,
    pub aupr: Option<f64>,
    pub average_precision: Option<f64>,
    pub crossover_threshold: Option<f64>,
    #[serde(skip)]
    pub curves: Option<Ranking>,
}

impl From<Option<Ranking>> for Ranked {
    fn from(ranking: Option<Ranking>) -> Self {
        ranking.map_or_else(Self::default, |ranking| Self {
            auroc: Some(ranking.auroc),
            aupr: Some(ranking.aupr),
            average_precision: Some(ranking.average_precision),
            crossover_threshold: Some(ranking.crossover_threshold),
            curves: Some(ranking),
        })
    }
}

#[derive(Serialize)]
pub struct ImageFigures {
    #[serde(flatten)]
    pub ranked: Ranked,
    pub accuracy: Option<f64>,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    pub f1: Option<f64>,
    pub good: u64,
    pub defective: u64,
    pub false_rejects: u64,
    pub escapes: u64,
    pub confusion: Confusion,
    pub false_reject_rate: Option<f64>,
    pub false_reject_interval: Option<[f64; 2]>,
    pub escape_rate: Option<f64>,
    pub escape_interval: Option<[f64; 2]>,
    pub recall_by_defect: BTreeMap<String, DefectRecall>,
}

#[derive(Default, Serialize)]
pub struct DefectRecall {
    pub caught: u64,
    pub count: u64,
    pub recall: f64,
}

#[derive(Serialize)]
pub struct PixelFigures {
    #[serde(flatten)]
    pub ranked: Ranked,
    pub aupimo: Option<f64>,
    pub threshold_limit: Option<f64>,
    pub catch_at_limit: Option<f64>,
    pub aupro: Option<f64>,
    /// The most that counting scores into bins can have moved `auroc`.
    pub auroc_error_bound: Option<f64>,
    pub aupimo_by_image: BTreeMap<String, f64>,
}

#[derive(Serialize)]
pub struct PoolingFigures {
    pub pooling: Pooling,
    #[serde(flatten)]
    pub ranked: Ranked,
}

/// The images that were inspected.
pub fn inspected<'a>(
    category: &'a Category,
    replay: &'a Replay,
) -> impl Iterator<Item = (&'a super::dataset::Sample, &'a Scored)> + Clone {
    category.samples.iter().zip(&replay.images).filter_map(|(sample, scored)| Some((sample, scored.as_ref().ok()?)))
}

pub fn confusion_at(threshold: f64, category: &Category, replay: &Replay) -> Confusion {
    let part = |(sample, scored): (&super::dataset::Sample, &Scored)| {
        (sample.defect.is_some(), Verdict::of(scored.score, threshold) == Verdict::Reject)
    };
    Confusion::count(inspected(category, replay).map(part))
}

impl Figures {
    /// `calibration` holds the threshold to judge by, and the good scores behind it.
    pub fn new(
        category: &Category,
        replay: &Replay,
        name: &str,
        calibration: &Calibration,
        provenance: &Provenance,
        optimistic: bool,
    ) -> Self {
        let (threshold, images) = (calibration.threshold, inspected(category, replay));
        let by =
            |method: Method| Some(Threshold { method, ..threshold }.fitted(&calibration.measured.scores).ok()?.value);
        let ranked = |score: &dyn Fn(&Scored) -> f64| {
            Ranked::from(Ranking::of_parts(
                images.clone().map(|(sample, scored)| (score(scored), sample.defect.is_some())).collect(),
            ))
        };
        let listed = |text: &dyn Fn(&Result<Scored, String>) -> Option<String>| {
            category
                .samples
                .iter()
                .zip(&replay.images)
                .filter_map(|(sample, image)| Some((sample.key.clone(), text(image)?)))
                .collect()
        };
        let role = |scored: &Scored| {
            let roles = [(&provenance.fitted, "fitted"), (&provenance.calibrated, "calibrated")];
            roles.into_iter().find(|(images, _)| images.contains_key(&scored.sha256)).map(|(_, role)| role)
        };
        let mut figures = Self {
            category: category.name.clone(),
            recipe: RecipeName {
                name: name.into(),
                revision: calibration.revision(),
                fingerprint: calibration.measured.fingerprint.clone(),
            },
            threshold: threshold.value,
            quantile_threshold: by(Method::Quantile),
            mahalanobis_threshold: by(Method::Mahalanobis),
            optimistic,
            image: ImageFigures::new(ranked(&|scored| scored.score), threshold.value, category, replay),
            pixel: PixelFigures::new(category, replay),
            pooling: (0..)
                .zip(POOLINGS)
                .map(|(i, pooling)| PoolingFigures { pooling, ranked: ranked(&|scored| scored.pooled[i]) })
                .collect(),
            undefined: BTreeMap::new(),
            scores: category
                .samples
                .iter()
                .zip(&replay.images)
                .map(|(s, image)| (s.key.clone(), image.as_ref().ok().map(|i| i.score)))
                .collect(),
            unreadable: listed(&|image| image.as_ref().err().cloned()),
            mask_problems: listed(&|image| image.as_ref().ok()?.mask_problem.clone()),
            seen: images.clone().filter_map(|(sample, scored)| Some((sample.key.clone(), role(scored)?))).collect(),
            unlabelled: category.unlabelled.clone(),
        };
        figures.explain(replay);
        figures
    }

    fn explain(&mut self, replay: &Replay) {
        let (image, pixel) = (&self.image, &self.pixel);
        let no_class = if image.defective == 0 { "there are no defective images" } else { "there are no good images" };
        let no_masks = if image.defective == 0 { no_class } else { "no defective image has a usable mask" };
        let no_pimo =
            replay.pimo.as_ref().err().filter(|_| pixel.ranked.auroc.is_some()).map_or(no_masks, String::as_str);
        let groups: [(Option<f64>, &[&'static str], &str); 7] = [
            (
                image.ranked.auroc,
                &["image.auroc", "image.aupr", "image.average_precision", "image.crossover_threshold"],
                no_class,
            ),
            (image.recall, &["image.recall", "image.f1", "image.escape_rate"], no_class),
            (
                image.precision,
                &["image.precision"],
                if image.defective == 0 { no_class } else { "no image was rejected" },
            ),
            (image.false_reject_rate, &["image.false_reject_rate"], "there are no good images"),
            (
                pixel.ranked.auroc,
                &["pixel.auroc", "pixel.aupr", "pixel.average_precision", "pixel.crossover_threshold", "pixel.aupro"],
                no_masks,
            ),
            (pixel.aupimo, &["pixel.aupimo", "pixel.threshold_limit", "pixel.catch_at_limit"], no_pimo),
            (
                self.quantile_threshold,
                &["quantile_threshold", "mahalanobis_threshold"],
                "the recipe has too few different good scores",
            ),
        ];
        for (_, names, reason) in groups.into_iter().filter(|(figure, ..)| figure.is_none()) {
            self.undefined.extend(names.iter().map(|name| (*name, reason.to_owned())));
        }
    }

    /// What a reader must know before trusting the figures, each a heading and its items.
    pub fn cautions(&self) -> Vec<(String, Vec<String>)> {
        let pairs = |map: &BTreeMap<String, String>| map.iter().map(|(key, why)| format!("{key}: {why}")).collect();
        let lists: [(&str, Vec<String>); 4] = [
            ("Not inspected, so in no figure; the line would reject them", pairs(&self.unreadable)),
            (
                "The recipe has seen these test images, which flatters it",
                self.seen.iter().map(|(key, role)| format!("{key}: {role} on it")).collect(),
            ),
            ("Left out of the pixel figures", pairs(&self.mask_problems)),
            ("Left out, having no label", self.unlabelled.clone()),
        ];
        let mut cautions: Vec<_> = lists
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(title, items)| (title.to_owned(), items))
            .collect();
        let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
        self.undefined.iter().for_each(|(name, reason)| by_reason.entry(reason).or_default().push(name));
        cautions.extend(
            by_reason
                .into_iter()
                .map(|(reason, names)| (format!("Not defined, since {reason}"), vec![names.join(", ")])),
        );
        if let Some(bound) = self.pixel.auroc_error_bound.filter(|&bound| bound > 1e-4) {
            cautions.push((
                format!("Many pixel scores lie very close together, so the pixel AUROC may be off by {bound:.4}"),
                Vec::new(),
            ));
        }
        if self.optimistic {
            cautions.insert(0, ("Optimistic: the threshold was set on these same good test images".into(), Vec::new()));
        }
        cautions
    }

    /// The result in plain words.
    pub fn finding(&self) -> Vec<String> {
        let image = &self.image;
        let told = |hits: u64, count: u64, what: &str| {
            let [low, high] = wilson(hits, count)?.map(|bound| 100.0 * bound);
            Some(format!(
                "{hits} of {count} {what} ({:.1}%; 95% interval {low:.1}% to {high:.1}%).",
                100.0 * hits as f64 / count as f64
            ))
        };
        let limit = self.pixel.catch_at_limit.map(|share| {
            format!(
                "Tuned to mark only 1 pixel in 100,000 of good parts, it would mark {:.1}% of the defective area.",
                100.0 * share
            )
        });
        let caught = told(image.defective - image.escapes, image.defective, "defective parts were caught");
        [caught, told(image.false_rejects, image.good, "good parts were rejected"), limit]
            .into_iter()
            .flatten()
            .collect()
    }
}

impl ImageFigures {
    fn new(ranked: Ranked, threshold: f64, category: &Category, replay: &Replay) -> Self {
        let confusion = confusion_at(threshold, category, replay);
        let mut recall_by_defect = BTreeMap::<String, DefectRecall>::new();
        for (defect, scored) in
            inspected(category, replay).filter_map(|(sample, scored)| Some((sample.defect.clone()?, scored)))
        {
            let entry = recall_by_defect.entry(defect).or_default();
            entry.caught += u64::from(Verdict::of(scored.score, threshold) == Verdict::Reject);
            entry.count += 1;
            entry.recall = entry.caught as f64 / entry.count as f64;
        }
        Self {
            ranked,
            accuracy: confusion.accuracy(),
            precision: confusion.precision(),
            recall: confusion.recall(),
            f1: confusion.f1(),
            good: confusion.good(),
            defective: confusion.defective(),
            false_rejects: confusion.false_positives,
            escapes: confusion.false_negatives,
            confusion,
            false_reject_rate: confusion.false_reject_rate(),
            false_reject_interval: wilson(confusion.false_positives, confusion.good()),
            escape_rate: confusion.escape_rate(),
            escape_interval: wilson(confusion.false_negatives, confusion.defective()),
            recall_by_defect,
        }
    }
}

impl PixelFigures {
    fn new(category: &Category, replay: &Replay) -> Self {
        let ranking = Ranking::of(replay.pixels.levels());
        let pimo: Vec<_> = inspected(category, replay)
            .filter_map(|(sample, scored)| Some((&sample.key, scored.pimo.as_ref()?)))
            .collect();
        let scale = replay.pimo.as_ref().ok().filter(|_| !pimo.is_empty());
        let (caught, pixels) =
            pimo.iter().map(|(_, image)| image.at_limit()).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        Self {
            aupimo: scale.map(|_| pimo.iter().map(|(_, image)| image.aupimo()).sum::<f64>() / pimo.len() as f64),
            threshold_limit: scale.map(|scale| scale.threshold_limit().into()),
            catch_at_limit: scale.map(|_| caught as f64 / pixels as f64),
            aupro: ranking.as_ref().and_then(|ranking| ranking.aupro),
            auroc_error_bound: ranking.as_ref().map(|_| replay.pixels.auroc_error_bound()),
            aupimo_by_image: pimo.iter().map(|(key, image)| ((*key).clone(), image.aupimo())).collect(),
            ranked: ranking.into(),
        }
    }
}
