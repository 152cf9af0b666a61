//! Normalizes log text for matching. It removes colour codes, escapes, line prefixes and all white
//! space, and converts to lower case, so that line wrapping no longer matters.

use std::borrow::Cow;
use std::ops::Range;

use itertools::Itertools;
use regex::Captures;

use super::keywords;
use crate::pattern::LazyPattern;

/// A separator that keeps a number at the end of one line from merging with a number at the start
/// of the next.
const BREAK: char = '~';
/// A prefix with a time of day in it is at least this long.
const MIN_TIMESTAMP_LEN: usize = "00:00:00".len();
/// Lines wrapped at the same width differ by fewer bytes than this, because of prefixes and
/// multi-byte characters.
const WIDTH_SLACK: usize = 16;

static COLOUR: LazyPattern = LazyPattern::new(concat!(
    r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033|\^\[|␛|ESC|#033|\x{fffd})\[[0-9;?]*[A-Za-z]",
    r"|\[[0-9;]{1,12}m",
));
/// Matches JSON, HTML and Markdown escaping. A notebook, for example, stores a traceback as a JSON
/// list of strings. It also matches a Windows path, so that `\torch` is not taken for a tab.
static ESCAPE: LazyPattern = LazyPattern::new(concat!(
    r#"(?m)\{"log": ?"|", ?"stream": ?"std[a-z]+", ?"time": ?"[^"]*"\}"#,
    r#"|(?<path>(?:(?-u:\b)[A-Za-z]:\\|File \\*")[^"\n]{1,300}?\.py)"#,
    r#"|\\+[nrt"'/]|\\u00[0-9a-fA-F]{2}|",? *$|", *""#,
    r"|&(?:gt|lt|quot|nbsp|#39);|\*\*|`",
));
static PREFIX: LazyPattern = LazyPattern::new(concat!(
    r##"^(?:[ \t>│┃|"#]+|// "##,
    r"|\[[A-Za-z_ -]*[0-9]+(?:[,/][0-9]+)?\](?:<std[a-z]+>)?:?",
    r"|\([^()]{0,80}pid=[0-9]+[^()]{0,40}\)",
    r"|[A-Za-z0-9_.-]{1,60} *\| ",
    r"|(?P<time>\[?(?:[0-9]{2,4}[-/][0-9]{2}(?:[-/][0-9]{2,4})?[T ]",
    r"|[A-Z][a-z]{2} +[0-9]+ |[IWEF][0-9]{4} )?",
    r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?(?:Z|[+-][0-9:]{4,5})?\]?:?)",
    r"|\[ *[0-9]+\.[0-9]+\]|\[[a-z_]+\.py:[0-9]+\]",
    r"|\[?(?:ERROR|WARNING|INFO|stderr)\]?:? (?:F )?|E {3,}",
    r"|[0-9]{1,4}: |[a-z][a-z-]*[0-9]+[a-z0-9-]*: ",
    r"|[A-Za-z0-9_.-]{1,64} (?:[A-Za-z0-9_./-]{1,64}\[[0-9]+\]|kernel): ",
    ")",
));

/// Matches argparse's `Namespace(...)`. It is removed because an argument could be mistaken for the
/// call that failed.
static ARGUMENTS: LazyPattern = LazyPattern::new(r"(?i-u:namespace)\([^()]*\)");
static RANK: LazyPattern = LazyPattern::new(r"^[> ]*\[(?:rank|default)([0-9]+)\]");

/// A log with its white space, colour codes, escapes and line prefixes removed.
pub struct NormalizedLog {
    /// The text in lower case, which patterns are matched against.
    pub lower: String,
    /// The text in its original case, for quoting names.
    pub cased: String,
    /// The offset of the other ranks' lines, which are moved after those of the first rank to fail.
    pub other_ranks_from: usize,
    /// Whether an error was found on a line with a rank prefix.
    pub has_ranks: bool,
    /// The lines with their white space but without their prefixes, for reading tracebacks.
    lines: String,
    /// Where each line starts, in `lower` and in `lines`.
    line_starts: Vec<(usize, usize)>,
}

impl NormalizedLog {
    /// Converts an offset in `lower` to one in `lines`.
    fn offset_in_lines(&self, at: usize) -> usize {
        let line = self.line_starts.partition_point(|&(start, _)| start <= at).saturating_sub(1);
        let (start, from) = self.line_starts.get(line).copied().unwrap_or_default();
        if at == start {
            return from;
        }
        let kept = self.lines.bytes().enumerate().skip(from).filter(|it| it.1.is_ascii_graphic());
        kept.map(|(offset, _)| offset).nth(at.saturating_sub(start)).unwrap_or(self.lines.len())
    }

    /// Returns a range of `lower` with its case, spaces and line breaks.
    pub fn lines(&self, Range { start, end }: Range<usize>) -> &str {
        self.lines.get(self.offset_in_lines(start)..self.offset_in_lines(end)).unwrap_or_default()
    }
}

/// Separates the interleaved lines of ranks that fail together. The first failing rank's lines are
/// moved to the front, and their count is returned if a rank failed.
fn one_rank_first<'a>(lines: impl Iterator<Item = &'a str>) -> (Vec<&'a str>, Option<usize>) {
    let mut rank = None;
    let mut ranked = Vec::new();
    for line in lines {
        // A line without a rank continues the one before.
        if let Some(number) = RANK.captures(line).and_then(|found| found.get(1)) {
            rank = Some(number.as_str());
        }
        ranked.push((rank, line));
    }
    let mut own = None;
    let of_a_rank = || ranked.iter().filter(|(rank, _)| rank.is_some());
    let failed = of_a_rank().find(|(_, line)| line.contains("out of memory"));
    let is_sign = |line: &str| keywords::IN_RAW_TEXT.is_match(line.as_bytes());
    if let Some(&(Some(first), _)) = failed.or_else(|| of_a_rank().find(|(_, line)| is_sign(line)))
    {
        ranked.sort_by_key(|(rank, _)| rank.is_some_and(|rank| rank != first));
        own = Some(ranked.partition_point(|(rank, _)| rank.is_none_or(|rank| rank == first)));
    }
    (ranked.into_iter().map(|(_, line)| line).collect(), own)
}

fn unescape(escape: &Captures) -> Cow<'static, str> {
    if let Some(path) = escape.name("path") {
        let parts = path.as_str().split('\\').filter(|part| !part.is_empty());
        return parts
            .collect::<Vec<_>>()
            .join("\\")
            .replace("\\\"", "\"")
            .replace("\\/", "/")
            .into();
    }
    Cow::Borrowed(match escape[0].as_bytes() {
        [.., b'\\', b'n' | b'r'] | [b'"', ..] => "\n",
        [.., b'\\', b'"'] => "\"",
        [.., b'\\', b'\''] | b"&#39;" => "'",
        b"&gt;" => ">",
        _ => " ",
    })
}

/// A log line with its prefixes, such as timestamp, rank and log level, removed.
struct LogLine<'a> {
    rest: &'a str,
    /// Whether one of the removed prefixes was a timestamp.
    has_timestamp: bool,
}

impl<'a> LogLine<'a> {
    fn new(mut rest: &'a str) -> Self {
        let mut has_timestamp = false;
        while let Some(prefix) = PREFIX.find(rest).filter(|prefix| !prefix.is_empty()) {
            let colons = prefix.as_str().matches(':').count();
            has_timestamp |= prefix.len() >= MIN_TIMESTAMP_LEN && colons >= 2;
            rest = &rest[prefix.end()..];
        }
        Self { rest, has_timestamp }
    }

    /// Whether the line starts with a new number, rather than the rest of one that was wrapped.
    /// Only a full-width line can have been wrapped inside a number.
    fn starts_a_number(&self, follows_full_line: bool) -> bool {
        if !self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            return false;
        }
        let first_word = self.rest.split(' ').next().unwrap_or_default();
        let starts_with_a_date = first_word.matches(['-', '/']).count() == 2;
        let stands_alone = self.has_timestamp
            || self.rest.contains(['-', '%', '/', ':'])
            || !self.rest.contains(char::is_alphabetic);
        (starts_with_a_date || !follows_full_line) && stands_alone
    }
}

pub fn normalize(raw: &str) -> NormalizedLog {
    let plain = COLOUR.replace_all(raw, "");
    let plain = ESCAPE.replace_all(&plain, unescape);
    let plain = ARGUMENTS.replace_all(&plain, "");
    let (lines, own) =
        one_rank_first(plain.split(['\n', '\r']).filter(|line| !line.trim().is_empty()));
    let width_counts = lines.iter().map(|line| line.len()).counts();
    let widest = width_counts.keys().copied().max().unwrap_or(0);
    let is_full =
        |width| width == widest || (width + WIDTH_SLACK > widest && width_counts[&width] > 1);
    let mut text = String::with_capacity(plain.len());
    let (mut spaced, mut line_starts) = (String::with_capacity(plain.len()), Vec::new());
    let mut was_full = false;
    let mut others_from = None;
    for (number, whole) in lines.into_iter().enumerate() {
        if Some(number) == own {
            others_from = Some(text.len());
        }
        let line = LogLine::new(whole);
        let numbers_meet =
            text.ends_with(|c: char| c.is_ascii_digit()) && line.starts_a_number(was_full);
        // A shell's report of SIGKILL is known only by having a line to itself.
        if numbers_meet || line.rest.trim() == "Killed" {
            text.push(BREAK);
        }
        line_starts.push((text.len(), spaced.len()));
        spaced.extend([line.rest.trim_end_matches([' ', '│']), "\n"]);
        text.extend(line.rest.chars().filter(char::is_ascii_graphic));
        was_full = is_full(whole.len());
    }
    NormalizedLog {
        lower: text.to_ascii_lowercase(),
        other_ranks_from: others_from.unwrap_or(text.len()),
        cased: text,
        has_ranks: own.is_some(),
        lines: spaced,
        line_starts,
    }
}
