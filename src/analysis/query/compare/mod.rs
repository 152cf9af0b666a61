//! Compares the peak memory of two runs, and finds the owners whose memory changed.

mod completeness;
mod devices;
mod gate;
mod lines;

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use gpumem_core::model::{Bytes, EventId, LoopStage, ObjectKind, SummaryFigures, Symbol};
use gpumem_core::store::{History, Track};
use itertools::Itertools;
use serde::Serialize;

pub use self::completeness::IncompleteReason;
use self::devices::{DevicePeak, device_peaks, peak_of};
pub use self::gate::{AllowedIncrease, GateResult};
use super::figures;
use super::holders::holders;
use super::owner::{Grouping, Owner};
use super::track_analysis::TrackAnalysis;

const GROUPINGS: [Grouping; 4] = [Grouping::Role, Grouping::Module, Grouping::Site, Grouping::Name];

/// One of the two runs to compare, as it was loaded.
pub struct ComparedRun {
    pub name: String,
    pub history: History,
    /// The track whose owners are compared.
    pub track: usize,
    /// Whether the run ran out of memory.
    pub ran_out: bool,
}

/// One run's half of a comparison: its peak memory, overall and per GPU, and whether that peak can
/// be trusted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunPeak {
    pub name: String,
    pub figures: SummaryFigures,
    /// The peak of used memory, or the nearest figure to it that the file has.
    pub peak: Bytes,
    /// The first of the reasons why the real peak may be higher.
    pub incomplete: Option<IncompleteReason>,
    pub devices: Vec<DevicePeak>,
    #[serde(skip)]
    reasons: Vec<IncompleteReason>,
    /// The size of each request that ran out of memory, where that is known.
    #[serde(skip)]
    failed_requests: Vec<Option<Bytes>>,
    /// The moment of the peak.
    #[serde(skip)]
    pub position: EventId,
    /// The iteration and phase of the peak.
    #[serde(skip)]
    pub stage: Option<LoopStage>,
}

/// How the memory of one group of blocks, such as a call site's, differs between two runs: the
/// bytes requested at the old peak and at the new one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OwnerChange {
    pub owner: String,
    pub by: Grouping,
    pub old: Bytes,
    pub new: Bytes,
}

/// The result of comparing the peak memory of an old run and a new run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PeakComparison {
    pub old: RunPeak,
    pub new: RunPeak,
    /// The changes under every grouping that both runs support, largest first.
    pub changes: Vec<OwnerChange>,
    pub gate: Option<GateResult>,
    pub notes: Vec<String>,
}

/// The error for a run that has no device allocations, and so no peak to compare. It holds the
/// run's name.
#[derive(Debug, thiserror::Error)]
#[error("{0} shows no device allocations, so it has no peak to compare")]
pub struct NoPeakError(String);

impl ComparedRun {
    /// Returns the run's half of the comparison, and the analysis of its compared track.
    fn summarise(&self) -> Result<(RunPeak, TrackAnalysis), NoPeakError> {
        let no_peak = || NoPeakError(self.name.clone());
        let track = self.history.tracks.get(self.track).ok_or_else(no_peak)?;
        let analysis = TrackAnalysis::of(track);
        let figures = figures(&self.history);
        let reasons = completeness::reasons(&self.history, self.ran_out);
        let failures = self.history.tracks.iter().flat_map(|it| it.failures(it.all()));
        let position = track.detail_from(track.peak_position());
        let summary = RunPeak {
            name: self.name.clone(),
            figures,
            peak: peak_of(&figures).filter(|peak| !peak.is_zero()).ok_or_else(no_peak)?,
            incomplete: reasons.first().copied(),
            devices: device_peaks(&self.history),
            reasons,
            failed_requests: failures.map(|(_, failure)| failure.requested).collect(),
            position,
            stage: position.previous().and_then(|id| analysis.stage_at(id)),
        };
        Ok((summary, analysis))
    }
}

/// Replaces the layer numbers in a module path with `*`, as in `layers.*.mlp`. A model's layers
/// change alike, so they share one row.
fn without_layer_numbers(module: &str) -> String {
    module.split('.').map(|part| if part.parse::<u32>().is_ok() { "*" } else { part }).join(".")
}

/// The name of each group of blocks at a run's peak, such as a call site, with its requested bytes.
type OwnerSizes = Vec<(String, Bytes)>;

fn owners(track: &Track, (side, analysis): &(RunPeak, TrackAnalysis), by: Grouping) -> OwnerSizes {
    let live_set = track.seek(side.position);
    // Like the summary figures, a framework's owners leave out what libraries hold for themselves.
    let counts = |pool| side.figures.only_framework.is_none() || pool != Symbol::default();
    // Compare requested bytes, since the allocator's rounding depends on what its cache happened to
    // hold.
    let held = holders(track.moment(&live_set), Grouping::Role, |block| {
        (block.object.kind == ObjectKind::Block && counts(block.object.pool))
            .then(|| by.owner(track, analysis, block))
    });
    let label = |owner: Owner| match owner {
        Owner::Module(_) => without_layer_numbers(&owner.to_string()),
        _ => owner.to_string(),
    };
    held.into_iter().map(|holder| (label(holder.key), holder.size)).collect()
}

fn changes(by: Grouping, sides: [OwnerSizes; 2]) -> impl Iterator<Item = OwnerChange> {
    let mut sums = BTreeMap::<String, [Bytes; 2]>::new();
    for (side, owners) in sides.into_iter().enumerate() {
        for (owner, size) in owners {
            sums.entry(owner).or_default()[side] += size;
        }
    }
    let changed = sums.into_iter().filter(|(_, [old, new])| old != new);
    changed.map(move |(owner, [old, new])| OwnerChange { owner, by, old, new })
}

fn notes(old: &RunPeak, new: &RunPeak) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some((before, after)) = old.stage.zip(new.stage).filter(|(a, b)| a.phase != b.phase) {
        notes.push(format!(
            "The peak has moved from {before} to {after}, so other blocks are alive at it."
        ));
    }
    for (side, word) in [(old, "old"), (new, "new")] {
        if let Some(reason) = side.incomplete {
            notes.insert(0, format!("The {word} run {reason}, so its real peak may be higher."));
        }
        if let tracks @ 2.. = side.figures.tracks {
            notes.push(format!(
                "The {word} run's figures are over {tracks} devices or processes, and its owners \
                 are those of one."
            ));
        }
    }
    notes
}

/// Compares two runs. It also returns a history of just the two compared tracks, in which the old
/// track's stacks use the new one's file names and line numbers.
pub fn compare(
    old: ComparedRun,
    new: ComparedRun,
) -> Result<(PeakComparison, History), NoPeakError> {
    let sides = [old.summarise()?, new.summarise()?];
    let mut both = History::default();
    for (mut run, word) in [(old, "old"), (new, "new")] {
        let mut track = run.history.tracks.swap_remove(run.track);
        track.info.label = format!("{word}: {}", run.name);
        both.tracks.push(track);
    }
    both.tracks[0].names = lines::renumbered(&both.tracks[0], &both.tracks[1]);

    let offered = [0, 1].map(|it| Grouping::offered(&both.tracks[it], &sides[it].1));
    let mut all = Vec::new();
    for grouping in GROUPINGS {
        if offered.iter().all(|offered| offered.contains(&grouping)) {
            let at_peak = |it: usize| owners(&both.tracks[it], &sides[it], grouping);
            all.extend(changes(grouping, [0, 1].map(at_peak)));
        }
    }
    all.sort_by_key(|change| Reverse(change.new.abs_diff(change.old)));
    let [(old, _), (new, _)] = sides;
    Ok((PeakComparison { notes: notes(&old, &new), old, new, changes: all, gate: None }, both))
}

/// A row of a comparison table, as text: the name, the old figure, the new figure and the change.
pub type ComparisonRow = [String; 4];

fn line(name: &str, old: Option<Bytes>, new: Option<Bytes>) -> ComparisonRow {
    let change =
        old.zip(new).filter(|(old, new)| old != new).map(|(old, new)| new.format_change(old));
    [name.into(), Bytes::or_unknown(old), Bytes::or_unknown(new), change.unwrap_or_default()]
}

impl PeakComparison {
    pub fn headline(&self) -> String {
        let old = self.old.peak;
        let new = self.new.peak;
        let only_of = self.new.figures.only_framework.map(|framework| format!(" in {framework}"));
        let peak = format!("The peak of used memory{}", only_of.unwrap_or_default());
        let change = new.abs_diff(old);
        let percent = change.fraction_of(old) * 100.0;
        match new.cmp(&old) {
            Ordering::Equal => format!("{peak} is unchanged, at {new}."),
            Ordering::Greater => format!("{peak} rose by {change} ({percent:.1}%), to {new}."),
            Ordering::Less => format!("{peak} fell by {change} ({percent:.1}%), to {new}."),
        }
    }

    /// Returns titled tables: first the peaks, then the `most` largest changes under each grouping.
    pub fn tables(&self, most: usize) -> Vec<(String, Vec<ComparisonRow>)> {
        let figure = |name, of: fn(&SummaryFigures) -> Option<Bytes>| {
            line(name, of(&self.old.figures), of(&self.new.figures))
        };
        let mut peaks = vec![
            figure("used", |it| it.peak_used),
            figure("requested", |it| it.peak_requested),
            figure("committed", |it| it.peak_committed),
        ];
        if self.new.devices.len() > 1 {
            let pairs = devices::counterparts(&self.old.devices, &self.new.devices);
            let pairs = pairs.map(|(old, new)| (old.map(|it| it.peak).unwrap_or_default(), new));
            let risen_most =
                pairs.sorted_by_key(|&(old, new)| Reverse(new.peak.saturating_sub(old)));
            peaks.extend(risen_most.take(most).map(|(old, new)| {
                line(&format!("used by {}", new.name()), Some(old), Some(new.peak))
            }));
        }
        let mut tables = vec![("Peaks".to_owned(), peaks)];
        for by in GROUPINGS {
            let all = self.changes.iter().filter(|change| change.by == by).collect_vec();
            let (shown, rest) = all.split_at(most.min(all.len()));
            let mut lines =
                shown.iter().map(|it| line(&it.owner, Some(it.old), Some(it.new))).collect_vec();
            if !rest.is_empty() {
                let sum = |of: fn(&OwnerChange) -> Bytes| Some(rest.iter().map(|it| of(it)).sum());
                let name = format!("{} more", rest.len());
                lines.push(line(&name, sum(|it| it.old), sum(|it| it.new)));
            }
            if !lines.is_empty() {
                tables.push((format!("Requested at the peak, by {by}"), lines));
            }
        }
        tables
    }
}

#[cfg(test)]
mod tests;
