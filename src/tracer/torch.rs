//! Follows PyTorch's caching allocator on one GPU, from its trace entries.

use gpumem_core::model::{Address, AllocatorLimit, AllocatorState, Change, Extent, Oom, OomBasis};
use gpumem_core::store::Journal;
use gpumem_formats::torch::{PoolId, StateEntry, TorchCacheMirror, TraceAction, TraceEntry};
use gpumem_protocol::record::op;

use super::allocations::Allocations;
use super::backward::ForwardModules;
use super::call::Call;
use super::message::TorchOom;
use super::track_writer::TrackWriter;

/// The segments and blocks of PyTorch's caching allocator on one GPU of a traced process.
pub struct TorchCache {
    pub cache: TorchCacheMirror,
    forward: ForwardModules,
    /// This is the last OOM entry in PyTorch's own history, which the hook reports separately.
    last_oom: Option<TraceEntry>,
}

fn entry_of(journal: &mut TrackWriter, call: &Call, action: TraceAction) -> TraceEntry {
    let is_free = matches!(action, TraceAction::FreeRequested | TraceAction::FreeCompleted);
    let origin = if is_free { journal.origin_of_free(call) } else { journal.origin_of(call) };
    let (first, second) = call.private_pool();
    let stream = journal.stream(call.stream());
    TraceEntry { action, extent: call.extent(), stream, origin, pool: PoolId(first, second) }
}

impl TorchCache {
    pub fn new(journal: &mut Journal, conf: &str) -> Self {
        Self {
            cache: TorchCacheMirror::new(journal, conf),
            forward: ForwardModules::default(),
            last_oom: None,
        }
    }

    /// Follows a mapping or an unmapping that PyTorch did not make. Returns whether it is of a
    /// segment.
    pub fn follow_mapping(&mut self, journal: &mut Journal, call: &Call) -> bool {
        match call.op {
            op::UNMAP => self.cache.unmap(journal, call.extent()),
            op::MAP => self.cache.map_again(journal, call.extent()),
            _ => false,
        }
    }

    /// A segment that was reported too late to be claimed is there as the driver's allocation.
    fn adopt_segment(
        &mut self,
        journal: &mut Journal,
        driver: &mut Allocations,
        segment: &TraceEntry,
    ) {
        driver.give_to_torch(journal, segment.extent);
        if segment.action == TraceAction::SegmentMap
            && let Some(range) = driver.reservation_at(segment.extent.start)
        {
            *range = self.cache.adopt_reserved_range(journal, *range, segment.pool);
        }
    }

    pub fn apply_entry(
        &mut self,
        journal: &mut Journal,
        driver: &mut Allocations,
        entry: &TraceEntry,
    ) {
        match entry.action {
            TraceAction::SegmentAlloc | TraceAction::SegmentMap => {
                self.adopt_segment(journal, driver, entry)
            }
            TraceAction::OutOfMemory => {
                self.last_oom = Some(*entry);
                return;
            }
            _ => {}
        }
        self.cache.apply(journal, entry);
    }

    /// Follows an entry that the tracker saw.
    pub fn apply(&mut self, journal: &mut TrackWriter, driver: &mut Allocations, call: &Call) {
        let Some(action) = call.torch_action() else { return };
        let entry = entry_of(journal, call, action);
        self.apply_entry(journal, driver, &entry);
        if action == TraceAction::Alloc {
            self.forward.annotate(journal, call, self.cache.block_at(call.address()));
        }
    }

    /// Brings the cache to the state that PyTorch gave, and returns whether that changed anything.
    pub fn restate(
        &mut self,
        journal: &mut Journal,
        driver: &mut Allocations,
        state: &[StateEntry],
    ) -> bool {
        for held in state.iter().filter(|held| held.entry.action != TraceAction::Alloc) {
            self.adopt_segment(journal, driver, &held.entry);
        }
        self.cache.reconcile(journal, state)
    }

    /// Works like `restate`, and marks a gap if that changed anything.
    pub fn reconcile(
        &mut self,
        journal: &mut Journal,
        driver: &mut Allocations,
        state: &[StateEntry],
        lost: u64,
    ) {
        if self.restate(journal, driver, state) || lost > 0 {
            journal.event(Change::Gap((lost > 0).then_some(lost)));
        }
    }

    fn oom_of_entry(
        &mut self,
        journal: &mut Journal,
        entry: &TraceEntry,
        reported: Option<&TorchOom>,
    ) -> Oom {
        let oom = self.cache.oom(journal, entry);
        let Some(reported) = reported else { return oom };
        let limit = AllocatorLimit::or_absent(
            (reported.allowed < reported.total).then_some(reported.allowed),
        );
        let allocator = oom.allocator.map(|state| AllocatorState {
            limit,
            needed: Some(reported.needed),
            stopped_at_limit: state.stopped_at_limit || reported.rounding.is_some(),
            ..state
        });
        let basis = reported.rounding.map_or(oom.basis, |rounding| OomBasis::Message { rounding });
        Oom {
            device_total: Some(reported.total),
            device_free: reported.free,
            allocator,
            basis,
            ..oom
        }
    }

    /// Builds the event for an OOM that the library's trace tracker saw.
    pub fn oom(
        &mut self,
        journal: &mut TrackWriter,
        call: &Call,
        reported: Option<&TorchOom>,
    ) -> Oom {
        let entry = entry_of(journal, call, TraceAction::OutOfMemory);
        let mut oom = self.oom_of_entry(journal, &entry, reported);
        let keys = &journal.process.borrow().keys;
        let module = self.forward.module_of(call, keys);
        oom.notes.extend(match (keys.name(call.node), module) {
            ("", "") => None,
            ("", module) => Some(format!("The module {module} was running.")),
            (node, "") => Some(format!("Autograd was running {node}.")),
            (node, module) => Some(format!("Autograd was running {node}, of the module {module}.")),
        });
        oom
    }

    /// Builds the event for an OOM that only the hook saw.
    pub fn oom_from_hook(&mut self, journal: &mut TrackWriter, reported: &TorchOom) -> Oom {
        let seen = self.last_oom.take();
        let entry = TraceEntry {
            action: TraceAction::OutOfMemory,
            extent: Extent::new(Address::NULL, seen.map_or(reported.needed, |it| it.extent.size)),
            stream: seen.map_or(0, |it| it.stream),
            origin: journal.python_origin(&reported.stack),
            pool: PoolId::default(),
        };
        self.oom_of_entry(journal, &entry, Some(reported))
    }
}
