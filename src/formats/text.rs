//! Decodes text files to UTF-8.

use std::io::Read;

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The size limit for a script or a lesson, far above any written by hand.
pub(super) const MAX_TEXT_SIZE: u64 = 16 << 20;

/// Advice for a file that looks binary, as UTF-16 without a byte order mark does.
pub(super) const ENCODING_ADVICE: &str =
    "If it is text, save it as UTF-8, or as UTF-16 with a byte order mark (BOM)";

/// Converts UTF-16 with a byte order mark to UTF-8, and strips a UTF-8 mark. Anything else passes
/// through unchanged.
pub(super) fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Reads a script or a lesson. Invalid UTF-8 is replaced, so that a comment in another encoding
/// does no harm.
pub fn read_text(input: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    decoded(input).take(MAX_TEXT_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        bail!("this is binary data, not a text file; try `gpumem-tui open`. {ENCODING_ADVICE}");
    }
    if bytes.len() as u64 > MAX_TEXT_SIZE {
        let most = MAX_TEXT_SIZE >> 20;
        bail!("this is not a text file of at most {most} MiB; try `gpumem-tui open`");
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}
