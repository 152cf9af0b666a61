//! Decompresses a file, detects its format and passes it to the right reader.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpumem_core::store::recording::{self, EventBudget, StoredAt};
use gpumem_core::store::{History, Track};

use super::progress::LoadProgress;
use super::text::{self, ENCODING_ADVICE, MAX_TEXT_SIZE};
use super::{detect, gzip, jax_profile, logs, memory_viz, profiler, torch, unsupported, xla_dump};

/// How many leading bytes are used to detect the format.
const HEAD: u64 = 1 << 16;
/// The size limit for an XLA dump, which is read into memory whole.
const MAX_DUMP_SIZE: u64 = 256 << 20;
/// The limit on skipped zero bytes, so that reading /dev/zero terminates.
const MAX_LEADING_ZEROS: u64 = 1 << 30;
/// A prefix that marks a sparse file's hole: no supported format starts with this many zeros.
const HOLE: &[u8] = &[0; 8];
const HOLE_BUFFER: usize = 1 << 20;

/// What a loaded file contained: a memory history, or the text of a script.
pub enum FileContents {
    History(History),
    /// Text that `is_ours` claimed: a script or a lesson.
    Text(String),
}

/// A file's bytes, possibly behind a decompressor or a text decoder.
type InputStream<'a> = Box<dyn Read + 'a>;

/// Returns the first bytes, and a stream that still starts from the beginning.
fn peek(mut input: InputStream) -> io::Result<(Vec<u8>, InputStream)> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

/// Skips leading zeros. A log that was truncated by rotation while its writer had it open starts
/// with them.
fn skip_zeros(input: InputStream) -> io::Result<InputStream> {
    let mut input = BufReader::with_capacity(HOLE_BUFFER, input);
    let mut skipped = 0;
    loop {
        let zeros = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count();
        if zeros == 0 || skipped >= MAX_LEADING_ZEROS {
            return Ok(Box::new(input));
        }
        input.consume(zeros);
        skipped += zeros as u64;
    }
}

fn read_limited(input: InputStream, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most, "a file of this kind may be at most {} MiB", most >> 20);
    Ok(bytes)
}

fn read_text_limited(input: InputStream, most: u64) -> Result<String> {
    Ok(String::from_utf8_lossy(&read_limited(input, most)?).into())
}

/// Loads a file by path. A recording with more events than `budget` is read in place; anything else
/// goes through `load`.
pub fn load_file(
    path: &Path,
    budget: EventBudget,
    progress: &LoadProgress,
    is_ours: impl Fn(&str) -> bool,
) -> Result<FileContents> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        if let Some(mut history) = recording::read_in_place(progress.count(&file), budget)? {
            for (number, track) in (0..).zip(&mut history.tracks) {
                let stored_at = || StoredAt { path: path.into(), track: number };
                track.stored_at = (track.evicted() > 0).then(stored_at);
            }
            return Ok(FileContents::History(history));
        }
        file.rewind()?;
    }
    load(file, progress, is_ours)
}

/// Detects a stream's format and reads it. `is_ours` recognises a script or lesson from its first
/// text. An unsupported format gives an error that downcasts to `UnsupportedFormat`.
pub fn load<'a>(
    input: impl Read + 'a,
    progress: &LoadProgress,
    is_ours: impl Fn(&str) -> bool,
) -> Result<FileContents> {
    let (mut head, mut input) = peek(Box::new(progress.count(input)))?;
    if detect::is_gzip(&head) {
        let unpacked = gzip::GzipReader::new(input);
        (head, input) = peek(Box::new(unpacked)).context("the gzip data is damaged or cut off")?;
    }
    if head.starts_with(HOLE) {
        (head, input) = peek(skip_zeros(input)?)?;
    }
    if head.starts_with(recording::MAGIC) {
        return recording::read(input).map(FileContents::History);
    }
    if let Some(kind) = unsupported::by_signature(&head) {
        bail!(kind);
    }
    if detect::is_pickle(&head) {
        return torch::read_snapshot(input).map(FileContents::History);
    }
    let (head, input) = peek(Box::new(text::decoded(input)))?;
    if let Some(kind) = unsupported::by_magic(&head) {
        bail!(kind);
    }
    if detect::is_binary(&head) {
        return load_binary(&head, input).map(FileContents::History);
    }
    load_text(&head, input, is_ours)
}

fn load_binary(head: &[u8], input: InputStream) -> Result<History> {
    if !detect::may_be_pprof(head) {
        bail!(unsupported::UNKNOWN_BINARY);
    }
    // Text can begin with the same byte as a pprof profile: a newline, or the 2 of a date.
    let bytes = read_limited(input, jax_profile::MAX_FILE_SIZE);
    bytes.and_then(|bytes| jax_profile::read(&bytes)).map_err(|error| {
        anyhow!("this is binary data, and not a valid JAX profile ({error:#}). {ENCODING_ADVICE}")
    })
}

fn load_text(
    head: &[u8],
    input: InputStream,
    is_ours: impl Fn(&str) -> bool,
) -> Result<FileContents> {
    let start = String::from_utf8_lossy(head);
    let start = start.trim_start();
    let history = match start {
        "" if (head.len() as u64) < HEAD => bail!(unsupported::EMPTY),
        _ if xla_dump::recognises(start) => {
            xla_dump::read(&read_text_limited(input, MAX_DUMP_SIZE)?)?
        }
        _ if memory_viz::recognises(start) => memory_viz::read(input)?,
        _ if let Some(kind) = unsupported::never_a_log(start) => bail!(kind),
        _ if profiler::recognises(start) => profiler::read(input)?,
        _ if is_ours(start) => {
            return read_text_limited(input, MAX_TEXT_SIZE).map(FileContents::Text);
        }
        _ => load_log(start, input)?,
    };
    Ok(FileContents::History(history))
}

fn load_log(start: &str, input: InputStream) -> Result<History> {
    let history = logs::read(input)?;
    if !history.tracks.iter().any(Track::has_ooms)
        && let Some(kind) = unsupported::if_no_oom(start)
    {
        bail!(kind);
    }
    Ok(history)
}
