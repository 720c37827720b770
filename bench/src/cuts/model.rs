//! A model that writes one paced turn, loses its first connection at a set moment, and can be asked for the rest.

use std::{sync::Mutex, time::Duration};

use hyper::http::request::Parts;
use serde_json::Value;

use super::Route;
use crate::mock::{
    answer::{Events, Generation},
    faults::digest,
    judge::Received,
    provider::{Reply, Script, Step},
};

/// The tokens of a whole turn.
pub const TOKENS: usize = 100;
const SENTENCE: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// 60% reasoning, 10% text and 30% call.
    ToolTurn,
    /// 30% reasoning and 70% prose.
    Answer,
}

pub struct Model {
    pub route: Route,
    pub shape: Shape,
    pub seed: u64,
    /// The time that a whole turn takes.
    pub length: Duration,
    /// As a share of `length`.
    pub cut_at: Option<f64>,
    pub record: Mutex<Record>,
}

#[derive(Default)]
pub struct Record {
    /// For each request, the answer that a client would rightly have if that request finished it.
    pub answers: Vec<Generation>,
    pub tokens: usize,
    pub first_stream: Vec<u8>,
}

impl Model {
    pub fn made(&self, received: &Received) -> bool {
        self.record.lock().unwrap().answers.iter().any(|answer| received.is(answer))
    }

    /// Every generation is worded differently.
    fn generation(&self, attempt: usize) -> Generation {
        let words = |part: &str, count| Generation::new(digest((self.seed, attempt, part)), count);
        let (reasoning, text, call) = if self.shape == Shape::ToolTurn { (60, 10, 30) } else { (30, 70, 0) };
        let said = words("text", text).text;
        let ended = |(index, word): (usize, &str)| {
            if index % SENTENCE == SENTENCE - 1 { format!("{word}.") } else { word.into() }
        };
        let folders = words("call", call).text.replace('"', "").replace(' ', "/");
        Generation {
            reasoning: words("reasoning", reasoning).text,
            text: said.split_whitespace().enumerate().map(ended).collect::<Vec<String>>().join(" "),
            arguments: if call == 0 { String::new() } else { format!(r#"{{"path":"{folders}"}}"#) },
            ..words("id", 1)
        }
    }

    /// What is written for this request, and the whole answer that it completes.
    fn write(&self, request: &Value, earlier: &[Generation]) -> (Generation, Generation) {
        let fresh = self.generation(earlier.len());
        let turns = ["messages", "input", "contents"].iter().find_map(|key| request[key].as_array());
        let turns = turns.map_or(&[][..], Vec::as_slice);
        let said = turns.get(1).map(text_of).unwrap_or_default();
        let said = if turns.len() > 2 { said.trim_end().to_owned() } else { said };
        let Some(begun) = earlier.iter().find(|begun| !said.is_empty() && begun.text.starts_with(&said))
        else {
            return (fresh.clone(), fresh);
        };
        let whole = Generation { text: begun.text.clone(), ..fresh.clone() };
        let rest = &begun.text[said.len()..];
        // A model that is asked something thinks about it first, though not as long as about its task.
        let reasoning = fresh.reasoning.split_inclusive(' ').take(SENTENCE).collect();
        let written = match turns.get(2).map(text_of) {
            None if self.route.takes_prefill => {
                Generation { reasoning: String::new(), text: rest.into(), ..fresh }
            }
            None => return (fresh.clone(), fresh),
            Some(question) => {
                let quoted = said
                    .char_indices()
                    .map(|(at, _)| &said[at..])
                    .find(|end| question.ends_with(&format!("\n{end}")));
                Generation {
                    reasoning,
                    text: quoted.map(|end| [end, rest].concat()).unwrap_or_default(),
                    ..fresh
                }
            }
        };
        (written, whole)
    }

    /// Sends each token at its time, until `cut_at`. Also returns how many were written.
    fn pace(&self, written: &Generation, events: &Events, cut_at: Option<f64>) -> (Vec<Step>, usize) {
        let at = |tokens: f64| Step::At(self.length.mul_f64(tokens / TOKENS as f64));
        let last_token = cut_at.map_or(f64::INFINITY, |share| share * TOKENS as f64);
        // Gemini sends a call in one piece, once it has been written.
        let piece_of_call = if written.arguments.is_empty() { 0.0 } else { 30.0 / events.tool.len() as f64 };
        let (mut steps, mut tokens) = (Vec::new(), 0.0);
        for (index, event) in events.all.iter().enumerate() {
            tokens += f64::from(events.reasoning.contains(&index) || events.text.contains(&index));
            tokens += if events.tool.contains(&index) { piece_of_call } else { 0.0 };
            if tokens > last_token {
                steps.extend([at(last_token), Step::Pause, Step::Reset]);
                return (steps, last_token as usize);
            }
            steps.extend([at(tokens), Step::Send(event.clone())]);
        }
        (steps, tokens.round() as usize)
    }
}

impl Script for Model {
    const READS_BODIES: bool = true;

    fn reply(&self, _: &Parts, body: &[u8]) -> Reply {
        let mut record = self.record.lock().unwrap();
        let (written, whole) = self.write(&serde_json::from_slice(body).unwrap_or_default(), &record.answers);
        let (events, is_first) = (written.events(self.route.dialect), record.answers.is_empty());
        let (steps, tokens) = self.pace(&written, &events, self.cut_at.filter(|_| is_first));
        if is_first {
            record.first_stream = events.all.concat();
        }
        record.answers.push(whole);
        record.tokens += tokens;
        Reply::Stream(steps.into())
    }
}

fn text_of(turn: &Value) -> String {
    let parts = [&turn["content"], &turn["parts"]].into_iter().filter_map(Value::as_array).flatten();
    parts.map(|part| &part["text"]).chain([&turn["content"]]).filter_map(Value::as_str).collect()
}
