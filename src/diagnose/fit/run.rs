//! One recorded run as a list of blocks, cut to its whole iterations.

use std::ops::Range;

use super::error::FitError;
use super::loops::{self, Loop};
use super::tuning;
use crate::allocators::TieBreak;
use crate::diagnose::subject;
use crate::diagnose::survival::fatal_failure;
use crate::diagnose::whatif::{Check, Detail, Request, Route, Setup, WhatIfError, Workload};
use crate::model::{Bytes, Ending, Exit, FastMap, Names, OriginId, Phase, Role};
use crate::query::{Code, Key, Study, places};
use crate::store::{Alive, History, Track};

/// A search replays a run some hundred times, so a longer one is cut soon after its peak.
const AMPLE_BLOCKS: usize = 12_000;
/// Even before its peak, as when it leaks.
const MOST_BLOCKS: usize = 200_000;
/// The optimizer's state comes in the first iteration, and the cache settles in the next two.
const FEWEST_KEPT: usize = 4;
/// Building a model leaves less than this share of the peak idle.
const NOTABLE_IDLE: f64 = 0.1;

#[derive(Clone, Copy)]
pub struct Block {
    /// The index of its event in the track.
    pub born: usize,
    pub origin: OriginId,
    /// The same for the same stack in any run. The default is for no stack.
    pub stack: Key,
    pub size: Bytes,
    pub route: Route,
    pub role: Option<Role>,
    pub phase: Option<Phase>,
    /// Positions among the workload's requests.
    pub made: usize,
    pub freed: Option<usize>,
    /// It is freed before the next block is made, as a kernel's workspace is.
    pub is_scratch: bool,
}

/// The set-up, or one iteration.
#[derive(Clone)]
pub struct Round {
    pub blocks: Range<usize>,
    pub is_iteration: bool,
    pub trains: bool,
}

pub struct Run {
    pub size: u64,
    history: History,
    number: usize,
    pub study: Study,
    pub workload: Workload,
    pub tie_break: TieBreak,
    /// A replay under the recorded settings does not match the recording.
    pub is_unfaithful: bool,
    pub blocks: Vec<Block>,
    /// In order, and without gaps. A program whose iterations cannot be told has one.
    pub rounds: Vec<Round>,
    /// It stops in the middle of its first iteration, and why.
    pub unfinished: Option<&'static str>,
    /// Whole iterations, before any were cut for length.
    pub iterations: usize,
    /// A compiler's blocks for timing its kernels were left out.
    pub has_tuned: bool,
}

/// Lines of the user's own code are left out, since a size is often changed by an edit.
fn stack_key(names: &Names, origin: OriginId) -> Key {
    let telling = places(names, origin).filter(|(code, _)| *code != Code::Plumbing);
    telling.fold(Key::default(), |key, (code, place)| {
        Key::of((key, place.function, if code == Code::Own { 0 } else { place.line }))
    })
}

/// Up to the failure, whose request is the last.
fn blocks_of(track: &Track, study: &Study, workload: &Workload) -> Vec<Block> {
    let mut stacks = FastMap::default();
    let mut blocks = Vec::<Block>::new();
    let mut holders = vec![0; workload.slots];
    let mut births = workload.births.iter().map(|&born| born as usize);
    let mut block = |born: usize, origin, size, route, made| Block {
        born,
        origin,
        stack: *stacks.entry(origin).or_insert_with(|| stack_key(&track.names, origin)),
        size,
        route,
        role: track.object_at(born).and_then(|object| study.role(track, Alive { object, born })),
        phase: study.stage_at(born).map(|stage| stage.phase),
        made,
        freed: None,
        is_scratch: false,
    };
    for (position, &request) in workload.requests.iter().enumerate() {
        match request {
            Request::Alloc { slot, size, route } => {
                let born = births.next().unwrap_or_default();
                let origin = track.object_at(born).map(|object| object.origin).unwrap_or_default();
                holders[slot as usize] = blocks.len();
                blocks.push(block(born, origin, size, route, position));
            }
            Request::Free { slot } => {
                let number = holders[slot as usize];
                blocks[number].freed = Some(position);
                blocks[number].is_scratch = number + 1 == blocks.len();
            }
            Request::Refused { size, route } => {
                let failure = workload.failure.and_then(|at| track.failures(at..at + 1).next());
                if let Some(((index, refusal), route)) = failure.zip(route) {
                    let role = study.has_roles().then_some(Role::Temporary);
                    blocks.push(Block {
                        role,
                        ..block(index, refusal.origin, size, route, position)
                    });
                }
                break;
            }
            _ => {}
        }
    }
    blocks
}

fn rounds_of(blocks: &[Block], study: &Study) -> Vec<Round> {
    let mut rounds = Vec::<Round>::new();
    let mut current = None;
    for (number, block) in blocks.iter().enumerate() {
        let iteration = study.stage_at(block.born).and_then(|stage| stage.iteration).or(current);
        if rounds.is_empty() || iteration != current {
            let is_iteration = iteration.is_some();
            rounds.push(Round { blocks: number..number, is_iteration, trains: false });
        }
        current = iteration;
        if let Some(round) = rounds.last_mut() {
            round.blocks.end = number + 1;
            round.trains |= round.is_iteration && block.phase == Some(Phase::Backward);
        }
    }
    rounds
}

impl Run {
    pub fn of(size: u64, history: History) -> Result<Self, FitError> {
        let number = subject(&history).ok_or(FitError::NoHistory(size))?;
        let track = &history.tracks[number];
        let failure = fatal_failure(track).map(|(index, _)| index);
        let mut workload = Workload::of(track, failure).map_err(|problem| match problem {
            WhatIfError::NoAllocations => FitError::NoHistory(size),
            problem => FitError::Unreadable(size, problem),
        })?;
        match workload.detail {
            Detail::History | Detail::PlainRequests if !workload.births.is_empty() => {}
            _ if track.latest().has_polled_pool() => return Err(FitError::OnlyTotals(size)),
            _ => return Err(FitError::NoHistory(size)),
        }
        // Without a failure, a seeming retry is more often `cudnn.benchmark` emptying the cache.
        if let Setup::Torch { limit, .. } = &mut workload.caches[0].setup
            && workload.has_inferred_limit
            && workload.failure.is_none()
        {
            *limit = None;
            workload.has_inferred_limit = false;
        }
        let check = Check::of(&workload);
        let tie_break = check.stage.tie_break;
        let is_unfaithful = workload.detail == Detail::History && !check.reproduces();
        let study = Study::of(track);
        let mut blocks = blocks_of(track, &study, &workload);
        let is_xla = matches!(workload.caches[0].setup, Setup::Xla { .. });
        let has_tuned = is_xla && tuning::drop_xla_trials(&mut blocks);
        let mut run = Self {
            has_tuned,
            rounds: rounds_of(&blocks, &study),
            size,
            history,
            number,
            study,
            workload,
            tie_break,
            is_unfaithful,
            blocks,
            unfinished: None,
            iterations: 0,
        };
        run.drop_unfinished_iteration();
        run.iterations = run.whole_iterations().count();
        run.cut_for_length();
        run.has_tuned |= tuning::replace_first_passes(&mut run.blocks, &mut run.rounds);
        Ok(run)
    }

    pub fn track(&self) -> &Track {
        &self.history.tracks[self.number]
    }

    pub fn has_other_tracks(&self) -> bool {
        self.history.tracks.iter().filter(|track| track.allocations() > 0).count() > 1
    }

    pub fn has_failed(&self) -> bool {
        self.workload.failure.is_some()
    }

    pub fn is_xla(&self) -> bool {
        matches!(self.workload.caches[0].setup, Setup::Xla { .. })
    }

    /// Whether passes had been through the cache before the history began.
    pub fn begins_late(&self) -> bool {
        let track = self.track();
        let idle = track.totals_at(track.first_position()).idle();
        idle.share_of(track.highest_up_to(track.len()).committed) > NOTABLE_IDLE
    }

    pub fn convolves(&self) -> bool {
        let mut files = self.track().names.symbols().iter();
        files.any(|file| file.replace('\\', "/").ends_with("nn/modules/conv.py"))
    }

    pub fn whole_iterations(&self) -> impl DoubleEndedIterator<Item = &Round> {
        self.rounds.iter().filter(|round| round.is_iteration && self.unfinished.is_none())
    }

    pub fn blocks_in(&self, round: &Round) -> &[Block] {
        &self.blocks[round.blocks.clone()]
    }

    /// Why it did not run to its end, if it did not.
    pub fn interruption(&self) -> Option<&'static str> {
        let info = &self.track().info;
        match info.ended {
            _ if self.has_failed() => Some("it ran out of memory before the end of the first"),
            _ if info.is_cut_off => Some("its recording is cut off"),
            Some(Ending::Exited(exit)) if exit != Exit::Code(0) => {
                Some("it was stopped before the end of the first")
            }
            _ => None,
        }
    }

    /// A snapshot does not say how its program ended, so its last iteration is judged by its looks.
    fn why_last_is_unfinished(&self) -> Option<&'static str> {
        let last = self.rounds.last()?;
        let count = |round: &Round, phase| {
            self.blocks_in(round).iter().filter(|block| block.phase == Some(phase)).count()
        };
        let earlier = self.rounds.iter().rev().skip(1);
        let like = earlier.filter(|round| round.is_iteration).find(|it| it.trains == last.trains);
        let is_short = |like: &Round| {
            [Phase::Forward, Phase::Backward]
                .iter()
                .any(|&it| 2 * count(last, it) < count(like, it))
        };
        let forward = || self.blocks_in(last).iter();
        let kept = forward().filter(|block| block.freed.is_none()).count();
        match self.interruption() {
            Some(reason) => Some(reason),
            // Only a pass that waits for its backward pass keeps a third of what it made.
            None if !last.trains && like.is_none() && 3 * kept > forward().count() => {
                Some("it ends before the first backward pass")
            }
            None => like.filter(|like| is_short(like)).map(|_| "it ends in the middle of one"),
        }
    }

    fn drop_unfinished_iteration(&mut self) {
        let iterations = self.rounds.iter().filter(|round| round.is_iteration).count();
        if iterations == 0 {
            let only_builds = self.study.infers_roles() && self.track().thinned == 0;
            self.unfinished = match self.interruption() {
                _ if only_builds => Some("the model is built, but never run"),
                // A loop that fills the card is a leak, or one pass through many layers.
                reason if self.has_failed() => reason,
                reason => reason.filter(|_| self.main_loop().is_none()),
            };
        } else if let Some(reason) = self.why_last_is_unfinished() {
            let has_trained = self.rounds.iter().rev().skip(1).any(|round| round.trains);
            let is_first_to_train = !has_trained && self.rounds.last().is_some_and(|it| it.trains);
            if iterations == 1 || is_first_to_train {
                self.unfinished = Some(reason);
            } else if let Some(last) = self.rounds.last() {
                self.cut_to(last.blocks.start);
            }
        }
    }

    fn main_loop(&self) -> Option<Loop> {
        loops::main_loop(self.blocks.iter().map(|block| block.origin))
    }

    /// For a program that was stopped in a steady loop, the number of blocks in its first few rounds.
    fn first_steady_rounds(&self) -> Option<usize> {
        let Loop { start, period } = self.interruption().and_then(|_| self.main_loop())?;
        let count = start + (FEWEST_KEPT + 1) * period;
        let cut = self.blocks.get(count)?.born;
        let track = self.track();
        loops::is_steady(track, self.blocks[start].born..cut, cut..track.len()).then_some(count)
    }

    fn cut_for_length(&mut self) {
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

    /// Keeps the first so many blocks.
    pub fn cut_to(&mut self, count: usize) {
        let Some(end) = self.blocks.get(count).map(|block| block.made) else { return };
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
