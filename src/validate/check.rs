//! Finds the faults of an answer, and words the complaint about them.

use std::fmt::Write;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::leniency::Agent;
use super::schema::{self, Unusable};
use super::{Validation, keyword};
use crate::core::abridge;
use crate::dialect::choices::{Choice, Ending, ToolCall};
use crate::dialect::expected::Expected;
use crate::dialect::{Dialect, Document};

/// How much of a rejected answer is quoted back, and how many of its faults.
const MAX_QUOTED: usize = 32 << 10;
const MAX_FAULTS: usize = 10;
/// For all the schemas of one answer. Alternatives that refer to one another can take exponential time.
const MAX_TIME: Duration = Duration::from_secs(2);

/// What an answer is held to.
struct Standard<'a> {
    expected: Expected<'a>,
    agent: Agent,
    until: Instant,
}

/// What checking an answer found.
#[derive(Debug, Default)]
pub struct Findings {
    /// In words for the model. They may quote the answer, so they are never logged.
    pub faults: Vec<String>,
    /// Something went unchecked, because its schema is invalid, too costly, or refers to another document.
    pub skipped_schema: bool,
    /// The faulty answer's text and tool calls, for showing to the model.
    pub said: String,
    calls: String,
    /// The answer's thinking is signed together with the conversation, so the next one's would be too.
    pub is_signed: bool,
}

impl Validation {
    /// Whether this request's answer needs checking; an error if its schemas are past our limits.
    pub fn apply_to(&self, dialect: Dialect, request: &Document) -> Result<bool, String> {
        let expected = self.expected(dialect, request);
        // The error is logged, so it quotes nothing from the request.
        let tools = expected.tools.iter().map(|tool| ("a tool", tool.schema));
        for (name, schema) in tools.chain(expected.output.map(|schema| ("the output", schema))) {
            if let Some(excess) = schema::excess(schema) {
                return Err(format!("the schema of {name} {excess}"));
            }
        }
        Ok(!expected.tools.is_empty() || expected.output.is_some() || !self.forbidden_keywords.is_empty())
    }

    fn expected<'a>(&self, dialect: Dialect, request: &'a Document) -> Expected<'a> {
        let mut expected = Expected::of(dialect, request);
        expected.output.take_if(|_| !self.structured_output);
        if !self.tool_arguments {
            expected = Expected { output: expected.output, ..Expected::default() };
        }
        expected
    }

    pub fn check(&self, dialect: Dialect, request: &Document, agent: Agent, choices: &[Choice]) -> Findings {
        let standard =
            Standard { expected: self.expected(dialect, request), agent, until: Instant::now() + MAX_TIME };
        let mut findings = Findings::default();
        for choice in choices {
            let text = choice.text.text();
            let arguments: Vec<String> = choice.calls.iter().map(ToolCall::arguments).collect();
            // An answer that says it is not whole is passed on as that, but never with a forbidden word in it.
            // One with an unrecognized finish reason is checked, since its client may take it for complete.
            match choice.ending {
                Ending::Finished | Ending::Unrecognized
                    if choice.calls.is_empty() && !choice.calls_built_in =>
                {
                    if standard.expected.needs_call && !choice.ran_hosted_tool {
                        findings
                            .faults
                            .push("the request demands a tool call, and the answer has none".into());
                    }
                    findings.check_output(&standard, &text)
                }
                Ending::Finished | Ending::Unrecognized if self.tool_arguments => {
                    choice
                        .calls
                        .iter()
                        .zip(&arguments)
                        .for_each(|(call, json)| findings.check_call(&standard, call, json));
                }
                Ending::MalformedCall if self.tool_arguments => {
                    findings.faults.push("a tool call was malformed".into())
                }
                _ => {}
            }
            self.check_keywords(&text, &arguments, &mut findings.faults);
            if !findings.faults.is_empty() {
                findings.faults.truncate(MAX_FAULTS);
                findings.said = abridge(if text.trim().is_empty() { "(no text)" } else { &text }, MAX_QUOTED);
                let calls = choice
                    .calls
                    .iter()
                    .zip(&arguments)
                    .map(|(call, json)| format!("{}({json})\n", call.name));
                findings.calls = abridge(&calls.collect::<String>(), MAX_QUOTED);
                findings.is_signed = choice.is_signed;
                break;
            }
        }
        findings
    }

    fn check_keywords(&self, text: &str, arguments: &[String], faults: &mut Vec<String>) {
        if self.forbidden_keywords.is_empty() {
            return;
        }
        let mut plain = String::new();
        for part in arguments.iter().map(String::as_str).chain([text]) {
            // An escape in JSON, if only a `\n` before the word, must not hide it.
            match serde_json::from_str(part) {
                Ok(json) => spell_out(&json, &mut plain),
                Err(_) => plain.extend([part, "\n"]),
            }
        }
        let found = self.forbidden_keywords.iter().filter(|word| keyword::count(&plain, word) > 0);
        faults.extend(found.map(|word| format!("the answer holds the forbidden keyword `{word}`")));
    }
}

fn spell_out(json: &Value, plain: &mut String) {
    match json {
        Value::String(text) => plain.extend([text, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| spell_out(item, plain)),
        Value::Object(members) => members.iter().for_each(|(key, value)| {
            plain.extend([key, "\n"]);
            spell_out(value, plain);
        }),
        other => plain.extend([other.to_string().as_str(), "\n"]),
    }
}

impl Findings {
    fn check_output(&mut self, standard: &Standard, text: &str) {
        let Some(schema) = standard.expected.output else { return };
        match serde_json::from_str(text) {
            Ok(output) => self.note(
                "the output does not fit its schema",
                schema::faults(schema, &output, Agent::Other, standard.until),
            ),
            Err(error) => self.faults.push(format!("the output is not valid JSON: {error}")),
        }
    }

    fn check_call(&mut self, standard: &Standard, call: &ToolCall, arguments: &str) {
        let Standard { ref expected, agent, until } = *standard;
        let name = abridge(&call.name, 100);
        let mut declared =
            expected.tools.iter().filter(|tool| agent.finds(&tool.name, &call.name)).peekable();
        if declared.peek().is_none() && !expected.has_unlisted_tools && !agent.has_unlisted_tools() {
            let names: Vec<&str> = expected.tools.iter().map(|tool| tool.name.as_ref()).collect();
            let names = abridge(&names.join(", "), 2000);
            return self.faults.push(format!("there is no tool `{name}`; the tools are: {names}"));
        }
        if call.is_free_form {
            return;
        }
        // Many servers send nothing at all for a call without arguments.
        match serde_json::from_str::<Value>(if arguments.is_empty() { "{}" } else { arguments }) {
            Ok(arguments) if arguments.is_object() => {
                // Tools in different namespaces may share a name.
                let best = declared
                    .map(|tool| schema::faults(tool.schema, &arguments, agent, until))
                    .min_by_key(|faults| faults.as_ref().map_or(0, Vec::len));
                self.note(
                    &format!("the arguments of `{name}` do not fit its schema"),
                    best.unwrap_or(Ok(Vec::new())),
                );
            }
            Ok(_) => self.faults.push(format!("the arguments of `{name}` are not a JSON object")),
            Err(error) => self.faults.push(format!("the arguments of `{name}` are not valid JSON: {error}")),
        }
    }

    fn note(&mut self, what: &str, faults: Result<Vec<String>, Unusable>) {
        self.skipped_schema |= faults.is_err();
        self.faults.extend(faults.into_iter().flatten().map(|fault| format!("{what}: {fault}")));
    }

    /// What the model is told: its tool calls, the faults, and how many each attempt has had so far.
    pub fn complaint(&self, fault_counts: &[usize]) -> String {
        let mut complaint =
            String::from("Your last answer was rejected by an automatic check, and nothing in it was run.\n");
        if !self.calls.is_empty() {
            complaint.extend(["Its tool calls were:\n", &self.calls]);
        }
        complaint.push_str("What was wrong:\n");
        complaint.extend(self.faults.iter().flat_map(|fault| ["- ", fault, "\n"]));
        if let [.., before, now] = fault_counts {
            let trend = if now < before { "falling" } else { "not falling, so try another way" };
            writeln!(complaint, "Faults per attempt so far: {fault_counts:?}; they are {trend}.")
                .expect("a String takes any text");
        }
        complaint + "Give the whole answer again, corrected, and do not mention this message."
    }
}
