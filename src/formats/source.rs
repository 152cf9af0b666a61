//! Reads the source files that stack frames refer to.

mod highlight;
mod locate;
mod variables;

use std::fs::File;
use std::path::Path;

pub use self::highlight::{SourceToken, TokenKind, highlight};
pub use self::locate::{SourceLookup, SourceProof, SourceQuery, search_folders};
pub use self::variables::variables;
use super::script;
use super::text::read_text;

/// A recording may come from anyone and name any path, so only code is read.
const SOURCE_EXTENSIONS: [&str; 13] =
    ["py", "pyx", "c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp", "inl", "tcc", "rs"];

/// Returns a source file's text, or `None` if it is unavailable, as is usual for a run on another
/// machine.
pub fn source_text(path: &Path) -> Option<String> {
    let is_code = SOURCE_EXTENSIONS.contains(&path.extension()?.to_str()?);
    // Opening a UNC path would make Windows authenticate to that host.
    let is_remote = path.to_str()?.chars().take(2).all(|c| c == '/' || c == '\\');
    // Opening a pipe or a device could wait for ever.
    if !is_code || is_remote || !path.is_file() {
        return None;
    }
    read_text(File::open(path).ok()?).ok()
}

/// Splits source text into lines, numbered as Python and compilers number them.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    script::lines(text)
}

/// Returns the count of lines in the high half, and their CRC-32 in the low one. Recordings store
/// it. It ignores how lines end, which a checkout on another system may change.
pub fn checksum(text: &str) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    let mut count = 0;
    for line in lines(text) {
        hasher.update(line.as_bytes());
        hasher.update(b"\n");
        count += 1;
    }
    count << u32::BITS | u64::from(hasher.finalize())
}

#[cfg(test)]
mod tests;
