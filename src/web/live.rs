//! The station as it is now. Viewers ask, and nothing is pushed, so a stalled one holds nothing up.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot};

use super::{Refusal, Reply, Shared, blocking, jpeg};
use crate::{
    daemon::{Recent, Stats},
    frame::{Frame, to_jpeg},
    message::{Alarm, PartResult, Status, Trigger},
};

const SIDE: u32 = 720;
/// However many watch, encoding takes at most one part in this many of a core.
const DUTY: u32 = 40;

#[derive(Serialize)]
struct Live<'a> {
    station: &'a str,
    status: Status,
    ready: bool,
    mode: crate::daemon::Mode,
    recipe: Option<Value>,
    has_broker: bool,
    frame: Option<crate::geometry::Size>,
    stats: Stats,
    alarms: Vec<&'a Alarm>,
    latest: Option<&'a PartResult>,
    latest_age_ms: Option<u128>,
    recent: &'a std::collections::VecDeque<Recent>,
}

pub async fn state(State(app): Shared) -> Response {
    let frame = app.station.feed.latest().and_then(|frame| frame.size().ok());
    let (config, board) = (&app.station.config, app.station.board());
    let live = Live {
        station: &config.station,
        status: board.status(),
        ready: board.is_ready(),
        mode: config.trigger.mode,
        recipe: board
            .inspector()
            .map(|found| json!({"name": found.name, "revision": found.revision, "threshold": found.threshold()})),
        has_broker: config.mqtt.is_some(),
        frame,
        stats: board.tally.stats(),
        alarms: board.alarms.values().collect(),
        latest: board.latest.as_ref().map(|shown| &shown.result),
        latest_age_ms: board.latest.as_ref().map(|shown| shown.decided.elapsed().as_millis()),
        recent: &board.tally.recent,
    };
    Json(live).into_response()
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum View {
    /// The newest frame.
    #[serde(rename = "camera.jpg")]
    Camera,
    /// The last part, under its heat map.
    #[serde(rename = "part.jpg")]
    Part,
}

/// The last picture of each view, which all viewers share.
#[derive(Default)]
pub struct Pictures([Mutex<Option<Encoded>>; 2]);

struct Encoded {
    of: Weak<Frame>,
    /// The part that it shows.
    seq: u64,
    bytes: Bytes,
    keep_until: Instant,
}

pub async fn picture(State(app): Shared, Path(view): Path<View>) -> Reply<Response> {
    let mut held = app.pictures.0[view as usize].lock().await;
    let shown = app.station.board().latest.clone().filter(|_| view == View::Part);
    let frame = if view == View::Part {
        shown.as_ref().and_then(|shown| shown.frame.clone())
    } else {
        app.station.feed.latest()
    };
    let Some(frame) = frame else { return Ok(StatusCode::NO_CONTENT.into_response()) };
    let (of, seq, start) = (Arc::downgrade(&frame), shown.as_ref().map_or(0, |shown| shown.result.seq), Instant::now());
    let encoded = match held.take().filter(|encoded| encoded.of.ptr_eq(&of) || start < encoded.keep_until) {
        Some(encoded) => encoded,
        None => {
            let draw = move || {
                let spent = crate::clock::thread_time();
                let mut picture = frame.preview(SIDE)?;
                shown.iter().filter_map(|shown| shown.heat.as_ref()).for_each(|heat| heat.draw(&mut picture));
                Ok((to_jpeg(&picture, 80)?, crate::clock::thread_time() - spent))
            };
            // A frame that cannot be decoded has its reject to say so.
            let Ok((bytes, spent)) = blocking(draw).await else { return Ok(StatusCode::NO_CONTENT.into_response()) };
            Encoded { of, seq, bytes: bytes.into(), keep_until: start + (DUTY * spent).max(Duration::from_millis(100)) }
        }
    };
    let encoded = held.insert(encoded);
    Ok(([("gonogo-seq", encoded.seq.to_string())], jpeg(encoded.bytes.clone())).into_response())
}

pub async fn trigger(State(app): Shared, body: Bytes) -> Reply<Json<PartResult>> {
    let (reply, result) = oneshot::channel();
    app.station.trigger(Trigger { reply: Some(reply), ..Trigger::from_payload(&body) })?;
    result.await.map(Json).map_err(|_| Refusal(StatusCode::SERVICE_UNAVAILABLE, "the station is stopping".into()))
}
