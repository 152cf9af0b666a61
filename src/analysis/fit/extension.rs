//! Derives the growth of each block of the main run from the matching blocks in the other runs.

use gpumem_core::model::{Bytes, Phase, Role};

use super::block::{Block, Sighting};
use super::error::FitError;
use super::growth::{Curve, Growth};
use super::pairing::partners;
use super::reduction::{self, Reduction};
use super::run::Run;
use super::temporaries;
use super::weights::Weights;

/// Iterations whose bytes differ by more than this share had inputs of different shapes.
const NOTABLE_SPREAD: f64 = 0.02;
/// The largest share of blocks that may shrink as the size grows. Workspaces that shrink are under
/// a hundredth of a real network's blocks.
const MOST_SHRUNK: f64 = 0.05;

/// The result of comparing runs of several sizes: how each block of the main run grows with the
/// size.
pub struct Extension {
    /// The growth of each block of the main run.
    pub growths: Vec<Growth>,
    /// How much more the largest forward pass of a run allocates than its smallest, as a share, if
    /// that is notable.
    pub spread: Option<f64>,
    /// Whether some tensors grow with a higher power of the size.
    pub bends: bool,
}

/// Returns how much more the largest forward pass allocates than the smallest, as a share, if that
/// is notable. The first iteration is left out where possible, since libraries initialise
/// themselves in it.
pub fn spread(run: &Run) -> Option<f64> {
    let forward_bytes = |round| -> Bytes {
        let blocks = run.blocks_in(round).iter().filter(|it| it.phase == Some(Phase::Forward));
        blocks.filter(|it| it.role == Some(Role::Activation)).map(|block| block.size).sum()
    };
    let passes: Vec<_> = run.main_iterations().map(forward_bytes).collect();
    let passes = &passes[usize::from(passes.len() > 2)..];
    let spread = passes.iter().max()?.share_of(*passes.iter().min()?) - 1.0;
    (spread > NOTABLE_SPREAD).then_some(spread)
}

/// The facts about a whole run that are needed to choose one block's growth curve.
#[derive(Clone, Copy)]
struct Setting<'a> {
    weights: &'a Weights,
    /// The power of the latest tensor that grew. A workspace grows like the tensors that it serves.
    power: i32,
    bends: bool,
    convolves: bool,
    shapes_vary: bool,
}

/// Chooses the growth of a block that does not simply follow a power of the size.
fn irregular(seen: &[Sighting], setting: Setting) -> Option<Growth> {
    let [.., smaller, larger] = *seen else { return None };
    let in_proportion = Curve::in_proportion(larger, setting.power);
    let line = Curve::through(smaller, larger, 1);
    if setting.shapes_vary {
        // The runs happened to see different shapes, and the largest is the one that has to fit.
        let per_size = |it: &Sighting| it.bytes / it.size.powi(setting.power);
        let fullest = seen.iter().copied().max_by(|a, b| per_size(a).total_cmp(&per_size(b)))?;
        return Some(Growth::doubtful(Curve::in_proportion(fullest, setting.power)));
    }
    let with_fixed_part = Curve::through(smaller, larger, setting.power);
    if let [.., first, _, _] = *seen {
        let is_confirmed = |curve: &Curve| curve.is_plausible() && curve.passes_through(seen);
        if let Some(curve) = [line, with_fixed_part].into_iter().find(is_confirmed) {
            return Some(Growth::certain(curve));
        }
        let parabola = Curve::parabola([first, smaller, larger]);
        if let Some(parabola) = parabola.filter(|_| setting.bends) {
            return Some(Growth::doubtful(parabola));
        }
    }
    // If it shrank or outgrew the size, a library or a compiler has changed its method.
    Some(Growth::doubtful(if with_fixed_part.is_plausible() {
        with_fixed_part
    } else {
        in_proportion
    }))
}

fn growth(block: &Block, columns: Option<u64>, seen: &[Sighting], setting: Setting) -> Growth {
    if let Some(reduction) = columns.and_then(|it| Reduction::of(seen, it, setting.power)) {
        return Growth::of_reduction(reduction);
    }
    let last = seen[seen.len() - 1];
    let flat = Curve::flat(last.bytes);
    let is_of_the_model = matches!(block.role, Some(Role::Parameter | Role::Workspace))
        || block.phase == Some(Phase::Optimizer);
    if flat.passes_through(seen) && (seen.len() > 1 || is_of_the_model) {
        return Growth::certain(flat);
    }
    if seen.len() == 1 {
        let grows = block.is_scratch || setting.weights.like(block.size) == 0;
        let growing = Curve::in_proportion(last, setting.power);
        return Growth::doubtful(if grows { growing } else { flat });
    }
    // A workspace may quadruple by chance, so a square needs tensors that have one too.
    let is_credible = |it: &Curve| it.power() == 1 || setting.bends;
    if let Some(curve) = Curve::of_tensor(seen).filter(is_credible) {
        // cuDNN chooses its algorithm anew for each size.
        let is_workspace = setting.convolves && block.is_scratch && curve.has_fixed_part();
        return if is_workspace { Growth::doubtful(curve) } else { Growth::certain(curve) };
    }
    irregular(seen, setting).unwrap_or(Growth::doubtful(flat))
}

/// Returns whether some tensors grow with a higher power of the size. Three runs prove it. With
/// two, a block may have had a different use in each, so there must be several in each forward
/// pass.
fn bends(main: &Run, seen: &[Vec<Sighting>]) -> bool {
    let mut unproven = 0;
    for (block, seen) in main.blocks.iter().zip(seen) {
        if Curve::of_tensor(seen).is_some_and(|curve| curve.power() > 1) {
            if seen.len() > 2 {
                return true;
            }
            unproven += usize::from(!block.is_scratch && block.phase != Some(Phase::Backward));
        }
    }
    unproven > main.whole_iterations().count()
}

/// Returns an error unless the blocks grew from the smaller run to the larger.
fn check_growth(main: &Run, other: &Run, partners: &[Option<usize>]) -> Result<(), FitError> {
    let mut gained = Bytes::ZERO;
    let mut lost = Bytes::ZERO;
    let mut shrunk = 0;
    for (ours, partner) in main.blocks.iter().zip(partners) {
        let Some(theirs) = partner.map(|number| &other.blocks[number]) else { continue };
        let (smaller, larger) =
            if main.size > other.size { (theirs, ours) } else { (ours, theirs) };
        gained += larger.size.beyond(smaller.size);
        lost += smaller.size.beyond(larger.size);
        shrunk += usize::from(larger.size < smaller.size);
    }
    let smaller = main.size.min(other.size);
    let larger = main.size.max(other.size);
    let shapes_vary = spread(main).or(spread(other)).is_some();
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
pub fn extend(main: &Run, runs: &[Run]) -> Result<Extension, FitError> {
    let mut seen = vec![Vec::new(); main.blocks.len()];
    let columns_in =
        |run: &Run, at: usize| reduction::columns(&run.blocks[at], run.blocks.get(at + 1));
    let mut columns: Vec<_> = (0..main.blocks.len()).map(|at| columns_in(main, at)).collect();
    for run in runs {
        let mut found: Vec<_> = (0..main.blocks.len()).map(Some).collect();
        if run.size != main.size {
            found = partners(main, run)?;
            check_growth(main, run, &found)?;
        }
        for (number, partner) in found.into_iter().enumerate() {
            let Some(partner) = partner else { continue };
            seen[number].push(Sighting::new(run.size, run.blocks[partner].size));
            // A reduction whose outputs grow is not of the kind that levels off.
            columns[number].take_if(|&mut ours| columns_in(run, partner) != Some(ours));
        }
    }

    let spread = runs.iter().filter_map(spread).reduce(f64::max);
    let bends = spread.is_none() && bends(main, &seen);
    let weights = &Weights::of(main);
    let mut setting = Setting {
        weights,
        power: 1,
        bends,
        convolves: main.convolves(),
        shapes_vary: spread.is_some(),
    };
    let mut growths = Vec::new();
    for (number, (seen, columns)) in seen.iter().zip(columns).enumerate() {
        let growth = match temporaries::are_in(main, number) {
            true => temporaries::growth(seen),
            false => growth(&main.blocks[number], columns, seen, setting),
        };
        if !growth.is_doubtful && growth.power() > 0 {
            setting.power = growth.power();
        }
        growths.push(growth);
    }
    Ok(Extension { growths, spread, bends })
}
