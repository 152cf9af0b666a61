//! Recognises files that users mistake for supported formats, and says how to get one that works.

mod binary;
#[cfg(test)]
mod tests;
mod textual;

pub(super) use binary::{by_magic, by_signature};
pub(super) use textual::{if_no_oom, never_a_log};

/// The error for a valid file in a format that we do not read. Any other load error means that the
/// file is damaged, too large or unreadable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is {what}. {remedy}")]
pub struct UnsupportedFormat {
    /// The format's name with its article, such as "a zip archive".
    pub what: &'static str,
    /// What the user should do instead.
    pub remedy: &'static str,
}

const fn unsupported(what: &'static str, remedy: &'static str) -> UnsupportedFormat {
    UnsupportedFormat { what, remedy }
}

const RECORD_A_RUN: &str = "Record the program with `gpumem-tui run --record run.rec -- PROGRAM`, \
    or call torch.cuda.memory._record_memory_history() and then _dump_snapshot(path) in it";
const PASTE_AS_TEXT: &str = "Save or paste the error as plain text";

pub(super) const EMPTY: UnsupportedFormat =
    unsupported("an empty file", "Since there is nothing in it, check the command that wrote it");
pub(super) const UNKNOWN_BINARY: UnsupportedFormat = unsupported(
    "binary data of a kind that is not known",
    "If it is text, save it as UTF-8, or as UTF-16 with a byte order mark (BOM). gpumem-tui reads \
     logs, scripts, recordings, PyTorch's snapshots and profiler traces, JAX profiles and XLA dumps",
);
