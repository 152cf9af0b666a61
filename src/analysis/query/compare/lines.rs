//! Matches the lines of two versions of a program, so that an edit above a line does not make it
//! another site.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{Bytes, FastMap, NameTable, OriginId, StackFrame, StackNode};
use gpumem_core::store::Track;

use crate::query::align::{GAP_COST, align};
use crate::query::frames::SourceLocation;

/// How many lines that allocate may have been added to a function, and as many removed.
const SLACK: usize = 64;
/// The suffix for the file name of a deleted line whose number another line has taken.
const GONE: &str = " (old)";

/// A summary of the allocations made under one source line, by which the line is recognised in
/// another version of the program.
#[derive(Default)]
struct LineFingerprint<'a> {
    callees: BTreeSet<&'a str>,
    blocks: usize,
    largest: Bytes,
}

/// A summary of the allocations under each source line, keyed by file and function, and then by
/// line number. It is used to match lines between two versions of a program.
type LinesByFunction<'a> = BTreeMap<(&'a str, &'a str), BTreeMap<u32, LineFingerprint<'a>>>;

/// A source line's number, with the summary of its allocations by which it is recognised in another
/// version of the program.
type NumberedLine<'a> = (&'a u32, &'a LineFingerprint<'a>);

fn functions(track: &Track) -> LinesByFunction<'_> {
    let mut stacks = FastMap::<OriginId, (usize, Bytes)>::default();
    let objects = track.births(track.all()).map(|it| it.object);
    for object in objects.filter(|object| object.kind.is_allocation()) {
        let (blocks, largest) = stacks.entry(object.origin).or_default();
        *blocks += 1;
        *largest = object.requested.max(*largest);
    }
    let mut functions = LinesByFunction::new();
    for (origin, (blocks, largest)) in stacks {
        let mut callee = "";
        for place in track.names.frames(origin).map(|it| SourceLocation::of(&track.names, it)) {
            let lines = functions.entry((place.file, place.function)).or_default();
            let fingerprint = lines.entry(place.line).or_default();
            fingerprint.callees.insert(callee);
            fingerprint.blocks += blocks;
            fingerprint.largest = fingerprint.largest.max(largest);
            callee = place.function;
        }
    }
    functions
}

/// Returns the file that shares the longest path suffix with `file`. Checkouts and environments may
/// be in different folders.
fn most_similar_file<'a>(file: &str, files: &BTreeSet<&'a str>) -> Option<&'a str> {
    let shared = |other: &str| {
        file.rsplit(['/', '\\']).zip(other.rsplit(['/', '\\'])).take_while(|(a, b)| a == b).count()
    };
    let closest = files.iter().copied().max_by_key(|&other| (other == file, shared(other)));
    closest.filter(|other| shared(other) > 0)
}

/// Returns the cost of pairing two lines. Lines that differ in every way cost more than leaving
/// both unpaired.
fn cost((old_line, old): NumberedLine, (new_line, new): NumberedLine) -> u32 {
    let differences = [
        (old.callees.is_disjoint(&new.callees), GAP_COST * 14 / 10),
        (old.largest != new.largest, GAP_COST * 4 / 10),
        (old.blocks != new.blocks, GAP_COST * 2 / 10),
        (old_line != new_line, GAP_COST / 10),
    ];
    differences.into_iter().filter(|&(differs, _)| differs).map(|(_, cost)| cost).sum()
}

/// Maps each source location of the old track to its file and line in the new one.
fn moves<'a>(old: &'a Track, new: &Track) -> FastMap<SourceLocation<'a>, (String, u32)> {
    let new = functions(new);
    let files = new.keys().map(|&(file, _)| file).collect();
    let mut moves = FastMap::default();
    for ((file, function), old_lines) in functions(old) {
        let new_file = most_similar_file(file, &files).unwrap_or(file);
        let new_lines = new.get(&(new_file, function));
        let before = Vec::from_iter(&old_lines);
        let after = Vec::from_iter(new_lines.into_iter().flatten());
        let pairs =
            align((before.len(), after.len()), SLACK, |i, j| Some(cost(before[i], after[j])));
        let partners: FastMap<_, _> = pairs.into_iter().flatten().collect();
        for (position, &(&line, _)) in before.iter().enumerate() {
            let is_taken = new_lines.is_some_and(|lines| lines.contains_key(&line));
            let moved = match partners.get(&position) {
                Some(&partner) => (new_file.into(), *after[partner].0),
                None if is_taken => (format!("{new_file}{GONE}"), line),
                None => (new_file.into(), line),
            };
            moves.insert(SourceLocation { file, line, function }, moved);
        }
    }
    moves
}

/// The old track's names, with the files and lines of its stacks as they are in the new one.
pub fn renumbered(old: &Track, new: &Track) -> NameTable {
    let moves = moves(old, new);
    let mut names = NameTable::default();
    for symbol in old.names.symbols() {
        names.add_symbol(symbol);
    }
    let mut files = FastMap::default();
    for &node in old.names.stacks() {
        let mut frame = node.frame;
        if let Some((file, line)) = moves.get(&SourceLocation::of(&old.names, &frame)) {
            let file = *files.entry(file).or_insert_with(|| names.add_symbol(file));
            frame = StackFrame { file, line: *line, ..frame };
        }
        names.add_stack(StackNode { frame, ..node });
    }
    for &origin in old.names.origins() {
        names.add_origin(origin);
    }
    names
}
