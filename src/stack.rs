//! The order of the layers.

use std::sync::Arc;

use tower::ServiceBuilder;

use crate::call::layer::{Inner, adjust, step, step_if};
use crate::call::{Below, Call, Inbound, Next, Reply};
use crate::client::{Stack, ingest, observe, refusals, respond};
use crate::core::Failure;
use crate::routing::stored;
use crate::send::{classify, prepare};
use crate::stream::rejoin::Orphans;
use crate::stream::{Opened, amend, first_token, hold, keep_alive, recover, rejoin};
use crate::upstream::Download;
use crate::{attempt, guard, remote, session, validate};

/// All the layers, outermost first, over the service that makes one HTTP exchange.
pub fn stack(orphans: Arc<Orphans>, bottom: impl Inner<Call, Reply<Download>, Failure>) -> Stack {
    for_each_request(orphans, for_each_attempt(bottom))
}

pub fn for_each_request(orphans: Arc<Orphans>, attempts: impl Inner<Call, Reply<Opened>, Failure>) -> Stack {
    ServiceBuilder::new()
        // `observe` sees what the client saw, our own refusals included.
        .layer(step(observe::observe))
        .layer(step(respond::respond))
        .layer(step(ingest::ingest))
        .layer(adjust(crate::usage::record))
        // Above all that counts or waits, so that a client's own retry is the same request.
        .layer(step_if(rejoin::is_from_sdk, move |call, next| rejoin::rejoin(orphans.clone(), call, next)))
        .layer(step_if(is_stream, keep_alive::keep_alive))
        .layer(step_if(may_refuse, refusals::repeat_refusals))
        // Once for each step of an agent, however many attempts follow. A cancel ends every wait below `session`.
        .layer(step(session::layer::session))
        .layer(step_if(guard::layer::is_on, guard::layer::guard))
        // Lets a stream go to the client, and asks for the rest if it is cut.
        .layer(step(recover::recover))
        .layer(step_if(validate::layer::is_on, validate::layer::validate))
        // The planner: retries, failover, races, the breaker and pacing.
        .layer(step(attempt::attempt))
        .service(attempts)
}

/// For the far end of a link. What concerns the client, and the checks that ask again, stay at the near end.
pub fn far_stack(bottom: impl Inner<Call, Reply<Download>, Failure>) -> Next<Inbound> {
    ServiceBuilder::new()
        .layer(step(ingest::ingest))
        .layer(step(session::layer::session))
        .layer(step(recover::recover))
        .layer(step(attempt::attempt))
        .service(for_each_attempt(bottom))
}

pub fn for_each_attempt(bottom: impl Inner<Call, Reply<Download>, Failure>) -> Below<Opened> {
    ServiceBuilder::new()
        .layer(adjust(prepare::prepare))
        .layer(step_if(stored::is_stored_away, stored::note_stored))
        .layer(adjust(amend::amend))
        .layer(step_if(hold::may_hold, hold::hold))
        .layer(step(first_token::first_token))
        .layer(step(classify::classify))
        .layer(step_if(remote::is_relayed, remote::relay))
        .service(bottom)
}

fn may_refuse(call: &Call) -> bool {
    validate::layer::is_on(call) || guard::layer::is_on(call)
}

fn is_stream(call: &Call) -> bool {
    call.request.wants_events
}
