//! The report on a history: the one that `explain`, the exports and the Why view all render.

use super::failure::{Failure, failure_at};
use super::focus::Focus;
use super::growth::{growth, plateau};
use super::holdings::holdings;
use super::notes;
use super::tables::tables;
use crate::model::{
    Cause, Ending, Finding, Holdings, MemoryKind, Pool, PoolKind, Refusals, Report, Resource,
    Verdict,
};
use crate::query::{self, Study};
use crate::store::{History, Track};

/// The track to speak of: the one that failed first, or else the one that used most.
pub fn subject(history: &History) -> Option<usize> {
    let tracks = || history.tracks.iter().enumerate();
    // Each simulated run has its own clock, so the lab's runs go by their order.
    let failed_at = |track: &Track| {
        let (index, _) = track.first_failure()?;
        Some((!track.info.covers.steps).then(|| track.events()[index].time))
    };
    let failures = tracks().filter_map(|(number, track)| Some((failed_at(track)?, number)));
    if let Some((_, number)) = failures.min() {
        return Some(number);
    }
    let peak = |track: &Track| {
        track.span(0..track.len()).map(|span| span.high.committed.max(span.high.used))
    };
    tracks().rev().max_by_key(|(_, track)| peak(track)).map(|(number, _)| number)
}

/// Where XLA's buffers are seen, so are its refusals. But one that seemed harmless may not have been.
fn has_crashed_with_xla(track: &Track) -> bool {
    let may_hide_one = |pool: &Pool| {
        pool.is_polled() || track.tally(pool.name).allocations == 0 || track.has_refusals()
    };
    track.info.ended.is_some_and(Ending::is_crash)
        && track.latest().pools().any(|pool| pool.kind == PoolKind::Xla && may_hide_one(pool))
}

fn without_failure(tracks: &[Track]) -> Verdict {
    let undetermined = |summary: &str| Verdict::new(Cause::Undetermined, summary.into());
    let none = |summary: &str| Verdict::new(Cause::None, summary.into());
    let is_blind = |track: &Track| track.info.covers.refusals == Refusals::Missed;
    match tracks.first().map(|track| track.info.covers.refusals) {
        Some(Refusals::Quoted) => none("No out-of-memory failure was found in this text."),
        _ if tracks.iter().all(is_blind) => undetermined(
            "The program was not traced, so a refused request would not have been seen.",
        ),
        _ if tracks.iter().any(has_crashed_with_xla) => Verdict {
            advice: vec![
                "If it printed an out-of-memory message, pass that to `gpumem-tui explain`.".into(),
            ],
            ..undetermined(
                "The program crashed, and a refusal inside XLA is known to be fatal only once it \
                 reaches Python.",
            )
        },
        Some(Refusals::NotRecorded) => none("This kind of file records no failure."),
        _ if tracks.iter().any(|track| track.info.is_cut_off) => undetermined(
            "The recording is not whole. No request was refused in what it holds, but one may have \
             been in the rest.",
        ),
        _ if tracks.iter().any(Track::has_refusals) => {
            none("Memory ran short, but each refused request was served when tried again.")
        }
        _ => none("No request was refused."),
    }
}

/// What there is to say about a whole track, beside its failures.
fn findings(track: &Track) -> Vec<Finding> {
    let mut findings = growth(track.latest());
    let mut failures = track.failures(0..track.len());
    let ran_out = failures.any(|(_, refusal)| refusal.resource == Resource::Pinned);
    if !ran_out && findings.iter().all(|finding| finding.memory != MemoryKind::Pinned) {
        findings.extend(plateau(track));
    }
    findings
}

/// With several tracks, each finding says which one it is about.
fn all_findings(history: &History) -> Vec<Finding> {
    let mut all = Vec::new();
    for track in &history.tracks {
        for mut finding in findings(track) {
            if history.tracks.len() > 1 && !track.info.label.is_empty() {
                finding.summary += &format!(" This is in {}.", track.info.label);
            }
            all.push(finding);
        }
    }
    all
}

/// What holds for the whole history, whichever track and moment the report is about.
fn overall(history: &History, verdict: Verdict) -> Report {
    Report {
        verdict,
        figures: query::figures(history),
        findings: all_findings(history),
        holdings: Holdings::default(),
        notes: Vec::new(),
        gauge: None,
        gaps: None,
        tables: Vec::new(),
    }
}

/// About the failure at that index of the run's track, or else about its peak.
pub fn report_on(history: &History, run: usize, study: &Study, failure: Option<usize>) -> Report {
    let track = &history.tracks[run];
    let failure = failure.and_then(|index| Some((index, failure_at(track, study, index)?)));
    let position = failure.as_ref().map_or_else(|| track.peak_position(), |(index, _)| index + 1);
    let ledger = track.is_whole(position).then(|| track.seek(position));
    let moment = ledger.as_ref().map(|ledger| track.moment(ledger));
    let mut focus = Focus {
        track,
        study,
        index: position.saturating_sub(1),
        moment,
        account: moment.map(query::account).unwrap_or_default(),
        failure: None,
        has_siblings: history.tracks.len() > 1,
    };
    let has_any_failed = history.tracks.iter().any(|track| track.first_failure().is_some());
    let mut report = match failure {
        Some((_, Failure { verdict, gauge, gaps, account })) => {
            focus.failure = Some(verdict.cause);
            focus.account = account;
            Report { gauge, gaps, ..overall(history, verdict) }
        }
        None if has_any_failed => overall(history, without_failure(std::slice::from_ref(track))),
        None => overall(history, without_failure(&history.tracks)),
    };
    if let Some(first) = subject(history).filter(|_| has_any_failed) {
        report.notes = notes::other_failures(history, &history.tracks[first]);
    }
    report.notes.extend(notes::of_history(history, track));
    report.notes.extend(notes::of_focus(&focus));
    report.holdings = holdings(&focus);
    report.tables = tables(&focus, &report.holdings);
    report
}

pub fn report(history: &History) -> Report {
    let Some(run) = subject(history) else { return overall(history, without_failure(&[])) };
    let track = &history.tracks[run];
    report_on(history, run, &Study::of(track), track.first_failure().map(|(index, _)| index))
}
