//! Models how one block's bytes depend on the size of the run.

use gpumem_core::model::Bytes;

use super::block::SizeSample;
use super::reduction::ReductionBuffer;

/// The most dimensions of a tensor that can scale with the size. Attention over an image has four.
const HIGHEST_POWER: i32 = 4;
/// How far padding, or a length less one, can take a tensor from an exact power of the size, as a
/// share of its bytes.
const POWER_TOLERANCE: f64 = 0.02;
/// A fixed part of up to this many bytes is a header or alignment.
const NEGLIGIBLE_BYTES: f64 = 1024.0;

/// A block's bytes as a polynomial in the problem size, such as the batch size:
/// `fixed + linear × size + higher × size ^ power`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GrowthCurve {
    fixed: f64,
    linear: f64,
    higher: f64,
    power: i32,
}

impl GrowthCurve {
    pub fn flat(bytes: f64) -> Self {
        Self { fixed: bytes, ..Self::default() }
    }

    /// Returns the curve of this power through the origin and one sample.
    pub fn in_proportion(seen: SizeSample, power: i32) -> Self {
        Self::through(SizeSample { size: 0.0, bytes: 0.0 }, seen, power)
    }

    /// Returns the curve through two samples that has a fixed part and a part that grows with this
    /// power.
    pub fn through(smaller: SizeSample, larger: SizeSample, power: i32) -> Self {
        let run = larger.size.powi(power) - smaller.size.powi(power);
        let higher = (larger.bytes - smaller.bytes) / run;
        Self { fixed: larger.bytes - higher * larger.size.powi(power), linear: 0.0, higher, power }
    }

    /// Returns the parabola through three samples, or `None` unless it bends upwards and rises from
    /// near the start. A block that merely jumped between two runs gives a parabola that falls
    /// first.
    pub fn parabola([first, second, third]: [SizeSample; 3]) -> Option<Self> {
        let slope = |a: SizeSample, b: SizeSample| (b.bytes - a.bytes) / (b.size - a.size);
        let higher = (slope(second, third) - slope(first, second)) / (third.size - first.size);
        let linear = slope(first, second) - higher * (first.size + second.size);
        let fixed = first.bytes - (linear + higher * first.size) * first.size;
        let rises_early = linear + higher * first.size >= 0.0;
        (higher > 0.0 && rises_early).then_some(Self { fixed, linear, higher, power: 2 })
    }

    /// Finds a power of the size that all samples follow with almost no fixed part, as a tensor's
    /// bytes do.
    pub fn of_tensor(seen: &[SizeSample]) -> Option<Self> {
        let [.., smaller, larger] = *seen else { return None };
        let curves = (1..=HIGHEST_POWER).map(|power| Self::through(smaller, larger, power));
        let fitting = curves.filter(|curve| curve.higher > 0.0 && curve.passes_through(seen));
        let best = fitting.min_by(|a, b| a.fixed.abs().total_cmp(&b.fixed.abs()))?;
        let trifle = if best.power == 1 { NEGLIGIBLE_BYTES } else { 0.0 };
        (best.fixed.abs() <= (smaller.bytes * POWER_TOLERANCE).max(trifle)).then_some(best)
    }

    pub fn passes_through(&self, seen: &[SizeSample]) -> bool {
        seen.iter().all(|it| (self.exactly_at(it.size) - it.bytes).abs() < 1.0)
    }

    pub fn has_fixed_part(&self) -> bool {
        self.fixed.abs() >= 1.0
    }

    /// Returns the power of the size that the curve grows with, or 0 if it does not grow.
    pub fn power(&self) -> i32 {
        if self.higher > 0.0 { self.power } else { 0 }
    }

    /// Returns whether the curve never falls and starts at or above zero.
    pub fn is_plausible(&self) -> bool {
        self.higher >= 0.0 && self.fixed >= 0.0
    }

    /// Returns the line through a sample for which `share` of the bytes is fixed and the rest is
    /// proportional to the size.
    pub fn partly_fixed(seen: SizeSample, share: f64) -> Self {
        Self::through(SizeSample { size: 0.0, bytes: seen.bytes * share }, seen, 1)
    }

    pub fn scaled(self, factor: f64) -> Self {
        let Self { fixed, linear, higher, power } = self;
        Self { fixed: fixed * factor, linear: linear * factor, higher: higher * factor, power }
    }

    fn exactly_at(&self, size: f64) -> f64 {
        self.fixed + self.linear * size + self.higher * size.powi(self.power)
    }

    fn at(&self, size: u64) -> Bytes {
        Bytes(self.exactly_at(size as f64).round() as u64)
    }
}

/// The formula that gives a block's bytes from the problem size: a polynomial, or the special rule
/// for a PyTorch reduction buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum GrowthFormula {
    Curve(GrowthCurve),
    Reduction(ReductionBuffer),
}

/// Which estimate a replay uses for blocks whose growth with the problem size is uncertain: the
/// likely, the smallest or the largest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GrowthScenario {
    Likely,
    Least,
    Most,
}

/// How one block's bytes are predicted to change with the problem size: the likely formula, and its
/// uncertainty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockGrowth {
    likely: GrowthFormula,
    /// Whether the block could not be paired with one in another run, or its sizes follow no rule.
    pub is_doubtful: bool,
    /// The extreme curves that the block could follow instead, where the runs leave that open.
    extremes: Option<[GrowthCurve; 2]>,
}

impl BlockGrowth {
    pub fn certain(curve: GrowthCurve) -> Self {
        Self { likely: GrowthFormula::Curve(curve), is_doubtful: false, extremes: None }
    }

    pub fn doubtful(curve: GrowthCurve) -> Self {
        Self { is_doubtful: true, ..Self::certain(curve) }
    }

    pub fn of_reduction(reduction: ReductionBuffer) -> Self {
        Self { likely: GrowthFormula::Reduction(reduction), is_doubtful: false, extremes: None }
    }

    pub fn or_between(self, extremes: [GrowthCurve; 2]) -> Self {
        Self { extremes: Some(extremes), ..self }
    }

    pub fn power(&self) -> i32 {
        match self.likely {
            GrowthFormula::Curve(curve) => curve.power(),
            GrowthFormula::Reduction(_) => 0,
        }
    }

    pub fn at(&self, size: u64, scenario: GrowthScenario) -> Bytes {
        let likely = match self.likely {
            GrowthFormula::Curve(curve) => curve.at(size),
            GrowthFormula::Reduction(reduction) => reduction.at(size),
        };
        let extremes = self.extremes.iter().flatten().map(|rival| rival.at(size));
        match scenario {
            GrowthScenario::Likely => likely,
            GrowthScenario::Least => extremes.fold(likely, Ord::min),
            GrowthScenario::Most => extremes.fold(likely, Ord::max),
        }
    }
}
