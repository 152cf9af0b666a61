//! Finds memory that keeps growing, and tells a leak from a cache that levels off or work that is
//! still under way.

mod candidates;
mod floors;
mod leak;
mod memory;
mod plateau;
mod rounds;
mod sampled;

use gpumem_core::model::{EventId, Finding, ObjectKind};
use gpumem_core::store::{Moment, Track};

pub(super) use self::floors::GrowthIndex;
use self::memory::each_memory;
pub(super) use self::plateau::plateau;
use crate::oom::fatal_failure;
use crate::query::TrackAnalysis;

/// Finds what has grown up to `moment`. `oom` is the OOM at which the program's work ended, if one
/// did.
pub fn growth_up_to(
    moment: Moment,
    analysis: &TrackAnalysis,
    oom: Option<EventId>,
) -> Vec<Finding> {
    let covers = moment.track.info.covers;
    if covers.advances_by_command() {
        return GrowthIndex::default().findings(moment);
    }
    let has_events = covers.has_time() && covers.blocks;
    each_memory(|number, memory| match memory.kind {
        kind if kind == ObjectKind::Host || !has_events => sampled::growth(moment, memory),
        ObjectKind::Block if moment.has_polled_pool() => floors::in_totals(moment, number),
        _ => leak::find(moment, analysis, memory, oom).or_else(|| {
            (moment.track.evicted() > 0).then(|| floors::across_evictions(moment, memory))?
        }),
    })
}

pub fn growth(moment: Moment, analysis: &TrackAnalysis) -> Vec<Finding> {
    let failure = fatal_failure(moment.track).map(|(id, _)| id);
    growth_up_to(moment, analysis, failure.filter(|&id| id <= moment.position()))
}

/// Finds growth up to the end of the track, for a caller that has no `TrackAnalysis` of it.
pub fn growth_so_far(track: &Track) -> Vec<Finding> {
    growth(track.latest(), &TrackAnalysis::of(track))
}
