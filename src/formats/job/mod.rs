//! Loads the files of a multi-process job as the tracks of one history.

mod listing;
mod naming;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gpumem_core::model::{Coverage, OomCoverage, TrackInfo, TrackSource, parallel, text};
use gpumem_core::store::recording::EventBudget;
use gpumem_core::store::{History, Journal};

pub(crate) use self::listing::matches;
pub use self::listing::{PLACEHOLDERS, is_dir_or_glob};
use super::detect::{is_lesson, is_script};
use super::load::{FileContents, load, load_file};
use super::progress::LoadProgress;
use super::unsupported::UnsupportedFormat;

/// How many skipped or unreadable files a note lists by name.
const MAX_NAMED: usize = 3;

/// Returns a path as shown in messages, where `-` is "standard input".
pub fn name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

fn load_one(path: &Path, budget: EventBudget, progress: &LoadProgress) -> Result<FileContents> {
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

fn load_each(
    paths: &[PathBuf],
    budget: EventBudget,
    progress: &LoadProgress,
) -> Vec<Result<History>> {
    let share = budget.shared_by(paths.len());
    parallel::map(paths, |path| match load_one(path, share, progress)? {
        FileContents::History(history) => Ok(history),
        FileContents::Text(_) => bail!("{}: a script opens alone", name(path)),
    })
}

/// Whether the history came from a log, which is how any unrecognised text is read.
fn is_log(history: &History) -> bool {
    history.tracks.first().is_some_and(|track| track.info.covers.ooms == OomCoverage::Quoted)
}

/// Creates an empty, cut-off track for a rank whose file cannot be read, so that the job is not
/// reported as healthy.
fn placeholder_history(like: &History, problem: &str) -> History {
    let source = like.tracks.first().map_or(TrackSource::Trace, |track| track.info.source);
    let info = TrackInfo {
        covers: Coverage { ooms: OomCoverage::Seen, ..Coverage::NOTHING },
        is_cut_off: true,
        notes: vec![format!("Not read: {}", text::clean(problem))],
        ..TrackInfo::new(source)
    };
    Journal::new(0, info).into_history()
}

/// The files loaded so far from a folder or a pattern, grouped by what they contained.
#[derive(Default)]
struct LoadedFiles {
    histories: Vec<(PathBuf, History)>,
    /// The logs that contain an OOM.
    logs: Vec<(PathBuf, History)>,
    /// The remaining files, each with its load error, or `None` for a log without an OOM.
    others: Vec<(PathBuf, Option<anyhow::Error>)>,
}

impl LoadedFiles {
    fn add(&mut self, files: Vec<PathBuf>, budget: EventBudget, progress: &LoadProgress) {
        let has_failed = |log: &History| log.tracks.iter().any(|it| it.first_failure().is_some());
        for (outcome, file) in load_each(&files, budget, progress).into_iter().zip(files) {
            match outcome {
                Ok(history) if !is_log(&history) => self.histories.push((file, history)),
                Ok(log) if has_failed(&log) => self.logs.push((file, log)),
                Ok(_) => self.others.push((file, None)),
                Err(problem) => self.others.push((file, Some(problem))),
            }
        }
    }

    /// Adds a placeholder track for each unusable file whose name differs from a loaded history's
    /// only in its digits.
    fn add_rank_placeholders(&mut self) {
        let shape = |file: &Path| name(file).replace(|c: char| c.is_ascii_digit(), "");
        for (file, problem) in std::mem::take(&mut self.others) {
            let Some((_, like)) = self.histories.iter().find(|(it, _)| shape(it) == shape(&file))
            else {
                self.others.push((file, problem));
                continue;
            };
            let unknown = || format!("{}: it is not of the others' kind", name(&file));
            let history =
                placeholder_history(like, &problem.map_or_else(unknown, |it| format!("{it:#}")));
            self.histories.push((file, history));
        }
    }
}

/// Loads the files of a folder or pattern. Logs are used only if there is no history, since a
/// history already contains the OOM that a log quotes.
fn load_candidates(
    [likely, mut passed_over]: [Vec<PathBuf>; 2],
    budget: EventBudget,
    progress: &LoadProgress,
) -> Result<Vec<(PathBuf, History)>> {
    let mut found = LoadedFiles::default();
    found.add(likely, budget, progress);
    if found.histories.is_empty() {
        found.add(std::mem::take(&mut passed_over), budget, progress);
    }
    found.add_rank_placeholders();
    let LoadedFiles { mut histories, mut logs, others } = found;
    if histories.is_empty() {
        histories.append(&mut logs);
    }
    passed_over.extend(logs.into_iter().map(|(file, _)| file));
    let mut problems = Vec::new();
    for (file, problem) in others {
        match problem {
            Some(problem) => problems.push(problem),
            None => passed_over.push(file),
        }
    }
    // A damaged file matters more than one of another kind.
    problems.sort_by_key(anyhow::Error::is::<UnsupportedFormat>);
    if histories.is_empty() {
        let problem = problems.first().map(|problem| format!(". {problem:#}")).unwrap_or_default();
        bail!("no file there has a history or an out-of-memory error{problem}");
    }

    let mut notes: Vec<_> =
        problems.iter().take(MAX_NAMED).map(|it| format!("Not read: {it:#}")).collect();
    if problems.len() > MAX_NAMED {
        notes.push(format!("{} more could not be read.", problems.len() - MAX_NAMED));
    }
    if !passed_over.is_empty() {
        let names = passed_over.iter().map(|file| name(file));
        notes.push(format!("Passed over: {}.", text::list(names, MAX_NAMED)));
    }
    // The notes go on every track, so that they do not seem to be about a single one.
    for track in histories.iter_mut().flat_map(|(_, history)| &mut history.tracks) {
        track.info.notes.extend(notes.iter().map(|note| text::clean(note).into_owned()));
    }
    Ok(histories)
}

/// Loads files, folders and patterns into one history. An explicitly named file must be readable.
pub fn load_all(
    paths: &[PathBuf],
    budget: EventBudget,
    progress: &LoadProgress,
) -> Result<FileContents> {
    let (collective, named): (Vec<_>, Vec<_>) =
        paths.iter().cloned().partition(|it| is_dir_or_glob(it));
    if let ([], [only]) = (&collective[..], &named[..]) {
        return load_one(only, budget, progress);
    }
    let mut files = Vec::new();
    for (outcome, path) in load_each(&named, budget, progress).into_iter().zip(named) {
        files.push((path, outcome?));
    }
    for path in &collective {
        let mut candidates = listing::candidates(path).with_context(|| name(path))?;
        // A file that is named, or matched twice, is still one rank.
        let known: HashSet<_> =
            files.iter().filter_map(|(file, _)| file.canonicalize().ok()).collect();
        for group in &mut candidates {
            group.retain(|file| !file.canonicalize().is_ok_and(|file| known.contains(&file)));
        }
        if candidates.iter().any(|group| !group.is_empty()) {
            let share = budget.shared_by(paths.len());
            files.extend(load_candidates(candidates, share, progress).with_context(|| name(path))?);
        }
    }
    Ok(FileContents::History(naming::merge_histories(files)))
}
