//! Derives the growth of each block of the main run from the matching blocks in the other runs.

use gpumem_core::model::{Bytes, Phase, Role};

use super::block::{RecordedBlock, SizeSample};
use super::error::FitError;
use super::growth::{BlockGrowth, GrowthCurve};
use super::pairing::partners;
use super::reduction::{self, ReductionBuffer};
use super::run::{RecordedRun, WeightSizes};
use super::xla_temporaries;

/// Iterations whose bytes differ by more than this share had inputs of different shapes.
const NOTABLE_SPREAD: f64 = 0.02;
/// The largest share of blocks that may shrink as the size grows. Workspaces that shrink are under
/// a hundredth of a real network's blocks.
const MOST_SHRUNK: f64 = 0.05;

/// How each block of the main run grows with the problem size (such as the batch size), found by
/// comparing runs of several sizes.
pub struct Extrapolation {
    /// The growth of each block of the main run.
    pub growths: Vec<BlockGrowth>,
    /// How much more the largest forward pass of a run allocates than its smallest, as a share, if
    /// that is notable.
    pub shape_variation: Option<f64>,
    /// Whether some tensors grow with a higher power of the size.
    pub is_superlinear: bool,
}

/// Returns how much more the largest forward pass allocates than the smallest, as a share, if that
/// is notable. The first iteration is left out where possible, since libraries initialise
/// themselves in it.
pub fn shape_variation(run: &RecordedRun) -> Option<f64> {
    let forward_bytes = |round| -> Bytes {
        let blocks = run.blocks_in(round).iter().filter(|it| it.phase == Some(Phase::Forward));
        blocks.filter(|it| it.role == Some(Role::Activation)).map(|block| block.size).sum()
    };
    let passes: Vec<_> = run.main_iterations().map(forward_bytes).collect();
    let passes = &passes[usize::from(passes.len() > 2)..];
    let spread = passes.iter().max()?.fraction_of(*passes.iter().min()?) - 1.0;
    (spread > NOTABLE_SPREAD).then_some(spread)
}

/// The facts about a whole run that are needed to predict how one block grows with the problem
/// size.
#[derive(Clone, Copy)]
struct GrowthContext<'a> {
    weights: &'a WeightSizes,
    /// The power of the latest tensor that grew. A workspace grows like the tensors that it serves.
    power: i32,
    is_superlinear: bool,
    uses_convolutions: bool,
    shapes_vary: bool,
}

/// Chooses the growth of a block that does not simply follow a power of the size.
fn irregular(seen: &[SizeSample], context: GrowthContext) -> Option<BlockGrowth> {
    let [.., smaller, larger] = *seen else { return None };
    let in_proportion = GrowthCurve::in_proportion(larger, context.power);
    let line = GrowthCurve::through(smaller, larger, 1);
    if context.shapes_vary {
        // The runs happened to see different shapes, and the largest is the one that has to fit.
        let per_size = |it: &SizeSample| it.bytes / it.size.powi(context.power);
        let fullest = seen.iter().copied().max_by(|a, b| per_size(a).total_cmp(&per_size(b)))?;
        return Some(BlockGrowth::doubtful(GrowthCurve::in_proportion(fullest, context.power)));
    }
    let with_fixed_part = GrowthCurve::through(smaller, larger, context.power);
    if let [.., first, _, _] = *seen {
        let is_confirmed = |curve: &GrowthCurve| curve.is_plausible() && curve.passes_through(seen);
        if let Some(curve) = [line, with_fixed_part].into_iter().find(is_confirmed) {
            return Some(BlockGrowth::certain(curve));
        }
        let parabola = GrowthCurve::parabola([first, smaller, larger]);
        if let Some(parabola) = parabola.filter(|_| context.is_superlinear) {
            return Some(BlockGrowth::doubtful(parabola));
        }
    }
    // If it shrank or outgrew the size, a library or a compiler has changed its method.
    let curve = if with_fixed_part.is_plausible() { with_fixed_part } else { in_proportion };
    Some(BlockGrowth::doubtful(curve))
}

fn growth(
    block: &RecordedBlock,
    columns: Option<u64>,
    seen: &[SizeSample],
    context: GrowthContext,
) -> BlockGrowth {
    if let Some(reduction) = columns.and_then(|it| ReductionBuffer::of(seen, it, context.power)) {
        return BlockGrowth::of_reduction(reduction);
    }
    let last = seen[seen.len() - 1];
    let flat = GrowthCurve::flat(last.bytes);
    let is_of_the_model = matches!(block.role, Some(Role::Parameter | Role::Workspace))
        || block.phase == Some(Phase::Optimizer);
    if flat.passes_through(seen) && (seen.len() > 1 || is_of_the_model) {
        return BlockGrowth::certain(flat);
    }
    if seen.len() == 1 {
        let grows = block.is_scratch || context.weights.count_matching(block.size) == 0;
        let growing = GrowthCurve::in_proportion(last, context.power);
        return BlockGrowth::doubtful(if grows { growing } else { flat });
    }
    // A workspace may quadruple by chance, so a square needs tensors that have one too.
    let is_credible = |it: &GrowthCurve| it.power() == 1 || context.is_superlinear;
    if let Some(curve) = GrowthCurve::of_tensor(seen).filter(is_credible) {
        // cuDNN chooses its algorithm anew for each size.
        let is_unsure = context.uses_convolutions && block.is_scratch && curve.has_fixed_part();
        return if is_unsure { BlockGrowth::doubtful(curve) } else { BlockGrowth::certain(curve) };
    }
    irregular(seen, context).unwrap_or(BlockGrowth::doubtful(flat))
}

/// Returns whether some tensors grow with a higher power of the size. Three runs prove it. With
/// two, a block may have had a different use in each, so there must be several in each forward
/// pass.
fn has_superlinear_tensors(main: &RecordedRun, seen: &[Vec<SizeSample>]) -> bool {
    let mut unproven = 0;
    for (block, seen) in main.blocks.iter().zip(seen) {
        if GrowthCurve::of_tensor(seen).is_some_and(|curve| curve.power() > 1) {
            if seen.len() > 2 {
                return true;
            }
            unproven += usize::from(!block.is_scratch && block.phase != Some(Phase::Backward));
        }
    }
    unproven > main.whole_iterations().count()
}

/// Returns an error unless the blocks grew from the smaller run to the larger.
fn check_growth(
    main: &RecordedRun,
    other: &RecordedRun,
    partners: &[Option<usize>],
) -> Result<(), FitError> {
    let mut gained = Bytes::ZERO;
    let mut lost = Bytes::ZERO;
    let mut shrunk = 0;
    for (ours, partner) in main.blocks.iter().zip(partners) {
        let Some(theirs) = partner.map(|number| &other.blocks[number]) else { continue };
        let (smaller, larger) =
            if main.size > other.size { (theirs, ours) } else { (ours, theirs) };
        gained += larger.size.saturating_sub(smaller.size);
        lost += smaller.size.saturating_sub(larger.size);
        shrunk += usize::from(larger.size < smaller.size);
    }
    let smaller = main.size.min(other.size);
    let larger = main.size.max(other.size);
    let shapes_vary = shape_variation(main).or(shape_variation(other)).is_some();
    if lost > gained * 2 {
        Err(FitError::Shrank(smaller, larger))
    } else if gained <= lost * 2 {
        Err(FitError::NothingGrew(smaller, larger))
    } else if shrunk as f64 > partners.len() as f64 * MOST_SHRUNK && !shapes_vary {
        let reason = format!("{shrunk} allocations are smaller in the larger run");
        Err(FitError::OtherProgram { sizes: (smaller, larger), reason })
    } else {
        Ok(())
    }
}

/// Derives the growth of every block of `main`. `runs` must be in order of size, and include
/// `main`.
pub fn extrapolate(main: &RecordedRun, runs: &[RecordedRun]) -> Result<Extrapolation, FitError> {
    let mut seen = vec![Vec::new(); main.blocks.len()];
    let columns_in =
        |run: &RecordedRun, at: usize| reduction::columns(&run.blocks[at], run.blocks.get(at + 1));
    let mut columns: Vec<_> = (0..main.blocks.len()).map(|at| columns_in(main, at)).collect();
    for run in runs {
        let mut found: Vec<_> = (0..main.blocks.len()).map(Some).collect();
        if run.size != main.size {
            found = partners(main, run)?;
            check_growth(main, run, &found)?;
        }
        for (number, partner) in found.into_iter().enumerate() {
            let Some(partner) = partner else { continue };
            seen[number].push(SizeSample::new(run.size, run.blocks[partner].size));
            // A reduction whose outputs grow is not of the kind that levels off.
            columns[number].take_if(|&mut ours| columns_in(run, partner) != Some(ours));
        }
    }

    let spread = runs.iter().filter_map(shape_variation).reduce(f64::max);
    let is_superlinear = spread.is_none() && has_superlinear_tensors(main, &seen);
    let weights = &WeightSizes::of(main);
    let mut context = GrowthContext {
        weights,
        power: 1,
        is_superlinear,
        uses_convolutions: main.uses_convolutions(),
        shapes_vary: spread.is_some(),
    };
    let mut growths = Vec::new();
    for (number, (seen, columns)) in seen.iter().zip(columns).enumerate() {
        let growth = match xla_temporaries::is_temporaries_block(main, number) {
            true => xla_temporaries::growth(seen),
            false => growth(&main.blocks[number], columns, seen, context),
        };
        if !growth.is_doubtful && growth.power() > 0 {
            context.power = growth.power();
        }
        growths.push(growth);
    }
    Ok(Extrapolation { growths, shape_variation: spread, is_superlinear })
}
