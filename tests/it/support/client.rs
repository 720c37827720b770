//! A client that sends exactly what it is told, on a connection of its own.

use std::fmt;
use std::io::{BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::http::{Framing, Headers, chunk, read_head};
use super::{PATIENCE, Value};

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(method: &str, target: &str) -> Self {
        Self { method: method.into(), target: target.into(), headers: Headers::default(), body: Vec::new() }
    }

    pub fn get(target: &str) -> Self {
        Self::new("GET", target)
    }

    /// A POST of JSON, given as a `Value` or as text.
    pub fn post(target: &str, json: impl ToString) -> Self {
        Self::new("POST", target).header("content-type", "application/json").body(json.to_string())
    }

    /// Sets a header, replacing any of that name. `host` and `content-length` are filled in if unset.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.set(name, value);
        self
    }

    /// Sends a key of its own, so that the cuts of earlier cases do not have its answer held.
    pub fn by_new_caller(self) -> Self {
        static CALLERS: AtomicUsize = AtomicUsize::new(0);
        self.header("x-api-key", format!("caller-{}", CALLERS.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    /// Sets one top-level field of the JSON body.
    pub fn field(self, name: &str, value: impl Into<Value>) -> Self {
        let mut json: Value = serde_json::from_slice(&self.body).unwrap();
        json[name] = value.into();
        self.body(json.to_string())
    }

    /// Sends the request to another route than `main`.
    pub fn route(mut self, route: &str) -> Self {
        self.target = self.target.replacen("/main/", &format!("/{route}/"), 1);
        self
    }

    /// Writes the request and returns without waiting for the reply.
    pub fn open(mut self, to: SocketAddr) -> Exchange {
        if self.headers.get("host").is_none() {
            self.headers.add("host", to);
        }
        match Framing::of(&self.headers) {
            Some(Framing::Chunked) => {
                self.body = self.body.chunks(8192).chain([&[][..]]).flat_map(chunk).collect();
            }
            None if !self.body.is_empty() => self.headers.add("content-length", self.body.len()),
            _ => {}
        }
        let mut socket = TcpStream::connect(to).expect("connect to the proxy");
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = self.headers.head(&format!("{} {} HTTP/1.1", self.method, self.target));
        // A refusal may close the connection before the body is written; the reply then says why.
        let _ = socket.write_all(&[head, self.body].concat());
        Exchange {
            socket: BufReader::new(socket),
            head_only: self.method == "HEAD",
            framing: None,
            reply: Reply::default(),
        }
    }
}

/// A request under way. Dropping it is the client leaving.
pub struct Exchange {
    socket: BufReader<TcpStream>,
    head_only: bool,
    framing: Option<Framing>,
    reply: Reply,
}

impl Exchange {
    /// Whether not one byte of the reply has arrived yet.
    pub fn is_silent(&self) -> bool {
        let socket = self.socket.get_ref();
        socket.set_nonblocking(true).unwrap();
        let nothing_waits = socket.peek(&mut [0]).is_err();
        socket.set_nonblocking(false).unwrap();
        self.framing.is_none() && nothing_waits
    }

    /// Waits for the status and headers.
    #[track_caller]
    pub fn head(&mut self) -> &Reply {
        while self.framing.is_none() {
            let (words, headers) = read_head(&mut self.socket).expect("a response head");
            let status = words[1].parse().unwrap();
            self.framing = match status {
                100 => None,
                204 | 304 => Some(Framing::Length(0)),
                _ if self.head_only => Some(Framing::Length(0)),
                _ => Framing::of(&headers).or(Some(Framing::UntilClose)),
            };
            self.reply = Reply { status, headers, ..Reply::default() };
        }
        &self.reply
    }

    /// Reads one more piece of the body; false once it has ended, well or badly.
    #[track_caller]
    pub fn read_more(&mut self) -> bool {
        self.head();
        let read = self.framing.as_mut().unwrap().read(&mut self.socket, &mut self.reply.body);
        let hung = matches!(&read, Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut));
        assert!(!hung, "the reply hung after {:?}", self.reply);
        self.reply.clean = matches!(read, Ok(false));
        matches!(read, Ok(true))
    }

    /// Reads until the body so far holds `text`.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> &Reply {
        while !self.reply.text().contains(text) {
            assert!(self.read_more(), "ended without {text:?}: {:?}", self.reply);
        }
        &self.reply
    }

    #[track_caller]
    pub fn finish(mut self) -> Reply {
        while self.read_more() {}
        self.reply
    }
}

#[derive(Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
    /// The body ended as HTTP says it should, rather than by a broken connection.
    pub clean: bool,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }

    #[track_caller]
    pub fn attempts(&self) -> usize {
        self.header("x-steadfast-attempts").expect("a count of attempts").parse().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert!(self.status == status && self.clean, "expected a whole {status}, got {self:?}");
        self
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (clean end: {}) {:?}\n{:.4000}", self.status, self.clean, self.headers.0, self.text())
    }
}
