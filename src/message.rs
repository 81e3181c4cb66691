//! What the station says and is told: results, status, alarms and triggers.

use std::{collections::BTreeMap, fmt, time::Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use crate::limits;

/// V4L2 controls by the names that `gonogo cameras` and `v4l2-ctl` print.
pub type Controls = BTreeMap<String, i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Reject,
}

impl Verdict {
    /// Only a finite score at or below the threshold passes.
    pub fn of(score: f64, threshold: f64) -> Self {
        if score.is_finite() && score <= threshold { Self::Pass } else { Self::Reject }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Reject => "reject",
        }
    }
}

/// Why a part was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Anomaly,
    Camera,
    BadFrame,
    Overrun,
    Model,
}

impl Reason {
    pub const ALL: [Self; 5] = [Self::Anomaly, Self::Camera, Self::BadFrame, Self::Overrun, Self::Model];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Anomaly => "anomaly",
            Self::Camera => "camera",
            Self::BadFrame => "bad_frame",
            Self::Overrun => "overrun",
            Self::Model => "model",
        }
    }

    pub fn because(self, cause: impl fmt::Display) -> Fault {
        Fault { reason: self, detail: format!("{cause:#}") }
    }
}

/// Why a part was not inspected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub reason: Reason,
    pub detail: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Fault {}

/// A box around a defect, in camera pixels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
    pub peak: f32,
}

/// One part's result, as published and journalled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartResult {
    pub id: String,
    pub seq: u64,
    #[serde(serialize_with = "milliseconds")]
    pub time: Timestamp,
    pub station: String,
    pub recipe: Option<String>,
    pub revision: Option<String>,
    pub part_id: Option<String>,
    pub verdict: Verdict,
    /// The verdict as 0 or 1, because Telegraf drops strings.
    pub rejected: u8,
    pub reason: Option<Reason>,
    /// What went wrong, for a part that was not inspected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    pub score: Option<f64>,
    pub threshold: Option<f64>,
    pub regions: Vec<Region>,
    pub latency_ms: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger_to_exposure_ms: Option<f64>,
    pub late: bool,
}

/// RFC 3339 with exactly three decimals, so that times sort as text.
pub fn milliseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}

pub fn to_json(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("messages have only string keys")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Setup,
    Running,
    Degraded,
    Offline,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Status {
    pub state: State,
    pub detail: String,
    pub recipe: Option<String>,
    pub version: &'static str,
}

impl Status {
    pub fn new(state: State, detail: impl Into<String>, recipe: Option<String>) -> Self {
        Self { state, detail: detail.into(), recipe, version: env!("CARGO_PKG_VERSION") }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AlarmKind {
    Camera,
    /// The camera's picture is not of the recipe's shape.
    Format,
    /// Several parts in a row could not be judged.
    Frames,
    Recipe,
    Broker,
    Disk,
    Images,
    Gpio,
    ResultsDropped,
    ConsecutiveRejects,
    Drift,
}

/// Something needs a person, or no longer does.
#[derive(Clone, Debug, Serialize)]
pub struct Alarm {
    pub kind: AlarmKind,
    pub active: bool,
    pub detail: String,
    #[serde(serialize_with = "milliseconds")]
    pub time: Timestamp,
}

impl AlarmKind {
    pub const ALL: [Self; 11] = [
        Self::Camera,
        Self::Format,
        Self::Frames,
        Self::Recipe,
        Self::Broker,
        Self::Disk,
        Self::Images,
        Self::Gpio,
        Self::ResultsDropped,
        Self::ConsecutiveRejects,
        Self::Drift,
    ];

    /// Whether it is a fault of the station, rather than news of the parts or of the past.
    pub fn degrades(self) -> bool {
        !matches!(self, Self::Gpio | Self::ResultsDropped | Self::ConsecutiveRejects | Self::Drift)
    }

    pub fn raise(self, cause: impl fmt::Display) -> Alarm {
        Alarm { kind: self, active: true, detail: format!("{cause:#}"), time: Timestamp::now() }
    }

    pub fn clear(self) -> Alarm {
        Alarm { active: false, ..self.raise("") }
    }

    pub fn unless<T>(self, outcome: &anyhow::Result<T>) -> Alarm {
        outcome.as_ref().map_or_else(|error| self.raise(error), |_| self.clear())
    }
}

/// A result on its way to the broker.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The connection that it is meant for. On any other it is dropped, and the journal sends it again.
    pub connection: u64,
    pub seq: u64,
    pub verdict: Verdict,
    pub json: String,
    /// When it turns late; `None` if it already is.
    pub live_until: Option<Instant>,
}

/// What becomes of the link to the broker.
#[derive(Clone, Copy, Debug)]
pub enum LinkEvent {
    Up { connection: u64 },
    Down,
    Acknowledged { seq: u64 },
}

/// A part has arrived.
#[derive(Debug)]
pub struct Trigger {
    pub at: Instant,
    /// An error if the request was malformed: it still stands for a part, which is rejected.
    pub part_id: Result<Option<String>, String>,
    pub reply: Option<tokio::sync::oneshot::Sender<PartResult>>,
}

impl Trigger {
    pub fn at(at: Instant) -> Self {
        Self { at, part_id: Ok(None), reply: None }
    }

    /// A trigger now, from an empty payload or `{"part_id": "..."}`. PLC gateways often send the id as a number.
    pub fn from_payload(payload: &[u8]) -> Self {
        use serde_json::{Map, Value};
        let parse = || match serde_json::from_slice::<Map<_, _>>(payload).map(|mut body| body.remove("part_id")) {
            _ if payload.trim_ascii().is_empty() => Ok(None),
            Ok(None | Some(Value::Null)) => Ok(None),
            Ok(Some(Value::Number(id))) => Ok(Some(id.to_string())),
            Ok(Some(Value::String(id))) if id.len() <= limits::PART_ID_BYTES => Ok(Some(id)),
            Ok(_) => Err(format!("part_id must be text of at most {} bytes", limits::PART_ID_BYTES)),
            Err(_) => Err(r#"a trigger must be empty or {"part_id": "..."}"#.to_owned()),
        };
        Self { part_id: parse(), ..Self::at(Instant::now()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finite_score_within_the_threshold_passes() {
        assert_eq!(Verdict::of(0.5, 0.5), Verdict::Pass);
        for (score, threshold) in [(0.51, 0.5), (f64::NAN, 0.5), (f64::NEG_INFINITY, 0.5), (0.1, f64::NAN)] {
            assert_eq!(Verdict::of(score, threshold), Verdict::Reject);
        }
    }

    #[test]
    fn trigger_payloads() {
        let id = |payload: &str| Trigger::from_payload(payload.as_bytes()).part_id;
        assert_eq!(id(" \r\n"), Ok(None));
        assert_eq!(id("{}"), Ok(None));
        assert_eq!(id(r#"{"part_id": 77}"#), Ok(Some("77".into())));
        assert_eq!(id(r#"{"part_id": "A/#", "lane": 2}"#), Ok(Some("A/#".into())));
        assert!(id("A-77").is_err());
        assert!(id(&format!(r#"{{"part_id": "{}"}}"#, "x".repeat(257))).is_err());
    }
}
