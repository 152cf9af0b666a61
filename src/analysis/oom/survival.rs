//! Which failures a program got past, and which one matters.

use gpumem_core::model::{Bytes, Ending, EventId, Exit, MIB, Refusal, Refusals, Resource};
use gpumem_core::store::Track;

/// So many allocations show a program at work, and not only cleaning up. So does one large one.
const FEWEST_ALLOCATIONS: usize = 8;
const LARGE_ALLOCATION: Bytes = MIB;
/// Work that was already queued goes on for a while in a program that is dying.
const FEWEST_BEFORE_DEATH: usize = 64;

fn allocations_in(track: &Track, events: std::ops::Range<EventId>) -> impl Iterator<Item = Bytes> {
    let seen = track.births(events).filter(|it| !track.is_restated(it.born));
    seen.filter(|it| it.object.kind.is_allocation()).map(|it| it.object.size)
}

/// The first of the failures after which the program did no more work. A script runs to its end
/// whatever is refused, so it has none.
pub fn fatal_failure(track: &Track) -> Option<(EventId, &Refusal)> {
    if !track.info.covers.can_stop_at_oom() {
        return None;
    }
    let has_died = track.info.ended.is_some_and(Ending::is_death);
    let mut fatal = None;
    for (id, refusal) in track.failures(track.all()).rev() {
        let end = fatal.map_or(track.end(), |(later, _)| later);
        let after = || allocations_in(track, id..end);
        let has_gone_on = if track.info.covers.refusals == Refusals::Quoted {
            refusal.circumstances.is_followed_by_work
        } else if has_died && fatal.is_none() {
            after().nth(FEWEST_BEFORE_DEATH - 1).is_some()
        } else {
            after()
                .zip(1..)
                .any(|(size, count)| size >= LARGE_ALLOCATION || count >= FEWEST_ALLOCATIONS)
        };
        // What was evicted is long past.
        if has_gone_on || !track.has_detail(id) {
            break;
        }
        fatal = Some((id, refusal));
    }
    fatal
}

/// Whether it was refused device memory, and did no more work.
pub fn has_run_out(track: &Track) -> bool {
    fatal_failure(track).is_some_and(|(_, refusal)| refusal.resource == Resource::Device)
}

/// Whether it runs out again and again to the end, as a loop does that skips each batch too large.
/// The failures that cuDNN catches while it chooses algorithms come only at the start.
pub fn keeps_running_out(track: &Track) -> bool {
    let of_device =
        |events| track.failures(events).filter(|(_, it)| it.resource == Resource::Device);
    let last_quarter = EventId(track.end().0 / 4 * 3)..track.end();
    of_device(track.all()).nth(1).is_some() && of_device(last_quarter).next().is_some()
}

/// The one that the program did not get past, or else the first.
pub fn failure_that_matters(track: &Track) -> Option<(EventId, &Refusal)> {
    fatal_failure(track).or_else(|| track.first_failure())
}

/// Whether the program went on working after the failure at `id`. That a script does so says
/// nothing, since it always runs to its end.
pub fn is_survived(track: &Track, id: EventId) -> bool {
    track.info.covers.can_stop_at_oom() && fatal_failure(track).is_none_or(|(fatal, _)| id < fatal)
}

/// From this event on, failures were not survived. A program that ends well has survived them all,
/// even if it did nothing more.
pub fn first_unsurvived(track: &Track) -> EventId {
    let has_ended_well =
        matches!(track.info.ended, Some(Ending::Exited(Exit::Code(0)) | Ending::Preempted));
    fatal_failure(track).filter(|_| !has_ended_well).map_or(EventId::NEVER, |(id, _)| id)
}
