//! What a request is, told from its method and path.

use http::{HeaderMap, Method};

use super::{Dialect, Document};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Endpoint {
    /// Also the shape of our own errors.
    pub dialect: Dialect,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Generation,
    /// A POST that only computes, such as embeddings.
    Computation,
    Read,
    /// Anything else, which may have side effects.
    Other,
}

/// The endings of paths that only compute or generate, in a form that the proxy does not read.
const COMPUTATIONS: &[&str] = &[
    "/embeddings",
    "/embed",
    "/moderations",
    "/rerank",
    "/reranking",
    "/ocr",
    "/messages/count_tokens",
    "/responses/input_tokens",
    "/responses/compact",
    "/images/generations",
    "/images/edits",
    "/images/variations",
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/tokenizers/estimate-token-count",
    // Gemini and Vertex
    ":countTokens",
    ":computeTokens",
    ":embedContent",
    ":batchEmbedContents",
    ":predict",
    ":rawPredict",
    ":streamRawPredict",
    // Ollama and Cohere
    "/api/chat",
    "/api/generate",
    "/api/show",
    "/v2/chat",
    // llama.cpp and vLLM
    "/completion",
    "/infill",
    "/tokenize",
    "/detokenize",
    "/apply-template",
];

/// What may follow Bedrock's `/model/NAME`. Elsewhere these words may run anything.
const BEDROCK_ACTIONS: [&str; 5] =
    ["/converse", "/converse-stream", "/invoke", "/invoke-with-response-stream", "/count-tokens"];

/// Path segments under which a POST makes or changes something that lasts.
const STORES: [&str; 11] = [
    "files",
    "uploads",
    "batches",
    "fine_tuning",
    "threads",
    "assistants",
    "conversations",
    "vector_stores",
    "containers",
    "videos",
    "cachedContents",
];

impl Endpoint {
    pub fn of(method: &Method, path: &str, headers: &HeaderMap) -> Self {
        let path = path.trim_end_matches('/');
        let kind = match *method {
            Method::GET | Method::HEAD | Method::OPTIONS => Kind::Read,
            Method::POST => match generation(path) {
                Some(dialect) => return Self { dialect, kind: Kind::Generation },
                None if only_computes(path) => Kind::Computation,
                None => Kind::Other,
            },
            _ => Kind::Other,
        };
        let dialect = if headers.contains_key("anthropic-version") || path.contains("/v1/messages") {
            Dialect::Messages
        } else if headers.contains_key("x-goog-api-key") || path.contains("/v1beta/models") {
            Dialect::Gemini
        } else if path.contains("/responses/") {
            Dialect::Responses
        } else {
            Dialect::Chat
        };
        Self { dialect, kind }
    }

    /// Whether a request that is not safe to repeat is known to be unsafe, and not just unknown.
    pub fn has_known_effects(self, path: &str, request: Option<&Document>) -> bool {
        match self.kind {
            Kind::Other => path.split('/').any(|segment| STORES.contains(&segment)),
            _ => !request.is_some_and(|request| self.dialect.leaves_retry_to_client(request)),
        }
    }

    /// The model in a path such as Gemini's `/v1beta/models/NAME:generateContent`.
    pub fn model_in(self, path: &str) -> Option<&str> {
        if self.kind == Kind::Generation && self.dialect != Dialect::Gemini {
            return None;
        }
        let (parent, last) = path.rsplit_once('/')?;
        last.split_once(':').filter(|_| parent.ends_with("/models")).map(|(model, _)| model)
    }
}

fn only_computes(path: &str) -> bool {
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
    ends_with_any(COMPUTATIONS) || path.contains("/model/") && ends_with_any(&BEDROCK_ACTIONS)
}

fn generation(path: &str) -> Option<Dialect> {
    const ENDINGS: [(&str, Dialect); 6] = [
        ("/completions", Dialect::Chat),
        ("/responses", Dialect::Responses),
        // Not `/threads/ID/messages`, which adds a message to a stored thread.
        ("/v1/messages", Dialect::Messages),
        ("/anthropic/messages", Dialect::Messages),
        (":generateContent", Dialect::Gemini),
        (":streamGenerateContent", Dialect::Gemini),
    ];
    let by_ending = ENDINGS.iter().find(|(ending, _)| path.ends_with(ending)).map(|(_, dialect)| *dialect);
    by_ending.or((path == "/messages").then_some(Dialect::Messages))
}
