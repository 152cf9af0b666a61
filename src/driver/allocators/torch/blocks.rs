//! The PyTorch allocator's blocks, indexed by address and, for idle ones, in the order in which
//! PyTorch searches them.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{Address, Bytes, Extent, FastMap};

use crate::Handle;

/// The id of a PyTorch private pool (a CUDA graph's or a `MemPool`), or `None` for the ordinary
/// cache.
pub type PrivatePool = Option<u32>;

/// The private pool, size class and stream that a PyTorch block belongs to for life. A request is
/// served only from its own group. Large groups sort first, because they are released first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockGroup {
    pub pool: PrivatePool,
    pub small: bool,
    pub stream: Handle,
}

/// Whether a block of the PyTorch allocator is used, waiting for a stream, idle or unmapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockStatus {
    Used,
    /// The block was freed, but another stream may still be using it.
    Waiting,
    Idle,
    /// Addresses of an expandable segment that have no memory behind them.
    Unmapped,
}

/// A contiguous piece of a segment in the PyTorch allocator. Its start address is its key in
/// `BlockTable`.
#[derive(Clone, Copy)]
pub struct TorchBlock {
    pub size: Bytes,
    pub segment: Address,
    pub group: BlockGroup,
    pub status: BlockStatus,
    /// The value of `BlockTable::searches` when the block last became idle.
    pub idle_since: u64,
}

impl TorchBlock {
    pub fn new(size: Bytes, segment: Address, group: BlockGroup, status: BlockStatus) -> Self {
        Self { size, segment, group, status, idle_since: 0 }
    }
}

/// All blocks of the PyTorch allocator, with indexes of the idle and unmapped ones. Blocks tile
/// their segments, so neighbours are found by hashing where a block starts or ends.
#[derive(Default)]
pub struct BlockTable {
    by_start: FastMap<Address, TorchBlock>,
    start_by_end: FastMap<Address, Address>,
    idle: BTreeMap<BlockGroup, BTreeSet<(Bytes, Address)>>,
    unmapped: BTreeSet<(BlockGroup, Address)>,
    /// The starts of the blocks that became idle since `take_newly_idle`. It becomes `None`,
    /// meaning all idle blocks, once it is longer than a list of all blocks.
    newly_idle: Option<Vec<Address>>,
    /// The number of searches so far, which is the clock by which garbage collection ages idle
    /// blocks.
    pub searches: u64,
}

impl BlockTable {
    pub fn get(&self, start: Address) -> Option<TorchBlock> {
        self.by_start.get(&start).copied()
    }

    /// Inserts a block. An empty one is ignored, so that a split need not check for a remainder.
    pub fn put(&mut self, start: Address, block: TorchBlock) {
        if block.size.is_zero() {
            return;
        }
        match block.status {
            BlockStatus::Idle => {
                self.idle.entry(block.group).or_default().insert((block.size, start));
                self.newly_idle.take_if(|starts| starts.len() > self.by_start.len());
                if let Some(starts) = &mut self.newly_idle {
                    starts.push(start);
                }
            }
            BlockStatus::Unmapped => {
                self.unmapped.insert((block.group, start));
            }
            BlockStatus::Used | BlockStatus::Waiting => {}
        }
        self.start_by_end.insert(start + block.size, start);
        self.by_start.insert(start, TorchBlock { idle_since: self.searches, ..block });
    }

    pub fn take(&mut self, start: Address) -> Option<TorchBlock> {
        let block = self.by_start.remove(&start)?;
        self.start_by_end.remove(&(start + block.size));
        match block.status {
            BlockStatus::Idle => {
                self.idle.get_mut(&block.group)?.remove(&(block.size, start));
            }
            BlockStatus::Unmapped => {
                self.unmapped.remove(&(block.group, start));
            }
            BlockStatus::Used | BlockStatus::Waiting => {}
        }
        Some(block)
    }

    /// Returns the block that ends at `start` in the same segment. Segments can touch, but blocks
    /// of different segments are never neighbours.
    pub fn before(&self, start: Address, segment: Address) -> Option<(Address, TorchBlock)> {
        if start <= segment {
            return None;
        }
        let earlier = *self.start_by_end.get(&start)?;
        Some((earlier, self.get(earlier)?))
    }

    pub fn after(&self, start: Address, block: TorchBlock) -> Option<TorchBlock> {
        self.get(start + block.size).filter(|next| next.segment == block.segment)
    }

    /// Gives a block a new status, merges it with neighbours of that status, and returns the merged
    /// block's start.
    pub fn merge_as(&mut self, mut start: Address, status: BlockStatus) -> Address {
        let Some(mut block) = self.take(start) else { return start };
        if let Some(next) = self.after(start, block)
            && next.status == status
        {
            self.take(start + block.size);
            block.size += next.size;
        }
        if let Some((earlier, previous)) = self.before(start, block.segment)
            && previous.status == status
        {
            self.take(earlier);
            start = earlier;
            block.size += previous.size;
        }
        self.put(start, TorchBlock { status, ..block });
        start
    }

    /// Iterates over the group's idle blocks of at least `size`, smallest first and then by lowest
    /// address.
    pub fn idle_from(&self, group: BlockGroup, size: Bytes) -> impl Iterator<Item = Extent> {
        let large_enough = self.idle.get(&group).map(|idle| idle.range((size, Address::NULL)..));
        large_enough.unwrap_or_default().map(|&(size, start)| Extent::new(start, size))
    }

    pub fn idle(&self) -> impl Iterator<Item = (BlockGroup, Extent)> {
        self.idle
            .keys()
            .flat_map(|&group| self.idle_from(group, Bytes::ZERO).map(move |idle| (group, idle)))
    }

    /// Returns a pool's idle blocks, in the order of `idle`. It may omit those that an earlier call
    /// returned.
    pub fn take_newly_idle(&mut self, pool: PrivatePool) -> Vec<Extent> {
        let mut idle: Vec<_> = match self.newly_idle.take() {
            Some(starts) => {
                let blocks = starts.into_iter().filter_map(|start| Some((start, self.get(start)?)));
                let idle = blocks.filter(|(_, block)| block.status == BlockStatus::Idle);
                idle.map(|(start, block)| (block.group, block.size, start)).collect()
            }
            None => self.idle().map(|(group, idle)| (group, idle.size, idle.start)).collect(),
        };
        idle.sort_unstable();
        idle.dedup();
        let of_others = idle.extract_if(.., |(group, ..)| group.pool != pool);
        self.newly_idle = Some(of_others.map(|(.., start)| start).collect());
        idle.into_iter().map(|(_, size, start)| Extent::new(start, size)).collect()
    }

    /// Makes the next `take_newly_idle` return every idle block.
    pub fn count_all_as_newly_idle(&mut self) {
        self.newly_idle = None;
    }

    pub fn largest_idle(&self) -> Bytes {
        let of_groups = self.idle.values().filter_map(BTreeSet::last);
        of_groups.map(|&(size, _)| size).max().unwrap_or_default()
    }

    /// Iterates over the group's unmapped blocks, lowest first.
    pub fn unmapped(&self, group: BlockGroup) -> impl Iterator<Item = (Address, TorchBlock)> {
        let starts = self.unmapped.range((group, Address::NULL)..=(group, Address(u64::MAX)));
        starts.filter_map(|&(_, start)| Some((start, self.get(start)?)))
    }

    /// Iterates over the blocks that start in `extent`, which must begin where a block does.
    pub fn within(&self, extent: Extent) -> impl Iterator<Item = (Address, TorchBlock)> {
        let block_at = move |start: Address| {
            if start >= extent.end() {
                return None;
            }
            Some((start, self.get(start)?))
        };
        let first = block_at(extent.start);
        std::iter::successors(first, move |&(start, block)| block_at(start + block.size))
    }
}
