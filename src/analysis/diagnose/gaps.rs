//! Lists the idle pieces or address-space holes that were each too small for a failed request.

use std::cmp::Reverse;

use gpumem_core::model::{Addresses, Bytes, Cause, Gap, Gaps, Object, Obstacle, PoolKind, Share};
use gpumem_core::store::Moment;

use crate::oom::Case;
use crate::query::Study;
use crate::query::atlas::{Atlas, Content, Piece};

/// The most gaps to list, which is more than a tall screen can show beside the rest of a report.
const MOST_LISTED: usize = 16;

/// Whether the request failed because no contiguous piece was large enough, whatever the total.
pub fn lacks_one_piece(case: &Case, cause: Cause) -> bool {
    let left = case.address_limit.zip(case.addresses_used).map(|(limit, used)| limit.beyond(used));
    let lacks_a_hole = case
        .largest_hole
        .zip(case.addresses_needed)
        .is_some_and(|(hole, needed)| hole < needed && left.is_none_or(|left| needed <= left));
    cause == Cause::Fragmentation || (cause == Cause::AddressSpace && lacks_a_hole)
}

/// Returns the smaller of the blocks on either side of a piece, in the same segment.
fn obstacle(atlas: &Atlas, index: usize, moment: Moment, study: &Study) -> Option<Obstacle> {
    let pieces = atlas.pieces();
    let beside = [index.checked_sub(1), Some(index + 1)].into_iter().flatten();
    let beside = beside.filter_map(|other| pieces.get(other));
    let blocks = beside.filter(|other| other.root == pieces[index].root);
    let blocks = blocks.filter_map(|other| moment.object(other.block?.id));
    let block = blocks.min_by_key(|block| block.object.size)?;
    Some(Obstacle {
        name: study.name(moment.track, block),
        size: block.object.size,
        born: block.born,
    })
}

/// Returns the largest idle pieces or holes, and how many there are in all.
fn listed(moment: Moment, study: &Study, case: &Case, share: Share) -> (Vec<Gap>, usize) {
    let atlas = Atlas::of(moment);
    let could_serve = |home: &Object| {
        let private_pool = home.private_pool().filter(|_| case.is(PoolKind::Torch));
        home.pool == case.pool.pool
            && private_pool.is_none_or(|pool| pool == case.circumstances.private_pool)
    };
    let counts = |piece: &Piece| match share {
        Share::Idle => {
            piece.content == Content::Idle
                && atlas.root_of(piece).is_some_and(|root| could_serve(&root.object))
        }
        _ => piece.content == Content::Hole,
    };
    let mut found: Vec<_> =
        atlas.pieces().iter().enumerate().filter(|(_, it)| counts(it)).collect();
    found.sort_by_key(|(_, piece)| Reverse(piece.extent.size));
    let gap = |&(index, piece): &(usize, &Piece)| Gap {
        size: piece.extent.size,
        obstacle: obstacle(&atlas, index, moment, study),
    };
    (found.iter().take(MOST_LISTED).map(gap).collect(), found.len())
}

pub fn gaps(case: &Case, cause: Cause, moment: Option<Moment>, study: &Study) -> Option<Gaps> {
    // A piece in another stream's cache is large enough, so the picture would show the request
    // fitting.
    if !lacks_one_piece(case, cause) || case.apart.on_other_stream.is_some() {
        return None;
    }
    let (share, request, stated, total) = match cause {
        Cause::Fragmentation => (Share::Idle, case.requested?, case.pool.largest_idle, case.idle()),
        _ => (Share::Free, case.addresses_needed?, case.largest_hole, case.addresses_free?),
    };
    let shows_them = |moment: &Moment| {
        share == Share::Idle || moment.track.info.covers.addresses == Addresses::Whole
    };
    let seen = moment.filter(shows_them).map(|moment| listed(moment, study, case, share));
    let (largest, count) = match seen.filter(|(largest, _)| !largest.is_empty()) {
        Some((largest, count)) => (largest, Some(count)),
        None => (vec![Gap { size: stated?, obstacle: None }], None),
    };
    let total = total.max(largest.iter().map(|gap| gap.size).sum::<Bytes>());
    Some(Gaps { share, request, largest, total, count })
}
