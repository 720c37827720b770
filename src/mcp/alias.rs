//! New ids that hold the ones they stand for, so that nothing need be kept to map them back.

use std::sync::LazyLock;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::message::Message;
use crate::wire::json::{Json, quote};
use crate::wire::splice::{self, Edit};

/// Random, so that one proxy does not take another's aliases for its own.
static PREFIX: LazyLock<String> = LazyLock::new(|| format!("steadfast.{:08x}.", fastrand::u32(..)));

/// An alias for `id`, as JSON.
pub fn new(serial: u64, id: &[u8]) -> String {
    quote(&format!("{}{serial}.{}", *PREFIX, BASE64_URL_SAFE_NO_PAD.encode(id)))
}

/// The serial number, and the id as it was written.
pub fn read(alias: Json) -> Option<(u64, Vec<u8>)> {
    let rest = alias.escaped().strip_prefix(PREFIX.as_bytes())?;
    let (serial, id) = str::from_utf8(rest).ok()?.split_once('.')?;
    Some((serial.parse().ok()?, BASE64_URL_SAFE_NO_PAD.decode(id).ok()?))
}

/// The message with one of its values replaced.
pub fn replace(message: &Message, part: Json, value: impl Into<Vec<u8>>) -> Vec<u8> {
    splice::rewrite(message.text, &[Edit::replace(message.text, part, value.into())])
}

/// A server's message as its client must get it, or `None` if that is as it came. The client's own ids and tokens
/// are put back. After `restarts` new handshakes the server's requests get aliases, since it numbers them from the
/// start again while the client may still hold old ones.
pub fn for_client(message: &Message, restarts: u64) -> Option<Vec<u8>> {
    let cancelled = message.cancelled_id().unwrap_or_default();
    let servers_own = if message.is_request() { message.id } else { cancelled };
    if restarts > 0 && servers_own.is_set() && read(servers_own).is_none() {
        return Some(replace(message, servers_own, new(restarts, servers_own.raw())));
    }
    memchr::memmem::find(message.text, PREFIX.as_bytes())?;
    let places = [message.id, cancelled, message.progress_token(), message.subscription_id()];
    let restore = |place| Some(Edit::replace(message.text, place, read(place)?.1));
    let edits: Vec<_> = places.into_iter().filter_map(restore).collect();
    (!edits.is_empty()).then(|| splice::rewrite(message.text, &edits))
}

/// A client's answer to a server's request, as the server must get it after `restarts` new handshakes. `None` if
/// an earlier server asked.
pub fn answer_for_server(answer: &Message, restarts: u64) -> Option<Vec<u8>> {
    match read(answer.id) {
        None if restarts == 0 => Some(answer.text.into()),
        found => {
            found.filter(|(asked_in, _)| *asked_in == restarts).map(|(_, id)| replace(answer, answer.id, id))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_gives_back_the_id_as_it_was_written_wherever_it_stands() {
        for form in [
            r#"{"id": @ ,"result":{}}"#,
            r#"{"method":"notifications/progress","params":{"progressToken":@}}"#,
            r#"{"method":"n","params":{"_meta":{"io.modelcontextprotocol\/subscriptionId":@}}}"#,
            r#"{"id":@,"result":{"_meta":{"io.modelcontextprotocol/subscriptionId":@}}}"#,
        ] {
            for id in ["0", r#""a\"\u00e9.b""#, "123456789012345678901234567890"] {
                let with = |id: &str| form.replace('@', id).into_bytes();
                assert_eq!(for_client(&Message::read(&with(&new(7, id.as_bytes()))), 1), Some(with(id)));
                assert_eq!(for_client(&Message::read(&with(id)), 1), None);
            }
        }
    }
}
