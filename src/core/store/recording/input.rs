//! Gathers a header or a frame from a source that may not have all of it yet.

use std::io::{self, Read};

/// A reader that buffers exactly one header or frame (a checksummed batch of records) of a
/// recording, and keeps a partial one until more arrives.
pub struct InputBuffer<R> {
    source: R,
    buffered: Vec<u8>,
    offset: u64,
}

impl<R: Read> InputBuffer<R> {
    /// Wraps a `source` whose next byte is at `offset` in its file.
    pub fn new(source: R, offset: u64) -> Self {
        Self { source, buffered: Vec::new(), offset }
    }

    /// Tries to buffer at least `length` bytes, and returns whether it could. Memory is allocated
    /// only for bytes that arrive, so a false length costs nothing.
    pub fn fill(&mut self, length: usize) -> io::Result<bool> {
        if self.buffered.len() < length {
            let missing = length - self.buffered.len();
            (&mut self.source).take(missing as u64).read_to_end(&mut self.buffered)?;
        }
        Ok(self.buffered.len() >= length)
    }

    pub fn buffered(&self) -> &[u8] {
        &self.buffered
    }

    /// Returns the file offset at which the buffered bytes start.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Discards the first `count` buffered bytes.
    pub fn consume(&mut self, count: usize) {
        self.buffered.drain(..count);
        self.offset += count as u64;
    }

    pub fn consume_all(&mut self) {
        self.consume(self.buffered.len());
    }
}
