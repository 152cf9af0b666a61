//! Tracks CUDA's stream-ordered pools and graph memory in a traced process. A CUPTI callback may
//! not query the driver, so what a pool has committed is inferred: whole chunks for its blocks,
//! released down to the threshold at a synchronise.

use gpumem_core::model::{
    Address, AllocatorLimit, AllocatorState, Bytes, Change, Object, ObjectKind, ObjectState,
    POOL_RESERVATION_FACTOR, Pool, PoolKind,
};
use gpumem_core::store::Journal;
use gpumem_protocol::record::op;

use super::call::Call;
use super::chunks::{CHUNK, ChunkCounter};
use super::graphs::{GraphMemory, MemoryNodes};
use super::track_writer::TrackWriter;

const NOTE: &str = "What CUDA's pools and graphs have committed is inferred from the calls.";

/// Returns the virtual address space that a pool reserves. Its capacity is its `maxSize`, or else
/// the GPU's memory.
pub fn reservation_for(capacity: Bytes) -> Bytes {
    capacity.round_up(CHUNK) * POOL_RESERVATION_FACTOR
}

/// How a CUDA pool came to exist, and what kind of memory it hands out.
#[derive(Clone, Copy, PartialEq)]
enum CudaPoolKind {
    Default,
    Created,
    /// Its blocks are pinned memory, of which it is taken to keep none idle.
    OnHost,
    /// Its blocks are managed memory, whose pages may be anywhere or nowhere.
    Managed,
    Graphs,
}

/// One CUDA pool, with its reserved address range and the chunks that its blocks touch.
struct TracedPool {
    role: CudaPoolKind,
    handle: Option<u64>,
    description: Pool,
    range: Object,
    used: Bytes,
    chunks: ChunkCounter,
}

impl TracedPool {
    fn announce(&self, journal: &mut Journal) {
        journal.event(Change::Pool(Box::new(self.description.clone())));
    }

    fn commit(&mut self, journal: &mut Journal, committed: Bytes) {
        journal.update(&mut self.range, |range| range.committed = committed);
    }

    fn release_idle(&mut self, journal: &mut Journal, keep: Bytes) {
        let wanted = self.chunks.size().max(keep.min(self.range.committed).round_up(CHUNK));
        self.commit(journal, self.range.committed.min(wanted));
    }

    /// The reserved range stays until the pool's blocks are freed and the host synchronises.
    fn destroy(&mut self, journal: &mut Journal) {
        self.handle = None;
        self.description.destroyed = true;
        self.description.keep = Some(Bytes::ZERO);
        self.announce(journal);
        journal.update(&mut self.range, |range| range.state = ObjectState::Destroyed);
    }
}

/// All the CUDA pools and the graph memory of one process on one GPU.
#[derive(Default)]
pub struct MemPools {
    all: Vec<TracedPool>,
    created: usize,
    graphs: GraphMemory,
}

impl MemPools {
    pub fn knows(&self, handle: u64) -> bool {
        self.with_handle(handle).is_some()
    }

    pub fn graph(&self, handle: u64) -> Option<&MemoryNodes> {
        self.graphs.nodes_of(handle)
    }

    pub fn is_on_host(&self, handle: u64) -> bool {
        self.with_handle(handle).is_some_and(|index| self.all[index].role == CudaPoolKind::OnHost)
    }

    pub fn note_free(&mut self, block: &Object) {
        for pool in self.all.iter_mut().filter(|pool| pool.description.name == block.pool) {
            pool.used -= block.size;
            pool.chunks.remove(block.extent());
        }
    }

    fn asked_by(&self, call: &Call) -> Option<usize> {
        match call.named_pool() {
            Some(handle) => self.with_handle(handle),
            None => self.default_pool(),
        }
    }

    /// A pool keeps the chunks that it got for a request that then failed.
    pub fn note_failed_growth(&mut self, journal: &mut Journal, call: &Call, growth: Bytes) {
        let is_on_device = |role| !matches!(role, CudaPoolKind::OnHost | CudaPoolKind::Managed);
        if let Some(index) = self.asked_by(call).filter(|&it| is_on_device(self.all[it].role)) {
            let pool = &mut self.all[index];
            pool.commit(journal, pool.range.committed + growth.min(call.size()).round_down(CHUNK));
        }
    }

    pub fn has_graph_memory(&self) -> bool {
        self.graph_memory().is_some()
    }

    pub fn is_default_in_use(&self) -> bool {
        self.default_pool().is_some_and(|index| !self.all[index].used.is_zero())
    }

    /// Returns the state of the pool that this allocation failed in, if the pool is known.
    pub fn state_for(&self, call: &Call) -> Option<AllocatorState> {
        let pool = &self.all[self.asked_by(call)?];
        Some(AllocatorState {
            name: "the pool".into(),
            kind: Some(PoolKind::Cuda),
            pool: pool.description.name,
            limit: AllocatorLimit::or_absent(pool.description.limit),
            committed: Some(pool.range.committed),
            used: Some(pool.used),
            needed: Some(call.size().round_up(CHUNK)),
            ..AllocatorState::default()
        })
    }

    /// The default pool cannot be destroyed, so one that was is not it.
    fn default_pool(&self) -> Option<usize> {
        self.all
            .iter()
            .position(|pool| pool.role == CudaPoolKind::Default && !pool.description.destroyed)
    }

    fn graph_memory(&self) -> Option<usize> {
        self.all.iter().position(|pool| pool.role == CudaPoolKind::Graphs)
    }

    fn with_handle(&self, handle: u64) -> Option<usize> {
        self.all.iter().position(|pool| pool.handle == Some(handle))
    }

    /// Adds the pool that `call` brought about, and returns its position.
    fn add(&mut self, journal: &mut TrackWriter, role: CudaPoolKind, call: &Call) -> usize {
        let name = match role {
            CudaPoolKind::Default => journal.fresh_symbol("default pool"),
            CudaPoolKind::Graphs => journal.fresh_symbol("graphs"),
            CudaPoolKind::OnHost => journal.fresh_symbol("host pool"),
            CudaPoolKind::Managed => journal.fresh_symbol("managed pool"),
            CudaPoolKind::Created => {
                self.created += 1;
                journal.fresh_symbol(&format!("pool {}", self.created))
            }
        };
        let has_limit = role == CudaPoolKind::Created && !call.size().is_zero();
        let description = Pool {
            name,
            kind: if role == CudaPoolKind::Graphs { PoolKind::Graph } else { PoolKind::Cuda },
            limit: has_limit.then(|| call.size().round_up(CHUNK)),
            chunk: Some(CHUNK),
            // Graph memory has no threshold: only a trim releases it.
            keep: (role != CudaPoolKind::Graphs).then_some(Bytes::ZERO),
            ..Pool::default()
        };
        journal.note(NOTE);
        journal.event(Change::Pool(Box::new(description.clone())));
        let range = Object {
            name,
            pool: name,
            state: if call.op == op::POOL_CREATE {
                ObjectState::Live
            } else {
                ObjectState::Permanent
            },
            origin: journal.origin_of(call),
            ..Object::new(ObjectKind::ReservedRange, call.reserved_range().unwrap_or_default())
        };
        let range = journal.add(range);
        let (used, chunks) = Default::default();
        self.all.push(TracedPool { role, handle: None, description, range, used, chunks });
        self.all.len() - 1
    }

    fn ensure_default(&mut self, journal: &mut TrackWriter, call: &Call) -> usize {
        self.default_pool().unwrap_or_else(|| self.add(journal, CudaPoolKind::Default, call))
    }

    fn holding(&self, address: Address) -> Option<usize> {
        self.all.iter().position(|pool| pool.range.extent().contains(address))
    }

    /// A stream can join a capture without a call that we see, but its addresses then show it.
    fn is_captured(&self, call: &Call) -> bool {
        let is_in_a_pool = |index: usize| self.all[index].role != CudaPoolKind::Graphs;
        self.graphs.is_capturing() && !self.holding(call.address()).is_some_and(is_in_a_pool)
    }

    /// Charges an allocation to its pool, and describes the block.
    fn allocate(&mut self, journal: &mut TrackWriter, call: &Call) -> Object {
        let extent = call.extent();
        let stream = journal.stream(call.stream());
        let named = match call.named_pool() {
            Some(handle) => self.with_handle(handle),
            None => Some(self.ensure_default(journal, call)),
        };
        // The current pool need not be the default one.
        let unplaced = named.filter(|&index| !self.all[index].range.has_address());
        let is_managed = |index: usize| self.all[index].role == CudaPoolKind::Managed;
        if self.holding(extent.start).is_none() && named.is_some_and(is_managed) {
            return Object { stream, ..Object::new(ObjectKind::Managed, extent) };
        }
        let Some(index) = self.holding(extent.start).or(unplaced) else {
            return Object { stream, ..Object::backed(ObjectKind::Block, extent) };
        };
        let pool = &mut self.all[index];
        pool.used += extent.size;
        let block = if pool.role == CudaPoolKind::OnHost {
            Object::backed(ObjectKind::Pinned, extent)
        } else if pool.role == CudaPoolKind::Managed {
            Object::new(ObjectKind::Managed, extent)
        } else {
            pool.chunks.add(extent);
            pool.commit(journal, pool.range.committed.max(pool.chunks.size()));
            Object::new(ObjectKind::Block, extent)
        };
        Object { parent: Some(pool.range.id), pool: pool.range.pool, stream, ..block }
    }

    fn synchronise(&mut self, journal: &mut Journal) {
        for pool in &mut self.all {
            if let Some(keep) = pool.description.keep {
                pool.release_idle(journal, keep);
            }
        }
        let is_gone = |pool: &mut TracedPool| pool.description.destroyed && pool.used.is_zero();
        for pool in self.all.extract_if(.., is_gone) {
            journal.remove(&pool.range);
            journal.event(Change::PoolGone(pool.description.name));
        }
    }

    /// Applies a call that names a pool by its handle.
    fn apply_to_pool(&mut self, journal: &mut Journal, call: &Call) {
        let Some(index) = self.with_handle(call.handle()) else { return };
        let pool = &mut self.all[index];
        match call.op {
            op::POOL_THRESHOLD => {
                pool.description.keep = Some(call.size());
                pool.announce(journal);
            }
            op::POOL_TRIM => pool.release_idle(journal, call.size()),
            op::POOL_DESTROY => {
                pool.destroy(journal);
                if pool.range.committed.is_zero() {
                    self.synchronise(journal);
                }
            }
            _ => {}
        }
    }

    /// Returns whether a free was captured, so that it happens only when its graph is launched.
    pub fn capture_free(&mut self, call: &Call) -> bool {
        call.is_stream_ordered() && self.is_captured(call) && self.graphs.capture_free(call)
    }

    fn add_allocation_node(&mut self, journal: &mut TrackWriter, call: &Call) {
        let index =
            self.graph_memory().unwrap_or_else(|| self.add(journal, CudaPoolKind::Graphs, call));
        let range = &self.all[index].range;
        let block = Object {
            parent: Some(range.id),
            pool: range.pool,
            origin: journal.origin_of(call),
            ..Object::new(ObjectKind::Block, call.extent())
        };
        self.graphs.add_allocation(call, block);
    }

    /// Graphs share the memory that no live block has, which only a trim releases. A launch commits
    /// enough for its nodes, and the blocks that it keeps are charged here.
    pub fn launch(&mut self, journal: &mut Journal, nodes: &MemoryNodes) {
        let Some(index) = self.graph_memory() else { return };
        let memory = &mut self.all[index];
        let needed = memory.chunks.size() + nodes.size().round_up(CHUNK);
        for block in &nodes.kept {
            memory.used += block.size;
            memory.chunks.add(block.extent());
        }
        memory.commit(journal, memory.range.committed.max(needed).max(memory.chunks.size()));
    }

    /// Returns the block that the call made, if any, for the caller to record.
    pub fn apply(&mut self, journal: &mut TrackWriter, call: &Call) -> Option<Object> {
        match call.op {
            op::POOL_ALLOC if call.address() == Address::NULL => {}
            op::POOL_ALLOC if !self.is_captured(call) => return Some(self.allocate(journal, call)),
            op::POOL_ALLOC => self.add_allocation_node(journal, call),
            op::GRAPH_NODE if call.freed_by_node().is_none() => {
                self.add_allocation_node(journal, call)
            }
            op::DEFAULT_POOL if self.knows(call.handle()) => {}
            op::DEFAULT_POOL | op::POOL_CREATE => {
                let index = match call.op {
                    _ if call.is_managed_pool() => self.add(journal, CudaPoolKind::Managed, call),
                    _ if call.is_located_on_host() => self.add(journal, CudaPoolKind::OnHost, call),
                    op::POOL_CREATE => self.add(journal, CudaPoolKind::Created, call),
                    _ => self.ensure_default(journal, call),
                };
                self.all[index].handle = Some(call.handle());
            }
            op::POOL_THRESHOLD | op::POOL_TRIM | op::POOL_DESTROY => {
                self.apply_to_pool(journal, call);
            }
            op::SYNC => self.synchronise(journal),
            op::GRAPH_TRIM => {
                if let Some(index) = self.graph_memory() {
                    self.all[index].release_idle(journal, Bytes::ZERO);
                }
            }
            _ => self.graphs.apply(call),
        }
        None
    }
}
