//! Reads the HTML page that `torch.cuda._memory_viz` writes, which embeds a snapshot pickle in
//! base64.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, bail, ensure};
use base64::engine::general_purpose::STANDARD;
use base64::read::DecoderReader;
use gpumem_core::store::{History, Track};

use super::unsupported::UnsupportedFormat;
use super::{detect, torch};
use crate::pattern::LazyPattern;

const BUFFER: usize = 1 << 16;
/// PyTorch embeds one snapshot, but the page accepts a list, which users fill with the ranks of a
/// job.
const MAX_SNAPSHOTS: usize = 64;
/// The limit on the bytes outside the snapshots. A page saved from a browser also contains what was
/// drawn.
const MAX_MARKUP: u64 = 256 << 20;
const KEY: &[u8] = b"base64\"";

const PROFILE_PLOT: UnsupportedFormat = UnsupportedFormat {
    what: "a page from profile_plot, whose segments are made up",
    remedy: "Open the same profile's export_chrome_trace instead",
};

static FILE_LIST: LazyPattern = LazyPattern::new(r"\blocal_files\s*=\s*\[");

pub fn recognises(start: &str) -> bool {
    start.starts_with('<') && FILE_LIST.is_match(start)
}

/// A reader that ends at the next double quote.
struct UntilQuote<R>(R);

impl<R: BufRead> Read for UntilQuote<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let available = self.0.fill_buf()?;
        if available.is_empty() {
            return Err(io::Error::other("the page is cut off inside its snapshot"));
        }
        let mut text = &available[..available.len().min(buffer.len())];
        text = &text[..memchr::memchr(b'"', text).unwrap_or(text.len())];
        let count = text.read(buffer)?;
        self.0.consume(count);
        Ok(count)
    }
}

/// Advances into the string value of the next `"base64"` key, and returns whether there is one.
fn find_snapshot(page: &mut impl BufRead) -> Result<bool> {
    let mut markup = page.take(MAX_MARKUP);
    while markup.skip_until(b'"')? > 0 {
        let mut matched = 0;
        while matched < KEY.len() && markup.fill_buf()?.first() == Some(&KEY[matched]) {
            markup.consume(1);
            matched += 1;
        }
        if matched == KEY.len() {
            markup.skip_until(b'"')?;
            return Ok(true);
        }
    }
    let most = MAX_MARKUP >> 20;
    ensure!(markup.limit() > 0, "a page may have at most {most} MiB beside its snapshots");
    Ok(false)
}

/// Whether the track came from `profile_plot`, which invents one segment covering all addresses and
/// gives its frames no file.
fn is_from_profile_plot(track: &Track) -> bool {
    let stacks = track.names.stacks();
    !stacks.is_empty() && stacks.iter().all(|node| track.names.text(node.frame.file) == "none")
}

pub fn read(input: impl Read) -> Result<History> {
    let mut page = BufReader::with_capacity(BUFFER, input);
    let mut history = History::default();
    let mut snapshots = 0;
    while find_snapshot(&mut page)? {
        snapshots += 1;
        ensure!(snapshots <= MAX_SNAPSHOTS, "a page may hold at most {MAX_SNAPSHOTS} snapshots");
        let mut pickle = BufReader::new(DecoderReader::new(UntilQuote(&mut page), &STANDARD));
        ensure!(detect::is_pickle(pickle.fill_buf()?), "what this page holds is not a pickle");
        history.append(torch::read_snapshot(pickle)?);
    }
    ensure!(snapshots > 0, "this page of memory_viz holds no snapshot");
    if history.tracks.iter().any(is_from_profile_plot) {
        bail!(PROFILE_PLOT);
    }
    Ok(history)
}

#[cfg(test)]
pub(super) mod tests;
