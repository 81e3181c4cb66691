//! `/metrics` and `/healthz`.

use anyhow::Result;
use axum::{
    Json,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};

use super::{Reply, Shared};
use crate::{
    daemon::Station,
    message::{self, AlarmKind, Reason},
};

pub async fn health(State(app): Shared) -> impl IntoResponse {
    let state = app.station.board().status().state;
    (
        if state == message::State::Running { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE },
        Json(serde_json::json!({"state": state})),
    )
}

pub async fn metrics(State(app): Shared) -> Reply<impl IntoResponse> {
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], render(&app.station)?))
}

fn render(station: &Station) -> Result<String> {
    let (registry, board) = (Registry::new_custom(Some("gonogo".into()), None)?, station.board());
    let stats = board.tally.stats();
    // A name that ends in `_total` is a counter's. With no label, each value is given as `("", value)`.
    let add = |name: &str, help: &str, label: Option<&str>, values: &[(&str, f64)]| -> Result<()> {
        let (options, labels) = (Opts::new(name, help), label.as_slice());
        if name.ends_with("_total") {
            let family = CounterVec::new(options, labels)?;
            values.iter().for_each(|(key, value)| family.with_label_values(&[key][..labels.len()]).inc_by(*value));
            return Ok(registry.register(Box::new(family))?);
        }
        let family = GaugeVec::new(options, labels)?;
        values.iter().for_each(|(key, value)| family.with_label_values(&[key][..labels.len()]).set(*value));
        Ok(registry.register(Box::new(family))?)
    };
    let reasons =
        Reason::ALL.map(|reason| (reason.as_str(), stats.reasons.get(reason.as_str()).copied().unwrap_or(0) as f64));
    let names = AlarmKind::ALL.map(|kind| serde_json::json!(kind));
    let alarms: Vec<_> = names
        .iter()
        .zip(AlarmKind::ALL)
        .map(|(name, kind)| (name.as_str().unwrap_or_default(), board.alarms.contains_key(&kind).into()))
        .collect();
    add(
        "parts_total",
        "Parts by verdict.",
        Some("verdict"),
        &[("pass", stats.passed as f64), ("reject", stats.rejected as f64)],
    )?;
    add("rejects_total", "Rejects by reason.", Some("reason"), &reasons)?;
    add("alarm", "Whether each alarm is active.", Some("kind"), &alarms)?;
    let plain = [
        ("skipped_frames_total", "Frames that a newer one replaced.", Some(stats.skipped_frames as f64)),
        ("dropped_results_total", "Undelivered results dropped for lack of room.", Some(stats.dropped_results as f64)),
        ("dropped_images_total", "Images that came faster than the disk took them.", Some(stats.dropped_images as f64)),
        ("backlog_results", "Results that the broker has yet to acknowledge.", Some(stats.backlog as f64)),
        ("ready", "Whether a part would be inspected now.", Some(board.is_ready().into())),
        (
            "latency_median_seconds",
            "Median time to a verdict, over recent parts.",
            stats.latency_ms.map(|latency| latency.p50 / 1e3),
        ),
        (
            "latency_p99_seconds",
            "99th percentile of the time to a verdict, over recent parts.",
            stats.latency_ms.map(|latency| latency.p99 / 1e3),
        ),
        ("threshold", "The running recipe's threshold.", board.inspector().map(|inspector| inspector.threshold())),
        ("score", "The last part's score.", board.latest.as_ref().and_then(|shown| shown.result.score)),
    ];
    plain
        .into_iter()
        .try_for_each(|(name, help, value)| add(name, help, None, value.map(|value| ("", value)).as_slice()))?;
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}
