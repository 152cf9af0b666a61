//! Files that people mistake for those that we read, and how to get one that works.

mod binary;
#[cfg(test)]
mod tests;
mod textual;

pub(super) use binary::{by_magic, by_signature};
pub(super) use textual::{never_a_log, unless_it_holds_an_error};

/// The file is sound, but of a kind that is not read. Any other error is about a file that is
/// damaged, too large or unreadable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is {what}. {remedy}")]
pub struct Unsupported {
    /// With its article: "a zip archive".
    pub what: &'static str,
    pub remedy: &'static str,
}

const fn kind(what: &'static str, remedy: &'static str) -> Unsupported {
    Unsupported { what, remedy }
}

const RECORD_A_RUN: &str = "Record the program with `gpumem-tui run --record run.rec -- PROGRAM`, \
    or call torch.cuda.memory._record_memory_history() and then _dump_snapshot(path) in it";
const PASTE_AS_TEXT: &str = "Save or paste the error as plain text";

pub(super) const EMPTY: Unsupported =
    kind("an empty file", "Since there is nothing in it, check the command that wrote it");
pub(super) const UNKNOWN_BINARY: Unsupported = kind(
    "binary data of a kind that is not known",
    "If it is text, save it as UTF-8, or as UTF-16 with a byte order mark (BOM). gpumem-tui reads \
     logs, scripts, recordings, PyTorch's snapshots and profiler traces, JAX profiles and XLA dumps",
);
