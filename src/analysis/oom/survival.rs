//! Decides which OOMs a program survived, and which track and OOM to report.

use gpumem_core::model::{
    Bytes, EventId, MIB, Oom, OomCoverage, ProcessEnd, ProcessExit, RequestedResource,
};
use gpumem_core::store::{History, Track};

/// This many allocations after an OOM show that the program is still working and not just cleaning
/// up. So does one of `LARGE_ALLOCATION` bytes.
const MIN_ALLOCATIONS: usize = 8;
const LARGE_ALLOCATION: Bytes = MIB;
/// A program that later died needs this many allocations to count as having survived, because work
/// that was already queued continues for a while.
const MIN_ALLOCATIONS_BEFORE_DEATH: usize = 64;

fn allocations_in(track: &Track, events: std::ops::Range<EventId>) -> impl Iterator<Item = Bytes> {
    let seen = track.births(events).filter(|it| !track.is_restated(it.born));
    seen.filter(|it| it.object.kind.is_allocation()).map(|it| it.object.size)
}

/// Returns the first of the OOMs after which the program did no more work. A script has none,
/// because it runs to its end whatever fails.
pub fn fatal_failure(track: &Track) -> Option<(EventId, &Oom)> {
    if !track.info.covers.can_stop_at_oom() {
        return None;
    }
    let has_died = track.info.ended.is_some_and(ProcessEnd::is_failure);
    let mut fatal = None;
    for (id, oom) in track.failures(track.all()).rev() {
        let end = fatal.map_or(track.end(), |(later, _)| later);
        let after = || allocations_in(track, id..end);
        let has_gone_on = if track.info.covers.ooms == OomCoverage::Quoted {
            oom.circumstances.is_followed_by_work
        } else if has_died && fatal.is_none() {
            after().nth(MIN_ALLOCATIONS_BEFORE_DEATH - 1).is_some()
        } else {
            after().zip(1..).any(|(size, nth)| size >= LARGE_ALLOCATION || nth >= MIN_ALLOCATIONS)
        };
        // What was evicted is long past.
        if has_gone_on || !track.has_detail(id) {
            break;
        }
        fatal = Some((id, oom));
    }
    fatal
}

/// Whether the program ran out of device memory and did no more work.
pub fn has_run_out(track: &Track) -> bool {
    fatal_failure(track).is_some_and(|(_, oom)| oom.resource == RequestedResource::Device)
}

/// Whether the program keeps running out of device memory until its end, like a loop that skips
/// each batch that is too large. The OOMs that cuDNN catches while it chooses algorithms do not
/// count, because they come only at the start.
pub fn keeps_running_out(track: &Track) -> bool {
    let of_device =
        |events| track.failures(events).filter(|(_, it)| it.resource == RequestedResource::Device);
    let last_quarter = EventId(track.end().0 / 4 * 3)..track.end();
    of_device(track.all()).nth(1).is_some() && of_device(last_quarter).next().is_some()
}

/// Returns the OOM to report: the fatal one, or else the first.
pub fn main_failure(track: &Track) -> Option<(EventId, &Oom)> {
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
    let endings = [ProcessEnd::Exited(ProcessExit::Code(0)), ProcessEnd::Preempted];
    let has_ended_well = track.info.ended.is_some_and(|ending| endings.contains(&ending));
    fatal_failure(track).filter(|_| !has_ended_well).map_or(EventId::NEVER, |(id, _)| id)
}

/// Returns the index of the track to report on: the first to have a fatal OOM, or else the first to
/// have any OOM, or else the one with the highest peak.
pub fn main_track(history: &History) -> Option<usize> {
    main_track_among(history, |_| true)
}

/// Chooses a track as `main_track` does, among those whose index passes `is_allowed`.
pub fn main_track_among(history: &History, is_allowed: impl Fn(usize) -> bool) -> Option<usize> {
    let tracks = || history.tracks.iter().enumerate().filter(|&(number, _)| is_allowed(number));
    // Each simulated run has its own clock, so the sandbox's tracks are compared by their order.
    let failed_at = |track: &Track| {
        let (id, _) = main_failure(track)?;
        let time = track.info.covers.shares_clock().then(|| track.time_of(id));
        Some((fatal_failure(track).is_none(), time))
    };
    let first = tracks().filter_map(|(number, track)| Some((failed_at(track)?, number))).min();
    let peak =
        |track: &Track| track.span(track.all()).map(|it| it.high.committed.max(it.high.used));
    let fullest = || tracks().rev().max_by_key(|(_, track)| peak(track)).map(|(number, _)| number);
    first.map(|(_, number)| number).or_else(fullest)
}
