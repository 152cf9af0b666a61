//! The verdict on one refusal, with the detail that only a history can add.

use std::borrow::Cow;

use gpumem_core::model::{
    Account, Bytes, Cause, Evidence, Gaps, Gauge, Ledger, OriginId, Refusal, Resource, Temporary,
    Trial, Verdict,
};
use gpumem_core::store::{History, Moment, Track};

use super::advice::{self, Scene};
use super::blame::Suspects;
use super::case::{Case, position_of_state};
use super::gaps::gaps;
use super::gauge::gauge;
use super::rules::decide;
use super::survival::is_survived;
use crate::query::{Site, Study, attributed};

pub struct Failure {
    pub verdict: Verdict,
    pub gauge: Option<Gauge>,
    pub gaps: Option<Gaps>,
    pub account: Account,
}

/// The state at the refusal at `index`, if it was kept.
pub(super) fn state_at(track: &Track, index: usize) -> Option<Cow<'_, Ledger>> {
    track.is_whole(index).then(|| track.ledger_at(position_of_state(track, index)))
}

/// The track may know the card, and who held it, better than the refusal does.
fn completed(track: &Track, moment: Option<Moment>, refusal: &Refusal) -> Refusal {
    let device_total = refusal.device_total.or(track.info.device_total);
    let refusal = Refusal { device_total, ..refusal.clone() };
    match moment {
        Some(moment) => attributed(moment, refusal),
        None => refusal,
    }
}

/// The rules' verdict alone, and the gauge that goes with it.
fn decide_at(track: &Track, index: usize) -> Option<(Verdict, Option<Gauge>)> {
    let ledger = state_at(track, index);
    let judged = Judged::new(track, index, ledger.as_deref())?;
    let case = judged.case();
    let verdict = decide(&case);
    let gauge = gauge(&case, &verdict);
    Some((verdict, gauge))
}

/// `None` unless the event at `index` is a failure.
pub fn verdict_without_advice(track: &Track, index: usize) -> Option<Verdict> {
    Some(decide_at(track, index)?.0)
}

/// What other processes are known to have held at the failure at `index`.
pub(crate) fn others_at(track: &Track, index: usize) -> Option<Bytes> {
    Judged::new(track, index, state_at(track, index).as_deref())?.refusal.others
}

pub(crate) fn cause_at(track: &Track, index: usize) -> Option<Cause> {
    Some(decide_at(track, index)?.0.cause)
}

pub(super) fn cause_without_history(track: &Track, refusal: &Refusal) -> Cause {
    decide(&Case::new(&completed(track, None, refusal), None)).cause
}

/// Why a track's first failure happened, if it has one.
pub fn first_cause(track: &Track) -> Option<Cause> {
    cause_at(track, track.first_failure()?.0)
}

/// What ran out at the failure at `index`, where there are figures for that.
pub fn shortage_at(track: &Track, index: usize) -> Option<Gauge> {
    decide_at(track, index)?.1
}

fn suspects(cause: Cause, moment: Moment, refusal: &Refusal) -> Option<Suspects> {
    if refusal.resource == Resource::Device && moment.has_polled_pool() {
        return None;
    }
    let pool = refusal.allocator.as_ref().map(|state| state.pool);
    match cause {
        Cause::Fragmentation => pool.map(Suspects::Pins),
        Cause::DeviceFull | Cause::OtherProcess => Some(Suspects::Blocks),
        Cause::AllocatorLimit => pool.map(Suspects::BlocksOf),
        Cause::AddressSpace => Some(Suspects::Windows),
        Cause::PinnedHost => Some(Suspects::Pinned),
        _ => None,
    }
}

fn asked_for(track: &Track, study: &Study, index: usize, origin: OriginId) -> Option<String> {
    let whence = study.whence_refused(track, index, origin)?;
    let preposition = if matches!(whence.site, Site::Backward(_)) { "by the" } else { "at" };
    Some(format!("Asked for {preposition} {whence}."))
}

/// The line that calls a compiled function says little of what in it is large.
fn largest_temporary(track: &Track, refusal: &Refusal) -> Option<String> {
    let largest = refusal.temporaries.iter().rev().max_by_key(|value| value.size)?;
    let Temporary { size, shape, dtype, operation, origin } = largest;
    let site = Site::making(&track.names, *origin).unwrap_or(Site::Unknown);
    Some(format!(
        "The request's largest part is {dtype}{shape:?} ({size}), from {operation} at {site}."
    ))
}

/// A failure with the state in which it happened.
pub(super) struct Judged<'a> {
    track: &'a Track,
    index: usize,
    moment: Option<Moment<'a>>,
    refusal: Refusal,
}

impl<'a> Judged<'a> {
    /// `None` unless the event at `index` is a failure. `ledger` is from `state_at`.
    pub fn new(track: &'a Track, index: usize, ledger: Option<&'a Ledger>) -> Option<Self> {
        let (_, refusal) = track.failures(index..index + 1).next()?;
        let moment = ledger.map(|ledger| track.moment(ledger));
        Some(Self { track, index, moment, refusal: completed(track, moment, refusal) })
    }

    pub fn case(&self) -> Case<'_> {
        Case::new(&self.refusal, self.moment)
    }

    /// With its advice, and with the evidence that `name` gives of who held the memory.
    pub fn verdict(
        &self,
        case: &Case,
        scene: &Scene,
        name: impl FnOnce(Moment<'a>, Suspects) -> Option<Evidence>,
    ) -> Verdict {
        let &Self { track, index, moment, ref refusal } = self;
        let mut verdict = decide(case);
        advice::advise(&mut verdict, case, scene);
        if let Some(moment) = moment
            && let Some(suspects) = suspects(verdict.cause, moment, refusal)
        {
            verdict.cite(name(moment, suspects));
        }
        verdict.cite(largest_temporary(track, refusal));
        verdict.cite(asked_for(track, scene.study, index, refusal.origin));
        if !track.info.covers.steps && verdict.cause != Cause::None && is_survived(track, index) {
            verdict.cite(["The program went on working after this."]);
        }
        verdict
    }
}

/// `None` unless the event at `index` of the run's track is a failure.
pub fn failure_at(
    history: &History,
    run: usize,
    study: &Study,
    index: usize,
    trial: &Trial,
) -> Option<Failure> {
    let track = history.tracks.get(run)?;
    let ledger = state_at(track, index);
    let judged = Judged::new(track, index, ledger.as_deref())?;
    let case = judged.case();
    let name = |moment, suspects: Suspects| suspects.name(moment, study);
    let scene = Scene { history, study, index, trial, homes: None };
    let verdict = judged.verdict(&case, &scene, name);
    let gaps = gaps(&case, verdict.cause, judged.moment, study);
    Some(Failure { gauge: gauge(&case, &verdict), gaps, account: case.account, verdict })
}
