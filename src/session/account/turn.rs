//! What a call does to its session's account after it has been admitted.

use std::sync::Arc;
use std::time::Instant;

use super::Session;
use crate::call::{CallStats, Conversation};
use crate::core::{Failure, Usage};
use crate::session::cache_break::{Change, Cost};
use crate::session::run::Durations;
use crate::session::{BreakReport, Run, RunOutcome, SessionKey};

/// One call's place in its session.
#[derive(Clone)]
pub struct Turn {
    pub(super) session: Arc<Session>,
    pub(super) thread: u64,
    pub(super) number: u64,
    /// How many of its leading messages the thread's previous turn had too.
    pub known_messages: usize,
    /// It follows a turn whose cached prompt would serve it.
    pub keeps_prefix: bool,
}

/// How a call went.
pub struct Ending {
    pub is_answered: bool,
    /// Over all attempts, and of the last.
    pub usage: Usage,
    pub last_usage: Usage,
}

impl Conversation for Turn {
    fn id(&self) -> String {
        self.session_id().to_string()
    }

    fn count_retry(&self) {
        self.session.account.lock().retries += 1;
    }

    fn keeps_prefix(&self) -> bool {
        self.keeps_prefix
    }
}

impl Turn {
    /// A generation's place in its session, for the layers below `session`.
    pub fn of(stats: &CallStats) -> Option<&Self> {
        (stats.conversation()? as &dyn std::any::Any).downcast_ref()
    }

    pub fn session_id(&self) -> SessionKey {
        self.session.key
    }

    pub fn session_name(&self) -> Option<Arc<str>> {
        self.session.name.clone()
    }

    /// The proxy's own pruning has broken the prefix at `message`.
    pub fn note_prune(&self, message: usize) {
        if let Some(thread) = self.session.account.lock().threads.get(self.thread).filter(|it| it.turns > 1) {
            thread.unsettled.get_or_insert((self.number, Change::Pruned { message }));
        }
    }

    /// The thread's run since the user's message that `key` stands for, and whether it begins now.
    /// The same message begins a new run when it is asked again.
    pub fn run(&self, key: u64, is_first_call: bool, durations: &Durations) -> (Arc<Run>, bool) {
        let mut account = self.session.account.lock();
        let mut forgotten = None;
        let slot = account.threads.get(self.thread).map_or(&mut forgotten, |thread| &mut thread.run);
        let is_over = |run: &mut Arc<Run>| run.key != key || run.outcome() == Some(RunOutcome::Completed);
        if let Some(earlier) = slot.take_if(|run| is_first_call || is_over(run)) {
            earlier.leave();
        }
        let is_new = slot.is_none();
        let run = slot.get_or_insert_with(|| Arc::new(Run::new(key, durations)));
        run.set_idle_since(None);
        (run.clone(), is_new)
    }

    /// Cancels the whole session, and returns this call's error.
    pub fn halt_session(&self, reason: &'static str) -> Failure {
        self.session.cancel(reason, Instant::now());
        Session::refusal(reason)
    }

    /// Closes the call, and returns the cache break that its answer has confirmed.
    pub fn end(
        &self,
        ending: Ending,
        provider_caches: impl FnOnce() -> bool,
        now: Instant,
    ) -> Option<BreakReport> {
        let account = &mut *self.session.account.lock();
        if let Ok(index) = account.running.binary_search_by_key(&self.number, |call| call.turn) {
            account.running.remove(index);
        }
        account.last_active = Some(now);
        account.usage.add(ending.usage);
        let thread = account.threads.get(self.thread)?;
        thread.running -= 1;
        if let Some(run) = thread.run.as_ref().filter(|_| thread.running == 0) {
            run.set_idle_since(Some(now));
        }
        let earlier_input = thread.input_tokens;
        if ending.last_usage.input > 0 {
            thread.input_tokens = ending.last_usage.input;
        }
        let (turn, change) =
            thread.unsettled.take_if(|(turn, _)| ending.is_answered && *turn <= self.number)?;
        let tokens = match change.cost(earlier_input, ending.last_usage, provider_caches()) {
            Cost::Nothing => return None,
            Cost::Unknown => None,
            Cost::Tokens(tokens) => Some(tokens),
        };
        let report = BreakReport { turn, cause: change.cause(), detail: change.to_string(), tokens };
        account.record_break(report.clone());
        Some(report)
    }
}
