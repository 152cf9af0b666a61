//! Follows PyTorch's cache of pinned host memory, in which each segment holds one block at most.

use gpumem_core::model::{Address, Extent, FastMap, Object, ObjectKind};
use gpumem_core::store::Journal;

use super::entry::{TraceAction, TraceEntry};

/// The segments and blocks of PyTorch's pinned host allocator, reconstructed from its trace
/// entries.
#[derive(Default)]
pub struct PinnedCacheMirror {
    segments: FastMap<Address, Object>,
    blocks: FastMap<Address, Object>,
}

fn remove(objects: &mut FastMap<Address, Object>, journal: &mut Journal, start: Address) {
    if let Some(object) = objects.remove(&start) {
        journal.remove(&object);
    }
}

impl PinnedCacheMirror {
    pub fn apply(&mut self, journal: &mut Journal, entry: &TraceEntry) {
        let Extent { start, size } = entry.extent;
        // Whatever happens at an address, the block that was there is gone.
        remove(&mut self.blocks, journal, start);
        match entry.action {
            TraceAction::SegmentAlloc => {
                remove(&mut self.segments, journal, start);
                let segment = Object::backed(ObjectKind::Pinned, entry.extent);
                self.segments
                    .insert(start, journal.add(Object { origin: entry.origin, ..segment }));
            }
            TraceAction::SegmentFree => remove(&mut self.segments, journal, start),
            TraceAction::Alloc => {
                let Some(segment) = self.segments.get(&start) else { return };
                let block = Object {
                    parent: Some(segment.id),
                    origin: entry.origin,
                    requested: size.min(segment.size),
                    ..Object::new(ObjectKind::Staging, segment.extent())
                };
                self.blocks.insert(start, journal.add(block));
            }
            _ => {}
        }
    }
}
