//! Counts and recent scores, and the alarms that come of them.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use super::config::Alarms;
use crate::{
    message::{Alarm, AlarmKind, PartResult, Reason},
    scoring::quantile,
};

/// Results kept for latency, the page's chart and trying out a threshold.
const RECENT: usize = 500;
/// Parts in a row that could not be judged before the status says so.
const UNJUDGED: u32 = 3;

#[derive(Clone, Default, Serialize)]
pub struct Stats {
    pub parts: u64,
    pub passed: u64,
    pub rejected: u64,
    pub reject_rate: Option<f64>,
    pub reasons: BTreeMap<&'static str, u64>,
    pub skipped_frames: u64,
    /// Over the last few hundred parts.
    pub latency_ms: Option<Latency>,
    /// Results that the broker has yet to acknowledge.
    pub backlog: u64,
    pub dropped_results: u64,
    /// Images that came faster than the disk took them.
    pub dropped_images: u64,
}

#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
}

impl Latency {
    pub fn of(milliseconds: &[f64]) -> Option<Self> {
        let at = |q: f64| (quantile(milliseconds, q) * 1e3).round() / 1e3;
        (!milliseconds.is_empty()).then(|| Self { p50: at(0.5), p99: at(0.99) })
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Recent {
    pub seq: u64,
    pub score: Option<f64>,
    pub rejected: u8,
    #[serde(skip)]
    latency_ms: f64,
}

/// Since the daemon started; the scores, since the model last changed.
#[derive(Default)]
pub struct Tally {
    pub counts: Stats,
    pub recent: VecDeque<Recent>,
    scores: VecDeque<f64>,
    rejects_in_a_row: u32,
    unjudged_in_a_row: u32,
}

impl Tally {
    /// Counts a result, and gives the alarms that it raises or clears.
    pub fn add(&mut self, result: &PartResult, limits: &Alarms, mut alarm: impl FnMut(Alarm)) {
        self.counts.parts += 1;
        self.counts.passed += u64::from(result.reason.is_none());
        if let Some(reason) = result.reason {
            self.counts.rejected += 1;
            *self.counts.reasons.entry(reason.as_str()).or_default() += 1;
        }
        self.recent.push_back(Recent {
            seq: result.seq,
            score: result.score,
            rejected: result.rejected,
            latency_ms: result.latency_ms,
        });
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
        self.scores.extend(result.score);
        self.scores.drain(..self.scores.len().saturating_sub(limits.drift_window.into()));

        let mut streak = |count: &mut u32, goes_on: bool, limit: u32, kind: AlarmKind, detail: &dyn Fn() -> String| {
            let was = std::mem::replace(count, if goes_on { count.saturating_add(1) } else { 0 });
            if (was >= limit) != (*count >= limit) {
                alarm(if goes_on { kind.raise(detail()) } else { kind.clear() });
            }
        };
        let limit = limits.consecutive_rejects;
        streak(&mut self.rejects_in_a_row, result.reason.is_some(), limit, AlarmKind::ConsecutiveRejects, &|| {
            format!("{limit} rejects in a row")
        });
        let unjudged = matches!(result.reason, Some(Reason::BadFrame | Reason::Model | Reason::Overrun))
            && result.recipe.is_some();
        let detail = || format!("parts are not being inspected: {}", result.detail.as_deref().unwrap_or_default());
        streak(&mut self.unjudged_in_a_row, unjudged, UNJUDGED, AlarmKind::Frames, &detail);
    }

    pub fn forget_scores(&mut self) {
        self.scores.clear();
        self.recent.clear();
    }

    /// Whether the usual score has moved away from that of the calibration. A median ignores the odd bad part.
    pub fn drift(&self, good: &[f64], limits: &Alarms, drifting: bool) -> Option<Alarm> {
        if self.scores.len() < usize::from(limits.drift_window).max(1) || good.len() < 2 {
            return drifting.then(|| AlarmKind::Drift.clear());
        }
        let [low, usual, high] = [0.16, 0.5, 0.84].map(|q| quantile(good, q));
        let now = quantile(&Vec::from(self.scores.clone()), 0.5);
        // It clears nearer than it is raised, so that it does not flutter.
        let allowed = limits.drift_sigmas * (high - low) / 2.0 * if drifting { 0.75 } else { 1.0 };
        let detail = format_args!(
            "the median score is {now:.4}, and was {usual:.4} at calibration: check the lens, lamp and fixture"
        );
        (((now - usual).abs() > allowed) != drifting)
            .then(|| if drifting { AlarmKind::Drift.clear() } else { AlarmKind::Drift.raise(detail) })
    }

    pub fn stats(&self) -> Stats {
        let Stats { parts, rejected, .. } = self.counts;
        let latencies: Vec<f64> = self.recent.iter().map(|recent| recent.latency_ms).collect();
        Stats {
            reject_rate: (parts > 0).then(|| rejected as f64 / parts as f64),
            latency_ms: Latency::of(&latencies),
            ..self.counts.clone()
        }
    }
}
