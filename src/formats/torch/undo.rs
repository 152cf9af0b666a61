//! Runs a trace backwards, to find what existed before it began.

use std::collections::BTreeMap;

use gpumem_core::model::{Address, Extent, FastMap, holes};

use super::entry::{Action, Held, TraceEntry};

fn restored(entry: TraceEntry, action: Action) -> Held {
    Held { entry: TraceEntry { action, ..entry }, size: None, pending: false }
}

/// Returns the allocator's state before the trace, by undoing every entry from the final state.
pub fn undo(last: &[Held], trace: impl Iterator<Item = TraceEntry>) -> Vec<Held> {
    let keyed = |held: &Held| (held.entry.extent.start, *held);
    let mut blocks: FastMap<_, _> =
        last.iter().filter(|held| held.entry.action == Action::Alloc).map(keyed).collect();
    let mut segments: BTreeMap<_, _> =
        last.iter().filter(|held| held.entry.action != Action::Alloc).map(keyed).collect();

    // The first allocation or completed free at an address determines what was there before the
    // trace. Addresses are reused constantly, so few entries remain to be undone one by one.
    let mut settled = foldhash::HashSet::default();
    let mut others = Vec::new();
    for entry in trace {
        let start = entry.extent.start;
        match entry.action {
            Action::Alloc | Action::FreeRequested | Action::FreeCompleted
                if settled.contains(&start) => {}
            Action::Alloc => {
                settled.insert(start);
                blocks.remove(&start);
            }
            Action::FreeCompleted => {
                settled.insert(start);
                blocks.insert(start, restored(entry, Action::Alloc));
            }
            _ => others.push(entry),
        }
    }
    for entry in others.into_iter().rev() {
        let start = entry.extent.start;
        match entry.action {
            Action::FreeRequested => {
                let block = blocks.entry(start).or_insert_with(|| restored(entry, Action::Alloc));
                block.pending = false;
            }
            Action::SegmentFree => {
                segments.insert(start, restored(entry, Action::SegmentAlloc));
            }
            Action::SegmentUnmap => {
                segments.insert(start, restored(entry, Action::SegmentMap));
            }
            Action::SegmentAlloc | Action::SegmentMap => cut_out(&mut segments, entry.extent),
            Action::Alloc | Action::FreeCompleted | Action::OutOfMemory => {}
        }
    }
    segments.into_values().chain(blocks.into_values()).collect()
}

/// Takes `cut` out of the segments, and keeps their parts on either side of it.
fn cut_out(segments: &mut BTreeMap<Address, Held>, cut: Extent) {
    let overlapping: Vec<_> = segments
        .range(..cut.end())
        .rev()
        .map(|(_, held)| *held)
        .take_while(|held| held.entry.extent.end() > cut.start)
        .collect();
    for held in overlapping {
        segments.remove(&held.entry.extent.start);
        for extent in holes(held.entry.extent, &[cut]) {
            let entry = TraceEntry { extent, ..held.entry };
            segments.insert(extent.start, Held { entry, ..held });
        }
    }
}
