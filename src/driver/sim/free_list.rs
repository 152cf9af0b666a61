//! A simulated pool's free address ranges, and which of its chunks are backed by memory.

use std::collections::BTreeSet;

use gpumem_core::model::{Address, Bytes, Extent};

use super::best_fit::{BestFitList, HoleSerial};
use crate::ExtentSet;

/// The free address ranges (holes) of a simulated pool, and which of its chunks are backed by
/// memory.
///
/// Fully backed holes are kept apart from the rest, because a pool tries them first. The two kinds
/// merge only in `merge_adjacent`.
#[derive(Default)]
pub struct PoolFreeList {
    chunk: Bytes,
    backed: BestFitList,
    unbacked: BestFitList,
    /// The addresses that are backed by memory, in whole chunks.
    mapped: ExtentSet,
    /// The mapped chunks that lie wholly in a hole.
    idle: ExtentSet,
    /// The starts of the backed holes added since the last `merge_adjacent`. No other backed hole
    /// touches an unbacked one.
    recent: BTreeSet<Address>,
    /// The offset that converts a backed hole's serial to one among the unbacked holes. As of the
    /// last `merge_adjacent`, it makes the hole newer than all of those.
    serial_offset: HoleSerial,
}

fn total(runs: &[Extent]) -> Bytes {
    runs.iter().map(|run| run.size).sum()
}

/// Selects up to `wanted` bytes from these ranges in turn, each from its high end.
fn take_from_top(runs: impl IntoIterator<Item = Extent>, mut wanted: Bytes) -> Vec<Extent> {
    let mut drawn = Vec::new();
    for run in runs {
        if wanted.is_zero() {
            break;
        }
        let part = run.size.min(wanted);
        drawn.push(Extent::new(run.end().saturating_sub(part), part));
        wanted -= part;
    }
    drawn
}

impl PoolFreeList {
    pub fn new(reservation: Extent, chunk: Bytes) -> Self {
        Self { chunk, unbacked: BestFitList::of(reservation), ..Self::default() }
    }

    pub fn committed(&self) -> Bytes {
        self.mapped.size()
    }

    /// Adds a freed range that is backed by memory.
    pub fn add_backed(&mut self, part: Extent) {
        let hole = self.backed.add(part);
        self.recent.insert(hole.start);
        self.note_idle(part, hole);
    }

    /// Takes the best fit among the holes that need no new memory.
    pub fn take_backed(&mut self, size: Bytes) -> Option<Address> {
        let block = Extent::new(self.backed.take_best(size)?, size);
        if self.recent.remove(&block.start) {
            self.recent.insert(block.end());
        }
        self.idle.remove(block.widened(self.chunk));
        Some(block.start)
    }

    /// Marks the chunks that became idle when `part` merged into `hole`.
    fn note_idle(&mut self, part: Extent, hole: Extent) {
        let chunks = part.widened(self.chunk).intersection(hole.narrowed(self.chunk));
        for run in self.mapped.present_in(chunks) {
            self.idle.insert(run);
        }
    }

    /// Moves the backed hole that contains `address`, if there is one, to the unbacked list.
    fn demote(&mut self, address: Address) {
        let Some(hole) = self.backed.containing(address) else { return };
        let serial = self.serial_offset + self.backed.serial_of(hole);
        self.backed.remove(hole.start);
        let merged = self.unbacked.add_with_serial(hole, serial);
        self.note_idle(hole, merged);
    }

    /// Merges backed holes into the unbacked holes that they touch.
    fn merge_adjacent(&mut self) {
        self.serial_offset = self.unbacked.reserve_serials_for(&self.backed);
        let recent = std::mem::take(&mut self.recent);
        let mut touching: Vec<_> =
            recent.into_iter().filter_map(|start| self.backed.containing(start)).collect();
        touching.retain(|&hole| self.unbacked.adjoins(hole));
        touching.sort_by_key(|&hole| self.backed.serial_of(hole));
        for hole in touching {
            self.demote(hole.start);
        }
    }

    /// Returns the best fit among all holes, after moving it to the unbacked list if necessary.
    fn best_fit(&mut self, size: Bytes) -> Option<Extent> {
        if let Some(hole) = self.backed.best_fit(size) {
            let rank = (hole.size, self.serial_offset + self.backed.serial_of(hole));
            let rival = self.unbacked.best_fit(size);
            if rival.is_none_or(|rival| rank < (rival.size, self.unbacked.serial_of(rival))) {
                self.demote(hole.start);
            }
        }
        self.unbacked.best_fit(size)
    }

    /// Takes the best fit among all holes, and backs it with memory. `grant` is told how much new
    /// memory that needs. If it grants less, the request fails and the pool keeps what it got.
    pub fn take_any(&mut self, size: Bytes, grant: impl FnOnce(Bytes) -> Bytes) -> Option<Extent> {
        self.merge_adjacent();
        let hole = self.best_fit(size)?;
        let block = Extent::new(self.unbacked.take(hole, size), size);
        self.idle.remove(block.widened(self.chunk));
        if !self.back_with_memory(block, grant) {
            self.unbacked.add(block);
            self.note_idle(block, hole);
            return None;
        }
        let rest = Extent::between(block.end(), hole.end());
        if !rest.size.is_zero() && self.mapped.missing_from(rest).is_empty() {
            self.unbacked.remove(rest.start);
            self.backed.add(rest);
        }
        Some(block)
    }

    fn unmap(&mut self, idle_runs: &[Extent]) {
        for &run in idle_runs {
            self.demote(run.start);
            self.mapped.remove(run);
            self.idle.remove(run);
        }
    }

    /// Backs a block with memory, first by remapping the highest idle chunks and then with new
    /// ones. Returns whether that was enough.
    fn back_with_memory(&mut self, block: Extent, grant: impl FnOnce(Bytes) -> Bytes) -> bool {
        let missing = self.mapped.missing_from(block.widened(self.chunk));
        let needed = total(&missing);
        let moved = take_from_top(self.idle.ranges().rev(), needed);
        let obtained = total(&moved) + grant(needed - total(&moved));
        self.unmap(&moved);
        for run in take_from_top(missing, obtained) {
            self.mapped.insert(run);
        }
        obtained == needed
    }

    fn lowest_hole_with_idle_chunks(&self) -> Option<Extent> {
        let lowest = self.idle.ranges().next()?.start;
        self.backed.containing(lowest).or_else(|| self.unbacked.containing(lowest))
    }

    /// Releases idle chunks until `keep` is left: from the lowest hole up, and in each from its top.
    /// Returns their size.
    pub fn release(&mut self, keep: Bytes) -> Bytes {
        self.merge_adjacent();
        let keep = keep.round_up(self.chunk);
        let before = self.committed();
        while self.committed() > keep
            && let Some(hole) = self.lowest_hole_with_idle_chunks()
        {
            let runs: Vec<_> = self.idle.present_in(hole).collect();
            self.unmap(&take_from_top(runs.into_iter().rev(), self.committed() - keep));
        }
        before - self.committed()
    }
}

#[cfg(test)]
mod tests;
