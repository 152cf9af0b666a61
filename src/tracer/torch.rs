//! Follows PyTorch's caching allocator on one GPU, from its trace entries.

use gpumem_core::model::{
    Address, AllocatorState, Basis, Bytes, Change, Extent, Limit, Object, Refusal,
};
use gpumem_core::store::Journal;
use gpumem_formats::torch::{Action, Cache, Held, PoolId, TraceEntry};
use gpumem_protocol::record::op;

use super::allocations::Allocations;
use super::backward::ForwardModules;
use super::call::Call;
use super::message::TorchFailure;
use super::scribe::Scribe;

/// The segments and blocks of PyTorch's caching allocator on one GPU of a traced process.
pub struct Torch {
    cache: Cache,
    forward: ForwardModules,
    /// This is the last OOM entry in PyTorch's own history, which the hook reports separately.
    refused: Option<TraceEntry>,
}

fn entry_of(journal: &mut Scribe, call: &Call, action: Action) -> TraceEntry {
    let is_free = matches!(action, Action::FreeRequested | Action::FreeCompleted);
    let origin = if is_free { Default::default() } else { journal.origin_of(call) };
    let (first, second) = call.private_pool();
    let stream = journal.stream(call.stream());
    TraceEntry { action, extent: call.extent(), stream, origin, pool: PoolId(first, second) }
}

impl Torch {
    pub fn new(journal: &mut Journal, conf: &str) -> Self {
        Self { cache: Cache::new(journal, conf), forward: ForwardModules::default(), refused: None }
    }

    pub fn set_limit(&mut self, journal: &mut Journal, limit: Option<Bytes>) {
        self.cache.set_limit(journal, limit);
    }

    pub fn forget_window(&mut self, start: Address) {
        self.cache.forget_window(start);
    }

    /// Follows a mapping or an unmapping that PyTorch did not make. Returns whether it is of a segment.
    pub fn follow_mapping(&mut self, journal: &mut Journal, call: &Call) -> bool {
        match call.op {
            op::UNMAP => self.cache.unmap(journal, call.extent()),
            op::MAP => self.cache.map_again(journal, call.extent()),
            _ => false,
        }
    }

    pub fn block_at(&self, address: Address) -> Option<&Object> {
        self.cache.block_at(address)
    }

    /// A segment that was reported too late to be claimed is there as the driver's allocation.
    fn make_way(&mut self, journal: &mut Journal, driver: &mut Allocations, segment: &TraceEntry) {
        driver.give_to_torch(journal, segment.extent);
        if segment.action == Action::SegmentMap
            && let Some(window) = driver.reservation_at(segment.extent.start)
        {
            *window = self.cache.adopt_window(journal, *window, segment.pool);
        }
    }

    pub fn apply_entry(
        &mut self,
        journal: &mut Journal,
        driver: &mut Allocations,
        entry: &TraceEntry,
    ) {
        match entry.action {
            Action::SegmentAlloc | Action::SegmentMap => self.make_way(journal, driver, entry),
            Action::OutOfMemory => {
                self.refused = Some(*entry);
                return;
            }
            _ => {}
        }
        self.cache.apply(journal, entry);
    }

    /// Follows an entry that the tracker saw.
    pub fn apply(&mut self, journal: &mut Scribe, driver: &mut Allocations, call: &Call) {
        let Some(action) = call.torch_action() else { return };
        let entry = entry_of(journal, call, action);
        self.apply_entry(journal, driver, &entry);
        if action == Action::Alloc {
            self.forward.annotate(journal, call, self.cache.block_at(call.address()));
        }
    }

    /// Brings the cache to the state that PyTorch gave, and marks a gap if that changed anything.
    pub fn restate(
        &mut self,
        journal: &mut Journal,
        driver: &mut Allocations,
        state: &[Held],
        lost: u64,
    ) {
        for held in state.iter().filter(|held| held.entry.action != Action::Alloc) {
            self.make_way(journal, driver, &held.entry);
        }
        let has_changed = self.cache.reconcile(journal, state);
        if has_changed || lost > 0 {
            journal.event(Change::Gap((lost > 0).then_some(lost)));
        }
    }

    fn refusal_of(
        &mut self,
        journal: &mut Journal,
        entry: &TraceEntry,
        told: Option<&TorchFailure>,
    ) -> Refusal {
        let refusal = self.cache.refusal(journal, entry);
        let Some(told) = told else { return refusal };
        let limit = Limit::or_absent((told.allowed < told.total).then_some(told.allowed));
        let allocator = refusal.allocator.map(|state| AllocatorState {
            limit,
            needed: Some(told.needed),
            stopped_at_limit: state.stopped_at_limit || told.rounding.is_some(),
            ..state
        });
        let basis = told.rounding.map_or(refusal.basis, |rounding| Basis::Message { rounding });
        Refusal {
            device_total: Some(told.total),
            device_free: told.free,
            allocator,
            basis,
            ..refusal
        }
    }

    /// Builds the event for an OOM that the library's trace tracker saw.
    pub fn refusal(
        &mut self,
        journal: &mut Scribe,
        call: &Call,
        told: Option<&TorchFailure>,
    ) -> Refusal {
        let entry = entry_of(journal, call, Action::OutOfMemory);
        let mut refusal = self.refusal_of(journal, &entry, told);
        let module = self.forward.module_of(call, journal.dictionary);
        refusal.notes.extend(match (journal.dictionary.name(call.node), module) {
            ("", "") => None,
            ("", module) => Some(format!("The module {module} was running.")),
            (node, "") => Some(format!("Autograd was running {node}.")),
            (node, module) => Some(format!("Autograd was running {node}, of the module {module}.")),
        });
        refusal
    }

    /// Builds the event for an OOM that only the hook saw.
    pub fn refusal_told(&mut self, journal: &mut Scribe, told: &TorchFailure) -> Refusal {
        let seen = self.refused.take();
        let entry = TraceEntry {
            action: Action::OutOfMemory,
            extent: Extent::new(Address::NULL, seen.map_or(told.needed, |it| it.extent.size)),
            stream: seen.map_or(0, |it| it.stream),
            origin: journal.python_origin(&told.stack),
            pool: PoolId::default(),
        };
        self.refusal_of(journal, &entry, Some(told))
    }
}
