//! Running a category through the inspector, and counting its pixels as they go by.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use super::dataset::Sample;
use crate::{
    cores::{self, lock},
    files,
    frame::{Frame, Mask, Placement},
    geometry::Size,
    inspector::{Inspector, Workspace},
    metrics::{GoodPixels, Histogram, PimoImage, PimoScale},
    progress::Progress,
    scoring::{Bilinear, Plane, Pooling, components},
};

pub const POOLINGS: [Pooling; 3] = [Pooling::Max, Pooling::Mean, Pooling::TopK];

/// One image that was inspected.
pub struct Scored {
    pub score: f64,
    /// By each of [`POOLINGS`].
    pub pooled: [f64; 3],
    pub sha256: String,
    pub pimo: Option<PimoImage>,
    /// Why a defective image is left out of the pixel metrics.
    pub mask_problem: Option<String>,
}

pub struct Replay {
    /// For each sample, its scores or why it has none.
    pub images: Vec<Result<Scored, String>>,
    pub pixels: Histogram,
    pub pimo: Result<PimoScale, String>,
}

/// What one thread counts. They are pooled, and merged at the end.
struct Counts {
    pixels: Histogram,
    good: GoodPixels,
}

pub fn replay(samples: &[Sample], inspector: &Inspector, progress: &Progress) -> Result<Replay> {
    let with_pixels = samples.iter().any(|sample| sample.mask.is_some());
    let good_count = samples.iter().filter(|sample| sample.defect.is_none()).count();
    let mut images: Vec<_> = samples.iter().map(|_| Err(String::new())).collect();
    let pool = Mutex::new(Vec::<Counts>::new());
    progress.begin("Replaying", samples.len());

    let mut pass = |defective: bool, scale: Option<&PimoScale>| {
        let work = |workspace: &mut Workspace, (index, sample): (usize, &Sample)| {
            let fresh = || Counts { pixels: Histogram::default(), good: GoodPixels::new(good_count) };
            let mut counts = with_pixels.then(|| lock(&pool).pop().unwrap_or_else(fresh));
            let scored = score(sample, inspector, workspace, counts.as_mut(), scale);
            lock(&pool).extend(counts);
            (index, scored.map_err(|error| format!("{error:#}")))
        };
        let chosen = samples.iter().enumerate().filter(|(_, sample)| sample.defect.is_some() == defective);
        cores::for_each_in_order(chosen, cores::available(), work, |(index, scored)| {
            images[index] = scored;
            progress.advance(1);
            Ok(())
        })
    };
    // The good images come first, since they set the scale that each defective one is measured on.
    pass(false, None)?;
    let mut good = GoodPixels::new(good_count);
    lock(&pool).iter().for_each(|counts| good.merge(&counts.good));
    let pimo = good.into_scale();
    pass(true, pimo.as_ref().ok())?;
    let mut pixels = Histogram::default();
    lock(&pool).drain(..).for_each(|counts| pixels.merge(&counts.pixels));
    Ok(Replay { images, pixels, pimo })
}

fn score(
    sample: &Sample,
    inspector: &Inspector,
    workspace: &mut Workspace,
    counts: Option<&mut Counts>,
    scale: Option<&PimoScale>,
) -> Result<Scored> {
    let frame = Frame::read(&sample.path)?;
    let measured = inspector.gauge.measure(&frame, workspace)?;
    let pooled = POOLINGS.map(|pooling| inspector.gauge.scorer.pool(pooling, &mut workspace.maps));
    let mut scored =
        Scored { score: measured.score, pooled, sha256: files::sha256(&frame.bytes), pimo: None, mask_problem: None };
    let (Some(counts), map, placement) = (counts, &workspace.maps.smooth, measured.placement) else {
        return Ok(scored);
    };
    if sample.defect.is_none() {
        rows(map, placement, placement.frame, |_, row| {
            counts.pixels.add_negatives(row);
            counts.good.add(row, placement.frame.area());
        });
        counts.good.count_image(placement.frame.area());
        return Ok(scored);
    }
    match read_mask(sample, placement.frame) {
        Ok(mask) => scored.pimo = count_defective(map, placement, &mask, &mut counts.pixels, scale),
        Err(error) => scored.mask_problem = Some(format!("{error:#}")),
    }
    Ok(scored)
}

pub fn read_mask(sample: &Sample, image: Size) -> Result<Mask> {
    let mask = Mask::decode(&Frame::read(sample.mask.as_ref().context("it has no mask")?)?)
        .context("its mask is unreadable")?;
    ensure!(mask.count() > 0, "its mask is empty");
    ensure!(
        (mask.size.aspect() / image.aspect() - 1.0).abs() <= 0.05,
        "its mask is {}, another shape than the image, {image}",
        mask.size
    );
    Ok(mask)
}

fn count_defective(
    map: &Plane,
    placement: Placement,
    mask: &Mask,
    pixels: &mut Histogram,
    scale: Option<&PimoScale>,
) -> Option<PimoImage> {
    let (runs, regions) = components(&mask.marked, mask.size.width as usize);
    let mut sizes = vec![0; regions];
    runs.iter().for_each(|run| sizes[run.region] += run.columns.len());
    let (mut runs, mut pimo) = (runs.into_iter().peekable(), scale.map(PimoScale::image));
    rows(map, placement, mask.size, |y, row| {
        let mut done = 0;
        while let Some(run) = runs.next_if(|run| run.row == y) {
            pixels.add_negatives(&row[done..run.columns.start]);
            done = run.columns.end;
            pixels.add_positives(&row[run.columns.clone()], sizes[run.region]);
            scale.zip(pimo.as_mut()).into_iter().for_each(|(scale, pimo)| scale.add(pimo, &row[run.columns.clone()]));
        }
        pixels.add_negatives(&row[done..]);
    });
    pimo
}

/// Each row of the whole frame's map at `size`. Pixels outside the region of interest score 0.
fn rows(map: &Plane, placement: Placement, size: Size, mut take: impl FnMut(usize, &[f32])) {
    let region = placement.region.rescaled(placement.frame, size);
    let mut line = vec![0.0; size.width as usize];
    (0..region.y as usize).for_each(|y| take(y, &line));
    Bilinear::default().rows(&map.values, map.size, region.size(), |y, row| {
        line[region.x as usize..][..row.len()].copy_from_slice(row);
        take(region.y as usize + y, &line);
    });
    line.fill(0.0);
    (region.y + region.height..size.height).for_each(|y| take(y as usize, &line));
}
