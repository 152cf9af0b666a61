//! Builds the table that compares a job's ranks on one clock.

mod remarks;

use std::collections::BTreeMap;
use std::ops::Range;

use gpumem_core::model::{
    Bytes, OomCause, OomCoverage, RankFailure, RankSummary, RankTable, Role, Time,
};
use gpumem_core::store::{History, LiveObject, Track};

use crate::oom::{cause_at, first_unsurvived, main_failure};
use crate::query::{self, Grouping, TrackAnalysis, holders};

/// The earliest time taken for a wall-clock time; it is in 2001. A file with earlier times counts
/// from its own start, or has no times.
const EARLIEST_TIME_OF_DAY: Time = Time(1_000_000_000_000_000_000);
/// The number of slices in a rank's usage over time, which is more than a row has columns to draw.
const SLICES: u32 = 120;

/// Whether the track is a placeholder for a file of the job that could not be read.
fn is_unread(track: &Track) -> bool {
    track.info.is_cut_off && track.all().is_empty() && !track.info.covers.samples
}

/// Whether the track gets a row. A launcher or data loader that allocates nothing does not, nor do
/// the sandbox's runs, which follow one another.
pub fn is_member(track: &Track) -> bool {
    let covers = track.info.covers;
    let has_blocks =
        || covers.blocks && track.allocations() > 0 || !track.latest().totals().used.is_zero();
    covers.shares_clock()
        && (track.first_failure().is_some()
            || covers.ooms == OomCoverage::Quoted
            || is_unread(track)
            || has_blocks())
}

/// Whether the history has several ranks that are worth comparing in a table.
pub fn is_job(history: &History) -> bool {
    let members = || history.tracks.iter().filter(|track| is_member(track));
    members().nth(1).is_some()
        && members().any(|track| track.info.covers.blocks || track.info.rank.is_some())
}

fn wall_clock_period(track: &Track) -> Option<Range<Time>> {
    // What was there before a snapshot's history began has no time.
    let start = track.time_at(track.position_at(EARLIEST_TIME_OF_DAY) + 1);
    (start >= EARLIEST_TIME_OF_DAY && track.info.has_real_times())
        .then(|| start..track.time_at(track.end()))
}

/// Returns the period from the first event of any rank to the last.
pub fn period(history: &History) -> Option<Range<Time>> {
    let members = history.tracks.iter().filter(|track| is_member(track));
    let periods = members.filter_map(wall_clock_period);
    periods.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
}

/// Returns the peak usage in each slice of the job's period, or `None` where the track was not
/// running.
fn levels(track: &Track, job: &Range<Time>) -> Vec<Option<Bytes>> {
    let Some(own) = wall_clock_period(track) else { return Vec::new() };
    let edge = |slice: u32| match slice {
        SLICES => job.end,
        _ => job.start + (job.end - job.start) / SLICES * slice,
    };
    let level = |slice: u32| {
        let (start, end) = (edge(slice), edge(slice + 1));
        // The event before the slice tells what was in use as it began.
        let events = track.position_at(start) - 1..track.position_at(end);
        let is_running = own.start <= end && start <= own.end;
        Some(track.span(events).filter(|_| is_running)?.high.used)
    };
    (0..SLICES).map(level).collect()
}

fn roles_at_peak(track: &Track, analysis: &TrackAnalysis) -> Option<BTreeMap<Role, Bytes>> {
    let peak =
        Some(track.peak_position()).filter(|&it| analysis.has_roles() && track.has_detail(it))?;
    let live_set = track.live_set_at(peak);
    // Like the peak figure, the roles leave out what libraries allocate for themselves.
    let only = query::framework_pool(track).map(|(_, pool)| pool);
    let counts = |block: LiveObject| only.is_none_or(|pool| block.object.pool == pool);
    let role = |block: LiveObject| analysis.role(track, block).filter(|_| counts(block));
    let holders = holders(track.moment(&live_set), Grouping::Role, role);
    Some(holders.into_iter().map(|holder| (holder.key, holder.size)).collect())
}

fn failure(track: &Track, job: Option<&Range<Time>>) -> Option<RankFailure> {
    let (id, oom) = main_failure(track)?;
    let time = Some(track.time_of(id)).filter(|&time| time >= EARLIEST_TIME_OF_DAY);
    Some(RankFailure {
        cause: cause_at(track, id).filter(|&cause| cause != OomCause::None)?,
        requested_bytes: oom.requested,
        seconds: time.zip(job).map(|(time, job)| (time - job.start).as_secs_f64()),
        survived: id < first_unsurvived(track),
    })
}

/// Returns the reason why an OOM of this rank could have been missed, if there is one.
fn doubt(track: &Track) -> Option<String> {
    let info = &track.info;
    match info.ended.filter(|ending| ending.is_failure()) {
        _ if matches!(info.covers.ooms, OomCoverage::Missed | OomCoverage::NotRecorded) => {
            Some("not recorded".into())
        }
        _ if is_unread(track) => Some("its file was not read".into()),
        _ if info.is_cut_off => Some("none before it is cut off".into()),
        Some(ending) => Some(format!("none seen; {ending}")),
        None => None,
    }
}

pub fn row(
    track_number: usize,
    track: &Track,
    analysis: &TrackAnalysis,
    job: Option<&Range<Time>>,
) -> RankSummary {
    let figures = query::track_figures(track);
    let failure = failure(track, job);
    RankSummary {
        track_number,
        track: track.info.label.clone(),
        rank: track.info.rank,
        host: track.info.host.clone(),
        device: track.info.device,
        peak_used: figures.peak_used,
        peak_committed: figures.peak_committed,
        roles: roles_at_peak(track, analysis),
        doubt: doubt(track).filter(|_| failure.is_none()),
        failure,
        failed_first: false,
        stands_out: false,
        used_over_time: job.map(|job| levels(track, job)).unwrap_or_default(),
    }
}

pub fn table(history: &History, mut rows: Vec<RankSummary>, job: Option<Range<Time>>) -> RankTable {
    rows.sort_by_key(|row| (row.rank.is_none(), row.rank, row.track_number));
    let has_more = |it: &Track| it.info.covers.samples && query::framework_pool(it).is_some();
    let is_allocator_only = history.tracks.iter().any(has_more);
    let period = job.map(|job| job.end - job.start);
    let mut ranks = RankTable { rows, period, is_allocator_only, ..RankTable::default() };
    remarks::tell_which_failed_first(&mut ranks);
    remarks::tell_which_stands_out(&mut ranks);
    ranks
}
