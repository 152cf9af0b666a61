//! Decides which heap scan's findings a block keeps.

use foldhash::HashSet;
use gpumem_core::model::{Annotation, EventId, HolderKind, Object, ObjectId, Symbol};
use gpumem_core::store::{Journal, Track};

use super::message::{HeapScan, LiveArray, ScanOccasion};

/// Remembers the blocks whose holder was found at an OOM, which no later scan changes.
#[derive(Default)]
pub struct ScannedBlocks {
    held_at_oom: HashSet<ObjectId>,
}

impl ScannedBlocks {
    pub fn forget_evicted(&mut self, track: &Track) {
        self.held_at_oom.retain(|&block| track.annotation(block).is_some());
    }

    fn replaces_holder(
        &self,
        scan: &HeapScan,
        array: &LiveArray,
        block: &Object,
        known: &Annotation,
    ) -> bool {
        match scan.occasion {
            _ if array.holder.is_none() => false,
            _ if self.held_at_oom.contains(&block.id) => false,
            ScanOccasion::Oom | ScanOccasion::Routine | ScanOccasion::Attach => true,
            // The model of a function that has returned is garbage at exit, but was not in the run.
            ScanOccasion::Exit if array.holder == Some(HolderKind::Garbage) => {
                known.holder.is_none() && array.name.is_empty()
            }
            ScanOccasion::Exit => known.holder.is_none() || !array.release.is_empty(),
        }
    }

    /// Returns a block's annotation with what a scan has found about an array on it.
    pub fn merge(
        &mut self,
        scan: &HeapScan,
        array: &LiveArray,
        block: &Object,
        known: &Annotation,
        position: EventId,
        journal: &mut Journal,
    ) -> Annotation {
        let mut merged = known.clone();
        let replaces_holder = self.replaces_holder(scan, array, block, known);
        if replaces_holder {
            (merged.holder, merged.held_at) = (array.holder, position);
            merged.held_because = journal.symbol(&array.held);
            merged.release = journal.symbol(&array.release);
            merged.scope = journal.symbol(&array.function);
            let half = block.requested / 2;
            merged.viewed =
                array.covered.filter(|&it| it.max(array.bytes) <= half).map(|_| array.bytes);
            if scan.occasion == ScanOccasion::Oom {
                self.held_at_oom.insert(block.id);
            }
        }
        // A name starts from its holder's variable, unless it is one within a model.
        let has_model_name = known.role.is_some() && array.role.is_none();
        if known.name == Symbol::default() && known.holder.is_none()
            || replaces_holder && !has_model_name
        {
            merged.name = journal.symbol(&array.name);
        }
        // What the optimizer or the model owns belongs there, whichever module made it.
        if !array.module.is_empty() {
            merged.module = journal.symbol(&array.module);
        }
        merged.role = known.role.or(array.role);
        if known.shape.is_none() {
            merged.shape = Some(array.shape.clone());
        }
        if known.dtype == Symbol::default() {
            merged.dtype = journal.symbol(scan.dtypes.get(array.dtype).map_or("", String::as_str));
        }
        merged
    }
}
