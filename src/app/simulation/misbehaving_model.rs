//! Whatever a model does with a continuation request, the client gets the right completion or an error.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Act, Simulation, secs};
use crate::call::{Call, Next, Reply};
use crate::core::{Cause, Failure};
use crate::stack::stack;
use crate::upstream::Download;
use crate::wire::sse;

const CASE_COUNT: u64 = 400;
/// Each text as deltas, with what a model that starts over in other words would write.
const TEXTS: [(&str, &str); 4] = [
    (
        "The| capital| of| Australia| is| Can|berra|,| not| Syd|ney|.| It| uses| Java|Script|.",
        "Canberra is the capital of Australia.",
    ),
    (
        "To| clean| up|, |run| rm| -rf| /var/|tmp|/build|.\n\n|Then| build| again|.",
        "Sure! First remove the directory.",
    ),
    (
        "Use| this|:\n|if| ready|:\n    |start|()\n    |wait|()\n|stop|()| and| go|.",
        "Certainly, here is the code.",
    ),
    ("澳大利亚|的|首都|是|堪|培拉|，|不是|悉尼|。", "堪培拉是澳大利亚的首都。"),
];
const TOOLS: [&str; 2] = ["read", "write"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Behavior {
    Continue,
    StopEmpty,
    OmitCall,
    ChangeWhitespace,
    StartOver,
    Paraphrase,
}

const BEHAVIORS: [Behavior; 7] = {
    use Behavior::*;
    [Continue, Continue, StopEmpty, OmitCall, ChangeWhitespace, StartOver, Paraphrase]
};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    /// A reset after this many deltas.
    ResetInText(usize),
    /// A reset after the last tool call has begun.
    ResetInCall,
    /// No fault: the server is silent for longer than the hedge delay, because it buffers the tool calls.
    BufferedCalls,
}

#[derive(Debug, Clone)]
struct Case {
    is_messages: bool,
    prefill: &'static str,
    deltas: Vec<&'static str>,
    paraphrase: &'static str,
    calls: &'static [&'static str],
    fault: Fault,
}

/// Each event, with the seconds of silence before it. `None` is a reset.
type TimedEvents = Vec<(f64, Option<Value>)>;

impl Case {
    fn new(rng: &mut Rng) -> Self {
        let (text, paraphrase) = rng.choice(TEXTS).unwrap();
        let deltas: Vec<_> = text.split('|').collect();
        let in_text = Fault::ResetInText(rng.usize(1..deltas.len()));
        let fault = rng.choice([in_text, in_text, Fault::ResetInCall, Fault::BufferedCalls]).unwrap();
        let calls = if fault == in_text { &[] } else { &TOOLS[..rng.usize(1..=2)] };
        Self {
            is_messages: rng.bool(),
            prefill: rng.choice(["assistant", "ask"]).unwrap(),
            deltas,
            paraphrase,
            calls,
            fault,
        }
    }

    /// Returns the events of the opening and the text, of the calls, and of the ending.
    fn build_events(&self, deltas: &[&str], calls: &[&str]) -> [Vec<Value>; 3] {
        let calls = calls.iter().enumerate();
        if !self.is_messages {
            let chunk = |delta, finish: Option<&str>| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
            let reason = if calls.len() == 0 { "stop" } else { "tool_calls" };
            let call =
                |(index, name)| json!([{"index": index, "function": {"name": name, "arguments": "{}"}}]);
            return [
                deltas.iter().map(|delta| chunk(json!({"content": delta}), None)).collect(),
                calls.map(|entry| chunk(json!({"tool_calls": call(entry)}), None)).collect(),
                vec![chunk(json!({}), Some(reason))],
            ];
        }
        let start =
            |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
        let stop = |index| json!({"type": "content_block_stop", "index": index});
        let mut text = vec![
            json!({"type": "message_start", "message": {}}),
            start(0, json!({"type": "text", "text": ""})),
        ];
        text.extend(
            deltas
                .iter()
                .map(|delta| json!({"type": "content_block_delta", "index": 0, "delta": {"text": delta}})),
        );
        let reason = if calls.len() == 0 { "end_turn" } else { "tool_use" };
        let ending = vec![
            stop(calls.len()),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}}),
            json!({"type": "message_stop"}),
        ];
        let calls = calls.flat_map(|(index, name)| {
            [stop(index), start(index + 1, json!({"type": "tool_use", "name": name}))]
        });
        [text, calls.collect(), ending]
    }

    fn build_first_response(&self) -> TimedEvents {
        let [text, calls, ending] = self.build_events(self.get_first_deltas(), self.calls);
        let mut events: TimedEvents = text.into_iter().map(|event| (0.0, Some(event))).collect();
        // The pause outlasts the time for which a preamble is held.
        events.push((
            if self.fault == Fault::BufferedCalls { 45.0 } else { 3.0 },
            Some(json!({"type": "ping"})),
        ));
        events.extend(calls.into_iter().map(|event| (0.0, Some(event))));
        match self.fault {
            Fault::BufferedCalls => events.extend(ending.into_iter().map(|event| (0.0, Some(event)))),
            _ => events.push((0.0, None)),
        }
        events
    }

    /// `messages` are those of the continuation request.
    fn build_continuation(&self, messages: &[Value], behavior: Behavior) -> TimedEvents {
        let content = &messages[1]["content"];
        let given = content.as_str().or(content[0]["text"].as_str()).unwrap();
        let whole = self.deltas.concat();
        let question = messages.get(2).and_then(|message| message["content"].as_str());
        let overlap =
            question.and_then(|question| question.split_once("\n\n")).map_or("", |(_, overlap)| overlap);
        let rest = &whole[given.len()..];
        let (text, calls) = match behavior {
            Behavior::StopEmpty => (String::new(), &[][..]),
            Behavior::OmitCall if !self.calls.is_empty() => {
                // Nothing shows how many calls a server is buffering, so there the model omits them all.
                let count = if self.fault == Fault::BufferedCalls { 0 } else { self.calls.len() - 1 };
                (format!("{overlap}{rest} Done."), &self.calls[..count])
            }
            // The server strips the prefill, and the model then chooses other whitespace.
            Behavior::ChangeWhitespace if self.get_first_deltas().concat().ends_with(' ') => {
                (format!("{overlap}\n  {}", rest.trim_start()), self.calls)
            }
            Behavior::StartOver => (whole.clone(), self.calls),
            Behavior::Paraphrase => (self.paraphrase.to_owned(), self.calls),
            _ => (format!("{overlap}{rest}"), self.calls),
        };
        let deltas: Vec<_> = text.split_inclusive(' ').collect();
        self.build_events(&deltas, calls).concat().into_iter().map(|event| (0.1, Some(event))).collect()
    }

    fn get_first_deltas(&self) -> &[&'static str] {
        let count = if let Fault::ResetInText(count) = self.fault { count } else { self.deltas.len() };
        &self.deltas[..count]
    }

    /// Returns the client's text and tool names, or `None` if it got an error; and what the model did.
    async fn run(&self, rng: Rng) -> (Option<(String, Vec<String>)>, Vec<Behavior>) {
        let settings =
            format!("routes.hosted = {{ url = 'http://hosted.invalid/v1', prefill = '{}' }}", self.prefill);
        let mut simulation = Simulation::new(&settings, |_, _| (Act::Hang, 0.0));
        let (case, rng, behaviors) = (self.clone(), Mutex::new(rng), Arc::<Mutex<Vec<Behavior>>>::default());
        let record = behaviors.clone();
        let provider = Next::new(move |call: Call| {
            let body = crate::send::outgoing(&call).unwrap().into_body();
            let body: Value = serde_json::from_reader(body.reader()).unwrap();
            let events = match &body["messages"].as_array().unwrap()[..] {
                [_] => case.build_first_response(),
                messages => {
                    let behavior = rng.lock().choice(BEHAVIORS).unwrap();
                    record.lock().push(behavior);
                    case.build_continuation(messages, behavior)
                }
            };
            async { Ok(build_reply(events)) }
        });
        (simulation.stack, simulation.route) = (stack(Arc::default(), provider), "hosted");
        let body = json!({"model": "m", "stream": true, "tools": [{"name": "read"}], "messages": [{"role": "user", "content": "hi"}]});
        let path = if self.is_messages { "/v1/messages" } else { "/chat/completions" };
        let response = simulation.post(path, body.to_string(), &[]).await;
        (parse_completion(&response.text), behaviors.lock().clone())
    }
}

fn build_reply(events: TimedEvents) -> Reply<Download> {
    let chunks = stream::iter(events).then(|(silence, event)| async move {
        sleep(secs(silence)).await;
        let event = event.ok_or_else(|| Failure::new(Cause::Cut, "reset"))?;
        let name = event["type"].as_str().unwrap_or_default();
        Ok(Bytes::from(sse::encode(name.as_bytes(), event.to_string().as_bytes())))
    });
    let headers =
        HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"))]);
    Reply { status: StatusCode::OK, headers, body: Download::from_stream(chunks.boxed()) }
}

fn parse_completion(stream: &str) -> Option<(String, Vec<String>)> {
    let (mut text, mut names, mut is_finished) = (String::new(), Vec::new(), false);
    for event in sse::events(stream.as_bytes()) {
        let data: Value = serde_json::from_slice(&event.data).unwrap_or_default();
        let get = |pointers: [&str; 2]| pointers.iter().find_map(|pointer| data.pointer(pointer)?.as_str());
        text.extend(get(["/choices/0/delta/content", "/delta/text"]));
        names.extend(
            get(["/choices/0/delta/tool_calls/0/function/name", "/content_block/name"]).map(String::from),
        );
        is_finished |= get(["/choices/0/finish_reason", "/delta/stop_reason"]).is_some();
        if data["error"].is_object() {
            assert!(!is_finished, "an error follows a finish: {stream}");
            return None;
        }
    }
    assert!(is_finished, "neither a finish nor an error: {stream}");
    Some((text, names))
}

#[tokio::test(start_paused = true)]
async fn a_completion_is_the_right_one_or_an_error() {
    let (mut recovered_count, mut error_count) = (0, 0);
    for seed in 0..CASE_COUNT {
        let mut rng = Rng::with_seed(seed);
        let case = Case::new(&mut rng);
        let (completion, behaviors) = case.run(rng).await;
        let context = format!("seed {seed}: {case:?} with {behaviors:?}");
        let Some((text, calls)) = completion else {
            assert!(case.fault != Fault::BufferedCalls, "a healthy stream failed; {context}");
            let has_misbehaved = behaviors.iter().any(|behavior| *behavior != Behavior::Continue);
            assert!(has_misbehaved || case.prefill == "ask", "a right continuation was rejected; {context}");
            error_count += 1;
            continue;
        };
        assert_eq!(
            (text, calls),
            (case.deltas.concat(), case.calls.iter().map(|&name| name.into()).collect()),
            "{context}"
        );
        recovered_count += 1;
    }
    assert!(recovered_count >= 100 && error_count >= 50, "{recovered_count} recovered, {error_count} errors");
}
