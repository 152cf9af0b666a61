//! Gathers a header or a frame from a source that may not have all of it yet.

use std::io::{self, Read};

pub struct Input<R> {
    source: R,
    held: Vec<u8>,
    offset: u64,
}

impl<R: Read> Input<R> {
    /// `source` stands at `offset` in its file.
    pub fn new(source: R, offset: u64) -> Self {
        Self { source, held: Vec::new(), offset }
    }

    /// Tries to hold at least `length` bytes. Room is taken only for those that come.
    pub fn fill(&mut self, length: usize) -> io::Result<bool> {
        if self.held.len() < length {
            let missing = length - self.held.len();
            (&mut self.source).take(missing as u64).read_to_end(&mut self.held)?;
        }
        Ok(self.held.len() >= length)
    }

    pub fn held(&self) -> &[u8] {
        &self.held
    }

    /// Where the held bytes start in the file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Moves past the first `count` held bytes.
    pub fn pass(&mut self, count: usize) {
        self.held.drain(..count);
        self.offset += count as u64;
    }

    pub fn pass_all(&mut self) {
        self.pass(self.held.len());
    }
}
