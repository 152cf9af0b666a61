//! The kinds of memory that are checked for growth, and the thresholds that all the checks share.

use gpumem_core::model::{Bytes, EventId, Finding, MemoryKind, ObjectKind, Reading, Totals};
use gpumem_core::store::Track;

/// A smaller rise is not worth a finding.
pub const SMALLEST_RISE: Bytes = Bytes::mib(4);
/// The most events that one search may read, so that it is quick enough for the screen.
pub const LONGEST_SCAN: usize = 100_000;

/// A kind of memory that is checked for growth (device, pinned or host), and how its size is read.
pub struct MemoryMetric {
    pub name: MemoryKind,
    /// The start of a finding's sentence, such as "Pinned host".
    pub label: &'static str,
    pub kind: ObjectKind,
    pub of_totals: fn(&Totals) -> Bytes,
    pub of_reading: fn(&Reading) -> Option<Bytes>,
}

pub const MEMORIES: [MemoryMetric; 3] = [
    MemoryMetric {
        name: MemoryKind::Device,
        label: "Used device",
        kind: ObjectKind::Block,
        of_totals: |totals| totals.used,
        of_reading: |reading| reading.process_device,
    },
    MemoryMetric {
        name: MemoryKind::Pinned,
        label: "Pinned host",
        kind: ObjectKind::Pinned,
        of_totals: |totals| totals.pinned,
        of_reading: |reading| reading.pinned,
    },
    MemoryMetric {
        name: MemoryKind::Host,
        label: "Pageable host",
        kind: ObjectKind::Host,
        of_totals: |totals| totals.host,
        of_reading: |it| Some(it.host_rss?.saturating_sub(it.pinned.unwrap_or_default())),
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
pub fn each_memory(mut find: impl FnMut(usize, &MemoryMetric) -> Option<Finding>) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (number, memory) in MEMORIES.iter().enumerate() {
        // The host total includes pinned memory, so the same leak would show twice.
        let repeats = memory.kind == ObjectKind::Host
            && findings.iter().any(|finding| finding.memory == MemoryKind::Pinned);
        if !repeats {
            findings.extend(find(number, memory));
        }
    }
    findings
}
