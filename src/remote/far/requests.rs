//! Answers the requests of a near end that has shown the secret.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use tokio::time::timeout;

use super::Shared;
use super::entry::{Entry, Unsent};
use super::job::{self, Order};
use super::peers::Found;
use crate::core::{now, spawn};
use crate::remote::frames::heartbeat;
use crate::remote::protocol::{self, HEARTBEAT, LINK_VERSION, Position, Terms, Version};
use crate::wire::headers::remove_where;

/// Room for a hundred thousand open calls.
const MAX_REPORT: usize = 4 << 20;

pub async fn answer(shared: Arc<Shared>, request: Request<RecvStream>, mut respond: SendResponse<Bytes>) {
    let (head, body) = request.into_parts();
    let version = protocol::read::<Version>(&head.headers, &protocol::VERSION);
    let status = match (version, protocol::read(&head.headers, &protocol::PEER)) {
        (Some(near), _) if near.link != LINK_VERSION => {
            tracing::warn!("a near end is {near} and this is {}; upgrade the older one", Version::own());
            Some(StatusCode::UPGRADE_REQUIRED)
        }
        (Some(_), Some(peer)) if head.uri.path() == protocol::REPORT_PATH => {
            Some(report(&shared, peer, body).await.unwrap_or(StatusCode::BAD_REQUEST))
        }
        (Some(_), Some(peer)) => call(&shared, peer, head, body, &mut respond).await.err(),
        _ => Some(StatusCode::BAD_REQUEST),
    };
    if let Some(status) = status {
        let mut response = bare(status);
        response.headers_mut().insert(&protocol::VERSION, protocol::header(&Version::own()));
        _ = respond.send_response(response, true);
    }
}

pub fn bare(status: StatusCode) -> Response<()> {
    let mut response = Response::new(());
    *response.status_mut() = status;
    response
}

async fn report(shared: &Shared, peer: u128, mut body: RecvStream) -> Option<StatusCode> {
    let mut json = Vec::new();
    while !body.is_end_stream() && json.len() <= MAX_REPORT {
        json.extend_from_slice(&read(&mut body).await?);
    }
    shared.peers.lock().take_report(peer, &serde_json::from_slice(&json).ok()?, now());
    Some(StatusCode::OK)
}

async fn read(body: &mut RecvStream) -> Option<Bytes> {
    let bytes = body.data().await?.ok()?;
    body.flow_control().release_capacity(bytes.len()).ok()?;
    Some(bytes)
}

async fn call(
    shared: &Arc<Shared>,
    peer: u128,
    head: Parts,
    mut body: RecvStream,
    respond: &mut SendResponse<Bytes>,
) -> Result<(), StatusCode> {
    let (position, order) = read_order(peer, head).ok_or(StatusCode::BAD_REQUEST)?;
    let new = || Entry::new(position.size, &(shared.snapshot)().memory);
    let entry = match shared.peers.lock().find(peer, position.call, now(), new) {
        Found::Known(entry) => entry,
        Found::New(entry) => {
            let (shared, own) = (shared.clone(), entry.clone());
            spawn(async move { own.over.run_until_cancelled(job::run(&shared, &own, order)).await });
            entry
        }
        Found::Gone => return Err(StatusCode::GONE),
        Found::Draining => return Err(StatusCode::SERVICE_UNAVAILABLE),
    };
    let Ok(stream) = respond.send_response(bare(StatusCode::OK), false) else { return Ok(()) };
    let (uploaded, _connection) = (entry.uploaded(), entry.connections.clone());
    let mut offset = if position.from.is_some() { uploaded } else { 0 };
    let receive = async {
        while let Some(bytes) = read(&mut body).await {
            entry.receive(offset, &bytes);
            offset += bytes.len();
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = entry.over.cancelled() => {}
        () = receive => {}
        _ = send_answer(&entry, position.from.unwrap_or(0), uploaded, stream) => {}
    }
    Ok(())
}

pub fn read_order(peer: u128, head: Parts) -> Option<(Position, Order)> {
    let Parts { uri, mut headers, .. } = head;
    let position: Position = protocol::read(&headers, &protocol::POSITION)?;
    let terms: Terms = protocol::read(&headers, &protocol::TERMS)?;
    // Anything else would run on into the host or the last segment of the route's URL.
    let path =
        uri.path().strip_prefix(protocol::CALL_PATH).filter(|it| it.is_empty() || it.starts_with('/'))?;
    let own = [&protocol::SECRET, &protocol::VERSION, &protocol::PEER, &protocol::POSITION, &protocol::TERMS];
    remove_where(&mut headers, |name| own.contains(&name));
    let (method, query) = (terms.method.parse().ok()?, uri.query().map(Into::into));
    Some((position, Order { peer, call: position.call, terms, method, path: path.into(), query, headers }))
}

/// Sends the frames from number `next` on. A heartbeat comes first, at the upload's end, and in each silence.
async fn send_answer(
    entry: &Entry,
    mut next: u64,
    mut told: usize,
    mut stream: SendStream<Bytes>,
) -> Option<()> {
    write(&mut stream, heartbeat(told)).await?;
    let mut is_silent = false;
    loop {
        let changed = entry.changed.notified();
        if std::mem::take(&mut is_silent) || entry.uploaded() != told {
            told = entry.uploaded();
            write(&mut stream, heartbeat(told)).await?;
        }
        match entry.unsent(&mut next) {
            Unsent::Frames(frames) => write(&mut stream, frames).await?,
            Unsent::NoneYet => tokio::select! {
                biased;
                waited = timeout(HEARTBEAT, changed) => is_silent = waited.is_err(),
                _ = poll_fn(|cx| stream.poll_reset(cx)) => return None,
            },
            Unsent::NoMore => return stream.send_data(Bytes::new(), true).ok(),
        }
    }
}

/// Waits for the near end's window, so that a reader that has stopped holds no second copy of the answer here.
async fn write(stream: &mut SendStream<Bytes>, bytes: Bytes) -> Option<()> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
    }
    stream.send_data(bytes, false).ok()
}
