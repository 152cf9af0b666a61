//! Tells kinds of file by their names and their first bytes.

use std::path::Path;

use super::logs::refusal_in;
use crate::script;

const OLD_PICKLE: &str = "a pickle of protocol 0 or 1; save it again with protocol 2 or later";
const FOREIGN: [(&[u8], &str); 11] = [
    (b"(dp0\n", OLD_PICKLE),
    (b"}q\x00(", OLD_PICKLE),
    (b"{\"segments\"", "a snapshot as JSON; open the pickle that it was made from"),
    (b"PK\x03\x04", "a zip archive, probably a model checkpoint from torch.save"),
    (b"GGUF", "a GGUF model"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"\x89HDF", "an HDF5 file, probably a model"),
    (b"\x89PNG", "a picture; paste the error as text"),
    (b"\xff\xd8\xff", "a picture; paste the error as text"),
    (b"\x7fELF", "a program; trace it with `gpumem-tui run`"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
];

/// Text may have this many stray control bytes, or one in every so many. Random bytes have one in
/// ten, and ASCII saved as UTF-16 has one in two.
const STRAY_CONTROLS: usize = 2;
const BYTES_PER_CONTROL: usize = 50;
/// Meant to be enough that one typo is a small share of them.
const STATEMENTS_JUDGED: usize = 20;

/// What the file is, if it is of a kind that people mistake for one that we read.
pub(super) fn foreign(head: &[u8]) -> Option<&'static str> {
    // It starts with the length of its JSON header, in 64 bits.
    if let [_, _, _, _, 0, 0, 0, 0, b'{', ..] = head {
        return Some("a safetensors model");
    }
    FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)).map(|&(_, what)| what)
}

pub(super) fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(b"\x1f\x8b")
}

/// Of protocol 2 to 5.
pub(super) fn is_pickle(head: &[u8]) -> bool {
    matches!(head, [0x80, 2..=5, ..])
}

/// A profile has no magic. These are the tags of its sample types, its samples and its strings.
pub(super) fn may_be_profile(head: &[u8]) -> bool {
    matches!(head, [0x0a | 0x12 | 0x32, ..])
}

pub(super) fn is_binary(head: &[u8]) -> bool {
    // Logs have those from the bell to the carriage return, and escapes.
    let controls = head.iter().filter(|byte| matches!(byte, 0..=6 | 14..=26 | 28..=31)).count();
    controls > STRAY_CONTROLS.max(head.len() / BYTES_PER_CONTROL)
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|extension| extension == ending)
}

pub fn is_lesson(path: &Path) -> bool {
    has_ending(path, "lesson")
}

/// Whether the text file at `path`, which begins with `start`, is a script.
pub fn is_script(path: &Path, start: &str) -> bool {
    has_ending(path, "gpumem") || is_mostly_commands(start) && !quotes_a_refusal(start)
}

/// Half of its first statements start with one of our verbs, so a typo does not make it a log.
fn is_mostly_commands(start: &str) -> bool {
    let statements = script::lines(start).flat_map(script::statements).take(STATEMENTS_JUDGED);
    let (known, unknown): (Vec<_>, Vec<_>) = statements
        .filter_map(|statement| statement.split_whitespace().next())
        .partition(|&verb| script::usage(verb).is_some() || matches!(verb, "repeat" | "end"));
    !known.is_empty() && known.len() >= unknown.len()
}

/// Prose can start with our verbs too, and then its other lines hold an out-of-memory error.
fn quotes_a_refusal(start: &str) -> bool {
    let is_ours = |line: &str| {
        line.contains("expect ")
            || script::statements(line).all(|statement| script::parse_line(statement, 0).is_ok())
    };
    let others: Vec<_> = script::lines(start).filter(|line| !is_ours(line)).collect();
    refusal_in(&others.join("\n")).is_some()
}
