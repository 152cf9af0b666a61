//! Knows which of the program's own ranges an allocation lies in: a test or a notebook's cell, and
//! within that NVTX ranges and `record_function` blocks.
//!
//! A range can begin before the process has a ring, so its name is kept here and sent on first use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::record::{RANGE_SEPARATOR, op};

use super::definitions::InlineText;
use super::keys::{self, hash_step, mix};
use super::system::try_lock;
use super::writer;

/// Ranges that lie deeper than this are counted, so that pops match, but are not named.
const DEEPEST: usize = 6;
const LONGEST_NAME: usize = 120;
/// Beyond this many started ranges, the oldest is taken never to end.
const MOST_STARTED: usize = 256;
/// The test or the cell has this id among the shared ranges.
pub const OUTERMOST: u64 = 0;

/// A range's name, cut to a length that needs no allocation.
#[derive(Clone, Copy)]
struct RangeName {
    bytes: [u8; LONGEST_NAME],
    length: usize,
}

impl RangeName {
    const EMPTY: Self = Self { bytes: [0; LONGEST_NAME], length: 0 };

    fn of(text: &[u8]) -> Self {
        let mut name = Self { length: text.len().min(LONGEST_NAME), ..Self::EMPTY };
        name.bytes[..name.length].copy_from_slice(&text[..name.length]);
        name
    }

    fn text(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// Returns the key of this range within the one whose key is `outer`. Zero stands for none.
    fn key_within(&self, outer: u64) -> u64 {
        let hash = self.text().iter().fold(1, |sum, &byte| hash_step(sum, byte.into()));
        if self.length == 0 { outer } else { mix(hash, outer) }
    }
}

/// The ranges that one thread has pushed, each with its key.
struct PushedRanges {
    ranges: [(RangeName, u64); DEEPEST],
    depth: usize,
    /// This is the value that `GENERATION` had at the last push.
    generation: u64,
}

impl PushedRanges {
    fn open(&self) -> &[(RangeName, u64)] {
        let is_current = self.generation == GENERATION.load(Relaxed);
        &self.ranges[..if is_current { self.depth.min(DEEPEST) } else { 0 }]
    }

    fn key(&self) -> u64 {
        self.open().last().map_or(0, |&(_, key)| key)
    }
}

thread_local! {
    static PUSHED: RefCell<PushedRanges> = const {
        RefCell::new(PushedRanges { ranges: [(RangeName::EMPTY, 0); DEEPEST], depth: 0, generation: 0 })
    };
}

/// These ranges hold for all threads, by id: `OUTERMOST`, and those from `nvtxRangeStart`.
static SHARED: Mutex<BTreeMap<u64, RangeName>> = Mutex::new(BTreeMap::new());
static SHARED_KEY: AtomicU64 = AtomicU64::new(0);
/// This is the key of the thread that last pushed or popped, or 0 if that has no range of its own.
static LATEST: AtomicU64 = AtomicU64::new(0);
/// Pops are missed while we are detached, so each attachment voids the ranges before it.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Started ranges need not nest, so only the latest of them counts.
fn in_force(all: &BTreeMap<u64, RangeName>) -> impl Iterator<Item = &RangeName> {
    all.get(&OUTERMOST).into_iter().chain(all.range(OUTERMOST + 1..).map(|it| it.1).next_back())
}

fn change_shared(change: impl FnOnce(&mut BTreeMap<u64, RangeName>)) {
    let Some(mut all) = try_lock(&SHARED) else { return };
    change(&mut all);
    SHARED_KEY.store(in_force(&all).fold(0, |key, name| name.key_within(key)), Relaxed);
}

pub fn start(id: u64, name: &[u8]) {
    change_shared(|all| {
        all.insert(id, RangeName::of(name));
        if all.len() > MOST_STARTED {
            all.extract_if(OUTERMOST + 1.., |_, _| true).next();
        }
    });
}

pub fn end(id: u64) {
    change_shared(|all| _ = all.remove(&id));
}

/// A range without a name only keeps pops in step.
pub fn push(name: &[u8]) {
    PUSHED.with_borrow_mut(|pushed| {
        let (name, generation) = (RangeName::of(name), GENERATION.load(Relaxed));
        if std::mem::replace(&mut pushed.generation, generation) != generation {
            pushed.depth = 0;
        }
        let key = name.key_within(pushed.key());
        if let Some(slot) = pushed.ranges.get_mut(pushed.depth) {
            *slot = (name, key);
        }
        pushed.depth += 1;
        publish(pushed);
    });
}

pub fn pop() {
    PUSHED.with_borrow_mut(|pushed| {
        pushed.depth = pushed.depth.saturating_sub(1);
        publish(pushed);
    });
}

fn publish(pushed: &PushedRanges) {
    let is_wanted = pushed.key() != 0 && writer::is_open();
    LATEST.store(if is_wanted { defined_key(pushed) } else { 0 }, Relaxed);
}

#[cold]
fn define(pushed: &PushedRanges, key: u64) {
    let Some(all) = try_lock(&SHARED) else { return };
    let mut path = InlineText::new();
    let names = in_force(&all).chain(pushed.open().iter().map(|(name, _)| name));
    for name in names.filter(|name| name.length > 0) {
        if path.len() > 0 {
            path.push(RANGE_SEPARATOR.as_bytes());
        }
        path.push(name.text());
    }
    path.define(op::NAME, key, 0);
}

fn defined_key(pushed: &PushedRanges) -> u64 {
    let key = match (SHARED_KEY.load(Relaxed), pushed.key()) {
        (0, 0) => return 0,
        (outer, own) => mix(outer.rotate_left(1), own),
    };
    if !keys::is_known(key) {
        define(pushed, key);
    }
    key
}

/// Returns the key of the calling thread's ranges, or 0. `is_helper` marks a thread that works for
/// another, as autograd's does, and so lies in the ranges that the other has open.
pub fn current(is_helper: bool) -> u64 {
    PUSHED.with_borrow(|pushed| match LATEST.load(Relaxed) {
        latest @ 1.. if is_helper && pushed.key() == 0 => latest,
        _ => defined_key(pushed),
    })
}

pub fn forget() {
    GENERATION.fetch_add(1, Relaxed);
    LATEST.store(0, Relaxed);
    change_shared(BTreeMap::clear);
}
