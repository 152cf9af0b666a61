//! A traced process reports through this ring buffer in shared memory. Writers never wait: when the
//! ring is full, they count the loss and go on.

#[cfg(not(loom))]
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(loom)]
use loom::sync::atomic::AtomicU64;

use super::attach::AgentRequest;
use super::debug::DebugControl;

/// The words that hold records: 16 MiB, or about a second of the busiest program. The model checker
/// gets a ring that wraps after two records.
pub const CAPACITY: u64 = if cfg!(loom) { 8 } else { 1 << 21 };
/// The header fills one page.
const HEADER_WORDS: usize = 512;
pub const WORDS: usize = HEADER_WORDS + CAPACITY as usize;
/// Writers prefetch this many words ahead, which is eight cache lines.
const PREFETCH_DISTANCE: u64 = 64;
const LENGTH_BITS: u32 = 8;
/// A record has at most this many words, not counting its stamp.
pub const LONGEST_RECORD: usize = (1 << LENGTH_BITS) - 1;
/// Makes stamps unlike the addresses, sizes and text that a word held a lap before.
const STAMP_MASK: u64 = 0xd1b5_4a32_d192_ed00;

// These are indexes of the header's words, each of which has a cache line of its own.
/// This word counts the words that writers have claimed.
const HEAD: usize = 0;
/// This word counts the words that the reader has finished with.
const TAIL: usize = 16;
/// This word counts the records that found the ring full since the reader last asked.
const LOST: usize = 32;
/// This word holds a `HaltAt`.
const HALT: usize = 48;
/// This word becomes 1 once the process has allocated while it could be halted.
const ALLOCATES: usize = 96;
/// This word holds an `AgentRequest`.
const REQUEST: usize = 112;
/// The debugger's words begin here. The first shares its cache line with `HALT`, which every
/// allocation reads anyway.
const DEBUG: usize = HALT + 1;

/// At which allocation a trial run of `fit` should next pause itself with SIGSTOP, to be examined
/// and then resumed or killed. `Halted` means that it has paused.
#[derive(Clone, Copy, PartialEq)]
pub enum HaltAt {
    Never,
    /// The run stops at the first allocation of a backward pass.
    Backward,
    /// The run stops at any allocation of its loop.
    Allocation,
    /// The run has stopped, and waits for SIGCONT.
    Halted,
}

/// Returns the word that precedes a record. It is written last, and so tells that the record is
/// finished.
fn stamp(position: u64, length: usize) -> u64 {
    (position << LENGTH_BITS | length as u64) ^ STAMP_MASK
}

/// `head` is read first, so other writers and then the reader may have passed it before `tail` is
/// read. The difference is then negative, and the ring is not called full: the writer's exchange
/// fails on the stale head, and it tries again with a fresh one.
pub fn has_room(head: u64, tail: u64, words: u64) -> bool {
    let unread = head.wrapping_sub(tail) as i64;
    unread <= (CAPACITY - words) as i64
}

/// A lock-free ring buffer of words, with many writers and one reader. A traced program can
/// overwrite the words by mistake, so the arithmetic wraps and no loop trusts them for its end.
#[derive(Clone, Copy)]
pub struct Ring<'a>(&'a [AtomicU64; WORDS]);

impl<'a> Ring<'a> {
    pub fn new(words: &'a [AtomicU64]) -> Option<Self> {
        words.try_into().ok().map(Self)
    }

    #[inline]
    fn word(self, position: u64, offset: u64) -> &'a AtomicU64 {
        &self.0[HEADER_WORDS + (position.wrapping_add(offset) % CAPACITY) as usize]
    }

    /// Claims that many words for the caller alone and returns their position, unless the ring is
    /// full.
    fn claim(self, words: u64) -> Option<u64> {
        let advance = |head: u64| {
            has_room(head, self.0[TAIL].load(Acquire), words).then_some(head.wrapping_add(words))
        };
        // Acquire keeps the head from being read after the tail, which `has_room` relies on.
        self.0[HEAD].fetch_update(Acquire, Acquire, advance).ok()
    }

    /// Returns whether there was room.
    pub fn push(self, record: &[u64]) -> bool {
        let record = &record[..record.len().min(LONGEST_RECORD)];
        let Some(position) = self.claim(record.len() as u64 + 1) else {
            self.0[LOST].fetch_add(1, Relaxed);
            return false;
        };
        for (offset, &word) in (1..).zip(record) {
            self.word(position, offset).store(word, Relaxed);
        }
        self.word(position, 0).store(stamp(position, record.len()), Release);
        true
    }

    pub fn halt(self) -> HaltAt {
        let all = [HaltAt::Never, HaltAt::Backward, HaltAt::Allocation, HaltAt::Halted];
        all.get(self.0[HALT].load(Acquire) as usize).copied().unwrap_or(HaltAt::Never)
    }

    /// Changes the halt request only if it still is `from`, and returns whether it was.
    pub fn change_halt(self, from: HaltAt, to: HaltAt) -> bool {
        self.0[HALT].compare_exchange(from as u64, to as u64, Release, Relaxed).is_ok()
    }

    pub fn note_allocation(self) {
        self.0[ALLOCATES].store(1, Relaxed);
    }

    pub fn has_allocated(self) -> bool {
        self.0[ALLOCATES].load(Relaxed) != 0
    }

    /// Replaces any request that the agent has yet to take.
    pub fn ask_agent(self, request: AgentRequest) {
        self.0[REQUEST].store(request as u64, Relaxed);
    }

    pub fn take_request(self) -> AgentRequest {
        let all = [AgentRequest::Nothing, AgentRequest::Scan, AgentRequest::Detach];
        all.get(self.0[REQUEST].swap(0, Relaxed) as usize).copied().unwrap_or(all[0])
    }

    #[inline]
    pub fn debug(self) -> DebugControl<'a> {
        DebugControl(&self.0[DEBUG..ALLOCATES])
    }

    /// Returns whether the reader has taken every record before that position of the head.
    pub fn is_read_up_to(self, head: u64) -> bool {
        self.0[TAIL].load(Relaxed).wrapping_sub(head) as i64 >= 0
    }

    pub fn head(self) -> u64 {
        self.0[HEAD].load(Relaxed)
    }

    pub fn is_drained(self) -> bool {
        self.0[HEAD].load(Relaxed) == self.0[TAIL].load(Relaxed)
    }

    /// Returns a word that writers will reach a few records from now, for prefetching.
    pub fn word_ahead(self) -> &'a AtomicU64 {
        self.word(self.0[HEAD].load(Relaxed), PREFETCH_DISTANCE)
    }

    /// Returns the length of the record at `position`, if a finished one is there.
    #[inline]
    fn finished_at(self, position: u64) -> Option<usize> {
        let found = self.word(position, 0).load(Acquire);
        let length = found as usize & LONGEST_RECORD;
        (found == stamp(position, length)).then_some(length)
    }

    /// Takes the finished records, up to one ringful, and returns how many were lost since the
    /// last time. Once the writer is dead, what it left unfinished is passed over.
    pub fn drain(self, is_dead: bool, mut take: impl FnMut(&[u64])) -> u64 {
        let start = self.0[TAIL].load(Relaxed);
        let unread = self.0[HEAD].load(Relaxed).wrapping_sub(start).min(CAPACITY);
        let mut record = [0; LONGEST_RECORD];
        let mut done = 0;
        let mut unfinished = 0;
        let mut is_skipping = false;
        while done < unread {
            let position = start.wrapping_add(done);
            match self.finished_at(position) {
                Some(length) => {
                    for (offset, word) in (1..).zip(&mut record[..length]) {
                        *word = self.word(position, offset).load(Relaxed);
                    }
                    take(&record[..length]);
                    done += length as u64 + 1;
                    is_skipping = false;
                }
                None if is_dead => {
                    unfinished += u64::from(!is_skipping);
                    done += 1;
                    is_skipping = true;
                }
                None => break,
            }
        }
        self.0[TAIL].store(start.wrapping_add(done), Release);
        self.0[LOST].swap(0, Relaxed).saturating_add(unfinished)
    }
}

#[cfg(all(test, loom))]
mod tests;
