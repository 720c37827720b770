//! The columns of the table of providers.

use super::sign::{Meaning, Sign};
use crate::dialect::Dialect;
use crate::dialect::prefill::Prefill;

pub struct Facts {
    /// The base URL of the built-in route. An unknown server has none.
    pub url: Option<&'static str>,
    pub other_hosts: &'static [&'static str],
    /// The variable in which the provider's own docs keep its key.
    pub key_variable: Option<&'static str>,
    pub key_prefixes: &'static [&'static str],
    /// Carries the key in every dialect, in place of `Authorization`.
    pub key_header: Option<&'static str>,
    /// Programs also use its SDK, and so its key's variable, for other providers.
    pub lends_key_variable: bool,
    /// Its SDK puts `/v1` or the like after the base URL.
    pub sdk_adds_version: bool,
    /// The usual reason why it refuses a valid key.
    pub key_advice: Option<&'static str>,
    /// It answers 403 to a `User-Agent` that it does not know.
    pub refuses_unknown_clients: bool,
    /// The dialects that it serves, the usual one first.
    pub dialects: &'static [Dialect],
    /// Patterns for the names of its own models.
    pub models: &'static [&'static str],
    /// Asks for all of its models, where the list comes in pages.
    pub whole_list_query: Option<&'static str>,
    /// A path that names no version is under `/v1`.
    pub implies_version: bool,
    /// Paths that begin like these are not under the version.
    pub root_paths: &'static [&'static str],
    /// Set if Messages is served under `/anthropic`: the endings to take off the base URL before adding that.
    pub messages_service: Option<&'static [&'static str]>,
    /// Where OpenAI's paths are served, if not beside the provider's own. The client then chooses the version.
    pub openai_service: Option<&'static str>,
    /// Set if Responses is served under `/v1` apart from chat: the endings to take off the base URL before adding that.
    pub responses_service: Option<&'static [&'static str]>,
    /// Where a prefix is continued, if not at the usual place.
    pub prefix_service: Option<&'static str>,
    pub prefill: Prefill,
    /// Other providers answer a hint with a 400.
    pub cache_hint: Option<CacheHint>,
    /// A prompt is cached only from 4,096 tokens, not from the usual 1,024.
    pub caches_only_long_prompts: bool,
    /// Others answer to Claude's names with models of their own.
    pub may_serve_claude: bool,
    /// Its chat takes the output limit under that name, which many other servers do not know.
    pub wants_max_completion_tokens: bool,
    /// Resellers pass errors on, so these hold on every route.
    pub errors: &'static [(Sign, Meaning)],
    /// These would mean something else from another provider.
    pub own_errors: &'static [(Sign, Meaning)],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CacheHint {
    /// A key that is the same for a whole conversation.
    Key,
    /// Anthropic's `cache_control`.
    Breakpoint,
}

pub const USUAL: Facts = Facts {
    url: None,
    other_hosts: &[],
    key_variable: None,
    key_prefixes: &[],
    key_header: None,
    lends_key_variable: false,
    sdk_adds_version: false,
    key_advice: None,
    refuses_unknown_clients: false,
    dialects: &[Dialect::Chat, Dialect::Responses, Dialect::Messages],
    models: &[],
    whole_list_query: None,
    implies_version: false,
    root_paths: &[],
    messages_service: None,
    openai_service: None,
    responses_service: None,
    prefix_service: None,
    prefill: Prefill::Off,
    cache_hint: None,
    caches_only_long_prompts: false,
    may_serve_claude: false,
    wants_max_completion_tokens: false,
    errors: &[],
    own_errors: &[],
};
