//! Picks out the words that may be addresses of watched blocks, and reports them.
//!
//! The supervisor decides which block an address lies in, so nothing here takes a lock, and a word
//! that passes by chance costs only a record.

use std::hint::select_unpredictable;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::record::{RawCall, op};
use gpumem_protocol::uses::UseKind;

use crate::system::{WORD, read_field};
use crate::{python_stack, writer};

/// A bit stands for 2 MiB of addresses, which is the GPU's page size.
const PAGE_SHIFT: u32 = 21;
/// These bits cover 2 TiB, beyond which addresses share them.
const PAGES: u64 = 1 << 20;
const BITS: u64 = u64::BITS as u64;
/// CUDA's addresses lie above 4 GiB and within the 57 bits of the largest address space.
const ADDRESSES: std::ops::Range<u64> = 1 << 32..1 << 57;

/// This has a bit for each page that has ever held a watched allocation.
static WATCHED: [AtomicU64; (PAGES / BITS) as usize] =
    [const { AtomicU64::new(0) }; (PAGES / BITS) as usize];

fn bit_of(page: u64) -> (&'static AtomicU64, u64) {
    (&WATCHED[(page % PAGES / BITS) as usize], 1 << (page % BITS))
}

pub fn watch(start: u64, size: u64) {
    let pages = start >> PAGE_SHIFT..=start.saturating_add(size) >> PAGE_SHIFT;
    for (word, bit) in pages.take(PAGES as usize).map(bit_of) {
        word.fetch_or(bit, Relaxed);
    }
}

/// Arguments mix numbers and pointers in no pattern, so this avoids a branch on which a word is.
fn is_watched(address: u64) -> bool {
    let is_address = ADDRESSES.contains(&address);
    let (word, bit) = bit_of(select_unpredictable(is_address, address >> PAGE_SHIFT, 0));
    is_address & (word.load(Relaxed) & bit != 0)
}

/// Collects the addresses that one call names, and writes them four to a record.
pub struct AddressReport {
    kind: UseKind,
    waiting: [u64; 4],
    count: usize,
    stack: Option<u64>,
}

impl AddressReport {
    pub fn new(kind: UseKind) -> Self {
        Self { kind, waiting: [0; 4], count: 0, stack: None }
    }

    pub fn has_found_any(&self) -> bool {
        self.count > 0 || self.stack.is_some()
    }

    #[inline]
    pub fn add(&mut self, word: u64) {
        if is_watched(word) {
            self.add_watched(word);
        }
    }

    #[inline(never)]
    fn add_watched(&mut self, word: u64) {
        if !self.waiting.contains(&word) {
            self.waiting[self.count] = word;
            self.count += 1;
            if self.count == self.waiting.len() {
                self.flush();
            }
        }
    }

    /// Tests each whole word, which finds the pointers inside structures too.
    ///
    /// # Safety
    /// `start` must point to `size` readable bytes.
    pub unsafe fn search(&mut self, start: usize, size: usize) {
        for index in 0..size / WORD {
            // SAFETY: the word lies within the bytes that the caller guarantees.
            self.add(unsafe { read_field(start, index * WORD) });
        }
    }

    fn flush(&mut self) {
        let stack = *self.stack.get_or_insert_with(|| python_stack::key().unwrap_or(0));
        let arguments = std::mem::take(&mut self.waiting);
        let function = self.kind as u16;
        writer::report(&RawCall { op: op::USE, function, arguments, stack, ..RawCall::default() });
        self.count = 0;
    }
}

impl Drop for AddressReport {
    fn drop(&mut self) {
        if self.count > 0 {
            self.flush();
        }
    }
}

/// Writes a record whose word, if it has one, need not lie in a watched block.
pub fn report(kind: UseKind, word: u64) {
    let (function, arguments) = (kind as u16, [word, 0, 0, 0]);
    writer::report(&RawCall { op: op::USE, function, arguments, ..RawCall::default() });
}
