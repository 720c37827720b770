//! Watches a run from its first call to its end: its limits, its progress by the clock, and its outcome.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use http::{Method, StatusCode, header};
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::record;
use crate::call::{Body, Call, CallStats, Outcome, Reply};
use crate::core::setting::Span;
use crate::core::{Failure, spawn};
use crate::dialect::choices::has_successful_finish;
use crate::dialect::conversation::calls_a_tool;
use crate::dialect::{Dialect, Document};
use crate::guard::review::Review;
use crate::guard::run::Standing;
use crate::guard::settings::workflow::{Loops, Workflow};
use crate::guard::{Action, Settings, State, wording};
use crate::route::Route;
use crate::session::halt::halting;
use crate::session::{Run, RunOutcome, RunPhase, RunStatus, SessionKey, Turn, loops};
use crate::upstream::own_request;

/// An agent that has been silent this long is probably gone, so its progress is not reported.
const ABANDONED: Duration = Duration::from_secs(600);
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Watch {
    route: Arc<Route>,
    session: SessionKey,
    run: Arc<Run>,
}

impl Watch {
    /// Takes a call into its run, or ends the run if it has reached a limit.
    pub fn admit(call: &Call, document: &Document, turn: &Turn, review: &Review) -> Result<Self, Failure> {
        let (route, standing) = (call.route.clone(), review.standing);
        let (run, is_new) =
            turn.run(review.task_fingerprint, standing.iterations == 0, &route.state::<State>().runs);
        let watch = Self { route, session: turn.session_id(), run };
        // A call that is refused is no iteration.
        watch.run.publish(status(standing, standing.iterations));
        watch.check_limits(document, standing)?;
        watch.run.publish(status(standing, standing.iterations + 1));
        if is_new {
            let clock = tick(watch.route.clone(), watch.session, Arc::downgrade(&watch.run));
            watch.run.keep(AbortOnDropHandle::new(spawn(clock)));
        }
        Ok(watch)
    }

    /// Runs a call and its body, up to the run's deadline. An answer that finishes successfully and calls no tool
    /// completes the run.
    pub async fn over(
        self,
        work: BoxFuture<'static, Outcome>,
        stats: Arc<CallStats>,
        dialect: Dialect,
    ) -> Outcome {
        let reply = match self.deadline() {
            Some(deadline) => {
                let watch = self.clone();
                let signal = Box::pin(async move {
                    sleep_until(deadline).await;
                    watch.time_out()
                });
                halting(work, signal, stats.clone()).await
            }
            None => work.await,
        }?;
        let body = match reply.body {
            Body::Whole(answer)
                if reply.status.is_success()
                    && !calls_a_tool(&answer)
                    && has_successful_finish(dialect, &answer, false) =>
            {
                self.complete();
                Body::Whole(answer)
            }
            Body::Stream(flow) => {
                let mut answer =
                    StreamedAnswer { watch: self, stats, dialect, has_call: false, has_finished: false };
                Body::Stream(Box::pin(flow.inspect_ok(move |events| answer.note(events))))
            }
            body => body,
        };
        Ok(Reply { body, ..reply })
    }

    fn settings(&self) -> &Workflow {
        &self.route.settings::<Settings>().workflow
    }

    /// The read at which the next milestone is due.
    fn read_budget(&self) -> Option<u32> {
        let RunStatus { checkpoint, plan, .. } = self.run.status();
        let open =
            self.settings().budgets().into_iter().zip([checkpoint, plan]).filter(|(_, posted)| !posted);
        open.filter_map(|(budget, _)| Some(budget?.reads)).min()
    }

    fn deadline(&self) -> Option<Instant> {
        self.settings().timeout.map(|limit| (self.run.started + limit.0).into())
    }

    fn check_limits(&self, document: &Document, standing: Standing) -> Result<(), Failure> {
        let settings = self.settings();
        let is_blocking = settings.loops == Loops::Block;
        if let Some(found) = is_blocking.then(|| loops::ending(document, settings.loop_rounds)).flatten() {
            let why = format!("it is in a loop: {}", wording::repetition(found));
            Err(self.stop(Action::LoopBlocked, &why, "if it is meant to poll, raise `workflow.loop_rounds`"))
        } else if let Some(limit) = settings.max_iterations.filter(|limit| standing.iterations >= *limit) {
            let why = format!("it reached its iteration limit of {limit}");
            Err(self.stop(Action::IterationLimit, &why, "raise `workflow.max_iterations`"))
        } else if self.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            Err(self.time_out())
        } else {
            Ok(())
        }
    }

    fn time_out(&self) -> Failure {
        let limit = self.settings().timeout.unwrap_or(Span::secs(0));
        self.stop(
            Action::TimeLimit,
            &format!("it reached its time limit of {limit}"),
            "raise `workflow.timeout`",
        )
    }

    /// Ends the run, and returns the error for its calls. No agent retries a 400.
    fn stop(&self, action: Action, why: &str, remedy: &str) -> Failure {
        let outcome = if action == Action::TimeLimit { RunOutcome::TimedOut } else { RunOutcome::Stopped };
        if self.run.end(outcome) {
            record(
                &self.route,
                self.session,
                action,
                format_args!("run {}, because {why}: {self}", outcome.name()),
            );
            self.notify(outcome.name());
        }
        let RunStatus { iteration, reads, checkpoint, plan, .. } = self.run.status();
        let standing =
            Standing { iterations: iteration, reads, posted: [checkpoint, plan], ..Standing::default() };
        let message = wording::ending(why, standing, remedy);
        Failure { is_final: true, ..Failure::refusal(StatusCode::BAD_REQUEST, action.name(), message) }
    }

    fn complete(&self) {
        if self.run.end(RunOutcome::Completed) {
            tracing::info!(route = &*self.route.name, session = %self.session, "run completed: {self}");
            // A run too short for a progress report is no news.
            if self.run.started.elapsed() >= self.settings().progress_every().0 {
                self.notify(RunOutcome::Completed.name());
            }
        }
    }

    /// Tells the webhook, once and without waiting for it.
    fn notify(&self, event: &'static str) {
        let Some(url) = self.settings().webhook.as_ref().map(|webhook| webhook.0.clone()) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let mut body = json!(self.run.status());
        body["event"] = event.into();
        body["route"] = json!(&*self.route.name);
        body["session"] = self.session.to_string().into();
        body["elapsed_ms"] = json!(self.run.started.elapsed().as_millis() as u64);
        body["max_iterations"] = json!(self.settings().max_iterations);
        body["read_budget"] = json!(self.read_budget());
        body["timeout_ms"] = json!(self.settings().timeout.map(|limit| limit.0.as_millis() as u64));
        body["text"] = format!("steadfast: session {} {event}: {self}", self.session).into();
        let (route, session) = (self.route.clone(), self.session);
        runtime.spawn(async move {
            let problem = match post(&route, url, body.to_string()).await {
                Ok(response) if response.status().is_success() => return,
                Ok(response) => format!("status {}", response.status()),
                Err(problem) => problem,
            };
            tracing::warn!(route = &*route.name, %session, "the webhook failed: {problem}");
        });
    }
}

impl std::fmt::Display for Watch {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let RunStatus { phase, iteration, reads, .. } = self.run.status();
        let elapsed = Span::secs(self.run.started.elapsed().as_secs());
        let Workflow { max_iterations, timeout, .. } = self.settings();
        let (iteration, elapsed) = (out_of(iteration, *max_iterations), out_of(elapsed, *timeout));
        let reads = out_of(reads, self.read_budget());
        write!(out, "{}, iteration {iteration}, elapsed {elapsed}, reads {reads}", phase.name())
    }
}

fn out_of<T: std::fmt::Display>(used: T, limit: Option<T>) -> String {
    limit.map_or(used.to_string(), |limit| format!("{used}/{limit}"))
}

fn status(standing: Standing, iteration: u32) -> RunStatus {
    let phase = match standing.posted {
        [_, true] => RunPhase::Implementing,
        [true, false] => RunPhase::Investigating,
        [false, false] => RunPhase::Exploring,
    };
    let [checkpoint, plan] = standing.posted;
    RunStatus { phase, iteration, reads: standing.reads, checkpoint, plan }
}

/// The run's clock, which goes on while the agent is busy with its tools. The run owns this task.
async fn tick(route: Arc<Route>, session: SessionKey, run: Weak<Run>) -> Option<()> {
    let watch = || Some(Watch { route: route.clone(), session, run: run.upgrade()? });
    let deadline = watch()?.deadline();
    loop {
        let report_at = Instant::now() + route.settings::<Settings>().workflow.progress_every().0;
        let deadline = deadline.filter(|deadline| *deadline <= report_at);
        sleep_until(deadline.unwrap_or(report_at)).await;
        let watch = watch()?;
        if deadline.is_some() {
            watch.time_out();
            return None;
        } else if watch.run.idle() < ABANDONED {
            record(&route, session, Action::Progress, format_args!("progress: {watch}"));
            watch.notify(Action::Progress.name());
        }
    }
}

async fn post(route: &Route, url: Url, body: String) -> Result<reqwest::Response, String> {
    let egress = route.config.select_egress(&url, true);
    own_request::request(Method::POST, url, &egress, WEBHOOK_TIMEOUT)?
        .header(header::CONTENT_TYPE, "application/json")
        .body(body)
        .send()
        .await
        .map_err(own_request::problem)
}

/// Judged on drop, since a client may hang up as soon as it has the finish.
struct StreamedAnswer {
    watch: Watch,
    stats: Arc<CallStats>,
    dialect: Dialect,
    has_call: bool,
    /// Its finish reason is a successful one.
    has_finished: bool,
}

impl StreamedAnswer {
    fn note(&mut self, events: &[u8]) {
        self.has_call = self.has_call || calls_a_tool(events);
        self.has_finished |= !self.has_call && has_successful_finish(self.dialect, events, true);
    }
}

impl Drop for StreamedAnswer {
    fn drop(&mut self) {
        let is_whole = self.stats.account().is_whole;
        if is_whole && self.has_finished && !self.has_call {
            self.watch.complete();
        }
    }
}
