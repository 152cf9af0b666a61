//! Finds the source file that a stack names, where it was or under a checkout that has moved, and
//! judges whether it is the version that ran.

use std::env;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{checksum, lines, source_text};

/// A recording often lies in a folder of its checkout, such as `runs/today`.
const PARENTS_SEARCHED: usize = 3;
/// No checkout is nested deeper than this, and a file can name a path of any length.
const LONGEST_SUFFIX: usize = 16;

/// How well a file on disk is known to be the one that ran.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceProof {
    /// The file has the recorded checksum.
    Checksum,
    /// There is no checksum, but the stacks' functions and lines fit it.
    Unchecked,
    /// As `Unchecked`, and it was written after the run, by an edit or by a checkout.
    Newer,
}

/// What a search for a source file found.
#[derive(Clone, Debug, PartialEq)]
pub enum SourceLookup {
    Found {
        path: PathBuf,
        text: String,
        proof: SourceProof,
    },
    /// The file at this path is not the version that ran.
    Changed(PathBuf),
    Missing,
}

/// What a history says about a source file.
#[derive(Clone, Debug, Default)]
pub struct SourceQuery {
    pub path: String,
    /// This is `None` if nothing was recorded, and otherwise as in `RecordedSource`.
    pub checksum: Option<Option<u64>>,
    /// The function and the line of each frame in the file.
    pub frames: Vec<(String, u32)>,
    pub run_ended: Option<SystemTime>,
}

/// Returns the folders under which a moved file is sought: those given, the current one, those of
/// the opened files, and the packages of the active Python environment.
pub fn search_folders(given: &[PathBuf], opened: &[PathBuf]) -> Vec<PathBuf> {
    let absolute = opened.first().and_then(|path| std::path::absolute(path).ok());
    let beside = absolute.iter().flat_map(|path| path.ancestors().take(1 + PARENTS_SEARCHED));
    let environments =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(|it| env::var(it).ok());
    let patterns = environments.map(|it| glob::Pattern::escape(&it) + "/lib/python*/site-packages");
    let packages = patterns.filter_map(|it| glob::glob(&it).ok()).flatten().flatten();
    let own = given.iter().cloned().chain(env::current_dir());
    own.chain(beside.map(Into::into)).chain(packages).collect()
}

/// Returns whether a frame can have been at its line of this text.
fn fits(lines: &[&str], is_python: bool, (function, line): &(String, u32)) -> bool {
    let Some((own, earlier)) = lines.get(..*line as usize).and_then(<[_]>::split_last) else {
        return false;
    };
    let is_code = !(own.trim().is_empty() || is_python && own.trim().starts_with('#'));
    let defines = |text: &&str| {
        text.contains(&format!("def {function}")) || text.contains(&format!("class {function}"))
    };
    is_code && (!is_python || function.starts_with('<') || earlier.iter().chain([own]).any(defines))
}

impl SourceQuery {
    /// Returns the places to try, the likeliest first: the path itself, and then ever shorter ends
    /// of it under each folder.
    fn candidates(&self, folders: &[PathBuf]) -> Vec<PathBuf> {
        let mut parts: Vec<_> = self.path.rsplit(['/', '\\']).take(LONGEST_SUFFIX).collect();
        parts.truncate(
            parts
                .iter()
                .position(|it| matches!(*it, "" | "..") || it.contains(':'))
                .unwrap_or(parts.len()),
        );
        parts.reverse();
        // Many packages have a `utils.py`, so a package's file is not sought by its name alone.
        let package = parts.iter().rposition(|part| part.ends_with("-packages"));
        let starts =
            package.map_or(0..parts.len(), |folder| folder + 1..parts.len().min(folder + 2));
        let moved = starts.flat_map(|start| {
            let end: PathBuf = parts[start..].iter().collect();
            folders.iter().map(move |folder| folder.join(&end))
        });
        std::iter::once(self.path.clone().into()).chain(moved).collect()
    }

    fn proof(&self, path: &Path, text: &str) -> Option<SourceProof> {
        if let Some(recorded) = self.checksum {
            return (recorded == Some(checksum(text))).then_some(SourceProof::Checksum);
        }
        let lines: Vec<_> = lines(text).collect();
        let is_python = self.path.ends_with(".py");
        let written = path.metadata().and_then(|it| it.modified()).ok();
        let is_newer = self.run_ended.is_some_and(|ended| written > Some(ended));
        let proof = if is_newer { SourceProof::Newer } else { SourceProof::Unchecked };
        self.frames.iter().all(|frame| fits(&lines, is_python, frame)).then_some(proof)
    }

    pub fn find(&self, folders: &[PathBuf]) -> SourceLookup {
        let mut changed = None;
        for path in self.candidates(folders) {
            let Some(text) = source_text(&path) else { continue };
            match self.proof(&path, &text) {
                Some(proof) => return SourceLookup::Found { path, text, proof },
                None => changed = changed.or(Some(path)),
            }
        }
        changed.map_or(SourceLookup::Missing, SourceLookup::Changed)
    }
}
