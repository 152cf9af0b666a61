//! Describes a leak, which is memory that survives iterations: how much, how fast, and what to do.

use std::time::Duration;

use gpumem_core::model::{
    Bytes, EventId, Finding, FindingKind, HolderKind, Language, ObjectKind, OriginId, Phase,
    PoolKind, ProcessEnd, Symbol, format_duration, text,
};
use gpumem_core::store::{LiveObject, Moment, Track};
use itertools::Itertools;

use super::candidates::{LeakCandidate, LeakFinder};
use super::memory::{MemoryMetric, SMALLEST_RISE, last_allocation};
use super::rounds::LoopRounds;
use crate::query::{Site, SiteWithCaller, TrackAnalysis, account};

/// Iterations quicker than this are not real: events without times are placed a microsecond apart.
const SHORTEST_ITERATION: Duration = Duration::from_micros(200);
/// How many gaps between rounds are sampled to find the usual gap.
const GAPS_SEEN: usize = 9;
/// This many forward-pass blocks kept per round suggest a retained autograd graph, rather than just
/// the results.
const MIN_GRAPH_BLOCKS: usize = 3;

/// Returns the two moments at which to look for surviving blocks: the end of the program's work,
/// and the end of its last backward pass.
fn ends(moment: Moment, analysis: &TrackAnalysis, oom: Option<EventId>) -> [Option<EventId>; 2] {
    let track = moment.track;
    let position = oom.unwrap_or(moment.position());
    // A program frees everything as it exits, but a snapshot is taken while it lives.
    let of_work = match oom {
        None if track.info.covers.samples => last_allocation(track, position).map(|id| id + 1),
        _ => Some(position),
    };
    let passes = analysis.stages().filter(|(stage, _)| stage.phase == Phase::Backward);
    [of_work, passes.map(|(_, events)| events.end).filter(|&end| end < position).last()]
}

/// Returns the end of the longest stretch with no lost events. A leak shows only within such a
/// stretch, and the last one may be too short.
fn end_of_longest_without_loss(track: &Track, end: EventId) -> Option<EventId> {
    let edges = std::iter::once(EventId::FIRST).chain(track.losses(EventId::FIRST..end));
    edges.tuple_windows().max_by_key(|&(start, end)| end - start).map(|(_, end)| end)
}

/// Returns the most that usage can rise to: the allocator's limit, or what is committed plus what
/// is free.
fn capacity(track: &Track, candidate: &LeakCandidate) -> Option<Bytes> {
    let live_set = track.seek(candidate.events().end);
    let moment = track.moment(&live_set);
    let gpu = account(moment).gpu;
    let on_the_gpu = gpu.free.map(|free| free + moment.totals().committed).or(gpu.total);
    let pool = moment.pools().find(|pool| pool.name == candidate.blocks[0].object.pool);
    on_the_gpu.into_iter().chain(pool.and_then(|pool| pool.limit)).min()
}

/// A leak's finding, with what a fix for it must change in the history.
pub struct FoundLeak {
    pub finding: Finding,
    /// The stack that leaks most.
    pub origin: OriginId,
    /// Each leaked block's allocation, and the start of the next round, by which it could be freed.
    pub blocks: Vec<(EventId, EventId)>,
    /// The allocations of the leaked blocks that are older than the examined events.
    pub earlier: Vec<EventId>,
    /// Where every round replaces a block with a larger one, as a growing `torch.cat` does, this
    /// has the event that allocated the first of the series.
    pub growing: Vec<EventId>,
    /// The loop does nothing but allocate, so its blocks may be meant to stay.
    pub only_allocates: bool,
}

impl From<Finding> for FoundLeak {
    fn from(finding: Finding) -> Self {
        let (origin, blocks, earlier, growing) = Default::default();
        Self { finding, origin, blocks, earlier, growing, only_allocates: false }
    }
}

/// A detected leak: the groups of blocks that accumulate, and the loop in which they do.
struct Leak<'a> {
    rounds: LoopRounds<'a>,
    /// The leaking groups of blocks, largest gain first.
    candidates: Vec<LeakCandidate<'a>>,
    /// Blocks from the same stacks that are older than the examined events.
    earlier: Vec<LiveObject<'a>>,
    /// Whether the loop may run over a model's layers, because nothing shows that it runs over
    /// iterations.
    may_be_layers: bool,
    only_allocates: bool,
}

impl Leak<'_> {
    fn main(&self) -> &LeakCandidate<'_> {
        &self.candidates[0]
    }

    fn gain(&self) -> Bytes {
        self.candidates.iter().map(|pile| pile.gain).sum()
    }

    fn leaked(&self) -> Bytes {
        self.gain() + self.earlier.iter().map(|block| block.object.size).sum()
    }

    /// Returns the number of iterations over which the leak has grown.
    fn iterations(&self) -> u64 {
        let main = self.main();
        let rounds = main.repeats().unwrap_or(usize::MAX).min(main.rounds.len()) - 1;
        if self.rounds.backward_passes(main.events()) <= 1 {
            return rounds.max(1) as u64;
        }
        // A full GPU stops a leak while the loop goes on, so count by the usual gap between rounds.
        let gaps = main.rounds.windows(2).step_by(main.rounds.len().div_ceil(GAPS_SEEN));
        let passes: Vec<_> =
            gaps.map(|gap| self.rounds.backward_passes(gap[0]..gap[1])).sorted().collect();
        match passes[passes.len() / 2] {
            0 => self.rounds.backward_passes(main.events()) as u64,
            usual => (usual * (main.rounds.len() - 1)) as u64,
        }
    }

    /// Returns the iterations and the time left until an iteration's peak no longer fits.
    fn left(&self, per_iteration: Bytes) -> Option<(u64, Option<Duration>)> {
        let track = self.rounds.track;
        let main = self.main();
        let room = capacity(track, main)?.saturating_sub(track.span(main.last_round())?.high.used);
        let iterations = room.0.checked_div(per_iteration.0)?;
        // The first round may hold start-up.
        let period = track.time_at(main.events().end + 1) - track.time_at(main.rounds[1] + 1);
        let each = period.div_f64(self.iterations().saturating_sub(1).max(1) as f64);
        let time = Duration::try_from_secs_f64(each.as_secs_f64() * iterations as f64).ok();
        Some((
            iterations,
            time.filter(|_| each >= SHORTEST_ITERATION && track.info.has_real_times()),
        ))
    }

    /// Returns what the heap scan found to be holding the oldest block that it knew, and whether
    /// that block is garbage. The newest block may still be in use.
    fn held_by(&self) -> Option<(&str, bool)> {
        let track = self.rounds.track;
        let notes = self.main().blocks.iter().filter_map(|it| track.annotation(it.object.id));
        let mut keepers =
            notes.map(|note| (track.names.text(note.held_because), note.is_garbage()));
        keepers.find(|(keeper, _)| !keeper.is_empty())
    }

    /// Whether the blocks themselves are kept, and not an autograd graph that has saved them.
    fn is_in_container(&self) -> bool {
        let track = self.rounds.track;
        let notes = self.main().blocks.iter().filter_map(|it| track.annotation(it.object.id));
        let mut held = notes.filter(|note| note.held_because != Symbol::default());
        held.next().is_some_and(|note| note.name != Symbol::default())
    }

    fn is_in_graph(&self) -> bool {
        let note = self.rounds.track.annotation(self.main().blocks[0].object.id);
        note.is_some_and(|note| note.holder == Some(HolderKind::Graph))
    }

    fn keeps_graphs(&mut self) -> bool {
        let rounds = self.candidates[0].rounds.len();
        let is_forward =
            |it: &&LeakCandidate| self.rounds.phase_at(it.rounds[0]) == Some(Phase::Forward);
        let kept: usize = self.candidates.iter().filter(is_forward).map(|it| it.blocks.len()).sum();
        kept >= rounds * MIN_GRAPH_BLOCKS
    }

    fn advice(&mut self, named: SiteWithCaller, memory: &MemoryMetric) -> String {
        let site = named.site;
        let track = self.rounds.track;
        let mut frames = track.names.frames(self.main().blocks[0].object.origin);
        let is_native = frames.all(|frame| frame.language == Language::Native);
        if self.held_by().is_some_and(|(_, is_garbage)| is_garbage) {
            "Call gc.collect() in the loop, or break the reference cycle.".into()
        } else if let Some((holder, _)) = self.held_by().filter(|_| self.is_in_container()) {
            format!(
                "Stop keeping what {site} makes in {holder}: remove each entry when it is done with, or \
                 move it to the host."
            )
        } else if !matches!(site, Site::Line(_) | Site::Lambda { .. }) {
            "Free what each iteration leaves behind.".into()
        } else if memory.kind != ObjectKind::Block {
            format!("Reuse one pinned buffer at {site}, or free each after its copy.")
        } else if is_native {
            format!("Free the block of each iteration, allocated at {named}, once it is done with.")
        } else if self.is_in_graph() || self.keeps_graphs() {
            let unrolled = " If one backward pass is to cover all the steps, checkpoint them.";
            format!(
                "Stop keeping the autograd graph of {site}: keep its result's .item() or \
                 .detach(), or run it under torch.no_grad().{}",
                if self.may_be_layers { unrolled } else { "" }
            )
        } else if self.may_be_layers {
            format!(
                "Stop keeping what {site} makes in each iteration. If it is meant to stay, as \
                 weights or one pass's activations are, make it smaller."
            )
        } else {
            format!("Stop keeping what {site} makes in each iteration, or move it to the host.")
        }
    }

    fn finding(&mut self, memory: &MemoryMetric, has_failed: bool) -> Finding {
        let names = &self.rounds.track.names;
        let sample = self.candidates[0].blocks[0].object;
        // A leak is named by the user's own line, since that is what holds on to the blocks.
        let named @ SiteWithCaller { site, caller } = SiteWithCaller::of_retained(names, sample);
        let advice = self.advice(named, memory);
        let seen = self.candidates.iter().flat_map(|pile| &pile.blocks).map(|block| block.object);
        let all = seen.chain(self.earlier.iter().map(|block| block.object));
        let of_site: Vec<_> = all.filter(|it| Site::nearest_user_line(names, it) == site).collect();
        let held: Bytes = of_site.iter().map(|block| block.size).sum();
        let blocks = text::count(of_site.len(), "block");
        let last = if self.rounds.track.evicted() > 0 { "the last " } else { "" };
        let (label, iterations) = (memory.label, self.iterations());
        let per_iteration = self.gain() / iterations;
        let comma = if caller.is_some() { "," } else { "" };
        let mut summary = format!(
            "{label} memory keeps rising, by {per_iteration} an iteration for {last}{iterations} \
             iterations. {named}{comma} still holds {held} in {blocks}."
        );
        if let Some((keeper, _)) = self.held_by() {
            summary += &format!(" It is held by {keeper}.");
        }
        let left =
            self.left(per_iteration).filter(|_| !has_failed && memory.kind == ObjectKind::Block);
        if let Some((iterations, time)) = left {
            let time = time.map(|time| format!(", or about {}", format_duration(time)));
            let time = time.unwrap_or_default();
            summary += &format!(" At that rate there is room for {iterations} more{time}.");
        }
        Finding {
            site: Some(site.to_string()),
            bytes_per_iteration: Some(per_iteration),
            iterations_left: left.map(|(iterations, _)| iterations),
            seconds_left: left.and_then(|(_, time)| Some(time?.as_secs())),
            advice: Some(advice),
            ..Finding::new(FindingKind::Growth, memory.name, self.leaked(), summary)
        }
    }
}

pub fn find(
    moment: Moment,
    analysis: &TrackAnalysis,
    memory: &MemoryMetric,
    failure: Option<EventId>,
) -> Option<FoundLeak> {
    let track = moment.track;
    if (memory.of_totals)(&track.highest_up_to(moment.position())) < SMALLEST_RISE {
        return None;
    }
    let [of_work, of_training] = ends(moment, analysis, failure);
    let leak_at = |end: Option<EventId>, must_train: bool| {
        let end = end.filter(|&end| track.has_detail(end))?;
        let mut finder = LeakFinder { rounds: LoopRounds::new(track, analysis), memory, end };
        let mut piles = finder.leaking();
        piles.retain(|pile| !must_train || finder.rounds.backward_passes(pile.events()) > 1);
        let earlier = finder.earlier_blocks(&piles);
        let main = piles.first()?;
        let is_cut_short = failure.is_some()
            && track.pool_kind(main.blocks[0].object.pool) == Some(PoolKind::Torch)
            && finder.rounds.backward_passes(main.events()) == 0;
        let only_allocates = main.blocks.len() > 1 && !finder.frees_meanwhile(main);
        let may_be_layers = only_allocates || (main.blocks.len() > 1 && is_cut_short);
        let leak = Leak {
            rounds: finder.rounds,
            candidates: piles,
            earlier,
            may_be_layers,
            only_allocates,
        };
        // A slow leak gains little in the stretch that is kept, and much in the hours before it.
        let seen =
            if track.evicted() > 0 && !leak.gain().is_zero() { leak.leaked() } else { leak.gain() };
        (seen >= SMALLEST_RISE).then_some(leak)
    };
    // A block freed among lost events appears to survive, so the same stack must also leave blocks
    // after the loss.
    let before_a_loss = || {
        let end = of_work.filter(|&end| track.has_detail(end))?;
        let last_loss = track.losses(EventId::FIRST..end).next_back()?;
        let leak = leak_at(end_of_longest_without_loss(track, end), false)?;
        let origin = leak.main().blocks[0].object.origin;
        let mut survivors = track.alive_at(end);
        survivors.any(|it| it.born > last_loss && it.object.origin == origin).then_some(leak)
    };
    let mut leak =
        leak_at(of_work, false).or_else(|| leak_at(of_training, true)).or_else(before_a_loss)?;
    let has_failed = failure.is_some() || track.info.ended.is_some_and(ProcessEnd::is_failure);
    let finding = leak.finding(memory, has_failed);
    let (growing, piles): (Vec<_>, Vec<_>) =
        leak.candidates.iter().partition(|candidate| candidate.blocks.len() == 1);
    let with_next_round = |pile: &LeakCandidate, born: EventId| {
        let next = pile.rounds.get(pile.rounds.partition_point(|&start| start <= born));
        (born, next.copied().unwrap_or(EventId::NEVER))
    };
    let blocks =
        piles.iter().flat_map(|pile| pile.blocks.iter().map(|it| with_next_round(pile, it.born)));
    Some(FoundLeak {
        finding,
        origin: leak.main().blocks[0].object.origin,
        blocks: blocks.collect(),
        earlier: leak.earlier.iter().map(|block| block.born).collect(),
        growing: growing.iter().map(|candidate| candidate.rounds[0]).collect(),
        only_allocates: leak.only_allocates,
    })
}
