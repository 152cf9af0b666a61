//! Derives track labels, and where possible ranks, from the names of files that are opened
//! together.

use std::path::{Path, PathBuf};

use gpumem_core::store::History;
use itertools::Itertools;

use crate::pattern::LazyPattern;

static RANK: LazyPattern = LazyPattern::new("(?i)rank[-_=. ]?([0-9]+)");
const RANK_FROM_NAME: &str = "Ranks are taken from the files' names.";

/// Returns the file names or, if two are equal, the paths relative to the common folder.
fn labels(paths: &[&Path]) -> Vec<String> {
    let names: Vec<_> = paths.iter().map(|path| path.file_name().unwrap_or_default()).collect();
    if names.iter().all_unique() {
        return names.iter().map(|name| name.to_string_lossy().into()).collect();
    }
    let is_shared = |folder: &&Path| paths.iter().all(|path| path.starts_with(folder));
    let shared = paths[0].ancestors().skip(1).find(is_shared).unwrap_or(Path::new(""));
    let relative = paths.iter().map(|path| path.strip_prefix(shared).unwrap_or(path));
    relative.map(|path| path.display().to_string()).collect()
}

/// Infers each file's rank: the number after "rank", or else the number that runs from 0 to N-1
/// across the files. Any other number may be a batch size or a step.
fn ranks(labels: &[String]) -> Vec<Option<u32>> {
    let stated = |label: &String| RANK.captures_iter(label).last()?[1].parse().ok();
    if labels.iter().any(|label| stated(label).is_some()) {
        return labels.iter().map(stated).collect();
    }
    let nth_number = |label: &String, place: usize| {
        let numbers = label.split(|c: char| !c.is_ascii_digit());
        numbers.filter(|digits| !digits.is_empty()).nth(place)?.parse::<u32>().ok()
    };
    let at = |place| labels.iter().map(|label| nth_number(label, place)).collect_vec();
    let counts_them =
        |numbers: &Vec<_>| numbers.iter().copied().sorted().eq((0..labels.len() as u32).map(Some));
    let mut places = (0..).map(at).take_while(|numbers| numbers[0].is_some());
    places.find(counts_them).unwrap_or_else(|| vec![None; labels.len()])
}

/// Merges the files' histories. If there are several, each track is labelled with its file's name.
pub fn merge_histories(files: Vec<(PathBuf, History)>) -> History {
    let (paths, mut histories): (Vec<_>, Vec<_>) = files.into_iter().unzip();
    if paths.len() > 1 {
        let labels = labels(&paths.iter().map(PathBuf::as_path).collect_vec());
        let named = labels.iter().zip(ranks(&labels));
        for (history, (file, rank)) in histories.iter_mut().zip(named) {
            // If some processes in a file report their ranks, one without a rank is their launcher.
            let rank = rank.filter(|_| history.tracks.iter().all(|it| it.info.rank.is_none()));
            for info in history.tracks.iter_mut().map(|track| &mut track.info) {
                let separator = if info.label.is_empty() { "" } else { ": " };
                info.label = format!("{file}{separator}{}", info.label);
                if rank.is_some() {
                    info.rank = rank;
                    info.notes.push(RANK_FROM_NAME.into());
                }
            }
        }
    }
    let mut all = History::default();
    for history in histories {
        all.append(history);
    }
    all
}

#[cfg(test)]
mod tests;
