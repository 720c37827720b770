//! One row for each built-in provider. A row names only what differs from [`USUAL`].

use super::facts::{CacheHint, Facts, USUAL};
use super::sign::Meaning::{Busy, ConcurrencyLimited, Limited, Mistake, Sealed, Spent, Unfit};
use super::sign::Sign::{Codes, Words};
use crate::dialect::Dialect::{Chat, Gemini, Messages, Responses};
use crate::dialect::prefill::Prefill;

macro_rules! providers {
    ($($variant:ident = $name:literal { $($field:ident: $value:expr,)* })+) => {
        crate::named_enum! {
            pub enum Provider { $($variant = $name,)+ }
        }

        impl Provider {
            pub fn facts(self) -> &'static Facts {
                match self {
                    $(Self::$variant => &const { Facts { $($field: $value,)* ..USUAL } },)+
                }
            }
        }
    };
}

providers! {
    OpenAi = "openai" {
        url: Some("https://api.openai.com/v1"),
        models: &["gpt-*", "chatgpt-*", "codex-*", "o1*", "o3*", "o4*", "text-embedding-3*"],
        key_variable: Some("OPENAI_API_KEY"),
        key_prefixes: &["sk-proj-", "sk-svcacct-"],
        lends_key_variable: true,
        dialects: &[Chat, Responses],
        wants_max_completion_tokens: true,
        errors: &[
            (Codes(&["insufficient_quota", "credit_balance_exhausted", "billing_hard_limit_reached"]), Spent),
            (Codes(&["organization_spend_limit_exceeded", "project_spend_limit_exceeded"]), Spent),
            (Codes(&["organization_usage_limit_exceeded", "usage_limit_reached", "usage_not_included"]), Spent),
            (Codes(&["slow_down", "flex_unavailable"]), Limited),
            (Codes(&["model_not_found", "unsupported_country_region_territory"]), Unfit),
            (Codes(&["invalid_encrypted_content"]), Sealed),
            (Words(&["encrypted content", "items are not persisted", "item with id 'rs_"]), Sealed),
        ],
    }
    Anthropic = "anthropic" {
        url: Some("https://api.anthropic.com"),
        models: &["claude-*"],
        whole_list_query: Some("limit=1000"),
        key_variable: Some("ANTHROPIC_API_KEY"),
        key_prefixes: &["sk-ant-"],
        key_header: Some("x-api-key"),
        lends_key_variable: true,
        sdk_adds_version: true,
        dialects: &[Messages, Chat],
        implies_version: true,
        root_paths: &["/api/"],
        prefill: Prefill::Assistant,
        cache_hint: Some(CacheHint::Breakpoint),
        may_serve_claude: true,
        errors: &[
            (Codes(&["billing_error", "enforced_spend_limit_reached", "contract_spend_limit_reached"]), Spent),
            (Words(&["reached your specified"]), Spent),
            (Words(&["`signature` in `thinking`", "signature in thinking", "thinking.signature"]), Sealed),
            (Words(&["`data` in `redacted_thinking`"]), Sealed),
        ],
    }
    Moonshot = "moonshot" {
        url: Some("https://api.moonshot.ai/v1"),
        models: &["kimi-*", "moonshot-*"],
        key_variable: Some("MOONSHOT_API_KEY"),
        key_advice: Some("a key from the Chinese platform works only on the route `moonshot-cn`"),
        messages_service: Some(&[]),
        prefill: Prefill::Partial,
        cache_hint: Some(CacheHint::Key),
        errors: &[
            (Codes(&["exceeded_current_quota_error"]), Spent),
            (Words(&["tpd rate limit"]), Spent),
            (Codes(&["engine_overloaded_error"]), Limited),
        ],
    }
    MoonshotCn = "moonshot-cn" {
        url: Some("https://api.moonshot.cn/v1"),
        models: &["kimi-*", "moonshot-*"],
        key_variable: Some("MOONSHOT_API_KEY"),
        key_advice: Some("a key from the international platform works only on the route `moonshot`"),
        messages_service: Some(&[]),
        prefill: Prefill::Partial,
        cache_hint: Some(CacheHint::Key),
    }
    Kimi = "kimi" {
        url: Some("https://api.kimi.com/coding/v1"),
        models: &["kimi-for-coding*", "k3*"],
        other_hosts: &["api.kimi.ai"],
        key_variable: Some("KIMI_API_KEY"),
        key_prefixes: &["sk-kimi-"],
        key_advice: Some("a Moonshot platform key works only on the route `moonshot` or `moonshot-cn`"),
        implies_version: true,
        root_paths: &["/api/"],
        cache_hint: Some(CacheHint::Key),
        refuses_unknown_clients: true,
        own_errors: &[(Words(&["usage limit"]), Spent)],
    }
    DeepSeek = "deepseek" {
        url: Some("https://api.deepseek.com"),
        models: &["deepseek-*"],
        key_variable: Some("DEEPSEEK_API_KEY"),
        messages_service: Some(&["/beta"]),
        prefix_service: Some("/beta"),
        prefill: Prefill::Prefix,
    }
    OpenRouter = "openrouter" {
        url: Some("https://openrouter.ai/api/v1"),
        models: &["*"],
        key_variable: Some("OPENROUTER_API_KEY"),
        key_prefixes: &["sk-or-"],
        may_serve_claude: true,
        errors: &[
            (Words(&["free-models-per-day", "key limit exceeded"]), Spent),
            (Words(&["no endpoints found", "no allowed providers"]), Unfit),
        ],
    }
    Gemini = "gemini" {
        url: Some("https://generativelanguage.googleapis.com/v1beta"),
        models: &["gemini-*", "gemma-*"],
        key_variable: Some("GEMINI_API_KEY"),
        key_prefixes: &["AIza"],
        sdk_adds_version: true,
        dialects: &[Chat, Gemini],
        root_paths: &["/upload/", "/download/"],
        openai_service: Some("/v1beta/openai"),
        caches_only_long_prompts: true,
        errors: &[
            (Words(&["user location is not supported"]), Unfit),
            (Words(&["thought signature", "thought_signature"]), Sealed),
        ],
    }
    Groq = "groq" {
        url: Some("https://api.groq.com/openai/v1"),
        key_variable: Some("GROQ_API_KEY"),
        key_prefixes: &["gsk_"],
        dialects: &[Chat, Responses],
        errors: &[(Codes(&["capacity_exceeded"]), Busy), (Codes(&["model_decommissioned"]), Unfit)],
    }
    Zai = "zai" {
        url: Some("https://api.z.ai/api/paas/v4"),
        models: &["glm-*"],
        other_hosts: &["open.bigmodel.cn"],
        key_variable: Some("ZAI_API_KEY"),
        messages_service: Some(&["/paas", "/coding"]),
        responses_service: Some(&["/paas", "/coding"]),
        errors: &[
            (Codes(&["1113", "1304", "1308", "1309", "1310", "1311", "1313"]), Spent),
            (Codes(&["1316", "1317", "1318", "1319", "1320", "1321"]), Spent),
            (Codes(&["1302"]), ConcurrencyLimited),
            (Codes(&["1303", "1305", "1312"]), Limited),
            (Codes(&["1301"]), Mistake(400)),
        ],
    }
    Ollama = "ollama" {
        url: Some("http://localhost:11434/v1"),
        root_paths: &["/api/"],
        errors: &[(Words(&["requires more system memory", "does not support tools"]), Unfit)],
    }
    Generic = "generic" {
        lends_key_variable: true,
        dialects: &[Chat, Responses, Messages, Gemini],
        may_serve_claude: true,
        errors: &[
            // MiniMax
            (Codes(&["1002", "1039", "1041", "2045"]), Limited),
            (Codes(&["1008", "1028", "1030", "2056", "2061"]), Spent),
            (Codes(&["1004", "2049"]), Mistake(401)),
            (Codes(&["1026", "1027", "1042", "2013"]), Mistake(400)),
            // DashScope words its per-minute limit as OpenAI words an empty account.
            (Words(&["#token-limit"]), Limited),
            (Codes(&["arrearage", "allocationquota.freetieronly"]), Spent),
            // llama.cpp
            (Words(&["jinja exception", "input is not supported"]), Unfit),
            // NVIDIA
            (Words(&["degraded function"]), Unfit),
            // Azure
            (Codes(&["deploymentnotfound"]), Unfit),
            // LiteLLM
            (Codes(&["budget_exceeded"]), Spent),
        ],
    }
}
