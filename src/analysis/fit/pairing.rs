//! Matches each block of one run with a block of another, by stack, size and order.

use std::ops::Range;

use gpumem_core::model::{Bytes, Phase, Role};

use super::block::{RecordedBlock, Round};
use super::error::FitError;
use super::run::RecordedRun;
use crate::query::OwnerKey;
use crate::query::align::{GAP_COST, align};

/// How far two iterations may drift apart, in blocks, and still be aligned.
const SLACK: usize = 200;
/// If a smaller share of the blocks is paired, the runs are of different programs. Libraries change
/// their workspaces with the size, which leaves up to a tenth unpaired in real networks.
const FEWEST_PAIRED: f64 = 0.7;
/// The share of the parameters' bytes that must be paired. No library changes those.
const FEWEST_PARAMETERS_PAIRED: f64 = 0.98;

/// Returns the cost of pairing two blocks from runs whose sizes differ by the factor `ratio`, or
/// `None` if they cannot be paired.
fn cost(smaller: &RecordedBlock, larger: &RecordedBlock, ratio: f64) -> Option<u32> {
    if smaller.stack != larger.stack || smaller.route.cache != larger.route.cache {
        return None;
    }
    let growth = larger.size.fraction_of(smaller.size);
    let is_near = |wanted: f64| (growth / wanted - 1.0).abs() < 1e-3;
    let of_size = match growth {
        _ if is_near(1.0) || is_near(ratio) => 0,
        _ if is_near(ratio * ratio) => GAP_COST / 2,
        _ if (1.0..ratio * ratio).contains(&growth) => GAP_COST,
        _ => GAP_COST * 3 / 2,
    };
    Some(of_size + if smaller.is_scratch == larger.is_scratch { 0 } else { GAP_COST * 7 / 10 })
}

/// The round of `other` that is most like the one at `number`: the nearest of the same kind.
fn counterpart<'a>(number: usize, round: &Round, other: &'a RecordedRun) -> Option<&'a Round> {
    let kind = |round: &Round| (round.is_iteration, round.trains);
    let alike = other.rounds.iter().enumerate().filter(|(_, it)| kind(it) == kind(round));
    alike.min_by_key(|(position, _)| position.abs_diff(number)).map(|(_, round)| round)
}

/// Returns the indexes of `blocks` in the order in which to align them. Blocks from before the
/// history are listed by address, which means nothing, so they are sorted by stack and size.
fn in_order(run: &RecordedRun, blocks: Range<usize>) -> Vec<usize> {
    let mut numbers: Vec<_> = blocks.collect();
    let restated = numbers.partition_point(|&it| run.blocks[it].made < run.workload.restated);
    numbers[..restated].sort_by_key(|&it| (run.blocks[it].stack, run.blocks[it].size));
    numbers
}

/// Returns, for each block of `main`, the index of the matching block in `other`.
pub fn partners(main: &RecordedRun, other: &RecordedRun) -> Result<Vec<Option<usize>>, FitError> {
    let sizes = (main.size.min(other.size), main.size.max(other.size));
    let unlike = |reason: String| FitError::OtherProgram { sizes, reason };
    if main.has_stacks() != other.has_stacks() {
        return Err(FitError::StacksInOneOnly(sizes.0, sizes.1));
    }
    let ratio = sizes.1 as f64 / sizes.0 as f64;
    let mut partners = vec![None; main.blocks.len()];
    let mut compared = Vec::new();
    for (number, round) in main.rounds.iter().enumerate() {
        let Some(like) = counterpart(number, round, other) else { continue };
        let ours = in_order(main, round.blocks.clone());
        let theirs = in_order(other, like.blocks.clone());
        let pairs = align((ours.len(), theirs.len()), SLACK, |i, j| {
            let our = &main.blocks[ours[i]];
            let their = &other.blocks[theirs[j]];
            if main.size > other.size { cost(their, our, ratio) } else { cost(our, their, ratio) }
        });
        let pairs = pairs.ok_or_else(|| unlike("one makes far more allocations".into()))?;
        for (i, j) in pairs {
            partners[ours[i]] = Some(theirs[j]);
        }
        // Blocks that an unfinished round did not reach could not have been paired.
        if !(main.ends_in_new_work && number + 1 == main.rounds.len()) {
            compared.extend(like.blocks.clone());
        }
    }
    difference(main, other, &partners, compared).map_or(Ok(partners), |reason| Err(unlike(reason)))
}

/// Returns the share of the total `weight` that is in paired blocks, or `None` if the total is
/// zero.
fn share_paired<'a>(
    blocks: impl Iterator<Item = (&'a RecordedBlock, bool)>,
    weight: impl Fn(&RecordedBlock) -> u64,
) -> Option<f64> {
    let mut all = Bytes::ZERO;
    let mut paired = Bytes::ZERO;
    for (block, has_partner) in blocks {
        all += Bytes(weight(block));
        if has_partner {
            paired += Bytes(weight(block));
        }
    }
    (!all.is_zero()).then(|| paired.fraction_of(all))
}

/// Returns the evidence that two runs are of different programs, if there is any. `compared` lists
/// the blocks of `other` that could have been paired.
fn difference(
    main: &RecordedRun,
    other: &RecordedRun,
    partners: &[Option<usize>],
    compared: Vec<usize>,
) -> Option<String> {
    let mut is_taken = vec![false; other.blocks.len()];
    for &partner in partners.iter().flatten() {
        is_taken[partner] = true;
    }
    // A run of one iteration may end before its optimizer has done.
    let have_stepped = main.iterations.min(other.iterations) != 1;
    let counts =
        |(block, _): &(&RecordedBlock, bool)| have_stepped || block.phase != Some(Phase::Optimizer);
    let least_share = |weight: fn(&RecordedBlock) -> u64| {
        let ours = main.blocks.iter().zip(partners.iter().map(Option::is_some));
        let theirs = compared.iter().map(|&number| (&other.blocks[number], is_taken[number]));
        let ours = share_paired(ours.filter(counts), weight);
        ours.into_iter().chain(share_paired(theirs.filter(counts), weight)).reduce(f64::min)
    };
    let percent = |share: f64| format!("{:.0}%", (share * 100.0).floor());
    let by_stack = least_share(|block| u64::from(block.stack != OwnerKey::default()));
    let paired = by_stack.or_else(|| least_share(|_| 1)).unwrap_or(0.0);
    if paired < FEWEST_PAIRED {
        return Some(format!("only {} of their allocations pair up", percent(paired)));
    }
    let parameters = least_share(|it| if it.role == Some(Role::Parameter) { it.size.0 } else { 0 });
    let parameters = parameters.filter(|&share| share < FEWEST_PARAMETERS_PAIRED)?;
    Some(format!("only {} of their parameters pair up", percent(parameters)))
}

/// Checks a failed run that is too short to pair. It must have the same model as the other runs,
/// and a larger size.
pub fn check_failed_run(failed: &RecordedRun, runs: &[RecordedRun]) -> Result<(), FitError> {
    let Some(largest) = runs.last() else { return Ok(()) };
    let parameters = |run: &RecordedRun| -> Bytes {
        run.blocks.iter().filter(|it| it.role == Some(Role::Parameter)).map(|it| it.size).sum()
    };
    let theirs = parameters(failed);
    let ours = parameters(largest);
    let stay_the_same = runs.iter().all(|run| parameters(run) == ours);
    if stay_the_same && theirs.min(ours) < theirs.max(ours).scaled(FEWEST_PARAMETERS_PAIRED) {
        let reason = format!("their parameters take {ours} and {theirs}");
        return Err(FitError::OtherProgram { sizes: (largest.size, failed.size), reason });
    }
    if failed.size < largest.size {
        return Err(FitError::DifferentBudgets { failed: failed.size, fitted: largest.size });
    }
    Ok(())
}
