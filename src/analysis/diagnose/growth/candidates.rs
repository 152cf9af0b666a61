//! Finds leak candidates, the blocks that one stack leaves behind in each round of a loop, and
//! tests whether they are leaks.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashSet;
use gpumem_core::model::{
    Bytes, EventId, Object, ObjectKind, ObjectState, OriginId, Phase, PoolKind, Symbol,
};
use gpumem_core::store::{LiveObject, Track};
use itertools::Itertools;

use super::memory::{LONGEST_SCAN, MemoryMetric, SMALLEST_RISE};
use super::rounds::LoopRounds;
use crate::query::has_stack;

/// The rounds needed to call a candidate a leak, including the first, which is warm-up. Rounds
/// separated by backward passes are certainly iterations. With less evidence, or no stacks, more
/// are needed.
const MIN_TRAINING_ROUNDS: usize = 4;
const MIN_ROUNDS: usize = 6;
const MIN_STACKLESS_ROUNDS: usize = 8;
/// Pinned memory must grow for this many iterations, because a data loader's prefetch queue takes
/// some iterations to fill.
const LONGEST_QUEUE: usize = 16;
/// Without stacks, a candidate must also be this share of the peak. Compiled functions leave small
/// ones.
const MIN_STACKLESS_SHARE: f64 = 0.05;
/// Without stacks, anything quicker than this may be one forward pass.
const LONGEST_PASS: Duration = Duration::from_secs(3);
/// A leak repeats a few sizes. More than this many suggest a model's tensors.
const MAX_LEAKED_SIZES: usize = 3;
/// A candidate has stopped growing once the program has gone on for this many of its longest
/// rounds.
const ROUNDS_MISSED: u64 = 3;
/// A loop that has ended may have been building a model, unless it went round this often.
const MORE_THAN_ANY_LAYERS: usize = 150;
/// How many of the largest stacks, and of the largest single blocks, are examined.
const MAX_STACKS: usize = 128;
const MAX_SINGLE_BLOCKS: usize = 8;

/// A possible leak: the live blocks that one stack allocated over several iterations of a loop, or
/// one block that each iteration replaces with a larger one.
pub struct LeakCandidate<'a> {
    /// The live blocks, oldest first.
    pub blocks: Vec<LiveObject<'a>>,
    /// The event that begins each round. All are at the same point of the loop.
    pub rounds: Vec<EventId>,
    /// The bytes gained since the first round.
    pub gain: Bytes,
}

impl LeakCandidate<'_> {
    /// The events from the start of the first round to the start of the last.
    pub fn events(&self) -> Range<EventId> {
        self.rounds[0]..self.rounds[self.rounds.len() - 1]
    }

    pub fn last_round(&self) -> Range<EventId> {
        self.rounds[self.rounds.len() - 2]..self.events().end
    }

    /// Returns how often the commonest block size occurs, if there are only a few sizes. One call
    /// may allocate several results.
    pub fn repeats(&self) -> Option<usize> {
        let counts = self.blocks.iter().map(|block| block.object.requested).counts();
        let is_regular = counts.len() <= MAX_LEAKED_SIZES && self.blocks.len() > 1;
        counts.into_values().max().filter(|_| is_regular)
    }
}

/// Returns the key that groups blocks: their stack, and also their size if they have no stack.
fn key_of(track: &Track, object: &Object) -> (OriginId, Option<Bytes>) {
    (object.origin, (!has_stack(&track.names, object.origin)).then_some(object.requested))
}

/// Returns the blocks allocated during `events` that have the same kind and key as `like`.
fn allocations_like<'a>(
    track: &'a Track,
    events: Range<EventId>,
    like: &'a Object,
) -> impl DoubleEndedIterator<Item = LiveObject<'a>> {
    let key = key_of(track, like);
    track.births(events).filter(move |&LiveObject { object, born }| {
        let is_alike = object.origin == like.origin && object.kind == like.kind;
        is_alike && key_of(track, object) == key && !track.is_restated(born)
    })
}

/// Returns the most blocks that the same stack had alive at once before the candidate's first
/// round.
fn released_before(track: &Track, candidate: &LeakCandidate) -> usize {
    let start = candidate.rounds[0];
    let earlier =
        allocations_like(track, start - LONGEST_SCAN as u64..start, candidate.blocks[0].object);
    let ends = |block: LiveObject| {
        [(block.born, 1), (track.removal(block.born).unwrap_or(EventId::NEVER), -1)]
    };
    let counts = earlier.flat_map(ends).sorted().scan(0_isize, |alive, (_, change)| {
        *alive += change;
        Some(*alive)
    });
    counts.max().unwrap_or(0).unsigned_abs()
}

/// Searches one process's allocations for leaks of device, pinned or host memory.
pub struct LeakFinder<'a> {
    pub rounds: LoopRounds<'a>,
    pub memory: &'a MemoryMetric,
    /// The moment at which the program's work ends.
    pub end: EventId,
}

impl<'a> LeakFinder<'a> {
    fn last_loss(&self) -> EventId {
        self.rounds.track.losses(EventId::FIRST..self.end).next_back().unwrap_or_default()
    }

    /// Whether a block is from before the history, from before what was evicted, or from before
    /// lost events, among which its free may be. Rounds cannot be counted across those.
    fn is_earlier(&self) -> impl Fn(&LiveObject) -> bool + use<'a> {
        let track = self.rounds.track;
        let stretches =
            track.detailed_ranges().filter(|it| track.evicted() > 0 && it.start <= self.end);
        let start =
            stretches.last().map_or(EventId::FIRST, |stretch| stretch.start).max(self.last_loss());
        move |block| block.born < start || track.is_restated(block.born)
    }

    fn survivors(&self) -> Vec<LiveObject<'a>> {
        let track = self.rounds.track;
        let is_earlier = self.is_earlier();
        let counts = |block: &LiveObject| {
            block.object.kind == self.memory.kind
                && block.object.state != ObjectState::Pending
                && !is_earlier(block)
        };
        let survivors = track.alive_at(self.end).filter(counts).sorted_by_key(|block| block.born);
        // A pinned pool grows with each larger copy, as a cache does, so count one block for each
        // pool.
        let own_pool = |block: &LiveObject| match track.pool_kind(block.object.pool) {
            Some(PoolKind::XlaHost) => Ok(block.object.pool),
            _ => Err(block.born),
        };
        survivors.unique_by(own_pool).collect()
    }

    fn candidate_of(&mut self, blocks: Vec<LiveObject<'a>>) -> LeakCandidate<'a> {
        let track = self.rounds.track;
        let pairs = || blocks.iter().map(|block| block.born).tuple_windows();
        // One call can allocate many results in a row, so rounds need other work between them,
        // unless the loop does nothing else.
        let origin = blocks[0].object.origin;
        let is_other_work = |id| match track.versions(id) {
            (None, Some(new)) => new.kind.is_allocation() && new.origin != origin,
            (old, new) => new.is_none() && old.is_some_and(|old| old.kind.is_allocation()),
        };
        let has_work_between =
            |&(one, next): &(EventId, EventId)| track.ids(one + 1..next).any(is_other_work);
        let does_other_work =
            pairs().filter(has_work_between).nth(MIN_TRAINING_ROUNDS - 2).is_some();
        let mut rounds = vec![blocks[0].born];
        let mut sizes = vec![blocks[0].object.size];
        for (pair, block) in pairs().zip(&blocks[1..]) {
            if (!does_other_work || has_work_between(&pair))
                && self.rounds.are_different_rounds(pair.0, pair.1)
            {
                rounds.push(block.born);
                sizes.push(Bytes::ZERO);
            }
            sizes[rounds.len() - 1] += block.object.size;
        }
        // The last two rounds also hold blocks that would soon have been replaced, so cap each
        // round at the usual size.
        let settled = sizes.get(1..sizes.len().saturating_sub(2)).unwrap_or_default();
        let usual = settled.iter().copied().max().unwrap_or_default();
        let gain = sizes.into_iter().skip(1).map(|size| size.min(usual)).sum();
        LeakCandidate { blocks, rounds, gain }
    }

    /// Finds a block that each round replaces with a larger one, as `torch.cat` does.
    fn growing_block(&mut self, last: LiveObject<'a>) -> Option<LeakCandidate<'a>> {
        let track = self.rounds.track;
        if self.rounds.phase_at(last.born) != Some(Phase::Between) {
            return None;
        }
        let mut oldest = last;
        let mut rounds = vec![last.born];
        let scanned = last.born - LONGEST_SCAN as u64..last.born;
        for block in allocations_like(track, scanned, last.object).rev() {
            let is_replaced = track.removal(block.born).is_some_and(|died| died > oldest.born);
            if !is_replaced || block.object.requested >= oldest.object.requested {
                break;
            }
            oldest = block;
            rounds.push(block.born);
        }
        rounds.reverse();
        let gain = last.object.requested - oldest.object.requested;
        let is_enough = rounds.len() >= MIN_STACKLESS_ROUNDS;
        is_enough.then(|| LeakCandidate { blocks: vec![last], rounds, gain })
    }

    fn has_enough_rounds(&self, candidate: &LeakCandidate) -> bool {
        let track = self.rounds.track;
        let sample = candidate.blocks[0].object;
        let rounds = candidate.rounds.len();
        if rounds < MIN_TRAINING_ROUNDS {
            return false;
        }
        let Range { start, end } = candidate.events();
        if self.memory.kind == ObjectKind::Pinned && self.rounds.analysis.infers_roles() {
            let iteration = |id| self.rounds.analysis.stage_at(id).and_then(|it| it.iteration);
            let iterations = match iteration(end) {
                Some(last) => last.saturating_sub(iteration(start).unwrap_or(0)) as usize,
                // Iterations after evicted events have no numbers.
                None => self.rounds.backward_passes(start..end),
            };
            return rounds.min(iterations) >= LONGEST_QUEUE;
        }
        if self.rounds.backward_passes(candidate.events()) + 1 >= MIN_TRAINING_ROUNDS {
            return true;
        }
        if key_of(track, sample).1.is_none() {
            return candidate.repeats().unwrap_or(rounds).min(rounds) >= MIN_ROUNDS;
        }
        let peak = (self.memory.of_totals)(&track.highest_up_to(self.end));
        let period = track.time_at(end) - track.time_at(start);
        let may_be_one_pass =
            track.pool_kind(sample.pool) == Some(PoolKind::Torch) && period < LONGEST_PASS;
        rounds >= MIN_STACKLESS_ROUNDS
            && candidate.gain.fraction_of(peak) >= MIN_STACKLESS_SHARE
            && !may_be_one_pass
    }

    pub fn frees_meanwhile(&self, candidate: &LeakCandidate) -> bool {
        let mut events = self.rounds.track.ids(candidate.events()).rev().take(LONGEST_SCAN);
        events.any(|id| matches!(self.rounds.track.versions(id), (Some(_), None)))
    }

    /// Whether the candidate looks like a model being loaded: many sizes, and no work done on them.
    fn is_loading(&self, candidate: &LeakCandidate) -> bool {
        let stage = self.rounds.analysis.stage_at(candidate.events().end);
        let is_before_the_loop = stage.is_some_and(|stage| stage.phase == Phase::Setup);
        let has_many_sizes = candidate.blocks.len() > 1 && candidate.repeats().is_none();
        has_many_sizes && (is_before_the_loop || !self.frees_meanwhile(candidate))
    }

    /// Whether the program has since turned to other work, which allocates at least as much as one
    /// round gains.
    fn has_moved_on(&self, candidate: &LeakCandidate) -> bool {
        let track = self.rounds.track;
        let made = |events| track.births(events).map(|it| it.object);
        let requests = |events| made(events).filter(|new| new.kind == self.memory.kind);
        let in_the_loop = requests(candidate.events()).rev().take(LONGEST_SCAN);
        let familiar: HashSet<_> = in_the_loop.map(|block| block.origin).collect();
        let later = requests(candidate.events().end..self.end).take(LONGEST_SCAN);
        let unfamiliar = later.filter(|block| !familiar.contains(&block.origin));
        unfamiliar.map(|block| block.size).sum::<Bytes>()
            >= candidate.gain / candidate.rounds.len() as u64
    }

    /// Whether the candidate was still growing at the end. That excludes a cache that fills and
    /// stops, and a list that is built and then used.
    fn is_still_growing(&self, candidate: &LeakCandidate) -> bool {
        let rounds = candidate.rounds.iter().tuple_windows().map(|(&one, &next)| next - one);
        let Range { start, end } = candidate.events();
        if self.rounds.backward_passes(start..end) > 1 || !self.has_moved_on(candidate) {
            return self.end - end <= rounds.skip(1).max().unwrap_or(0) * ROUNDS_MISSED;
        }
        candidate.rounds.len() >= MORE_THAN_ANY_LAYERS
            && self.frees_meanwhile(candidate)
            && self.end - end <= end - start
    }

    /// Whether the lowest total usage rose with the candidate. Memory that only moves between
    /// owners is not a leak.
    fn raises_the_floor(&self, candidate: &LeakCandidate) -> bool {
        let floor =
            |events| self.rounds.track.span(events).map(|it| (self.memory.of_totals)(&it.low));
        let floors =
            floor(candidate.rounds[0]..candidate.rounds[1]).zip(floor(candidate.last_round()));
        floors.is_some_and(|(first, last)| last.saturating_sub(first) >= candidate.gain / 2)
    }

    /// Whether the same stack has built up blocks and freed them before. Across iterations, that
    /// shows a sawtooth or a full queue, which gets no higher than it was. Within one iteration, it
    /// shows the steps of a pass, such as an unrolled loop.
    fn was_freed_before(&self, candidate: &LeakCandidate) -> bool {
        let released = released_before(self.rounds.track, candidate);
        if self.rounds.backward_passes(candidate.events()) > 1 {
            released >= candidate.blocks.len() - candidate.blocks.len() / candidate.rounds.len()
        } else {
            released >= MIN_TRAINING_ROUNDS && !self.outlives_the_freed(candidate)
        }
    }

    /// Whether the candidate's blocks have stayed far longer than those that its stack has freed
    /// meanwhile, as when a server cleans up after only some of its requests.
    fn outlives_the_freed(&self, candidate: &LeakCandidate) -> bool {
        let track = self.rounds.track;
        let scanned = self.end - LONGEST_SCAN as u64..self.end;
        let life =
            |it: LiveObject| Some(it.born..track.removal(it.born).filter(|&at| at < self.end)?);
        let freed = allocations_like(track, scanned, candidate.blocks[0].object).filter_map(life);
        let (longest, latest) = freed.fold((0, EventId::FIRST), |(longest, _), life| {
            (longest.max(life.end - life.start), life.start)
        });
        latest > candidate.rounds[1] && self.end - candidate.rounds[1] > longest * ROUNDS_MISSED
    }

    fn is_leak(&self, candidate: &LeakCandidate) -> bool {
        self.has_enough_rounds(candidate)
            && !self.is_loading(candidate)
            && self.is_still_growing(candidate)
            && self.raises_the_floor(candidate)
            && (candidate.blocks.len() == 1 || !self.was_freed_before(candidate))
    }

    /// Returns the live blocks that the candidates' stacks allocated before the history, or its
    /// last detailed stretch, began.
    pub fn earlier_blocks(&self, candidates: &[LeakCandidate]) -> Vec<LiveObject<'a>> {
        let track = self.rounds.track;
        let keys: HashSet<_> =
            candidates.iter().map(|candidate| key_of(track, candidate.blocks[0].object)).collect();
        let last_loss = self.last_loss();
        let blocks = track.alive_at(self.end).filter(self.is_earlier());
        let blocks = blocks.filter(|it| it.born >= last_loss && it.object.kind == self.memory.kind);
        // A block with no stack belongs too, if it is like a leaked one and has the same holder.
        let held_as = |block: &LiveObject| {
            let holder = track.annotation(block.object.id)?.held_because;
            (holder != Symbol::default()).then_some((holder, block.object.requested))
        };
        let leaked: HashSet<_> =
            candidates.iter().flat_map(|it| &it.blocks).filter_map(held_as).collect();
        let is_alike = |block: &LiveObject| match key_of(track, block.object) {
            key if keys.contains(&key) => true,
            (_, size) => size.is_some() && held_as(block).is_some_and(|it| leaked.contains(&it)),
        };
        blocks.filter(is_alike).collect()
    }

    /// Returns the candidates that are leaks, largest gain first.
    pub fn leaking(&mut self) -> Vec<LeakCandidate<'a>> {
        let track = self.rounds.track;
        let by_stack =
            self.survivors().into_iter().into_group_map_by(|it| key_of(track, it.object));
        let size = |blocks: &Vec<LiveObject>| blocks.iter().map(|it| it.object.size).sum::<Bytes>();
        let largest =
            by_stack.into_values().sorted_by_cached_key(|it| (Reverse(size(it)), it[0].born));
        let (many, few): (Vec<_>, Vec<_>) = largest.partition(|it| it.len() >= MIN_TRAINING_ROUNDS);
        let many = many.into_iter().take(MAX_STACKS);
        let mut candidates: Vec<_> = many.map(|blocks| self.candidate_of(blocks)).collect();
        let singles = few.into_iter().filter_map(|blocks| blocks.last().copied());
        let is_large = |it: &LiveObject| {
            it.object.kind == ObjectKind::Block && it.object.size >= SMALLEST_RISE
        };
        for block in singles.filter(is_large).take(MAX_SINGLE_BLOCKS) {
            candidates.extend(self.growing_block(block));
        }
        candidates.retain(|candidate| self.is_leak(candidate));
        candidates.sort_by_key(|candidate| Reverse(candidate.gain));
        candidates
    }
}
