//! Reduces a log of any length to the parts that may describe an OOM, in bounded memory.

use std::collections::VecDeque;
use std::io::{self, Read};

use regex::bytes::Regex;

use super::keywords;
use crate::pattern::LazyPattern;

/// A log is kept or dropped in blocks of this many bytes. A block with an OOM keyword also keeps
/// its neighbours, for the traceback before it and the progress after it.
const BLOCK: usize = 1 << 15;
/// This many blocks are always kept at each end of the log.
const BLOCKS_AT_ENDS: usize = 8;
/// If more than twice this many blocks are kept, the middle ones are dropped. The limit is generous
/// because a BFC dump has a line for every chunk.
const MAX_BLOCKS: usize = 512;
/// Each search includes this many bytes of the previous block, to find a keyword that straddles the
/// boundary.
const OVERLAP: usize = 64;
/// Bounds the start-up lines that are kept, in a log that repeats them without end.
const MAX_START_UP: usize = 1 << 16;

/// Matches lines that name the GPU or the allocator settings. They come at start-up, long before
/// the OOM.
static START_UP: LazyPattern<Regex> = LazyPattern::new(concat!(
    "(?-u)MB memory|totalMemory:|Total memory:|Free memory:|using device |ulimit -S?v|",
    "ALLOC_CONF[^ ]{0,2} ?[=:,]|expandable_segments not",
));

/// The fixed-size chunks of a log that are selected for parsing so far: at most `MAX_BLOCKS` from
/// the start, and as many from the end.
#[derive(Default)]
struct KeptBlocks {
    first: Vec<Vec<u8>>,
    last: VecDeque<Vec<u8>>,
    /// The bytes of start-up lines kept so far.
    start_up: usize,
    has_overflowed: bool,
}

impl KeptBlocks {
    fn keep(&mut self, block: Vec<u8>) {
        if self.first.len() < MAX_BLOCKS {
            return self.first.push(block);
        }
        if self.last.len() == MAX_BLOCKS {
            self.last.pop_front();
            self.has_overflowed = true;
        }
        self.last.push_back(block);
    }

    fn keep_start_up_lines(&mut self, block: &[u8]) {
        if self.start_up >= MAX_START_UP || !START_UP.is_match(block) {
            return;
        }
        let lines = block.split_inclusive(|&byte| byte == b'\n');
        let lines: Vec<_> = lines.filter(|line| START_UP.is_match(line)).collect();
        let lines = [b"\n", &lines.concat()[..], b"\n"].concat();
        self.start_up += lines.len();
        self.keep(lines);
    }
}

/// Whether a block contains an OOM keyword. Lines are joined first, so that wrapping does not
/// matter.
fn has_keyword(before: &[u8], block: &[u8]) -> bool {
    let mut joined = Vec::with_capacity(before.len() + block.len());
    for line in [before, block].into_iter().flat_map(|part| part.split(|&byte| byte == b'\n')) {
        joined.extend_from_slice(line.strip_suffix(b"\r").unwrap_or(line));
    }
    keywords::IN_RAW_TEXT.is_match(&joined)
}

/// The parts of a log that were kept for parsing.
pub struct AbridgedLog {
    pub text: String,
    /// Whether there were so many keyword matches that some in the middle were dropped.
    pub has_overflowed: bool,
}

pub fn abridge(mut input: impl Read) -> io::Result<AbridgedLog> {
    let mut kept = KeptBlocks::default();
    // Blocks wait here, each with its keep flag, until they are known not to be among the last of
    // the log.
    let mut waiting = VecDeque::<(Vec<u8>, bool)>::new();
    let mut to_keep = BLOCKS_AT_ENDS;
    loop {
        let mut block = Vec::with_capacity(BLOCK);
        if input.by_ref().take(BLOCK as u64).read_to_end(&mut block)? == 0 {
            break;
        }
        let before =
            waiting.back().map_or(&[][..], |(it, _)| &it[it.len().saturating_sub(OVERLAP)..]);
        if has_keyword(before, &block) {
            to_keep = to_keep.max(2);
            if let Some((_, is_kept)) = waiting.back_mut() {
                *is_kept = true;
            }
        }
        waiting.push_back((block, to_keep > 0));
        to_keep = to_keep.saturating_sub(1);
        if waiting.len() > BLOCKS_AT_ENDS
            && let Some((block, is_kept)) = waiting.pop_front()
        {
            if is_kept { kept.keep(block) } else { kept.keep_start_up_lines(&block) }
        }
    }
    let ends = waiting.into_iter().map(|(block, _)| block);
    let blocks: Vec<_> = kept.first.into_iter().chain(kept.last).chain(ends).collect();
    let text = String::from_utf8_lossy(&blocks.concat()).into_owned();
    Ok(AbridgedLog { text, has_overflowed: kept.has_overflowed })
}
