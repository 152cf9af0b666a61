//! What is worked out for every track of a history, whichever one a report is about.

use std::mem::discriminant;

use gpumem_core::model::{Finding, MemoryKind, RankTable, RequestedResource, parallel};
use gpumem_core::store::{History, Track};
use indexmap::IndexMap;
use itertools::Itertools;

use super::growth::{growth, plateau};
use super::ranks;
use crate::query::TrackAnalysis;

/// The results that cover all processes and GPUs: leaks, other growth and the table of ranks. They
/// are computed once and shared by the report on each process.
pub struct HistoryOverview {
    pub findings: Vec<Finding>,
    pub ranks: Option<RankTable>,
}

/// Returns a whole track's growth and plateau findings.
fn findings(track: &Track, analysis: &TrackAnalysis) -> Vec<Finding> {
    let mut findings = growth(track.latest(), analysis);
    let mut failures = track.failures(track.all());
    let ran_out = failures.any(|(_, oom)| oom.resource == RequestedResource::Pinned);
    if !ran_out && findings.iter().all(|finding| finding.memory != MemoryKind::Pinned) {
        findings.extend(plateau(track));
    }
    findings
}

/// Merges similar findings, since ranks that run one program leak alike. The largest stands for its
/// group, and each finding names its track.
fn merge_similar(found: Vec<(&Track, Finding)>) -> Vec<Finding> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (track, finding) in found {
        let alone = track.info.rank.is_none().then_some(std::ptr::from_ref(track));
        let kinds = (discriminant(&finding.kind), discriminant(&finding.memory));
        groups.entry((alone, kinds, finding.site.clone())).or_default().push((track, finding));
    }
    let speak_for = |group: Vec<(&Track, Finding)>| {
        let others = group.len() - 1;
        let (track, mut finding) = group.into_iter().rev().max_by_key(|(_, it)| it.bytes)?;
        if !track.info.label.is_empty() {
            let also =
                if others > 0 { format!(", and the like in {others} more") } else { "".into() };
            finding.summary += &format!(" This is in {}{also}.", track.info.label);
        }
        Some(finding)
    };
    groups.into_values().filter_map(speak_for).collect()
}

impl HistoryOverview {
    /// Examines every track in parallel. The caller passes the `TrackAnalysis` that it already has
    /// for one of them.
    pub fn of(history: &History, track_number: usize, analysis: &TrackAnalysis) -> Self {
        let is_job = ranks::is_job(history);
        let period = ranks::period(history);
        let tracks = history.tracks.iter().enumerate().collect_vec();
        let results = parallel::map(&tracks, |&(number, track)| {
            let its_own = (number != track_number).then(|| TrackAnalysis::of(track));
            let analysis = its_own.as_ref().unwrap_or(analysis);
            let has_row = is_job && ranks::is_member(track);
            let row = has_row.then(|| ranks::row(number, track, analysis, period.as_ref()));
            (findings(track, analysis), row)
        });
        let mut found = Vec::new();
        let mut rows = Vec::new();
        for (track, (findings, row)) in history.tracks.iter().zip(results) {
            found.extend(findings.into_iter().map(|finding| (track, finding)));
            rows.extend(row);
        }
        let findings = match history.tracks.len() {
            1 => found.into_iter().map(|(_, finding)| finding).collect(),
            _ => merge_similar(found),
        };
        Self { findings, ranks: is_job.then(|| ranks::table(history, rows, period)) }
    }
}
