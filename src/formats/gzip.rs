//! Decompresses gzip, with protection against decompression bombs.

use std::io::{self, Read, Take};

use flate2::read::MultiGzDecoder;

/// This many bytes are always decompressed, whatever the compression ratio.
const ALLOWANCE: u64 = 1 << 30;
/// The compression ratio allowed beyond `ALLOWANCE`. Logs and traces compress about 20:1, and an
/// endlessly repeated line 300:1 or more.
const MAX_RATIO: u64 = 200;

/// A gzip decoder that fails once the output is implausibly large for its input.
pub struct GzipReader<R> {
    /// `Take` is used only to count the compressed bytes.
    decoder: MultiGzDecoder<Take<R>>,
    decompressed: u64,
}

impl<R: Read> GzipReader<R> {
    pub fn new(packed: R) -> Self {
        Self { decoder: MultiGzDecoder::new(packed.take(u64::MAX)), decompressed: 0 }
    }
}

impl<R: Read> Read for GzipReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.decompressed > ALLOWANCE + packed * MAX_RATIO {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_RATIO} times its size; if that is right, unpack it \
                 first, or pipe it in with zcat"
            )));
        }
        let count = self.decoder.read(buffer)?;
        self.decompressed += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests;
