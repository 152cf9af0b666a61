//! Opens a job's files together, side by side.

mod listing;
mod naming;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

pub use self::listing::{is_collective, matches};
use super::detect::{is_lesson, is_script};
use super::foreign::Unsupported;
use super::load::{Loaded, load, load_file};
use super::progress::Progress;
use crate::model::{Refusals, parallel, text};
use crate::store::History;
use crate::store::recording::Budget;

const MOST_NAMED: usize = 3;

pub fn name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

fn load_one(path: &Path, budget: Budget, progress: &Progress) -> Result<Loaded> {
    if is_lesson(path) {
        bail!("{0} is a lesson; play it with `gpumem-tui lesson {0}`", name(path));
    }
    let is_ours = |start: &str| is_script(path, start);
    let loaded = match path == "-" {
        true => load(io::stdin(), progress, is_ours),
        false => load_file(path, budget, progress, is_ours),
    };
    loaded.with_context(|| name(path))
}

fn load_each(paths: &[PathBuf], budget: Budget, progress: &Progress) -> Vec<Result<History>> {
    let share = budget.shared_by(paths.len());
    parallel::map(paths, |path| match load_one(path, share, progress)? {
        Loaded::History(history) => Ok(history),
        Loaded::Text(_) => bail!("{}: a script opens alone", name(path)),
    })
}

/// Any text reads as a log.
fn is_log(history: &History) -> bool {
    history.tracks.first().is_some_and(|track| track.info.covers.refusals == Refusals::Quoted)
}

/// What a folder or a pattern has given so far.
#[derive(Default)]
struct Findings {
    histories: Vec<(PathBuf, History)>,
    logs: Vec<(PathBuf, History)>,
    problems: Vec<anyhow::Error>,
}

impl Findings {
    fn add(&mut self, files: Vec<PathBuf>, budget: Budget, progress: &Progress) {
        for (outcome, file) in load_each(&files, budget, progress).into_iter().zip(files) {
            match outcome {
                Ok(log) if is_log(&log) => self.logs.push((file, log)),
                Ok(history) => self.histories.push((file, history)),
                Err(problem) => self.problems.push(problem),
            }
        }
    }
}

/// A log only quotes a failure that a history has itself, so logs count where there is nothing else.
/// One rank's file may be cut off or damaged, and the others are still wanted.
fn gather(path: &Path, budget: Budget, progress: &Progress) -> Result<Vec<(PathBuf, History)>> {
    let [likely, mut unread] = listing::candidates(path)?;
    let mut found = Findings::default();
    found.add(likely, budget, progress);
    if found.histories.is_empty() {
        found.add(std::mem::take(&mut unread), budget, progress);
    }
    let Findings { mut histories, logs, mut problems } = found;
    // A damaged file matters more than one of another kind.
    problems.sort_by_key(anyhow::Error::is::<Unsupported>);
    let has_failed = |log: &History| log.tracks.iter().any(|it| it.first_failure().is_some());
    let (kept, others): (Vec<_>, Vec<_>) =
        logs.into_iter().partition(|(_, log)| histories.is_empty() && has_failed(log));
    histories.extend(kept);
    unread.extend(others.into_iter().map(|(file, _)| file));

    let first_track = histories.iter_mut().find_map(|(_, history)| history.tracks.first_mut());
    let Some(notes) = first_track.map(|track| &mut track.info.notes) else {
        if !histories.is_empty() {
            return Ok(histories);
        }
        let problem = problems.first().map(|problem| format!(". {problem:#}")).unwrap_or_default();
        return Err(anyhow!("no file there has a history or an out-of-memory error{problem}"));
    };
    notes.extend(problems.iter().take(MOST_NAMED).map(|it| format!("Not read: {it:#}")));
    if problems.len() > MOST_NAMED {
        notes.push(format!("{} more files could not be read.", problems.len() - MOST_NAMED));
    }
    if !unread.is_empty() {
        let names = unread.iter().map(|file| name(Path::new(file.file_name().unwrap_or_default())));
        notes.push(format!("Passed over in {}: {}.", name(path), text::list(names, MOST_NAMED)));
    }
    for note in notes {
        *note = text::clean(note).into();
    }
    Ok(histories)
}

/// Each file, folder or pattern adds its tracks. A file that is named must be readable.
pub fn load_all(paths: &[PathBuf], budget: Budget, progress: &Progress) -> Result<Loaded> {
    let (collective, named): (Vec<_>, Vec<_>) =
        paths.iter().cloned().partition(|it| is_collective(it));
    if let ([], [only]) = (&collective[..], &named[..]) {
        return load_one(only, budget, progress);
    }
    let mut files = Vec::new();
    for (outcome, path) in load_each(&named, budget, progress).into_iter().zip(named) {
        files.push((path, outcome?));
    }
    for path in &collective {
        let share = budget.shared_by(paths.len());
        files.extend(gather(path, share, progress).with_context(|| name(path))?);
    }
    Ok(Loaded::History(naming::joined(files)))
}
