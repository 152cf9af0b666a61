//! Expands a folder or a glob pattern into a list of files.

use std::fs::DirEntry;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// The placeholders of `--record`, which act as wildcards here.
pub const PLACEHOLDERS: [&str; 3] = ["{host}", "{rank}", "{pid}"];
/// The usual extensions of files that contain a memory history, before any `.gz`.
const HISTORY_EXTENSIONS: [&str; 8] =
    ["rec", "pickle", "pkl", "json", "html", "prof", "pb", "pprof"];
const XLA_DUMP_ENDING: &str = "-buffer-assignment.txt";

/// Whether the path is a folder or a glob pattern. An existing file with wildcards in its name is
/// not a pattern.
pub fn is_dir_or_glob(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let has_wildcard = text.contains(WILDCARDS) || PLACEHOLDERS.iter().any(|it| text.contains(it));
    path.is_dir() || (has_wildcard && !path.exists())
}

/// Lists a folder. An unreadable folder is treated as empty.
fn entries(folder: &Path, with_hidden: bool) -> Vec<DirEntry> {
    let folder = if folder == "" { Path::new(".") } else { folder };
    let all = folder.read_dir().into_iter().flatten().flatten();
    all.filter(|it| with_hidden || !it.file_name().as_encoded_bytes().starts_with(b".")).collect()
}

/// Returns the folder and all its subfolders, as `**` does. Symlinks are not followed, since they
/// can loop.
fn descendants(folder: PathBuf) -> Vec<PathBuf> {
    let inside = entries(&folder, false).into_iter();
    let inside = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let below = inside.flat_map(|entry| descendants(folder.join(entry.file_name())));
    below.chain([folder.clone()]).collect()
}

/// Expands a glob pattern. The glob crate's own walker panics on names that are not UTF-8, or skips
/// them.
fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut found = vec![PathBuf::new()];
    for part in pattern.components() {
        let mut text = part.as_os_str().to_string_lossy().into_owned();
        for placeholder in PLACEHOLDERS {
            // A `*` after the placeholder adds nothing, and would make an invalid `**`.
            text = text.replace(&format!("{placeholder}*"), placeholder).replace(placeholder, "?*");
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

/// Returns the regular files in a folder or matching a pattern, sorted so that rank 2 precedes rank
/// 10. Hidden files are left out.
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

fn has_history_extension(file: &Path) -> bool {
    let name = file.to_string_lossy().to_lowercase();
    let ending = name.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default();
    HISTORY_EXTENSIONS.contains(&ending)
}

/// Returns two lists: the files likely to contain a history, and the rest. The rest are usually
/// logs, data and checkpoints, and are read only if the first list yields no history.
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
    let (likely, others) = files.into_iter().partition(|file| has_history_extension(file));
    Ok([likely, others])
}
