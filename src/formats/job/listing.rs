//! The files that a folder or a pattern stands for.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

/// What `--record` fills in.
const PLACEHOLDERS: [&str; 3] = ["{host}", "{rank}", "{pid}"];
/// How the names of the files with a history usually end, before any `.gz`.
const USUAL_ENDINGS: [&str; 8] = ["rec", "pickle", "pkl", "json", "html", "prof", "pb", "pprof"];
const XLA_DUMP_ENDING: &str = "-buffer-assignment.txt";

/// Whether it may stand for several files. A file that bears the very name is only itself.
pub fn is_collective(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let has_wildcard =
        text.contains(['*', '?', '[']) || PLACEHOLDERS.iter().any(|it| text.contains(it));
    path.is_dir() || (has_wildcard && !path.exists())
}

/// The plain files that match, with rank 2 before rank 10. Hidden ones are left out.
pub fn matches(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if path.is_dir() {
        for entry in path.read_dir()? {
            let entry = entry?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                files.push(entry.path());
            }
        }
    } else {
        let mut pattern = path.to_string_lossy().into_owned();
        for placeholder in PLACEHOLDERS {
            pattern = pattern.replace(placeholder, "?*");
        }
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        files.extend(glob::glob_with(&pattern, options)?.flatten());
    }
    files.retain(|file| file.is_file());
    files.sort_by(|a, b| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
    Ok(files)
}

fn has_usual_ending(file: &Path) -> bool {
    let name = file.to_string_lossy().to_lowercase();
    let ending = name.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default();
    USUAL_ENDINGS.contains(&ending)
}

/// First the files that are likely to be a job's, and then the others, which need reading only if
/// those are not: beside a job's files lie its logs, its data and its checkpoints.
pub fn candidates(path: &Path) -> Result<[Vec<PathBuf>; 2]> {
    let files = matches(path)?;
    if !path.is_dir() {
        ensure!(!files.is_empty(), "there is no such file, and none matches it as a pattern");
        return Ok([files, Vec::new()]);
    }
    ensure!(!files.is_empty(), "the folder has no files; for those in its folders, end it in /*/*");
    if files.iter().any(|file| file.to_string_lossy().ends_with(XLA_DUMP_ENDING)) {
        bail!("the folder is an XLA dump; name a file in it that ends in {XLA_DUMP_ENDING}");
    }
    let (likely, others) = files.into_iter().partition(|file| has_usual_ending(file));
    Ok([likely, others])
}
