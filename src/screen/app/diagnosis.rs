//! Caches the diagnosis of the current moment, so that drawing only has to read it.

use std::collections::BTreeMap;

use gpumem_analysis::diagnose::{self, HistoryOverview, OomDiagnosis};
use gpumem_analysis::query::TrackAnalysis;
use gpumem_analysis::whatif;
use gpumem_core::model::{EventId, Finding, FixSearch, OomCause, OomGauge, RankTable, Report};
use gpumem_core::store::{History, Moment, Revision, Track};

use super::job::QUICK_EVENTS;

/// A live history's report is recomputed once the history has grown by one part in this many. A
/// report reads all events, which is too slow to do for every batch of a long run.
const GROWTH_BEFORE_RENEWAL: usize = 256;

/// The timeline draws the requests of this many OOMs, and only marks the rest, because each takes a
/// seek.
const MAX_SHORTAGES: usize = 32;

/// A measure of how much a history contains, used to decide when a cached diagnosis is out of date.
#[derive(Clone, Copy, Default)]
struct HistorySize {
    /// The number of events and samples.
    bulk: usize,
    /// Tracks, steps, notes and endings. Any change in these counts.
    milestones: usize,
    /// The latest revision of any track.
    revision: Revision,
}

impl HistorySize {
    fn of(history: &History) -> Self {
        let mut size = Self { milestones: history.tracks.len(), ..Self::default() };
        for track in &history.tracks {
            let endings = usize::from(track.info.ended.is_some());
            size.bulk += track.events_in_memory() + track.samples().len();
            size.milestones += track.step_count() + track.info.notes.len() + endings;
            size.revision = size.revision.max(track.revision());
        }
        size
    }

    fn is_far_from(self, earlier: Self) -> bool {
        (self.milestones, self.revision) != (earlier.milestones, earlier.revision)
            || self.bulk.abs_diff(earlier.bulk) * GROWTH_BEFORE_RENEWAL > earlier.bulk
    }
}

/// The moment to diagnose, and which results the current view needs.
pub(super) struct DiagnosisRequest<'a> {
    pub track: usize,
    pub moment: Moment<'a>,
    pub analysis: &'a TrackAnalysis,
    /// The failure that the cursor is on.
    pub failure: Option<EventId>,
    pub wants_report: bool,
    pub wants_ranks: bool,
}

impl DiagnosisRequest<'_> {
    /// Returns the OOM for the report to explain: the one at the cursor, else the last one before
    /// it, else the track's main one.
    fn nearest_failure(&self) -> Option<EventId> {
        let track = self.moment.track;
        let earlier = track.failures(EventId::FIRST..self.moment.position()).next_back();
        let main = || diagnose::main_failure(track);
        self.failure.or_else(|| earlier.or_else(main).map(|(id, _)| id))
    }
}

/// The cached diagnosis of the process on screen: the OOM at the cursor, the report, any leaks and
/// what ran out.
#[derive(Default)]
pub struct DiagnosisCache {
    /// The track that the cached results describe.
    track: usize,
    size: HistorySize,
    failure: Option<(EventId, OomDiagnosis)>,
    report: Option<(Option<EventId>, Report)>,
    /// The leak findings, with the moment that they were computed for.
    growth: Option<(EventId, Vec<Finding>)>,
    shortages: Vec<(EventId, OomGauge)>,
    /// How many of the track's first OOMs have been examined for `shortages`.
    ooms_examined: usize,
    /// The cause of each track's first OOM.
    first_causes: Vec<Option<OomCause>>,
    trials: BTreeMap<EventId, FixSearch>,
    /// The part of the report that is the same for every track.
    overview: Option<HistoryOverview>,
}

impl DiagnosisCache {
    /// The failure that the cursor is on, with its event.
    pub fn failure(&self) -> Option<(EventId, &OomDiagnosis)> {
        self.failure.as_ref().map(|(id, failure)| (*id, failure))
    }

    /// Returns the report that `explain` prints, with the OOM that it is about.
    pub fn report(&self) -> Option<(Option<EventId>, &Report)> {
        self.report.as_ref().map(|(id, report)| (*id, report))
    }

    /// Returns the findings about memory that keeps growing: up to the cursor in the sandbox, and
    /// over the whole track elsewhere.
    pub fn growth(&self) -> &[Finding] {
        self.growth.as_ref().map_or(&[], |(_, findings)| findings)
    }

    /// What ran out at the track's first failures and at the cursor's, each with its event.
    pub fn shortages(&self) -> &[(EventId, OomGauge)] {
        &self.shortages
    }

    fn update_shortages(&mut self, track: &Track) {
        let first = track.failures(track.all()).take(MAX_SHORTAGES).skip(self.ooms_examined);
        for (id, _) in first {
            self.ooms_examined += 1;
            self.shortages.extend(diagnose::shortage_at(track, id).map(|gauge| (id, gauge)));
        }
        if let Some((id, OomDiagnosis { gauge: Some(gauge), .. })) = &self.failure
            && self.shortages.iter().all(|(known, _)| known != id)
        {
            self.shortages.truncate(MAX_SHORTAGES);
            self.shortages.push((*id, gauge.clone()));
        }
    }

    fn update_growth(&mut self, moment: Moment, analysis: &TrackAnalysis) {
        let stops_at_cursor = moment.track.info.covers.advances_by_command();
        let position = if stops_at_cursor { moment.position() } else { EventId::FIRST };
        if self.growth.as_ref().is_none_or(|(judged_at, _)| *judged_at != position) {
            let moment = if stops_at_cursor { moment } else { moment.track.latest() };
            self.growth = Some((position, diagnose::growth(moment, analysis)));
        }
    }

    pub(super) fn ranks(&self) -> Option<&RankTable> {
        self.overview.as_ref()?.ranks.as_ref()
    }

    /// Keeps only what holds for any track and revision, and the trials, whose ids do not change.
    fn clear_track_results(&mut self) {
        let Self { track, size, first_causes, trials, overview, .. } = std::mem::take(self);
        *self = Self { track, size, first_causes, trials, overview, ..Self::default() };
    }

    /// Drops the results that a change to the history may have invalidated, and records its new
    /// size.
    pub(super) fn invalidate(&mut self, history: &History) {
        self.clear_track_results();
        self.size = HistorySize::of(history);
    }

    pub fn first_cause(&self, track: usize) -> Option<OomCause> {
        *self.first_causes.get(track)?
    }

    /// Stores the what-if replay's result for an OOM of the current track.
    pub(super) fn receive_trial(&mut self, id: EventId, trial: FixSearch) {
        if self.trials.get(&id) == Some(&FixSearch::Skipped) {
            self.failure = None;
            self.report = None;
        }
        if trial != FixSearch::Skipped {
            self.trials.insert(id, trial);
        }
    }

    fn trial(&mut self, track: &Track, id: EventId) -> FixSearch {
        if !track.has_detail(id) {
            return FixSearch::NoHistory;
        }
        // Trying settings replays the track several times, so a long one waits for the what-if.
        let is_quick = track.events_in_memory() <= QUICK_EVENTS;
        let make = || if is_quick { whatif::trial(track, id) } else { FixSearch::Skipped };
        self.trials.entry(id).or_insert_with(make).clone()
    }

    pub(super) fn refresh(&mut self, history: &History, request: &DiagnosisRequest) {
        let DiagnosisRequest { track, moment, analysis, .. } = *request;
        if HistorySize::of(history).is_far_from(self.size) {
            self.invalidate(history);
            self.overview = None;
        }
        if track != self.track {
            self.clear_track_results();
            self.trials.clear();
            self.track = track;
        }
        if request.wants_report || request.wants_ranks {
            self.overview.get_or_insert_with(|| HistoryOverview::of(history, track, analysis));
        }
        if self.failure().map(|(id, _)| id) != request.failure {
            self.failure = request.failure.and_then(|id| {
                let trial = self.trial(moment.track, id);
                Some((id, diagnose::failure_at(history, track, analysis, id, &trial)?))
            });
        }
        if request.wants_report {
            let nearest = request.nearest_failure();
            if self.report().is_none_or(|(id, _)| id != nearest) {
                let failure = nearest.map(|id| (id, self.trial(moment.track, id)));
                let failure = failure.as_ref().map(|(id, trial)| (*id, trial));
                let report =
                    |overview| diagnose::report_on(history, track, analysis, overview, failure);
                self.report = self.overview.as_ref().map(|overview| (nearest, report(overview)));
            }
        }
        self.update_shortages(moment.track);
        self.update_growth(moment, analysis);
        self.first_causes.resize(history.tracks.len(), None);
        for (cause, track) in self.first_causes.iter_mut().zip(&history.tracks) {
            *cause = cause.or_else(|| diagnose::first_cause(track));
        }
    }
}
