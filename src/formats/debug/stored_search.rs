//! Searches the events of a recording that are not in memory, a part at a time.

use std::ops::Range;

use anyhow::Result;
use gpumem_analysis::debug::{Direction, Hit, Search};
use gpumem_analysis::query::TrackAnalysis;
use gpumem_core::model::EventId;
use gpumem_core::store::recording::{Detail, EventBudget, StoredAt};

use crate::files::read_again;
use crate::progress::LoadProgress;

/// Most hits are near, so the first part is short. Each later one is twice as long.
const FIRST_PART: u64 = 1 << 15;
/// A part of this many events takes about 160 MiB.
const LONGEST_PART: u64 = 1 << 21;

/// Searches `ids` in the file. It ends with an error once `progress` is cancelled.
pub fn search_stored(
    search: &Search,
    stored_at: &StoredAt,
    budget: EventBudget,
    mut ids: Range<EventId>,
    progress: &LoadProgress,
) -> Result<Option<Hit>> {
    let part_of = |ids: &Range<EventId>, length: u64| match search.direction {
        Direction::Forward => ids.start..ids.end.min(ids.start + length),
        Direction::Backward => ids.start.max(ids.end - length)..ids.end,
    };
    let mut length = FIRST_PART;
    while !ids.is_empty() {
        let part = part_of(&ids, length);
        let detail = Detail::Between(part.start - Search::CONTEXT, part.end + Search::CONTEXT);
        let mut track = read_again(stored_at, budget, detail, progress)?;
        // What is still missing, `--record-limit` has taken out of the file.
        track.stored_at = None;
        let analysis = search.needs_analysis().then(|| TrackAnalysis::of(&track));
        if let Some(hit) = search.run_past_evicted(&track, analysis.as_ref(), part.clone()) {
            return Ok(Some(hit));
        }
        ids = search.rest_of(ids, &part);
        length = LONGEST_PART.min(2 * length);
        while !ids.is_empty() && !search.may_hit(&track, part_of(&ids, length)) {
            ids = search.rest_of(ids.clone(), &part_of(&ids, length));
        }
    }
    Ok(None)
}
