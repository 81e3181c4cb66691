//! `report.html`: one file that opens offline and prints well.

mod charts;
mod gallery;

use anyhow::Result;
use charts::{Axes, DEFECTIVE, GOOD, INK};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::Color;
use serde_json::{Value, json};

use super::{
    Category, Evaluation, Figures, HEADLINES, Subject,
    figures::{Ranked, confusion_at, inspected},
    replay::{Replay, Scored},
};
use crate::{message::to_json, metrics::PIMO_BOUNDS, progress::Progress, recipe::Losses, scoring::Pooling};

/// The PIMO curves drawn behind their mean.
const PIMO_CURVES: usize = 150;

pub fn figure(value: Option<f64>) -> String {
    value.map_or("–".into(), |value| {
        if value != 0.0 && value.abs() < 1e-3 { format!("{value:.2e}") } else { format!("{value:.4}") }
    })
}

pub fn page(evaluations: &[Evaluation]) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Inspection report" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                p.note { "Inspection report · gonogo " (env!("CARGO_PKG_VERSION")) " · " (jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M UTC")) }
                @if evaluations.len() > 1 {
                    h1 { "All categories" }
                    table {
                        tr { th {} @for (heading, ..) in HEADLINES { th { (heading) } } }
                        @for row in super::table(evaluations) { tr { @for cell in row { td { (cell) } } } }
                    }
                }
                @for section in evaluations.iter().filter_map(|evaluation| evaluation.section.as_ref()) { (section) }
                script { (PreEscaped(include_str!("report.js"))) }
            }
        }
    }
}

pub fn section(
    category: &Category,
    replay: &Replay,
    figures: &Figures,
    subject: &Subject,
    progress: &Progress,
) -> Result<Markup> {
    let scores_by = |score: &dyn Fn(&Scored) -> f64| {
        [false, true].map(|class| {
            inspected(category, replay)
                .filter(|(sample, _)| sample.defect.is_some() == class)
                .map(|(_, s)| score(s))
                .collect::<Vec<_>>()
        })
    };
    let scores = scores_by(&|scored| scored.score);
    let range = charts::span(scores.iter().flatten().copied().chain([figures.threshold]));
    let command = format!("gonogo calibrate {} --threshold=", shell_word(&subject.location));
    let thresholds = [
        ("In use", Some(figures.threshold)),
        ("Quantile", figures.quantile_threshold),
        ("Mahalanobis", figures.mahalanobis_threshold),
    ];
    let calibration = &subject.inspector.calibration;
    Ok(html! {
        section {
            h1 { (figures.category) }
            .finding { @for sentence in figures.finding() { p { (sentence) } } }
            @for (title, items) in figures.cautions() {
                .caution { b { (title) } ul { @for item in items { li { (item) } } } }
            }

            h2 { "Scores and threshold" }
            .trial data-scores=(to_json(&scores)) data-threshold=(figures.threshold) {
                p.legend { i.good {} "good " i.defective {} "defective" }
                (charts::histogram((1000, 280), &scores, range.clone(), Some(figures.threshold))?)
                .controls {
                    label { "Try another threshold " input type="range" step="any" min=(range.start) max=(range.end) value=(figures.threshold); }
                    p { output {} }
                    pre { (command) span.value { (figures.threshold) } }
                    p.note { "A threshold picked on these images will do less well on new ones." }
                }
            }
            .columns {
                table {
                    tr { th { "Threshold" } th { "value" } th { "caught" } th { "good rejected" } }
                    @for (name, value) in thresholds {
                        @if let Some(value) = value {
                            @let counts = confusion_at(value, category, replay);
                            tr {
                                td { (name) } td { (figure(Some(value))) }
                                td { (counts.true_positives) " of " (counts.defective()) } td { (counts.false_positives) " of " (counts.good()) }
                            }
                        }
                    }
                }
                @let counts = figures.image.confusion;
                table {
                    tr { th { "Truth" } th { "rejected" } th { "passed" } }
                    tr { td { "Defective" } td { (counts.true_positives) } td { (counts.false_negatives) } }
                    tr { td { "Good" } td { (counts.false_positives) } td { (counts.true_negatives) } }
                }
            }

            h2 { "Figures" }
            .columns {
                (figure_table(figures))
                table {
                    tr { th { "Recall by defect" } th { "caught" } th {} }
                    @for (name, defect) in &figures.image.recall_by_defect {
                        tr { td { (name) } td { (defect.caught) " of " (defect.count) } td { .bar { div style={ "width:" (100.0 * defect.recall) "%" } {} } } }
                    }
                }
            }
            .charts { (curves(figures)?) (pimo(category, replay, figures)?) (losses(&subject.provenance.losses)?) }

            h2 { "Pooling" }
            .charts {
                @for (index, pooled) in figures.pooling.iter().enumerate() {
                    @let scores = scores_by(&|scored| scored.pooled[index]);
                    figure {
                        figcaption {
                            (match pooled.pooling { Pooling::Max => "Max", Pooling::Mean => "Mean", Pooling::TopK => "Top-K" })
                            @if pooled.pooling == calibration.scoring.pooling { " (in use)" }
                            ": AUROC " (figure(pooled.ranked.auroc))
                        }
                        (charts::histogram((340, 220), &scores, charts::span(scores.iter().flatten().copied()), None)?)
                    }
                }
            }

            h2 { "Gallery" }
            (gallery::gallery(category, replay, &subject.inspector, progress)?)

            h2 { "Recipe" }
            table.settings {
                tr { td { "name" } td { (figures.recipe.name) " (" (subject.provenance.made_by) "), revision " (figures.recipe.revision) } }
                tr { td { "fingerprint" } td { code { (figures.recipe.fingerprint) } } }
                tr { td { "good scores" } td { (calibration.measured.scores.len()) } }
                @for table in ["threshold", "camera", "prepare", "model", "scoring"] {
                    tr { td { (table) } td { (settings(&json!(calibration)[table])) } }
                }
            }
        }
    })
}

fn settings(table: &Value) -> String {
    let set = table.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    set.map(|(key, value)| format!("{key} = {value}")).collect::<Vec<_>>().join(", ")
}

/// `text` as one word of a shell command.
fn shell_word(text: &str) -> String {
    let text = if text.starts_with('-') { format!("./{text}") } else { text.into() };
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

fn figure_table(figures: &Figures) -> Markup {
    let (image, pixel) = (&figures.image, &figures.pixel);
    let ranked = |r: &Ranked| [r.auroc, r.aupr, r.average_precision, r.crossover_threshold];
    let both = ["AUROC", "Area under PR", "Average precision", "Crossover threshold"]
        .into_iter()
        .zip(ranked(&image.ranked))
        .zip(ranked(&pixel.ranked));
    let of_images =
        [("Accuracy", image.accuracy), ("Precision", image.precision), ("Recall", image.recall), ("F1", image.f1)];
    let of_pixels = [
        ("AUPIMO", pixel.aupimo),
        ("AUPRO", pixel.aupro),
        ("Threshold at 1e-5", pixel.threshold_limit),
        ("Caught at 1e-5", pixel.catch_at_limit),
    ];
    html! {
        table {
            tr { th {} th { "by image" } th { "by pixel" } }
            @for ((name, image), pixel) in both { tr { td { (name) } td { (figure(image)) } td { (figure(pixel)) } } }
            @for (name, value) in of_images { tr { td { (name) } td { (figure(value)) } td {} } }
            @for (name, value) in of_pixels { tr { td { (name) } td {} td { (figure(value)) } } }
        }
    }
}

fn curves(figures: &Figures) -> Result<Markup> {
    let (image, line) = (&figures.image, GOOD.stroke_width(2));
    let in_use = image.false_reject_rate.zip(image.recall).map(<[f64; 2]>::from);
    Ok(html! {
        @if let Some(ranking) = &image.ranked.curves {
            figure { figcaption { "ROC by image; the dot is the threshold" } (Axes::unit("good parts rejected", "recall").lines(&[(line, &ranking.roc)], in_use)?) }
        }
        @for (by, ranked) in [("image", &image.ranked), ("pixel", &figures.pixel.ranked)] {
            @if let Some(ranking) = &ranked.curves {
                figure {
                    figcaption { "PR by " (by) "; the dot is the crossover" }
                    (Axes::unit("recall", "precision").lines(&[(line, &ranking.pr)], Some(ranking.crossover))?)
                }
            }
        }
        @if let Some(ranking) = &figures.pixel.ranked.curves {
            figure { figcaption { "ROC by pixel" } (Axes::unit("good pixels marked", "recall").lines(&[(line, &ranking.roc)], None)?) }
        }
    })
}

fn pimo(category: &Category, replay: &Replay, figures: &Figures) -> Result<Markup> {
    let curves: Vec<Vec<f64>> =
        inspected(category, replay).filter_map(|(_, scored)| Some(scored.pimo.as_ref()?.curve())).collect();
    let Some(length) = curves.first().map(Vec::len).filter(|_| figures.pixel.aupimo.is_some()) else {
        return Ok(html! {});
    };
    let [low, high] = PIMO_BOUNDS.map(f64::log10);
    let points = |recall: &dyn Fn(usize) -> f64| {
        (0..length).map(|i| [low + (high - low) * i as f64 / (length - 1) as f64, recall(i)]).collect::<Vec<_>>()
    };
    let each: Vec<_> =
        curves.iter().step_by(curves.len().div_ceil(PIMO_CURVES)).map(|curve| points(&|i| curve[i])).collect();
    let mean = points(&|i| curves.iter().map(|curve| curve[i]).sum::<f64>() / curves.len() as f64);
    let series: Vec<_> = each
        .iter()
        .map(|curve| (GOOD.mix(0.2).stroke_width(1), &curve[..]))
        .chain([(DEFECTIVE.stroke_width(3), &mean[..])])
        .collect();
    let x_label = &|power: &f64| format!("{:.1}", 1e5 * 10f64.powf(*power));
    let axes = Axes { x: ("good pixels marked in 100,000", low..high), x_label, ..Axes::unit("", "pixel recall") };
    Ok(html! { figure { figcaption { "PIMO of each image, and the mean" } (axes.lines(&series, None)?) } })
}

fn losses(losses: &Losses) -> Result<Markup> {
    let all = [
        ("train", "ink", INK, &losses.train),
        ("val_good", "good", GOOD, &losses.val_good),
        ("val_anomalous", "defective", DEFECTIVE, &losses.val_anomalous),
    ];
    let present: Vec<_> = all.into_iter().filter(|series| !series.3.is_empty()).collect();
    let Some(epochs) = present.iter().map(|series| series.3.len()).max() else { return Ok(html! {}) };
    let points: Vec<Vec<[f64; 2]>> = present
        .iter()
        .map(|series| (1..).zip(series.3).map(|(epoch, &loss)| [f64::from(epoch), loss]).collect())
        .collect();
    let top = charts::span(points.iter().flatten().map(|point| point[1])).end;
    let series: Vec<_> =
        present.iter().zip(&points).map(|(series, points)| (series.2.stroke_width(2), &points[..])).collect();
    Ok(html! {
        figure {
            figcaption.legend { "Loss " @for (name, class, ..) in &present { i.(class) {} (name) " " } }
            (Axes { x: ("epoch", 0.0..epochs as f64), y: ("loss", 0.0..top), ..Axes::unit("", "") }.lines(&series, None)?)
        }
    })
}
