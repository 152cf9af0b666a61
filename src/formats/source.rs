//! Reads the source files that stack frames refer to.

use std::fs::File;
use std::path::Path;

use super::text::read_text;

/// A recording may come from anyone and name any path, so only code is read.
const SOURCE_EXTENSIONS: [&str; 10] =
    ["py", "pyx", "c", "cc", "cpp", "cu", "cuh", "h", "hpp", "rs"];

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

#[cfg(test)]
mod tests;
