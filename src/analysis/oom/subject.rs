//! Chooses the track of a history that an answer is about.

use gpumem_core::store::{History, Track};

use super::survival::{failure_that_matters, fatal_failure};

/// The track to speak of: the first to meet a failure that it did not get past, or else the first
/// to fail at all, or else the one that used most.
pub fn subject(history: &History) -> Option<usize> {
    subject_among(history, |_| true)
}

/// As `subject`, of the tracks whose numbers are allowed.
pub fn subject_among(history: &History, is_allowed: impl Fn(usize) -> bool) -> Option<usize> {
    let tracks = || history.tracks.iter().enumerate().filter(|&(number, _)| is_allowed(number));
    // Each simulated run has its own clock, so the lab's runs go by their order.
    let failed_at = |track: &Track| {
        let (id, _) = failure_that_matters(track)?;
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
