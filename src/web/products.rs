//! The requests that change product, and that set one up.

use anyhow::{Context, Result};
use axum::{
    Extension, Json,
    body::Bytes,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    App, Refusal, Reply, Shared, Side, blocking,
    guard::Role,
    workshop::{Areas, Product, Set},
};
use crate::{frame::Frame, journal::SavedImages, learn::teach::Backbone};

type Answer = Reply<Json<Value>>;

/// Runs `work` on the named product. It gives its answer, and what to journal.
async fn edit(
    State(app): Shared,
    name: String,
    work: impl FnOnce(&Product) -> Result<(Value, String)> + Send + 'static,
) -> Answer {
    blocking(move || {
        let _one_at_a_time = crate::cores::lock(&app.workshop.editing);
        let (answer, change) = work(&app.workshop.product(&name)?)?;
        app.station.note(Role::Engineer.origin(), format!("{name:?}: {change}"));
        Ok(Json(answer))
    })
    .await
}

pub async fn list(State(app): Shared) -> Answer {
    blocking(move || {
        Ok(Json(json!({"products": app.station.config.shelf().names(), "in_setup": app.workshop.names()})))
    })
    .await
}

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

async fn switch(app: &App, name: String, role: Role) -> Answer {
    let inspector = app.station.change_product(name, role.origin()).await.context("the station is stopping")??;
    Ok(Json(json!({"name": inspector.name, "revision": inspector.revision})))
}

pub async fn change(State(app): Shared, Extension(role): Extension<Role>, Json(Named { name }): Json<Named>) -> Answer {
    switch(&app, name, role).await
}

pub async fn describe(State(app): Shared, Path(name): Path<String>) -> Answer {
    blocking(move || app.workshop.product(&name)?.describe()).await.map(Json)
}

pub async fn set_areas(app: Shared, Path(name): Path<String>, Json(areas): Json<Areas>) -> Answer {
    edit(app, name, move |product| {
        product.set_areas(&areas).map(|()| (json!({}), format!("set the areas to {}", json!(areas))))
    })
    .await
}

pub async fn upload(app: Shared, Path((name, set)): Path<(String, Set)>, body: Bytes) -> Answer {
    edit(app, name, move |product| {
        let file = product.add(set, &Frame::encoded(body.into()))?;
        Ok((json!({"file": file}), format!("uploaded {}/{file}", set.name())))
    })
    .await
}

#[derive(Deserialize)]
pub struct Marked {
    seq: u64,
    #[serde(rename = "as")]
    set: Set,
}

pub async fn mark(app: Shared, Path(name): Path<String>, Json(Marked { seq, set }): Json<Marked>) -> Answer {
    let state = app.station.config.state_dir.clone();
    edit(app, name, move |product| {
        let file = product
            .add(set, &Frame::read(&SavedImages::of(&state, seq).frame.context("that part's frame was not kept")?)?)?;
        Ok((json!({"file": file}), format!("marked part {seq} as {0}, now {0}/{file}", set.name())))
    })
    .await
}

pub async fn image(
    State(app): Shared,
    Path((name, set, file)): Path<(String, Set, String)>,
    Query(side): Query<Side>,
) -> Reply<Response> {
    side.of_file(
        app.workshop.product(&name)?.image(set, &file).map_err(|_| Refusal::not_found("there is no such image"))?,
    )
    .await
}

pub async fn remove_image(app: Shared, Path((name, set, file)): Path<(String, Set, String)>) -> Answer {
    edit(app, name, move |product| {
        product.remove(set, &file).map(|()| (json!({}), format!("took out {}/{file}", set.name())))
    })
    .await
}

#[derive(Deserialize)]
pub struct Count {
    count: usize,
}

pub async fn capture(
    State(app): Shared,
    Path(name): Path<String>,
    Json(Count { count }): Json<Count>,
) -> Reply<StatusCode> {
    app.workshop.capture(&name, count)?;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    #[serde(default)]
    backbone: Backbone,
}

pub async fn teach(State(app): Shared, Path(name): Path<String>, Json(lesson): Json<Lesson>) -> Reply<StatusCode> {
    app.workshop.teach(&name, lesson.backbone)?;
    Ok(StatusCode::ACCEPTED)
}

pub async fn job(State(app): Shared) -> Json<Value> {
    Json(app.workshop.job())
}

pub async fn stop_job(State(app): Shared) -> StatusCode {
    app.workshop.stop_capturing();
    StatusCode::ACCEPTED
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Moved {
    revision: String,
    threshold: f64,
}

pub async fn set_threshold(
    app: Shared,
    Path(name): Path<String>,
    Json(Moved { revision, threshold }): Json<Moved>,
) -> Answer {
    edit(app, name, move |product| {
        let made = product.with_threshold(&revision, threshold)?;
        Ok((json!({"revision": made}), format!("made revision {made} from {revision}, with the threshold {threshold}")))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Activation {
    revision: String,
    /// Go ahead even if it passes parts that were confirmed as bad.
    #[serde(default)]
    accept_escapes: bool,
}

pub async fn activate(app: Shared, Path(name): Path<String>, Json(wanted): Json<Activation>) -> Reply<Response> {
    // A task of its own, so that a closed tab cannot leave a revision installed and not running.
    tokio::spawn(replay_and_switch(app, name, wanted)).await.context("the activation failed")?
}

async fn replay_and_switch(
    app: Shared,
    name: String,
    Activation { revision, accept_escapes }: Activation,
) -> Reply<Response> {
    let Json(outcome) = edit(app.clone(), name.clone(), move |product| {
        let escapes = product.escapes(&revision)?;
        let refused = !escapes.is_empty() && !accept_escapes;
        if !refused {
            product.install(&revision)?;
        }
        let change = format!("{} revision {revision}, which passes {} parts confirmed as bad", if refused { "held back" } else { "activated" }, escapes.len());
        Ok((json!({"error": refused.then_some("this revision passes parts that were confirmed as bad"), "escapes": escapes}), change))
    })
    .await?;
    if !outcome["error"].is_null() {
        return Ok((StatusCode::CONFLICT, Json(outcome)).into_response());
    }
    switch(&app, name, Role::Engineer).await.map(IntoResponse::into_response)
}
