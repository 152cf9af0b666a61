//! Feeds a pickle to the unpickler in chunks, which may end in the middle of an instruction.

use std::ops::ControlFlow::{Break, Continue};

use anyhow::Result;

use super::limits::try_grow;
use super::{Condenser, PickleValue, Unpickler};

impl<C: Condenser> Unpickler<C> {
    /// Processes the next chunk. Returns the pickle's top-level value once it is complete.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<Option<PickleValue>> {
        let mut unread = std::mem::take(&mut self.unread);
        // Only as much is copied as it takes to finish an instruction that was cut in two.
        while !unread.is_empty() && !bytes.is_empty() {
            let (more, rest) = bytes.split_at(bytes.len().min(unread.len()));
            try_grow(&mut unread, more.len())?;
            unread.extend_from_slice(more);
            let left = match self.run(&unread)? {
                Break(top) => return Ok(Some(top)),
                Continue(left) => left.len(),
            };
            if left <= more.len() {
                bytes = &bytes[more.len() - left..];
                unread.clear();
            } else {
                bytes = rest;
            }
        }
        match self.run(bytes)? {
            Break(top) => return Ok(Some(top)),
            Continue(left) => unread.extend_from_slice(left),
        }
        self.unread = unread;
        Ok(None)
    }
}
