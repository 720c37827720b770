//! Applies the context and workflow guards.

mod watch;

use std::fmt::Display;
use std::sync::Arc;

use self::watch::Watch;
use super::Action;
use super::prune::SizeLimits;
use super::review::{self, Fitting, History, Review, Thinking};
use super::settings::context::OnOverflow;
use crate::call::Resend;
use crate::call::{Call, Next, Outcome};
use crate::core::{Cause, Failure, off_thread_if};
use crate::dialect::Complaint;
use crate::dialect::Document;
use crate::dialect::conversation::amend::binds_thinking;
use crate::dialect::conversation::{self, agents, last_message};
use crate::guard::{Settings, State};
use crate::provider::failure_under_200;
use crate::route::Route;
use crate::session::{SessionKey, Turn};
use crate::telemetry::notice;
use crate::wire::sse;

/// A larger request is reviewed on another thread, so that the worker's other calls go on meanwhile.
const LARGEST_REVIEWED_IN_PLACE: usize = 256 << 10;

const OVER_LIMIT: &str = "is still over the limit of `context.max_input_tokens` after pruning";

pub fn is_on(call: &Call) -> bool {
    let settings = call.route.settings::<Settings>();
    settings.context.is_on() || settings.workflow.is_on()
}

pub async fn guard(call: Call, next: Next) -> Outcome {
    let is_well_formed = with_document(&call, |_, document| document.is_well_formed()).await == Some(true);
    let document = call.request.generation().filter(|_| is_well_formed);
    let (Some(document), Some(turn)) = (document, Turn::of(call.stats())) else {
        return next.run(call).await;
    };
    let (settings, dialect) = (call.route.settings::<Settings>(), call.endpoint().dialect);
    let has_workflow = settings.workflow.is_on();
    if has_workflow
        && review::last_word(dialect, document).is_some_and(|word| settings.workflow.is_stop_word(&word))
    {
        record(&call.route, turn.session_id(), Action::UserStop, "the user stopped the run");
        call.stats().account().is_cancelled = true;
        return Err(turn.halt_session("its user said to stop"));
    }
    let is_compaction = last_message(document).is_some_and(|last| agents::asks_for_summary(&last));
    let (fitting, known) = (fitting(&call, is_compaction), turn.known_messages);
    let review = match has_workflow || settings.context.has_limits() {
        true => with_history(&call, move |history| history.review(fitting, known)).await,
        false => None,
    };
    let review = review.unwrap_or_default();
    // Where the provider stores the history, each request would look like the first of a run.
    let is_watched = has_workflow && !document.has_stored_history() && !is_compaction;
    let watch = is_watched.then(|| Watch::admit(&call, document, turn, &review)).transpose()?;
    announce(&call, turn, &review);
    let stats = call.stats().clone();
    let work = Box::pin(until_accepted(call, next, fitting, review));
    match watch {
        Some(watch) => watch.over(work, stats, dialect).await,
        None => work.await,
    }
}

fn fitting(call: &Call, is_compaction: bool) -> Fitting {
    let (route, context) = (&call.route, &call.route.settings::<Settings>().context);
    // Other providers answer to Claude's names too, and may insist on having their thinking back.
    let may_be_claude = route.config.provider.facts().may_serve_claude;
    let is_bound = may_be_claude && binds_thinking(call.endpoint().dialect, route.model(&call.request.model));
    Fitting {
        limits: SizeLimits::of(context),
        thinking: if is_bound { Thinking::DropStale } else { Thinking::Keep },
        is_compaction,
    }
}

async fn with_history<T: Send + 'static>(
    call: &Call,
    work: impl FnOnce(&History) -> T + Send + 'static,
) -> Option<T> {
    with_document(call, |call, document| {
        let messages: Vec<_> = conversation::messages(document).collect();
        work(&History::new(call.endpoint().dialect, document, &messages, call.route.settings()))
    })
    .await
}

async fn with_document<T: Send + 'static>(
    call: &Call,
    work: impl FnOnce(&Call, &Document) -> T + Send + 'static,
) -> Option<T> {
    let (len, call) = (call.request.generation()?.text().len(), call.clone());
    off_thread_if(len > LARGEST_REVIEWED_IN_PLACE, move || Some(work(&call, call.request.generation()?)))
        .await
}

fn announce(call: &Call, turn: &Turn, review: &Review) {
    for deed in &review.deeds {
        record(&call.route, turn.session_id(), deed.action, &deed.words);
    }
    if let Some(message) = review.pruned_at {
        turn.note_prune(message);
    }
}

fn record(route: &Route, session: SessionKey, action: Action, words: impl Display) {
    use Action::*;
    route.state::<State>().actions[action as usize].inc();
    let (route, name) = (&*route.name, action.name());
    match action {
        OverLimit | OverflowRetry | ThinkingRetry | LoopBlocked | IterationLimit | TimeLimit => {
            tracing::warn!(route, %session, action = name, "{words}");
        }
        _ => tracing::info!(route, %session, action = name, "{words}"),
    }
    match action {
        Progress => notice::post(notice::Kind::Progress, words.to_string()),
        // Its figures change with each turn, and only a repeated text is announced once.
        OverLimit => notice::post(notice::Kind::Alert, format!("session {session} {OVER_LIMIT}")),
        LoopBlocked | IterationLimit | TimeLimit => notice::post(notice::Kind::Alert, words.to_string()),
        _ => {}
    }
}

/// Sends the edited request, and again with further edits for as long as they may cure the provider's refusal.
async fn until_accepted(call: Call, next: Next, mut fitting: Fitting, mut review: Review) -> Outcome {
    let mut resend = None;
    loop {
        let mut edited = call.clone();
        edited.edits.extend(review.edits);
        edited.resend = resend;
        let failure = match next.run(edited).await {
            Err(failure) if failure.cause == Cause::Rejected && call.request.is_repeatable => failure,
            outcome => return outcome,
        };
        if !failure.may_be_amended {
            return Err(failure);
        }
        resend = Some(Arc::new(Resend::Amended(failure.clone())));
        (fitting, review) = cure(&call, fitting, &failure).await.ok_or(failure)?;
    }
}

async fn cure(call: &Call, fitting: Fitting, failure: &Failure) -> Option<(Fitting, Review)> {
    let (complaint, session) = (complaint(&call.route, failure), Turn::of(call.stats())?.session_id());
    // A request to compact is spared the limits only for as long as the provider takes it whole.
    let may_prune = call.route.settings::<Settings>().context.on_overflow == OnOverflow::Prune
        || fitting.is_compaction && fitting.limits.is_set();
    if complaint.is_context_overflow() && may_prune {
        let (fitting, review) = with_history(call, move |history| history.shrink(fitting)).await??;
        let words = format_args!("the context is too long; trying again with about {} tokens", review.tokens);
        record(&call.route, session, Action::OverflowRetry, words);
        Some((fitting, review))
    } else if complaint.message.contains("bound to a different conversation")
        && fitting.thinking != Thinking::DropAll
    {
        // The limits have changed in mid-conversation, or an earlier turn overflowed.
        let fitting = Fitting { thinking: Thinking::DropAll, ..fitting };
        let review = with_history(call, move |history| history.review(fitting, usize::MAX)).await;
        let review = review.filter(|review| review.has_dropped_thinking)?;
        let words = "signed thinking was refused; trying again without it";
        record(&call.route, session, Action::ThinkingRetry, words);
        Some((fitting, review))
    } else {
        None
    }
}

/// A refusal inside a stream is handed up as that stream, which ends in its event.
fn complaint(route: &Route, failure: &Failure) -> Complaint {
    match failure.event.as_deref().and_then(|event| sse::events(event).next()) {
        Some(event) => Complaint::of(&failure_under_200(&event.data, &route.rules())),
        None => Complaint::of(failure),
    }
}
