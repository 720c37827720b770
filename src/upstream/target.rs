//! Maps the path that a client asked for to the provider's URL.

use http::HeaderValue;
use http::uri::{PathAndQuery, Uri};
use url::Url;

use super::credentials;
use crate::provider::Provider;

#[derive(Debug, Clone)]
pub struct Target {
    pub provider: Provider,
    pub url: Url,
    /// The `Authorization` that a user name and password in the URL stand for.
    pub login: Option<HeaderValue>,
    /// The URL's path without its last slash and its version, if it ends in one.
    root: String,
    /// Such as `/v1`, or empty.
    version: String,
}

/// Splits `/v1beta/models` into `/v1beta` and `/models`.
fn split_version(path: &str) -> (&str, &str) {
    let (first, rest) =
        path.split_at(path.bytes().skip(1).position(|byte| byte == b'/').map_or(path.len(), |at| at + 1));
    match first.as_bytes() {
        [b'/', b'v', b'0'..=b'9', tail @ ..] if tail.iter().all(u8::is_ascii_alphanumeric) => (first, rest),
        _ => ("", path),
    }
}

impl Target {
    pub fn new(provider: Provider, url: Url) -> Self {
        let base = url.path().trim_end_matches('/');
        let (version, _) = split_version(&base[base.rfind('/').unwrap_or(0)..]);
        Self {
            provider,
            login: credentials::login(&url),
            root: base[..base.len() - version.len()].to_owned(),
            version: version.to_owned(),
            url,
        }
    }

    /// The path and query to ask for; `None` if a renamed model makes them invalid. `path` is what follows the
    /// route's name. `is_anthropic_style` picks the provider's Messages service.
    pub fn uri_for(&self, path: &str, query: Option<&str>, is_anthropic_style: bool) -> Option<Uri> {
        let path =
            if path.is_empty() { self.url.path().into() } else { self.path_for(path, is_anthropic_style) };
        self.with_query(path, query)
    }

    /// Where a prefix is continued, if the provider does that apart.
    pub fn prefix_completion_uri(&self, query: Option<&str>) -> Option<Uri> {
        let service = self.provider.facts().prefix_service?;
        self.with_query([self.root.trim_end_matches(service), service, "/chat/completions"].concat(), query)
    }

    /// The path at which the provider lists its models as OpenAI does.
    pub fn models_path(&self) -> &'static str {
        let is_apart = self.provider.facts().openai_service.is_some() && !self.root.ends_with("/openai");
        if is_apart { "/openai/models" } else { "/v1/models" }
    }

    fn with_query(&self, mut uri: String, asked: Option<&str>) -> Option<Uri> {
        if uri.is_empty() {
            uri.push('/');
        }
        let own = self.url.query();
        let is_unset =
            |pair: &str| !self.url.query_pairs().any(|(name, _)| pair.split('=').next() == Some(&name));
        let added = own.and(asked).and_then(|asked| credentials::query_where(asked, is_unset));
        for (separator, query) in
            ["?", "&"].into_iter().zip(own.or(asked).into_iter().chain(added.as_deref()))
        {
            uri.extend([separator, query]);
        }
        PathAndQuery::try_from(uri).ok().map(Uri::from)
    }

    fn path_for(&self, path: &str, is_anthropic_style: bool) -> String {
        let (root, own) = (self.root.as_str(), self.version.as_str());
        let spelled_out = path.strip_prefix("/anthropic").filter(|rest| rest.starts_with('/'));
        if let Some(service) =
            (is_anthropic_style || spelled_out.is_some()).then(|| self.anthropic_root()).flatten()
        {
            return [service, "/anthropic/v1", split_version(spelled_out.unwrap_or(path)).1].concat();
        }
        let (asked, rest) = split_version(path);
        let facts = self.provider.facts();
        if let Some(endings) = facts.responses_service.filter(|_| rest.split('/').nth(1) == Some("responses"))
        {
            let service = strip_endings(root, endings);
            // Any other base URL is a gateway's, which keeps its own layout.
            if service != root {
                return [service, "/v1", rest].concat();
            }
        }
        match facts.openai_service {
            Some(_) if root.ends_with("/openai") => [root, rest].concat(),
            _ if facts.root_paths.iter().any(|start| path.starts_with(start)) => [root, path].concat(),
            Some(service) if matches!(rest, "/chat/completions" | "/embeddings") => {
                [root, service, rest].concat()
            }
            Some(_) if !asked.is_empty() => [root, path].concat(),
            _ if facts.implies_version && own.is_empty() && asked.is_empty() => [root, "/v1", path].concat(),
            // Azure's older URLs name a deployment, and have their version in the query.
            _ if own.is_empty() && !asked.is_empty() && root.contains("/openai/deployments/") => {
                [root, rest].concat()
            }
            _ if own.is_empty() => [root, path].concat(),
            _ if asked == own || asked == "/v1" => [root, own, rest].concat(),
            _ => [root, own, path].concat(),
        }
    }

    /// Where `/anthropic` stands, for the providers that serve Messages apart.
    fn anthropic_root(&self) -> Option<&str> {
        let endings = self.provider.facts().messages_service?;
        Some(strip_endings(self.root.trim_end_matches("/anthropic"), endings))
    }
}

fn strip_endings<'a>(path: &'a str, endings: &[&str]) -> &'a str {
    endings.iter().fold(path, |path, ending| path.trim_end_matches(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_reach_each_providers_own_place() {
        use Provider::*;
        for (provider, asked, expected) in [
            (OpenAi, "/chat/completions", "/v1/chat/completions"),
            (OpenAi, "/v1/chat/completions", "/v1/chat/completions"),
            (OpenAi, "/vector_stores", "/v1/vector_stores"),
            (Anthropic, "/v1/messages", "/v1/messages"),
            (Anthropic, "/messages", "/v1/messages"),
            (Anthropic, "/api/hello", "/api/hello"),
            (Moonshot, "/v1/messages", "/anthropic/v1/messages"),
            (Moonshot, "/anthropic/v1/models", "/anthropic/v1/models"),
            (Kimi, "/v1/messages", "/coding/v1/messages"),
            (DeepSeek, "/v1/messages/count_tokens", "/anthropic/v1/messages/count_tokens"),
            (DeepSeek, "/chat/completions", "/chat/completions"),
            (Zai, "/v1/chat/completions", "/api/paas/v4/chat/completions"),
            (Zai, "/v1/messages", "/api/anthropic/v1/messages"),
            (Zai, "/v1/responses", "/api/v1/responses"),
            (Zai, "/responses/resp_1/cancel", "/api/v1/responses/resp_1/cancel"),
            (OpenRouter, "/v1/messages", "/api/v1/messages"),
            (Gemini, "/v1beta/models/m:generateContent", "/v1beta/models/m:generateContent"),
            (Gemini, "/v1/models/m:generateContent", "/v1/models/m:generateContent"),
            (Gemini, "/models", "/v1beta/models"),
            (Gemini, "/v1/chat/completions", "/v1beta/openai/chat/completions"),
            (Gemini, "/upload/v1beta/files", "/upload/v1beta/files"),
            (Ollama, "/api/tags", "/api/tags"),
        ] {
            let target = Target::new(provider, provider.url().unwrap().parse().unwrap());
            assert_eq!(
                target.uri_for(asked, None, asked.contains("/messages")).unwrap().path(),
                expected,
                "{provider:?} {asked}"
            );
        }
    }
}
