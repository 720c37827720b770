//! Plain values that every part shares.

mod alarm;
mod failure;
pub mod folder;
mod parts;
pub mod setting;
mod table;
mod task;
mod usage;
mod wakeup;

pub use alarm::Alarm;
pub use failure::{Attempts, Blame, Cause, Class, Failure, Handoff, Received};
pub use parts::Parts;
pub use table::Table;
pub use task::{off_thread, off_thread_if, spawn};
pub use usage::Usage;
pub use wakeup::Wakeup;

/// The time by the runtime's clock, which a test can pause.
pub fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}

/// A fast, stable hash for telling texts apart. Not for secrets.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// Folds `bytes` into an earlier fingerprint.
pub fn fingerprint_after(earlier: u64, bytes: &[u8]) -> u64 {
    fingerprint([earlier.to_le_bytes(), fingerprint(bytes).to_le_bytes()].as_flattened())
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// At most `limit` bytes of `text`: its start and its end, since tools put the cause at either.
pub fn abridge(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(limit / 2);
    let tail = text.ceil_char_boundary(text.len() - limit / 2);
    format!("{} […] {}", &text[..head], &text[tail..])
}

/// Declares an enum whose variants have fixed names, for metric labels and settings.
/// Settings are read without regard to case.
#[macro_export]
#[doc(hidden)]
macro_rules! named_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        $vis enum $name { $($(#[$doc])* $variant,)+ }

        impl $name {
            pub const ALL: [Self; [$($text),+].len()] = [$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|variant| variant.name().eq_ignore_ascii_case(name))
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = String::deserialize(deserializer)?;
                Self::from_name(&name).ok_or_else(|| serde::de::Error::unknown_variant(&name, &[$($text),+]))
            }
        }
    };
}
