//! Cuts a log of any length down to the parts that may matter, in bounded memory.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::signs;
use crate::pattern::byte_pattern;

/// A log is kept or dropped in blocks of this size. A block with a sign keeps its neighbours too,
/// for a traceback before and for the work after.
const BLOCK: usize = 1 << 15;
/// So many blocks at each end are always kept.
const BLOCKS_AT_ENDS: usize = 8;
/// Of more than twice this many, the middle goes. A BFC dump has a line for every chunk of memory.
const MOST_BLOCKS: usize = 512;
/// Blocks are searched with this much of the one before, for a sign that straddles the two.
const OVERLAP: usize = 64;
/// Bounds the start-up lines that are kept, in a log that repeats them without end.
const MOST_START_UP: usize = 1 << 16;

/// Lines that name the card or the settings come at start-up, long before the failure.
static START_UP: LazyLock<Regex> = LazyLock::new(|| {
    byte_pattern(concat!(
        "(?-u)MB memory|totalMemory:|Total memory:|Free memory:|using device |ulimit -S?v|",
        "ALLOC_CONF[^ ]{0,2} ?[=:,]|expandable_segments not",
    ))
});

#[derive(Default)]
struct Kept {
    first: Vec<Vec<u8>>,
    last: VecDeque<Vec<u8>>,
    start_up: usize,
    has_overflowed: bool,
}

impl Kept {
    fn keep(&mut self, block: Vec<u8>) {
        if self.first.len() < MOST_BLOCKS {
            return self.first.push(block);
        }
        if self.last.len() == MOST_BLOCKS {
            self.last.pop_front();
            self.has_overflowed = true;
        }
        self.last.push_back(block);
    }

    fn keep_start_up_lines(&mut self, block: &[u8]) {
        if self.start_up >= MOST_START_UP || !START_UP.is_match(block) {
            return;
        }
        let lines = block.split_inclusive(|&byte| byte == b'\n');
        let lines: Vec<_> = lines.filter(|line| START_UP.is_match(line)).collect();
        let lines = [b"\n", &lines.concat()[..], b"\n"].concat();
        self.start_up += lines.len();
        self.keep(lines);
    }
}

/// Lines are joined first, so that it does not matter where they were wrapped.
fn has_sign(before: &[u8], block: &[u8]) -> bool {
    let mut joined = Vec::with_capacity(before.len() + block.len());
    for line in [before, block].into_iter().flat_map(|part| part.split(|&byte| byte == b'\n')) {
        joined.extend_from_slice(line.strip_suffix(b"\r").unwrap_or(line));
    }
    signs::AS_WRITTEN.is_match(&joined)
}

pub struct Abridged {
    pub text: String,
    /// It had so many signs that some in its middle were passed over.
    pub has_overflowed: bool,
}

pub fn abridge(mut input: impl Read) -> io::Result<Abridged> {
    let mut kept = Kept::default();
    // Each with whether it is to be kept. They wait until it is known that they are not the last.
    let mut waiting = VecDeque::<(Vec<u8>, bool)>::new();
    let mut to_keep = BLOCKS_AT_ENDS;
    loop {
        let mut block = Vec::with_capacity(BLOCK);
        if input.by_ref().take(BLOCK as u64).read_to_end(&mut block)? == 0 {
            break;
        }
        let before =
            waiting.back().map_or(&[][..], |(it, _)| &it[it.len().saturating_sub(OVERLAP)..]);
        if has_sign(before, &block) {
            to_keep = to_keep.max(2);
            if let Some((_, is_kept)) = waiting.back_mut() {
                *is_kept = true;
            }
        }
        waiting.push_back((block, to_keep > 0));
        to_keep = to_keep.saturating_sub(1);
        if waiting.len() > BLOCKS_AT_ENDS {
            match waiting.pop_front() {
                Some((block, true)) => kept.keep(block),
                Some((block, false)) => kept.keep_start_up_lines(&block),
                None => {}
            }
        }
    }
    let ends = waiting.into_iter().map(|(block, _)| block);
    let blocks: Vec<_> = kept.first.into_iter().chain(kept.last).chain(ends).collect();
    let text = String::from_utf8_lossy(&blocks.concat()).into_owned();
    Ok(Abridged { text, has_overflowed: kept.has_overflowed })
}
