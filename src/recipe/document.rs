//! `calibration.toml` as text, with its comments.

use anyhow::Result;
use toml_edit::{DocumentMut, Item, Table, Value};

use super::Calibration;

const TEMPLATE: &str = r#"# A gonogo recipe. [threshold] and [camera] may be edited freely.
# After any other change it is refused until you run: gonogo calibrate RECIPE GOOD_DIR
format = 0

[threshold]
value = 0  # a score above this is a reject
method = 0  # how `gonogo calibrate` sets the value: "quantile", "mahalanobis" or "manual"
quantile = 0  # the share of good parts that "quantile" passes
sigmas = 0  # the standard deviations that "mahalanobis" adds to the mean good score

# This product's own settings, over those in the station's config, such as trigger_delay_ms = 40.
[camera]

# By the names that `gonogo cameras` lists.
[camera.controls]

[prepare]
frame = 0  # the width and height that roi is measured in
aspect = 0  # width over height of the calibration images; a frame over 5% outside this is refused
roi = 0  # x, y, width, height
size = 0  # the working size that the region is resized to
channels = 0
filter = 0  # "bilinear", "bicubic" or "lanczos3"
jpeg_reduction = 0  # JPEGs are decoded at one part in 1, 4 or 8

[model]
kind = 0  # "reconstruction" or "map"
output = 0  # the tensor to read
layout = 0  # "nchw" or "nhwc"
tile = 0  # the model's input
stride = 0  # from one tile to the next
margin = 0  # pixels discarded where tiles meet
scale = 0  # the model gets (value * scale - mean) / std of each value from 0 to 1
mean = 0
std = 0
output_range = 0  # a reconstruction is in the "input" range, or the "unit" range from 0 to 1

[scoring]
ssim_weight = 0  # a reconstruction's error is this much of 1 - SSIM, and the rest absolute error
ssim_window = 0
ssim_c1 = 0
ssim_c2 = 0
sigma = 0  # smoothing, in working pixels; 0 turns it off, and much more erases hairline cracks
pooling = 0  # "top_k", "max" or "mean"
top_fraction = 0  # the share of the inspected pixels that "top_k" averages

# Written by gonogo.
[measured]
fingerprint = 0  # of the model, the mask and the three tables above
reference_score = 0  # what reference.jpg must score
scores = 0  # of good parts that the model was not fitted on
"#;

/// The text for `calibration`, keeping the comments and layout of `existing` if there is one.
pub fn render(calibration: &Calibration, existing: Option<&str>) -> Result<String> {
    let mut document: DocumentMut = existing.unwrap_or(TEMPLATE).parse()?;
    update(&mut document, toml::to_string(calibration)?.parse::<DocumentMut>()?.as_table());
    if let Some(scores) = document["measured"]["scores"].as_array_mut() {
        for (index, score) in scores.iter_mut().enumerate() {
            score.decor_mut().set_prefix(if index % 4 == 0 { "\n    " } else { " " });
        }
        scores.set_trailing("\n");
    }
    Ok(document.to_string())
}

fn update(table: &mut Table, values: &Table) {
    table.retain(|key, _| values.contains_key(key));
    for (key, new) in values {
        match (table.get_mut(key), new) {
            (Some(Item::Table(old)), Item::Table(new)) => update(old, new),
            (Some(Item::Value(old)), Item::Value(new)) => {
                let mut new: Value = new.clone();
                *new.decor_mut() = old.decor().clone();
                *old = new;
            }
            _ => table[key] = new.clone(),
        }
    }
}
