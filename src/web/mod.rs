//! The station's page, and the JSON API behind it.

mod guard;
mod history;
mod live;
mod metrics;
mod products;
mod workshop;

use std::{net::TcpListener, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{get, post, put},
    serve::ListenerExt,
};
use guard::{Guard, Role};
use workshop::Workshop;

use crate::daemon::{Station, Web};

const JSON_BYTES: usize = 64 << 10;
const UPLOAD_BYTES: usize = 40 << 20;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/app.js", SCRIPT, include_str!("assets/app.js")),
    ("/common.js", SCRIPT, include_str!("assets/common.js")),
    ("/live.js", SCRIPT, include_str!("assets/live.js")),
    ("/history.js", SCRIPT, include_str!("assets/history.js")),
    ("/setup.js", SCRIPT, include_str!("assets/setup.js")),
    ("/areas.js", SCRIPT, include_str!("assets/areas.js")),
];

/// A bound port, so that a bad address or token file stops the station before anything has started.
pub struct Server {
    listener: TcpListener,
    guard: Guard,
}

struct App {
    station: Arc<Station>,
    guard: Guard,
    pictures: live::Pictures,
    workshop: Workshop,
}

type Shared = axum::extract::State<Arc<App>>;

impl Server {
    pub fn bind(settings: &Web) -> Result<Self> {
        let guard = Guard::new(settings)?;
        let listener = TcpListener::bind(settings.listen)
            .with_context(|| format!("web.listen: cannot listen on {}", settings.listen))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, guard })
    }

    pub fn url(&self) -> String {
        self.listener.local_addr().map(|address| format!("http://{address}/")).unwrap_or_default()
    }

    pub async fn serve(self, station: Arc<Station>) -> Result<()> {
        let app = Arc::new(App {
            workshop: Workshop::new(station.clone()),
            station,
            guard: self.guard,
            pictures: Default::default(),
        });
        let listener = tokio::net::TcpListener::from_std(self.listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
        Ok(axum::serve(listener, routes(app)).await?)
    }
}

fn routes(app: Arc<App>) -> Router {
    let only = |role: Role| from_fn_with_state((app.clone(), role), guard::require);
    let for_operators = Router::new()
        .route("/metrics", get(metrics::metrics))
        .route("/api/live", get(live::state))
        .route("/api/live/{view}", get(live::picture))
        .route("/api/trigger", post(live::trigger))
        .route("/api/results", get(history::list))
        .route("/api/results.csv", get(history::csv))
        .route("/api/results/{seq}/{view}", get(history::picture))
        .route("/api/changes", get(history::changes))
        .route("/api/products", get(products::list))
        .route("/api/product", post(products::change));
    let for_engineers = Router::new()
        .route("/api/job", get(products::job).delete(products::stop_job))
        .route("/api/products/{name}", get(products::describe))
        .route("/api/products/{name}/areas", put(products::set_areas))
        .route("/api/products/{name}/capture", post(products::capture))
        .route("/api/products/{name}/images/{set}", post(products::upload).layer(DefaultBodyLimit::max(UPLOAD_BYTES)))
        .route("/api/products/{name}/images/{set}/{file}", get(products::image).delete(products::remove_image))
        .route("/api/products/{name}/mark", post(products::mark))
        .route("/api/products/{name}/teach", post(products::teach))
        .route("/api/products/{name}/threshold", post(products::set_threshold))
        .route("/api/products/{name}/activate", post(products::activate));
    let asset = |router: Router<Arc<App>>, (path, kind, text)| {
        router.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }))
    };
    ASSETS
        .into_iter()
        .fold(Router::new(), asset)
        .route("/healthz", get(metrics::health))
        .route("/api/role", get(guard::role))
        .merge(for_operators.route_layer(only(Role::Operator)))
        .merge(for_engineers.route_layer(only(Role::Engineer)))
        .layer(DefaultBodyLimit::max(JSON_BYTES))
        .layer(from_fn_with_state(app.clone(), guard::same_site))
        .with_state(app)
}

/// A refusal, sent as `{"error": "..."}`.
struct Refusal(StatusCode, String);

type Reply<T> = Result<T, Refusal>;

impl Refusal {
    fn not_found(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, what.into())
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}

/// Runs disk or pixel work away from the thread that also carries MQTT, and behind the line for the CPU.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Reply<T> {
    let outcome = tokio::task::spawn_blocking(|| {
        crate::cores::give_way();
        work()
    });
    Ok(outcome.await.context("the request failed")??)
}

fn jpeg(bytes: impl Into<axum::body::Bytes>) -> Response {
    ([(CONTENT_TYPE, "image/jpeg")], bytes.into()).into_response()
}

/// `?side=N`: the longest side of a picture.
#[derive(serde::Deserialize)]
struct Side {
    side: Option<u32>,
}

impl Side {
    async fn of_file(self, path: std::path::PathBuf) -> Reply<Response> {
        let side = self.side.unwrap_or(1600).clamp(16, 4096);
        blocking(move || crate::frame::to_jpeg(&crate::frame::Frame::read(&path)?.preview(side)?, 85)).await.map(jpeg)
    }
}
