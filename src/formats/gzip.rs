//! Unpacks gzip, and stops a small file that unpacks without end.

use std::io::{self, Read, Take};

use flate2::read::MultiGzDecoder;

/// So much is unpacked whatever it came from.
const ALLOWANCE: u64 = 1 << 30;
/// Beyond that, this many bytes for each packed one. Logs and traces pack to about a twentieth, and
/// one line repeated for ever to a three-hundredth or less.
const HIGHEST_RATIO: u64 = 200;

pub struct Unpacked<R> {
    /// `Take` counts the packed bytes.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
}

impl<R: Read> Unpacked<R> {
    pub fn new(packed: R) -> Self {
        Self { decoder: MultiGzDecoder::new(packed.take(u64::MAX)), unpacked: 0 }
    }
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > ALLOWANCE + packed * HIGHEST_RATIO {
            return Err(io::Error::other(format!(
                "it unpacks to over {HIGHEST_RATIO} times its size; if that is right, unpack it \
                 first, or pipe it in with zcat"
            )));
        }
        let count = self.decoder.read(buffer)?;
        self.unpacked += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests;
