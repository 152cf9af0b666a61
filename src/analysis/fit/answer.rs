//! Computes the answer of `fit`: the largest size that fits, a safe size, and the details that are
//! reported with them.

use gpumem_core::model::{
    Bytes, FitAlternative, FitCurvePoint, FitEstimate, FitReport, MIB, Provenance, SizePrediction,
};
use itertools::Itertools;

use super::SizePredictor;
use super::budget::MemoryBudget;
use super::growth::GrowthScenario;
use super::growth::GrowthScenario::{Least, Likely, Most};
use super::plan::ScalableBlock;
use super::remarks::NOTABLE_DOUBT;
use super::search::{self, FailureThreshold, MAX_SIZE, SizeOutcome};
use crate::whatif::ReplayOutcome;

/// The most requests to replay while searching below a boundary: a fifth of a second's worth.
const SCAN_BUDGET: usize = 1_000_000;
/// If a size commits less than this share of the budget, no nearby size fails.
const EASY_SHARE: f64 = 0.85;
/// The fewest sizes that are tried below the boundary, however long the run is.
const FEWEST_TRIES: usize = 4;
/// The most sizes that are tried above the largest.
const MOST_LUCKY_TRIES: usize = 32;
/// The number of extra iterations that the safe size must survive. Near the limit the cache is
/// emptied again and again, and its layout differs each time.
const LONG_RUN: usize = 10;
/// The share of the budget kept free for changes of layout. Any mispredicted block changes the
/// layout after it, which has cost real networks up to half this share.
const LAYOUT_SHARE: f64 = 0.025;
/// At this many times the recorded size, most networks use some workspace that no small run had.
const FAR: u64 = 8;
/// A block that follows no rule may be larger than predicted by this share. XLA's was by a third.
const ERROR_SHARE: f64 = 1.0 / 3.0;
/// Kernels are tuned for multiples of this, so extra runs use such a size.
const ROUND_SIZE: u64 = 8;
/// The most points in the chart. Each costs a replay, so a wider chart repeats them.
const MOST_POINTS: u64 = 40;
/// The chart extends to this multiple of the largest size that fits.
const CHART_REACH: f64 = 1.25;
/// Without a limit, the chart extends to this multiple of the largest recorded size.
const CHART_REACH_WITHOUT_LIMIT: u64 = 8;

impl SizePredictor {
    /// Replays the plan at `size` with the likely growth of each block.
    fn likely(&self, budget: &MemoryBudget, size: u64) -> Option<ReplayOutcome> {
        self.plan.replay(budget, size, Likely, |_| {})
    }

    /// Returns the largest size whose requested bytes alone fit in the budget. No layout can make a
    /// larger one fit.
    fn size_upper_bound(&self, budget: &MemoryBudget) -> u64 {
        let ceiling = budget.max_committed(self.plan.most_outside()).unwrap_or_default();
        let needed = |it: &ScalableBlock, size| match self.plan.is_optional(it) {
            true => Bytes::ZERO,
            false => it.growth.at(size, Least),
        };
        let fits = |size| self.plan.peak(|it| needed(it, size)).bytes <= ceiling;
        search::boundary(self.run().size, fits)
    }

    /// Finds a size that fits by searching down from `size_upper_bound`, which is quick to compute
    /// and not far above the answer.
    fn boundary(&self, budget: &MemoryBudget, scenario: GrowthScenario) -> u64 {
        let fits = |size| self.plan.fits(budget, size, scenario);
        search::boundary_below(self.size_upper_bound(budget), fits)
    }

    /// Returns the sizes above `largest` that fit all the same, among the nearest few and those in
    /// `at`.
    fn lucky_sizes(&self, largest: u64, at: &[u64]) -> Vec<u64> {
        let nearest = (largest + 1..=self.size_upper_bound(&self.budget))
            .take(self.most_tries().min(MOST_LUCKY_TRIES));
        let sizes = nearest.chain(at.iter().copied().filter(|&size| size > largest));
        sizes.sorted().dedup().filter(|&size| self.plan.fits(&self.budget, size, Likely)).collect()
    }

    fn most_tries(&self) -> usize {
        (SCAN_BUDGET / self.plan.len()).max(FEWEST_TRIES)
    }

    fn failure_threshold(&self, budget: &MemoryBudget, most_tries: usize) -> FailureThreshold {
        let easy =
            budget.max_committed(self.plan.most_outside()).unwrap_or_default().scaled(EASY_SHARE);
        let attempt = |size| match self.likely(budget, size).filter(|outcome| outcome.fits) {
            Some(it) if it.retries == 0 && it.peak_committed <= easy => SizeOutcome::FitsEasily,
            Some(_) => SizeOutcome::BarelyFits,
            None => SizeOutcome::Fails,
        };
        search::failure_threshold(self.boundary(budget, Likely), most_tries, attempt)
    }

    /// Returns the memory to keep free at this size for blocks that could not be paired, or follow
    /// no rule.
    fn margin(&self, size: u64) -> Bytes {
        // The most that such blocks hold at once, beyond what they were seen to hold.
        let extended = |counts: &dyn Fn(&ScalableBlock) -> bool| {
            let unseen = |it: &ScalableBlock| it.growth.at(size, Likely).abs_diff(it.block.size);
            let is_counted = |it: &ScalableBlock| it.growth.is_doubtful && counts(it);
            self.plan.peak(|it| if is_counted(it) { unseen(it) } else { Bytes::ZERO }).bytes
        };
        let for_layout = self.limit().unwrap_or_default().scaled(LAYOUT_SHARE);
        // Autotuning, or work before the history began, has left segments in the cache that no
        // replay has.
        let run = self.run();
        let is_layout_unknown = (run.has_autotuned && !run.is_xla()) || run.begins_late();
        let disturbing = if is_layout_unknown { for_layout } else { extended(&|_| true) };
        let needed = extended(&|it| !self.plan.is_optional(it));
        let error = self.shape_variation.map_or(ERROR_SHARE, |spread| spread.min(ERROR_SHARE));
        let is_far = size >= run.size * FAR && !run.is_xla();
        let for_unseen = if is_far { for_layout / 2 } else { Bytes::ZERO };
        disturbing.min(for_layout).max(for_unseen).max(needed.scaled(error)).round_down(MIB)
    }

    /// Returns the largest size that fits with a margin and over a long run, or `None` if there is
    /// none. With a leak no size is safe.
    fn safe_size(&self, budget: &MemoryBudget, largest: u64) -> Option<u64> {
        if self.leak.is_some() {
            return None;
        }
        let tight = budget.reduced_by(self.margin(largest));
        let fits_tightly = |size| self.plan.fits(&tight, size, Most);
        let long = self.plan.prolonged(self.run(), LONG_RUN);
        // More memory can give a worse layout, so the real budget is tried too.
        let lasts = |size| {
            let mut plans = std::iter::once(&self.plan).chain(&long);
            fits_tightly(size) && plans.all(|plan| plan.fits(budget, size, Likely))
        };
        let cautious = search::boundary_below(largest, fits_tightly);
        Some(search::boundary_below(cautious, lasts)).filter(|&size| size > 0)
    }

    /// Returns the upper end of an estimate, assuming the least growth and a lucky layout.
    fn highest(&self, largest: u64) -> u64 {
        let lucky = self.boundary(&self.budget, Least) as f64 * (1.0 + LAYOUT_SHARE);
        let below_failure = self.budget.fails_from.map_or(MAX_SIZE, |failed| failed - 1);
        (lucky as u64).min(below_failure).min(self.size_upper_bound(&self.budget)).max(largest)
    }

    /// Returns the answer with expandable segments. They waste almost nothing, so there are no
    /// unlucky sizes to search for.
    fn expandable(&self) -> Option<FitAlternative> {
        let (conf, room) = self.budget.expandable()?;
        let largest = self.failure_threshold(&room, FEWEST_TRIES).largest;
        Some(FitAlternative { conf, largest, safe: self.safe_size(&room, largest) })
    }

    fn limit(&self) -> Option<Bytes> {
        self.budget.max_committed(self.plan.most_outside())
    }

    fn prediction(&self, size: u64) -> SizePrediction {
        let outcome = self.likely(&self.budget, size);
        SizePrediction {
            size,
            fits: self.limit().map(|_| outcome.is_some_and(|outcome| outcome.fits)),
            peak_requested: self.plan.peak_at(size, Likely).bytes,
            peak_committed: outcome.map(|outcome| outcome.peak_committed),
        }
    }

    /// Computes the answer, including predictions for the sizes in `at`. Its `curve` is left empty.
    pub fn answer(&self, at: &[u64]) -> FitReport {
        let limit = self.limit();
        let is_estimate = self.runs.len() == 1;
        let own = || {
            let onset = self.failure_threshold(&self.budget, self.most_tries());
            (self.safe_size(&self.budget, onset.largest), onset)
        };
        let has_other = limit.is_some() && !is_estimate && self.leak.is_none();
        let other = || has_other.then(|| self.expandable()).flatten();
        let (own, expandable) = std::thread::scope(|scope| {
            let other = scope.spawn(other);
            (limit.map(|_| own()), other.join().ok().flatten())
        });
        let (safe, onset) = own.unzip();
        let safe = safe.flatten();
        let largest = onset.as_ref().map(|onset| onset.largest);
        // From one run, the layout is not known well enough to name single sizes.
        let unlucky = onset.filter(|_| !is_estimate).map(|it| it.unlucky).unwrap_or_default();
        let lucky =
            largest.filter(|_| !is_estimate).map(|it| self.lucky_sizes(it, at)).unwrap_or_default();
        let estimate = largest.filter(|_| is_estimate).map(|largest| {
            let cautious = || self.boundary(&self.budget, Most).min(largest);
            FitEstimate { low: safe.unwrap_or_else(cautious), high: self.highest(largest) }
        });
        let recorded: Vec<_> = self.runs.iter().map(|run| run.size).collect();
        let notable = [safe, largest, largest.map(|largest| largest + 1)].into_iter().flatten();
        let sizes = notable.chain(recorded.iter().chain(at).copied());
        let sizes = sizes.filter(|size| (1..=MAX_SIZE).contains(size)).sorted().dedup();
        let predictions: Vec<_> = sizes.map(|size| self.prediction(size)).collect();
        let detailed = largest.unwrap_or(self.run().size).max(1);
        FitReport {
            limit,
            limit_from: limit.map(|_| self.budget.origin.into()),
            largest,
            safe,
            margin: largest.map(|largest| self.margin(largest) + self.budget.uncertainty),
            estimate,
            expandable: expandable.filter(|it| Some(it.largest) > largest),
            source: Provenance::Simulated,
            dry_run: self.dry_run.clone(),
            recorded,
            detailed,
            roles: self.by_role(detailed),
            sites: self.fastest_growing_sites(detailed),
            total: self.total_growth(detailed),
            verified: Vec::new(),
            warnings: self.warnings(detailed, &unlucky),
            unlucky,
            lucky,
            leaks: self.leak.is_some(),
            notes: self.notes(&predictions),
            predictions,
            curve: Vec::new(),
        }
    }

    /// Returns a size for one more real run, if the answer depends too much on blocks that follow
    /// no rule.
    pub fn size_that_would_settle_doubt(&self) -> Option<u64> {
        self.limit()?;
        let largest = self.boundary(&self.budget, Likely);
        let is_unproven = self.is_superlinear && self.runs.len() == 2;
        let is_in_doubt = is_unproven || self.doubtful_share(largest) >= NOTABLE_DOUBT;
        // With varying shapes, more runs would only happen on other shapes again.
        if !is_in_doubt || self.shape_variation.is_some() {
            return None;
        }
        let cautious = self.boundary(&self.budget, Most);
        let recorded = self.runs.last()?.size;
        let sizes = [cautious / 4, cautious / 2].map(|size| size - size % ROUND_SIZE);
        sizes.into_iter().find(|&size| size > recorded + recorded / 4)
    }

    pub fn point(&self, size: u64) -> FitCurvePoint {
        FitCurvePoint { prediction: self.prediction(size), roles: self.roles_at_peak(size) }
    }

    /// The points of a chart of this answer. The largest size is one of them.
    pub fn curve(&self, fit: &FitReport) -> Vec<FitCurvePoint> {
        let recorded = fit.recorded.iter().copied().max().unwrap_or(1);
        let highest = fit.estimate.map(|estimate| estimate.high).or(fit.largest);
        let reach = match highest {
            Some(size) => ((size as f64 * CHART_REACH) as u64).max(size + 2),
            None => recorded * CHART_REACH_WITHOUT_LIMIT,
        };
        let stride = reach.div_ceil(MOST_POINTS);
        let first = (fit.detailed - 1) % stride + 1;
        (first..=reach).step_by(stride as usize).map(|size| self.point(size)).collect()
    }
}
