//! Decides which segments of a URL's path may be a secret. A secret can have any form, so only versions and the
//! words that APIs commonly use are public.

use url::Url;

use crate::upstream::{credentials, tcp_table};

const PUBLIC_WORDS: &str = "ai alpha anthropic api apis backend base beta chat claude client code codex coding compat \
    compatibility compatible completions deepseek default deployments docs endpoint endpoints engine engines gateway \
    gemini google groq http inference kimi litellm llama llm local mcp message messages mode model models moonshot \
    oai ollama openai openapi openrouter paas plan provider proxy public readonly responses router rpc server \
    serverless serving sse stream streamable studio tools vertex vllm zen";
/// In a model API's path, the segment after one of these is an identifier, which grants no access.
const COLLECTIONS: &str =
    "accounts deployments endpoints engines locations models projects publishers workspaces";
const MAX_WORD_LEN: usize = 15;

/// Such as `v1`, `v1beta` or `v2alpha1`.
fn is_version(word: &str) -> bool {
    let Some(rest) = word.strip_prefix('v') else { return false };
    let stage = rest.trim_matches(|c: char| c.is_ascii_digit());
    rest.len() - stage.len() <= 2 && matches!(stage, "" | "alpha" | "beta")
}

fn is_public(segment: &str) -> bool {
    let is_public_word = |word| is_version(word) || PUBLIC_WORDS.split(' ').any(|known| known == word);
    segment.is_empty() || segment.split(['-', '_']).all(is_public_word)
}

/// Each segment of the path, and whether it may be a secret. An Azure deployment's name is not one.
pub fn classify_segments(url: &Url) -> impl Iterator<Item = (&str, bool)> {
    let is_azure = url.path().starts_with("/openai/deployments/");
    let segments = url.path().split('/').enumerate();
    segments.map(move |(index, segment)| (segment, !(is_public(segment) || is_azure && index == 3)))
}

/// Whether `segment` is made of words and short numbers, such as `team-a` or `Llama-3.1-8B`, unlike a generated token.
fn is_name(segment: &str) -> bool {
    segment.split(['-', '_', '.']).all(|word| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_word = word.len() <= MAX_WORD_LEN
            && word.len() - letters.len() <= 2
            && letters.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
        let lower_case = word.to_ascii_lowercase();
        let is_key_word =
            lower_case == "sk" || ["key", "token", "secret"].iter().any(|it| lower_case.contains(it));
        (is_word || word.len() <= 4) && !is_key_word
    })
}

/// The segments of a model API's path that are neither public nor identifiers.
fn list_unknown_segments(url: &Url) -> Vec<&str> {
    let segments: Vec<&str> = url.path().split('/').collect();
    let is_collection = |segment: &str| COLLECTIONS.split(' ').any(|known| known == segment);
    // Cloudflare's AI Gateway has `/v1/ACCOUNT/GATEWAY/PROVIDER`.
    let is_cloudflare = matches!(segments[..], ["", "v1", account, _, provider, ..]
        if account.len() == 32 && account.bytes().all(|byte| byte.is_ascii_hexdigit()) && !provider.is_empty());
    let is_known = |index: usize| {
        is_public(segments[index])
            || segments[index - 1..=index].iter().any(|segment| is_collection(segment))
            || is_cloudflare && index <= 4
    };
    (1..segments.len()).filter(|index| !is_known(*index)).map(|index| segments[index]).collect()
}

/// Whether the login, path or query of `url` may be a credential. An MCP server's path is often its only one. A model
/// API's seldom is, so a name in it counts only where the owner needs no access token: if the proxy `is_on_loopback`
/// and the system identifies accounts.
pub fn may_contain_secret(url: &Url, is_mcp: bool, is_on_loopback: bool) -> bool {
    let is_in_path = if is_mcp {
        classify_segments(url).any(|(_, is_secret)| is_secret)
    } else {
        let mut segments = list_unknown_segments(url).into_iter();
        segments.any(|segment| !is_name(segment) || is_on_loopback && tcp_table::is_available())
    };
    is_in_path || !url.username().is_empty() || url.query().is_some_and(credentials::may_hold_secret)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provider::Provider;

    fn has_secret(url: &str) -> bool {
        may_contain_secret(&url.parse().unwrap(), true, false)
    }

    #[test]
    fn only_common_words_and_versions_are_public() {
        assert!(!Provider::ALL.into_iter().filter_map(Provider::url).any(has_secret));
        for path in ["", "mcp/", "compatible-mode/v1", "backend-api/codex", "openai/deployments/my-gpt4"] {
            assert!(!has_secret(&format!("https://example.com/{path}")), "{path}");
        }
        for path in ["hunter/mcp", "mcp/sk-1", "api/mcp/s/ZmFrZQ==/mcp", "v1234567/mcp", "mcp;key=a", "API"] {
            assert!(has_secret(&format!("https://example.com/{path}")), "{path}");
        }
    }
}
