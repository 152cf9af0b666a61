//! Handles segments that are unmapped without PyTorch's knowledge, as in vLLM's sleep mode. PyTorch
//! still counts them and their blocks, but they hold no memory until they are mapped again.

use gpumem_core::model::{Address, Extent, Object, ObjectKind};
use gpumem_core::store::Journal;

use super::{TorchCacheMirror, UnmappedSegment};
use crate::torch::{TraceAction, TraceEntry};

impl TorchCacheMirror {
    /// Removes the segments in `extent` from the track, and returns whether an unmapped segment now
    /// lies there. Expandable segments are left alone, since PyTorch unmaps and reports those
    /// itself.
    pub fn unmap(&mut self, journal: &mut Journal, extent: Extent) -> bool {
        for segment in self.segments.overlapping(extent) {
            if segment.parent.is_none() {
                let blocks = self.blocks.overlapping(segment.extent());
                self.release(journal, segment.extent());
                self.unmapped.push(UnmappedSegment { segment, blocks });
            }
        }
        self.unmapped.iter().any(|it| it.segment.extent().overlaps(extent))
    }

    /// Restores the unmapped segments in `extent`. Returns whether the mapping backs an ordinary
    /// segment.
    pub fn map_again(&mut self, journal: &mut Journal, extent: Extent) -> bool {
        let is_mapped = |it: &mut UnmappedSegment| it.segment.extent().overlaps(extent);
        for UnmappedSegment { segment, blocks } in self.unmapped.extract_if(.., is_mapped) {
            let segment = journal.add(segment);
            self.segments.insert(segment);
            self.idle.invalidate(segment.extent());
            for block in blocks {
                self.blocks.insert(journal.add(Object { parent: Some(segment.id), ..block }));
            }
        }
        self.segments.containing(extent.start).is_some_and(|segment| segment.parent.is_none())
    }

    pub(super) fn is_unmapped(&self, address: Address) -> bool {
        self.unmapped.iter().any(|it| it.segment.extent().contains(address))
    }

    /// Applies an entry that falls inside an unmapped segment. Returns whether the entry was fully
    /// handled.
    pub(super) fn apply_to_unmapped(&mut self, entry: &TraceEntry) -> bool {
        let start = entry.extent.start;
        let is_its_home = |it: &UnmappedSegment| it.segment.extent().contains(start);
        let Some(index) = self.unmapped.iter().position(is_its_home) else { return false };
        match entry.action {
            TraceAction::Alloc => {
                let extent = Extent::new(start, self.settings.round(entry.extent.size));
                let block = self.object(Object::new(ObjectKind::Block, extent), entry);
                self.unmapped[index].blocks.push(Object { requested: entry.extent.size, ..block });
            }
            TraceAction::FreeRequested => {}
            TraceAction::FreeCompleted => {
                self.unmapped[index].blocks.retain(|it| it.address != start)
            }
            TraceAction::OutOfMemory => return false,
            // The segment is gone, whether or not its addresses have been reused.
            _ => {
                self.unmapped.swap_remove(index);
                return false;
            }
        }
        true
    }
}
