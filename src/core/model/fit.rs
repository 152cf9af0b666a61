//! The result of the `fit` command: the largest problem size, such as a batch size, that fits in
//! memory, and how memory grows with that size.

use serde::Serialize;
use strum::EnumCount;

use super::{AllocConfVariable, Bytes, DryRunNotes, Provenance, Role, text};

/// If the safe size is below this fraction of the largest, the largest is reported as uncertain.
const CONFIDENT_RATIO: f64 = 0.8;
const MAX_LISTED_SIZES: usize = 4;

/// The predicted peak memory for one problem size, such as a batch size, from a replay at that
/// size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct SizePrediction {
    pub size: u64,
    /// Whether the size fits, or `None` if there is no limit to compare with.
    pub fits: Option<bool>,
    /// The peak over the whole run, even if the run would not fit.
    pub peak_requested: Bytes,
    /// The peak up to the OOM, if there is one. It is `None` for a size too large for any GPU.
    pub peak_committed: Option<Bytes>,
}

/// One column of `fit`'s chart: the prediction for a problem size, with its peak broken down into
/// parameters, activations and so on.
#[derive(Clone, Debug, PartialEq)]
pub struct FitCurvePoint {
    pub prediction: SizePrediction,
    /// What each role holds at the peak. Blocks without a role count as `Other`.
    pub roles: [Bytes; Role::COUNT],
}

/// How the memory of one role (such as activations) or call site grows with the problem size,
/// measured at the peak of one size.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct OwnerGrowth {
    pub owner: String,
    pub bytes: Bytes,
    /// The part of `bytes` that does not depend on the size.
    pub fixed: Bytes,
    /// How much is added when the size goes up by one.
    pub per_unit: Bytes,
}

/// Other PyTorch allocator settings under which a larger problem size fits, with that size.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FitAlternative {
    pub conf: String,
    pub largest: u64,
    pub safe: Option<u64>,
}

/// The range in which the largest problem size that fits should lie, estimated from a single run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct FitEstimate {
    pub low: u64,
    pub high: u64,
}

/// The result of really running the program at one problem size, to check `fit`'s prediction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct VerificationRun {
    pub size: u64,
    pub fits: bool,
    pub peak_committed: Option<Bytes>,
}

/// The result of the `fit` command: the largest problem size (such as a batch size) that fits in
/// memory, a safe size to use, and what grows with the size.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FitReport {
    /// What the allocator may commit.
    pub limit: Option<Bytes>,
    /// Where the limit comes from, as a noun phrase such as "the recorded GPU".
    pub limit_from: Option<String>,
    /// The last size before OOMs begin. It is 0 if none fits, and `None` without a limit.
    pub largest: Option<u64>,
    /// The recommended size. It is `None` if no size is safe, or without a limit.
    pub safe: Option<u64>,
    /// Used memory keeps rising during a run, so a long run fails at any size.
    pub leaks: bool,
    /// Sizes above the largest that were found to fit all the same.
    pub lucky: Vec<u64>,
    /// Sizes well below the largest that were found to fail all the same.
    pub unlucky: Vec<u64>,
    /// The uncertainty of the prediction at the largest size, which is kept free at the safe size.
    pub margin: Option<Bytes>,
    /// The range for the largest size, which is given only if there was a single run.
    pub estimate: Option<FitEstimate>,
    /// The result with expandable segments, if more fits with them.
    pub expandable: Option<FitAlternative>,
    /// The predictions in order of size.
    pub predictions: Vec<SizePrediction>,
    pub source: Provenance,
    /// This is set if the runs were dry runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<DryRunNotes>,
    /// The sizes of the recorded runs that the prediction is based on.
    pub recorded: Vec<u64>,
    /// The size that the roles and sites are given for.
    pub detailed: u64,
    /// The growth of each role, largest first, or `None` if roles cannot be inferred.
    pub roles: Option<Vec<OwnerGrowth>>,
    /// The allocation sites that grow fastest.
    pub sites: Vec<OwnerGrowth>,
    /// The sum over all blocks.
    pub total: OwnerGrowth,
    pub verified: Vec<VerificationRun>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    /// The points of the chart, at evenly spaced sizes from the first to somewhat beyond the
    /// largest.
    #[serde(skip)]
    pub curve: Vec<FitCurvePoint>,
}

impl FitReport {
    /// Corrects the predicted sizes with the real runs, which outweigh them. The first real run is
    /// at the largest predicted size.
    pub fn apply_verification(&mut self) {
        let fitting = self.verified.iter().filter(|run| run.fits).map(|run| run.size).max();
        if self.verified.first().is_some_and(|run| !run.fits) && self.largest > Some(0) {
            self.largest = fitting;
            self.safe = fitting.filter(|_| !self.leaks);
            self.lucky.clear();
            self.margin = None;
            self.expandable = None;
        } else {
            self.largest = self.largest.max(fitting);
            self.lucky.retain(|&size| Some(size) > self.largest);
        }
    }

    /// Describes how the real runs contradict the prediction, if they do.
    fn contradiction(&self) -> Option<String> {
        let first = self.verified.first()?;
        let last = self.verified.last()?;
        match (first.fits, last.fits) {
            (true, true) if last.size > first.size => Some(format!(
                "Size {} fits, which is more than was predicted. Larger ones may too.",
                last.size
            )),
            (false, true) => Some(format!(
                "The prediction of {} was too high. Size {} fits.",
                first.size, last.size
            )),
            (false, false) if self.largest.is_none() => Some(format!(
                "The prediction of {} was too high, and no size was found that fits. Give --try \
                 larger sizes that do.",
                first.size
            )),
            _ => None,
        }
    }

    /// Names the runs that the result is based on, as in "predicted from sizes 4 and 8".
    pub fn basis(&self) -> String {
        match &self.recorded[..] {
            [] => String::new(),
            [only] => format!("estimated from size {only} alone"),
            [smaller @ .., last] => {
                let smaller = text::list(smaller.iter().map(u64::to_string), usize::MAX);
                format!("predicted from sizes {smaller} and {last}")
            }
        }
    }

    /// Returns the result in a sentence or two.
    pub fn headline(&self) -> String {
        if let Some(contradiction) = self.contradiction() {
            return contradiction;
        }
        let Some((limit, largest)) = self.limit.zip(self.largest) else {
            return "The files do not say how much memory there is, so the largest size is \
                    unknown. Pass --limit SIZE or --sim PROFILE."
                .into();
        };
        let room =
            format!("in {}, {}", limit.brief(), self.limit_from.as_deref().unwrap_or_default());
        let fitting = match (self.estimate, self.safe) {
            (Some(FitEstimate { high: 0, .. }), _) => {
                return format!("Estimate: not even size 1 fits {room}.");
            }
            (Some(FitEstimate { low, high }), _) if low == high => {
                format!("Estimate: about {low} is the largest size that fits {room}.")
            }
            (Some(FitEstimate { low, high }), _) => {
                format!("Estimate: {low} to {high} is the largest size that fits {room}.")
            }
            _ if largest == 0 => return format!("Not even size 1 fits {room}."),
            (_, Some(safe)) if (safe as f64) < largest as f64 * CONFIDENT_RATIO => {
                format!("The largest size that fits {room}, is uncertain: {safe} to {largest}.")
            }
            _ if self.lucky.is_empty() => {
                format!("Size {largest} is the largest that fits {room}.")
            }
            _ => format!("Size {largest} fits {room}, and OOMs begin at {}.", largest + 1),
        };
        match (self.safe, self.estimate) {
            (None, _) if self.leaks => {
                format!(
                    "No size is safe, since memory leaks. This is only for a short run: {fitting}"
                )
            }
            (None, _) => format!("{fitting} No size is safe."),
            (Some(safe), Some(range)) if range.low < range.high => format!("{fitting} Try {safe}."),
            (Some(safe), None) if safe < largest => format!("{fitting} To be safe, use {safe}."),
            _ => fitting,
        }
    }

    /// Describes the sizes above the largest that happen to fit, if there are any.
    pub fn lucky_sizes_note(&self) -> Option<String> {
        let sizes = text::list(self.lucky.iter().map(u64::to_string), MAX_LISTED_SIZES);
        (!self.lucky.is_empty()).then(|| {
            format!("Above that, a replay gets through only by a lucky layout, at {sizes}.")
        })
    }

    /// Explains why the safe size is safe.
    pub fn margin_note(&self) -> Option<String> {
        let safe = self.safe.filter(|_| self.estimate.is_none())?;
        let margin = match Some(self.margin?).filter(|margin| !margin.is_zero()) {
            Some(margin) => format!("{margin} is kept free for what could not be predicted"),
            None => "every block could be predicted".into(),
        };
        Some(format!("Size {safe} is safe: its replay lasts a longer run, and {margin}."))
    }

    pub fn alternative_note(&self) -> Option<String> {
        let FitAlternative { conf, largest, safe } = self.expandable.as_ref()?;
        let safe = match safe {
            Some(safe) if safe == largest => String::new(),
            Some(safe) => format!(" (safe: {safe})"),
            None => " (no size is safe)".into(),
        };
        Some(format!(
            "With {}={conf} instead, the largest is {largest}{safe}.",
            AllocConfVariable::Cuda
        ))
    }

    /// Describes the results of the real runs, if there were any.
    pub fn verification_note(&self) -> Option<String> {
        let outcome = |run: &VerificationRun| match (run.fits, run.peak_committed) {
            (true, Some(peak)) => format!("size {} ran, with {peak} committed at most", run.size),
            (true, None) => format!("size {} ran", run.size),
            (false, _) => format!("size {} ran out of memory", run.size),
        };
        let outcomes: Vec<_> = self.verified.iter().map(outcome).collect();
        let basis = if self.dry_run.is_some() { "In dry runs" } else { "Measured" };
        (!outcomes.is_empty()).then(|| format!("{basis}: {}.", outcomes.join("; ")))
    }
}
