//! Finds memory that keeps growing, and tells a leak from a cache that levels off or work that is
//! still under way.

mod candidates;
mod floors;
mod leak;
mod memory;
mod plateau;
mod rounds;
mod sampled;
mod warnings;

use gpumem_core::model::{EventId, Finding, ObjectKind};
use gpumem_core::store::{Moment, Track};

pub(super) use self::floors::GrowthIndex;
pub(super) use self::leak::FoundLeak;
use self::memory::{MEMORIES, each_memory};
pub(super) use self::plateau::plateau;
pub use self::warnings::{GrowthWarning, GrowthWatch};
use crate::oom::fatal_failure;
use crate::query::TrackAnalysis;

/// Finds what has grown up to `moment`. `oom` is the OOM at which the program's work ended, if one
/// did.
fn growth_up_to(moment: Moment, analysis: &TrackAnalysis, oom: Option<EventId>) -> Vec<Finding> {
    let covers = moment.track.info.covers;
    if covers.advances_by_command() {
        return GrowthIndex::default().findings(moment);
    }
    each_memory(|number, _| Some(leak_in(moment, analysis, number, oom)?.finding))
}

/// Finds the growth of one of `MEMORIES` in a program.
fn leak_in(
    moment: Moment,
    analysis: &TrackAnalysis,
    number: usize,
    oom: Option<EventId>,
) -> Option<FoundLeak> {
    let (covers, memory) = (moment.track.info.covers, &MEMORIES[number]);
    let has_events = covers.has_time() && covers.blocks;
    match memory.kind {
        kind if kind == ObjectKind::Host || !has_events => {
            sampled::growth(moment, memory).map(Into::into)
        }
        ObjectKind::Block if moment.has_polled_pool() => {
            floors::in_totals(moment, number).map(Into::into)
        }
        _ => leak::find(moment, analysis, memory, oom).or_else(|| {
            (moment.track.evicted() > 0)
                .then(|| floors::across_evictions(moment, memory))?
                .map(Into::into)
        }),
    }
}

/// Finds a program's leak of device memory up to `moment`, which may be that of the OOM `oom`.
pub fn device_leak(
    moment: Moment,
    analysis: &TrackAnalysis,
    oom: Option<EventId>,
) -> Option<FoundLeak> {
    let number = MEMORIES.iter().position(|memory| memory.kind == ObjectKind::Block)?;
    leak_in(moment, analysis, number, oom)
}

pub fn growth(moment: Moment, analysis: &TrackAnalysis) -> Vec<Finding> {
    let failure = fatal_failure(moment.track).map(|(id, _)| id);
    growth_up_to(moment, analysis, failure.filter(|&id| id <= moment.position()))
}

/// Finds growth up to the end of the track, for a caller that has no `TrackAnalysis` of it.
pub fn growth_so_far(track: &Track) -> Vec<Finding> {
    growth(track.latest(), &TrackAnalysis::of(track))
}
