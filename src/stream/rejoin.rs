//! Keeps a generation running for a moment when an SDK times out, and hands it to that SDK's retry.
//! If it is silent, the planner races it with a fresh attempt.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::patience::declared_timeout;
use crate::call::{Call, Next, Outcome, Request};
use crate::core::{Cause, Failure, now};
use crate::telemetry::metrics::Recovery;
use crate::wire::headers;

/// The SDKs wait up to a second before their second retry, and four before their fourth.
const GRACE: Duration = Duration::from_secs(5);
/// A generation whose last token is older than this is raced by the retry that joins it.
const PRODUCING: Duration = Duration::from_secs(5);
const MAX_ORPHANS: usize = 1024;

/// Generations whose client has left and is expected back.
#[derive(Default)]
pub struct Orphans(Mutex<Vec<(Arc<Request>, AbortOnDropHandle<Outcome>)>>);

/// Dropped before its outcome, it leaves the work to `orphans`.
struct Guardian {
    orphans: Arc<Orphans>,
    request: Arc<Request>,
    work: Option<BoxFuture<'static, Outcome>>,
}

fn retry_count(call: &Call) -> Option<&str> {
    headers::text(&call.request.head.headers, &headers::SDK_RETRY_COUNT)
}

pub fn is_from_sdk(call: &Call) -> bool {
    call.request.generation().is_some() && retry_count(call).is_some()
}

pub async fn rejoin(orphans: Arc<Orphans>, call: Call, next: Next) -> Outcome {
    let is_retry = retry_count(&call) != Some("0");
    let request = call.request.clone();
    let work = match is_retry.then(|| orphans.take(|earlier| is_same(earlier, &request))).flatten() {
        Some((earlier, task)) => {
            call.stats().adopt(earlier.head.stats.clone());
            let pulse = &call.stats().original().pulse;
            // While its link is down, a far end is taken to be producing.
            let is_producing =
                pulse.wait().is_held_afar || pulse.last_token().is_some_and(|at| now() - at < PRODUCING);
            pulse.note_client_back((!is_producing).then(now));
            call.route.metrics.recoveries[Recovery::Rejoin as usize].inc();
            tracing::info!(route = &*call.route.name, request = %call.stats().id, "rejoined the generation of request {}", earlier.head.stats.id);
            Box::pin(async {
                task.await
                    .unwrap_or_else(|_| Err(Failure::new(Cause::Cut, "the rejoined generation was lost")))
            })
        }
        None => next.run(call),
    };
    let mut guardian = Guardian { orphans, request, work: None };
    let outcome = guardian.work.insert(work).await;
    guardian.work = None;
    outcome
}

fn is_same(earlier: &Request, retry: &Request) -> bool {
    let (a, b) = (&earlier.head, &retry.head);
    (&a.route.name, &a.path, &a.query, earlier.credential)
        == (&b.route.name, &b.path, &b.query, retry.credential)
        && earlier.body == retry.body
}

impl Orphans {
    fn take(
        &self,
        is_wanted: impl Fn(&Arc<Request>) -> bool,
    ) -> Option<(Arc<Request>, AbortOnDropHandle<Outcome>)> {
        let mut orphans = self.0.lock();
        let index = orphans.iter().position(|(request, _)| is_wanted(request))?;
        Some(orphans.remove(index))
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let Some(work) = self.work.take() else { return };
        // A client that leaves well before its timeout was stopped by its user.
        let has_timed_out = declared_timeout(&self.request)
            .is_none_or(|timeout| now() - self.request.head.stats.started >= timeout / 2);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if !has_timed_out || std::thread::panicking() || self.orphans.0.lock().len() >= MAX_ORPHANS {
            return;
        }
        self.request.head.stats.original().pulse.note_client_away();
        let (orphans, request) = (self.orphans.clone(), self.request.clone());
        let task = AbortOnDropHandle::new(runtime.spawn(work));
        orphans.0.lock().push((request.clone(), task));
        runtime.spawn(async move {
            tokio::time::sleep(GRACE).await;
            orphans.take(|orphan| Arc::ptr_eq(orphan, &request));
        });
    }
}
