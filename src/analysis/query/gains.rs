//! Finds which parts of a GPU's memory grew over a range of events.

use std::ops::Range;

use gpumem_core::model::{Bytes, EventId, Share};
use gpumem_core::store::Track;

use super::bands::{Band, Bands};
use super::slices::Holding;

/// Returns each part that grew, with its increase. Memory that was released to the driver makes
/// `Share::Free` grow.
pub fn gains(track: &Track, bands: &Bands, events: Range<EventId>) -> Vec<(Holding, Bytes)> {
    if !track.has_detail(events.start) || !track.has_detail(events.end) {
        return Vec::new();
    }
    let holdings = |position: EventId| {
        let totals = track.totals_at(position);
        let step = track.step_before(position);
        let context = step.and_then(|step| step.reading.context).unwrap_or_default();
        let owners = Band::all().map(Holding::Band).zip(bands.at(track, position));
        let rest = [
            (Share::Context, context),
            (Share::Idle, totals.idle()),
            (Share::Free, Bytes::MAX - totals.committed - context),
        ];
        owners.chain(rest.map(|(share, size)| (Holding::Share(share), size)))
    };
    let changes = holdings(events.start).zip(holdings(events.end));
    let gains = changes.map(|((_, before), (holding, after))| (holding, after.beyond(before)));
    gains.filter(|(_, gain)| !gain.is_zero()).collect()
}
