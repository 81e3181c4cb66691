//! Finding parts with no sensor, by how far the picture is from the empty belt.
//!
//! The signal is how wide the outline of what differs from the belt is, across the middle of the region. It peaks
//! when a part is centred, and dips between two parts even where they touch. Each peak is a part.

use std::time::Duration;

use anyhow::Result;

use crate::{
    frame::{Filter, Frame, Preparation, Preparer},
    geometry::{Rect, Size},
    message::Reason,
    source::Capture,
};

const SIDE: usize = 48;
/// How far along the belt the signal looks, and the test for being centred does, as shares of the region's length.
const FOCUS: [f32; 2] = [0.12, 0.25];
/// A peak is over when the signal has fallen by this share of it; a new one starts with a like rise.
const DIP: f32 = 0.15;
/// A part that holds still for this long, near the middle, is judged where it stands.
const REST: Duration = Duration::from_millis(200);

/// The way that the belt runs through the picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Travel {
    Horizontal,
    Vertical,
}

pub struct Presence {
    travel: Travel,
    preparation: Preparation,
    preparer: Preparer,
    belt: Vec<f32>,
    /// The least difference from the belt, on a scale of 0 to 1, that is part of a part.
    contrast: f32,
    /// The least signal that is a part.
    coverage: f32,
    phase: Phase,
    last_seen: Option<std::time::Instant>,
}

enum Phase {
    /// No part since the signal was at `trough`.
    Between { trough: f32 },
    /// A part is coming in; `best` shows it most nearly centred.
    Rising { peak: f32, best: Capture, steady_since: (f32, std::time::Instant) },
    /// The part has had its verdict.
    Judged { peak: f32 },
}

impl Presence {
    pub fn new(empty_belt: &Frame, region: Option<Rect>, travel: Travel, contrast: f32, coverage: f32) -> Result<Self> {
        let frame = empty_belt.size()?;
        let (roi, size) = (region.unwrap_or(Rect::whole(frame)), Size::square(SIDE as u32));
        let preparation = Preparation {
            frame,
            aspect: [frame.aspect(); 2],
            roi,
            size,
            channels: 3,
            filter: Filter::Bilinear,
            jpeg_reduction: 8,
        };
        preparation.validate()?;
        let mut preparer = Preparer::default();
        preparer.prepare(empty_belt, &preparation)?;
        let belt = preparer.image.values.clone();
        Ok(Self {
            travel,
            preparation,
            preparer,
            belt,
            contrast,
            coverage,
            phase: Phase::Between { trough: 0.0 },
            last_seen: None,
        })
    }

    /// The signal, and how far the covered area's centre is from the middle, as a share of the side.
    fn measure(&mut self, frame: &Frame) -> Result<(f32, f32)> {
        self.preparer.prepare(frame, &self.preparation)?;
        let cover = |along: usize, across: usize| {
            let at = if self.travel == Travel::Horizontal { across * SIDE + along } else { along * SIDE + across };
            let difference = |channel: usize| {
                (self.preparer.image.values[channel * SIDE * SIDE + at] - self.belt[channel * SIDE * SIDE + at]).abs()
            };
            (2.0 * (0..3).map(difference).fold(0.0, f32::max) / self.contrast - 1.5).clamp(0.0, 1.0)
        };
        let (mut signal, mut total, mut mass, mut moment) = (0.0, 0.0, 1e-6, 0.0);
        for along in 0..SIDE {
            // Holes count as covered, or a washer would be two parts.
            let covers: [f32; SIDE] = std::array::from_fn(|across| cover(along, across));
            let most = |part: &[f32]| part.iter().copied().fold(0.0, f32::max);
            let width = (0..SIDE).map(|across| most(&covers[..=across]).min(most(&covers[across..]))).sum::<f32>()
                / SIDE as f32;
            let offset = (along as f32 + 0.5) / SIDE as f32 - 0.5;
            let [near, far] = FOCUS.map(|spread| (-(offset / spread).powi(2) / 2.0).exp());
            (signal, total, mass, moment) =
                (signal + near * width, total + near, mass + far * width, moment + far * width * offset);
        }
        Ok((signal / total, (moment / mass).abs()))
    }

    /// Takes each frame, and gives a frame to judge once for each part. It arrives when the part was recognised.
    pub fn watch(&mut self, capture: Capture) -> Result<Option<Capture>> {
        let (signal, off_centre) = self.measure(capture.frame.as_ref().map_err(Clone::clone)?)?;
        let now = capture.arrived;
        // After a gap, what is in view may be another part than before. A folder's frames have no gaps.
        let gap = self
            .last_seen
            .replace(now)
            .is_some_and(|seen| !capture.period.is_zero() && now - seen > capture.longest_wait());
        if gap && let Phase::Rising { .. } = std::mem::replace(&mut self.phase, Phase::Between { trough: 0.0 }) {
            return Ok(Some(Capture {
                frame: Err(Reason::Camera.because("the camera lost sight of the part")),
                lost: 0,
                ..capture
            }));
        }
        let (phase, part) = match std::mem::replace(&mut self.phase, Phase::Between { trough: signal }) {
            Phase::Between { trough } if signal >= self.coverage && signal * (1.0 - DIP) > trough => {
                (Phase::Rising { peak: signal, best: capture, steady_since: (signal, now) }, None)
            }
            Phase::Between { trough } => (Phase::Between { trough: trough.min(signal) }, None),
            Phase::Rising { peak, best, .. } if signal < peak * (1.0 - DIP) => {
                (Phase::Between { trough: signal }, Some(best))
            }
            Phase::Rising { peak, best, steady_since: (level, since) } => {
                let steady_since = if (signal - level).abs() <= 0.01 * level { (level, since) } else { (signal, now) };
                if now - steady_since.1 >= REST && off_centre < 0.04 {
                    (Phase::Judged { peak: peak.max(signal) }, Some(capture))
                } else {
                    (
                        Phase::Rising {
                            peak: peak.max(signal),
                            best: if signal > peak { capture } else { best },
                            steady_since,
                        },
                        None,
                    )
                }
            }
            Phase::Judged { peak } if signal < peak * (1.0 - DIP) => (Phase::Between { trough: signal }, None),
            Phase::Judged { peak } => (Phase::Judged { peak: peak.max(signal) }, None),
        };
        self.phase = phase;
        Ok(part.map(|part| Capture { arrived: now, lost: 0, ..part }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Colour, PixelFormat, RawLayout};

    /// Discs of radius 40 at the given positions along a noisy belt, 120 across.
    fn belt(centres: &[i32], rng: &mut fastrand::Rng) -> Frame {
        let covered = |at: i32| centres.iter().any(|centre| (at % 120 - centre).pow(2) + (at / 120 - 60).pow(2) < 1600);
        let bytes = (0..120 * 120).map(|at| rng.u8(..8) + if covered(at) { 170 } else { 40 }).collect();
        Frame {
            bytes,
            raw: Some(RawLayout {
                format: PixelFormat::Grey8,
                size: Size::square(120),
                stride: 120,
                colour: Colour::default(),
            }),
        }
    }

    /// For parts at `offsets` behind the belt's `positions`, how far from the middle each judged part was.
    fn judged(offsets: &[i32], positions: impl Iterator<Item = i32>) -> Vec<i32> {
        let mut rng = fastrand::Rng::with_seed(10);
        let mut presence = Presence::new(&belt(&[], &mut rng), None, Travel::Horizontal, 0.1, 0.05).unwrap();
        let start = std::time::Instant::now();
        let watch = |(frame, position): (u32, i32)| {
            let centres: Vec<i32> = offsets.iter().map(|offset| position - offset).collect();
            let name = centres.iter().map(|centre| (centre - 60).abs()).min().map(|miss| miss.to_string());
            let capture = Capture {
                arrived: start + frame * Duration::from_millis(33),
                name,
                ..Capture::now(Ok(belt(&centres, &mut rng)))
            };
            presence.watch(capture).unwrap()?.name?.parse().ok()
        };
        (0..).zip(positions).filter_map(watch).collect()
    }

    #[test]
    fn each_part_is_judged_once_near_the_middle() {
        for speed in [1, 4, 13] {
            for offsets in [&[][..], &[0], &[0, 200, 330], &[0, 80, 160, 240]] {
                let misses = judged(offsets, (-60..520).step_by(speed));
                assert!(
                    misses.len() == offsets.len() && misses.iter().all(|&miss| miss <= 8),
                    "{offsets:?} at {speed}: {misses:?}"
                );
            }
        }
    }

    #[test]
    fn a_part_is_never_judged_on_a_picture_from_before_a_gap() {
        let (mut rng, start) = (fastrand::Rng::with_seed(21), std::time::Instant::now());
        let mut presence = Presence::new(&belt(&[], &mut rng), None, Travel::Horizontal, 0.1, 0.05).unwrap();
        let mut show = |ms: u64, centre: i32| {
            let (arrived, period) = (start + Duration::from_millis(ms), Duration::from_millis(33));
            presence.watch(Capture { arrived, period, ..Capture::now(Ok(belt(&[centre], &mut rng))) }).unwrap()
        };
        assert!(show(0, 40).is_none() && show(33, 55).is_none());
        assert_eq!(show(3000, 10).unwrap().frame.unwrap_err().reason, Reason::Camera);
    }

    #[test]
    fn a_part_that_stops_is_judged_once() {
        let stopping_at = |stop: i32| (-60..stop).step_by(6).chain([stop; 60]);
        assert_eq!(judged(&[0], stopping_at(60)), [0], "it is judged while it stands");
        for stop in [10, 40, 60, 90] {
            assert_eq!(judged(&[0], stopping_at(stop).chain((stop..200).step_by(6))).len(), 1, "stopping at {stop}");
        }
    }
}
