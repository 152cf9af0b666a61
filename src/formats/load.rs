//! Unpacks a file, and hands it to the reader for its kind.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

use super::progress::Progress;
use super::text::{self, ENCODINGS};
use super::{detect, jax_profile, logs, torch, xla_dump};
use crate::store::History;
use crate::store::recording::{self, Budget, StoredAt};

/// How much of a file its kind is told by.
const HEAD: u64 = 1 << 16;
/// For the kinds that are held in memory whole.
const LARGEST_WHOLE: u64 = 256 << 20;
/// These two make an endless input end: a gzip bomb, and /dev/zero.
const LARGEST_UNPACKED: u64 = 64 << 30;
const LONGEST_HOLE: u64 = 1 << 30;
/// More zeros than any file that we read starts with.
const HOLE: &[u8] = &[0; 8];
const HOLE_BUFFER: usize = 1 << 20;
const WHAT_WE_READ: &str = "gpumem-tui reads logs, scripts, recordings, PyTorch snapshots \
    (torch.cuda.memory._dump_snapshot), JAX profiles and XLA dumps";

pub enum Loaded {
    History(History),
    /// Text that `is_ours` claimed: a script or a lesson.
    Text(String),
}

type Input<'a> = Box<dyn Read + 'a>;

/// The first bytes, and the whole input again.
fn peek(mut input: Input) -> io::Result<(Vec<u8>, Input)> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

/// A log that was rotated under its writer starts with a hole of zeros.
fn past_zeros(input: Input) -> io::Result<Input> {
    let mut input = BufReader::with_capacity(HOLE_BUFFER, input);
    let mut skipped = 0;
    loop {
        let zeros = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count();
        if zeros == 0 || skipped >= LONGEST_HOLE {
            return Ok(Box::new(input));
        }
        input.consume(zeros);
        skipped += zeros as u64;
    }
}

fn whole(input: Input) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(LARGEST_WHOLE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_WHOLE {
        bail!("a file of this kind may be at most {} MiB", LARGEST_WHOLE >> 20);
    }
    Ok(bytes)
}

/// As `load`, but a recording with more events than the budget is read in place.
pub fn load_file(
    path: &Path,
    budget: Budget,
    progress: &Progress,
    is_ours: impl Fn(&str) -> bool,
) -> Result<Loaded> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        if let Some(mut history) = recording::read_in_place(progress.count(&file), budget)? {
            for (number, track) in (0..).zip(&mut history.tracks) {
                let stored_at = || StoredAt { path: path.into(), track: number };
                track.stored_at = (track.thinned > 0).then(stored_at);
            }
            return Ok(Loaded::History(history));
        }
        file.rewind()?;
    }
    load(file, progress, is_ours)
}

pub fn load<'a>(
    input: impl Read + 'a,
    progress: &Progress,
    is_ours: impl Fn(&str) -> bool,
) -> Result<Loaded> {
    let (mut head, mut input) = peek(Box::new(progress.count(input)))?;
    if detect::is_gzip(&head) {
        let unpacked = flate2::read::MultiGzDecoder::new(input).take(LARGEST_UNPACKED);
        (head, input) = peek(Box::new(unpacked)).context("the gzip data is damaged or cut off")?;
    }
    if head.starts_with(HOLE) {
        (head, input) = peek(past_zeros(input)?)?;
    }
    if head.starts_with(recording::MAGIC) {
        return recording::read(input).map(Loaded::History);
    }
    if detect::is_pickle(&head) {
        return torch::read_snapshot(input).map(Loaded::History);
    }
    if let Some(what) = detect::foreign(&head) {
        bail!("this is {what}. {WHAT_WE_READ}");
    }
    let (head, input) = peek(Box::new(text::decoded(input)))?;
    if detect::is_binary(&head) {
        return load_binary(&head, input).map(Loaded::History);
    }
    load_text(&head, input, is_ours)
}

fn load_binary(head: &[u8], input: Input) -> Result<History> {
    if !detect::may_be_profile(head) {
        bail!("this is binary data of a kind that is not known. {ENCODINGS}. {WHAT_WE_READ}");
    }
    // Text can start as a profile does: with a new line, or with the 2 of a date.
    whole(input).and_then(|bytes| jax_profile::read(&bytes)).map_err(|error| {
        anyhow!("this is binary data, and no sound JAX profile ({error:#}). {ENCODINGS}")
    })
}

fn load_text(head: &[u8], input: Input, is_ours: impl Fn(&str) -> bool) -> Result<Loaded> {
    let start = String::from_utf8_lossy(head);
    Ok(match start.trim_start() {
        "" if (head.len() as u64) < HEAD => bail!("there is nothing in it"),
        start if xla_dump::recognises(start) => {
            Loaded::History(xla_dump::read(&String::from_utf8_lossy(&whole(input)?))?)
        }
        start if is_ours(start) => Loaded::Text(String::from_utf8_lossy(&whole(input)?).into()),
        _ => Loaded::History(logs::read(input)?),
    })
}
