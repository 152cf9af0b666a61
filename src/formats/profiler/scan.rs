//! Parses a profiler trace one event at a time, recovering from damage.
//!
//! The profiler does not use a JSON library, and several releases leave quotes or backslashes in
//! names unescaped. A killed job leaves a truncated file. The valid events are read in both cases.

use std::io::{self, Read};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::bytes::Regex;

use super::raw::RawEvent;
use crate::pattern::byte_pattern;

const CHUNK: usize = 1 << 20;
/// The size limit for one event, and for the text before or after the event list.
const LARGEST_PART: usize = 16 << 20;

static LIST_START: LazyLock<Regex> =
    LazyLock::new(|| byte_pattern(r#"(?-u)^\s*\[|"traceEvents"\s*:\s*\["#));

/// What remains after a profiler trace's events are visited: its metadata text, and any damage
/// found.
#[derive(Default)]
pub struct Scanned {
    /// The text before and after the list of events.
    pub outside: Vec<u8>,
    /// How many stretches could not be parsed.
    pub damaged: u64,
    pub is_cut_off: bool,
}

/// A sliding buffer over the input, holding the bytes that are read but not yet parsed.
struct Window<R> {
    input: R,
    buffer: Vec<u8>,
    used: usize,
}

impl<R: Read> Window<R> {
    fn rest(&self) -> &[u8] {
        &self.buffer[self.used..]
    }

    /// Reads another chunk, and returns whether there was any more input.
    fn widen(&mut self) -> Result<bool> {
        self.buffer.drain(..self.used);
        self.used = 0;
        let before = self.buffer.len();
        ensure!(
            before <= LARGEST_PART,
            "a trace's header, and each of its events, may be at most {} MiB",
            LARGEST_PART >> 20
        );
        match self.input.by_ref().take(CHUNK as u64).read_to_end(&mut self.buffer) {
            // Truncated gzip data gives this error.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            read => drop(read.context("it cannot be read to its end")?),
        }
        Ok(self.buffer.len() > before)
    }

    /// Advances to the next byte that satisfies `is_wanted`, and returns it.
    fn skip_to(&mut self, is_wanted: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        loop {
            if let Some(distance) = self.rest().iter().position(|&byte| is_wanted(byte)) {
                self.used += distance;
                return Ok(Some(self.buffer[self.used]));
            }
            self.used = self.buffer.len();
            if !self.widen()? {
                return Ok(None);
            }
        }
    }
}

/// How many bytes of `text` the parser had taken when it gave up.
fn offset_of(error: &serde_json::Error, text: &[u8]) -> usize {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let lines_before = lines.take(error.line().saturating_sub(1));
    lines_before.map(<[u8]>::len).sum::<usize>() + error.column()
}

/// Visits each event of the list that the buffer starts in. Returns false if the list is truncated.
fn scan_list(
    window: &mut Window<impl Read>,
    damaged: &mut u64,
    mut visit: impl FnMut(&RawEvent) -> Result<()>,
) -> Result<bool> {
    // In the remains of a damaged event, a bracket does not end the list.
    let mut is_lost = false;
    loop {
        match window.skip_to(|byte| byte == b'{' || (byte == b']' && !is_lost))? {
            None => return Ok(false),
            Some(b']') => return Ok(true),
            Some(_) => {}
        }
        let text = window.rest();
        let mut parser = serde_json::Deserializer::from_slice(text).into_iter::<RawEvent>();
        match parser.next().context("an event is missing")? {
            Ok(event) => {
                is_lost &= !event.has_phase();
                visit(&event)?;
                window.used += parser.byte_offset();
            }
            Err(error) => {
                let offset = offset_of(&error, text);
                if offset < text.len() {
                    *damaged += u64::from(!is_lost);
                    is_lost = true;
                    // The byte that was not expected may be the next event's first.
                    window.used += offset.saturating_sub(1).max(1);
                } else if !window.widen()? {
                    return Ok(false);
                }
            }
        }
    }
}

pub fn scan(input: impl Read, visit: impl FnMut(&RawEvent) -> Result<()>) -> Result<Scanned> {
    let mut window = Window { input, buffer: Vec::new(), used: 0 };
    let mut scanned = Scanned::default();
    let list = loop {
        if let Some(found) = LIST_START.find(window.rest()) {
            break found.range();
        }
        ensure!(window.widen()?, "this trace is cut off before its events");
    };
    scanned.outside.extend(&window.rest()[..list.start]);
    window.used = list.end;
    scanned.is_cut_off = !scan_list(&mut window, &mut scanned.damaged, visit)?;
    if !scanned.is_cut_off {
        while window.widen()? {}
        scanned.outside.extend(window.rest());
    }
    Ok(scanned)
}
