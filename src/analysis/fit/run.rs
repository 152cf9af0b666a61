//! Turns a recorded history into a list of blocks, grouped into rounds.

use std::collections::BTreeMap;

use gpumem_core::model::{Bytes, EventId, FastMap, NameTable, OriginId, Phase, Role, TrackInfo};
use gpumem_core::store::{History, LiveObject, Track};
use gpumem_driver::allocators::TieBreak;

use super::autotuning;
use super::block::{RecordedBlock, Round};
use super::error::FitError;
use crate::oom::{fatal_failure, main_track};
use crate::query::{CodeKind, OwnerKey, TrackAnalysis, classified_frames};
use crate::whatif::{
    AllocatorSetup, ReplayCheck, ReplayRequest, WhatIfError, Workload, WorkloadDetail,
};

/// Building a model leaves less than this share of the peak idle.
const NOTABLE_IDLE: f64 = 0.1;

/// One run of the program at a known size, such as a batch size, reduced to its blocks and
/// iterations for extrapolation.
pub struct RecordedRun {
    /// The value of the scaled parameter, such as the batch size or the sequence length.
    pub size: u64,
    history: History,
    /// The index of the track that is analysed.
    track: usize,
    pub analysis: TrackAnalysis,
    pub workload: Workload,
    pub tie_break: TieBreak,
    /// Whether a replay under the recorded settings fails to match the recording.
    pub has_replay_mismatch: bool,
    pub blocks: Vec<RecordedBlock>,
    /// The rounds, in order and without gaps. A program whose iterations cannot be identified has
    /// one.
    pub rounds: Vec<Round>,
    /// The reason why the run stops in the middle of its first iteration, if it does.
    pub unfinished: Option<&'static str>,
    /// Whether the last round is unfinished, but is kept because no complete round shows the same
    /// work.
    pub ends_in_new_work: bool,
    /// The number of complete iterations, before any were cut for length.
    pub iterations: usize,
    /// Whether blocks that a compiler allocated to autotune its kernels were left out.
    pub has_autotuned: bool,
}

/// Hashes a stack so that it can be matched across runs. Line numbers in user code are left out,
/// since the size is often changed by an edit.
fn stack_key(names: &NameTable, origin: OriginId) -> OwnerKey {
    let telling = classified_frames(names, origin).filter(|(code, _)| *code != CodeKind::Plumbing);
    telling.fold(OwnerKey::default(), |key, (code, place)| {
        OwnerKey::of((key, place.function, if code == CodeKind::User { 0 } else { place.line }))
    })
}

/// Lists the run's blocks. If the run failed, the last one is the request that failed.
fn blocks_of(track: &Track, analysis: &TrackAnalysis, workload: &Workload) -> Vec<RecordedBlock> {
    let mut stacks = FastMap::default();
    let mut blocks = Vec::<RecordedBlock>::new();
    let mut holders = vec![0; workload.slots];
    let mut births = workload.alloc_events.iter().copied();
    let mut block = |born: EventId, origin, size, route, made| RecordedBlock {
        born,
        origin,
        stack: *stacks.entry(origin).or_insert_with(|| stack_key(&track.names, origin)),
        size,
        route,
        role: track
            .object_at(born)
            .and_then(|object| analysis.role(track, LiveObject { object, born })),
        phase: analysis.stage_at(born).map(|stage| stage.phase),
        made,
        freed: None,
        is_scratch: false,
    };
    for (position, &request) in workload.requests.iter().enumerate() {
        match request {
            ReplayRequest::Alloc { slot, size, route } => {
                let born = births.next().unwrap_or_default();
                let origin = track.object_at(born).map(|object| object.origin).unwrap_or_default();
                holders[slot as usize] = blocks.len();
                blocks.push(block(born, origin, size, route, position));
            }
            ReplayRequest::Free { slot } => {
                let number = holders[slot as usize];
                blocks[number].freed = Some(position);
                blocks[number].is_scratch = number + 1 == blocks.len();
            }
            ReplayRequest::Oom { size, route } => {
                let failure = workload.failure.and_then(|id| Some((id, track.failure(id)?)));
                if let Some(((id, oom), route)) = failure.zip(route) {
                    let role = analysis.has_roles().then_some(Role::Temporary);
                    let failed = block(id, oom.origin, size, route, position);
                    blocks.push(RecordedBlock { role, ..failed });
                }
                break;
            }
            _ => {}
        }
    }
    blocks
}

fn rounds_of(blocks: &[RecordedBlock], analysis: &TrackAnalysis) -> Vec<Round> {
    let mut rounds = Vec::<Round>::new();
    let mut current = None;
    for (number, block) in blocks.iter().enumerate() {
        let iteration = analysis.stage_at(block.born).and_then(|stage| stage.iteration).or(current);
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

impl RecordedRun {
    pub fn of(size: u64, history: History) -> Result<Self, FitError> {
        let number = main_track(&history).ok_or(FitError::NoHistory(size))?;
        let track = &history.tracks[number];
        let failure = fatal_failure(track).map(|(id, _)| id);
        let mut workload = Workload::of(track, failure).map_err(|problem| match problem {
            WhatIfError::NoAllocations => FitError::NoHistory(size),
            problem => FitError::Unreadable(size, problem),
        })?;
        match workload.detail {
            WorkloadDetail::History | WorkloadDetail::PlainRequests
                if !workload.alloc_events.is_empty() => {}
            _ if track.latest().has_polled_pool() => return Err(FitError::OnlyTotals(size)),
            _ => return Err(FitError::NoHistory(size)),
        }
        // Without a failure, a seeming retry is more often `cudnn.benchmark` emptying the cache.
        if let AllocatorSetup::Torch { limit, .. } = &mut workload.caches[0].setup
            && workload.has_inferred_limit
            && workload.failure.is_none()
        {
            *limit = None;
            workload.has_inferred_limit = false;
        }
        let check = ReplayCheck::of(&workload);
        let tie_break = check.environment.tie_break;
        let has_replay_mismatch = workload.detail == WorkloadDetail::History && !check.reproduces();
        let analysis = TrackAnalysis::of(track);
        let mut blocks = blocks_of(track, &analysis, &workload);
        let is_xla = workload.caches[0].setup.is_xla();
        let mut run = Self {
            has_autotuned: is_xla && autotuning::drop_xla_trials(&mut blocks),
            rounds: rounds_of(&blocks, &analysis),
            size,
            history,
            track: number,
            analysis,
            workload,
            tie_break,
            has_replay_mismatch,
            blocks,
            unfinished: None,
            ends_in_new_work: false,
            iterations: 0,
        };
        run.drop_unfinished_iteration();
        run.iterations = run.whole_iterations().count();
        run.cut_for_length();
        run.has_autotuned |= autotuning::replace_first_passes(&mut run.blocks, &mut run.rounds);
        Ok(run)
    }

    /// Returns the peak of each other rank on the same GPU that does about the same work, and so
    /// grows with the size too.
    pub fn peer_rank_peaks(&self) -> Vec<Bytes> {
        let peak = |track: &Track| track.highest().committed;
        let own = &self.track().info;
        let is_peer = |it: &TrackInfo| it.device_uuid == own.device_uuid && it.rank != own.rank;
        let tracks = self.history.tracks.iter().filter(|_| own.device_uuid.is_some());
        let ranks = tracks.filter(|track| is_peer(&track.info));
        ranks.map(peak).filter(|&other| other * 2 >= peak(self.track())).collect()
    }

    pub fn track(&self) -> &Track {
        &self.history.tracks[self.track]
    }

    pub fn has_other_tracks(&self) -> bool {
        self.history.tracks.iter().filter(|track| track.allocations() > 0).count() > 1
    }

    pub fn has_failed(&self) -> bool {
        self.workload.failure.is_some()
    }

    pub fn is_xla(&self) -> bool {
        self.workload.caches[0].setup.is_xla()
    }

    /// Returns whether passes had already used the allocator's cache before the history began.
    pub fn begins_late(&self) -> bool {
        let track = self.track();
        let idle = track.totals_at(track.newest_detail().start).idle();
        idle.fraction_of(track.highest().committed) > NOTABLE_IDLE
    }

    pub fn has_stacks(&self) -> bool {
        self.blocks.iter().any(|block| block.stack != OwnerKey::default())
    }

    pub fn uses_convolutions(&self) -> bool {
        let mut files = self.track().names.symbols().iter();
        files.any(|file| file.replace('\\', "/").ends_with("nn/modules/conv.py"))
    }

    pub fn whole_iterations(&self) -> impl DoubleEndedIterator<Item = &Round> {
        let whole = &self.rounds[..self.rounds.len() - usize::from(self.ends_in_new_work)];
        whole.iter().filter(|round| round.is_iteration && self.unfinished.is_none())
    }

    pub fn trains(&self) -> bool {
        self.whole_iterations().any(|round| round.trains)
    }

    /// Returns the complete iterations, without the evaluation passes of a training run.
    pub fn main_iterations(&self) -> impl Iterator<Item = &Round> {
        let trains = self.trains();
        self.whole_iterations().filter(move |round| round.trains == trains)
    }

    pub fn blocks_in(&self, round: &Round) -> &[RecordedBlock] {
        &self.blocks[round.blocks.clone()]
    }
}

/// A compiler pads a matrix by up to this share, to suit its kernels.
const PADDING: f64 = 0.002;

/// The number of a model's weights that have each size in bytes, at their own precision or at half
/// or twice that. It is used to recognise casts and copies of weights.
pub struct WeightSizes(BTreeMap<Bytes, usize>);

impl WeightSizes {
    pub fn of(run: &RecordedRun) -> Self {
        let mut copies = BTreeMap::new();
        for weight in run.blocks.iter().filter(|block| block.role == Some(Role::Parameter)) {
            for size in [weight.size / 2, weight.size, weight.size * 2] {
                *copies.entry(size).or_default() += 1;
            }
        }
        Self(copies)
    }

    /// Returns how many weights a block of this size could be a copy of.
    pub fn count_matching(&self, size: Bytes) -> usize {
        self.0.range(size.saturating_sub(size.scaled(PADDING))..=size).map(|(_, count)| count).sum()
    }
}
