//! Bounds the time and the stack that a schema takes, since the library has no limit of its own.
//!
//! Without references, work is at most the schema's size times the value's, and depth at most the schema's. So each
//! reference gets a meter before it: a keyword that changes no verdict, but ends a check that has gone too far.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;

use serde_json::{Value, json};

use super::rewrite::add_condition;

pub const METER: &str = "x-steadfast-meter";
/// Only the part that is used takes memory. Compiling is not metered, and has the rest.
const STACK: usize = 256 << 20;
const METERED_STACK: usize = 8 << 20;

thread_local! {
    /// The running check's deadline, and where its stack began.
    static ALLOWED: Cell<Option<(Instant, usize)>> = const { Cell::new(None) };
}

/// Returns how many references there are.
pub fn add_meters(schema: &mut Value) -> usize {
    match schema {
        Value::Array(items) => items.iter_mut().map(add_meters).sum(),
        Value::Object(members) => {
            // A reference may point anywhere, even into an example, so no part is passed over.
            let mut count = members.values_mut().map(add_meters).sum();
            for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
                if members.get(keyword).is_some_and(Value::is_string) {
                    let target = members.remove(keyword);
                    add_condition(members, json!({ METER: true }));
                    add_condition(members, json!({ keyword: target }));
                    count += 1;
                }
            }
            count
        }
        _ => 0,
    }
}

/// Ends the running check if it has taken too long or gone too deep.
pub fn meter() {
    let is_over = |(until, start): (Instant, usize)| {
        Instant::now() >= until || start.abs_diff(stack_position()) > METERED_STACK
    };
    if ALLOWED.get().is_some_and(is_over) {
        // Unwinding is the only way out of the library's recursion; this form of it logs nothing.
        resume_unwind(Box::new(()));
    }
}

/// The result of `check`, unless a meter ended it.
pub fn metered<T>(until: Instant, check: impl FnOnce() -> T) -> Option<T> {
    ALLOWED.set(Some((until, stack_position())));
    catch_unwind(AssertUnwindSafe(check)).ok()
}

/// Runs `work` on a stack that has room for any schema within the limits.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> Option<T> + Send) -> Option<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work).ok()?.join().ok()?
    })
}

/// About what one pass over `value` costs.
pub fn size(value: &Value) -> u64 {
    1 + match value {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| key.len() as u64 / 256 + size(member)).sum()
        }
        Value::String(text) => text.len() as u64 / 256,
        _ => 0,
    }
}

fn stack_position() -> usize {
    let here = 0u8;
    std::ptr::from_ref(std::hint::black_box(&here)).addr()
}
