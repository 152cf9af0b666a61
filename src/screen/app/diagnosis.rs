//! Caches the diagnosis of the current moment, so that drawing only has to read it.

use std::collections::BTreeMap;

use gpumem_analysis::diagnose::{self, Failure, Survey};
use gpumem_analysis::query::Study;
use gpumem_core::model::{Cause, EventId, Finding, Gauge, Ranks, Report, Trial};
use gpumem_core::store::{History, Moment, Revision, Track};

use super::job::Workload;

/// A live history's report is recomputed once the history has grown by one part in this many. A
/// report reads all events, which is too slow to do for every batch of a long run.
const GROWTH_BEFORE_RENEWAL: usize = 256;

/// The timeline draws the requests of this many OOMs, and only marks the rest, because each takes a
/// seek.
const MOST_SHORTAGES: usize = 32;

/// A measure of how much a history contains, used to decide when a cached diagnosis is out of date.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// The number of events and samples.
    bulk: usize,
    /// Tracks, steps, notes and endings. Any change in these counts.
    milestones: usize,
    /// The latest of any track.
    revision: Revision,
}

impl Progress {
    fn of(history: &History) -> Self {
        let mut progress = Self { milestones: history.tracks.len(), ..Self::default() };
        for track in &history.tracks {
            let info = &track.info;
            progress.bulk += track.events_in_memory() + track.samples().len();
            progress.milestones +=
                track.step_count() + info.notes.len() + info.ended.iter().count();
            progress.revision = progress.revision.max(track.revision());
        }
        progress
    }

    fn is_far_from(self, earlier: Self) -> bool {
        (self.milestones, self.revision) != (earlier.milestones, earlier.revision)
            || self.bulk.abs_diff(earlier.bulk) * GROWTH_BEFORE_RENEWAL > earlier.bulk
    }
}

/// The moment to diagnose, and which results the current view needs.
pub(super) struct Question<'a> {
    pub run: usize,
    pub moment: Moment<'a>,
    pub study: &'a Study,
    /// The failure that the cursor is on.
    pub failure: Option<EventId>,
    pub wants_report: bool,
    pub wants_ranks: bool,
}

impl Question<'_> {
    /// Returns the OOM for the report to explain: the one at the cursor, else the last one before
    /// it, else the track's main one.
    fn nearest_failure(&self) -> Option<EventId> {
        let track = self.moment.track;
        let earlier = track.failures(EventId::FIRST..self.moment.position()).next_back();
        let main = || diagnose::failure_that_matters(track);
        self.failure.or_else(|| earlier.or_else(main).map(|(id, _)| id))
    }
}

/// The cached diagnosis of the current track: the OOM at the cursor, the report, leak findings and
/// what ran out.
#[derive(Default)]
pub struct Diagnosis {
    /// The track that the cached results describe.
    run: usize,
    progress: Progress,
    failure: Option<(EventId, Failure)>,
    report: Option<(Option<EventId>, Report)>,
    /// The leak findings, with the moment that they were computed for.
    growth: Option<(EventId, Vec<Finding>)>,
    shortages: Vec<(EventId, Gauge)>,
    /// How many of the track's first OOMs have been examined for `shortages`.
    judged: usize,
    /// The cause of each track's first OOM.
    first_causes: Vec<Option<Cause>>,
    trials: BTreeMap<EventId, Trial>,
    /// The part of the report that is the same for every track.
    survey: Option<Survey>,
}

impl Diagnosis {
    /// The failure that the cursor is on, with its event.
    pub fn failure(&self) -> Option<(EventId, &Failure)> {
        self.failure.as_ref().map(|(id, failure)| (*id, failure))
    }

    /// The one that `explain` prints, with the failure that it is about.
    pub fn report(&self) -> Option<(Option<EventId>, &Report)> {
        self.report.as_ref().map(|(id, report)| (*id, report))
    }

    /// Returns the findings about memory that keeps growing: up to the cursor in the sandbox, and
    /// over the whole track elsewhere.
    pub fn growth(&self) -> &[Finding] {
        self.growth.as_ref().map_or(&[], |(_, findings)| findings)
    }

    /// What ran out at the track's first failures and at the cursor's, each with its event.
    pub fn shortages(&self) -> &[(EventId, Gauge)] {
        &self.shortages
    }

    fn renew_shortages(&mut self, track: &Track) {
        let first = track.failures(track.all()).take(MOST_SHORTAGES).skip(self.judged);
        for (id, _) in first {
            self.judged += 1;
            self.shortages.extend(diagnose::shortage_at(track, id).map(|gauge| (id, gauge)));
        }
        if let Some((id, Failure { gauge: Some(gauge), .. })) = &self.failure
            && self.shortages.iter().all(|(known, _)| known != id)
        {
            self.shortages.truncate(MOST_SHORTAGES);
            self.shortages.push((*id, gauge.clone()));
        }
    }

    fn renew_growth(&mut self, moment: Moment, study: &Study) {
        let is_lab = moment.track.info.covers.steps;
        let position = if is_lab { moment.position() } else { EventId::FIRST };
        if self.growth.as_ref().is_none_or(|(judged_at, _)| *judged_at != position) {
            let findings =
                diagnose::growth(if is_lab { moment } else { moment.track.latest() }, study);
            self.growth = Some((position, findings));
        }
    }

    pub(super) fn ranks(&self) -> Option<&Ranks> {
        self.survey.as_ref()?.ranks.as_ref()
    }

    /// Keeps only what holds for any run and revision, and the trials, whose ids do not change.
    fn forget_positions(&mut self) {
        let Self { run, progress, first_causes, trials, survey, .. } = std::mem::take(self);
        *self = Self { run, progress, first_causes, trials, survey, ..Self::default() };
    }

    /// Drops the results that a change to the history may have invalidated, and records its new
    /// size.
    pub(super) fn carry_over(&mut self, history: &History) {
        self.forget_positions();
        self.progress = Progress::of(history);
    }

    pub fn first_cause(&self, run: usize) -> Option<Cause> {
        *self.first_causes.get(run)?
    }

    /// Stores the what-if replay's result for an OOM of the current track.
    pub(super) fn receive_trial(&mut self, id: EventId, trial: Trial) {
        if self.trials.get(&id) == Some(&Trial::NotMade) {
            self.failure = None;
            self.report = None;
        }
        if trial != Trial::NotMade {
            self.trials.insert(id, trial);
        }
    }

    fn trial(&mut self, track: &Track, id: EventId) -> Trial {
        if !track.has_detail(id) {
            return Trial::NoHistory;
        }
        // Trying settings replays the track several times, so a long one waits for the what-if.
        let is_quick = Workload::Events(track.events_in_memory()).is_quick();
        let make =
            || if is_quick { gpumem_analysis::whatif::trial(track, id) } else { Trial::NotMade };
        self.trials.entry(id).or_insert_with(make).clone()
    }

    pub(super) fn refresh(&mut self, history: &History, question: &Question) {
        let Question { run, moment, study, .. } = *question;
        if Progress::of(history).is_far_from(self.progress) {
            self.carry_over(history);
            self.survey = None;
        }
        if run != self.run {
            self.forget_positions();
            self.trials.clear();
            self.run = run;
        }
        if question.wants_report || question.wants_ranks {
            self.survey.get_or_insert_with(|| Survey::of(history, run, study));
        }
        if self.failure().map(|(id, _)| id) != question.failure {
            self.failure = question.failure.and_then(|id| {
                let trial = self.trial(moment.track, id);
                Some((id, diagnose::failure_at(history, run, study, id, &trial)?))
            });
        }
        if question.wants_report {
            let nearest = question.nearest_failure();
            if self.report().is_none_or(|(id, _)| id != nearest) {
                let failure = nearest.map(|id| (id, self.trial(moment.track, id)));
                let failure = failure.as_ref().map(|(id, trial)| (*id, trial));
                self.report = self.survey.as_ref().map(|survey| {
                    (nearest, diagnose::report_on(history, run, study, survey, failure))
                });
            }
        }
        self.renew_shortages(moment.track);
        self.renew_growth(moment, study);
        self.first_causes.resize(history.tracks.len(), None);
        for (cause, track) in self.first_causes.iter_mut().zip(&history.tracks) {
            *cause = cause.or_else(|| diagnose::first_cause(track));
        }
    }
}
