//! Runs a trace backwards, to find what existed before it began.

use std::collections::BTreeMap;

use gpumem_core::model::{Address, Extent, FastMap, holes};

use super::entry::{StateEntry, TraceAction, TraceEntry};

fn restored(entry: TraceEntry, action: TraceAction) -> StateEntry {
    StateEntry { entry: TraceEntry { action, ..entry }, size: None, pending: false }
}

/// Returns the allocator's state before the trace, by undoing every entry from the final state.
pub fn state_before_trace(
    last: &[StateEntry],
    trace: impl Iterator<Item = TraceEntry>,
) -> Vec<StateEntry> {
    let keyed = |held: &StateEntry| (held.entry.extent.start, *held);
    let mut blocks: FastMap<_, _> =
        last.iter().filter(|held| held.entry.action == TraceAction::Alloc).map(keyed).collect();
    let mut segments: BTreeMap<_, _> =
        last.iter().filter(|held| held.entry.action != TraceAction::Alloc).map(keyed).collect();

    // The first allocation or completed free at an address determines what was there before the
    // trace. Addresses are reused constantly, so few entries remain to be undone one by one.
    let mut settled = foldhash::HashSet::default();
    let mut others = Vec::new();
    for entry in trace {
        let start = entry.extent.start;
        match entry.action {
            TraceAction::Alloc | TraceAction::FreeRequested | TraceAction::FreeCompleted
                if settled.contains(&start) => {}
            TraceAction::Alloc => {
                settled.insert(start);
                blocks.remove(&start);
            }
            TraceAction::FreeCompleted => {
                settled.insert(start);
                blocks.insert(start, restored(entry, TraceAction::Alloc));
            }
            _ => others.push(entry),
        }
    }
    for entry in others.into_iter().rev() {
        let start = entry.extent.start;
        match entry.action {
            TraceAction::FreeRequested => {
                let block =
                    blocks.entry(start).or_insert_with(|| restored(entry, TraceAction::Alloc));
                block.pending = false;
            }
            TraceAction::SegmentFree => {
                segments.insert(start, restored(entry, TraceAction::SegmentAlloc));
            }
            TraceAction::SegmentUnmap => {
                segments.insert(start, restored(entry, TraceAction::SegmentMap));
            }
            TraceAction::SegmentAlloc | TraceAction::SegmentMap => {
                cut_out(&mut segments, entry.extent)
            }
            TraceAction::Alloc | TraceAction::FreeCompleted | TraceAction::OutOfMemory => {}
        }
    }
    segments.into_values().chain(blocks.into_values()).collect()
}

/// Takes `cut` out of the segments, and keeps their parts on either side of it.
fn cut_out(segments: &mut BTreeMap<Address, StateEntry>, cut: Extent) {
    let below = segments.range(..cut.end()).rev().map(|(_, held)| *held);
    let overlapping: Vec<_> = below.take_while(|it| it.entry.extent.end() > cut.start).collect();
    for held in overlapping {
        segments.remove(&held.entry.extent.start);
        for extent in holes(held.entry.extent, &[cut]) {
            let entry = TraceEntry { extent, ..held.entry };
            segments.insert(extent.start, StateEntry { entry, ..held });
        }
    }
}
