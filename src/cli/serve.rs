#[cfg(unix)]
use tokio::signal::unix;
#[cfg(windows)]
use tokio::signal::windows;

use super::Error;
use crate::app::App;
use crate::attempt::Policies;
use crate::config::Sources;
use crate::core::spawn;
use crate::server::{Server, reload_on_change};
use crate::telemetry::log;

pub async fn serve(sources: Sources, policies: Policies) -> Result<(), Error> {
    let app = App::new(sources, policies)?;
    let _last_lines = log::to_stderr(app.snapshot().general.log_format);
    if let Some(file) = &app.sources.file {
        tracing::info!("settings are from {file:?}");
    }
    if let Some(variable) = &app.snapshot().general.access_token_env {
        tracing::info!("callers must send the access token in {variable}");
    }
    let mut stop = Stop::listen()?;
    spawn(reload_on_change(app.clone())?);
    let server = Server::start(&app)?;
    let base = app.snapshot().default_route().map_or("ROUTE, such as /openai or /kimi", |_| "v1");
    tracing::info!("point a client's base URL at http://{}/{base}", server.address());

    stop.asked().await;
    let patience = app.snapshot().general.drain;
    tracing::info!("draining for up to {patience}; a second signal stops at once");
    tokio::select! {
        left = server.drain(patience.0) => tracing::info!("stopped, with {left} connections still open"),
        () = stop.asked() => crate::remote::settle(&app.snapshot()).await,
    }
    Ok(())
}

/// Ctrl-C, and the system's own request to stop.
#[cfg(unix)]
pub struct Stop(unix::Signal, unix::Signal);
#[cfg(windows)]
pub struct Stop(windows::CtrlC, windows::CtrlShutdown);

impl Stop {
    pub fn listen() -> std::io::Result<Self> {
        #[cfg(unix)]
        return Ok(Self(
            unix::signal(unix::SignalKind::interrupt())?,
            unix::signal(unix::SignalKind::terminate())?,
        ));
        #[cfg(windows)]
        return Ok(Self(windows::ctrl_c()?, windows::ctrl_shutdown()?));
    }

    pub async fn asked(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
