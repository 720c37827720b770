//! MCP through the proxy, against a scripted server that records what it ran.

mod relay;
mod resend;
mod restart;
mod stdio;
mod streams;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::*;

const DOCS: &[(&str, &str)] = &[("route", "mcp/docs")];
const SESSIONS: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";

type Scripted = Box<dyn FnOnce(&Value) -> Step + Send>;

/// A server with the tools `read` (read-only), `put` (idempotent) and `write`.
#[derive(Default)]
struct Server {
    sessions: Vec<String>,
    handshakes: usize,
    /// Each stands in for the next usual answer to its method, and is given the request's id.
    script: VecDeque<(&'static str, Scripted)>,
    /// The messages that got past the check of their session, with their methods.
    ran: Vec<(String, Received)>,
    /// In place of a 404.
    refusal: Option<Step>,
}

impl Server {
    fn answer(&mut self, request: &Received) -> Step {
        if request.header("mcp-session-id").is_some_and(|id| !self.sessions.iter().any(|known| known == id)) {
            return self
                .refusal
                .clone()
                .unwrap_or_else(|| Step::json(404, error(&Value::Null, "Session not found")));
        }
        let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let (method, id) = (message["method"].as_str().unwrap_or(&request.method), &message["id"]);
        self.ran.push((method.into(), request.clone()));
        if let Some(at) = self.script.iter().position(|(scripted, _)| *scripted == method) {
            return self.script.remove(at).unwrap().1(id);
        }
        match method {
            "initialize" => {
                self.handshakes += 1;
                self.sessions.push(format!("s{}", self.handshakes));
                Step::sse([event(result(id, json!({"protocolVersion": SESSIONS})))])
                    .header("mcp-session-id", self.sessions.last().unwrap())
            }
            "tools/list" => Step::json(200, result(id, tools(true))),
            "GET" => Step::sse([event(note("listening"))]).then_stall(),
            "DELETE" => Step::status(200),
            _ if id.is_null() || method == "POST" => Step::status(202),
            _ => Step::json(200, done(id))
                .header("mcp-session-id", request.header("mcp-session-id").unwrap_or("-")),
        }
    }
}

fn tools(is_read_safe: bool) -> Value {
    json!({"tools": [
        {"name": "read", "annotations": {"readOnlyHint": is_read_safe}},
        {"name": "put", "annotations": {"readOnlyHint": false, "idempotentHint": true}},
        {"name": "write", "annotations": {"readOnlyHint": "true", "destructiveHint": false}},
    ]})
}

fn result(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

fn done(id: &Value) -> Value {
    result(id, json!({"content": [{"type": "text", "text": "done"}]}))
}

fn error(id: &Value, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32000, "message": message}})
}

fn note(text: &str) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": text}})
}

fn event(message: Value) -> String {
    format!("event: message\ndata: {message}\n\n")
}

fn numbered(id: &str, message: Value) -> String {
    format!("id: {id}\n{}", event(message))
}

/// The JSON-RPC messages in a reply, be it JSON or events.
#[track_caller]
fn messages(reply: &Reply) -> Vec<Value> {
    if reply.header("content-type") != Some("text/event-stream") {
        return vec![reply.json()];
    }
    let text = reply.text();
    let data = text.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| !data.is_empty());
    data.map(|data| serde_json::from_str(data).unwrap_or_else(|_| panic!("half an event in {reply:?}")))
        .collect()
}

/// The reply's one response, which must be its last message and answer the id 7.
#[track_caller]
fn response(reply: Reply) -> Value {
    let all = messages(&reply.expect(200));
    assert_eq!(all.iter().filter(|message| message["method"].is_null()).count(), 1, "{all:?}");
    assert_eq!(all.last().unwrap()["id"], 7, "{all:?}");
    all.last().unwrap().clone()
}

#[track_caller]
fn expect_done(reply: Reply) {
    assert_eq!(response(reply), done(&json!(7)));
}

#[track_caller]
fn expect_outcome(reply: Reply, outcome: &str) {
    let response = response(reply);
    assert_eq!(response["error"]["data"]["outcome"], outcome, "{response}");
    let says_unknown =
        response["error"]["message"].as_str().unwrap().contains("outcome of this call is unknown");
    assert_eq!(says_unknown, outcome == "unknown", "{response}");
}

#[track_caller]
fn expect_state_lost(response: Value) {
    assert_eq!(response["error"]["data"]["reason"], "state_lost", "{response}");
    assert!(response["error"]["message"].as_str().unwrap().contains("the server restarted"), "{response}");
}

/// A server, a proxy, and a client of one revision.
struct Rig {
    server: Arc<Mutex<Server>>,
    provider: Option<Provider>,
    proxy: Proxy,
    revision: &'static str,
    session: Option<String>,
}

impl Rig {
    /// With the handshake made, if the revision has one, and the tools listed.
    fn new(revision: &'static str, config: &str) -> Self {
        let (mut rig, port) = Self::down(revision, config);
        rig.start(port);
        if revision == SESSIONS {
            let reply =
                rig.send("initialize", json!({"protocolVersion": SESSIONS, "clientInfo": {"name": "rig"}}));
            rig.session = reply.expect(200).header("mcp-session-id").map(Into::into);
            rig.proxy
                .send(rig.post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})))
                .expect(202);
        }
        response(rig.send("tools/list", json!({})));
        rig
    }

    /// With a server that refuses connections until it is started.
    fn down(revision: &'static str, config: &str) -> (Self, DeadPort) {
        let port = DeadPort::new();
        let proxy = Launch::new(&format!("mcp.docs.url = '{}/rpc'", port.url())).config(config).start();
        (Self { server: Arc::default(), provider: None, proxy, revision, session: None }, port)
    }

    fn start(&mut self, port: DeadPort) {
        let server = self.server.clone();
        self.provider = Some(port.revive(move |request| server.lock().answer(request)));
    }

    fn forget_sessions(&self) {
        self.server.lock().sessions.clear();
    }

    fn next(&self, method: &'static str, step: impl FnOnce(&Value) -> Step + Send + 'static) {
        self.server.lock().script.push_back((method, Box::new(step)));
    }

    fn ran(&self, method: &str) -> Vec<Received> {
        let server = self.server.lock();
        server.ran.iter().filter(|(ran, _)| ran == method).map(|(_, request)| request.clone()).collect()
    }

    fn runs(&self) -> usize {
        self.ran("tools/call").len()
    }

    fn request(&self, verb: &str) -> Request {
        let request = Request::new(verb, "/mcp/docs")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", self.revision);
        self.session.iter().fold(request, |request, id| request.header("mcp-session-id", id))
    }

    fn post(&self, message: impl ToString) -> Request {
        self.request("POST").header("content-type", "application/json").body(message.to_string())
    }

    fn ask(&self, method: &str, params: Value) -> Request {
        self.post(json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}))
    }

    fn tool(&self, name: &str) -> Request {
        self.ask("tools/call", json!({"name": name, "arguments": {}}))
    }

    fn send(&self, method: &str, params: Value) -> Reply {
        self.proxy.send(self.ask(method, params))
    }

    fn call(&self, tool: &str) -> Reply {
        self.proxy.send(self.tool(tool))
    }

    fn cancel(&self) {
        let message =
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}});
        self.proxy.send(self.post(message)).expect(202);
    }
}
