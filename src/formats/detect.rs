//! Tells kinds of file by their names and their first bytes.

use std::path::Path;

use super::logs::refusal_in;
use crate::script;

/// Text may have this many stray control bytes, or one in every so many. Random bytes have one in
/// ten, and ASCII saved as UTF-16 has one in two.
const STRAY_CONTROLS: usize = 2;
const BYTES_PER_CONTROL: usize = 50;
/// Meant to be enough that one typo is a small share of them.
const STATEMENTS_JUDGED: usize = 20;

pub(super) fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(b"\x1f\x8b")
}

/// Of protocol 2 to 5.
pub(super) fn is_pickle(head: &[u8]) -> bool {
    // One of a later protocol is known by its first opcode, so that its reader can say so.
    matches!(head, [0x80, 2..=5, ..] | [0x80, 6..=u8::MAX, 0x95 | b'}' | b']', ..])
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
