//! Tells a leak from a cache that levels off, and from work that is still under way.

mod floors;
mod leak;
mod piles;
mod plateau;
mod rounds;
mod running;
mod sampled;

use gpumem_core::model::{Bytes, Change, Finding, Kind, MemoryKind, Reading, Totals};
use gpumem_core::store::{Moment, Track};

pub(super) use self::plateau::plateau;
pub(super) use self::running::RunningGrowth;
use super::survival::fatal_failure;
use crate::query::Study;

/// A smaller rise is not worth a finding.
const SMALLEST_RISE: Bytes = Bytes::mib(4);
/// Bounds each search through events, so that the screen can afford this.
const LONGEST_SCAN: usize = 100_000;

struct Memory {
    name: MemoryKind,
    words: &'static str,
    kind: Kind,
    of_totals: fn(&Totals) -> Bytes,
    of_reading: fn(&Reading) -> Option<Bytes>,
}

const MEMORIES: [Memory; 3] = [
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

fn allocates(track: &Track, index: usize) -> bool {
    match track.versions(index) {
        _ if track.is_restated(index) => false,
        (old, Some(new)) => {
            new.kind.is_allocation()
                && old.is_none_or(|old| old.size < new.size || old.committed < new.committed)
        }
        _ => matches!(track.events()[index].change, Change::Outline(_)),
    }
}

/// What `find` says of each memory. It is also given the memory's number.
fn each_memory(mut find: impl FnMut(usize, &Memory) -> Option<Finding>) -> Vec<Finding> {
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

/// `failure` is the index of the one at which the program's work ended, if one did.
fn findings(moment: Moment, study: &Study, failure: Option<usize>) -> Vec<Finding> {
    let covers = moment.track.info.covers;
    let has_events = covers.has_time() && covers.blocks;
    each_memory(|_, memory| match memory.kind {
        _ if covers.steps => floors::in_the_lab(moment, memory),
        _ if !has_events => sampled::growth(moment, memory),
        Kind::Host => sampled::growth(moment, memory),
        Kind::Block if moment.has_polled_pool() => floors::in_totals(moment, memory),
        _ => leak::find(moment, study, memory, failure)
            .or_else(|| (moment.track.thinned > 0).then(|| floors::in_outline(moment, memory))?),
    })
}

pub fn growth(moment: Moment, study: &Study) -> Vec<Finding> {
    let failure = fatal_failure(moment.track).map(|(index, _)| index);
    findings(moment, study, failure.filter(|&index| index <= moment.position()))
}

/// For a caller that has no study of the track.
pub fn growth_so_far(track: &Track) -> Vec<Finding> {
    growth(track.latest(), &Study::of(track))
}

/// What had grown by the failure at `index`, whatever became of the program.
pub(super) fn growth_up_to(moment: Moment, study: &Study, index: usize) -> Vec<Finding> {
    findings(moment, study, Some(index))
}
