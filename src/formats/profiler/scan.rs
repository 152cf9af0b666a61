//! Parses a profiler trace one event at a time, recovering from damage.
//!
//! The profiler does not use a JSON library, and several releases leave quotes or backslashes in
//! names unescaped. A killed job leaves a truncated file. The valid events are read in both cases.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use regex::bytes::Regex;

use super::raw::RawProfilerEvent;
use crate::pattern::LazyPattern;

const CHUNK: usize = 1 << 20;
/// The size limit for one event, and for the text before or after the event list.
const MAX_PART_SIZE: usize = 16 << 20;

static LIST_START: LazyPattern<Regex> = LazyPattern::new(r#"(?-u)^\s*\[|"traceEvents"\s*:\s*\["#);

/// What remains after a profiler trace's events are visited: its metadata text, and any damage
/// found.
#[derive(Default)]
pub struct ScanSummary {
    /// The text before and after the list of events.
    pub outside: Vec<u8>,
    /// How many stretches could not be parsed.
    pub damaged: u64,
    pub is_cut_off: bool,
}

/// A sliding buffer over the input, holding the bytes that are read but not yet parsed.
struct ScanBuffer<R> {
    input: R,
    buffer: Vec<u8>,
    consumed: usize,
}

impl<R: Read> ScanBuffer<R> {
    fn rest(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// Reads another chunk, and returns whether there was any more input.
    fn read_more(&mut self) -> Result<bool> {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        let before = self.buffer.len();
        let most = MAX_PART_SIZE >> 20;
        ensure!(
            before <= MAX_PART_SIZE,
            "a trace's header, and each of its events, may be at most {most} MiB"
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
                self.consumed += distance;
                return Ok(Some(self.buffer[self.consumed]));
            }
            self.consumed = self.buffer.len();
            if !self.read_more()? {
                return Ok(None);
            }
        }
    }
}

/// Returns how many bytes of `text` the parser had taken when it gave up.
fn offset_of(error: &serde_json::Error, text: &[u8]) -> usize {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let lines_before = lines.take(error.line().saturating_sub(1));
    lines_before.map(<[u8]>::len).sum::<usize>() + error.column()
}

/// Visits each event of the list that the buffer starts in. Returns false if the list is truncated.
fn scan_list(
    input: &mut ScanBuffer<impl Read>,
    damaged: &mut u64,
    mut visit: impl FnMut(&RawProfilerEvent) -> Result<()>,
) -> Result<bool> {
    // In the remains of a damaged event, a bracket does not end the list.
    let mut is_lost = false;
    loop {
        match input.skip_to(|byte| byte == b'{' || (byte == b']' && !is_lost))? {
            None => return Ok(false),
            Some(b']') => return Ok(true),
            Some(_) => {}
        }
        let text = input.rest();
        let mut parser = serde_json::Deserializer::from_slice(text).into_iter::<RawProfilerEvent>();
        match parser.next().context("an event is missing")? {
            Ok(event) => {
                is_lost &= !event.has_phase();
                visit(&event)?;
                input.consumed += parser.byte_offset();
            }
            Err(error) => {
                let offset = offset_of(&error, text);
                if offset < text.len() {
                    *damaged += u64::from(!is_lost);
                    is_lost = true;
                    // The byte that was not expected may be the next event's first.
                    input.consumed += offset.saturating_sub(1).max(1);
                } else if !input.read_more()? {
                    return Ok(false);
                }
            }
        }
    }
}

pub fn scan(
    input: impl Read,
    visit: impl FnMut(&RawProfilerEvent) -> Result<()>,
) -> Result<ScanSummary> {
    let mut input = ScanBuffer { input, buffer: Vec::new(), consumed: 0 };
    let mut scanned = ScanSummary::default();
    let list = loop {
        if let Some(found) = LIST_START.find(input.rest()) {
            break found.range();
        }
        ensure!(input.read_more()?, "this trace is cut off before its events");
    };
    scanned.outside.extend(&input.rest()[..list.start]);
    input.consumed = list.end;
    scanned.is_cut_off = !scan_list(&mut input, &mut scanned.damaged, visit)?;
    if !scanned.is_cut_off {
        while input.read_more()? {}
        scanned.outside.extend(input.rest());
    }
    Ok(scanned)
}
