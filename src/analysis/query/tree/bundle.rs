//! Groups the blocks of one or two moments by their path in the allocation tree.

use std::time::Duration;

use gpumem_core::model::{Bytes, FastMap, Kind, ObjectId, OriginId, Role, Symbol};
use gpumem_core::store::Alive;

use super::layout::{BlockId, Layout, Side};
use super::path::{Step, path};
use crate::query::frames::places;

/// One block in the allocation tree, with its size at the cursor and at the mark (the moment that
/// it is compared with).
#[derive(Clone, Copy)]
pub struct Block {
    pub id: BlockId,
    /// The bytes at the cursor.
    pub now: Bytes,
    /// The bytes at the mark.
    pub before: Bytes,
    /// The block's age at the cursor. `None` if it has been freed, predates the history, or the
    /// track has no clock.
    pub age: Option<Duration>,
}

/// Blocks that share one path from the root of the allocation tree.
pub struct Bundle<'a> {
    pub path: Vec<Step<'a>>,
    pub blocks: Vec<Block>,
}

/// Everything that a block's tree path depends on. Blocks with equal keys share a path, which is
/// computed once.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    kind: Kind,
    origin: OriginId,
    name: Symbol,
    pool: Symbol,
    stream: u16,
    role: Option<Role>,
    is_from_backward: bool,
    /// The block's own id if it has an annotation, which can give it a path of its own.
    annotated: Option<ObjectId>,
}

impl Likeness {
    fn of(side: Side, block: Alive) -> Self {
        let track = side.moment.track;
        let object = block.object;
        Self {
            kind: object.kind,
            origin: object.origin,
            name: object.name,
            pool: object.pool,
            stream: object.stream,
            role: side.study.role(track, block),
            is_from_backward: side.study.is_from_backward(track, block),
            annotated: track.annotation(object.id).map(|_| object.id),
        }
    }
}

/// Returns whether a block matches the search. The whole stack is searched, including frames that
/// the tree leaves out.
fn is_found(side: Side, block: Alive, path: &[Step], words: &str) -> bool {
    let names = &side.moment.track.names;
    let mut texts = (path.iter().map(Step::to_string))
        .chain(
            places(names, block.object.origin)
                .map(|(_, place)| format!("{}{place}", place.folder())),
        )
        .chain([names.text(block.object.name).to_owned()]);
    texts.any(|text| text.to_lowercase().contains(words))
}

/// Groups one moment's blocks. `account` returns a block's entry, or `None` to leave it out.
fn gather<'a>(
    side: Side<'a>,
    layout: &Layout,
    account: impl Fn(Alive, Bytes) -> Option<Block>,
) -> impl Iterator<Item = Bundle<'a>> {
    let words = layout.search.to_lowercase();
    let mut bundles = FastMap::<Likeness, Option<Bundle>>::default();
    for alive in side.moment.objects() {
        let charge = layout.grouping.charge(alive.object);
        let Some(block) = account(alive, charge).filter(|_| !charge.is_zero()) else { continue };
        let begin = || {
            let track = side.moment.track;
            let path = path(track, side.study, alive, layout);
            let is_wanted = words.is_empty() || is_found(side, alive, &path, &words);
            is_wanted.then_some(Bundle { path, blocks: Vec::new() })
        };
        if let Some(bundle) = bundles.entry(Likeness::of(side, alive)).or_insert_with(begin) {
            bundle.blocks.push(block);
        }
    }
    bundles.into_values().flatten()
}

/// Cancels each freed block against a new one of the same size and path. A loop replaces its blocks
/// all the time, and that is no change.
fn without_replacements(bundles: Vec<Bundle>) -> Vec<Bundle> {
    let mut by_path = FastMap::<Vec<Step>, Vec<Block>>::default();
    for Bundle { path, blocks } in bundles {
        by_path.entry(path).or_default().extend(blocks);
    }
    let mut bundles = Vec::new();
    for (path, mut blocks) in by_path {
        blocks.sort_unstable_by_key(|block| block.id);
        let mut unmatched = FastMap::<(Bytes, Bytes), Vec<Block>>::default();
        for block in blocks {
            if unmatched.get_mut(&(block.before, block.now)).and_then(Vec::pop).is_none() {
                unmatched.entry((block.now, block.before)).or_default().push(block);
            }
        }
        bundles.push(Bundle { path, blocks: unmatched.into_values().flatten().collect() });
    }
    bundles.retain(|bundle| !bundle.blocks.is_empty());
    bundles
}

/// Groups the live blocks by path. With a mark, blocks that are the same at both moments are left
/// out.
pub fn bundles<'a>(now: Side<'a>, mark: Option<Side<'a>>, layout: &Layout) -> Vec<Bundle<'a>> {
    let charge_in = |side: Side, other: Side, block: Alive| {
        let same = side.moment.object(block.object.id).filter(|_| side.run == other.run);
        same.map_or(Bytes::ZERO, |same| layout.grouping.charge(same.object))
    };
    let has_clock = now.moment.track.info.covers.has_time();
    let at_cursor = |alive: Alive, charge: Bytes| {
        let before = mark.map_or(Bytes::ZERO, |mark| charge_in(mark, now, alive));
        let id = BlockId { run: now.run, born: alive.born };
        let age =
            (has_clock && !now.moment.track.is_restated(alive.born)).then(|| now.moment.age(alive));
        (charge != before).then_some(Block { id, now: charge, before, age })
    };
    let mut bundles: Vec<_> = gather(now, layout, at_cursor).collect();
    if let Some(mark) = mark {
        let gone = |alive: Alive, before: Bytes| {
            let id = BlockId { run: mark.run, born: alive.born };
            let block = Block { id, now: Bytes::ZERO, before, age: None };
            charge_in(now, mark, alive).is_zero().then_some(block)
        };
        bundles.extend(gather(mark, layout, gone));
        return without_replacements(bundles);
    }
    bundles
}
