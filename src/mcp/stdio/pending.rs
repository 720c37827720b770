//! The messages that one process has been sent and has not answered, indexed by id and by progress token.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::child::QueuedLine;
use crate::mcp::message::Message;
use crate::mcp::outgoing::Outgoing;
use crate::wire::json::Json;

/// A canonical id or token, which is empty if there is none, and a serial number, since a client may reuse ids.
pub type Key = (String, u64);

pub struct PendingRequest {
    pub outgoing: Arc<Outgoing>,
    pub reply: mpsc::UnboundedSender<QueuedLine>,
    progress_key: Key,
}

#[derive(Default)]
pub struct PendingRequests {
    by_id: BTreeMap<Key, PendingRequest>,
    by_progress_token: BTreeMap<Key, mpsc::UnboundedSender<QueuedLine>>,
    last_serial: u64,
}

/// Servers write an id back in their own spelling, so ids are compared after decoding.
fn canonicalize(id: Json) -> String {
    let decoded = serde_json::from_slice::<serde_json::Value>(id.raw()).ok();
    decoded.filter(|_| id.is_set()).map(|id| id.to_string()).unwrap_or_default()
}

fn find_oldest<'a, T>(entries: &'a BTreeMap<Key, T>, id: Json) -> Option<(&'a Key, &'a T)> {
    let id = Some(canonicalize(id)).filter(|id| !id.is_empty())?;
    entries.range((id.clone(), 0)..=(id, u64::MAX)).next()
}

impl PendingRequests {
    pub fn insert(
        &mut self,
        message: &Message,
        outgoing: Arc<Outgoing>,
        reply: mpsc::UnboundedSender<QueuedLine>,
    ) -> Key {
        self.last_serial += 1;
        let [key, progress_key] =
            [message.id, message.progress_token()].map(|id| (canonicalize(id), self.last_serial));
        self.by_progress_token.insert(progress_key.clone(), reply.clone());
        self.by_id.insert(key.clone(), PendingRequest { outgoing, reply, progress_key });
        key
    }

    pub fn remove(&mut self, key: &Key) -> Option<PendingRequest> {
        self.by_id.remove(key).inspect(|request| drop(self.by_progress_token.remove(&request.progress_key)))
    }

    pub fn find_by_id(&self, id: Json) -> Option<(&Key, &PendingRequest)> {
        find_oldest(&self.by_id, id)
    }

    pub fn find_progress_receiver(&self, token: Json) -> Option<mpsc::UnboundedSender<QueuedLine>> {
        find_oldest(&self.by_progress_token, token).map(|(_, reply)| reply.clone())
    }

    pub fn iter(&self) -> impl Iterator<Item = &PendingRequest> {
        self.by_id.values()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }
}
