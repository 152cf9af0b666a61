//! Trims a run to its complete iterations, and to a length that can be replayed many times.

use gpumem_core::model::{Bytes, FastMap, Phase, ProcessEnd, ProcessExit, Role};

use super::block::{RecordedBlock, Round};
use super::loops::{self, MainLoop};
use super::run::RecordedRun;

/// A search replays a run some hundred times, so a run with more blocks than this is cut soon after
/// its peak.
const AMPLE_BLOCKS: usize = 12_000;
/// A run with more blocks than this is cut even before its peak, as when it leaks.
const MOST_BLOCKS: usize = 200_000;
/// The fewest iterations to keep. The optimizer's state is allocated in the first, and the cache
/// settles in the next two.
const FEWEST_KEPT: usize = 4;
/// A whole backward pass frees all but this share of the activations.
const KEPT_AFTER_BACKWARD: f64 = 0.1;
/// Only a pass that waits for its backward pass keeps more than this share of what it made.
const KEPT_BY_INFERENCE: f64 = 1.0 / 3.0;

/// An unfinished round is new work if this share of its live bytes is in blocks larger than any
/// earlier one from the same stack.
const NEW_WORK: f64 = 0.1;

impl RecordedRun {
    /// Returns why the run did not reach its end, if it did not.
    pub fn interruption(&self) -> Option<&'static str> {
        let info = &self.track().info;
        match info.ended {
            _ if self.has_failed() => Some("it ran out of memory before the end of the first"),
            _ if info.is_cut_off => Some("its recording is cut off"),
            Some(ProcessEnd::Exited(ProcessExit::Code(0))) => None,
            Some(ProcessEnd::Exited(_) | ProcessEnd::Preempted | ProcessEnd::Measured) => {
                Some("it was stopped before the end of the first")
            }
            _ => None,
        }
    }

    /// Returns why the last iteration is unfinished, if it is. A snapshot does not say how its
    /// program ended, so this also judges by the iteration's blocks.
    fn why_last_is_unfinished(&self) -> Option<&'static str> {
        let last = self.rounds.last()?;
        let count = |round: &Round, phase| {
            self.blocks_in(round).iter().filter(|block| block.phase == Some(phase)).count()
        };
        let earlier = self.rounds.iter().rev().skip(1);
        let like = earlier.filter(|round| round.is_iteration).find(|it| it.trains == last.trains);
        let is_short = |like: &Round| {
            let passes = [Phase::Forward, Phase::Backward];
            passes.iter().any(|&phase| 2 * count(last, phase) < count(like, phase))
        };
        let share_kept = |counts: &dyn Fn(&&RecordedBlock) -> bool| {
            let blocks = || self.blocks_in(last).iter().filter(counts);
            blocks().filter(|block| block.freed.is_none()).count() as f64 / blocks().count() as f64
        };
        let is_activation = |block: &&RecordedBlock| block.role == Some(Role::Activation);
        match (self.interruption(), like) {
            (Some(reason), _) => Some(reason),
            (None, Some(like)) => is_short(like).then_some("it ends in the middle of one"),
            (None, None) if last.trains => (share_kept(&is_activation) > KEPT_AFTER_BACKWARD)
                .then_some("it ends in the first backward pass"),
            (None, None) => (share_kept(&|_| true) > KEPT_BY_INFERENCE)
                .then_some("it ends before the first backward pass"),
        }
    }

    /// Returns whether the last round, although unfinished, needs more memory than the complete
    /// ones: an evaluation or a larger input that failed or set the peak.
    fn last_is_new_work(&self) -> bool {
        let Some(last) = self.rounds.last() else { return false };
        let (earlier, own) = self.blocks.split_at(last.blocks.start);
        let peak = self.track().peak_position();
        if !self.has_failed() && own.first().is_none_or(|first| first.born >= peak) {
            return false;
        }
        let mut largest = FastMap::<_, Bytes>::default();
        for block in earlier {
            let most = largest.entry(block.origin).or_default();
            *most = block.size.max(*most);
        }
        // A program that is stopped frees its blocks on the way out, after its last request.
        let end = own.last().map(|block| block.made);
        let held = || own.iter().filter(|block| block.freed.is_none() || block.freed > end);
        let new = held().filter(|block| largest.get(&block.origin) < Some(&block.size));
        new.map(|it| it.size).sum::<Bytes>().fraction_of(held().map(|it| it.size).sum()) > NEW_WORK
    }

    pub(super) fn drop_unfinished_iteration(&mut self) {
        let iterations = self.rounds.iter().filter(|round| round.is_iteration).count();
        if iterations == 0 {
            let only_builds = self.analysis.infers_roles() && self.track().evicted() == 0;
            self.unfinished = match self.interruption() {
                _ if only_builds => Some("no forward pass is in its history"),
                // A loop that fills the GPU is a leak, or one pass through many layers.
                reason if self.has_failed() => reason,
                reason => reason.filter(|_| self.main_loop().is_none()),
            };
        } else if let Some(reason) = self.why_last_is_unfinished() {
            let has_trained = self.rounds.iter().rev().skip(1).any(|round| round.trains);
            let is_first_to_train = !has_trained && self.rounds.last().is_some_and(|it| it.trains);
            if iterations == 1 || is_first_to_train {
                self.unfinished = Some(reason);
            } else if self.last_is_new_work() {
                self.ends_in_new_work = true;
            } else if let Some(last) = self.rounds.last() {
                self.cut_to(last.blocks.start);
            }
        }
    }

    fn main_loop(&self) -> Option<MainLoop> {
        loops::main_loop(self.blocks.iter().map(|block| block.origin))
    }

    /// Returns the number of blocks up to the end of the first few rounds, for a program that was
    /// stopped in a steady loop.
    fn first_steady_rounds(&self) -> Option<usize> {
        let MainLoop { start, period } = self.interruption().and_then(|_| self.main_loop())?;
        let count = start + (FEWEST_KEPT + 1) * period;
        let cut = self.blocks.get(count)?.born;
        let track = self.track();
        loops::is_steady(track, self.blocks[start].born..cut, cut..track.end()).then_some(count)
    }

    pub(super) fn cut_for_length(&mut self) {
        let peak = self.track().peak_position();
        let through_peak = self.blocks.iter().take_while(|block| block.born < peak).count();
        if self.iterations == 0 {
            let enough = self.first_steady_rounds().unwrap_or(through_peak + AMPLE_BLOCKS);
            return self.cut_to(enough.min(MOST_BLOCKS));
        }
        let is_surplus = |&(number, round): &(usize, &Round)| {
            let start = round.blocks.start;
            let is_past_peak = start > through_peak + round.blocks.len();
            number > FEWEST_KEPT && start > if is_past_peak { AMPLE_BLOCKS } else { MOST_BLOCKS }
        };
        if let Some((_, round)) = self.rounds.iter().enumerate().find(is_surplus) {
            self.cut_to(round.blocks.start);
        }
    }

    /// Keeps only the first `count` blocks.
    pub fn cut_to(&mut self, count: usize) {
        let Some(end) = self.blocks.get(count).map(|block| block.made) else { return };
        self.ends_in_new_work &= self.rounds.last().is_some_and(|last| last.blocks.start < count);
        self.workload.requests.truncate(end);
        self.blocks.truncate(count);
        for block in &mut self.blocks {
            block.freed.take_if(|freed| *freed >= end);
        }
        self.rounds.retain(|round| round.blocks.start < count);
        if let Some(last) = self.rounds.last_mut() {
            last.blocks.end = count;
        }
    }
}
