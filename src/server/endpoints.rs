//! The paths that the proxy answers itself.

use super::status;
use crate::app::App;
use crate::client::Stack;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use http::header;

#[derive(Clone)]
pub struct Context {
    pub app: Arc<App>,
    pub stack: Stack,
}

pub fn router(context: Context) -> Router {
    status::router()
        .route("/healthz", get("ok\n"))
        .route("/metrics", get(metrics))
        .route("/steadfast/repair", post(repair))
        .with_state(context)
}

async fn repair(State(context): State<Context>, request: Request) -> impl IntoResponse {
    crate::repair::endpoint::repair(context.stack, context.app.snapshot(), request).await
}

async fn metrics(State(context): State<Context>) -> impl IntoResponse {
    context.app.refresh_gauges();
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], context.app.metrics.render())
}
