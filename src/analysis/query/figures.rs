//! Computes a history's summary figures, such as peak and final memory, over all its tracks.

use std::ops::{Add, Range};

use gpumem_core::model::{
    Bytes, CommandVerb, Framework, PoolKind, SummaryFigures, Symbol, Time, TimeCoverage,
};
use gpumem_core::store::{History, Track};

use super::process_totals::process_totals;

/// Returns the framework and the pool of a real program whose framework blocks are traced.
/// PyTorch's pool is preferred.
pub fn framework_pool(track: &Track) -> Option<(Framework, Symbol)> {
    let end = track.latest();
    let allocations = |pool| track.tally(pool).allocations;
    // Blocks from before attaching count as no allocations.
    let is_used = |pool| allocations(pool) > 0 || !track.tally(pool).peak.used.is_zero();
    let pools = end.pools().filter(|_| track.info.covers.sees_whole_program());
    let known = pools.filter_map(|pool| match pool.kind {
        PoolKind::Torch => Some((Framework::PyTorch, pool.name)),
        PoolKind::Xla if !pool.is_polled() && is_used(pool.name) => {
            Some((Framework::Xla, pool.name))
        }
        _ => None,
    });
    known.max_by_key(|&(it, pool)| (it == Framework::PyTorch, allocations(pool)))
}

/// Returns one track's summary figures. If a framework's pool is traced, only its blocks count, and
/// the libraries' own memory is left out.
pub fn track_figures(track: &Track) -> SummaryFigures {
    let covers = track.info.covers;
    let end = track.latest();
    if !covers.blocks {
        return SummaryFigures::default();
    }
    let (only_framework, pool) = framework_pool(track).unzip();
    let cache = pool.map(|pool| track.tally(pool));
    let allocations = cache.map_or(track.allocations(), |cache| cache.allocations);
    let peak = cache.map_or_else(|| track.highest(), |cache| cache.peak);
    let last = cache.map_or_else(|| process_totals(end), |cache| cache.now);
    let polled_peak = end.pools().find_map(|pool| pool.peak_used);
    // A snapshot that was taken with recording off says only what was there at its end.
    let is_final_state_only = covers.has_time()
        && !covers.samples
        && track.evicted() == 0
        && track.end().previous().is_some_and(|last| track.is_restated(last));
    let has_requests = covers.time != TimeCoverage::Instant && !covers.lacks_segments();
    let has_peaks = covers.has_time() && !is_final_state_only;
    let highest = |traced: Bytes| traced.max(polled_peak.unwrap_or_default());
    SummaryFigures {
        only_framework,
        allocations: (polled_peak.is_none() && !is_final_state_only).then_some(allocations),
        peak_requested: (has_requests && !is_final_state_only).then(|| highest(peak.requested)),
        peak_used: has_peaks.then(|| highest(peak.used)),
        peak_committed: has_peaks.then_some(peak.committed),
        final_used: Some(last.used),
        final_committed: covers.has_time().then_some(last.committed.max(last.used)),
        final_pinned: covers.host.then(|| end.totals().pinned),
        tracks: 1,
    }
}

/// Combines the byte figures of `a` and `b`. Allocation counts are left out, since they add up over
/// all tracks, whenever those were live.
fn combined(a: SummaryFigures, b: SummaryFigures, by: fn(Bytes, Bytes) -> Bytes) -> SummaryFigures {
    let both = |figure: fn(&SummaryFigures) -> Option<Bytes>| {
        figure(&a).into_iter().chain(figure(&b)).reduce(by)
    };
    SummaryFigures {
        peak_requested: both(|figures| figures.peak_requested),
        peak_used: both(|figures| figures.peak_used),
        peak_committed: both(|figures| figures.peak_committed),
        final_used: both(|figures| figures.final_used),
        final_committed: both(|figures| figures.final_committed),
        final_pinned: both(|figures| figures.final_pinned),
        ..SummaryFigures::default()
    }
}

/// One process's peak and final memory on one GPU, with an interval that decides which peaks are
/// added up: those whose intervals overlap. It is real time only for a sampled process.
struct TrackPeriod {
    start: Time,
    end: Time,
    figures: SummaryFigures,
}

/// Returns each track's period, sorted by start. The sandbox's tracks follow one another, while a
/// file's devices all exist at once.
fn track_periods<'a>(tracks: impl Iterator<Item = &'a Track>) -> Vec<TrackPeriod> {
    let mut lives = Vec::new();
    let mut turn = 0;
    for track in tracks {
        let Range { start, end } = if !track.info.covers.shares_clock() {
            let is_first = track.step(0).is_some_and(|step| step.verb == CommandVerb::Start);
            turn = if is_first { 0 } else { turn + 1 };
            Time(turn)..Time(turn)
        } else if track.info.covers.samples {
            track.period()
        } else {
            Time(0)..Time(u64::MAX)
        };
        lives.push(TrackPeriod { start, end, figures: track_figures(track) });
    }
    lives.sort_by_key(|life| (life.start, life.end));
    lives
}

pub fn figures(history: &History) -> SummaryFigures {
    figures_of(history.tracks.iter())
}

/// Combines the figures of several tracks. Sizes add up over tracks that were live at the same
/// time, and the largest such sum counts.
pub fn figures_of<'a>(tracks: impl Iterator<Item = &'a Track>) -> SummaryFigures {
    let lives = track_periods(tracks);
    let mut alive = Vec::new();
    let mut first_end = Time(u64::MAX);
    let mut largest = SummaryFigures::default();
    for (index, life) in lives.iter().enumerate() {
        alive.push(life);
        first_end = first_end.min(life.end);
        let next_start = lives.get(index + 1).map(|next| next.start);
        if next_start.is_none_or(|start| start > first_end) {
            let add = |sum, life: &&TrackPeriod| combined(sum, life.figures, Add::add);
            largest = combined(largest, alive.iter().fold(Default::default(), add), Ord::max);
            alive.retain(|life| Some(life.end) >= next_start);
            first_end = alive.iter().map(|life| life.end).min().unwrap_or(Time(u64::MAX));
        }
    }
    let all = || lives.iter().map(|life| life.figures);
    let has_a_part = |it: &SummaryFigures| it.peak_requested.max(it.final_used) > Some(Bytes::ZERO);
    SummaryFigures {
        allocations: all().filter_map(|figures| figures.allocations).reduce(u64::saturating_add),
        tracks: all().filter(has_a_part).count(),
        only_framework: all().find_map(|figures| figures.only_framework),
        ..largest
    }
}
