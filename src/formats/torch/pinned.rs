//! Follows PyTorch's cache of pinned host memory, in which each segment holds one block at most.

use gpumem_core::model::{Address, Extent, FastMap, Kind, Object};
use gpumem_core::store::Journal;

use super::entry::{Action, TraceEntry};

/// The segments and blocks of PyTorch's pinned host allocator, reconstructed from its trace
/// entries.
#[derive(Default)]
pub struct Pinned {
    segments: FastMap<Address, Object>,
    blocks: FastMap<Address, Object>,
}

fn remove(objects: &mut FastMap<Address, Object>, journal: &mut Journal, start: Address) {
    if let Some(object) = objects.remove(&start) {
        journal.remove(&object);
    }
}

impl Pinned {
    pub fn apply(&mut self, journal: &mut Journal, entry: &TraceEntry) {
        let Extent { start, size } = entry.extent;
        // Whatever happens at an address, the block that was there is gone.
        remove(&mut self.blocks, journal, start);
        match entry.action {
            Action::SegmentAlloc => {
                remove(&mut self.segments, journal, start);
                let segment = Object::backed(Kind::Pinned, entry.extent);
                self.segments
                    .insert(start, journal.add(Object { origin: entry.origin, ..segment }));
            }
            Action::SegmentFree => remove(&mut self.segments, journal, start),
            Action::Alloc => {
                let Some(segment) = self.segments.get(&start) else { return };
                let block = Object {
                    parent: Some(segment.id),
                    origin: entry.origin,
                    requested: size.min(segment.size),
                    ..Object::new(Kind::Staging, segment.extent())
                };
                self.blocks.insert(start, journal.add(block));
            }
            _ => {}
        }
    }
}
