//! Fallback parsers for text that mentions running out of memory, or a crash, in no known format.

use gpumem_core::model::{Oom, OomBasis, RequestedResource};

use super::parsed_message::{MessageQuality, ParsedMessage};
use super::span::LogSpan;
use crate::pattern::LazyPattern;

/// How far to search before a mention for a size, or for words that make it advice or a negation.
const BEFORE: usize = 24;
const AFTER: usize = 100;
/// Bounds the search in a text that is about memory throughout.
const MAX_MENTIONS: usize = 1000;

const RUNNING_OUT: &str = "
    out [-_]? of [-_]? (?:[a-z]{0,10}? [-_]? memory | v?ram [^a-z] | vram)
    | (?:not enough | insufficient | exhausted) [a-z]{0,16}? (?:memory | vram)
    | memory (?:is|was)? exhausted | exceed(?:s|ed) [a-z]{0,16}? memory
    | (?:failed to | unable to | cannot | can.?t | could not | couldn.?t) allocate [a-z0-9.,]{0,24}?
      (?:memory | buffer | bytes | [kmgt]i?b)
    | alloc(?:ation)? [_-]? fail | memory allocation of [0-9]+ bytes failed";
/// Matches a lead-in that makes a mention hypothetical or negated, as in "if you run out of memory"
/// or "to avoid OOM".
const HYPOTHETICAL: &str =
    "(?: if | avoid | prevent | in case of | may | might ) [a-z]{0,18} $ | (?: no | without ) $
    | (?:^|[^0-9.]) 0 [a-z]{0,16} $";
const CRASH: &str = r"\(core dumped\) | segmentation fault";

/// Matches the word "OOM" in the raw text, since normalized text has no word boundaries. If a group
/// matches, the mention is hypothetical, part of a longer word, or a count of zero.
static OOM: LazyPattern = LazyPattern::new(
    r"(?i-u)(\b(?:if|avoid|prevent|no|without|may|might)\b[a-z ]{0,24})?\boom\b(-[a-z]|[a-z ]{0,12}[:=] ?(?:0|false)\b)?",
);

fn unknown(at: LogSpan, oom: Oom, note: &str) -> Option<ParsedMessage> {
    let oom = Oom { notes: vec![note.into()], basis: OomBasis::MESSAGE, ..oom };
    ParsedMessage::at(MessageQuality::Hint, at, oom)
}

const UNKNOWN_WORDS: &str =
    "The text speaks of running out of memory, in words that are not known here.";

pub fn running_out(text: LogSpan) -> Option<ParsedMessage> {
    let mut mentions = text.all(RUNNING_OUT).take(MAX_MENTIONS);
    let words = mentions.find(|words| !words.span.preceding(BEFORE).has(HYPOTHETICAL))?.span;
    let requested = words.widened(BEFORE, AFTER).size("allocat(?:e|ing|ion of) SIZE");
    unknown(words, Oom::new("", RequestedResource::Unknown, requested), UNKNOWN_WORDS)
}

/// Looks for the word "OOM" or a crash, in a text where nothing else was found.
pub fn last_resort(raw: &str, text: LogSpan) -> Option<ParsedMessage> {
    if OOM.captures_iter(raw).any(|found| found.get(1).or(found.get(2)).is_none()) {
        return unknown(text, Oom::default(), UNKNOWN_WORDS);
    }
    let note = "The program crashed without saying why. A failed allocation that nothing checked \
                is one of many ways to do that.";
    unknown(text.find(CRASH)?.span, Oom::default(), note)
}
