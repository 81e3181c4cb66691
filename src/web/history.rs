//! Past results and their pictures.

use std::io::{self, Write};

use axum::{
    Json,
    body::Body,
    extract::{Path, Query, State},
    http::header,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};

use super::{Refusal, Reply, Shared, Side, blocking};
use crate::{
    journal::{Change, CsvWriter, Filter, History, SavedImages},
    message::PartResult,
};

const USUAL_PAGE: usize = 48;
const LARGEST_PAGE: usize = 1000;
static EXPORTS: Semaphore = Semaphore::const_new(4);

#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    result: PartResult,
    has_frame: bool,
    has_heat: bool,
}

pub async fn list(State(app): Shared, Query(filter): Query<Filter>) -> Reply<Json<Vec<Listed>>> {
    blocking(move || {
        let folder = &app.station.config.state_dir;
        let listed = |result: PartResult| {
            let SavedImages { frame, heat } = SavedImages::of(folder, result.seq);
            Listed { result, has_frame: frame.is_some(), has_heat: heat.is_some() }
        };
        let results = History::open(folder)?.newest(&filter, filter.limit.unwrap_or(USUAL_PAGE).min(LARGEST_PAGE))?;
        Ok(Json(results.into_iter().map(listed).collect()))
    })
    .await
}

struct Chunks(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.into())).map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub async fn csv(State(app): Shared, Query(filter): Query<Filter>) -> Reply<Response> {
    let permit =
        EXPORTS.try_acquire().map_err(|_| anyhow::anyhow!("too many exports are under way: try again shortly"))?;
    let history = blocking(move || History::open(&app.station.config.state_dir)).await?;
    let (chunks, mut stream) = mpsc::channel(4);
    // A thread of its own, since a slow reader may hold it for long.
    std::thread::spawn(move || {
        crate::cores::give_way();
        let export =
            |mut csv: CsvWriter<Chunks>| history.each(&filter, |json| csv.write(json)).and_then(|()| csv.finish());
        if let Err(error) = CsvWriter::new(Chunks(chunks.clone())).and_then(export) {
            let _ = chunks.blocking_send(Err(io::Error::other(error)));
        }
        drop(permit);
    });
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=results.csv"),
    ];
    Ok((headers, Body::from_stream(futures_util::stream::poll_fn(move |context| stream.poll_recv(context))))
        .into_response())
}

#[derive(PartialEq, Deserialize)]
pub enum View {
    #[serde(rename = "frame.jpg")]
    Frame,
    #[serde(rename = "heat.jpg")]
    Heat,
}

pub async fn picture(
    State(app): Shared,
    Path((seq, view)): Path<(u64, View)>,
    Query(side): Query<Side>,
) -> Reply<Response> {
    let saved = blocking(move || Ok(SavedImages::of(&app.station.config.state_dir, seq))).await?;
    side.of_file(
        if view == View::Heat { saved.heat } else { saved.frame }
            .ok_or(Refusal::not_found("that picture was not kept"))?,
    )
    .await
}

pub async fn changes(State(app): Shared) -> Reply<Json<Vec<Change>>> {
    blocking(move || History::open(&app.station.config.state_dir)?.changes(200)).await.map(Json)
}
