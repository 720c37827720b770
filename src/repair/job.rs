//! One repair from attempt to attempt: what is known, and the envelope that says so.

use super::edit::{normalise, restyle, unified_diff};
use super::envelope::{self, Context, Envelope, Metadata, Status};
use super::focus::Target;
use super::outline::Kind;
use super::patch::Judge;
use super::report::Report;
use super::source::Source;
use super::trend::{Sample, Trend};
use super::{MAX_CODE, Settings, focus, language};
use crate::core::abridge;

/// A longer error keeps its start and its end.
const MAX_ERROR: usize = 16 << 10;

/// What is to be repaired.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub code: String,
    pub error: String,
    pub language: Option<String>,
    /// The name of the code's file, to tell its lines from others in the error.
    pub file: Option<String>,
    pub last_patch: Option<String>,
    pub session: Option<String>,
    pub error_count: Option<u32>,
    pub confidence: Option<f64>,
}

impl Task {
    pub fn sample(&self) -> Sample {
        Sample::new(&self.error, self.error_count, self.confidence)
    }
}

/// What a session's earlier repairs have left.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub trend: Trend,
    pub last_envelope: Option<Box<Envelope>>,
}

/// A task that cannot be worked on, and why.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("`{0}` is larger than {MAX_CODE} bytes")]
    TooLarge(&'static str),
    #[error("{0}")]
    Invalid(String),
}

/// A patch that passed every check of ours.
pub struct Patch {
    /// The whole code, with the line endings that it came with.
    pub code: String,
    source: Source,
}

pub struct Job {
    /// Its error, count and last patch follow the attempts.
    task: Task,
    settings: Settings,
    language: String,
    original: Source,
    /// The last patch that the user's check ran on.
    checked: Option<Source>,
    /// The function to show, as an index of the current code's items.
    focus: Option<usize>,
    tried: Option<String>,
    trend: Trend,
    status: Status,
    last_envelope: Option<Box<Envelope>>,
    attempt: u32,
}

impl Job {
    pub fn new(mut task: Task, settings: Settings, history: History) -> Result<Self, Unfit> {
        for (field, text) in [("code", Some(&task.code)), ("last_patch", task.last_patch.as_ref())] {
            if text.is_some_and(|text| text.len() > MAX_CODE) {
                return Err(Unfit::TooLarge(field));
            }
        }
        for (field, text) in [("code", &task.code), ("error", &task.error)] {
            if text.trim().is_empty() {
                return Err(Unfit::Invalid(format!("`{field}` is empty")));
            }
        }
        let History { mut trend, last_envelope } = history;
        trend.observe(task.sample());
        task.error = abridge(&task.error, MAX_ERROR);
        task.last_patch.take_if(|patch| patch.trim().is_empty());

        let language =
            language::identify(task.language.as_deref(), task.file.as_deref(), &task.error, &task.code);
        let parse = |field: &str, text: &str| {
            Source::parse(normalise(text), &language)
                .map_err(|why| Unfit::Invalid(format!("`{field}` {why}")))
        };
        let original = parse("code", &task.code)?;
        let tried = task.last_patch.as_deref().map(|patch| parse("last_patch", patch)).transpose()?;
        let blamed = focus::blamed(&original, &task.error, task.file.as_deref());
        let patched = tried.as_ref().and_then(|patch| focus::patched(&original, patch));
        let focus = [patched, blamed].into_iter().find_map(|row| original.function_index_at(row?));
        let focus = focus.or_else(|| original.items.iter().position(|item| item.kind == Kind::Function));
        let message = match (&tried, &last_envelope, trend.error_delta()) {
            (None, None, 0) => "no attempt has been made yet",
            _ => "the error remains after the last attempt",
        };
        let status = Status::new(false, message, trend.error_delta());
        let tried = tried.map(|patch| patch.text);
        Ok(Self {
            task,
            settings,
            language,
            original,
            checked: None,
            focus,
            tried,
            trend,
            status,
            last_envelope,
            attempt: 1,
        })
    }

    pub fn max_attempts(&self) -> u32 {
        self.settings.max_attempts
    }

    /// Why no more attempts should be made, if so.
    pub fn exhausted(&self) -> Option<String> {
        self.trend.exhausted(self.settings.patience)
    }

    fn current(&self) -> &Source {
        self.checked.as_ref().unwrap_or(&self.original)
    }

    fn target(&self) -> Target<'_> {
        let (code, error) = (self.current(), &self.task.error);
        let blamed = focus::blamed(code, error, self.task.file.as_deref());
        Target { code, error, blamed, focus: self.focus.map(|index| &code.items[index]) }
    }

    /// The envelope for the next attempt.
    pub fn envelope(&mut self, now: jiff::Timestamp) -> Envelope {
        let (task, settings) = (&self.task, &self.settings);
        let (target, constraints) = (self.target(), settings.constraints());
        let has_function =
            target.focus.is_some_and(|function| function.body().len() <= settings.fallback_lines);
        let envelope = Envelope {
            r#type: envelope::TYPE,
            ts: now,
            session: task.session.clone(),
            instructions: envelope::instructions(has_function, &constraints),
            context: Context {
                error_message: task.error.clone(),
                original_code: task.code.clone(),
                last_patch_code: task.last_patch.clone(),
                language: self.language.clone(),
                wider_context: target.wider_context(settings),
                syntax_balance: settings.syntax_analysis.then(|| self.current().balance()),
            },
            trend: self.trend.summary(settings.patience),
            last_attempt_status: self.status.clone(),
            constraints,
            metadata: Metadata {
                attempt: self.attempt,
                max_attempts: settings.max_attempts,
                error_count: task.error_count,
                confidence: task.confidence,
            },
            last_envelope: self.last_envelope.take(),
        };
        self.last_envelope = Some(envelope.remembered());
        self.attempt += 1;
        envelope
    }

    /// The patch in `reply`, or the complaint about it, which the next envelope will carry.
    pub fn judge(&mut self, reply: &str) -> Result<Patch, String> {
        let judge = Judge {
            original: &self.original,
            target: self.target(),
            tried: self.tried.as_deref(),
            language: &self.language,
            constraints: &self.settings.constraints(),
        };
        match judge.accept(reply) {
            Ok(source) => Ok(Patch { code: restyle(&self.task.code, &source.text), source }),
            Err(rejection) => {
                self.task.last_patch = rejection.code.or(self.task.last_patch.take());
                Err(self.reject(rejection.flaw.to_string()))
            }
        }
    }

    /// Notes a reply that left the code as it was.
    pub fn reject(&mut self, complaint: String) -> String {
        self.trend.stand_still();
        self.status = Status::new(false, complaint.clone(), 0);
        complaint
    }

    /// Notes that the user's check failed on `patch`. The next attempt starts from it, since the error's
    /// line numbers now do.
    pub fn check_failed(&mut self, patch: Patch, error: &str, error_count: Option<u32>) -> String {
        self.trend.observe(Sample::new(error, error_count, None));
        self.task.error = abridge(error, MAX_ERROR);
        self.task.error_count = error_count;
        self.task.last_patch = Some(patch.code);
        let blamed = focus::blamed(&patch.source, &self.task.error, self.task.file.as_deref());
        let shown = self.focus.map(|index| self.current().items[index].head);
        self.focus = [blamed, shown].into_iter().find_map(|row| patch.source.function_index_at(row?));
        self.checked = Some(patch.source);
        let complaint = "the check still fails with the last patch applied";
        self.status = Status::new(false, complaint, self.trend.error_delta());
        format!("{complaint}:\n{}", abridge(error.trim(), 2000))
    }

    /// The result: a patch, an error, or for a dry run neither.
    pub fn report(
        &self,
        attempts: u32,
        envelope: Option<Envelope>,
        result: Result<Option<Patch>, String>,
    ) -> Report {
        let Task { code, file, .. } = &self.task;
        match result {
            Ok(patch) => {
                let new = patch.map_or_else(|| code.clone(), |patch| patch.code);
                let diff = unified_diff(code, &new, file.as_deref().unwrap_or("code"));
                Report { success: true, code: new, diff, attempts, envelope, error: None }
            }
            Err(error) => Report { attempts, envelope, code: code.clone(), ..Report::refused(error) },
        }
    }
}
