//! Tracks the memory that a process holds from the CUDA driver on one GPU, call by call.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{
    Address, Bytes, Extent, FastMap, Object, ObjectId, ObjectKind, OriginId, Symbol,
};
use gpumem_core::store::Journal;
use gpumem_protocol::attach::ExistingKind;
use gpumem_protocol::record::op;

use super::call::Call;
use super::physical::{MappingKind, PhysicalAllocations};
use super::pools::MemPools;
use super::track_writer::TrackWriter;

/// XLA's regions are mapped in whole pages of device memory, though it reports what it asked for.
pub const PAGE: Bytes = Bytes::mib(2);
const ARRAY_NOTE: &str = "The sizes of CUDA arrays are worked out, without the driver's padding.";
const IMPORT_NOTE: &str = "Memory that is opened through IPC counts for the process that made it.";

/// The part of the program that made a driver call, which decides how its memory is counted.
#[derive(Clone, Copy, PartialEq)]
pub enum Requester {
    Program,
    /// PyTorch's allocator asked, and it reports its segments itself.
    Torch,
    /// The XLA pool of that name asked.
    Xla(Symbol),
}

impl Requester {
    /// Memory that a pool holds is committed but not used.
    fn memory(self, kind: ObjectKind, extent: Extent) -> Option<Object> {
        match self {
            Self::Program => Some(Object::backed(kind, extent)),
            Self::Torch => None,
            Self::Xla(pool) => {
                let kind = if kind == ObjectKind::Block { ObjectKind::Segment } else { kind };
                Some(Object { name: pool, pool, ..Object::backed(kind, extent) })
            }
        }
    }

    fn mapping(self, mapped: MappingKind, extent: Extent) -> Option<Object> {
        match mapped {
            MappingKind::Device => self.memory(ObjectKind::Block, extent),
            MappingKind::Host => self.memory(ObjectKind::Pinned, extent),
            MappingKind::Alias => {
                (self != Self::Torch).then(|| Object::new(ObjectKind::Range, extent))
            }
        }
    }
}

/// An object that is allocated now, with the CUDA context that owns it.
#[derive(Clone, Copy)]
struct LiveAllocation {
    object: Object,
    /// The object is freed when this context is destroyed. Zero means that no context owns it.
    context: u64,
}

/// The live allocations, mappings, reservations and pools that one process has from the driver on
/// one GPU.
#[derive(Default)]
pub struct Allocations {
    /// This holds both allocations and mappings, by their start address.
    objects: BTreeMap<Address, LiveAllocation>,
    /// Reservations are kept apart, since a mapping can start where a reservation does.
    reservations: BTreeMap<Address, Object>,
    /// CUDA arrays have no address, so they are kept by handle.
    arrays: FastMap<u64, LiveAllocation>,
    /// These contexts came from `cuCtxCreate`, and survive a reset of the primary context.
    made_contexts: Vec<u64>,
    /// PyTorch's mappings have no object here, because its segments count their memory.
    torch_mappings: BTreeSet<Address>,
    physical: PhysicalAllocations,
    pub pools: MemPools,
}

impl Allocations {
    /// Returns whether the call acts on something on this GPU, which need not be the current one.
    pub fn is_concerned_by(&self, call: &Call) -> bool {
        match call.op {
            op::FREE => self.objects.contains_key(&call.address()),
            op::UNRESERVE => self.reservations.contains_key(&call.address()),
            op::MAP => self.physical.knows(call.mapped_handle()),
            op::RETAIN | op::RELEASE => self.physical.knows(call.handle()),
            op::ARRAY_DESTROY => self.arrays.contains_key(&call.handle()),
            op::POOL_ALLOC => call.named_pool().is_some_and(|pool| self.pools.knows(pool)),
            op::POOL_DESTROY | op::POOL_TRIM | op::POOL_THRESHOLD => {
                self.pools.knows(call.handle())
            }
            op::GRAPH_LAUNCH | op::GRAPH_DESTROY => self.pools.graph(call.handle()).is_some(),
            op::INSTANTIATE => self.pools.graph(call.graph()).is_some(),
            _ => false,
        }
    }

    pub fn block_at(&self, address: Address) -> Option<&Object> {
        let held = self.objects.get(&address)?;
        held.object.kind.is_allocation().then_some(&held.object)
    }

    pub fn regions_of(&self, pool: Symbol) -> impl Iterator<Item = Extent> {
        let objects = self.objects.values().map(|held| &held.object);
        objects.filter(move |object| object.pool == pool).map(Object::extent)
    }

    /// Returns the outermost object that contains an address.
    pub fn container_of(&self, address: Address) -> Option<ObjectId> {
        let (_, LiveAllocation { object, .. }) = self.objects.range(..=address).next_back()?;
        object.extent().contains(address).then(|| object.parent.unwrap_or(object.id))
    }

    pub fn reservation_at(&mut self, address: Address) -> Option<&mut Object> {
        let (_, range) = self.reservations.range_mut(..=address).next_back()?;
        range.extent().contains(address).then_some(range)
    }

    /// Where XLA reports only that its pool grew, the largest blocks that fit in the growth are
    /// taken to be it.
    pub fn give_to_xla(&mut self, journal: &mut Journal, pool: Symbol, mut growth: Bytes) {
        let objects = self.objects.values_mut().map(|held| &mut held.object);
        let is_plain = |object: &&mut Object| {
            object.kind == ObjectKind::Block && object.pool == Symbol::default()
        };
        let mut blocks: Vec<_> = objects.filter(is_plain).collect();
        blocks.sort_by_key(|block| Reverse(block.size));
        for block in blocks {
            if !growth.is_zero() && block.size <= growth.round_up(PAGE) {
                growth -= block.size.min(growth);
                journal.remove(block);
                *block =
                    journal.add(Object { kind: ObjectKind::Segment, name: pool, pool, ..*block });
            }
        }
    }

    /// Removes the objects that start in `extent`, which PyTorch turns out to own.
    pub fn give_to_torch(&mut self, journal: &mut Journal, extent: Extent) {
        for (address, held) in self.objects.extract_if(extent.start..extent.end(), |_, _| true) {
            journal.remove(&held.object);
            self.torch_mappings.insert(address);
        }
    }

    fn remove(&mut self, journal: &mut Journal, address: Address) {
        self.free(journal, address, OriginId::default());
    }

    fn free(&mut self, journal: &mut Journal, address: Address, origin: OriginId) {
        self.torch_mappings.remove(&address);
        if let Some(LiveAllocation { object, .. }) = self.objects.remove(&address) {
            journal.free(&object, origin);
            self.pools.note_free(&object);
        }
    }

    fn add(&mut self, journal: &mut Journal, object: Object, context: u64) {
        // An object that is still at this address was freed unseen.
        self.remove(journal, object.address);
        let reservation = self.reservation_at(object.address).map(|range| range.id);
        let object = journal.add(Object { parent: object.parent.or(reservation), ..object });
        self.objects.insert(object.address, LiveAllocation { object, context });
    }

    /// Adds what the driver had allocated before we attached.
    pub fn add_existing(
        &mut self,
        journal: &mut Journal,
        (kind, extent): (ExistingKind, Extent),
        owner: Requester,
        origin: OriginId,
    ) {
        let object = match kind {
            ExistingKind::Device => owner.memory(ObjectKind::Block, extent),
            ExistingKind::Pinned => owner.memory(ObjectKind::Pinned, extent),
            ExistingKind::Managed => Some(Object::new(ObjectKind::Managed, extent)),
            ExistingKind::Reservation => return self.reserve(journal, extent, owner, origin),
        };
        object.into_iter().for_each(|it| self.add(journal, Object { origin, ..it }, 0));
    }

    pub fn managed(&self) -> Bytes {
        let objects = self.objects.values().map(|held| &held.object);
        objects.filter(|object| object.kind == ObjectKind::Managed).map(|object| object.size).sum()
    }

    /// One call can end several mappings. With `Requester::Torch`, PyTorch's segments there no longer
    /// count the memory.
    fn unmap(&mut self, journal: &mut Journal, extent: Extent, owner: Requester) {
        let range = extent.start..extent.end();
        let own = self.objects.range(range.clone()).map(|(&address, _)| address);
        let torchs = self.torch_mappings.range(range).copied();
        for address in own.chain(torchs).collect::<Vec<_>>() {
            let is_torchs = self.torch_mappings.contains(&address);
            self.remove(journal, address);
            if is_torchs && owner != Requester::Torch {
                // Its segment counts the memory until PyTorch has released that too.
                self.physical.forget_mapping(address);
            } else if let Some((successor, mapped)) = self.physical.unmap(journal, address)
                && let Some(&LiveAllocation { object: alias, .. }) = self.objects.get(&successor)
                && let Some(counting) = Requester::Program.mapping(mapped, alias.extent())
            {
                self.add(journal, Object { origin: alias.origin, ..counting }, 0);
            }
        }
    }

    /// Frees what a context owns. Pools and memory from `cuMemCreate` outlive their context.
    fn end_context(&mut self, journal: &mut Journal, is_its_own: impl Fn(u64) -> bool) {
        let ends = |held: &LiveAllocation| held.context != 0 && is_its_own(held.context);
        for (_, held) in self.objects.extract_if(.., |_, held| ends(held)) {
            journal.remove(&held.object);
        }
        for (_, held) in self.arrays.extract_if(|_, held| ends(held)) {
            journal.remove(&held.object);
        }
    }

    fn reserve(
        &mut self,
        journal: &mut Journal,
        extent: Extent,
        owner: Requester,
        origin: OriginId,
    ) {
        let mut range = Object { origin, ..Object::new(ObjectKind::ReservedRange, extent) };
        range.name = journal.symbol("reservation");
        if let Requester::Xla(pool) = owner {
            range = Object { name: pool, pool, ..range };
        }
        self.reservations.insert(extent.start, journal.add(range));
    }

    fn add_array(&mut self, journal: &mut TrackWriter, call: &Call) {
        journal.note(ARRAY_NOTE);
        let array = Object::backed(ObjectKind::Block, Extent::new(Address::NULL, call.size()));
        let array = Object { origin: journal.origin_of(call), ..array };
        self.arrays.insert(
            call.handle(),
            LiveAllocation { object: journal.add(array), context: call.context },
        );
    }

    /// A graph can be launched with its blocks still alive only under `AutoFreeOnLaunch`, which frees
    /// them first.
    fn launch_graph(&mut self, journal: &mut Journal, handle: u64) {
        let Some(nodes) = self.pools.graph(handle).cloned() else { return };
        nodes.kept.iter().for_each(|block| self.remove(journal, block.address));
        self.pools.launch(journal, &nodes);
        nodes.freed.iter().for_each(|&address| self.remove(journal, address));
        nodes.kept.iter().for_each(|&block| self.add(journal, block, 0));
    }

    /// Follows a call that succeeded and returned no address.
    fn apply_to_holdings(&mut self, journal: &mut TrackWriter, call: &Call, owner: Requester) {
        let handle = call.handle();
        match call.op {
            op::FREE if self.pools.capture_free(call) => {}
            op::FREE if self.block_at(call.address()).is_some() => {
                let origin = journal.origin_of_free(call);
                self.free(journal, call.address(), origin);
            }
            op::FREE => self.remove(journal, call.address()),
            op::GRAPH_LAUNCH => self.launch_graph(journal, handle),
            op::UNMAP => self.unmap(journal, call.extent(), owner),
            op::RESERVE => {
                let origin = journal.origin_of(call);
                self.reserve(journal, call.extent(), owner, origin);
            }
            op::UNRESERVE => {
                if let Some(range) = self.reservations.remove(&call.address()) {
                    journal.remove(&range);
                }
            }
            op::CREATE => self.physical.create(journal, call),
            op::RETAIN => self.physical.retain(handle),
            op::RELEASE => self.physical.release(journal, handle),
            op::ARRAY => self.add_array(journal, call),
            op::ARRAY_DESTROY => {
                if let Some(held) = self.arrays.remove(&handle) {
                    journal.remove(&held.object);
                }
            }
            op::CONTEXT if handle != 0 => self.made_contexts.push(handle),
            op::CONTEXT_GONE => {
                self.made_contexts.retain(|&context| context != handle);
                self.end_context(journal, |context| context == handle);
            }
            op::RESET => {
                let others = self.made_contexts.clone();
                self.end_context(journal, |context| !others.contains(&context));
            }
            _ => {}
        }
    }

    /// Follows a call that succeeded.
    pub fn apply(&mut self, journal: &mut TrackWriter, call: &Call, owner: Requester) {
        let extent = call.extent();
        let made = match call.op {
            op::ALLOC => {
                owner.memory(ObjectKind::Block, Extent::new(extent.start, call.whole_size()))
            }
            op::MANAGED => Some(Object::new(ObjectKind::Managed, extent)),
            op::PINNED => owner.memory(ObjectKind::Pinned, extent),
            op::MAP => {
                if owner == Requester::Torch {
                    self.torch_mappings.insert(extent.start);
                }
                let mapped = self.physical.map(journal, call.mapped_handle(), extent.start);
                owner.mapping(mapped, extent)
            }
            op::IMPORT => {
                journal.note(IMPORT_NOTE);
                // The call does not tell its size.
                let name = journal.symbol("another process's memory");
                Some(Object { name, ..Object::new(ObjectKind::Range, extent) })
            }
            _ => {
                self.apply_to_holdings(journal, call, owner);
                self.pools.apply(journal, call)
            }
        };
        if let Some(object) = made.filter(Object::has_address) {
            let origin = journal.origin_of(call);
            self.add(journal, Object { origin, ..object }, call.context);
        }
    }
}
