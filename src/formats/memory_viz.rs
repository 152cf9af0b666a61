//! The page that `torch.cuda._memory_viz` writes, which holds a snapshot's pickle in base64.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use base64::engine::general_purpose::STANDARD;
use base64::read::DecoderReader;
use regex::Regex;

use super::foreign::Unsupported;
use super::{detect, torch};
use crate::store::{History, Track};

const BUFFER: usize = 1 << 16;
/// PyTorch writes one. The page takes a list, which people fill with the ranks of a job.
const MOST_SNAPSHOTS: usize = 64;
/// For all that is not a snapshot. A browser that saves the page adds what it has drawn.
const MOST_MARKUP: u64 = 256 << 20;
const KEY: &[u8] = b"base64\"";

const OF_A_PROFILE: Unsupported = Unsupported {
    what: "a page from profile_plot, whose segments are made up",
    remedy: "Open the same profile's export_chrome_trace instead",
};

static FILE_LIST: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\blocal_files\s*=\s*\[").expect("the pattern is valid"));

pub fn recognises(start: &str) -> bool {
    start.starts_with('<') && FILE_LIST.is_match(start)
}

/// The text up to the next quote.
struct Quoted<R>(R);

impl<R: BufRead> Read for Quoted<R> {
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

/// Moves into the value of the next `"base64"`. Says whether there is one.
fn find_snapshot(page: &mut impl BufRead) -> Result<bool> {
    let mut markup = page.take(MOST_MARKUP);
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
    let most = MOST_MARKUP >> 20;
    ensure!(markup.limit() > 0, "a page may have at most {most} MiB beside its snapshots");
    Ok(false)
}

/// `profile_plot` spans one segment over all the addresses, and gives its frames no file.
fn is_of_a_profile(track: &Track) -> bool {
    let stacks = track.names.stacks();
    !stacks.is_empty() && stacks.iter().all(|node| track.names.text(node.frame.file) == "none")
}

pub fn read(input: impl Read) -> Result<History> {
    let mut page = BufReader::with_capacity(BUFFER, input);
    let mut history = History::default();
    let mut snapshots = 0;
    while find_snapshot(&mut page)? {
        snapshots += 1;
        ensure!(snapshots <= MOST_SNAPSHOTS, "a page may hold at most {MOST_SNAPSHOTS} snapshots");
        let mut pickle = BufReader::new(DecoderReader::new(Quoted(&mut page), &STANDARD));
        ensure!(detect::is_pickle(pickle.fill_buf()?), "what this page holds is not a pickle");
        history.append(torch::read_snapshot(pickle)?);
    }
    ensure!(snapshots > 0, "this page of memory_viz holds no snapshot");
    if history.tracks.iter().any(is_of_a_profile) {
        bail!(OF_A_PROFILE);
    }
    Ok(history)
}

#[cfg(test)]
pub(super) mod tests {
    use base64::Engine;
    use proptest::prelude::*;

    use super::*;
    use crate::formats::tests::{read, unpacked};
    use crate::testing::seeded;

    const SNAPSHOTS: [&str; 3] =
        ["torch/oom-fraction.pickle", "torch/one-step.pickle", "torch/probe-then-fine.pickle"];

    /// PyTorch pads each pickle with zeros, so that its base64 needs no padding.
    pub fn page_of(pickles: &[Vec<u8>]) -> String {
        let file = |pickle: &Vec<u8>| {
            let padded = [&pickle[..], &vec![0; 3 - pickle.len() % 3]].concat();
            format!(r#"{{"name": "snapshot.pickle", "base64": "{}"}}"#, STANDARD.encode(padded))
        };
        let files = pickles.iter().map(file).collect::<Vec<_>>().join(", ");
        format!(
            "\n<!DOCTYPE html>\n<script type=\"module\">\nconst local_files = [{files}]\n</script>"
        )
    }

    proptest! {
        #![proptest_config(seeded(40))]

        #[test]
        fn a_page_reads_as_its_pickles_do(
            names in prop::collection::vec(prop::sample::select(&SNAPSHOTS[..]), 1..4),
            markup in "[a-z \"<>=\r\n]{0,40}",
        ) {
            let pickles: Vec<_> = names.into_iter().map(unpacked).collect();
            let mut expected = History::default();
            for pickle in &pickles {
                expected.append(read(pickle).unwrap());
            }
            let page = page_of(&pickles).replace("<script", &format!("{markup}<script"));
            prop_assert!(read(page.as_bytes()).unwrap().records().eq(expected.records()));
        }
    }

    #[test]
    fn a_page_without_a_sound_snapshot_says_what_is_wrong() {
        let pickle = unpacked(SNAPSHOTS[1]);
        let page = page_of(std::slice::from_ref(&pickle));
        let mut of_a_profile = pickle.clone();
        let at = memchr::memmem::find(&pickle, b"train.py").unwrap();
        let length = pickle[..at].iter().rposition(|&byte| byte == 0x8c).unwrap() + 1;
        of_a_profile.splice(length..at + "train.py".len(), *b"\x04none");
        for (page, words) in [
            (page[..page.len() / 2].to_owned(), "cut off"),
            (page_of(&[]), "holds no snapshot"),
            (page_of(&[b"some text".to_vec()]), "not a pickle"),
            (page_of(&vec![pickle; MOST_SNAPSHOTS + 1]), "at most 64"),
            (page_of(&[of_a_profile]), "export_chrome_trace"),
        ] {
            let message = format!("{:#}", read(page.as_bytes()).unwrap_err());
            assert!(message.contains(words), "{words}: {message}");
        }
    }
}
