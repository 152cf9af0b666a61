//! Reads from the scratch folder what a dry run would have changed and sent.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use gpumem_core::model::text::clean;
use gpumem_protocol::guard::{DELETED, FILES, HOSTS, LOWER_LINK, PORTS};
use itertools::Itertools;

const MOST_NAMED: usize = 4;

fn names_in(folder: &Path) -> impl Iterator<Item = OsString> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).sorted()
}

fn summary(items: Vec<String>) -> Option<String> {
    let named = clean(&items.iter().take(MOST_NAMED).join(", ")).into_owned();
    match items.len() {
        0 => None,
        1..=MOST_NAMED => Some(named),
        count => Some(format!("{named} and {} more", count - MOST_NAMED)),
    }
}

/// The real paths that the upper layer differs at. A folder's path ends with a slash.
#[derive(Default)]
struct Changes {
    written: Vec<PathBuf>,
    deleted: Vec<PathBuf>,
}

impl Changes {
    /// Adds the changes in `copy`, which is the upper layer's folder for `folder`.
    fn collect(&mut self, copy: &Path, folder: &Path) {
        for name in names_in(copy).filter(|name| name != LOWER_LINK && name != "__pycache__") {
            let (copy, path) = (copy.join(&name), folder.join(&name));
            let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|it| it.is_dir());
            if copy.read_link().is_ok_and(|target| target == Path::new(DELETED)) {
                if path.symlink_metadata().is_ok() {
                    self.deleted.push(if is_folder(&path) { path.join("") } else { path });
                }
            } else if is_folder(&copy) {
                let is_same = copy.join(LOWER_LINK).read_link().is_ok_and(|real| real == path);
                let before = self.written.len();
                self.collect(&copy, &path);
                if !is_same && is_folder(&path) {
                    self.deleted.push(path.join(""));
                }
                if !is_same && self.written.len() == before {
                    self.written.push(path.join(""));
                }
            } else {
                self.written.push(path);
            }
        }
    }
}

fn is_folder_path(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Returns the path as the user would type it.
fn shown(path: &Path, working_folder: &Path) -> String {
    let in_home = || Some(Path::new("~").join(path.strip_prefix(env::home_dir()?).ok()?));
    let relative = path.strip_prefix(working_folder).ok().map(|it| Path::new(".").join(it));
    let text = relative.or_else(in_home).unwrap_or(path.into()).display().to_string();
    let text = text.strip_prefix("./").filter(|rest| !rest.is_empty()).unwrap_or(&text);
    format!("{}{}", text.trim_end_matches('/'), if is_folder_path(path) { "/" } else { "" })
}

/// Names the paths, those in the working folder first. Paths that share their first step away from
/// the working folder are named together, by the deepest folder that holds them all.
fn describe(paths: &[PathBuf], working_folder: &Path, noun: &str) -> Option<String> {
    let mut groups: BTreeMap<_, Vec<&PathBuf>> = BTreeMap::new();
    for path in paths {
        let shared =
            path.iter().zip(working_folder).take_while(|(one, other)| one == other).count();
        let step: PathBuf = path.iter().take(shared + 1).collect();
        groups.entry((!path.starts_with(working_folder), step)).or_default().push(path);
    }
    let named = groups.values().filter_map(|group| match group[..] {
        [only] => Some(shown(only, working_folder)),
        _ => {
            let holds_all = |folder: &&Path| group.iter().all(|path| path.starts_with(folder));
            let folder =
                shown(&group.first()?.ancestors().find(holds_all)?.join(""), working_folder);
            Some(format!("{folder} ({} {noun})", group.len()))
        }
    });
    summary(named.collect())
}

pub fn files(scratch: &Path, working_folder: &Path, caches: &[PathBuf]) -> Option<String> {
    let mut changes = Changes::default();
    changes.collect(&scratch.join(FILES), Path::new("/"));
    // A download opens its old lock file for writing again.
    changes.written.retain(|path| {
        path.extension().is_none_or(|it| it != "lock")
            || !caches.iter().any(|it| path.starts_with(it))
    });
    let writes = describe(&changes.written, working_folder, "files");
    let deletions = describe(&changes.deleted, working_folder, "of its entries");
    let parts = [
        writes.map(|it| format!("writes to {it}")),
        deletions.map(|it| format!("deletion of {it}")),
    ];
    let text = parts.into_iter().flatten().join("; ");
    (!text.is_empty()).then(|| format!("Held back, so your files are unchanged: {text}."))
}

pub fn requests(scratch: &Path) -> Option<String> {
    // A client that started before the run's own server was refused only until that listened.
    let was_early = |host: &String| {
        let address = host.parse::<std::net::SocketAddr>();
        address.is_ok_and(|address| scratch.join(PORTS).join(address.port().to_string()).exists())
    };
    let hosts = names_in(&scratch.join(HOSTS)).map(|name| name.to_string_lossy().into_owned());
    let hosts = summary(hosts.filter(|host| !was_early(host)).collect())?;
    Some(format!("Held back: requests to {hosts}."))
}
