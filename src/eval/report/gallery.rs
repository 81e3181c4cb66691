//! Pictures of the parts, mistakes first.

use anyhow::Result;
use base64::Engine;
use image::RgbImage;
use maud::{Markup, html};

use super::super::{
    Category,
    dataset::Sample,
    figures::inspected,
    replay::{Replay, read_mask},
};
use crate::{
    cores,
    frame::{Frame, Mask, to_jpeg},
    geometry::{Rect, Size},
    inspector::{Inspector, Workspace},
    message::Verdict,
    progress::Progress,
};

const SIDE: u32 = 320;
const MISTAKES: usize = 60;
const CLOSE_CALLS: usize = 12;

pub fn gallery(category: &Category, replay: &Replay, inspector: &Inspector, progress: &Progress) -> Result<Markup> {
    let threshold = inspector.threshold();
    let mut parts: Vec<_> = inspected(category, replay).map(|(sample, scored)| (sample, scored.score)).collect();
    parts.sort_by(|a, b| (a.1 - threshold).abs().total_cmp(&(b.1 - threshold).abs()));
    let wrong = |(sample, score): &(&Sample, f64)| {
        sample.defect.is_some() != (Verdict::of(*score, threshold) == Verdict::Reject)
    };
    let (mistakes, right): (Vec<_>, Vec<_>) = parts.into_iter().partition(wrong);
    let shown: Vec<_> =
        mistakes.iter().rev().take(MISTAKES).chain(right.iter().take(CLOSE_CALLS)).map(|(sample, _)| *sample).collect();
    let mut cards = Vec::new();
    progress.begin("Drawing", shown.len());
    cores::for_each_in_order(
        shown,
        cores::available(),
        |workspace, sample| card(sample, inspector, workspace),
        |card| {
            progress.advance(1);
            card.map(|card| cards.push(card))
        },
    )?;
    Ok(html! {
        p.note {
            @match mistakes.len() {
                0 => "There are no mistakes. These are the closest calls.",
                count if count > MISTAKES => { "The worst " (MISTAKES) " of " (count) " mistakes, then the closest calls. scores.csv lists every image." },
                _ => "Every mistake, the worst first, then the closest calls.",
            }
            " The heat map is clear well below the threshold, blue just below it, amber at it and red far above."
        }
        .gallery { @for card in cards { (card) } }
    })
}

fn card(sample: &Sample, inspector: &Inspector, workspace: &mut Workspace) -> Result<Markup> {
    let frame = Frame::read(&sample.path)?;
    let (inspection, picture) = (inspector.inspect(&frame, workspace)?, frame.preview(SIDE)?);
    let mut heat = picture.clone();
    inspector.heat(&inspection, workspace).draw(&mut heat);
    let redrawn = inspector
        .gauge
        .reconstruction(workspace)
        .map(|image| Frame::encoded(to_jpeg(&image.to_rgb(), 95)?).preview(SIDE))
        .transpose()?;
    let truth =
        read_mask(sample, inspection.measurement.placement.frame).ok().map(|mask| outlined(picture.clone(), &mask));
    let (class, outcome) = match (&sample.defect, inspection.verdict) {
        (Some(_), Verdict::Pass) => ("wrong", "Escaped"),
        (None, Verdict::Reject) => ("wrong", "False reject"),
        (Some(_), Verdict::Reject) => ("right", "Caught"),
        (None, Verdict::Pass) => ("right", "Passed"),
    };
    let views =
        [("image", Some(picture)), ("reconstruction", redrawn), ("heat map", Some(heat)), ("true outline", truth)];
    Ok(html! {
        .card.(class) {
            p { b { (outcome) } " " code { (sample.key) } " scores " (super::figure(Some(inspection.measurement.score))) }
            .views {
                @for (caption, view) in views {
                    @if let Some(view) = view {
                        figure {
                            img alt=(caption) src={ "data:image/jpeg;base64," (base64::prelude::BASE64_STANDARD.encode(to_jpeg(&view, 82)?)) };
                            figcaption { (caption) }
                        }
                    }
                }
            }
        }
    })
}

/// Draws around the mask. A pixel of the picture is in it if any of the mask's is, so a hairline still shows.
fn outlined(mut picture: RgbImage, mask: &Mask) -> RgbImage {
    let size = Size::new(picture.width(), picture.height());
    let mut inside = vec![false; size.area()];
    for at in (0..mask.marked.len() as u32).filter(|&at| mask.marked[at as usize]) {
        let pixel =
            Rect { x: at % mask.size.width, y: at / mask.size.width, width: 1, height: 1 }.rescaled(mask.size, size);
        (pixel.y..pixel.y + pixel.height)
            .for_each(|y| inside[(y * size.width + pixel.x) as usize..][..pixel.width as usize].fill(true));
    }
    let is_inside = |x: u32, y: u32| x < size.width && y < size.height && inside[(y * size.width + x) as usize];
    for (x, y, pixel) in picture.enumerate_pixels_mut().filter(|(x, y, _)| !is_inside(*x, *y)) {
        if (y.saturating_sub(2)..=y + 2).any(|y| (x.saturating_sub(2)..=x + 2).any(|x| is_inside(x, y))) {
            *pixel = [0, 255, 120].into();
        }
    }
    picture
}
