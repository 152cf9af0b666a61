//! Writes the records that tell the supervisor which stack, frame or name a key stands for.

use gpumem_protocol::record::Definition;
use gpumem_protocol::ring::LONGEST_RECORD;

use super::{keys, writer};

const TEXT_WORDS: usize = 128;

/// The key is remembered only once its definition is in the ring, so that no call with it can come
/// first. Returns whether it got there.
pub fn define(definition: Definition) -> bool {
    let mut words = [0; LONGEST_RECORD];
    let mut length = 0;
    for (word, &value) in words.iter_mut().zip(definition.head().iter().chain(definition.body)) {
        *word = value;
        length += 1;
    }
    let is_written = writer::push(&words[..length]);
    if is_written {
        keys::remember(definition.key);
    }
    is_written
}

/// A text buffer on the stack, since the heap may be what ran out. What does not fit is left off.
pub struct InlineText {
    bytes: [[u8; 8]; TEXT_WORDS],
    length: usize,
}

impl InlineText {
    pub fn new() -> Self {
        Self { bytes: [[0; 8]; TEXT_WORDS], length: 0 }
    }

    pub fn of(bytes: &[u8]) -> Self {
        let mut text = Self::new();
        text.push(bytes);
        text
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for (place, &byte) in self.bytes.as_flattened_mut()[self.length..].iter_mut().zip(bytes) {
            *place = byte;
            self.length += 1;
        }
    }

    pub fn truncate(&mut self, length: usize) {
        self.bytes.as_flattened_mut()[length..self.length].fill(0);
        self.length = length;
    }

    pub fn define(&self, op: u16, key: u64, number: u64) -> bool {
        let words = self.bytes.map(u64::from_le_bytes);
        define(Definition { op, key, number, body: &words[..self.length.div_ceil(8)] })
    }
}
