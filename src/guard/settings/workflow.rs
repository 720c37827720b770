//! The `[workflow]` table.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use url::Url;

use crate::core::setting::error::ensure;
use crate::core::setting::{ConfigError, Span};
use crate::guard::run::{Budget, Milestone};
use crate::session::loops;

/// Bounds the search for a loop.
const MOST_LOOP_ROUNDS: usize = 100;

crate::named_enum! {
    pub enum Loops {
        Observe = "observe",
        Warn = "warn",
        Block = "block",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workflow {
    pub timeout: Option<Span>,
    pub max_iterations: Option<u32>,
    pub read_tools: Vec<String>,
    /// Whether a shell command that only prints files is a read.
    pub shell_reads: bool,
    pub comment_tools: Vec<String>,
    pub checkpoint: Option<Budget>,
    pub plan: Option<Budget>,
    pub loops: Loops,
    pub loop_rounds: usize,
    progress_every: Option<Span>,
    pub webhook: Option<Webhook>,
    stop_words: Option<Vec<String>>,
}

impl Default for Workflow {
    fn default() -> Self {
        let reads =
            ["read", "view", "*read_file", "readfile", "*read_text_file", "read_many_files", "view_file"];
        Self {
            timeout: None,
            max_iterations: None,
            read_tools: reads.map(Into::into).into(),
            shell_reads: true,
            comment_tools: vec!["*comment*".into()],
            checkpoint: None,
            plan: None,
            loops: Loops::Observe,
            loop_rounds: loops::ROUNDS,
            progress_every: None,
            webhook: None,
            stop_words: None,
        }
    }
}

impl Workflow {
    pub fn is_on(&self) -> bool {
        self.timeout.is_some()
            || self.max_iterations.is_some()
            || self.checkpoint.is_some()
            || self.plan.is_some()
            || self.loops != Loops::Observe
            || self.progress_every.is_some()
            || self.webhook.is_some()
            || self.stop_words.as_ref().is_some_and(|words| !words.is_empty())
    }

    pub fn progress_every(&self) -> Span {
        self.progress_every.unwrap_or(Span::secs(60))
    }

    /// `said` is in lower case.
    pub fn is_stop_word(&self, said: &str) -> bool {
        match &self.stop_words {
            Some(words) => words.iter().any(|word| word.trim().to_lowercase() == said),
            None => matches!(said, "stop" | "cancel"),
        }
    }

    /// By milestone.
    pub fn budgets(&self) -> [Option<&Budget>; 2] {
        [self.checkpoint.as_ref(), self.plan.as_ref()]
    }

    pub fn validate(&self) -> Result<(), ConfigError> {
        let has_no_blank = |words: &[String], key: &str| {
            let is_blank = |word: &String| word.trim_matches(['*', '`']).trim().is_empty();
            ensure(!words.iter().any(is_blank), key, "must not hold an empty entry")
        };
        for (key, span) in
            [("workflow.timeout", self.timeout), ("workflow.progress_every", self.progress_every)]
        {
            ensure(span.is_none_or(|span| !span.0.is_zero()), key, "must be above zero")?;
        }
        ensure(self.max_iterations != Some(0), "workflow.max_iterations", "must be at least 1")?;
        ensure(
            (2..=MOST_LOOP_ROUNDS).contains(&self.loop_rounds),
            "workflow.loop_rounds",
            &format!("must be from 2 to {MOST_LOOP_ROUNDS}"),
        )?;
        for (key, tools) in
            [("workflow.read_tools", &self.read_tools), ("workflow.comment_tools", &self.comment_tools)]
        {
            has_no_blank(tools, key)?;
            let is_pattern = |tool: &String| !tool.trim_matches('*').contains('*');
            ensure(tools.iter().all(is_pattern), key, "`*` may stand only at the start or end of a name")?;
        }
        has_no_blank(self.stop_words.as_deref().unwrap_or_default(), "workflow.stop_words")?;
        for (milestone, budget) in Milestone::ALL.into_iter().zip(self.budgets()) {
            let Some(budget) = budget else { continue };
            let key = |field| format!("workflow.{}.{field}", milestone.name());
            ensure(budget.reads > 0, &key("reads"), "must be at least 1")?;
            has_no_blank(&budget.phrases, &key("phrases"))?;
        }
        Ok(())
    }
}

/// Shown as its origin alone, since the path of a webhook is often its secret.
#[derive(Clone)]
pub struct Webhook(pub Url);

impl std::fmt::Debug for Webhook {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0.origin().ascii_serialization())
    }
}

impl Serialize for Webhook {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

impl<'de> Deserialize<'de> for Webhook {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let url = Url::parse(String::deserialize(deserializer)?.trim()).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https"))
            .map(Self)
            .ok_or_else(|| D::Error::custom("must be a URL that begins with http:// or https://"))
    }
}
