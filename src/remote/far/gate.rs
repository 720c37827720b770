//! Takes connections from the open internet, and spends as little as it can on those that lack the secret.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::{Connection, SendResponse};
use http::{Request, StatusCode};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::Shared;
use super::requests::{answer, bare};
use crate::core::spawn;
use crate::remote::protocol;

/// How many connections may be on their way to showing the secret. The oldest gives way to the next.
const MAX_STRANGERS: usize = 512;
const TIME_TO_SHOW_SECRET: Duration = Duration::from_secs(15);
/// Closing on unread bytes would reset the connection, and lose the refusal with it.
const LINGER: Duration = Duration::from_secs(1);
/// Longer than a near end keeps an unused connection.
const LONGEST_IDLE: Duration = Duration::from_secs(660);
/// Above the head that a near end takes from its own clients.
const MAX_HEAD: u32 = 96 << 10;
/// More calls than the default `max_memory` has room for.
const MAX_STREAMS: u32 = 10_000;
/// Given only once the secret has been shown.
const UPLOAD_WINDOW: u32 = 8 << 20;

type Secured = Connection<TlsStream<TcpStream>, Bytes>;
type Asked = (Request<RecvStream>, SendResponse<Bytes>);

pub async fn accept(shared: Arc<Shared>, listener: TcpListener) {
    let mut strangers: VecDeque<oneshot::Sender<()>> = VecDeque::new();
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                if strangers.len() >= MAX_STRANGERS {
                    strangers.retain(|stranger| !stranger.is_closed());
                    strangers.drain(..(strangers.len() + 1).saturating_sub(MAX_STRANGERS));
                }
                let (place, evicted) = oneshot::channel();
                strangers.push_back(place);
                spawn(serve(shared.clone(), socket, evicted));
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(error) => {
                // Most likely out of descriptors.
                tracing::error!("cannot accept a connection: {error}");
                strangers.drain(..strangers.len() / 2);
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn serve(shared: Arc<Shared>, socket: TcpStream, evicted: oneshot::Receiver<()>) -> Option<()> {
    // A connection that says nothing costs only this small future.
    let admission = async {
        socket.readable().await.ok()?;
        Box::pin(admit(&shared, socket)).await
    };
    let mut admitted = tokio::select! {
        admitted = timeout(TIME_TO_SHOW_SECRET, admission) => admitted.ok()??,
        _ = evicted => return None,
    };
    let (connection, asked) = &mut *admitted;
    connection.set_target_window_size(UPLOAD_WINDOW);
    loop {
        let (request, respond) = asked.take()?;
        spawn(answer(shared.clone(), request, respond));
        *asked = timeout(LONGEST_IDLE, connection.accept()).await.ok()??.ok();
    }
}

/// The connection and its first request, if that has the secret.
async fn admit(shared: &Shared, socket: TcpStream) -> Option<Box<(Secured, Option<Asked>)>> {
    socket.set_nodelay(true).ok()?;
    let socket = shared.tls.accept(socket).await.ok()?;
    let mut builder = h2::server::Builder::new();
    builder.max_header_list_size(MAX_HEAD).initial_window_size(UPLOAD_WINDOW / 2);
    builder.max_concurrent_streams(MAX_STREAMS);
    let mut connection: Secured = builder.handshake(socket).await.ok()?;
    let (request, mut respond) = connection.accept().await?.ok()?;
    let shown = request.headers().get(&protocol::SECRET).map_or(&[][..], |shown| shown.as_bytes());
    if shown.ct_eq(shared.secret.as_bytes()).into() {
        return Some(Box::new((connection, Some((request, respond)))));
    }
    respond.send_response(bare(StatusCode::UNAUTHORIZED), true).ok()?;
    // A near end may have sent a few requests at once.
    let refuse_others = async {
        for _ in 0..16 {
            connection.accept().await?.ok()?.1.send_response(bare(StatusCode::UNAUTHORIZED), true).ok()?;
        }
        Some(())
    };
    _ = timeout(LINGER, refuse_others).await;
    None
}
