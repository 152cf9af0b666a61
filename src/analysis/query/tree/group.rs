//! Groups the blocks of one or two moments by their path in the allocation tree.

use std::time::Duration;

use gpumem_core::model::{Bytes, FastMap, ObjectId, ObjectKind, OriginId, Role, Symbol};
use gpumem_core::store::LiveObject;

use super::options::{TreeBlockId, TreeMoment, TreeOptions};
use super::path::{PathElement, path};
use crate::query::frames::classified_frames;

/// One block in the allocation tree, with its size at the cursor and at the mark (the moment that
/// it is compared with).
#[derive(Clone, Copy)]
pub struct TreeBlock {
    pub id: TreeBlockId,
    /// The bytes at the cursor.
    pub now: Bytes,
    /// The bytes at the mark.
    pub before: Bytes,
    /// The block's age at the cursor. `None` if it has been freed, predates the history, or the
    /// track has no clock.
    pub age: Option<Duration>,
}

/// Blocks that share one path from the root of the allocation tree.
pub struct PathGroup<'a> {
    pub path: Vec<PathElement<'a>>,
    pub blocks: Vec<TreeBlock>,
}

/// Everything that a block's tree path depends on. Blocks with equal keys share a path, which is
/// computed once.
#[derive(PartialEq, Eq, Hash)]
struct PathKey {
    kind: ObjectKind,
    origin: OriginId,
    name: Symbol,
    pool: Symbol,
    stream: u16,
    role: Option<Role>,
    is_from_backward: bool,
    /// The block's own id if it has an annotation, which can give it a path of its own.
    annotated: Option<ObjectId>,
}

impl PathKey {
    fn of(side: TreeMoment, block: LiveObject) -> Self {
        let track = side.moment.track;
        let object = block.object;
        Self {
            kind: object.kind,
            origin: object.origin,
            name: object.name,
            pool: object.pool,
            stream: object.stream,
            role: side.analysis.role(track, block),
            is_from_backward: side.analysis.is_from_backward(track, block),
            annotated: track.annotation(object.id).map(|_| object.id),
        }
    }
}

/// Returns whether a block matches the search. The whole stack is searched, including frames that
/// the tree leaves out.
fn matches_search(side: TreeMoment, block: LiveObject, path: &[PathElement], words: &str) -> bool {
    let names = &side.moment.track.names;
    let frames = classified_frames(names, block.object.origin);
    let frames = frames.map(|(_, place)| format!("{}{place}", place.folder()));
    let name = names.text(block.object.name).to_owned();
    let mut texts = path.iter().map(PathElement::to_string).chain(frames).chain([name]);
    texts.any(|text| text.to_lowercase().contains(words))
}

/// Groups one moment's blocks. `account` returns a block's entry, or `None` to leave it out.
fn gather<'a>(
    side: TreeMoment<'a>,
    options: &TreeOptions,
    account: impl Fn(LiveObject, Bytes) -> Option<TreeBlock>,
) -> impl Iterator<Item = PathGroup<'a>> {
    let words = options.search.to_lowercase();
    let mut groups = FastMap::<PathKey, Option<PathGroup>>::default();
    for alive in side.moment.objects() {
        let charge = options.grouping.charge(alive.object);
        let Some(block) = account(alive, charge).filter(|_| !charge.is_zero()) else { continue };
        let begin = || {
            let path = path(side, alive, options);
            let is_wanted = words.is_empty() || matches_search(side, alive, &path, &words);
            is_wanted.then_some(PathGroup { path, blocks: Vec::new() })
        };
        if let Some(group) = groups.entry(PathKey::of(side, alive)).or_insert_with(begin) {
            group.blocks.push(block);
        }
    }
    groups.into_values().flatten()
}

/// Cancels each freed block against a new one of the same size and path. A loop replaces its blocks
/// all the time, and that is no change.
fn without_replacements(groups: Vec<PathGroup>) -> Vec<PathGroup> {
    let mut by_path = FastMap::<Vec<PathElement>, Vec<TreeBlock>>::default();
    for PathGroup { path, blocks } in groups {
        by_path.entry(path).or_default().extend(blocks);
    }
    let mut groups = Vec::new();
    for (path, mut blocks) in by_path {
        blocks.sort_unstable_by_key(|block| block.id);
        let mut unmatched = FastMap::<(Bytes, Bytes), Vec<TreeBlock>>::default();
        for block in blocks {
            if unmatched.get_mut(&(block.before, block.now)).and_then(Vec::pop).is_none() {
                unmatched.entry((block.now, block.before)).or_default().push(block);
            }
        }
        groups.push(PathGroup { path, blocks: unmatched.into_values().flatten().collect() });
    }
    groups.retain(|group| !group.blocks.is_empty());
    groups
}

/// Groups the live blocks by path. With a mark, blocks that are the same at both moments are left
/// out.
pub fn path_groups<'a>(
    now: TreeMoment<'a>,
    mark: Option<TreeMoment<'a>>,
    options: &TreeOptions,
) -> Vec<PathGroup<'a>> {
    let charge_in = |side: TreeMoment, other: TreeMoment, block: LiveObject| {
        let same = side.moment.object(block.object.id).filter(|_| side.track == other.track);
        same.map_or(Bytes::ZERO, |same| options.grouping.charge(same.object))
    };
    let track = now.moment.track;
    let has_clock = track.info.has_real_times();
    let at_cursor = |alive: LiveObject, charge: Bytes| {
        let before = mark.map_or(Bytes::ZERO, |mark| charge_in(mark, now, alive));
        let id = TreeBlockId { track: now.track, born: alive.born };
        let age = (has_clock && !track.is_restated(alive.born)).then(|| now.moment.age(alive));
        (charge != before).then_some(TreeBlock { id, now: charge, before, age })
    };
    let mut groups: Vec<_> = gather(now, options, at_cursor).collect();
    if let Some(mark) = mark {
        let gone = |alive: LiveObject, before: Bytes| {
            let id = TreeBlockId { track: mark.track, born: alive.born };
            let block = TreeBlock { id, now: Bytes::ZERO, before, age: None };
            charge_in(now, mark, alive).is_zero().then_some(block)
        };
        groups.extend(gather(mark, options, gone));
        return without_replacements(groups);
    }
    groups
}
