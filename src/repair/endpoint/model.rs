//! Asks a route's model through the proxy's own stack, so that a repair has its retries, breaker and metrics.

use std::sync::Arc;

use http::{HeaderMap, Method};
use http_body_util::{BodyExt, Either, Full};

use crate::attempt;
use crate::call::{Head, Inbound};
use crate::client::Stack;
use crate::core::abridge;
use crate::dialect::ask::{self, Question};
use crate::dialect::choices;
use crate::dialect::{Dialect, ProviderError};
use crate::repair::run::{Completion, Model};
use crate::repair::{MAX_CODE, Settings};
use crate::route::{Route, Snapshot};
use crate::wire::headers;

/// Room for code at its limit, escaped, and the thinking before it.
const MAX_REPLY: usize = 16 * MAX_CODE;

pub struct RouteModel {
    stack: Stack,
    snapshot: Arc<Snapshot>,
    route: Arc<Route>,
    name: String,
    pub dialect: Dialect,
    pub headers: HeaderMap,
    /// The provider gave no answer, even with retries.
    pub has_failed: bool,
}

impl RouteModel {
    /// `headers` are the caller's: its key and its identity go on, as they do through the relay.
    pub fn new(
        stack: Stack,
        snapshot: Arc<Snapshot>,
        route: Arc<Route>,
        name: String,
        mut headers: HeaderMap,
    ) -> Self {
        let usual = route.config.provider.usual_dialect();
        let dialect = route.settings::<Settings>().dialect.unwrap_or(usual);
        // These speak of the caller's own body, and each attempt has another.
        headers::remove_where(&mut headers, |name| {
            name.as_str().starts_with("content-") || name == "idempotency-key"
        });
        ask::add_headers(dialect, &mut headers);
        Self { stack, snapshot, route, name, dialect, headers, has_failed: false }
    }

    fn exchange(
        &self,
        system: String,
        user: String,
        rejected: u32,
    ) -> impl Future<Output = Result<Completion, String>> + use<> {
        let question = Question {
            model: &self.name,
            system: Some(&system),
            user: &user,
            max_tokens: self.route.settings::<Settings>().max_tokens,
            is_for_openai: self.route.config.provider.facts().wants_max_completion_tokens,
            ..Question::default()
        };
        // An OpenAI-style base URL holds its own version, unless it is a bare origin.
        let (path, query) =
            question.address(self.dialect, if self.route.config.url.path() == "/" { "/v1" } else { "" });
        let head = Head::new(
            self.snapshot.clone(),
            self.route.clone(),
            Method::POST,
            path,
            query,
            self.headers.clone(),
        );
        attempt::follow_rejections(&head, rejected);
        let body = Either::Right(Full::from(question.body(self.dialect)));
        let (response, dialect) = (self.stack.run(Inbound { head, body }), self.dialect);
        let memory = self.snapshot.memory.clone();
        async move {
            let Ok(response) = response.await;
            let (head, body) = response.into_parts();
            let unreadable = |why: &dyn std::fmt::Display| format!("the model's reply cannot be read: {why}");
            let body = http_body_util::Limited::new(body, MAX_REPLY)
                .collect()
                .await
                .map_err(|why| unreadable(&why))?;
            let body = memory.plain_answer(&head.headers, &body.to_bytes(), MAX_REPLY).await;
            let body = body.map_err(|why| unreadable(&why))?;
            let is_stream = headers::media(&head.headers) == headers::Media::EventStream;
            let choice =
                head.status.is_success().then(|| choices::read(dialect, &body, is_stream).into_iter().next());
            let choice = choice.flatten().ok_or_else(|| {
                let message = abridge(&ProviderError::read(&body).message, 2000);
                format!("the model gave no answer (status {}): {message}", head.status.as_u16())
            })?;
            Ok(Completion { text: choice.text.text(), ending: choice.ending })
        }
    }
}

impl Model for RouteModel {
    async fn complete(&mut self, system: String, user: String, rejected: u32) -> Result<Completion, String> {
        self.exchange(system, user, rejected).await.inspect_err(|_| self.has_failed = true)
    }
}
