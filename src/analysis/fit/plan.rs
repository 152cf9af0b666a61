//! A run's sequence of requests with each block's bytes left as a function of the size, ready to be
//! replayed at any size.

use gpumem_core::model::Bytes;
use gpumem_driver::allocators::TieBreak;

use super::block::{RecordedBlock, Round};
use super::budget::MemoryBudget;
use super::growth::{BlockGrowth, GrowthScenario};
use super::run::RecordedRun;
use crate::whatif::ReplayRequest::{Alloc, EmptyCache, Free, OptionalAlloc, Outside, SetLimit};
use crate::whatif::{
    LARGEST_REQUEST, ReplayEnvironment, ReplayOutcome, ReplayRequest, ReplayStep, Workload,
};

/// A block from a recorded run, with the rule that predicts its bytes at other problem sizes.
#[derive(Clone, Copy)]
pub struct ScalableBlock {
    pub block: RecordedBlock,
    pub growth: BlockGrowth,
    /// Whether no run had this block. It stands for allocations that a failed run did not reach.
    pub is_guess: bool,
}

/// A recorded run's allocations and frees, with each block's bytes as a function of the problem
/// size. It produces the `Workload` to replay for any size.
pub struct ScalableWorkload {
    /// The blocks in order of allocation. A block's index here is its slot in the workload.
    pub blocks: Vec<ScalableBlock>,
    /// The requests, with their recorded sizes.
    workload: Workload,
    /// Whether the model has convolutions. If cuDNN's workspace cannot be allocated, PyTorch falls
    /// back to an algorithm that needs less.
    uses_convolutions: bool,
    tie_break: TieBreak,
}

/// The point in a predicted run at which the live blocks' requested bytes are highest.
#[derive(Clone, Copy, Default)]
pub struct RequestedPeak {
    pub bytes: Bytes,
    /// The request that reaches the peak, numbered like a block's `made` and `freed`.
    position: usize,
}

impl RequestedPeak {
    pub fn includes(self, block: &RecordedBlock) -> bool {
        block.made <= self.position && block.freed.is_none_or(|freed| freed > self.position)
    }
}

/// Returns the requests that concern no block, such as emptying the cache, each with its index.
fn non_block_requests(run: &RecordedRun) -> impl Iterator<Item = (usize, ReplayRequest)> {
    let requests = run.workload.requests.iter().copied().enumerate();
    let last = run.blocks.last().map_or(0, |block| block.made);
    let is_kept = |it: &_| matches!(it, EmptyCache { .. } | Outside(_) | SetLimit { .. });
    requests.take(last).filter(move |(_, request)| is_kept(request))
}

/// Chooses the iteration to repeat: preferably not the first, and one with a successor that shows
/// when its blocks are freed.
fn typical_iteration(run: &RecordedRun) -> Option<&Round> {
    let alike: Vec<_> = run.main_iterations().collect();
    match alike[..] {
        [_, .., typical, _] | [.., typical] => Some(typical),
        [] => None,
    }
}

impl ScalableWorkload {
    pub fn of(run: &RecordedRun, blocks: Vec<ScalableBlock>) -> Self {
        Self::with_non_block_requests(run, blocks, non_block_requests(run).collect())
    }

    fn with_non_block_requests(
        run: &RecordedRun,
        blocks: Vec<ScalableBlock>,
        mut requests: Vec<(usize, ReplayRequest)>,
    ) -> Self {
        for (&ScalableBlock { block, .. }, slot) in blocks.iter().zip(0..) {
            requests.push((block.made, Alloc { slot, size: block.size, route: block.route }));
            requests.extend(block.freed.map(|freed| (freed, Free { slot })));
        }
        requests.sort_by_key(|&(position, _)| position);
        let mut workload = Workload {
            caches: run.workload.caches.clone(),
            segment_calls: run.workload.segment_calls.clone(),
            requests: requests.into_iter().map(|(_, request)| request).collect(),
            restated: run.workload.restated,
            slots: blocks.len(),
            ..Workload::default()
        };
        // Blocks from before the history keep their addresses only if none of them changes size.
        let earlier = blocks.iter().take_while(|it| it.block.made < workload.restated);
        if earlier.filter(|it| it.growth.power() == 0).count() < workload.restated {
            for cache in &mut workload.caches {
                cache.initial_segments.clear();
            }
        }
        Self {
            blocks,
            workload,
            uses_convolutions: run.uses_convolutions(),
            tie_break: run.tie_break,
        }
    }

    /// Returns a longer workload, in which a typical iteration is repeated `times` more times in
    /// place of the iterations after it.
    pub fn prolonged(&self, run: &RecordedRun, times: usize) -> Option<Self> {
        let typical = typical_iteration(run)?.blocks.clone();
        let last_made = self.blocks.last()?.block.made;
        let start = self.blocks[typical.start].block.made;
        let last_freed = || self.blocks.iter().filter_map(|it| it.block.freed).max().unwrap_or(0);
        let next = self.blocks.get(typical.end).map(|next| next.block.made);
        let period = next.unwrap_or_else(|| last_made.max(last_freed()) + 1) - start;

        let mut blocks = self.blocks[..typical.end].to_vec();
        for (number, ScalableBlock { block, .. }) in blocks.iter_mut().enumerate() {
            let outlives_loop = block.is_lasting() || number < typical.start;
            // The program frees everything when it exits, which a longer run postpones.
            let is_at_exit = |at| at >= start + 2 * period || (outlives_loop && at > last_made);
            block.freed.take_if(|&mut at| is_at_exit(at));
        }
        let mut requests: Vec<_> =
            non_block_requests(run).filter(|&(at, _)| at < start + period).collect();
        let habits =
            requests.iter().filter(|(at, it)| *at >= start && matches!(it, EmptyCache { .. }));
        let habits: Vec<_> = habits.copied().collect();
        for shift in (1..=times).map(|time| time * period) {
            for number in typical.clone() {
                let planned = blocks[number];
                let Some(freed) = planned.block.freed else { continue };
                let made = planned.block.made + shift;
                let block = RecordedBlock { made, freed: Some(freed + shift), ..planned.block };
                blocks.push(ScalableBlock { block, ..planned });
            }
            requests.extend(habits.iter().map(|&(at, request)| (at + shift, request)));
        }
        Some(Self::with_non_block_requests(run, blocks, requests))
    }

    /// Returns whether a block is likely a cuDNN workspace, which the program can do without.
    pub fn is_optional(&self, planned: &ScalableBlock) -> bool {
        self.uses_convolutions && planned.block.is_scratch && planned.growth.is_doubtful
    }

    pub fn len(&self) -> usize {
        self.workload.requests.len()
    }

    /// Returns the most memory that is held outside the allocator at any time.
    pub fn most_outside(&self) -> Bytes {
        let held = |it: &ReplayRequest| {
            if let Outside(held) = it { *held } else { Bytes::ZERO }
        };
        self.workload.requests.iter().map(held).max().unwrap_or_default()
    }

    pub fn peak(&self, bytes_of: impl Fn(&ScalableBlock) -> Bytes) -> RequestedPeak {
        let sizes: Vec<_> = self.blocks.iter().map(bytes_of).collect();
        let mut level = Bytes::ZERO;
        let mut peak = RequestedPeak::default();
        for request in &self.workload.requests {
            match *request {
                Alloc { slot, .. } => {
                    level += sizes[slot as usize];
                    if level > peak.bytes {
                        let position = self.blocks[slot as usize].block.made;
                        peak = RequestedPeak { bytes: level, position };
                    }
                }
                Free { slot } => level -= sizes[slot as usize],
                _ => {}
            }
        }
        peak
    }

    pub fn peak_at(&self, size: u64, scenario: GrowthScenario) -> RequestedPeak {
        self.peak(|planned| planned.growth.at(size, scenario))
    }

    /// Returns whether the run fits in the budget at `size`.
    pub fn fits(&self, budget: &MemoryBudget, size: u64, scenario: GrowthScenario) -> bool {
        self.replay(budget, size, scenario, |_| {}).is_some_and(|outcome| outcome.fits)
    }

    /// Replays the run at `size`, and calls `watch` after each request. Returns `None` for a size
    /// that is too large for any GPU.
    pub fn replay(
        &self,
        budget: &MemoryBudget,
        size: u64,
        scenario: GrowthScenario,
        watch: impl FnMut(ReplayStep),
    ) -> Option<ReplayOutcome> {
        if self.peak_at(size, scenario).bytes > LARGEST_REQUEST {
            return None;
        }
        let workload = &self.workload_at(size, scenario);
        let MemoryBudget { bounds, keeps_limits, .. } = *budget;
        let environment =
            ReplayEnvironment { workload, bounds, tie_break: self.tie_break, keeps_limits };
        let outcome = environment.replay_watched(0, &budget.setup, watch);
        let has_failed = budget.fails_from.is_some_and(|failed| failed <= size);
        Some(ReplayOutcome { fits: outcome.fits && !has_failed, ..outcome })
    }

    fn workload_at(&self, at: u64, scenario: GrowthScenario) -> Workload {
        let mut workload = self.workload.clone();
        for request in &mut workload.requests {
            if let Alloc { slot, route, .. } = *request {
                let planned = &self.blocks[slot as usize];
                let size = planned.growth.at(at, scenario);
                *request = match self.is_optional(planned) {
                    true => OptionalAlloc { slot, size, route },
                    false => Alloc { slot, size, route },
                };
            }
        }
        workload
    }
}
