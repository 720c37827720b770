//! Why a reply is not accepted, in words for the model.

use super::source::Unreadable;
use crate::core::abridge;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("the reply holds no code; send the corrected code in a fenced block")]
    NoCode,
    #[error("the reply was cut off before its code ended; send less, such as the one function")]
    Cut,
    #[error("the reply has no successful finish reason, so its code may be incomplete; send it again")]
    Incomplete,
    #[error("the reply is in too many parts; send fewer")]
    Scattered,
    #[error("the code {0}")]
    Unreadable(#[from] Unreadable),
    #[error("the code is unchanged; what a reply leaves out is kept, so to delete something send a diff")]
    Unchanged,
    #[error("this patch was tried already and did not work")]
    Repeated,
    #[error("the code does not parse: {0}")]
    Syntax(String),
    #[error("the patch changes {changed} lines, and the limit is {limit}")]
    TooManyLines { changed: usize, limit: usize },
    #[error("the patch brings in the forbidden identifier `{0}`")]
    Forbidden(String),
    #[error("the patch leaves out {0}; send a whole function, or a diff")]
    Fragment(&'static str),
    #[error(
        "it is not clear where `{0}` goes; send it inside its class, or as a diff with more lines around it"
    )]
    Ambiguous(String),
    #[error("the code has no such lines as those from `{0}` on; quote them exactly")]
    Absent(String),
}

impl Flaw {
    /// Lines that have no place of their own, such as a command or a part of a function.
    pub const LOOSE: Self = Self::Fragment("the function that its lines belong to");

    pub fn ambiguous(line: &str) -> Self {
        Self::Ambiguous(abridge(line.trim(), 100))
    }

    pub fn absent(line: &str) -> Self {
        Self::Absent(abridge(line.trim(), 100))
    }
}
