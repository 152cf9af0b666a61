//! Lists the idle pieces or address-space holes that were each too small for a failed request.

use std::cmp::Reverse;

use gpumem_core::model::UsageCategory::{Free, Idle};
use gpumem_core::model::{
    AddressCoverage, BlockingAllocation, Bytes, FreeFragment, FreeFragments, Object, OomCause,
    PoolKind, UsageCategory,
};
use gpumem_core::store::{LiveObject, Moment};
use itertools::Itertools;

use crate::oom::OomCase;
use crate::query::TrackAnalysis;
use crate::query::address_layout::{AddressLayout, LayoutPiece, PieceKind};

/// The most gaps to list, which is more than a tall screen can show beside the rest of a report.
const MAX_LISTED: usize = 16;

/// Whether the request failed because no contiguous piece was large enough, whatever the total.
pub fn lacks_one_piece(case: &OomCase, cause: OomCause) -> bool {
    let left =
        case.address_limit.zip(case.addresses_used).map(|(all, used)| all.saturating_sub(used));
    let needed = case.addresses_needed.filter(|&needed| left.is_none_or(|left| needed <= left));
    let lacks_a_hole = case.largest_hole.zip(needed).is_some_and(|(hole, needed)| hole < needed);
    cause == OomCause::Fragmentation || (cause == OomCause::AddressSpace && lacks_a_hole)
}

/// Returns the smaller of the blocks on either side of a piece, in the same segment.
fn obstacle<'a>(
    layout: &AddressLayout,
    index: usize,
    moment: Moment<'a>,
) -> Option<LiveObject<'a>> {
    let pieces = layout.pieces();
    let beside = [index.checked_sub(1), Some(index + 1)].into_iter().flatten();
    let beside = beside.filter_map(|other| pieces.get(other));
    let blocks = beside.filter(|other| other.root == pieces[index].root);
    blocks.filter_map(|other| moment.object(other.block?.id)).min_by_key(|it| it.object.size)
}

/// Returns the largest idle pieces or holes, and how many there are in all.
fn largest_gaps(
    moment: Moment,
    analysis: &TrackAnalysis,
    case: &OomCase,
    share: UsageCategory,
) -> (Vec<FreeFragment>, usize) {
    let layout = AddressLayout::of(moment);
    let could_serve = |segment: &Object| {
        let private_pool = segment.private_pool().filter(|_| case.is(PoolKind::Torch));
        segment.pool == case.pool.pool
            && private_pool.is_none_or(|pool| pool == case.circumstances.private_pool)
    };
    let counts = |piece: &LayoutPiece| match share {
        Idle => {
            piece.content == PieceKind::Idle
                && layout.root_of(piece).is_some_and(|root| could_serve(&root.object))
        }
        _ => piece.content == PieceKind::Hole,
    };
    let pieces = layout.pieces();
    let found =
        pieces.iter().positions(counts).sorted_by_key(|&at| Reverse(pieces[at].extent.size));
    let blocking = |block: LiveObject| BlockingAllocation {
        name: analysis.name(moment.track, block),
        size: block.object.size,
        allocated_at: block.born,
    };
    let gap = |index: usize| FreeFragment {
        size: pieces[index].extent.size,
        blocked_by: obstacle(&layout, index, moment).map(blocking),
    };
    let count = found.len();
    (found.take(MAX_LISTED).map(gap).collect(), count)
}

/// Returns the pieces that were each too small for the request, if that is why it failed.
pub fn gaps(case: &OomCase, cause: OomCause, analysis: &TrackAnalysis) -> Option<FreeFragments> {
    // A piece in another stream's cache is large enough, so the picture would show the request
    // fitting.
    if !lacks_one_piece(case, cause) || case.unavailable.on_other_stream.is_some() {
        return None;
    }
    let (share, request, stated, total) = match cause {
        OomCause::Fragmentation => (Idle, case.requested?, case.pool.largest_idle, case.idle()),
        _ => (Free, case.addresses_needed?, case.largest_hole, case.addresses_free?),
    };
    let shows_them = |moment: &Moment| {
        share == Idle || moment.track.info.covers.addresses == AddressCoverage::Whole
    };
    let seen = case.moment.filter(shows_them).map(|it| largest_gaps(it, analysis, case, share));
    let (largest, count) = match seen.filter(|(largest, _)| !largest.is_empty()) {
        Some((largest, count)) => (largest, Some(count)),
        None => (vec![FreeFragment { size: stated?, blocked_by: None }], None),
    };
    let total = total.max(largest.iter().map(|gap| gap.size).sum::<Bytes>());
    Some(FreeFragments { category: share, request, largest, total, count })
}
