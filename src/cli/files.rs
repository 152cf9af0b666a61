//! Opening input files. Those that are written have their modules in files/.

mod create;
mod recorder;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;

use super::args::Options;
use super::{bad_input, target};
use crate::formats::{self, Loaded, Progress};
use crate::lab::check_profiles;
use crate::model::Bytes;
use crate::script::{self, Line, Scope};
use crate::store::History;

pub use create::{create, create_or_stdout};
pub use recorder::Recorder;

/// A load that ends sooner than this shows no progress.
const REPORT_EVERY: Duration = Duration::from_millis(400);
pub const ERASE_LINE: &str = "\r\x1b[K";

pub fn name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(open_file(path)?))
}

fn open_file(path: &Path) -> Result<File> {
    if path.is_dir() {
        return Err(bad_input(format!(
            "{} is a folder; of an XLA dump, name a file that ends in -buffer-assignment.txt",
            name(path)
        )));
    }
    File::open(path).map_err(|error| bad_input(format!("{}: {error}", name(path))))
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

/// Several files open together, each with its own tracks.
pub fn load(paths: &[PathBuf], progress: &Progress) -> Result<Input> {
    let mut all = History::default();
    for path in paths {
        if formats::is_lesson(path) {
            return Err(bad_input(format!(
                "{0} is a lesson; play it with `gpumem-tui lesson {0}`",
                name(path)
            )));
        }
        let is_ours = |start: &str| formats::is_script(path, start);
        let loaded = if path == "-" {
            formats::load(io::stdin(), progress, is_ours)
        } else {
            formats::load_file(open_file(path)?, progress, is_ours)
        };
        match loaded.map_err(|error| bad_input(format!("{}: {error:#}", name(path))))? {
            Loaded::Text(text) if paths.len() == 1 => {
                return parse_script(path, &text).map(Input::Script);
            }
            Loaded::Text(_) => {
                return Err(bad_input(format!("{}: a script opens alone", name(path))));
            }
            Loaded::History(mut history) => {
                if paths.len() > 1 {
                    label_with_file(&mut history, path);
                }
                all.append(history);
            }
        }
    }
    Ok(Input::History(all))
}

fn label_with_file(history: &mut History, path: &Path) {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    for track in &mut history.tracks {
        let label = &mut track.info.label;
        *label = if label.is_empty() { file.to_string() } else { format!("{file}: {label}") };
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

pub fn load_with_progress(paths: &[PathBuf]) -> Result<Input> {
    let progress = Progress::default();
    let Some(total) = total_size(paths).filter(|_| io::stderr().is_terminal()) else {
        return load(paths, &progress);
    };
    let (done, waiting) = mpsc::channel();
    let watched = progress.clone();
    let reporter = std::thread::spawn(move || report_progress(&watched, total, &waiting));
    let loaded = load(paths, &progress);
    drop(done);
    let _ = reporter.join();
    loaded
}

/// Keeps a line on standard error up to date, until the other end of `waiting` is dropped.
fn report_progress(progress: &Progress, total: Bytes, waiting: &mpsc::Receiver<()>) {
    let mut has_reported = false;
    while waiting.recv_timeout(REPORT_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
        has_reported = true;
        let read = Bytes(progress.bytes_read());
        let _ = write!(io::stderr(), "{ERASE_LINE}reading: {read} of {total}; Ctrl-C cancels");
    }
    if has_reported {
        let _ = write!(io::stderr(), "{ERASE_LINE}");
    }
}

/// The history in the files. A script is played on the simulator to get one, unless --gpu is given.
pub fn history(paths: &[PathBuf], options: &Options) -> Result<History> {
    let lines = match load_with_progress(paths)? {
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
