//! Text helpers: making untrusted text safe for a terminal, spelling suggestions, plurals, lists
//! and ASCII fallbacks.

use std::borrow::Cow;

/// Only this much of a word is compared, since the cost grows with its length.
const MAX_COMPARED_CHARS: usize = 64;
/// The largest edit distance at which a word still counts as a typo of another.
const MAX_EDIT_DISTANCE: usize = 2;

/// Returns whether a character is unsafe to print. Control characters can start escape sequences,
/// and direction overrides can reorder a line.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
        || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// Returns the text as one line, with each unsafe character replaced by a harmless one.
pub fn clean(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let visible = |c| match c {
        '\t' | '\n' => ' ',
        c if is_unsafe(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.chars().map(visible).collect::<String>().into()
}

/// Returns the start of `text`, with an ellipsis if it was cut, for quoting input in a message.
pub fn excerpt(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// Returns "; did you mean `x`?" if a candidate is close to `word`, and otherwise an empty string.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let word = excerpt(word, MAX_COMPARED_CHARS).to_lowercase();
    // A short word is close to anything, so at most half of it may differ.
    let allowed = MAX_EDIT_DISTANCE.min(word.len().div_ceil(2));
    let closest = candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, candidate)| distance <= allowed || candidate.starts_with(&word))
        .min();
    match closest {
        Some((_, candidate)) => format!("; did you mean `{candidate}`?"),
        None => String::new(),
    }
}

/// Returns the text with its first letter in upper case, to start a sentence.
pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Formats a number with its noun: "1 block", "2 blocks", "2 processes".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number if noun.ends_with('s') => format!("{number} {noun}es"),
        number => format!("{number} {noun}s"),
    }
}

/// Joins up to `most` items and counts the rest: "a, b, and 3 more".
pub fn list(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let all = items.len();
    let mut named: Vec<_> = items.take(most).collect();
    if all > most {
        named.push(format!("and {} more", all - most));
    }
    named.join(", ")
}

/// Returns the ASCII substitute for a glyph that we draw, for locales that are not UTF-8.
pub fn ascii(c: char) -> char {
    match c {
        _ if c.is_ascii() => c,
        '█' | '▇' | '▆' | '▅' | '▉' | '▊' | '▋' | '▌' => '#',
        '▓' | '━' => '=',
        '▄' | '▃' | '▂' | '▁' => '_',
        '▒' => '?',
        '▚' => '%',
        '░' | '╌' | '─' | '┄' | '–' | '—' | '−' => '-',
        '·' => '.',
        '│' | '╵' | '┤' | '┊' | '▍' | '▎' | '▏' => '|',
        '╭' | '╮' | '╰' | '╯' | '└' | '┘' => '+',
        '→' | '▸' | '▶' | '›' => '>',
        '╱' => '/',
        '←' | '◀' | '◂' | '‹' => '<',
        '↑' | '▲' | '▔' => '^',
        '↓' | '▼' | '▾' => 'v',
        '×' | '✕' => 'x',
        '⇅' | '≈' | '…' => '~',
        '◆' | '•' | '●' | '✓' => '*',
        '○' => 'o',
        'µ' => 'u',
        '’' | '‘' => '\'',
        '“' | '”' => '"',
        _ => '?',
    }
}
