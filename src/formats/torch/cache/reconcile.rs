//! Synchronises the mirrored allocator with a complete state reported by PyTorch.

use std::collections::BTreeMap;

use gpumem_core::model::{Object, State, coalesce, holes, subtract};
use gpumem_core::store::Journal;

use super::{Cache, Idle};
use crate::torch::{Action, Held, TraceEntry};

impl Cache {
    /// Adds and removes segments and blocks to match `stated`. Returns whether any were missing or
    /// left over.
    pub fn reconcile(&mut self, journal: &mut Journal, stated: &[Held]) -> bool {
        let mapped = stated.iter().filter(|held| !self.is_unmapped(held.entry.extent.start));
        let (mut blocks, segments): (Vec<&Held>, Vec<&Held>) =
            mapped.partition(|held| held.entry.action == Action::Alloc);
        let have = coalesce(self.segments.iter().map(Object::extent));
        let want = coalesce(segments.iter().map(|held| held.entry.extent));
        let wanted: BTreeMap<_, _> =
            blocks.iter().map(|held| (held.entry.extent.start, held.entry.extent.size)).collect();
        let count = self.blocks.len();
        self.idle = Idle::default();
        let is_stale = |block: &&Object| wanted.get(&block.address) != Some(&block.requested);
        let stale: Vec<_> = self.blocks.iter().filter(is_stale).map(|it| it.address).collect();
        for start in stale {
            self.remove_block(journal, start);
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
                block.state = if held.pending { State::Pending } else { State::Live };
            });
        }
        differs
    }
}
