//! Opens and creates the files that the command line names. A failure is reported as bad input.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use clap_lex::OsStrExt;
use gpumem_core::model::Bytes;
use gpumem_core::store::recording::{Detail, EventBudget};
use gpumem_core::store::{History, Track};
use gpumem_driver::observe::HostMonitor;
use gpumem_driver::observe::process::rank_from;
pub use gpumem_formats::job::name;
use gpumem_formats::script::{self, ScriptLine, ScriptScope};
use gpumem_formats::{self as formats, FileContents, LoadProgress, Recorder, job};
use gpumem_sandbox::interpreter::check_profiles;

use super::errors::bad_input;

/// A load that ends sooner than this shows no progress.
const REPORT_EVERY: Duration = Duration::from_millis(400);
pub const ERASE_LINE: &str = "\r\x1b[K";

fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    if path.is_dir() {
        return Err(bad_input(format!("{} is a folder", name(path))));
    }
    Ok(Box::new(File::open(path).map_err(|error| bad_input(format!("{}: {error}", name(path))))?))
}

/// Reads a script or a lesson. `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    formats::read_text(open(path)?).map_err(|error| bad_input(format!("{}: {error}", name(path))))
}

pub fn parse_script(path: &Path, text: &str) -> Result<Vec<ScriptLine>> {
    let lines = script::parse_script(text, &mut ScriptScope::default())
        .and_then(|lines| check_profiles(&lines).map(|()| lines));
    lines
        .map(|lines| script::with_implied(lines, false))
        .map_err(|mistake| bad_input(format!("{}:{mistake}", name(path))))
}

/// The contents of an input file: a memory history, or a parsed script.
pub enum InputFile {
    History(History),
    Script(Vec<ScriptLine>),
}

/// Loads the files together, each as its own tracks.
fn load(paths: &[PathBuf], budget: EventBudget, progress: &LoadProgress) -> Result<InputFile> {
    match job::load_all(paths, budget, progress).map_err(|error| bad_input(format!("{error:#}")))? {
        FileContents::Text(text) => parse_script(&paths[0], &text).map(InputFile::Script),
        FileContents::History(history) => Ok(InputFile::History(history)),
    }
}

/// Returns the files' total size, or `None` if any is not a regular file.
fn total_size(paths: &[PathBuf]) -> Option<Bytes> {
    let size = |path: &PathBuf| Some(path.metadata().ok().filter(Metadata::is_file)?.len());
    paths.iter().map(size).sum::<Option<_>>().map(Bytes)
}

/// Loads the files while another thread calls `report` every `period`, with the bytes read so far
/// and the total size.
pub fn load_reporting(
    paths: &[PathBuf],
    budget: EventBudget,
    progress: &LoadProgress,
    period: Duration,
    mut report: impl FnMut(Bytes, Option<Bytes>) + Send,
) -> Result<InputFile> {
    let total = total_size(paths);
    std::thread::scope(|scope| {
        // The reports end when this closure returns, and drops the sender.
        let (_done, waiting) = mpsc::channel::<()>();
        scope.spawn(move || {
            while waiting.recv_timeout(period) == Err(mpsc::RecvTimeoutError::Timeout) {
                report(Bytes(progress.bytes_read()), total);
            }
        });
        load(paths, budget, progress)
    })
}

/// Loads the files, showing a progress line if standard error is a terminal.
pub fn load_with_progress(paths: &[PathBuf], budget: EventBudget) -> Result<InputFile> {
    let progress = LoadProgress::default();
    let is_from_files = paths.iter().all(|path| path.is_file() || job::is_dir_or_glob(path));
    if !is_from_files || !io::stderr().is_terminal() {
        return load(paths, budget, &progress);
    }
    let mut has_reported = false;
    let loaded = load_reporting(paths, budget, &progress, REPORT_EVERY, |read, total| {
        has_reported = true;
        let of = total.map(|total| format!(" of {}", total.max(read))).unwrap_or_default();
        let _ = write!(io::stderr(), "{ERASE_LINE}reading: {read}{of}; Ctrl-C cancels");
    });
    if has_reported {
        let _ = write!(io::stderr(), "{ERASE_LINE}");
    }
    loaded
}

/// Reloads a partly loaded track from its recording, with all its events.
pub fn read_whole(track: &mut Track) -> Result<()> {
    let Some(stored_at) = track.stored_at.clone() else { return Ok(()) };
    let mut whole = formats::read_again(
        &stored_at,
        EventBudget::WHOLE,
        Detail::Around(&[]),
        &LoadProgress::default(),
    )
    .map_err(bad_input)?;
    whole.info = track.info.clone();
    *track = whole;
    Ok(())
}

/// Creates an output file. An existing one is overwritten only with `force`.
pub fn create(path: &Path, force: bool) -> Result<File> {
    formats::create(path, force).map_err(bad_input)
}

pub fn create_or_stdout(path: Option<&Path>, force: bool) -> Result<Box<dyn Write>> {
    Ok(match path.filter(|&path| path != "-") {
        Some(path) => Box::new(create(path, force)?),
        None => Box::new(io::stdout()),
    })
}

/// Replaces each `placeholder` in a command-line argument, which need not be UTF-8.
pub fn fill_in(argument: &OsStr, placeholder: &str, value: &str) -> OsString {
    argument.split(placeholder).collect::<Vec<_>>().join(value.as_ref())
}

/// Returns the `--record` path with its placeholders filled in.
fn record_path(pattern: &Path) -> PathBuf {
    let rank = rank_from(|name| std::env::var(name).ok()).unwrap_or(0);
    let values = [HostMonitor::name(), rank.to_string(), std::process::id().to_string()];
    let mut filled = pattern.as_os_str().to_owned();
    for (placeholder, value) in job::PLACEHOLDERS.into_iter().zip(values) {
        filled = fill_in(&filled, placeholder, &value);
    }
    filled.into()
}

/// Starts the recording that `--record` and `--record-limit` ask for, if any.
pub fn recorder(pattern: Option<&Path>, limit: Option<Bytes>, force: bool) -> Result<Recorder> {
    let Some(path) = pattern.map(record_path) else {
        return match limit {
            Some(_) => Err(bad_input("--record-limit needs --record")),
            None => Ok(Recorder::default()),
        };
    };
    if limit.is_some() && path.exists() && !path.is_file() {
        let problem = "--record-limit needs a plain file, which can be rewritten";
        return Err(bad_input(format!("{}: {problem}", path.display())));
    }
    Recorder::new(create(&path, force)?, path, limit)
}
