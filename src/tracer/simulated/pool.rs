//! Simulates each device's default pool, for `cudaMallocAsync`. Idle chunks count as free, since
//! the driver takes them back when memory runs short.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Mutex;

use crate::abi::{INVALID_VALUE, OUT_OF_MEMORY, Status, locked};
use crate::memory::{self, RangeKind};
use crate::node::{self, NODE};

const CHUNK: u64 = 32 << 20;
const ALIGNMENT: u64 = 512;
/// A pool reserves this many times the GPU's memory in addresses.
const RESERVATION_FACTOR: u64 = 2;

/// A device's default pool. Offsets count from `start`, which also serves as its handle.
struct Pool {
    start: u64,
    /// This has each block's size by its offset.
    blocks: BTreeMap<u64, u64>,
}

/// This has each pool by its device's ordinal.
static POOLS: Mutex<BTreeMap<i32, Pool>> = Mutex::new(BTreeMap::new());

impl Pool {
    fn best_fit(&self, size: u64) -> Option<u64> {
        let ends = [0].into_iter().chain(self.blocks.iter().map(|(offset, size)| offset + size));
        let next_starts = self.blocks.keys().copied().chain([NODE.total * RESERVATION_FACTOR]);
        let holes = ends.zip(next_starts).map(|(end, next)| (next - end, end));
        holes.filter(|&(room, _)| room >= size).min().map(|(_, offset)| offset)
    }

    /// Returns the bytes of the chunks that a hole shares with no block.
    fn unshared(&self, offset: u64, size: u64) -> u64 {
        let before = self.blocks.range(..offset).next_back().map_or(0, |(at, size)| at + size);
        let after = self.blocks.range(offset..).next().map_or(u64::MAX, |(&at, _)| at);
        let first = (offset / CHUNK).max(before.div_ceil(CHUNK));
        (offset + size).div_ceil(CHUNK).min(after / CHUNK).saturating_sub(first) * CHUNK
    }
}

/// The first use of a pool reserves its addresses.
fn with_pool<T>(
    ordinal: i32,
    work: impl FnOnce(&mut Pool) -> Result<T, Status>,
) -> Result<T, Status> {
    match locked(&POOLS).entry(ordinal) {
        Entry::Occupied(pool) => work(pool.into_mut()),
        Entry::Vacant(place) => {
            let size = NODE.total * RESERVATION_FACTOR;
            let start = memory::allocate(size, RangeKind::Reserved(ordinal))?;
            work(place.insert(Pool { start, blocks: BTreeMap::new() }))
        }
    }
}

pub fn handle(ordinal: i32) -> Result<u64, Status> {
    with_pool(ordinal, |pool| Ok(pool.start))
}

pub fn allocate(ordinal: i32, size: u64) -> Result<u64, Status> {
    let size = size.max(1).checked_next_multiple_of(ALIGNMENT).ok_or(OUT_OF_MEMORY)?;
    with_pool(ordinal, |pool| {
        let offset = pool.best_fit(size).ok_or(OUT_OF_MEMORY)?;
        node::take(node::index_of(ordinal)?, pool.unshared(offset, size))?;
        pool.blocks.insert(offset, size);
        Ok(pool.start + offset)
    })
}

pub fn free(address: u64) -> Result<(), Status> {
    let ordinal = memory::device_of(address).ok_or(INVALID_VALUE)?;
    with_pool(ordinal, |pool| {
        let offset = address.wrapping_sub(pool.start);
        let size = pool.blocks.remove(&offset).ok_or(INVALID_VALUE)?;
        node::give_back(node::index_of(ordinal)?, pool.unshared(offset, size));
        Ok(())
    })
}

/// Returns the bytes in the blocks of the pool with this handle.
pub fn used(handle: u64) -> u64 {
    let pools = locked(&POOLS);
    pools.values().filter(|pool| pool.start == handle).flat_map(|pool| pool.blocks.values()).sum()
}
