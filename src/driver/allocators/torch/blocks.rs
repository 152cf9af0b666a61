//! Every block by address, and the idle ones in the order in which PyTorch searches them.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{Address, Bytes, Extent, FastMap};

use crate::Handle;

/// The number of a CUDA graph's pool or a `MemPool`, or `None` for the ordinary cache.
pub type PrivatePool = Option<u32>;

/// A block stays in its pool, in its size class and on its stream for life.
/// Large sorts first, as it is released first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub pool: PrivatePool,
    pub small: bool,
    pub stream: Handle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Used,
    /// Freed, but another stream may still be using it.
    Waiting,
    Idle,
    /// Addresses of an expandable segment that have no memory behind them.
    Unmapped,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub size: Bytes,
    pub segment: Address,
    pub group: Group,
    pub status: Status,
    /// The number of searches when it last became idle.
    pub idle_since: u64,
}

impl Block {
    pub fn new(size: Bytes, segment: Address, group: Group, status: Status) -> Self {
        Self { size, segment, group, status, idle_since: 0 }
    }
}

/// Blocks tile their segments, so neighbours are found by hashing where one starts or ends.
#[derive(Default)]
pub struct Blocks {
    by_start: FastMap<Address, Block>,
    start_by_end: FastMap<Address, Address>,
    idle: BTreeMap<Group, BTreeSet<(Bytes, Address)>>,
    unmapped: BTreeSet<(Group, Address)>,
    /// Where blocks have become idle since `take_newly_idle`. It is given up as `None` when it gets
    /// longer than a list of all blocks.
    newly_idle: Option<Vec<Address>>,
    /// The clock by which garbage collection ages idle blocks.
    pub searches: u64,
}

impl Blocks {
    pub fn get(&self, start: Address) -> Option<Block> {
        self.by_start.get(&start).copied()
    }

    /// An empty block is left out, so that a split need not check for a remainder.
    pub fn put(&mut self, start: Address, block: Block) {
        if block.size.is_zero() {
            return;
        }
        match block.status {
            Status::Idle => {
                self.idle.entry(block.group).or_default().insert((block.size, start));
                self.newly_idle.take_if(|starts| starts.len() > self.by_start.len());
                if let Some(starts) = &mut self.newly_idle {
                    starts.push(start);
                }
            }
            Status::Unmapped => {
                self.unmapped.insert((block.group, start));
            }
            Status::Used | Status::Waiting => {}
        }
        self.start_by_end.insert(start + block.size, start);
        self.by_start.insert(start, Block { idle_since: self.searches, ..block });
    }

    pub fn take(&mut self, start: Address) -> Option<Block> {
        let block = self.by_start.remove(&start)?;
        self.start_by_end.remove(&(start + block.size));
        match block.status {
            Status::Idle => {
                self.idle.get_mut(&block.group)?.remove(&(block.size, start));
            }
            Status::Unmapped => {
                self.unmapped.remove(&(block.group, start));
            }
            Status::Used | Status::Waiting => {}
        }
        Some(block)
    }

    /// Segments can touch, but a block has neighbours only inside its own.
    pub fn before(&self, start: Address, segment: Address) -> Option<(Address, Block)> {
        if start <= segment {
            return None;
        }
        let earlier = *self.start_by_end.get(&start)?;
        Some((earlier, self.get(earlier)?))
    }

    pub fn after(&self, start: Address, block: Block) -> Option<Block> {
        self.get(start + block.size).filter(|next| next.segment == block.segment)
    }

    /// Gives a block a new status and merges it with neighbours that have the same.
    /// Returns its start.
    pub fn merge_as(&mut self, mut start: Address, status: Status) -> Address {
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
        self.put(start, Block { status, ..block });
        start
    }

    /// The group's idle blocks of at least `size`, smallest first, ties to the lowest address.
    pub fn idle_from(&self, group: Group, size: Bytes) -> impl Iterator<Item = Extent> {
        let large_enough = self.idle.get(&group).map(|idle| idle.range((size, Address::NULL)..));
        large_enough.unwrap_or_default().map(|&(size, start)| Extent::new(start, size))
    }

    pub fn idle(&self) -> impl Iterator<Item = (Group, Extent)> {
        self.idle
            .keys()
            .flat_map(|&group| self.idle_from(group, Bytes::ZERO).map(move |idle| (group, idle)))
    }

    /// A pool's idle blocks, in the order of `idle`. It may leave out those that it gave before.
    pub fn take_newly_idle(&mut self, pool: PrivatePool) -> Vec<Extent> {
        let mut idle: Vec<_> = match self.newly_idle.take() {
            Some(starts) => {
                let blocks = starts.into_iter().filter_map(|start| Some((start, self.get(start)?)));
                let idle = blocks.filter(|(_, block)| block.status == Status::Idle);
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

    /// Makes the next `take_newly_idle` leave out nothing.
    pub fn count_all_as_newly_idle(&mut self) {
        self.newly_idle = None;
    }

    pub fn largest_idle(&self) -> Bytes {
        let of_groups = self.idle.values().filter_map(BTreeSet::last);
        of_groups.map(|&(size, _)| size).max().unwrap_or_default()
    }

    /// Lowest first.
    pub fn unmapped(&self, group: Group) -> impl Iterator<Item = (Address, Block)> {
        let starts = self.unmapped.range((group, Address::NULL)..=(group, Address(u64::MAX)));
        starts.filter_map(|&(_, start)| Some((start, self.get(start)?)))
    }

    /// `extent` must begin where a block does.
    pub fn within(&self, extent: Extent) -> impl Iterator<Item = (Address, Block)> {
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
