//! Detects a file's format from its name and its first bytes.

use std::path::Path;

use super::logs::parse_oom;
use crate::script;

/// Text may contain this many stray control bytes, or one per `BYTES_PER_CONTROL` if that is more.
/// Random bytes have one in ten, and ASCII saved as UTF-16 has one in two.
const STRAY_CONTROLS: usize = 2;
const BYTES_PER_CONTROL: usize = 50;
/// How many statements are examined to recognise a script: enough that one typo is a small share.
const STATEMENTS_SAMPLED: usize = 20;

pub(super) fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(b"\x1f\x8b")
}

/// Whether the bytes start a pickle of protocol 2 or later.
pub(super) fn is_pickle(head: &[u8]) -> bool {
    // A protocol above 5 is recognised by its first opcode, so that the reader can report it as too
    // new.
    matches!(head, [0x80, 2..=5, ..] | [0x80, 6..=u8::MAX, 0x95 | b'}' | b']', ..])
}

/// Whether the bytes could start a pprof profile. The format has no magic number, so this checks
/// for the protobuf tags of its sample types, samples and strings.
pub(super) fn may_be_pprof(head: &[u8]) -> bool {
    matches!(head, [0x0a | 0x12 | 0x32, ..])
}

pub(super) fn is_binary(head: &[u8]) -> bool {
    // Logs legitimately contain BEL through CR, and ESC, so those are not counted.
    let controls = head.iter().filter(|byte| matches!(byte, 0..=6 | 14..=26 | 28..=31)).count();
    controls > STRAY_CONTROLS.max(head.len() / BYTES_PER_CONTROL)
}

fn has_extension(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|extension| extension == ending)
}

pub fn is_lesson(path: &Path) -> bool {
    has_extension(path, "lesson")
}

/// Whether the text file at `path`, which begins with `start`, is a script.
pub fn is_script(path: &Path, start: &str) -> bool {
    has_extension(path, "gpumem") || is_mostly_commands(start) && !contains_oom_message(start)
}

/// Whether at least half of the first statements start with a script verb. One typo therefore does
/// not turn a script into a log.
fn is_mostly_commands(start: &str) -> bool {
    let statements = script::lines(start).flat_map(script::statements).take(STATEMENTS_SAMPLED);
    let (known, unknown): (Vec<_>, Vec<_>) = statements
        .filter_map(|statement| statement.split_whitespace().next())
        .partition(|&verb| script::usage(verb).is_some() || matches!(verb, "repeat" | "end"));
    !known.is_empty() && known.len() >= unknown.len()
}

/// Whether the lines that are not script commands contain an OOM message. A pasted report can have
/// lines that happen to start with script verbs.
fn contains_oom_message(start: &str) -> bool {
    let is_ours = |line: &str| {
        line.contains("expect ")
            || script::statements(line).all(|statement| script::parse_line(statement, 0).is_ok())
    };
    let others: Vec<_> = script::lines(start).filter(|line| !is_ours(line)).collect();
    parse_oom(&others.join("\n")).is_some()
}
