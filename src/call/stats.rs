use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::Pulse;
use crate::core::Usage;
use crate::route::Route;
use crate::telemetry::metrics::Outcome;
use crate::telemetry::timeline::Trace;

/// Starts at random, so that replicas and restarts do not repeat each other's ids.
static NEXT_ID: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(..)));

/// The record of one request's course. It outlives the request's body.
pub struct CallStats {
    pub id: RequestId,
    pub started: Instant,
    pub pulse: Pulse,
    account: Mutex<Account>,
    adopted: OnceLock<Arc<CallStats>>,
    conversation: OnceLock<Box<dyn Conversation>>,
    plan: OnceLock<Box<dyn Any + Send + Sync>>,
    on_end: OnceLock<Box<Report>>,
}

type Report = dyn FnOnce(&CallStats) + Send + Sync;

/// The conversation that a generation belongs to, as the layers below `session` see it.
pub trait Conversation: Any + Send + Sync {
    fn id(&self) -> String;

    fn count_retry(&self);

    /// The request follows a turn whose cached prompt would serve it.
    fn keeps_prefix(&self) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestId(u64);

impl RequestId {
    pub fn number(self) -> u64 {
        self.0
    }

    pub fn hex(self) -> const_hex::Buffer<8> {
        const_hex::Buffer::new().const_format(&self.0.to_be_bytes())
    }
}

impl std::fmt::Display for RequestId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.hex().as_str())
    }
}

#[derive(Default)]
pub struct Account {
    /// In backoff, behind a breaker or in a queue.
    pub waited: Duration,
    /// Attempts made, free probes included.
    pub attempts: u32,
    pub failures: u32,
    /// The fallback that was tried last, if it was one.
    pub fallback: Option<Arc<Route>>,
    /// Summed over the attempts, since each is charged.
    pub usage: Usage,
    /// Of the last attempt that reported any.
    pub last_usage: Usage,
    /// Present once the request has failed or waited.
    pub trace: Option<Arc<Trace>>,
    /// Its session was cancelled, which is no failure of the provider or the proxy.
    pub is_cancelled: bool,
    pub is_whole: bool,
    pub has_failed: bool,
}

impl Account {
    /// What the client has seen, if the request ends now.
    pub fn outcome(&self) -> Outcome {
        match (self.has_failed, self.is_whole, self.failures) {
            (_, false, _) if self.is_cancelled => Outcome::Cancelled,
            (true, ..) => Outcome::Failed,
            (_, false, _) => Outcome::Cancelled,
            (_, true, 0) => Outcome::Ok,
            (_, true, _) => Outcome::Recovered,
        }
    }
}

impl CallStats {
    pub fn begin() -> Self {
        Self {
            id: RequestId(NEXT_ID.fetch_add(1, Relaxed)),
            started: crate::core::now(),
            pulse: Pulse::default(),
            account: Mutex::default(),
            adopted: OnceLock::new(),
            conversation: OnceLock::new(),
            plan: OnceLock::new(),
            on_end: OnceLock::new(),
        }
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.original().account.lock()
    }

    /// The record of the request that began this one's generation: itself, unless it rejoined another.
    pub fn original(&self) -> &Self {
        self.adopted.get().map_or(self, |earlier| earlier.original())
    }

    /// Makes this request's account that of the earlier one whose generation it rejoins.
    pub fn adopt(&self, earlier: Arc<Self>) {
        self.adopted.get_or_init(|| earlier);
    }

    /// The planner's memory of this request, which lasts from its first attempt to its last continuation.
    pub fn plan<T: Any + Send + Sync>(&self, new: impl FnOnce() -> T) -> &T {
        self.plan.get_or_init(|| Box::new(new())).downcast_ref().expect("only the planner's driver asks")
    }

    pub fn conversation(&self) -> Option<&dyn Conversation> {
        self.conversation.get().map(Box::as_ref)
    }

    pub fn set_conversation(&self, conversation: impl Conversation) {
        self.conversation.get_or_init(|| Box::new(conversation));
    }

    pub fn count_tokens(&self, route: &Route, usage: Usage) {
        route.metrics.count_tokens(usage);
        let mut account = self.account();
        account.usage.add(usage);
        if usage.input > 0 {
            account.last_usage = usage;
        }
    }

    pub fn count_attempt(&self, route: &Route) {
        route.metrics.attempts.inc();
        let mut account = self.account();
        account.attempts += 1;
        if let Some(trace) = &account.trace {
            trace.attempt(account.attempts, &route.name);
        }
        if let Some(conversation) = self.conversation().filter(|_| account.attempts > 1) {
            conversation.count_retry();
        }
    }

    /// Has `report` called once this request and all its attempts have ended.
    pub fn on_end(&self, report: impl FnOnce(&Self) + Send + Sync + 'static) {
        self.on_end.get_or_init(|| Box::new(report));
    }
}

impl Drop for CallStats {
    fn drop(&mut self) {
        // A request that rejoined another is reported with that one.
        if let Some(report) = self.on_end.take().filter(|_| self.adopted.get().is_none()) {
            report(self);
        }
    }
}
