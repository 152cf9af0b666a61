//! Works out what bounded a recorded run: its allocators' own limits, and the room that the GPU had
//! for them.

use gpumem_core::model::{Bytes, EventId, ObjectKind, Oom, Pool, PoolKind, UsageCategory};
use gpumem_core::store::Track;

use super::question::{AskedSettings, WhatIfQuestion};
use super::workload::{AllocatorSetup, MemoryBounds, SampledOverhead, Workload, torch_fraction};
use crate::oom::{DRIVER_SLACK, OomCase, position_of_state};
use crate::query::account;

/// Returns a pool's limit at the OOM, or else at the peak. A program may change PyTorch's limit as
/// it runs, and if the tracer missed that, it shows only in the allocator's OOMs.
pub fn limit_of(track: &Track, pool: &Pool, failure: Option<EventId>) -> Option<Bytes> {
    let position = failure.unwrap_or_else(|| track.peak_position());
    let live_set = track.seek(position);
    let then = track.moment(&live_set).pools().find(|it| it.name == pool.name);
    let described = then.map_or(pool.limit, |then| then.limit);
    let failures = track.failures(EventId::FIRST..failure.map_or(track.end(), |id| id + 1));
    let mut states = failures.filter_map(|(_, it)| it.allocator.as_ref());
    let stated = states.rfind(|state| state.pool == pool.name).and_then(|it| it.limit.known());
    match pool.kind {
        PoolKind::Torch => described.or(stated),
        // XLA's limit never changes, but may be learnt late.
        _ => stated.or(pool.limit),
    }
}

/// Returns the memory that the process's allocations had to share at the OOM at `id`.
fn room_at(track: &Track, id: EventId, oom: &Oom, has_pools: bool) -> Option<Bytes> {
    let position = position_of_state(track, id);
    let stated = oom.allocator.as_ref().and_then(|state| state.committed);
    let mut held = track.totals_at(position).committed.max(stated.unwrap_or_default());
    let others = track.alive_at(position).filter(|alive| alive.object.kind == ObjectKind::Other);
    held += others.map(|other| other.object.size).sum();
    if !has_pools && !track.info.covers.blocks {
        held = stated?;
    }
    // The driver keeps a little for itself, so a request that seems just to fit may fail.
    let case = OomCase::new(oom, None);
    let free = oom.device_free?;
    let was_near_miss =
        |&it: &Bytes| !case.is_at_limit() && (it..it + DRIVER_SLACK).contains(&free);
    let missed = case.needed().filter(was_near_miss);
    Some(held + missed.map_or(free, |needed| needed.saturating_sub(Bytes(1))))
}

/// Returns the GPU's size and the room on it. `witness` is an OOM, which shows the room to the
/// byte. A script needs none, because it reads the GPU after each step.
pub fn bounds(track: &Track, witness: Option<(EventId, &Oom)>, has_pools: bool) -> MemoryBounds {
    let room = witness.and_then(|(at, it)| room_at(track, at, it, has_pools));
    let of_witness = witness.and_then(|(_, it)| it.device_total);
    if !track.info.covers.has_exact_readings() {
        // A limit on the process does not change what a framework's fraction refers to.
        let sampled = track.latest().reading().device_total;
        return MemoryBounds { room, gpu: sampled.or(track.info.device_total).or(of_witness) };
    }
    let position = witness.map_or(track.end(), |(at, _)| position_of_state(track, at));
    let live_set = track.live_set_at(position);
    let moment = track.moment(&live_set);
    let gpu = moment.device_total().or(of_witness);
    let room = room.or_else(|| Some(gpu?.saturating_sub(moment.step()?.reading.context?)));
    MemoryBounds { room, gpu }
}

fn sampled_overhead(track: &Track, position: EventId) -> Option<SampledOverhead> {
    let live_set = track.seek(position);
    let gpu = account(track.moment(&live_set)).gpu;
    let [others, used, idle] =
        [UsageCategory::Others, UsageCategory::Used, UsageCategory::Idle].map(|it| gpu.size_of(it));
    let overhead = gpu.taken().saturating_sub(others + used + idle);
    gpu.sampled.map(|_| SampledOverhead { overhead, others })
}

impl Workload {
    /// Sets the room from the samples, if no OOM shows it. A limit on the process, such as MPS's or
    /// a cgroup's, may lower the room, but never below what the run held.
    pub(super) fn apply_samples(&mut self, track: &Track) {
        self.sampled_overhead =
            sampled_overhead(track, self.alloc_events.last().map_or(track.end(), |&it| it + 1));
        if track.info.covers.has_exact_readings() {
            return;
        }
        let held = track.highest().committed;
        let left_of = |all: Bytes, taken: Bytes| all.saturating_sub(taken + DRIVER_SLACK).max(held);
        let on_gpu = self.bounds.gpu.zip(self.sampled_overhead);
        let on_gpu = on_gpu.map(|(gpu, it)| left_of(gpu, it.overhead + it.others));
        // A limit that the run went on to exceed is dropped from later samples.
        let limit = track.samples().last().and_then(|last| last.reading.process_limit);
        let overhead = self.sampled_overhead.map(|it| it.overhead).unwrap_or_default();
        let under_limit = limit.map(|limit| left_of(limit.room(), overhead));
        let room = self.bounds.room.or(on_gpu);
        self.has_process_limit = under_limit.is_some_and(|it| room.is_none_or(|room| it < room));
        self.bounds.room = if self.has_process_limit { under_limit } else { room };
    }

    /// Returns PyTorch's limit under the question. A limit that the program sets by a call applies
    /// whatever the environment says, as a share of whichever GPU it runs on.
    pub fn torch_limit(&self, question: &WhatIfQuestion) -> Option<Bytes> {
        let has_fraction = |conf| torch_fraction(conf).is_some();
        let AllocatorSetup::Torch { conf, limit: Some(limit) } = &self.caches[0].setup else {
            return question.limit;
        };
        let is_of_a_call =
            !has_fraction(conf) && (!self.has_inferred_limit || self.failure.is_some());
        let carried = match (&question.asked, question.gpu) {
            (None, None) => Some(*limit),
            _ if !is_of_a_call => None,
            (Some(AskedSettings::Torch(asked)), _) if has_fraction(asked) => None,
            (_, None) => Some(*limit),
            (_, Some(_)) if self.has_inferred_limit => None,
            (_, Some(gpu)) => self.bounds.gpu.map(|own| gpu.total.scaled(limit.fraction_of(own))),
        };
        question.limit.or(carried)
    }
}
