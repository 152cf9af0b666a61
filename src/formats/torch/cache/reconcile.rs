//! Synchronises the mirrored allocator with a complete state reported by PyTorch.

use std::collections::BTreeMap;

use gpumem_core::model::{Object, ObjectState, OriginId, coalesce, holes, subtract};
use gpumem_core::store::Journal;

use super::{IdleRanges, TorchCacheMirror};
use crate::torch::{StateEntry, TraceAction, TraceEntry};

impl TorchCacheMirror {
    /// Adds and removes segments and blocks to match `stated`. Returns whether any were missing or
    /// left over.
    pub fn reconcile(&mut self, journal: &mut Journal, stated: &[StateEntry]) -> bool {
        let mapped = stated.iter().filter(|held| !self.is_unmapped(held.entry.extent.start));
        let (mut blocks, segments): (Vec<&StateEntry>, Vec<&StateEntry>) =
            mapped.partition(|held| held.entry.action == TraceAction::Alloc);
        let have = coalesce(self.segments.iter().map(Object::extent));
        let want = coalesce(segments.iter().map(|held| held.entry.extent));
        let wanted: BTreeMap<_, _> =
            blocks.iter().map(|held| (held.entry.extent.start, held.entry.extent.size)).collect();
        let count = self.blocks.len();
        self.idle = IdleRanges::default();
        let is_stale = |block: &&Object| wanted.get(&block.address) != Some(&block.requested);
        let stale: Vec<_> = self.blocks.iter().filter(is_stale).map(|it| it.address).collect();
        for start in stale {
            self.remove_block(journal, start, OriginId::default());
        }
        let differs = have != want || count != self.blocks.len() || count != wanted.len();
        for gone in subtract(&have, &want) {
            self.release(journal, gone);
        }
        for held in segments {
            for extent in holes(held.entry.extent, &have) {
                self.add_segment(journal, &TraceEntry { extent, ..held.entry });
            }
        }
        // From the top down, so that each block's size is inferred with its upper neighbour in
        // place.
        blocks.sort_by_key(|held| std::cmp::Reverse(held.entry.extent.start));
        for held in blocks {
            if self.blocks.get(held.entry.extent.start).is_none() {
                self.add_block(journal, &held.entry, held.size);
            }
            self.blocks.update(journal, held.entry.extent.start, |block| {
                block.size = held.size.unwrap_or(block.size);
                block.state = if held.pending { ObjectState::Pending } else { ObjectState::Live };
            });
        }
        differs
    }
}
