//! Replaying a labelled folder: its figures, and the report to sign off on.

mod dataset;
mod figures;
mod replay;
mod report;

use std::path::Path;

use anyhow::{Context, Result};
pub use dataset::{Category, categories};
pub use figures::Figures;
use serde_json::{Map, Value, json};

use crate::{
    files,
    inspector::Inspector,
    message::Verdict,
    progress::Progress,
    recipe::Provenance,
    scoring::{Method, Threshold},
    spreadsheet,
};

/// A recipe to measure.
pub struct Subject {
    pub inspector: Inspector,
    pub provenance: Provenance,
    /// Its folder, as the report's `calibrate` command should name it.
    pub location: String,
}

/// One category's outcome. It holds no pixels, so many can be kept.
pub struct Evaluation {
    pub figures: Figures,
    /// Each image's key and defect, in folder order.
    labels: Vec<(String, Option<String>)>,
    section: Option<maud::Markup>,
}

/// Replays `category`. With `calibrate_on_test`, the subject's threshold is set again from its good images.
pub fn evaluate(
    category: &Category,
    subject: &mut Subject,
    calibrate_on_test: bool,
    with_report: bool,
    progress: &Progress,
) -> Result<Evaluation> {
    let replay = replay::replay(&category.samples, &subject.inspector, progress)?;
    if let Some(cause) = replay.images[0].as_ref().err().filter(|_| replay.images.iter().all(Result::is_err)) {
        anyhow::bail!("no image of {} could be inspected; for {}: {cause}", category.name, category.samples[0].key);
    }
    let calibration = &mut subject.inspector.calibration;
    if calibrate_on_test {
        let good = figures::inspected(category, &replay).filter(|(sample, _)| sample.defect.is_none());
        calibration.measured.scores = good.map(|(_, scored)| scored.score).collect();
        let method =
            Some(calibration.threshold.method).filter(|&method| method != Method::Manual).unwrap_or(Method::Quantile);
        calibration.threshold = Threshold { method, ..calibration.threshold }
            .fitted(&calibration.measured.scores)
            .context("--calibrate-on-test")?;
    }
    let figures = Figures::new(
        category,
        &replay,
        &subject.inspector.name,
        &subject.inspector.calibration,
        &subject.provenance,
        calibrate_on_test,
    );
    let section = with_report.then(|| report::section(category, &replay, &figures, subject, progress)).transpose()?;
    Ok(Evaluation {
        figures,
        labels: category.samples.iter().map(|sample| (sample.key.clone(), sample.defect.clone())).collect(),
        section,
    })
}

/// The figures in a table's columns: heading, table of the JSON, and key.
pub const HEADLINES: [(&str, &str, &str); 8] = [
    ("AUROC", "image", "auroc"),
    ("AUPR", "image", "aupr"),
    ("F1", "image", "f1"),
    ("recall", "image", "recall"),
    ("false rejects", "image", "false_reject_rate"),
    ("pixel AUROC", "pixel", "auroc"),
    ("AUPIMO", "pixel", "aupimo"),
    ("AUPRO", "pixel", "aupro"),
];

/// One category's figures or, for several, each by name with their mean.
pub fn to_json(evaluations: &[Evaluation]) -> Value {
    if let [only] = evaluations {
        return json!(only.figures);
    }
    let categories: Map<_, _> =
        evaluations.iter().map(|one| (one.figures.category.clone(), json!(one.figures))).collect();
    let mean = |table: &str, keys: &[&str]| -> Map<_, _> {
        // A mean over only some categories would not be comparable, so it is null too.
        let of = |key: &str| {
            categories
                .values()
                .map(|one| one[table][key].as_f64())
                .sum::<Option<f64>>()
                .map(|sum| sum / categories.len() as f64)
        };
        keys.iter().map(|&key| (key.to_owned(), json!(of(key)))).collect()
    };
    let image = mean(
        "image",
        &[
            "auroc",
            "aupr",
            "average_precision",
            "accuracy",
            "precision",
            "recall",
            "f1",
            "false_reject_rate",
            "escape_rate",
        ],
    );
    let pixel = mean("pixel", &["auroc", "aupr", "average_precision", "aupimo", "aupro", "catch_at_limit"]);
    json!({"mean": {"image": image, "pixel": pixel}, "categories": categories})
}

/// A row for each category, and the mean of several: a name, then the [`HEADLINES`].
pub fn table(evaluations: &[Evaluation]) -> Vec<Vec<String>> {
    let mean = (evaluations.len() > 1).then(|| ("mean".to_owned(), to_json(evaluations)["mean"].take()));
    let row = |(name, figures): (String, Value)| {
        [name]
            .into_iter()
            .chain(HEADLINES.map(|(_, table, key)| report::figure(figures[table][key].as_f64())))
            .collect()
    };
    evaluations.iter().map(|one| (one.figures.category.clone(), json!(one.figures))).chain(mean).map(row).collect()
}

/// Writes `metrics.json`, `scores.csv` and `report.html`.
pub fn write(evaluations: &[Evaluation], folder: &Path) -> Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["path", "label", "defect", "score", "threshold", "verdict", "aupimo", "problem"])?;
    for Evaluation { figures, labels, .. } in evaluations {
        for (key, defect) in labels {
            let (score, problem) =
                (figures.scores[key], figures.unreadable.get(key).or(figures.mask_problems.get(key)));
            let label = (
                spreadsheet::text(key),
                if defect.is_some() { "defective" } else { "good" },
                defect.as_deref().map(spreadsheet::text),
            );
            let verdict = Verdict::of(score.unwrap_or(f64::NAN), figures.threshold);
            csv.serialize((
                label,
                score,
                figures.threshold,
                verdict,
                figures.pixel.aupimo_by_image.get(key),
                problem.map(|text| spreadsheet::text(text)),
            ))?;
        }
    }
    files::replace(&folder.join("metrics.json"), &serde_json::to_vec_pretty(&to_json(evaluations))?)?;
    files::replace(&folder.join("scores.csv"), &csv.into_inner()?)?;
    files::replace(&folder.join("report.html"), report::page(evaluations).into_string().as_bytes())
}
