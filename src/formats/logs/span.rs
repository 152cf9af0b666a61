//! Searches spans of a normalized log for messages and their sizes.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use gpumem_core::model::{Bytes, FastMap};
use regex::Regex;

use super::normalize::NormalizedLog;
use crate::pattern::pattern;

const SIZE: &str = r"([0-9]+(?:,[0-9]+)*(?:\.[0-9]+)?(?:bytes|[kmgtpe]i?b|b))";

/// Sizes from here up mean "not available". The driver reports 2⁶⁴, which can come out a little
/// less when printed in a large unit.
const NOT_AVAILABLE: Bytes = Bytes(u64::MAX - (1 << 40));
/// A comma followed by exactly this many digits is a thousands separator. Any other is a decimal
/// comma.
const THOUSANDS: usize = 3;
/// With more decimals than this, the rounding error is under a byte in every unit.
const MAX_DECIMALS: usize = 20;

/// Parses a size such as "1.50gib", and returns it with its largest possible rounding error.
pub fn parse_size(word: &str) -> Option<(Bytes, Bytes)> {
    let (number, unit) =
        word.split_at(word.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(word.len()));
    let has_decimal_comma = !number.contains('.')
        && number.rsplit_once(',').is_some_and(|(_, digits)| digits.len() != THOUSANDS);
    let number = number.replace(',', if has_decimal_comma { "." } else { "" });
    let unit = if unit == "bytes" { "" } else { unit };
    let size =
        format!("{number}{unit}").parse::<Bytes>().ok().filter(|size| *size < NOT_AVAILABLE)?;
    let decimals = number.split_once('.').map_or(0, |(_, digits)| digits.len().min(MAX_DECIMALS));
    let unit: Bytes = format!("1{unit}").parse().ok()?;
    Some((size, unit.scaled(0.5 / 10f64.powi(decimals as i32))))
}

/// A span of a normalized log, with regex search methods.
///
/// Spaces and line breaks in patterns are ignored, and `SIZE` captures a size with its unit.
/// Lengths count characters of the normalized text.
#[derive(Clone, Copy)]
pub struct LogSpan<'a> {
    log: &'a NormalizedLog,
    pub start: usize,
    pub end: usize,
}

/// A regex match in a normalized log, with its capture groups.
pub struct LogMatch<'a> {
    pub span: LogSpan<'a>,
    groups: Vec<Option<&'a str>>,
}

impl<'a> LogMatch<'a> {
    /// Returns a capture group's text, or an empty string if it did not match.
    pub fn word(&self, group: usize) -> &'a str {
        self.groups.get(group).copied().flatten().unwrap_or("")
    }

    pub fn size(&self, group: usize) -> Option<Bytes> {
        parse_size(self.word(group)).map(|(size, _)| size)
    }

    /// Parses the first capture group that matched as a size, for patterns with alternatives.
    pub fn first_size(&self) -> Option<Bytes> {
        self.size(self.groups.iter().skip(1).position(Option::is_some)? + 1)
    }

    /// Returns the largest possible rounding error of the first captured size.
    pub fn rounding(&self) -> Bytes {
        let mut words = self.groups.iter().skip(1).flatten();
        words.find_map(|word| parse_size(word)).map_or(Bytes::ZERO, |(_, rounding)| rounding)
    }
}

fn compiled(source: &'static str) -> Rc<Regex> {
    thread_local!(static CACHE: RefCell<FastMap<&'static str, Rc<Regex>>> = RefCell::default());
    let compile = || pattern(&source.replace([' ', '\n'], "").replace("SIZE", SIZE)).into();
    CACHE.with_borrow_mut(|cache| cache.entry(source).or_insert_with(compile).clone())
}

impl<'a> LogSpan<'a> {
    pub fn new(text: &'a NormalizedLog, Range { start, end }: Range<usize>) -> Self {
        Self { log: text, start, end }
    }

    pub fn as_str(self) -> &'a str {
        &self.log.lower[self.start..self.end]
    }

    /// Returns the span in its original case.
    pub fn as_written(self) -> &'a str {
        &self.log.cased[self.start..self.end]
    }

    /// Returns the span with its case, spaces and line breaks.
    pub fn as_lines(self) -> &'a str {
        self.log.lines(self.start..self.end)
    }

    /// Returns an empty span at an offset in the whole text.
    pub fn point(self, at: usize) -> Self {
        self.between(at, at)
    }

    pub fn last(self, length: usize) -> Self {
        self.between(self.end.saturating_sub(length).max(self.start), self.end)
    }

    fn between(self, start: usize, end: usize) -> Self {
        Self { start, end: end.min(self.log.lower.len()), ..self }
    }

    pub fn following(self, length: usize) -> Self {
        self.between(self.end, self.end.saturating_add(length))
    }

    pub fn preceding(self, length: usize) -> Self {
        self.between(self.start.saturating_sub(length), self.start)
    }

    pub fn all_before(self) -> Self {
        self.between(0, self.start)
    }

    pub fn widened(self, before: usize, after: usize) -> Self {
        self.between(self.start.saturating_sub(before), self.end.saturating_add(after))
    }

    /// Returns the part of the span before the first match of `source`, or all of it if there is
    /// none.
    pub fn until(self, source: &'static str) -> Self {
        self.between(self.start, self.find(source).map_or(self.end, |found| found.span.start))
    }

    /// Returns the part of the span from the last match of `source` on, or all of it if there is
    /// none.
    pub fn since(self, source: &'static str) -> Self {
        self.between(self.all(source).last().map_or(self.start, |found| found.span.start), self.end)
    }

    pub fn all(self, source: &'static str) -> impl Iterator<Item = LogMatch<'a>> {
        let pattern = compiled(source);
        let text = self.as_str();
        let mut at = 0;
        std::iter::from_fn(move || {
            let captures = pattern.captures_at(text, at)?;
            let range = captures.get(0).filter(|whole| !whole.is_empty())?.range();
            at = range.end;
            let groups = captures.iter().map(|group| group.map(|group| group.as_str())).collect();
            let span = self.between(self.start + range.start, self.start + range.end);
            Some(LogMatch { span, groups })
        })
    }

    pub fn find(self, source: &'static str) -> Option<LogMatch<'a>> {
        self.all(source).next()
    }

    pub fn has(self, source: &'static str) -> bool {
        self.find(source).is_some()
    }

    /// Whether `word` immediately precedes the span.
    pub fn comes_after(self, word: &str) -> bool {
        self.log.lower[..self.start].ends_with(word)
    }

    pub fn size(self, source: &'static str) -> Option<Bytes> {
        self.find(source)?.first_size()
    }
}
