//! A run's requests with their sizes left open.

use gpumem_core::model::{Bytes, Role};

use super::block::{Block, Round};
use super::growth::{Growth, Outlook};
use super::run::Run;
use crate::whatif::{Request, Workload};

#[derive(Clone, Copy)]
pub struct Planned {
    pub block: Block,
    pub growth: Growth,
    /// No run had it. It stands for what a failed one did not reach.
    pub is_guess: bool,
}

pub struct Plan {
    /// In the order of their making. Each has its position here as its slot.
    pub blocks: Vec<Planned>,
    /// With the recorded sizes.
    workload: Workload,
    /// When cuDNN is refused a workspace, PyTorch goes on to an algorithm that needs less.
    convolves: bool,
}

/// The moment at which most is requested.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    pub bytes: Bytes,
    /// Of the request that reaches it, as a block's `made` and `freed` count.
    position: usize,
}

impl Peak {
    pub fn has(self, block: &Block) -> bool {
        block.made <= self.position && block.freed.is_none_or(|freed| freed > self.position)
    }
}

/// The requests that are about no block, each with its position.
fn interludes(run: &Run) -> impl Iterator<Item = (usize, Request)> {
    let requests = run.workload.requests.iter().copied().enumerate();
    let last = run.blocks.last().map_or(0, |block| block.made);
    requests.take(last).filter(|(_, it)| {
        matches!(it, Request::EmptyCache { .. } | Request::Outside(_) | Request::SetLimit { .. })
    })
}

/// The iteration to repeat. It had best be a later one, and have another after it to show when its
/// blocks are freed.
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
        // What was there before the history keeps its place only if none of it changes.
        let earlier = blocks.iter().take_while(|it| it.block.made < workload.restated);
        if earlier.filter(|it| it.growth.power() == 0).count() < workload.restated {
            for cache in &mut workload.caches {
                cache.first_segments.clear();
            }
        }
        Self { blocks, workload, convolves: run.convolves() }
    }

    /// With a typical iteration so many more times, in place of those after it.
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
            // The program frees all that it has when it ends, which a longer run puts off.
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

    pub fn is_optional(&self, planned: &Planned) -> bool {
        self.convolves && planned.block.is_scratch && planned.growth.is_doubtful
    }

    pub fn len(&self) -> usize {
        self.workload.requests.len()
    }

    /// The most that is held outside the allocator.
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
