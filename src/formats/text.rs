//! How the bytes of a text file become UTF-8.

use std::io::Read;

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// For a script or a lesson. It is meant to be far above any that is written by hand.
pub(super) const LARGEST_TEXT: u64 = 16 << 20;

/// UTF-16 with no byte order mark is binary data to us.
pub(super) const ENCODINGS: &str =
    "If it is text, save it as UTF-8, or as UTF-16 with a byte order mark (BOM)";

/// UTF-16 with a byte order mark is converted. All else passes unchanged, but for UTF-8's mark.
pub(super) fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// A script or a lesson. A comment in another encoding does no harm.
pub fn read_text(input: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    decoded(input).take(LARGEST_TEXT + 1).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        bail!("this is binary data, not a text file; try `gpumem-tui open`. {ENCODINGS}");
    }
    if bytes.len() as u64 > LARGEST_TEXT {
        let most = LARGEST_TEXT >> 20;
        bail!("this is not a text file of at most {most} MiB; try `gpumem-tui open`");
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}
