//! Chooses the track of a history that an answer is about.

use gpumem_core::store::{History, Track};

use super::survival::{fatal_failure, main_failure};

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
    let failures = tracks().filter_map(|(number, track)| Some((failed_at(track)?, number)));
    if let Some((_, number)) = failures.min() {
        return Some(number);
    }
    let peak =
        |track: &Track| track.span(track.all()).map(|span| span.high.committed.max(span.high.used));
    tracks().rev().max_by_key(|(_, track)| peak(track)).map(|(number, _)| number)
}
