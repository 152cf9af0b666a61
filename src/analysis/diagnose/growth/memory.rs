//! The kinds of memory that are checked for growth, and the thresholds that all the checks share.

use gpumem_core::model::{Bytes, EventId, Finding, Kind, MemoryKind, Reading, Totals};
use gpumem_core::store::Track;

/// A smaller rise is not worth a finding.
pub const SMALLEST_RISE: Bytes = Bytes::mib(4);
/// The most events that one search may read, so that it is quick enough for the screen.
pub const LONGEST_SCAN: usize = 100_000;

/// One kind of memory that can grow, and how its size is read.
pub struct Memory {
    pub name: MemoryKind,
    /// The start of a finding's sentence, such as "Pinned host".
    pub words: &'static str,
    pub kind: Kind,
    pub of_totals: fn(&Totals) -> Bytes,
    pub of_reading: fn(&Reading) -> Option<Bytes>,
}

pub const MEMORIES: [Memory; 3] = [
    Memory {
        name: MemoryKind::Device,
        words: "Used device",
        kind: Kind::Block,
        of_totals: |totals| totals.used,
        of_reading: |reading| reading.process_device,
    },
    Memory {
        name: MemoryKind::Pinned,
        words: "Pinned host",
        kind: Kind::Pinned,
        of_totals: |totals| totals.pinned,
        of_reading: |reading| reading.pinned,
    },
    Memory {
        name: MemoryKind::Host,
        words: "Pageable host",
        kind: Kind::Host,
        of_totals: |totals| totals.host,
        of_reading: |reading| Some(reading.host_rss?.beyond(reading.pinned.unwrap_or_default())),
    },
];

/// Evicted events are taken to have allocated, so what restates their result counts.
pub fn allocates(track: &Track, id: EventId) -> bool {
    match track.versions(id) {
        _ if track.is_restated(id) => track.evicted_span(id).is_some(),
        (old, Some(new)) => {
            new.kind.is_allocation()
                && old.is_none_or(|old| old.size < new.size || old.committed < new.committed)
        }
        _ => false,
    }
}

/// Returns the last event before `position` that allocates. The events after it are the program's
/// exit.
pub fn last_allocation(track: &Track, position: EventId) -> Option<EventId> {
    track.ids(EventId::FIRST..position).rev().take(LONGEST_SCAN).find(|&id| allocates(track, id))
}

/// Collects the finding of `find` for each kind of memory. `find` also gets the kind's index in
/// `MEMORIES`.
pub fn each_memory(mut find: impl FnMut(usize, &Memory) -> Option<Finding>) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (number, memory) in MEMORIES.iter().enumerate() {
        // The host total includes pinned memory, so the same leak would show twice.
        let repeats = memory.kind == Kind::Host
            && findings.iter().any(|finding| finding.memory == MemoryKind::Pinned);
        if !repeats {
            findings.extend(find(number, memory));
        }
    }
    findings
}
