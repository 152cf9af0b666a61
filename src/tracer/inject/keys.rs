//! Computes the keys of stacks, frames and names, and remembers which of them the supervisor has
//! been told about.
//!
//! A key is a hash, so no thread ever waits for a number to be handed out. To forget one costs
//! only a second definition.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A stack keeps this many of its innermost frames, which is enough to reach the program's own
/// lines through a framework's.
pub const DEEPEST_STACK: usize = 128;
/// This is several times the stacks and frames of a large model.
const SLOTS: usize = 1 << 17;
/// A key may take any of this many neighbouring slots, which share a cache line or two.
const WAYS: usize = 4;
/// This is about the keys that one iteration uses, and takes four pages.
const RECENT_SLOTS: usize = 1 << 11;
/// This is the golden ratio as a fraction of 2^64, which spreads bits well.
pub const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

static KNOWN: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
/// The large table is sparse, so each lookup in it would miss the processor's caches.
static RECENT: [AtomicU64; RECENT_SLOTS] = [const { AtomicU64::new(0) }; RECENT_SLOTS];
/// Changing it empties the tables without touching their pages.
static SALT: AtomicU64 = AtomicU64::new(0);

pub fn mix(key: u64, value: u64) -> u64 {
    let product = u128::from(key ^ value ^ GOLDEN_RATIO) * u128::from(GOLDEN_RATIO);
    product as u64 ^ (product >> u64::BITS) as u64
}

/// Adds a word to a running sum. It is cheaper than `mix`, for loops over many words.
pub fn hash_step(sum: u64, word: u64) -> u64 {
    (sum ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(32)
}

fn slots(key: u64) -> (u64, &'static [AtomicU64]) {
    let salted = key ^ SALT.load(Relaxed);
    let first = salted as usize % SLOTS / WAYS * WAYS;
    (salted, &KNOWN[first..first + WAYS])
}

pub fn is_known(key: u64) -> bool {
    let (salted, slots) = slots(key);
    let recent = &RECENT[salted as usize % RECENT_SLOTS];
    if recent.load(Acquire) == salted {
        return true;
    }
    let is_there = slots.iter().any(|slot| slot.load(Acquire) == salted);
    if is_there {
        recent.store(salted, Release);
    }
    is_there
}

pub fn remember(key: u64) {
    let (salted, slots) = slots(key);
    let empty = slots.iter().find(|slot| slot.load(Relaxed) == 0);
    empty.unwrap_or(&slots[(salted >> 32) as usize % WAYS]).store(salted, Release);
}

/// Returns a value that changes whenever all keys are forgotten.
pub fn salt() -> u64 {
    SALT.load(Relaxed)
}

/// Forgets every key, because the reader of a new ring knows none of them.
pub fn forget_all() {
    SALT.store(mix(SALT.load(Relaxed), 1), Relaxed);
}
