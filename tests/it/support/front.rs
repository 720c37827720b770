//! What can stand between the proxy and a provider: TLS with HTTP/2, and HTTP or SOCKS tunnels.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use parking_lot::Mutex;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::http::read_head;

/// What a front has seen, a line for each connection or request.
#[derive(Clone, Default)]
pub struct Record(Arc<Mutex<Vec<String>>>);

impl Record {
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    fn add(&self, line: String) {
        self.0.lock().push(line);
    }
}

/// Hands each connection, numbered from 0, to `serve` on a thread of its own.
fn accept(serve: impl Fn(usize, TcpStream) -> io::Result<()> + Clone + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for (number, socket) in listener.incoming().flatten().enumerate() {
            let serve = serve.clone();
            thread::spawn(move || serve(number, socket));
        }
    });
    address
}

/// The URL of a provider that sends `response` as soon as it has a request's head, and resets the connection.
pub fn impatient_provider(response: &'static str) -> String {
    let address = accept(move |_, mut socket| {
        read_head(&mut BufReader::new(&socket))?;
        socket.write_all(response.as_bytes())
    });
    format!("http://{address}")
}

/// A provider that speaks only HTTP/2, under a self-signed certificate for `localhost`.
pub struct SecureProvider {
    pub address: SocketAddr,
    pub certificate: String,
    /// `open` for each connection, and `request on N` for each request on connection N.
    pub record: Record,
}

/// What a `SecureProvider` does with a request.
pub enum Secure {
    Stream(Vec<String>),
    /// Sends the events, then resets the HTTP/2 stream.
    Cut(Vec<String>),
    Reset(h2::Reason),
    Ignore,
}

/// How a `SecureProvider` treats connections.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// So many, at first, are dropped in mid-handshake.
    pub dropped: usize,
    /// So many, at first, get a `GOAWAY` that takes no stream.
    pub going_away: usize,
    pub max_streams: Option<u32>,
}

/// An empty `SETTINGS` frame, then a `GOAWAY` whose last stream is 0.
const GO_AWAY: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

impl SecureProvider {
    /// Drops the first `dropped` connections in mid-handshake. `script` is given the connection's
    /// number and how many requests that connection has carried before.
    pub fn start(dropped: usize, script: fn(usize, usize) -> Secure) -> Self {
        Self::with(Habits { dropped, ..Habits::default() }, script)
    }

    pub fn with(habits: Habits, script: fn(usize, usize) -> Secure) -> Self {
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ServerConfig::builder_with_provider(crypto);
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = builder.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
        config.alpn_protocols = vec![b"h2".into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let record = Record::default();
        let seen = record.clone();
        let address = accept(move |number, mut socket| {
            seen.add("open".into());
            if number < habits.dropped {
                return socket.read(&mut [0; 4096]).map(drop);
            }
            tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
                socket.set_nonblocking(true)?;
                let mut tls = acceptor.accept(tokio::net::TcpStream::from_std(socket)?).await?;
                if number < habits.going_away {
                    tls.write_all(GO_AWAY).await?;
                    return tls.read_to_end(&mut Vec::new()).await.map(drop);
                }
                let mut builder = h2::server::Builder::new();
                if let Some(limit) = habits.max_streams {
                    builder.max_concurrent_streams(limit);
                }
                let mut connection = builder.handshake(tls).await.map_err(io::Error::other)?;
                let mut open = Vec::new();
                while let Some(Ok((request, respond))) = connection.accept().await {
                    seen.add(format!("request on {number}"));
                    open.push((request, tokio::spawn(script(number, open.len()).play(respond))));
                }
                Ok(())
            })
        });
        Self { address, certificate: identity.cert.pem(), record }
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}", self.address.port())
    }
}

impl Secure {
    async fn play(self, mut respond: h2::server::SendResponse<Bytes>) -> Result<(), h2::Error> {
        let events = match &self {
            Self::Stream(events) | Self::Cut(events) => events,
            Self::Ignore => return std::future::pending().await,
            Self::Reset(reason) => {
                respond.send_reset(*reason);
                return Ok(());
            }
        };
        let head = http::Response::builder().header("content-type", "text/event-stream").body(()).unwrap();
        let mut body = respond.send_response(head, false)?;
        body.send_data(events.concat().into(), matches!(self, Self::Stream(_)))?;
        if let Self::Cut(_) = self {
            tokio::task::yield_now().await;
            body.send_reset(h2::Reason::INTERNAL_ERROR);
        }
        Ok(())
    }
}

/// An HTTP proxy that joins every `CONNECT` to `to`, and records its request line.
pub fn connect_proxy(to: SocketAddr) -> (String, Record) {
    tunnel("http", to, |socket| {
        let (mut words, headers) = read_head(&mut BufReader::new(&*socket))?;
        words.extend(headers.get("proxy-authorization").map(String::from));
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        Ok(words.join(" "))
    })
}

fn take(socket: &mut TcpStream, count: u8) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count.into()];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

/// A SOCKS5 proxy that joins every connection to `to`, and records any login and the host asked for.
pub fn socks_proxy(to: SocketAddr) -> (String, Record) {
    fn counted(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
        let count = take(socket, 1)?[0];
        take(socket, count)
    }
    tunnel("socks5h", to, |socket| {
        take(socket, 1)?;
        let mut seen = Vec::new();
        if counted(socket)?.contains(&2) {
            socket.write_all(&[5, 2])?;
            take(socket, 1)?;
            seen = [counted(socket)?, b":".into(), counted(socket)?, b"@".into()].concat();
            socket.write_all(&[1, 0])?;
        } else {
            socket.write_all(&[5, 0])?;
        }
        seen.extend(match take(socket, 4)?[3] {
            3 => counted(socket)?,
            kind => take(socket, if kind == 1 { 4 } else { 16 }).map(|_| b"an address".into())?,
        });
        take(socket, 2)?;
        socket.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        Ok(String::from_utf8_lossy(&seen).into_owned())
    })
}

/// Likewise for SOCKS4 and 4a.
pub fn socks4_proxy(to: SocketAddr) -> (String, Record) {
    fn word(socket: &mut TcpStream) -> String {
        std::iter::from_fn(|| Some(char::from(take(socket, 1).ok()?[0])).filter(|&c| c != '\0')).collect()
    }
    tunnel("socks4a", to, |socket| {
        let is_named = take(socket, 8)?[4] == 0;
        word(socket);
        let host = if is_named { word(socket) } else { "an address".into() };
        socket.write_all(&[0, 90, 0, 0, 0, 0, 0, 0])?;
        Ok(host)
    })
}

fn tunnel(scheme: &str, to: SocketAddr, greet: fn(&mut TcpStream) -> io::Result<String>) -> (String, Record) {
    let record = Record::default();
    let seen = record.clone();
    let address = accept(move |_, mut near| {
        seen.add(greet(&mut near)?);
        let far = TcpStream::connect(to)?;
        let pump = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Write)
        };
        thread::scope(|scope| {
            scope.spawn(|| pump(&near, &far));
            pump(&far, &near)
        })
    });
    (format!("{scheme}://{address}"), record)
}
