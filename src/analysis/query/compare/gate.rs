//! The regression gate: a new run passes only if its peak is known not to have risen too far on any
//! GPU.

use std::str::FromStr;

use gpumem_core::model::{Bytes, Framework};
use itertools::Itertools;
use serde::Serialize;

use super::devices::{DevicePeak, counterparts};
use super::{IncompleteReason, PeakComparison, RunPeak};

/// How far peak memory may rise before `compare` reports a regression: a size, or a percentage of
/// the old peak.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum AllowedIncrease {
    Size(Bytes),
    #[display("{_0}%")]
    Percent(f64),
}

/// The error for text that is neither a size nor a non-negative percentage, and so not an
/// `AllowedIncrease`.
#[derive(Debug, thiserror::Error)]
#[error("write a size or a percentage that is not negative, as in 200MiB or 5%")]
pub struct ParseIncreaseError;

impl FromStr for AllowedIncrease {
    type Err = ParseIncreaseError;

    fn from_str(text: &str) -> Result<Self, ParseIncreaseError> {
        let text = text.trim().trim_start_matches('+');
        let Some(percent) = text.strip_suffix('%') else {
            return text.parse().map(Self::Size).map_err(|_| ParseIncreaseError);
        };
        let percent = percent.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
        percent.map(Self::Percent).ok_or(ParseIncreaseError)
    }
}

/// The result of the regression gate, which checks that a new run's peak memory has not risen too
/// far above an old run's.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GateResult {
    /// The increase that was allowed.
    pub allowed: Bytes,
    pub passes: bool,
    pub summary: String,
}

impl AllowedIncrease {
    fn above(self, old: Bytes) -> Bytes {
        match self {
            Self::Size(size) => size,
            Self::Percent(percent) => old.scaled(percent / 100.0),
        }
    }

    /// Formats the allowed increase. `size` is its value in bytes, already formatted.
    fn in_words(self, size: String) -> String {
        if let Self::Percent(_) = self { format!("{self} ({size})") } else { size }
    }

    /// Returns the failure message if `subject` rose by more than is allowed.
    fn excess(self, subject: &str, old: Bytes, new: Bytes) -> Option<String> {
        let (rise, allowed) = (new.saturating_sub(old), self.above(old));
        let (risen, most) = rise.format_distinct(allowed);
        let most = self.in_words(most);
        (rise > allowed).then(|| format!("{subject} rose by {risen}, and {most} is allowed"))
    }
}

/// Whether both runs leave out the same by design, so that what they do show can be compared.
fn is_shared(reason: IncompleteReason, old: &RunPeak, new: &RunPeak) -> bool {
    let old_has = |reason| old.reasons.contains(&reason);
    match reason {
        // A probe, or a library's trial of a workspace, fails the same way in every run.
        IncompleteReason::CaughtOom => {
            let before = old.failed_requests.iter().counts();
            let mut after = new.failed_requests.iter().counts().into_iter();
            old_has(reason)
                && !old_has(IncompleteReason::RanOut)
                && after.all(|(size, count)| Some(&count) <= before.get(size))
        }
        // A worker that multiprocessing has forked always ends with `_exit`.
        IncompleteReason::Vanished | IncompleteReason::NoHistory => old_has(reason),
        IncompleteReason::BeginsLate => old_has(reason) || old_has(IncompleteReason::NoHistory),
        _ => false,
    }
}

/// Returns a failure if the new run's real peak is unknown. An incomplete old run needs no such
/// check, since its low peak only makes the gate stricter.
fn unknown_peak(old: &RunPeak, new: &RunPeak) -> Option<String> {
    let reason = new.reasons.iter().find(|&&reason| !is_shared(reason, old, new))?;
    Some(format!("the new run {reason}, so its real peak is unknown"))
}

fn missing_process(old: &RunPeak, new: &RunPeak) -> Option<String> {
    let count = |side: &RunPeak| side.devices.iter().map(|it| it.processes).sum::<usize>();
    let (before, after) = (count(old), count(new));
    let shortfall = format!("only {after} of the old one's {before} GPUs or processes");
    (after < before).then(|| format!("the new run has {shortfall}, so its real peak is unknown"))
}

fn different_allocators(old: Option<&DevicePeak>, new: &DevicePeak) -> Option<String> {
    let whose = |it: &DevicePeak| {
        let named = |framework: Framework| format!("{framework}'s blocks");
        it.framework.map_or_else(|| "the driver's allocations".into(), named)
    };
    let old = old.filter(|old| old.framework != new.framework)?;
    let (old, new) = (whose(old), whose(new));
    Some(format!("the old peak is of {old} and the new one of {new}, so they cannot be compared"))
}

/// Returns a failure if one GPU's peak rose too far. `place` is empty, or names the GPU with a
/// leading space.
fn rise(place: &str, old: &DevicePeak, new: &DevicePeak, most: AllowedIncrease) -> Option<String> {
    let in_all = || {
        let subject = format!("with what lies outside the framework's allocator, the peak{place}");
        most.excess(&subject, old.overall_peak?, new.overall_peak?)
    };
    let before_history = || {
        let subject = format!(
            "the peak{place} may have come before the history: against the old run's most, the \
             cache at its start"
        );
        let excess = most.excess(&subject, old.peak_committed, new.committed_before);
        excess.filter(|_| new.committed_before > new.peak)
    };
    let own = most.excess(&format!("the peak{place}"), old.peak, new.peak);
    own.or_else(in_all).or_else(before_history)
}

impl GateResult {
    /// Applies the gate to used memory. Committed memory is not compared, since it depends on the
    /// cache's earlier history.
    pub fn of(comparison: &PeakComparison, allowance: AllowedIncrease) -> Self {
        let PeakComparison { old, new, .. } = comparison;
        let pairs = || counterparts(&old.devices, &new.devices);
        let on_device = |(before, after): (Option<&DevicePeak>, &DevicePeak)| {
            let place =
                if new.devices.len() > 1 { format!(" of {}", after.name()) } else { "".into() };
            rise(&place, before.unwrap_or(&DevicePeak::default()), after, allowance)
        };
        let failure = unknown_peak(old, new)
            .or_else(|| missing_process(old, new))
            .or_else(|| pairs().find_map(|(before, after)| different_allocators(before, after)))
            .or_else(|| allowance.excess("the peak", old.peak, new.peak))
            .or_else(|| pairs().find_map(on_device));
        let allowed = allowance.above(old.peak);
        let most = allowance.in_words(allowed.to_string());
        let summary = match &failure {
            Some(failure) => format!("Failed: {failure}."),
            None => format!("Passed: a rise of {most} is allowed."),
        };
        Self { allowed, passes: failure.is_none(), summary }
    }
}
