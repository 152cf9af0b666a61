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
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn past_the_allowance_only_what_packs_like_a_real_file_is_unpacked() {
        let unpack_late = |bytes: &[u8]| {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(bytes).unwrap();
            let packed = encoder.finish().unwrap();
            let mut late = Unpacked { unpacked: ALLOWANCE, ..Unpacked::new(&packed[..]) };
            io::copy(&mut late, &mut io::sink())
        };
        let log: String = (0..20_000).map(|step| format!("step {step} loss 0.5\n")).collect();
        assert_eq!(unpack_late(log.as_bytes()).unwrap(), log.len() as u64);
        assert!(unpack_late(&[b'a'; 1 << 20]).unwrap_err().to_string().contains("zcat"));
    }
}
