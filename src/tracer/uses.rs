//! Works out when each large block was last used, from the addresses that launches and copies name.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashSet;
use gpumem_core::model::{
    Address, Change, EventId, Extent, FastMap, LastUse, Object, ObjectId, ObjectKind, ObjectState,
    OriginId, PoolKind, Record, RecordEntry, Symbol, Time,
};
use gpumem_formats::torch::TraceAction;
use gpumem_protocol::record::op;
use gpumem_protocol::uses::{SMALL_BLOCK, SMALL_SEGMENT, UseKind};

use super::call::Call;

/// A live block's last use is written out once it is this old, so that the screen can show it.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// Beyond this many addresses in graphs, every block counts as one that a graph may use.
const MOST_GRAPH_ADDRESSES: usize = 1 << 20;

/// A live block whose uses are followed. Its ticks count the `op::USE` records before them.
struct WatchedBlock {
    object: Object,
    born_tick: u64,
    used_tick: u64,
    /// The last use came before this event.
    before: EventId,
    /// This is the key of the last use's stack.
    stack: Option<u64>,
    /// The number of the operation that last used it.
    operation: u64,
    /// The block's address has been stored or shared, so any later use may go unseen.
    has_escaped: bool,
    with_grad: bool,
    /// The track has been told that it is idle, which its next use must take back.
    is_reported: bool,
}

/// One of PyTorch's operations. Its kernels can pass addresses on through tables that they build on
/// the GPU, as batched solvers do, so a block that it names is in use until it ends.
#[derive(Default)]
struct Operation {
    number: u64,
    /// This is the key of its Python stack, or in a backward pass its autograd node's number.
    key: (u64, u64),
    blocks: Vec<Address>,
    /// This is the position after its last allocation.
    end: EventId,
}

/// A block's last use, whose stack is still to be made into an origin. With no `last_use`, the
/// block is in use again.
pub struct UseUpdate {
    pub object: Object,
    pub last_use: Option<LastUse>,
    pub stack: u64,
}

/// The last uses of one process's large blocks on one GPU.
#[derive(Default)]
pub struct UseTracker {
    blocks: BTreeMap<Address, WatchedBlock>,
    addresses: FastMap<ObjectId, Address>,
    /// These are the segments, and the pinned and managed allocations, by their start.
    containers: BTreeMap<Address, Object>,
    shared: FastMap<ObjectId, Extent>,
    /// This maps each physical allocation's handle to its mapping.
    mappings: FastMap<u64, Extent>,
    exported: HashSet<u64>,
    framework_pools: HashSet<Symbol>,
    graph_addresses: BTreeSet<Address>,
    /// This holds the sequence number of each thread's next autograd node at its last allocation.
    sequences: FastMap<u64, u64>,
    operation: Operation,
    tick: u64,
    /// These are the ticks of the last launch that could not be read, of the last use of a graph,
    /// and of the last time that pointers may have reached a kernel through memory.
    unreadable_tick: u64,
    graph_tick: u64,
    indirect_tick: u64,
    /// These are the time and the tick of the last search for idle blocks.
    last_sweep: (Time, u64),
    updates: Vec<UseUpdate>,
}

/// The library reports no address in a small block, or in what may be a segment of small blocks.
fn is_watched(object: &Object) -> bool {
    let may_be_small_pool = object.pool == Symbol::default() && object.size.0 == SMALL_SEGMENT;
    object.kind == ObjectKind::Block
        && object.has_address()
        && object.requested.0 > SMALL_BLOCK
        && !may_be_small_pool
}

impl Operation {
    /// Returns the position up to which it has kept a block in use, if it has named the block.
    fn extends(&self, block: &WatchedBlock) -> Option<EventId> {
        (block.operation == self.number && block.stack.is_some())
            .then(|| self.end.max(block.before))
    }
}

impl UseTracker {
    /// Ends the operation under way, unless it has this key.
    fn enter_operation(&mut self, key: (u64, u64)) {
        if key == self.operation.key {
            return;
        }
        for address in &self.operation.blocks {
            if let Some(block) = self.blocks.get_mut(address) {
                block.before = self.operation.extends(block).unwrap_or(block.before);
            }
        }
        self.operation.blocks.clear();
        self.operation.number += 1;
        self.operation.key = key;
    }

    fn last_use(&self, block: &WatchedBlock, until: EventId) -> UseUpdate {
        let extent = block.object.extent();
        let is_in_graph = self.graph_addresses.len() >= MOST_GRAPH_ADDRESSES
            || self.graph_addresses.range(extent.start..extent.end()).next().is_some();
        let exports = self.exported.iter().filter_map(|handle| self.mappings.get(handle));
        let mut shared = self.shared.values().chain(exports);
        // A framework passes its tensors as arguments. Only a program's own structures point on.
        let is_indirect = !self.framework_pools.contains(&block.object.pool);
        // Until one use has been seen, nothing shows that uses can be.
        let may_be_hidden = self.tick == 0
            || block.has_escaped
            || self.unreadable_tick > block.used_tick
            || (is_in_graph && self.graph_tick > block.born_tick)
            || (is_indirect && self.indirect_tick > block.born_tick)
            || shared.any(|it| it.start < extent.end() && extent.start < it.end());
        let last_use = LastUse {
            before: self.operation.extends(block).unwrap_or(block.before),
            origin: OriginId::default(),
            until,
            was_used: block.stack.is_some(),
            may_be_hidden,
            with_grad: block.with_grad,
        };
        UseUpdate {
            object: block.object,
            last_use: Some(last_use),
            stack: block.stack.unwrap_or(0),
        }
    }

    fn end_object(&mut self, id: ObjectId, position: EventId) {
        let Some(address) = self.addresses.remove(&id) else { return };
        if self.blocks.get(&address).is_some_and(|block| block.object.id == id) {
            let ended = self.blocks.remove(&address);
            self.updates.extend(ended.map(|block| self.last_use(&block, position)));
        } else if self.containers.get(&address).is_some_and(|it| it.id == id) {
            self.containers.remove(&address);
        }
        self.shared.remove(&id);
    }

    fn put_object(&mut self, object: Object, position: EventId) {
        match object.kind {
            ObjectKind::Block if object.state == ObjectState::Pending => {
                self.end_object(object.id, position);
            }
            ObjectKind::Segment | ObjectKind::Pinned | ObjectKind::Managed => {
                self.addresses.insert(object.id, object.address);
                self.containers.insert(object.address, object);
            }
            _ if is_watched(&object) && !self.addresses.contains_key(&object.id) => {
                self.addresses.insert(object.id, object.address);
                let block = WatchedBlock {
                    object,
                    born_tick: self.tick,
                    used_tick: self.tick,
                    before: position + 1,
                    stack: None,
                    operation: u64::MAX,
                    has_escaped: false,
                    with_grad: false,
                    is_reported: false,
                };
                self.blocks.insert(object.address, block);
            }
            _ => {}
        }
    }

    /// Follows the records that a track is about to get. Its first new event will have the id
    /// `position`.
    pub fn observe(&mut self, records: &[Record], mut position: EventId) {
        for record in records {
            let RecordEntry::Event(event) = &record.entry else { continue };
            match event.change {
                Change::Put(object) => self.put_object(object, position),
                Change::Remove(id, _) => self.end_object(id, position),
                Change::Pool(ref pool) if matches!(pool.kind, PoolKind::Torch | PoolKind::Xla) => {
                    self.framework_pools.insert(pool.name);
                }
                // The lost records may have told of any use, or of any way to hide one.
                Change::Gap(_) => self.hide_all(),
                _ => {}
            }
            position = position + 1;
        }
    }

    /// Takes every live block to have uses that go unseen.
    pub fn hide_all(&mut self) {
        self.blocks.values_mut().for_each(|block| block.has_escaped = true);
        self.withdraw_all();
    }

    /// Takes back that any block is idle, since something may have used it unseen.
    fn withdraw_all(&mut self) {
        for block in self.blocks.values_mut() {
            if std::mem::take(&mut block.is_reported) {
                self.updates.push(UseUpdate { object: block.object, last_use: None, stack: 0 });
            }
        }
    }

    fn container_of(&self, address: Address) -> Option<&Object> {
        let (_, container) = self.containers.range(..=address).next_back()?;
        container.extent().contains(address).then_some(container)
    }

    fn touch(&mut self, address: Address, kind: UseKind, stack: u64, position: EventId) {
        if kind == UseKind::GraphNode && self.graph_addresses.len() < MOST_GRAPH_ADDRESSES {
            self.graph_addresses.insert(address);
        }
        let nearest = self.blocks.range_mut(..=address).next_back();
        let Some((_, block)) = nearest.filter(|(_, it)| it.object.extent().contains(address))
        else {
            let container = self.container_of(address).filter(|_| kind != UseKind::Copy);
            if container.is_some_and(|it| it.kind != ObjectKind::Segment) {
                self.indirect_tick = self.tick;
            }
            return;
        };
        (block.used_tick, block.before, block.stack) = (self.tick, position, Some(stack));
        if std::mem::replace(&mut block.operation, self.operation.number) != self.operation.number
            && self.operation.key != (0, 0)
        {
            self.operation.blocks.push(block.object.address);
        }
        block.has_escaped |= matches!(kind, UseKind::Stored | UseKind::Shared);
        if std::mem::take(&mut block.is_reported) {
            self.updates.push(UseUpdate { object: block.object, last_use: None, stack: 0 });
        }
    }

    /// Follows an `op::USE` record that comes before the event at `position`.
    pub fn apply(&mut self, call: &Call, position: EventId) {
        let Some(kind) = UseKind::of(call.function) else { return };
        self.tick += 1;
        if call.stack != 0 && call.stack != self.operation.key.0 {
            self.enter_operation((call.stack, 0));
        }
        match kind {
            UseKind::GraphNode | UseKind::GraphLaunch => self.graph_tick = self.tick,
            UseKind::Unreadable => self.unreadable_tick = self.tick,
            UseKind::UnreadableInGraph => self.hide_all(),
            UseKind::UnreadUpload => self.indirect_tick = self.tick,
            UseKind::Exported => {
                self.exported.insert(call.handle());
                return;
            }
            UseKind::Shared => {
                let segment = self.container_of(call.address()).map(|it| (it.id, it.extent()));
                self.shared.extend(segment);
            }
            UseKind::Kernel | UseKind::Copy | UseKind::Stored => {}
        }
        for address in call.arguments.into_iter().filter(|&word| word != 0) {
            self.touch(Address(address), kind, call.stack, position);
        }
    }

    /// Follows a call that has already become events, for what the events leave out.
    pub fn note_call(&mut self, call: &Call, position: EventId) {
        if call.torch_action() == Some(TraceAction::Alloc) {
            self.enter_operation((
                call.stack,
                if call.node == 0 { 0 } else { call.sequence.saturating_add(1) },
            ));
            self.operation.end = position;
        }
        match call.op {
            op::MAP => _ = self.mappings.insert(call.mapped_handle(), call.extent()),
            // The driver may give a released handle's number to a new allocation.
            op::CREATE => {
                self.mappings.remove(&call.handle());
                self.exported.remove(&call.handle());
            }
            op::TORCH | op::POOL_ALLOC if call.thread != 0 => {
                let earlier = self.sequences.insert(call.thread, call.sequence);
                if let Some(block) = self.blocks.get_mut(&call.address()) {
                    block.with_grad = earlier.is_some_and(|it| it < call.sequence);
                }
            }
            _ => {}
        }
    }

    fn report(&mut self, position: EventId, is_wanted: impl Fn(&WatchedBlock) -> bool) {
        let wanted = self.blocks.values().filter(|block| is_wanted(block));
        let updates: Vec<_> = wanted.map(|block| self.last_use(block, position)).collect();
        for update in &updates {
            self.blocks.entry(update.object.address).and_modify(|it| it.is_reported = true);
        }
        self.updates.extend(updates);
    }

    /// Writes out the last use of every live block, as at an OOM or at the program's end.
    pub fn report_all(&mut self, position: EventId) {
        self.report(position, |_| true);
    }

    /// Writes out the last uses that the track does not have yet, for a program that has stopped.
    pub fn report_changed(&mut self, position: EventId) {
        self.report(position, |block| !block.is_reported);
    }

    /// Now and then, writes out the blocks that have gone unused since the time before.
    pub fn report_idle(&mut self, now: Time, position: EventId) {
        let (time, tick) = self.last_sweep;
        if now >= time + IDLE_AFTER {
            if self.unreadable_tick > tick {
                self.withdraw_all();
            }
            self.last_sweep = (now, self.tick);
            if self.unreadable_tick <= tick {
                self.report(position, |block| !block.is_reported && block.used_tick < tick);
            }
        }
    }

    pub fn take_updates(&mut self) -> Vec<UseUpdate> {
        std::mem::take(&mut self.updates)
    }
}
