//! Finds the Python traceback that belongs to an OOM message, as CPython, IPython or Rich prints it.

use regex::{Captures, Match};

use super::span::LogSpan;
use crate::pattern::LazyPattern;

/// How far to search on either side of a message for its traceback.
const REACH: usize = 30_000;
/// How far before a message its exception's line can end, if the message is not on that line.
const EXCEPTION_GAP: usize = 120;
/// The most that is kept of the innermost frame's source lines.
const SOURCE_LINES: usize = 300;

/// Matches the heading of a frame. A path that was wrapped may span lines.
static FRAME: LazyPattern = LazyPattern::new(
    r#"(?mx)
      File \s+ " (?<file> [^"]{1,400} ) ", \s+ line \s+ (?<line> [0-9]+ ) , \s+ in \s+ (?<name> [\w<>.]+ )
    | ^ (?: File \x20 )? (?<file2> (?: [/~] | [A-Za-z]:\\ ) [^\n"]{0,200}? (?: \n [^\s"]{0,200}? )?? \.py )
        (?: : (?<line2> [0-9]+ ) ,? )? \s+ in \s+ (?<name2> [\w<>.]+ )
    | ^ (?<file3> <ipython-input-[\w-]+> | Input \x20 In \x20 \[[0-9]+\] ) ,? \x20 in \x20 (?<name3> [\w<>.]+ )
    | ^ (?<file4> Cell \x20 In \x20? \[[0-9]+\] ) , \x20 line \x20 (?<line4> [0-9]+ )
        (?: , \x20 in \x20 (?<name4> [\w<>.]+ ) )?"#,
);
/// Matches the line that was running, which IPython and Rich mark among its neighbours.
static MARKED: LazyPattern = LazyPattern::new(r"(?m)^(?:-+>|❱) *([0-9]+).*");
/// Matches the line that ends a traceback.
static EXCEPTION: LazyPattern =
    LazyPattern::new(r"(?m)^[\w.]*(?:Error|Exception|KeyboardInterrupt)(?::.*)?$");
static HEADING: LazyPattern = LazyPattern::new(r"Traceback \(most recent call last\)");
static ABOUT_MEMORY: LazyPattern = LazyPattern::new("(?i-u)memory|alloc|exhausted");

pub struct TracebackFrame {
    pub file: String,
    pub line: u32,
    pub function: String,
}

/// The stack that a log gives for an OOM.
#[derive(Default)]
pub struct Traceback {
    /// The innermost comes first.
    pub frames: Vec<TracebackFrame>,
    /// The innermost frame's source lines, normalized.
    pub last_frame: String,
}

/// Reads a frame from its heading and the text up to the next one.
fn frame(heading: &Captures, body: &str) -> TracebackFrame {
    let group = |stem: &str| {
        let found = ["", "2", "3", "4"].iter().find_map(|it| heading.name(&format!("{stem}{it}")));
        found.map(|found| found.as_str())
    };
    let line = group("line").or_else(|| Some(MARKED.captures(body)?.get(1)?.as_str()));
    TracebackFrame {
        file: group("file").unwrap_or_default().replace('\n', ""),
        line: line.and_then(|line| line.parse().ok()).unwrap_or(0),
        function: group("name").filter(|&it| it != "<cell").unwrap_or("<module>").into(),
    }
}

fn normalized(source: &str) -> Vec<u8> {
    source.bytes().filter(u8::is_ascii_graphic).map(|byte| byte.to_ascii_lowercase()).collect()
}

impl Traceback {
    fn parse(text: &str) -> Self {
        let headings: Vec<_> = FRAME.captures_iter(text).collect();
        let ends = headings.iter().skip(1).map(|next| next.get_match().start()).chain([text.len()]);
        let mut frames: Vec<_> = std::iter::zip(&headings, ends)
            .map(|(heading, end)| (heading, &text[heading.get_match().end()..end]))
            .map(|(heading, body)| (frame(heading, body), body))
            .collect();
        // Python prints the outermost frame first, but a debugger prints it last.
        let is_top =
            |it: Option<&(TracebackFrame, _)>| it.is_some_and(|it| it.0.function == "<module>");
        if is_top(frames.first()) || !is_top(frames.last()) {
            frames.reverse();
        }
        // A paste may begin with the source line of a frame whose heading was left out.
        let last_lines =
            || text.trim_end().rmatch_indices('\n').nth(1).map_or(text, |it| &text[it.0..]);
        let body = frames.first().map(|&(_, body)| body);
        let marked = MARKED.find_iter(body.unwrap_or(text)).last().map(|line| line.as_str());
        let mut source = normalized(marked.or(body).unwrap_or_else(last_lines));
        source.truncate(SOURCE_LINES);
        let last_frame = String::from_utf8_lossy(&source).into_owned();
        Self { frames: frames.into_iter().map(|(frame, _)| frame).collect(), last_frame }
    }

    fn before(message: LogSpan) -> Self {
        let text = message.preceding(REACH).as_lines();
        let is_ours = |line: &Match| match text.len() - line.end() {
            0 => true,
            gap => {
                gap < EXCEPTION_GAP
                    && (line.as_str().ends_with(':') || ABOUT_MEMORY.is_match(line.as_str()))
            }
        };
        let own = EXCEPTION.find_iter(text).find(is_ours);
        let text = &text[..own.map_or(text.len(), |line| line.start())];
        // An earlier traceback ends with its own exception.
        let earlier = EXCEPTION.find_iter(text);
        let start = earlier.chain(HEADING.find_iter(text)).map(|found| found.end()).max();
        Self::parse(&text[start.unwrap_or(0)..])
    }

    /// Reads the traceback after a message, unless it ends in an error about something else.
    fn after(message: LogSpan) -> Option<Self> {
        let text = message.following(REACH).as_lines();
        let text = &text[FRAME.find(text)?.start()..];
        let end = EXCEPTION.find(text);
        let is_ours = end.is_none_or(|line| ABOUT_MEMORY.is_match(line.as_str()));
        is_ours.then(|| Self::parse(&text[..end.map_or(text.len(), |line| line.start())]))
    }

    /// Returns the traceback before a message, or else the one after it, as ComfyUI and loggers
    /// print them.
    pub fn of(message: LogSpan) -> Self {
        let before = Self::before(message);
        if before.frames.is_empty() { Self::after(message).unwrap_or(before) } else { before }
    }
}
