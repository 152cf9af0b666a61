//! The address layout, and what the segments in it could release.

use gpumem_core::model::{Address, Bytes};
use gpumem_sandbox::testing::played;

use super::{SCRIPT, scripted};
use crate::query::SegmentIndex;
use crate::query::address_layout::{AddressLayout, PieceKind};

#[test]
fn a_segment_is_cut_into_its_blocks_and_the_idle_memory_between() {
    let track = scripted();
    let layout = AddressLayout::of(track.latest());
    let segment = track.latest().named("a").unwrap().object.parent.unwrap();
    let pieces = layout.pieces_of(segment).iter().map(|it| (it.content, it.extent.size));
    let wanted =
        [(PieceKind::Used, 2), (PieceKind::Idle, 4), (PieceKind::Used, 8), (PieceKind::Idle, 6)];
    assert_eq!(pieces.collect::<Vec<_>>(), wanted.map(|(it, size)| (it, Bytes::mib(size))));
}

#[test]
fn the_pieces_cover_the_address_space_once() {
    let track = scripted();
    let mut end = Address::NULL;
    for piece in AddressLayout::of(track.latest()).pieces() {
        assert_eq!(piece.extent.start, end);
        end = piece.extent.end();
    }
    assert_eq!(end, Address::NULL + track.info.space.unwrap());
}

#[test]
fn only_a_segment_with_no_block_can_be_released() {
    let session = played("h100", &format!("{SCRIPT}; free d"));
    let moment = session.track().latest();
    let smallest = moment.named("a").unwrap();
    let mut index = SegmentIndex::default();
    assert_eq!(index.releasable(moment, smallest.object.pool), Bytes::mib(64));
    let kept = index.partly_used(moment, smallest.object.pool);
    let kept: Vec<_> = kept.map(|(born, it)| (born, it.block_count(), it.idle())).collect();
    assert_eq!(kept, [(smallest.born, 2, Bytes::mib(10))]);
}
