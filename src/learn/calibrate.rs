//! Scoring good parts and setting the threshold from them.

use anyhow::{Context, Result, ensure};

use super::{GoodImage, GoodImages, Learned, good_images::listing};
use crate::{
    cores,
    frame::{Frame, to_jpeg},
    geometry::Size,
    inspector::{Gauge, Inspector, Workspace},
    model::Kind,
    progress::Progress,
    recipe::{Measured, Recipe},
    scoring::{Threshold, quantile},
};

/// A larger JPEG, or any other file, is stored as a smaller JPEG: the reference only has to be the same each time.
const REFERENCE_BYTES: usize = 1 << 20;
const REFERENCE_SIDE: u32 = 1600;

/// Sets the threshold from those of `good` that the model was not fitted on.
pub fn calibrate(mut recipe: Recipe, good: &GoodImages, progress: &Progress) -> Result<Learned> {
    let unseen: Vec<&GoodImage> =
        good.images.iter().filter(|image| !recipe.provenance.fitted.contains_key(&image.sha256)).collect();
    let fitted = good.images.len() - unseen.len();
    ensure!(
        fitted == 0 || unseen.len() >= 2,
        "the model was fitted on {fitted} of these {} images, so their scores are too low to set a threshold: \
         give new good parts, or make the recipe again",
        good.images.len()
    );
    let prepare = &mut recipe.calibration.prepare;
    for image in &unseen {
        prepare.place(image.size).with_context(|| image.path.display().to_string())?;
    }
    prepare.aspect = [prepare.aspect[0].min(good.aspect[0]), prepare.aspect[1].max(good.aspect[1])];
    if let Some(camera) = &good.camera {
        recipe.calibration.camera.controls = camera.controls.clone();
    }

    let gauge = Gauge::new(&recipe)?;
    let measure = |workspace: &mut Workspace, image: &&GoodImage| -> Result<(f64, f32)> {
        let measured =
            gauge.measure(&Frame::read(&image.path)?, workspace).with_context(|| image.path.display().to_string())?;
        Ok((measured.score, peak(workspace)))
    };
    let (mut scored, mut peaks) = (Vec::new(), Vec::new());
    progress.begin("Calibrating", unseen.len());
    cores::for_each_in_order(&unseen, cores::available(), measure, |result| {
        let (score, peak) = result?;
        scored.push((unseen[scored.len()], score));
        peaks.push(peak);
        progress.advance(1);
        Ok(())
    })?;

    let mut learned = finish(recipe, &gauge, &scored, good)?;
    let calibration = &mut learned.recipe.calibration;
    if calibration.model.kind == Kind::Map {
        calibration.measured.ceiling = ceiling(&gauge, calibration.prepare.frame, peaks)?;
        calibration.check_ceiling()?;
    }
    if fitted > 0 {
        learned.notes.push(format!(
            "The model was fitted on {fitted} of the images, so the threshold comes from the other {}.",
            unseen.len()
        ));
    }
    Ok(learned)
}

fn peak(workspace: &Workspace) -> f32 {
    workspace.maps.raw.values.iter().copied().fold(f32::MIN, f32::max)
}

/// Where a clamped or saturating map stops, found by showing it nonsense. Other maps' highest peaks do not tie.
fn ceiling(gauge: &Gauge, frame: Size, mut peaks: Vec<f32>) -> Result<Option<f64>> {
    const PROBES: usize = 3;
    let (mut rng, size, mut workspace) = (fastrand::Rng::with_seed(0), frame.within(1024), Workspace::default());
    for _ in 0..PROBES {
        let colours: [[u8; 3]; 64] = std::array::from_fn(|_| [(); 3].map(|()| rng.u8(..)));
        let blocks = |x: u32, y: u32| colours[(8 * y / size.height * 8 + 8 * x / size.width) as usize].into();
        let nonsense = Frame::encoded(to_jpeg(&image::RgbImage::from_fn(size.width, size.height, blocks), 80)?);
        peaks.extend(gauge.measure(&nonsense, &mut workspace).ok().map(|_| peak(&workspace)));
    }
    let highest = peaks.iter().copied().fold(f32::MIN, f32::max);
    Ok((peaks.iter().filter(|&&peak| peak == highest).count() >= PROBES).then_some(highest.into()))
}

/// Sets the threshold again from the stored scores, which must still be valid.
pub fn set_threshold(mut recipe: Recipe, threshold: Threshold) -> Result<Learned> {
    Inspector::new(recipe.clone()).context("the stored scores cannot be used")?;
    recipe.calibration.threshold = threshold.fitted(&recipe.calibration.measured.scores)?;
    recipe.calibration.check_ceiling()?;
    let scores = &recipe.calibration.measured.scores;
    Ok(Learned {
        notes: warning(recipe.calibration.threshold, scores).into_iter().collect(),
        outliers: Vec::new(),
        recipe,
    })
}

fn warning(threshold: Threshold, scores: &[f64]) -> Option<String> {
    let too_low = scores.iter().all(|&score| score > threshold.value);
    too_low.then(|| "The threshold is below every good score, so nearly every part will be rejected.".into())
}

/// Completes a recipe from good scores: its threshold, reference frame and fingerprint.
pub fn finish(mut recipe: Recipe, gauge: &Gauge, scored: &[(&GoodImage, f64)], good: &GoodImages) -> Result<Learned> {
    let scores: Vec<f64> = scored.iter().map(|(_, score)| *score).collect();
    let threshold = recipe.calibration.threshold.fitted(&scores)?;
    let first = Frame::read(&scored.first().context("there are no good images")?.0.path)?;
    let reference = if first.is_jpeg() && first.bytes.len() <= REFERENCE_BYTES {
        first
    } else {
        let size = first.size()?;
        // A thin strip keeps enough rows for its shape to survive rounding.
        let side = REFERENCE_SIDE.max(128 * size.width.max(size.height) / size.width.min(size.height));
        Frame::encoded(to_jpeg(&first.preview(side.min(u16::MAX.into()))?, 92)?)
    };
    let reference_score = gauge.measure(&reference, &mut Workspace::default()).context("the reference frame")?.score;

    let [low, middle, high] = [0.25, 0.5, 0.75].map(|q| quantile(&scores, q));
    let fence = (high + 3.0 * (high - low)).max(middle + 0.25 * middle.abs());
    let mut outliers: Vec<_> =
        scored.iter().filter(|(_, score)| *score > fence).map(|(image, score)| (image.path.clone(), *score)).collect();
    outliers.sort_by(|a, b| b.1.total_cmp(&a.1));
    let notes = good.notes.iter().cloned().chain(warning(threshold, &scores)).collect();

    recipe.reference = reference.bytes;
    recipe.provenance.calibrated = listing(scored.iter().map(|(image, _)| *image));
    recipe.calibration.threshold = threshold;
    recipe.calibration.measured =
        Measured { fingerprint: recipe.fingerprint(), reference_score, scores, ceiling: None };
    Ok(Learned { recipe, notes, outliers })
}
