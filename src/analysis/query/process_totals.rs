//! Computes the totals of a process's own allocations, corrected by the allocator's statistics
//! where those are more accurate than the events.

use gpumem_core::model::{AllocatorState, Bytes, EventId, Oom, PoolKind, Totals};
use gpumem_core::store::{Moment, Track};

/// Returns the track's totals. A pool that is known only by polling counts as it was last seen: XLA
/// unmaps its memory at exit, after the last poll, which would leave buffers with no committed
/// memory behind them.
pub(super) fn process_totals(moment: Moment) -> Totals {
    let mut totals = moment.totals();
    for pool in moment.pools().filter(|pool| pool.is_polled() && pool.used > Some(Bytes::ZERO)) {
        let mapped = moment.objects().filter(|alive| alive.object.pool == pool.name);
        let mapped = mapped.map(|alive| alive.object.totals().committed).sum();
        totals.committed += pool.committed.unwrap_or_default().saturating_sub(mapped);
    }
    Totals { committed: totals.committed.max(totals.used), ..totals }
}

/// Returns the size of the CUDA context as the last sandbox step before `position` measured it.
pub(super) fn context_at(track: &Track, position: EventId) -> Bytes {
    track.step_before(position).and_then(|step| step.reading.context).unwrap_or_default()
}

/// Returns the state of the allocator that ran out of memory, unless it is XLA's host allocator.
pub(super) fn device_allocator(oom: &Oom) -> Option<&AllocatorState> {
    oom.allocator.as_ref().filter(|state| state.kind != Some(PoolKind::XlaHost))
}

/// Returns the track's totals at an OOM. The failing allocator's own figure replaces the traced one
/// for its part of used memory.
pub(super) fn process_totals_at_oom(moment: Moment, oom: &Oom) -> Totals {
    let totals = process_totals(moment);
    let allocator = device_allocator(oom);
    let Some((pool, stated)) = allocator.and_then(|state| Some((state.pool, state.used?))) else {
        return totals;
    };
    let used = totals.used - moment.used_in(pool) + stated;
    Totals { used, committed: totals.committed.max(used), ..totals }
}
