//! Tracks the largest idle range in PyTorch's cache, updated lazily when an OOM asks for it.
//!
//! A run without OOMs pays nothing, and one with repeated OOMs pays only for what changed between
//! them.

use std::collections::BTreeSet;
use std::ops::Range;

use gpumem_core::model::{Address, Bytes, Extent, Object, ObjectId, coalesce, holes};
use rangemap::RangeMap;

use super::object_map::ObjectsByAddress;

/// A lazily updated index of the idle ranges inside PyTorch's segments.
#[derive(Default)]
pub struct IdleRanges {
    /// The idle ranges. Each is tagged with the segment that bounds it, so that ranges of adjacent
    /// segments do not merge.
    pieces: RangeMap<Address, Option<ObjectId>>,
    by_size: BTreeSet<(Bytes, Address)>,
    are_segments_joined: bool,
    /// The ranges that changed since the last query. `None` means that everything must be
    /// recomputed.
    outdated: Option<Vec<Extent>>,
    /// Beyond this many changes, a full recomputation is no more expensive than an incremental one.
    max_outdated: usize,
}

impl IdleRanges {
    #[inline]
    pub fn invalidate(&mut self, extent: Extent) {
        match &mut self.outdated {
            Some(outdated) if outdated.len() < self.max_outdated => outdated.push(extent),
            Some(_) => self.outdated = None,
            None => {}
        }
    }

    /// Returns the size of the largest idle range. With `are_segments_joined`, a range may span
    /// adjacent segments.
    pub fn largest(
        &mut self,
        segments: &ObjectsByAddress,
        blocks: &ObjectsByAddress,
        are_segments_joined: bool,
    ) -> Option<Bytes> {
        let outdated = match self.outdated.take() {
            Some(outdated) if are_segments_joined == self.are_segments_joined => coalesce(outdated),
            _ => vec![Extent::EVERYWHERE],
        };
        self.are_segments_joined = are_segments_joined;
        for extent in outdated.into_iter().filter(|extent| !extent.range().is_empty()) {
            self.recompute(extent, segments, blocks);
        }
        self.outdated = Some(Vec::new());
        self.max_outdated = segments.len() + blocks.len();
        self.by_size.last().map(|&(size, _)| size)
    }

    fn recompute(
        &mut self,
        extent: Extent,
        segments: &ObjectsByAddress,
        blocks: &ObjectsByAddress,
    ) {
        // Pieces that only touch the extent may join new ones in it.
        let reach = extent.start.saturating_sub(Bytes(1))..extent.end() + Bytes(1);
        let key = |piece: &Range<Address>| (piece.end - piece.start, piece.start);
        for (piece, _) in self.pieces.overlapping(&reach) {
            self.by_size.remove(&key(piece));
        }
        self.pieces.remove(extent.range());
        let taken = coalesce(blocks.overlapping(extent).iter().map(Object::extent));
        for segment in segments.overlapping(extent) {
            let is_bound = !self.are_segments_joined && segment.parent.is_none();
            for hole in holes(segment.extent().intersection(extent), &taken) {
                self.pieces.insert(hole.range(), is_bound.then_some(segment.id));
            }
        }
        self.by_size.extend(self.pieces.overlapping(&reach).map(|(piece, _)| key(piece)));
    }
}
