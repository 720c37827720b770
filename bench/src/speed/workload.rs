//! The workloads, and the checked exchange that each one repeats.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};

use crate::{
    contender::Running,
    mock::{
        Dialect::{self, Chat, Gemini, Messages, Responses},
        answer::Generation,
        client::{Call, Client, Payload, payload},
        history::History,
        judge::Received,
        provider::{Reply, Step, Transport, paced},
        text::{Corpus, Text},
    },
};

const KB: usize = 1000;
const MB: usize = 1000 * KB;
const CONVERSATIONS: usize = 256;
const HOLD: Settings = Settings::Text("[stream]\nhold = \"all\"");
const STRICT: Settings = Settings::File("config/strict-agent.toml");
const VALIDATE: Settings = Settings::Text("[validation]\ntool_arguments = true");
const ROUTED: Settings = Settings::Text(
    "[routes.main]\nurl = '{origin}/v1'\napi_key_env = ['KEY_A', 'KEY_B']\nserves = ['*']\n\
     fallback = ['main/small']\nheaders = { x-team = 'blue' }",
);
const MCP: Settings = Settings::Text("[mcp.docs]\nurl = \"{origin}/mcp\"");

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    /// The most that steadfast should cost, as a ratio to nginx.
    pub target: Option<f64>,
    /// Other gateways are measured on it too.
    pub is_headline: bool,
    pub connections: usize,
    pub transport: Transport,
    pub settings: Settings,
    pub answer: Answer,
    dialect: Dialect,
    text: Text,
    size: usize,
    growing: bool,
    /// It is sent to `/v1`, where its model chooses the route.
    is_routed: bool,
}

#[derive(Clone, Copy)]
pub enum Settings {
    Text(&'static str),
    File(&'static str),
}

impl Settings {
    pub fn text(self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.to_owned()),
            Self::File(path) => std::fs::read_to_string(crate::repository().join(path)).context(path),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Answer {
    Document,
    Mcp,
    /// Each write is one HTTP chunk.
    Stream {
        words: usize,
        per_write: usize,
    },
    /// Each event is an HTTP chunk of its own.
    Chunks {
        words: usize,
        per_write: usize,
    },
}

pub const fn request(name: &'static str, about: &'static str, size: usize) -> Workload {
    Workload {
        name,
        about,
        size,
        target: None,
        is_headline: false,
        connections: 8,
        transport: Transport::Plain,
        settings: Settings::Text(""),
        answer: Answer::Document,
        dialect: Chat,
        text: Text::Source,
        growing: false,
        is_routed: false,
    }
}

const fn stream(name: &'static str, about: &'static str, words: usize, per_write: usize) -> Workload {
    Workload { answer: Answer::Stream { words, per_write }, ..request(name, about, KB) }
}

const fn history(name: &'static str, about: &'static str) -> Workload {
    request(name, about, 200 * KB)
}

const fn one_a_read(name: &'static str, about: &'static str) -> Workload {
    stream(name, about, 100, 1)
}

const fn burst(name: &'static str, about: &'static str) -> Workload {
    stream(name, about, 2000, 50)
}

const fn headline(target: f64, workload: Workload) -> Workload {
    Workload { target: Some(target), is_headline: true, ..workload }
}

pub const SMALL: Workload = request("1kb", "1 KB request", KB);
pub const HUGE: Workload = Workload { connections: 2, ..request("20mb", "20 MB history", 20 * MB) };
pub const PACED: Workload = one_a_read("paced", "One event a read");

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    headline(1.4, SMALL),
    headline(1.0, history("200kb", "200 KB history")),
    headline(0.8, request("2mb", "2 MB history", 2 * MB)),
    headline(1.15, PACED),
    headline(1.2, burst("burst", "50 events a read")),
    Workload { answer: Answer::Chunks { words: 2000, per_write: 50 }, ..burst("burst-chunks", "50 events a read, each its own HTTP chunk") },
    Workload { growing: true, ..request("conversations", "256 conversations growing from 100 to 300 KB", 300 * KB) },
    Workload { settings: ROUTED, is_routed: true, target: Some(1.4), ..request("routed-1kb", "Routed by model, with two keys and a fallback, 1 KB", KB) },
    Workload { settings: ROUTED, is_routed: true, target: Some(1.0), ..history("routed-200kb", "The same, 200 KB") },
    Workload { dialect: Responses, ..request("responses-1kb", "Responses, 1 KB", KB) },
    Workload { dialect: Responses, ..history("responses-200kb", "Responses, 200 KB") },
    Workload { dialect: Responses, ..one_a_read("responses-paced", "Responses, paced") },
    Workload { dialect: Responses, ..burst("responses-burst", "Responses, burst") },
    Workload { dialect: Messages, ..request("messages-1kb", "Messages, 1 KB", KB) },
    Workload { dialect: Messages, ..history("messages-200kb", "Messages, 200 KB") },
    Workload { dialect: Messages, ..one_a_read("messages-paced", "Messages, paced") },
    Workload { dialect: Messages, ..burst("messages-burst", "Messages, burst") },
    Workload { dialect: Gemini, ..history("gemini-200kb", "Gemini, 200 KB") },
    Workload { dialect: Gemini, ..one_a_read("gemini-paced", "Gemini, paced") },
    Workload { dialect: Gemini, ..burst("gemini-burst", "Gemini, burst") },
    Workload { transport: Transport::Tls, ..history("tls-200kb", "TLS upstream, 200 KB") },
    Workload { transport: Transport::TlsHttp2, ..request("h2-1kb", "TLS and HTTP/2 upstream, 1 KB", KB) },
    Workload { transport: Transport::TlsHttp2, ..history("h2-200kb", "TLS and HTTP/2 upstream, 200 KB") },
    Workload { transport: Transport::TlsHttp2, ..one_a_read("h2-paced", "TLS and HTTP/2 upstream, paced") },
    Workload { settings: HOLD, ..one_a_read("held-paced", "Held stream, paced") },
    Workload { settings: HOLD, ..burst("held-burst", "Held stream, burst") },
    Workload { text: Text::Chinese, ..history("chinese", "200 KB of Chinese") },
    Workload { text: Text::Escapes, ..history("escapes", "200 KB, escape-heavy") },
    Workload { text: Text::Image, ..request("images", "2 MB of inline images", 2 * MB) },
    Workload { text: Text::Tiny, ..history("tiny-messages", "200 KB in over 4,000 messages") },
    HUGE,
    Workload { connections: 2, ..stream("live-10k", "10,000 events, live", 10_000, 250) },
    Workload { connections: 2, ..stream("live-100k", "100,000 events, live", 100_000, 250) },
    Workload { connections: 2, settings: HOLD, ..stream("held-10k", "10,000 events, held", 10_000, 250) },
    Workload { connections: 2, settings: HOLD, ..stream("held-100k", "100,000 events, held", 100_000, 250) },
    Workload { settings: STRICT, target: Some(3.0), ..request("strict-1kb", "Strict preset, 1 KB", KB) },
    Workload { settings: STRICT, target: Some(3.0), ..history("strict-200kb", "Strict preset, 200 KB") },
    Workload { settings: VALIDATE, ..history("validated-200kb", "Tool arguments validated, 200 KB") },
    Workload { settings: VALIDATE, ..burst("validated-burst", "Tool arguments validated, burst") },
    Workload { settings: MCP, answer: Answer::Mcp, ..request("mcp", "MCP tool call, 4 KB result", KB) },
];

impl Workload {
    pub fn route(&self) -> &'static str {
        match self.dialect {
            Chat => "kimi",
            Responses => "openai",
            Messages => "anthropic",
            Gemini => "gemini",
        }
    }

    /// Its cost is nearly all in the code that runs once for each request.
    pub fn is_small_call(&self) -> bool {
        self.size <= KB && matches!(self.answer, Answer::Document)
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.answer, Answer::Stream { .. } | Answer::Chunks { .. })
    }
}

/// A workload's requests, the provider's reply to them, and the check that the reply arrived.
pub struct Exchange {
    workload: Workload,
    history: History,
    generation: Generation,
    pub path: String,
    pub reply: Reply,
    pub expected: Bytes,
    /// Events in a streamed reply; otherwise 1.
    pub units: usize,
    pub requests: Cell<usize>,
    pub bytes: Cell<usize>,
}

impl Exchange {
    pub fn new(workload: Workload) -> Result<Self> {
        let Workload { dialect, answer, .. } = workload;
        let corpus = Corpus::load(workload.text)?;
        let mut path = dialect.path(workload.route(), workload.is_stream());
        if workload.is_routed {
            path = "/v1/chat/completions".to_owned();
        }
        let generation = match answer {
            Answer::Stream { words, .. } | Answer::Chunks { words, .. } => Generation::new(1, words),
            Answer::Document | Answer::Mcp => Generation::new(1, 30),
        };
        let parts = match answer {
            Answer::Document => vec![generation.document(dialect).into()],
            Answer::Mcp => {
                path = "/mcp/docs".to_owned();
                let content = serde_json::json!([{"type": "text", "text": corpus.piece(0, 4 * KB)}]);
                vec![format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"content":{content}}}}}"#).into()]
            }
            _ => generation.events(dialect).all,
        };
        let expected = Bytes::from(parts.concat());
        let reply = match answer {
            Answer::Document | Answer::Mcp => Reply::Json(200, expected.clone()),
            Answer::Stream { per_write, .. } => Reply::Stream(paced(&parts, per_write).into()),
            Answer::Chunks { per_write, .. } => {
                let bursts = parts.chunks(per_write).map(|burst| burst.iter().cloned().map(Step::Send));
                Reply::Stream(bursts.flat_map(|burst| burst.chain([Step::Pause])).collect())
            }
        };
        let history = History::new(dialect, &corpus, workload.size);
        let (units, requests, bytes) = (parts.len(), Cell::new(0), Cell::new(0));
        Ok(Self { workload, history, generation, path, reply, expected, units, requests, bytes })
    }

    /// The body of a proxy's `number`th request.
    pub fn body(&self, number: usize) -> Payload {
        let steps = self.history.steps();
        if let Answer::Mcp = self.workload.answer {
            payload(
                r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"read","arguments":{"path":"a.rs"}}}"#,
            )
        } else if self.workload.growing {
            // Each slot is at a different stage, and begins a new conversation when its last one is full.
            let (slot, shortest) = (number % CONVERSATIONS, steps / 3);
            let (age, life) = (number / CONVERSATIONS + slot, steps - shortest);
            self.history.body(age / life * CONVERSATIONS + slot, shortest + age % life + 1, false)
        } else {
            self.history.body(0, steps, self.workload.is_stream())
        }
    }

    pub fn call(&self, to: &Running) -> Call {
        let body = self.body(self.requests.replace(self.requests.get() + 1));
        self.bytes.update(|bytes| bytes + body.remaining());
        let mut call = to.call(&self.path, body);
        if let Answer::Mcp = self.workload.answer {
            call.headers_mut()
                .insert("mcp-protocol-version", hyper::header::HeaderValue::from_static("2025-11-25"));
        }
        call
    }

    pub async fn perform(&self, to: &Running, client: &mut Client) -> Result<()> {
        let answer = client.fetch(self.call(to)).await.with_context(|| to.contender.name().to_owned())?;
        self.check(to, &answer)
    }

    /// A relay must give back the provider's bytes; a peer, the same text and tool call.
    pub fn check(&self, from: &Running, answer: &[u8]) -> Result<()> {
        let right = if from.contender.is_peer() {
            Received::read(self.workload.dialect, self.workload.is_stream(), answer)?.is(&self.generation)
        } else {
            answer == self.expected
        };
        ensure!(
            right,
            "{} gave a wrong answer: {:.300}",
            from.contender.name(),
            String::from_utf8_lossy(answer)
        );
        Ok(())
    }
}
