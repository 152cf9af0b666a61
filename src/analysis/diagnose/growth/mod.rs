//! Finds memory that keeps growing, and tells a leak from a cache that levels off or work that is
//! still under way.

mod floors;
mod leak;
mod memory;
mod piles;
mod plateau;
mod rounds;
mod sampled;

use gpumem_core::model::{EventId, Finding, Kind};
use gpumem_core::store::{Moment, Track};

pub(super) use self::floors::GrowthIndex;
use self::memory::each_memory;
pub(super) use self::plateau::plateau;
use crate::oom::fatal_failure;
use crate::query::Study;

/// `failure` is the one at which the program's work ended, if one did.
fn findings(moment: Moment, study: &Study, failure: Option<EventId>) -> Vec<Finding> {
    let covers = moment.track.info.covers;
    if covers.advances_by_command() {
        return GrowthIndex::default().findings(moment);
    }
    let has_events = covers.has_time() && covers.blocks;
    each_memory(|number, memory| match memory.kind {
        _ if !has_events => sampled::growth(moment, memory),
        Kind::Host => sampled::growth(moment, memory),
        Kind::Block if moment.has_polled_pool() => floors::in_totals(moment, number),
        _ => leak::find(moment, study, memory, failure).or_else(|| {
            (moment.track.evicted() > 0).then(|| floors::in_outline(moment, memory))?
        }),
    })
}

pub fn growth(moment: Moment, study: &Study) -> Vec<Finding> {
    let failure = fatal_failure(moment.track).map(|(id, _)| id);
    findings(moment, study, failure.filter(|&id| id <= moment.position()))
}

/// Finds growth up to the end of the track, for a caller that has no `TrackIndex` of it.
pub fn growth_so_far(track: &Track) -> Vec<Finding> {
    growth(track.latest(), &Study::of(track))
}

/// What had grown by the failure at `id`, whatever became of the program.
pub(super) fn growth_up_to(moment: Moment, study: &Study, id: EventId) -> Vec<Finding> {
    findings(moment, study, Some(id))
}
