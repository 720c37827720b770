//! One connection to the far end: dialling it, asking on it, and what its refusals mean.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use parking_lot::Mutex;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use crate::core::{Attempts, Blame, Cause, Failure, now};
use crate::remote::address::{Address, secret_header};
use crate::remote::protocol::{self, Report, Version};
use crate::remote::random;
use crate::remote::tls::{self, Met};
use crate::route::RouteSettings;
use crate::upstream::{self, Dialler, Passed};

/// The way to a far end.
pub struct Destination {
    pub address: Address,
    pub way: upstream::Link,
    /// Those that every request carries.
    headers: HeaderMap,
}

pub struct Connection {
    sender: SendRequest<Bytes>,
    headers: HeaderMap,
    /// Differs after each restart of the far end.
    pub far_run: u64,
    /// How long the handshakes took, which says how slow the link is.
    pub set_up_in: Duration,
    pub last_heard: Arc<Mutex<Instant>>,
    /// Whoever finds it broken says so here.
    pub broken: CancellationToken,
}

/// A connection, and the future that works it. Dropping the future closes it.
pub type Dialled = (Arc<Connection>, BoxFuture<'static, ()>);

impl Destination {
    pub fn new(address: Address, route: &RouteSettings) -> Self {
        let way = route.build_link(&address.origin);
        let headers = HeaderMap::from_iter([
            (protocol::SECRET.clone(), secret_header(&address.secret)),
            (protocol::VERSION.clone(), protocol::header(&Version::own())),
            (protocol::PEER.clone(), protocol::header(&u128::from_le_bytes(random()))),
        ]);
        Self { address, way, headers }
    }

    /// `passed` is told of each step.
    pub async fn dial(&self, passed: impl FnMut(Passed)) -> Result<Dialled, Failure> {
        let (started, met) = (now(), Arc::new(OnceLock::new()));
        let dialler = Dialler::with_tls(&self.way, tls::client_config(self.address.pin, met.clone()));
        let (socket, far_run) = match (dialler.walk(passed).await, met.get()) {
            (Ok(dialled), Some(Met::FarEnd(run))) => (dialled.socket, *run),
            (_, Some(Met::OtherFarEnd)) => {
                let problem =
                    "the far end's key is not the one that `via` pins; use the address that it prints";
                return Err(mismatch("link_key", problem));
            }
            // A captive portal does this, and then goes away.
            (_, Some(Met::Stranger)) | (Ok(_), None) => {
                let why = "another server answers there, or something on the way intercepts TLS";
                return Err(self.unreachable(Failure::new(Cause::Tls, why)));
            }
            (Err(failure), _) => return Err(self.unreachable(failure)),
        };
        let last_heard = Arc::new(Mutex::new(now()));
        let heard = last_heard.clone();
        let socket = InspectReader::new(socket, move |_| *heard.lock() = now());
        let mut builder = h2::client::Builder::new();
        // A client that stops reading holds one window, and never its neighbours'.
        builder.initial_window_size(1 << 20).initial_connection_window_size(1 << 30).enable_push(false);
        let (sender, work) = builder.handshake(socket).await.map_err(|error| self.broke(&error))?;
        let connection = Connection {
            sender,
            headers: self.headers.clone(),
            far_run,
            set_up_in: now() - started,
            last_heard,
            broken: CancellationToken::new(),
        };
        Ok((Arc::new(connection), Box::pin(work.map(drop))))
    }

    pub fn broke(&self, error: &h2::Error) -> Failure {
        self.unreachable(Failure::new(Cause::Connect, error.to_string()))
    }

    fn unreachable(&self, failure: Failure) -> Failure {
        let message =
            format!("cannot reach the far end at {}: {}", self.address.host_and_port(), failure.message);
        Failure { message, ..failure }
    }
}

impl Connection {
    /// `target` is a path and query.
    pub fn ask(
        &self,
        target: &Uri,
        mut headers: HeaderMap,
    ) -> Result<(ResponseFuture, SendStream<Bytes>), h2::Error> {
        headers.extend(self.headers.clone());
        let mut uri = Uri::from_static("https://steadfast/").into_parts();
        uri.path_and_query = target.path_and_query().cloned();
        let mut request = Request::new(());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = Uri::from_parts(uri).expect("there is an origin and a path");
        *request.headers_mut() = headers;
        self.sender.clone().send_request(request, false)
    }

    pub async fn report(&self, report: &Report) -> Result<Response<()>, h2::Error> {
        let (response, mut body) = self.ask(&Uri::from_static(protocol::REPORT_PATH), HeaderMap::new())?;
        // The far end may refuse before it has read this.
        _ = body.send_data(serde_json::to_vec(report).expect("a report is plain data").into(), true);
        Ok(response.await?.map(drop))
    }
}

/// `None` if the far end has taken the request.
pub fn refusal<B>(response: &Response<B>) -> Option<Failure> {
    Some(match response.status() {
        StatusCode::OK => return None,
        StatusCode::UNAUTHORIZED => {
            mismatch("link_secret", "the far end refuses the secret in `via`; use the address that it prints")
        }
        StatusCode::UPGRADE_REQUIRED => {
            let far = protocol::read::<Version>(response.headers(), &protocol::VERSION);
            let far = far.map_or("another version".into(), |far| far.to_string());
            let near = Version::own();
            mismatch(
                "link_version",
                format!("the far end is {far} and this is {near}; upgrade the older one"),
            )
        }
        StatusCode::SERVICE_UNAVAILABLE => Failure::new(Cause::Connect, "the far end is shutting down"),
        StatusCode::GONE => Failure::new(Cause::Cut, "the far end no longer has this call"),
        status => mismatch("link_refused", format!("the far end answered {}", status.as_u16())),
    })
}

/// The two ends do not belong together, which no wait will cure. Its status is one that agents do not retry.
fn mismatch(code: &'static str, message: impl Into<String>) -> Failure {
    Failure {
        blame: Blame::Route,
        is_final: true,
        relayed: Some(Attempts::default()),
        ..Failure::refusal(StatusCode::BAD_REQUEST, code, message)
    }
}
