//! Opening input files. Those that are written have their modules in files/.

mod create;
mod recorder;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
pub use create::{create, create_or_stdout};
use gpumem_core::model::Bytes;
use gpumem_core::store::recording::{Budget, StoredAt};
use gpumem_core::store::{History, Track};
pub use gpumem_formats::job::name;
use gpumem_formats::script::{self, Line, Scope};
use gpumem_formats::{self as formats, Loaded, Progress, job};
use gpumem_sandbox::lab::check_profiles;
pub use recorder::Recorder;

use super::args::Options;
use super::{bad_input, target};

/// A load that ends sooner than this shows no progress.
const REPORT_EVERY: Duration = Duration::from_millis(400);
pub const ERASE_LINE: &str = "\r\x1b[K";

pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    if path.is_dir() {
        return Err(bad_input(format!("{} is a folder", name(path))));
    }
    Ok(Box::new(File::open(path).map_err(|error| bad_input(format!("{}: {error}", name(path))))?))
}

/// A script or a lesson.
pub fn read_text(path: &Path) -> Result<String> {
    formats::read_text(open(path)?).map_err(|error| bad_input(format!("{}: {error}", name(path))))
}

pub fn parse_script(path: &Path, text: &str) -> Result<Vec<Line>> {
    let lines = script::parse_script(text, &mut Scope::default())
        .and_then(|lines| check_profiles(&lines).map(|()| lines));
    lines
        .map(|lines| script::with_implied(lines, false))
        .map_err(|mistake| bad_input(format!("{}:{mistake}", name(path))))
}

pub enum Input {
    History(History),
    Script(Vec<Line>),
}

/// How much of a long recording the screen and a report hold.
pub fn usual_budget(options: &Options) -> Budget {
    if options.whole { Budget::WHOLE } else { Budget::USUAL }
}

/// Several files open together, each with its own tracks.
pub fn load(paths: &[PathBuf], budget: Budget, progress: &Progress) -> Result<Input> {
    match job::load_all(paths, budget, progress).map_err(|error| bad_input(format!("{error:#}")))? {
        Loaded::Text(text) => parse_script(&paths[0], &text).map(Input::Script),
        Loaded::History(history) => Ok(Input::History(history)),
    }
}

/// Unknown if any of them is not a plain file.
pub fn total_size(paths: &[PathBuf]) -> Option<Bytes> {
    let size = |path: &PathBuf| {
        let metadata = path.metadata().ok()?;
        metadata.is_file().then_some(Bytes(metadata.len()))
    };
    paths.iter().map(size).sum()
}

pub fn load_with_progress(paths: &[PathBuf], budget: Budget) -> Result<Input> {
    let progress = Progress::default();
    let is_from_files = paths.iter().all(|path| path.is_file() || job::is_collective(path));
    if !is_from_files || !io::stderr().is_terminal() {
        return load(paths, budget, &progress);
    }
    let total = total_size(paths);
    let (done, waiting) = mpsc::channel();
    let watched = progress.clone();
    let reporter = std::thread::spawn(move || report_progress(&watched, total, &waiting));
    let loaded = load(paths, budget, &progress);
    drop(done);
    let _ = reporter.join();
    loaded
}

/// Keeps a line on standard error up to date, until the other end of `waiting` is dropped.
fn report_progress(progress: &Progress, total: Option<Bytes>, waiting: &mpsc::Receiver<()>) {
    let mut has_reported = false;
    while waiting.recv_timeout(REPORT_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
        has_reported = true;
        let read = Bytes(progress.bytes_read());
        let of = total.map(|total| format!(" of {}", total.max(read))).unwrap_or_default();
        let _ = write!(io::stderr(), "{ERASE_LINE}reading: {read}{of}; Ctrl-C cancels");
    }
    if has_reported {
        let _ = write!(io::stderr(), "{ERASE_LINE}");
    }
}

/// With every event, for work that needs them all.
pub fn history(paths: &[PathBuf], options: &Options) -> Result<History> {
    history_within(Budget::WHOLE, paths, options)
}

/// A long recording is read in place, and mostly in outline.
pub fn history_in_brief(paths: &[PathBuf], options: &Options) -> Result<History> {
    history_within(usual_budget(options), paths, options)
}

/// Gives one track of a history in brief all its events.
pub fn read_whole(track: &mut Track) -> Result<()> {
    let Some(stored_at) = track.stored_at.clone() else { return Ok(()) };
    let mut whole = read_again(&stored_at, Budget::WHOLE, &[], &Progress::default())?;
    whole.info = track.info.clone();
    *track = whole;
    Ok(())
}

/// See `StoredAt::read`.
pub fn read_again(
    stored_at: &StoredAt,
    budget: Budget,
    numbers: &[u64],
    progress: &Progress,
) -> Result<Track> {
    let track = File::open(&stored_at.path)
        .and_then(|file| stored_at.read(progress.count(file), budget, numbers));
    let problem = match track {
        Ok(Some(track)) => return Ok(track),
        Ok(None) => "it is damaged there, or has been replaced; --whole reads past damage".into(),
        Err(error) => error.to_string(),
    };
    Err(bad_input(format!("{}: {problem}", name(&stored_at.path))))
}

/// A script is played on the simulator to get one, unless --gpu is given.
fn history_within(budget: Budget, paths: &[PathBuf], options: &Options) -> Result<History> {
    let lines = match load_with_progress(paths, budget)? {
        Input::History(history) => return Ok(history),
        Input::Script(lines) => lines,
    };
    let on = if options.gpu.is_some() {
        target::resolve(options)?.0
    } else {
        target::simulator(options.sim.as_deref().unwrap_or(target::DEFAULT_PROFILE))?
    };
    let mut session = target::start(on, options, Default::default())?;
    for line in &lines {
        session.run(line, options.yes)?;
    }
    Ok(session.history().clone())
}
