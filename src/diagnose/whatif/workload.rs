//! The requests in a track, apart from how they happened to be served.

use super::error::WhatIfError;
use super::question::Card;
use crate::diagnose::rules::verdict;
use crate::model::Variant;
use crate::model::{
    Address, Bytes, Change, Extent, FastMap, Framework, GIB, Kind, Limit, Object, ObjectId, Pool,
    PoolKind, Refusal, Refusals, Resource, Timing, TorchSettings, Verb,
};
use crate::store::Track;

/// Beyond this a size is corrupt, and replaying it page by page would take too long.
const LARGEST_REQUEST: Bytes = Bytes(4096 * GIB.0);
/// Others that hold less than this have little more than a context, which needs no caveat.
const NOTABLE_OTHERS: Bytes = GIB;

/// A slot stands for a block while it lives, and then goes to another.
#[derive(Clone, Copy)]
pub enum Request {
    Alloc { slot: u32, size: Bytes, stream: u16 },
    Free { slot: u32 },
    EmptyCache,
}

/// What the recorded allocator asked of the driver.
pub enum SegmentCall {
    Made(Extent),
    Released(Address),
}

/// What a replay has to stay within. `None` is unknown, or no limit.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Bounds {
    /// The allocator's own.
    pub limit: Option<Bytes>,
    /// The device memory that the allocator could have had.
    pub room: Option<Bytes>,
    pub card: Option<Bytes>,
}

impl Bounds {
    /// The same on another card, if one is given.
    pub fn on(self, card: Option<Card>) -> Self {
        match card {
            Some(card) => Self { room: Some(card.room), card: Some(card.total), ..self },
            None => self,
        }
    }
}

struct Live {
    slot: u32,
    size: Bytes,
}

#[derive(Default)]
pub struct Workload {
    pub requests: Vec<Request>,
    pub slots: usize,
    pub segment_calls: Vec<SegmentCall>,
    pub peak_requested: Bytes,
    pub largest_request: Bytes,
    pub is_xla: bool,
    pub preallocates: bool,
    /// The recorded PyTorch settings, if PyTorch served the requests.
    pub conf: Option<String>,
    pub bounds: Bounds,
    pub caveats: Vec<String>,
    recorded_peak: Option<Bytes>,
    /// The allocations served before the recorded failure.
    recorded_failure: Option<u64>,
    served: u64,
    alive: Bytes,
    /// A block that stands for a total or a refused request has no id.
    live: FastMap<Option<ObjectId>, Live>,
    spare_slots: Vec<u32>,
}

/// A mapped run lies where its allocator put it, inside a reservation.
fn is_placed_by_driver(segment: &Object) -> bool {
    segment.parent.is_none() && segment.has_address()
}

impl Workload {
    pub fn of(track: &Track) -> Result<Self, WhatIfError> {
        let pools = track.events().iter().filter_map(|event| match &event.change {
            Change::Pool(pool) => Some(pool.as_ref()),
            _ => None,
        });
        let pool = pools
            .filter(|pool| matches!(pool.kind, PoolKind::Torch | PoolKind::Xla))
            .max_by_key(|pool| track.tally(pool.name).allocations);
        let (failed_at, failure) = track
            .failures(0..track.len())
            .find(|(_, refusal)| refusal.resource == Resource::Device)
            .unzip();
        let allocator = failure.and_then(|refusal| refusal.allocator.as_ref());
        let kind = pool.map(|pool| pool.kind).or(allocator.and_then(|state| state.kind));
        let held = match (allocator, failed_at) {
            (Some(state), _) => state.committed,
            (None, Some(index)) if pool.is_none() => Some(track.totals_at(index).committed),
            (None, _) => None,
        };
        let limit_at_failure = allocator.and_then(|state| state.limit.known());
        let card_at_failure = failure.and_then(|refusal| refusal.device_total);
        let bounds = Bounds {
            limit: limit_at_failure.or(pool.and_then(|pool| pool.limit)),
            room: failure.and_then(|refusal| Some(refusal.device_free? + held?)),
            card: track.latest().device_total().or(card_at_failure),
        };
        let mut workload = Self {
            is_xla: kind == Some(PoolKind::Xla) || track.info.framework == Some(Framework::Xla),
            preallocates: pool.is_none_or(|pool| !pool.tuning.grows_on_demand),
            conf: pool
                .filter(|pool| pool.kind == PoolKind::Torch)
                .map(|pool| pool.settings.clone()),
            bounds,
            ..Self::default()
        };
        let is_quoted = track.info.covers.refusals == Refusals::Quoted;
        match pool.and_then(|pool| pool.peak_used) {
            Some(peak) => workload.read_totals(Some(peak), failure),
            None if is_quoted && workload.is_xla => workload.read_totals(None, failure),
            None if is_quoted => {}
            None if track.info.covers.time == Timing::Plan => workload.read_plan(track),
            None => workload.read_events(track, pool),
        }
        if workload.requests.is_empty() {
            return Err(WhatIfError::NoAllocations);
        }
        if workload.peak_requested > LARGEST_REQUEST {
            return Err(WhatIfError::BeyondAnyCard(workload.peak_requested));
        }
        workload.note_limits(track, failure);
        Ok(workload)
    }

    fn alloc(&mut self, id: Option<ObjectId>, size: Bytes, stream: u16) {
        let slot = self.spare_slots.pop().unwrap_or(self.slots as u32);
        self.slots = self.slots.max(slot as usize + 1);
        self.live.insert(id, Live { slot, size });
        self.requests.push(Request::Alloc { slot, size, stream });
        self.served += 1;
        self.alive += size;
        self.peak_requested = self.peak_requested.max(self.alive);
        self.largest_request = self.largest_request.max(size);
    }

    fn free(&mut self, id: Option<ObjectId>) {
        if let Some(Live { slot, size }) = self.live.remove(&id) {
            self.requests.push(Request::Free { slot });
            self.spare_slots.push(slot);
            self.alive -= size;
        }
    }

    /// A refused request is tried and freed at once, since nothing shows how long it would have
    /// lived.
    fn attempt(&mut self, size: Bytes) {
        self.recorded_failure.get_or_insert(self.served);
        self.alloc(None, size, 0);
        self.free(None);
    }

    /// Where only XLA's totals are known, they stand in as single blocks.
    fn read_totals(&mut self, peak: Option<Bytes>, failure: Option<&Refusal>) {
        if let Some(peak) = peak {
            self.alloc(None, peak, 0);
            self.free(None);
        }
        if let Some(refusal) = failure
            && let Some(size) = refusal.requested
        {
            let in_use = refusal.allocator.as_ref().and_then(|state| state.used);
            self.attempt(in_use.unwrap_or_default() + size);
        }
        self.caveats.push(
            "Only totals are known, not single buffers, so fragmentation may need more than this."
                .into(),
        );
    }

    /// A dump shows an allocation value by value, but XLA asks for it whole.
    fn read_plan(&mut self, track: &Track) {
        let values: Vec<_> = (0..track.len()).filter_map(|index| track.object_at(index)).collect();
        for allocation in values.chunk_by(|a, b| a.origin == b.origin) {
            self.alloc(Some(allocation[0].id), allocation.iter().map(|value| value.size).sum(), 0);
        }
    }

    fn read_events(&mut self, track: &Track, pool: Option<&Pool>) {
        let is_ours = |object: &Object| pool.is_none_or(|pool| pool.name == object.pool);
        let is_our_segment =
            |object: &Object| pool.is_some() && is_ours(object) && object.kind == Kind::Segment;
        // PyTorch logs no `empty_cache`. Segments that go for a request's own retry carry that
        // request's stack.
        let mut released = false;
        let mut retry_origin = None;
        for index in 0..track.len() {
            match (track.versions(index), &track.events()[index].change) {
                ((None, Some(new)), _) if is_ours(new) && new.kind == Kind::Block => {
                    if std::mem::take(&mut released) && retry_origin.take() != Some(new.origin) {
                        self.requests.push(Request::EmptyCache);
                    }
                    self.alloc(Some(new.id), new.requested, new.stream);
                }
                ((Some(old), None), _) if is_ours(old) && old.kind == Kind::Block => {
                    if std::mem::take(&mut released) && retry_origin.take().is_none() {
                        self.requests.push(Request::EmptyCache);
                    }
                    self.free(Some(old.id));
                }
                ((None, Some(new)), _) if is_our_segment(new) && is_placed_by_driver(new) => {
                    self.segment_calls.push(SegmentCall::Made(new.extent()));
                }
                ((Some(old), None), _) if is_our_segment(old) => {
                    // A script's steps say for themselves when the cache was emptied.
                    if !track.info.covers.steps {
                        released = true;
                    }
                    if is_placed_by_driver(old) {
                        self.segment_calls.push(SegmentCall::Released(old.address));
                    }
                }
                (_, Change::Step(step)) if step.verb == Verb::Trim => {
                    self.requests.push(Request::EmptyCache)
                }
                (_, Change::Refusal(refusal)) if refusal.recovered => {
                    retry_origin = Some(refusal.origin)
                }
                (_, Change::Refusal(refusal))
                    if refusal.resource == Resource::Device && track.is_whole(index) =>
                {
                    released = false;
                    let is_our_request = pool.is_none() || refusal.allocator.is_some();
                    if is_our_request && let Some(size) = refusal.requested {
                        self.attempt(size);
                    }
                }
                _ => {}
            }
        }
        self.recorded_peak = pool.map(|pool| track.tally(pool.name).peak.committed);
    }

    fn note_limits(&mut self, track: &Track, failure: Option<&Refusal>) {
        let covers = track.info.covers;
        let first = track.first_position();
        let mut caveat = |text: &str| self.caveats.push(text.into());
        if covers.has_time() && first == track.len() {
            caveat(
                "This snapshot has no history, so only its live blocks are placed, and the \
                 ranking means little.",
            );
        }
        if 0 < first && first < track.len() {
            caveat(
                "The trace begins late. What was alive then is placed afresh, and earlier peaks \
                 are not seen.",
            );
        }
        if track.gaps > 0 {
            caveat("Events are missing, so the replay lacks some requests.");
        }
        if let Some(refusal) = failure {
            caveat(
                "The run failed. `fits` means that it gets past that request; what it would have \
                 asked for next is unknown.",
            );
            let had_neighbours = refusal.others.is_some_and(|others| others > NOTABLE_OTHERS);
            if had_neighbours && self.bounds.room.is_some() {
                caveat(
                    "Other processes held part of the card, and the replay leaves it to them. \
                     --sim gives it a whole card.",
                );
            }
            let limit = refusal.allocator.as_ref().map(|state| state.limit);
            if limit == Some(Limit::Unrecorded) && verdict(refusal).inferred {
                caveat(
                    "The run had a limit that is not recorded. Pass --limit to replay under it.",
                );
            }
        }
        if covers.blocks && covers.time == Timing::Instant {
            caveat("A profile lists live arrays only. Temporaries need more.");
        }
        if covers.time == Timing::Plan {
            caveat("A dump covers one executable. Other live arrays need more.");
        }
    }

    pub fn is_recorded(&self, conf: &str) -> bool {
        self.conf.as_deref().is_some_and(|own| own.parse::<TorchSettings>() == conf.parse())
    }

    /// How well a replay under the recorded settings matches the recording, in words.
    pub fn fidelity(&self, replayed: Result<Variant, WhatIfError>) -> String {
        let replayed = match replayed {
            Ok(replayed) => replayed,
            Err(problem) => return format!("The recorded settings cannot be replayed: {problem}."),
        };
        let Some(recorded) = self.recorded_peak else {
            return "No allocator's own history is recorded here, so the replay cannot be checked \
                against one."
                .into();
        };
        let failure = match (self.recorded_failure, replayed.fits) {
            (Some(served), false) if served == replayed.allocations => {
                " It fails at the same request."
            }
            (Some(_), true) => " It does not reproduce the failure.",
            (_, false) => " It fails where the run did not.",
            (None, true) => "",
        };
        let (mine, theirs) = replayed.peak_committed.apart(recorded);
        if replayed.peak_committed == recorded {
            format!(
                "Under the recorded settings the replay matches the recorded peak to the byte \
                 ({mine}).{failure}"
            )
        } else {
            format!(
                "Under the recorded settings the replay peaks at {mine}, against {theirs} \
                 recorded.{failure}"
            )
        }
    }

    /// What `best` gains, if `own`, the replay under the recorded settings, ended as the run did.
    pub fn saving(&self, best: &Variant, own: &Variant) -> Option<String> {
        let is_faithful = self.recorded_failure == (!own.fits).then_some(own.allocations);
        // A saving that is smaller than the replay's own error says nothing.
        let recorded = self.recorded_peak.unwrap_or(own.peak_committed);
        let error = recorded.beyond(own.peak_committed).max(own.peak_committed.beyond(recorded));
        let is_clear = !own.fits || own.peak_committed.beyond(best.peak_committed) > error;
        best.gain_over(own).filter(|_| is_faithful && is_clear)
    }
}
