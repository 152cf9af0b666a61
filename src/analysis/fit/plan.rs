//! A run's sequence of requests with each block's bytes left as a function of the size, ready to be
//! replayed at any size.

use gpumem_core::model::{Bytes, Role};

use super::block::{Block, Round};
use super::growth::{Growth, Outlook};
use super::run::Run;
use crate::whatif::{Request, Workload};

/// A block from a recorded run, with the rule that predicts its bytes at other sizes.
#[derive(Clone, Copy)]
pub struct Planned {
    pub block: Block,
    pub growth: Growth,
    /// Whether no run had this block. It stands for allocations that a failed run did not reach.
    pub is_guess: bool,
}

/// A recorded run's allocations and frees, with each block's bytes as a function of the run's size.
/// It produces the `Workload` to replay for any size.
pub struct Plan {
    /// The blocks in order of allocation. A block's index here is its slot in the workload.
    pub blocks: Vec<Planned>,
    /// The requests, with their recorded sizes.
    workload: Workload,
    /// Whether the model has convolutions. If cuDNN's workspace cannot be allocated, PyTorch falls
    /// back to an algorithm that needs less.
    convolves: bool,
}

/// The point in a predicted run at which the live blocks' requested bytes are highest.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    pub bytes: Bytes,
    /// The request that reaches the peak, numbered like a block's `made` and `freed`.
    position: usize,
}

impl Peak {
    pub fn has(self, block: &Block) -> bool {
        block.made <= self.position && block.freed.is_none_or(|freed| freed > self.position)
    }
}

/// Returns the requests that concern no block, such as emptying the cache, each with its index.
fn interludes(run: &Run) -> impl Iterator<Item = (usize, Request)> {
    let requests = run.workload.requests.iter().copied().enumerate();
    let last = run.blocks.last().map_or(0, |block| block.made);
    requests.take(last).filter(|(_, it)| {
        matches!(it, Request::EmptyCache { .. } | Request::Outside(_) | Request::SetLimit { .. })
    })
}

/// Chooses the iteration to repeat: preferably not the first, and one with a successor that shows
/// when its blocks are freed.
fn typical_iteration(run: &Run) -> Option<&Round> {
    let alike: Vec<_> = run.main_iterations().collect();
    match alike[..] {
        [_, .., typical, _] | [.., typical] => Some(typical),
        [] => None,
    }
}

impl Plan {
    pub fn of(run: &Run, blocks: Vec<Planned>) -> Self {
        Self::with_interludes(run, blocks, interludes(run).collect())
    }

    fn with_interludes(
        run: &Run,
        blocks: Vec<Planned>,
        mut requests: Vec<(usize, Request)>,
    ) -> Self {
        for (&Planned { block, .. }, slot) in blocks.iter().zip(0..) {
            requests
                .push((block.made, Request::Alloc { slot, size: block.size, route: block.route }));
            requests.extend(block.freed.map(|freed| (freed, Request::Free { slot })));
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
                cache.first_segments.clear();
            }
        }
        Self { blocks, workload, convolves: run.convolves() }
    }

    /// Returns a longer workload, in which a typical iteration is repeated `times` more times in
    /// place of the iterations after it.
    pub fn prolonged(&self, run: &Run, times: usize) -> Option<Self> {
        let typical = typical_iteration(run)?.blocks.clone();
        let last_made = self.blocks.last()?.block.made;
        let start = self.blocks[typical.start].block.made;
        let last_freed = || self.blocks.iter().filter_map(|it| it.block.freed).max().unwrap_or(0);
        let next = self.blocks.get(typical.end).map(|next| next.block.made);
        let period = next.unwrap_or_else(|| last_made.max(last_freed()) + 1) - start;

        let mut blocks = self.blocks[..typical.end].to_vec();
        for (number, Planned { block, .. }) in blocks.iter_mut().enumerate() {
            let lasts =
                matches!(block.role, Some(Role::Parameter | Role::Optimizer | Role::Workspace));
            let outlives_loop = lasts || number < typical.start;
            // The program frees everything when it exits, which a longer run postpones.
            block
                .freed
                .take_if(|&mut at| at >= start + 2 * period || (outlives_loop && at > last_made));
        }
        let mut requests: Vec<_> = interludes(run).filter(|&(at, _)| at < start + period).collect();
        let is_habit = |&&(at, it): &&(usize, Request)| {
            at >= start && matches!(it, Request::EmptyCache { .. })
        };
        let habits: Vec<_> = requests.iter().filter(is_habit).copied().collect();
        for shift in (1..=times).map(|time| time * period) {
            for number in typical.clone() {
                let planned = blocks[number];
                let Some(freed) = planned.block.freed else { continue };
                let made = planned.block.made + shift;
                let block = Block { made, freed: Some(freed + shift), ..planned.block };
                blocks.push(Planned { block, ..planned });
            }
            requests.extend(habits.iter().map(|&(at, request)| (at + shift, request)));
        }
        Some(Self::with_interludes(run, blocks, requests))
    }

    /// Returns whether a block is likely a cuDNN workspace, which the program can do without.
    pub fn is_optional(&self, planned: &Planned) -> bool {
        self.convolves && planned.block.is_scratch && planned.growth.is_doubtful
    }

    pub fn len(&self) -> usize {
        self.workload.requests.len()
    }

    /// Returns the most memory that is held outside the allocator at any time.
    pub fn most_outside(&self) -> Bytes {
        let held = |it: &Request| if let Request::Outside(held) = it { *held } else { Bytes::ZERO };
        self.workload.requests.iter().map(held).max().unwrap_or_default()
    }

    pub fn peak(&self, bytes_of: impl Fn(&Planned) -> Bytes) -> Peak {
        let sizes: Vec<_> = self.blocks.iter().map(bytes_of).collect();
        let mut level = Bytes::ZERO;
        let mut peak = Peak::default();
        for request in &self.workload.requests {
            match *request {
                Request::Alloc { slot, .. } => {
                    level += sizes[slot as usize];
                    if level > peak.bytes {
                        peak =
                            Peak { bytes: level, position: self.blocks[slot as usize].block.made };
                    }
                }
                Request::Free { slot } => level -= sizes[slot as usize],
                _ => {}
            }
        }
        peak
    }

    pub fn peak_at(&self, size: u64, outlook: Outlook) -> Peak {
        self.peak(|planned| planned.growth.at(size, outlook))
    }

    pub fn workload_at(&self, at: u64, outlook: Outlook) -> Workload {
        let mut workload = self.workload.clone();
        for request in &mut workload.requests {
            if let Request::Alloc { slot, route, .. } = *request {
                let planned = &self.blocks[slot as usize];
                let size = planned.growth.at(at, outlook);
                *request = match self.is_optional(planned) {
                    true => Request::Wish { slot, size, route },
                    false => Request::Alloc { slot, size, route },
                };
            }
        }
        workload
    }
}
