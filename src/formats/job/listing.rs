//! The files that a folder or a pattern stands for.

use std::fs::DirEntry;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// `--record` fills these in with the host's name, the rank and the PID, in this order.
pub const PLACEHOLDERS: [&str; 3] = ["{host}", "{rank}", "{pid}"];
/// How the names of the files with a history usually end, before any `.gz`.
const USUAL_ENDINGS: [&str; 8] = ["rec", "pickle", "pkl", "json", "html", "prof", "pb", "pprof"];
const XLA_DUMP_ENDING: &str = "-buffer-assignment.txt";

/// Whether it may stand for several files. A file that bears the very name is only itself.
pub fn is_collective(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let has_wildcard = text.contains(WILDCARDS) || PLACEHOLDERS.iter().any(|it| text.contains(it));
    path.is_dir() || (has_wildcard && !path.exists())
}

/// A folder that cannot be read has none.
fn entries(folder: &Path, with_hidden: bool) -> Vec<DirEntry> {
    let folder = if folder == "" { Path::new(".") } else { folder };
    let all = folder.read_dir().into_iter().flatten().flatten();
    all.filter(|it| with_hidden || !it.file_name().as_encoded_bytes().starts_with(b".")).collect()
}

/// The folder and all below it, as `**` stands for. Links are not followed, since they can loop.
fn descendants(folder: PathBuf) -> Vec<PathBuf> {
    let inside = entries(&folder, false).into_iter();
    let inside = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let below = inside.flat_map(|entry| descendants(folder.join(entry.file_name())));
    below.chain([folder.clone()]).collect()
}

/// The glob crate's own walk panics on a name that is not UTF-8, or passes over it.
fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut found = vec![PathBuf::new()];
    for part in pattern.components() {
        let mut text = part.as_os_str().to_string_lossy().into_owned();
        for placeholder in PLACEHOLDERS {
            text = text.replace(placeholder, "?*");
        }
        if text == "**" {
            found = found.into_iter().flat_map(descendants).unique().collect();
        } else if text.contains(WILDCARDS) && matches!(part, Component::Normal(_)) {
            let wanted = glob::Pattern::new(&text)?;
            let in_folder = |folder: &PathBuf| {
                let names =
                    entries(folder, text.starts_with('.')).into_iter().map(|it| it.file_name());
                let names = names.filter(|name| wanted.matches(&name.to_string_lossy()));
                names.map(|name| folder.join(name)).collect_vec()
            };
            found = found.iter().flat_map(in_folder).collect();
        } else {
            found.iter_mut().for_each(|path| path.push(part));
        }
    }
    Ok(found)
}

/// The plain files that match, with rank 2 before rank 10. Hidden ones are left out.
pub fn matches(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = if path.is_dir() {
        // A folder that is named must be readable.
        path.read_dir()?;
        entries(path, false).iter().map(DirEntry::path).collect()
    } else {
        expand(path)?
    };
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
