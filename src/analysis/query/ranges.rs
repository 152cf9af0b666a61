//! Places the program's own ranges on the timeline: tests, notebook cells, NVTX ranges and
//! `record_function` blocks. A range is known by the blocks that were allocated in it.

use gpumem_core::model::ObjectKind;
use gpumem_core::store::Track;

use super::series::TimelineColumn;

/// The tracer puts this between the names of nested ranges.
const SEPARATOR: &str = " > ";
/// A column is judged by this many of its allocations, spread over it.
const SAMPLES: u64 = 4;
/// A sample is the first allocation within so many events.
const REACH: u64 = 64;

/// Returns the ranges that two paths both lie in.
fn shared<'a>(one: &'a str, other: &str) -> &'a str {
    let pairs = one.split(SEPARATOR).zip(other.split(SEPARATOR));
    let alike = pairs.take_while(|(mine, theirs)| mine == theirs);
    let length: usize = alike.map(|(name, _)| name.len() + SEPARATOR.len()).sum();
    &one[..length.saturating_sub(SEPARATOR.len())]
}

/// Returns `None` if the column has no allocation, and an empty path if they lie in no range.
fn of_column<'a>(track: &'a Track, column: &TimelineColumn) -> Option<&'a str> {
    let (start, end) = (column.events.start, column.events.end);
    let paths = (0..SAMPLES).filter_map(|part| {
        let first = start + (end - start) * part / SAMPLES;
        let mut births = track.births(first..end.min(first + REACH));
        let block = births.find(|it| it.object.kind == ObjectKind::Block)?;
        Some(track.annotation(block.object.id).map_or("", |it| track.names.text(it.range)))
    });
    // Where a column holds several ranges, it shows the one around them, or else the last.
    paths.reduce(|one, next| Some(shared(one, next)).filter(|it| !it.is_empty()).unwrap_or(next))
}

/// Returns each column's range. A column without allocations has that of the next one with any, if
/// the last one before it has the same.
pub fn of_columns<'a>(track: &'a Track, columns: &[TimelineColumn]) -> Vec<Option<&'a str>> {
    let mut paths: Vec<_> = columns.iter().map(|column| of_column(track, column)).collect();
    let known: Vec<_> =
        paths.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?))).collect();
    for pair in known.windows(2) {
        let ((from, one), (to, next)) = (pair[0], pair[1]);
        paths[from + 1..to].fill(Some(if one == next { one } else { shared(one, next) }));
    }
    paths.into_iter().map(|path| path.filter(|it| !it.is_empty())).collect()
}

/// Returns ever shorter ways to write a path: whole, without its outer ranges, and without a test's
/// file or a cell's word.
pub fn wordings(path: &str) -> Vec<String> {
    let starts = path.match_indices(SEPARATOR).map(|(at, _)| at + SEPARATOR.len());
    let mut all: Vec<&str> = std::iter::once(0).chain(starts).map(|at| &path[at..]).collect();
    let innermost = all[all.len() - 1];
    all.extend(innermost.rsplit("::").next());
    all.extend(innermost.strip_prefix("Cell "));
    all.into_iter().map(String::from).collect()
}
