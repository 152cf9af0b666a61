//! Turns a track into a `Workload`: which allocators it had, their settings, and how much room.

use std::cmp::Reverse;
use std::num::NonZeroU32;
use std::ops::Range;

use gpumem_core::model::{
    AllocatorLimit, Bytes, Change, EventId, FastMap, Framework, GIB, ObjectId, Oom, OomCoverage,
    Pool, PoolKind, RequestedResource, Symbol, TimeCoverage, XlaFraction, XlaSettings, text,
};
use gpumem_core::store::Track;

use super::builder::WorkloadBuilder;
use super::error::WhatIfError;
use super::workload::{
    AllocatorSetup, RecordedAllocator, RequestRoute, Workload, WorkloadDetail, torch_fraction,
};
use super::{limits, xla};
use crate::oom::{OomCase, position_of_state, with_case};

/// Beyond this a size is corrupt, and replaying it page by page would take too long.
pub const LARGEST_REQUEST: Bytes = Bytes(4096 * GIB.0);
/// Other processes that hold less than this have little more than a context, which needs no caveat.
pub const NOTABLE_OTHERS: Bytes = GIB;
/// An XLA whose limit is above this share of the GPU, with no fraction set, has the growing
/// default.
const MORE_THAN_FIXED_DEFAULT: f64 = 0.95;
/// The id of the placeholder block that represents a total.
const STAND_IN: ObjectId = ObjectId(NonZeroU32::MAX);

/// Returns the frameworks' pools, each as it was last described. The pool that ran out comes first,
/// then those with the most idle memory at the OOM, then those with the most allocations.
fn framework_pools<'a>(track: &'a Track, failure: Option<(EventId, &Oom)>) -> Vec<&'a Pool> {
    let mut latest = FastMap::<Symbol, &Pool>::default();
    for (_, event) in track.events(track.all()) {
        if let Change::Pool(pool) = &event.change
            && matches!(pool.kind, PoolKind::Torch | PoolKind::Xla)
        {
            latest.insert(pool.name, pool);
        }
    }
    let mut idle = FastMap::default();
    if let Some((id, _)) = failure.filter(|_| latest.len() > 1) {
        let live_set = track.seek(position_of_state(track, id));
        let totals = track.moment(&live_set).pool_totals().into_iter();
        idle.extend(totals.map(|(pool, totals)| (pool.name, totals.idle())));
    }
    let asked = failure.and_then(|(_, oom)| Some(oom.allocator.as_ref()?.pool));
    let mut pools: Vec<_> = latest.into_values().collect();
    pools.sort_by_key(|pool| {
        let allocations = track.tally(pool.name).allocations;
        (Some(pool.name) != asked, Reverse((idle.get(&pool.name), allocations)), pool.name)
    });
    // A pool that is polled or has no known limit, such as XLA's pool for collectives, cannot be
    // replayed and counts as outside memory.
    let first = pools.first().map(|pool| pool.name);
    pools.retain(|pool| {
        let has_known_limit = pool.kind == PoolKind::Torch
            || pool.limit.is_some()
            || XlaSettings::parse_lenient(&pool.settings).fraction.is_some();
        Some(pool.name) == first || (has_known_limit && !pool.is_polled())
    });
    pools.truncate(u16::MAX.into());
    pools
}

fn cache(setup: AllocatorSetup) -> RecordedAllocator {
    RecordedAllocator {
        setup,
        xla: XlaSettings::default(),
        pool_name: None,
        recorded_peak: None,
        records_limit_changes: false,
        peak_requested: Bytes::ZERO,
        largest_request: Bytes::ZERO,
        initial_segments: Vec::new(),
    }
}

fn xla_cache(pool: &Pool, limit: Option<Bytes>, gpu: Option<Bytes>) -> RecordedAllocator {
    let preallocates = !pool.tuning.grows_on_demand;
    let mut xla = XlaSettings::parse_lenient(&pool.settings);
    xla.preallocates = Some(preallocates);
    let share = limit.zip(gpu).map(|(limit, gpu)| limit.fraction_of(gpu));
    if share > Some(MORE_THAN_FIXED_DEFAULT) {
        xla.fraction.get_or_insert(XlaFraction::GROWING_DEFAULT);
    }
    let growing = xla.effective_fraction().filter(|it| it.grows()).zip(gpu);
    let growing = growing.map(|(fraction, gpu)| xla::with_fraction(gpu, fraction, preallocates));
    let limit = limit.or_else(|| growing.as_ref()?.limit());
    let start = growing.and_then(|it| it.start()).filter(|&start| Some(start) < limit);
    RecordedAllocator { xla, ..cache(AllocatorSetup::Xla { limit, start, preallocates }) }
}

fn cache_of(
    track: &Track,
    pool: &Pool,
    oom: Option<EventId>,
    gpu: Option<Bytes>,
) -> RecordedAllocator {
    let limit = limits::limit_of(track, pool, oom);
    let sets_limit = |change: &Change| matches!(change, Change::Pool(it) if it.name == pool.name && it.limit.is_some());
    let cache = match pool.kind {
        PoolKind::Xla => xla_cache(pool, limit, gpu),
        _ => RecordedAllocator {
            records_limit_changes: !track.info.covers.has_exact_readings()
                && track.events(track.all()).any(|(_, event)| sets_limit(&event.change)),
            ..cache(AllocatorSetup::Torch { conf: pool.settings.clone(), limit })
        },
    };
    RecordedAllocator {
        pool_name: track.info.covers.has_user_names().then(|| track.names.text(pool.name).into()),
        recorded_peak: (!pool.is_polled()).then_some(Bytes::ZERO),
        ..cache
    }
}

/// Returns the cache to assume for a track with no pool: the allocator that its file mentions, or
/// else PyTorch's.
fn assumed_cache(track: &Track, failure: Option<&Oom>) -> RecordedAllocator {
    let allocator = failure.and_then(|oom| oom.allocator.as_ref());
    let is_xla = allocator.is_some_and(|state| state.kind == Some(PoolKind::Xla))
        || track.info.framework == Some(Framework::Xla);
    let limit = allocator.and_then(|state| state.limit.known());
    cache(if is_xla {
        AllocatorSetup::Xla { limit, start: None, preallocates: true }
    } else {
        AllocatorSetup::Torch { conf: String::new(), limit }
    })
}

/// Returns the unbroken stretch of events to replay: the one with the OOM, or else the last. If
/// events were evicted it is the one with the peak, which is what must fit. A script's stretch ends
/// at its OOM, because after that it skips every command on the missing block.
fn stretch_of(track: &Track, failure: Option<EventId>) -> Range<EventId> {
    let mut with_failure =
        failure.and_then(|id| track.detailed_ranges().find(|it| it.contains(&id)));
    if let Some((stretch, id)) = with_failure.as_mut().zip(failure)
        && track.info.covers.advances_by_command()
    {
        stretch.end = position_of_state(track, id).min(stretch.end);
    }
    let with_peak = || {
        let peak = (track.evicted() > 0).then(|| track.peak_position())?;
        track.detailed_ranges().find(|it| it.start <= peak && peak <= it.end)
    };
    with_failure.or_else(with_peak).unwrap_or(track.newest_detail())
}

/// Emits XLA's totals as single blocks, for when its buffers are not known.
fn read_totals(builder: &mut WorkloadBuilder, peak: Option<Bytes>, failure: Option<&Oom>) {
    if let Some(peak) = peak {
        builder.alloc(STAND_IN, peak, RequestRoute::default());
        builder.free(STAND_IN);
    }
    if let Some(Oom { requested: Some(size), allocator, .. }) = failure {
        let in_use = allocator.as_ref().and_then(|state| state.used);
        builder.add_oom(in_use.unwrap_or_default() + *size, Some(RequestRoute::default()));
    }
}

/// Emits the allocations of an XLA dump. The dump lists each one value by value, but XLA requests
/// it whole.
fn read_plan(builder: &mut WorkloadBuilder, track: &Track) {
    let values: Vec<_> = track.ids(track.all()).filter_map(|id| track.object_at(id)).collect();
    for allocation in values.chunk_by(|a, b| a.origin == b.origin) {
        let size = allocation.iter().map(|value| value.size).sum();
        builder.alloc(allocation[0].id, size, RequestRoute::default());
    }
}

impl Workload {
    /// `failure` is the OOM to get past. All others are left out.
    pub fn of(track: &Track, failure: Option<EventId>) -> Result<Self, WhatIfError> {
        if track.info.covers.lacks_segments() {
            return Err(WhatIfError::NoSegments);
        }
        Self::of_requests(track, failure)
    }

    /// Works like `of`, but also for a track without segments, whose replays cannot be checked.
    pub fn of_requests(track: &Track, failure: Option<EventId>) -> Result<Self, WhatIfError> {
        let is_of_device = |(_, oom): &(EventId, &Oom)| {
            oom.resource == RequestedResource::Device && oom.requested.is_some()
        };
        let failed = failure.and_then(|id| Some((id, track.failure(id)?))).filter(is_of_device);
        let (failure, oom) = failed.unzip();
        let pools = framework_pools(track, failed);
        // An OOM that is left out still shows how much room there was.
        let witness = failed.or_else(|| track.failures(track.all()).rfind(is_of_device));
        let bounds = limits::bounds(track, witness, !pools.is_empty());
        let mut caches: Vec<_> =
            pools.iter().map(|pool| cache_of(track, pool, failure, bounds.gpu)).collect();
        if caches.is_empty() {
            caches.push(assumed_cache(track, oom));
        }
        let mut workload = Self { caches, bounds, failure, ..Self::default() };
        workload.gather(track, &pools, oom);
        workload.apply_samples(track);
        if workload.caches[0].xla.is_unified() {
            workload.bounds.room = None;
        }
        let peak = workload.caches.iter().map(|cache| cache.peak_requested).max();
        match peak.unwrap_or_default() {
            Bytes::ZERO => Err(WhatIfError::NoAllocations),
            peak if peak > LARGEST_REQUEST => Err(WhatIfError::BeyondAnyGpu(peak)),
            _ => Ok(workload),
        }
    }

    fn gather(&mut self, track: &Track, pools: &[&Pool], oom: Option<&Oom>) {
        let covers = track.info.covers;
        let polled_peak = pools.first().and_then(|pool| pool.peak_used);
        let is_quoted = covers.ooms == OomCoverage::Quoted;
        let is_xla = self.caches[0].setup.is_xla();
        let stretch = stretch_of(track, self.failure);
        self.detail = match covers.time {
            TimeCoverage::Plan | TimeCoverage::Instant => WorkloadDetail::Sizes,
            TimeCoverage::History if polled_peak.is_some() => WorkloadDetail::Sizes,
            TimeCoverage::History if pools.is_empty() => WorkloadDetail::PlainRequests,
            TimeCoverage::History if stretch.is_empty() => WorkloadDetail::FinalState,
            TimeCoverage::History => WorkloadDetail::History,
        };
        if self.detail == WorkloadDetail::Sizes {
            self.caches.truncate(1);
        }
        let names: Vec<_> = pools.iter().take(self.caches.len()).map(|pool| pool.name).collect();
        let mut builder = WorkloadBuilder::new(track, self, &names);
        let has_only_totals = polled_peak.is_some() || (is_quoted && is_xla);
        if has_only_totals {
            read_totals(&mut builder, polled_peak, oom);
        } else if covers.time == TimeCoverage::Plan {
            read_plan(&mut builder, track);
        } else if !is_quoted {
            builder.begin_at(stretch.start);
            builder.read(stretch.clone());
        }
        let has_retried = builder.saw_retry;
        let whole_run = names.first().map(|&pool| track.tally(pool).peak);
        let whole_run = whole_run.unwrap_or_else(|| track.highest());
        if matches!(self.detail, WorkloadDetail::History | WorkloadDetail::PlainRequests) {
            self.live_peak = whole_run.requested;
        }
        self.infer_limit(oom, has_retried, whole_run.committed);
        if has_only_totals {
            let caveat = "Only totals are known, not single buffers, so fragmentation may need \
                          more than this.";
            self.caveats.push(caveat.into());
        }
        self.note_what_is_missing(track, stretch, oom);
    }

    /// Infers a limit if PyTorch ran short although the GPU had room, or its room is unknown. The
    /// lowest limit that the run could have had is the most that it ever held.
    fn infer_limit(&mut self, oom: Option<&Oom>, has_retried: bool, peak: Bytes) {
        let is_unexplained = match oom.map(|oom| OomCase::new(oom, None)) {
            Some(it) => it.pool.limit == AllocatorLimit::Unrecorded && it.has_room() == Some(true),
            None => has_retried && self.bounds.room.is_none(),
        };
        let RecordedAllocator { setup, recorded_peak, .. } = &mut self.caches[0];
        let AllocatorSetup::Torch { conf, limit: limit @ None } = setup else { return };
        let is_stated = torch_fraction(conf).and(self.bounds.gpu).is_some();
        if is_unexplained && recorded_peak.is_some() && !is_stated {
            *limit = Some(peak);
            self.has_inferred_limit = true;
            self.caveats.push(format!(
                "The run met a ceiling that is not recorded, so the replay gets {peak}, the most \
                 that it held. --limit sets another."
            ));
        }
    }

    fn note_what_is_missing(&mut self, track: &Track, read: Range<EventId>, failure: Option<&Oom>) {
        let covers = track.info.covers;
        let mut caveat = |text: &str| self.caveats.push(text.into());
        if self.detail == WorkloadDetail::FinalState {
            caveat("This snapshot has no history, so settings cannot be ranked.");
        } else if track.evicted() > 0 {
            let landmark = if failure.is_some() { "failure" } else { "peak" };
            let is_stored = track.stored_at.is_some();
            let whole = if is_stored { " `gpumem-tui whatif` replays them all." } else { "" };
            caveat(&format!(
                "Only {} of {} events are replayed, round the {landmark}. Over the others a \
                 setting may do better or worse.{whole}",
                read.end - read.start,
                track.end().0
            ));
        } else if read.start > EventId::FIRST {
            caveat(
                "The trace begins late, so earlier peaks are not seen. Expandable segments place \
                 afresh what was alive then.",
            );
        }
        if track.gaps > 0 {
            caveat("Events are missing, so the replay lacks some requests.");
        }
        let later = self.failure.map_or(0, |id| track.failures(id + 1..track.end()).count());
        if !covers.can_stop_at_oom() && later > 0 {
            caveat(&format!(
                "`fits` means that the script gets past its first failure, where the replay ends. It \
                 has {} after that: run it with a setting to see what becomes of them.",
                text::count(later, "more failure")
            ));
        } else if failure.is_none() && track.first_failure().is_some() {
            caveat("A failed request that was never alive is left out.");
        }
        let others = self.failure.and_then(|id| with_case(track, id, |case| case.others)?);
        let had_other_processes = others > Some(NOTABLE_OTHERS);
        if had_other_processes && self.bounds.room.is_some() && !covers.is_rerunnable() {
            caveat(
                "Other processes held part of the GPU, and the replay leaves it to them. --sim \
                 gives it a whole GPU.",
            );
        }
        if covers.blocks && covers.time == TimeCoverage::Instant {
            caveat("A profile lists live arrays only. Temporaries need more.");
        }
        if covers.time == TimeCoverage::Plan {
            caveat("A dump covers one executable. Other live arrays need more.");
        }
    }
}
