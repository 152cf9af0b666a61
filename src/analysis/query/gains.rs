//! Finds which parts of a GPU's memory grew over a range of events.

use std::ops::Range;

use gpumem_core::model::{Bytes, EventId, UsageCategory};
use gpumem_core::store::Track;

use super::bands::{OwnerBand, OwnerBands};
use super::slices::SliceOwner;

/// Returns each part that grew, with its increase. Memory that was released to the driver makes
/// `UsageCategory::Free` grow.
pub fn gains(
    track: &Track,
    bands: &OwnerBands,
    events: Range<EventId>,
) -> Vec<(SliceOwner, Bytes)> {
    if !track.has_detail(events.start) || !track.has_detail(events.end) {
        return Vec::new();
    }
    let holdings = |position: EventId| {
        let totals = track.totals_at(position);
        let step = track.step_before(position);
        let context = step.and_then(|step| step.reading.context).unwrap_or_default();
        let owners = OwnerBand::all().map(SliceOwner::Band).zip(bands.at(track, position));
        let rest = [
            (UsageCategory::Context, context),
            (UsageCategory::Idle, totals.idle()),
            (UsageCategory::Free, Bytes::MAX - totals.committed - context),
        ];
        owners.chain(rest.map(|(share, size)| (SliceOwner::Share(share), size)))
    };
    let changes = holdings(events.start).zip(holdings(events.end));
    let gains =
        changes.map(|((_, before), (holding, after))| (holding, after.saturating_sub(before)));
    gains.filter(|(_, gain)| !gain.is_zero()).collect()
}
