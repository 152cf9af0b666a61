//! Keeps the process's allocations and mappings. Device memory has real addresses, so that they
//! differ from the host's, but nothing may touch them.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use crate::abi::{
    INVALID_VALUE, OUT_OF_MEMORY, PROT_NONE, PROT_READ, PROT_WRITE, Status, locked, new_handle,
};
use crate::node;

/// This is the GPU's page size. PyTorch tells its segments by this alignment.
pub const PAGE: u64 = 2 << 20;
/// These flags are `MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE`.
const UNBACKED: c_int = 0x4022;
const MAP_FAILED: u64 = u64::MAX;

unsafe extern "C" {
    fn mmap(at: u64, length: u64, protection: c_int, flags: c_int, file: c_int, offset: i64)
    -> u64;
    fn munmap(start: u64, length: u64) -> c_int;
}

/// What a range of addresses is for. A device is named by its ordinal.
#[derive(Clone, Copy, PartialEq)]
pub enum RangeKind {
    Device(i32),
    /// The range was reserved for mappings or for a pool.
    Reserved(i32),
    Pinned,
    /// The range is the program's own host memory, which it has pinned.
    Registered,
}

/// Physical memory from `cuMemCreate`, which lasts until its handle and its mappings are gone.
struct PhysicalMemory {
    /// This is the index of its GPU, or `None` on the host.
    gpu: Option<u8>,
    size: u64,
    references: u32,
}

/// This has the size and the kind of each range, by its start.
static RANGES: Mutex<BTreeMap<u64, (u64, RangeKind)>> = Mutex::new(BTreeMap::new());
static PHYSICAL: Mutex<BTreeMap<u64, PhysicalMemory>> = Mutex::new(BTreeMap::new());
/// This has the handle of the physical memory that is mapped at each address.
static MAPPINGS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

/// Returns the start, the size and the kind of the range that holds an address.
pub fn range_of(address: u64) -> Option<(u64, u64, RangeKind)> {
    let (&start, &(size, kind)) = locked(&RANGES).range(..=address).next_back()?;
    (address - start < size).then_some((start, size, kind))
}

/// Returns the ordinal of the device that an address belongs to, or `None` for the host's.
pub fn device_of(address: u64) -> Option<i32> {
    match range_of(address)?.2 {
        RangeKind::Device(ordinal) | RangeKind::Reserved(ordinal) => Some(ordinal),
        RangeKind::Pinned | RangeKind::Registered => None,
    }
}

fn map_aligned(size: u64, protection: c_int) -> Result<u64, Status> {
    let padded = size.checked_add(PAGE).ok_or(OUT_OF_MEMORY)?;
    // SAFETY: the kernel chooses the place, and only the new mapping's own ends are unmapped.
    unsafe {
        let start = mmap(0, padded, protection, UNBACKED, -1, 0);
        if start == MAP_FAILED {
            return Err(OUT_OF_MEMORY);
        }
        let address = start.next_multiple_of(PAGE);
        munmap(start, address - start);
        munmap(address + size, PAGE - (address - start));
        Ok(address)
    }
}

/// Makes a range of whole pages. One of device memory is taken from its GPU.
pub fn allocate(size: u64, kind: RangeKind) -> Result<u64, Status> {
    let size = size.max(1).checked_next_multiple_of(PAGE).ok_or(OUT_OF_MEMORY)?;
    let gpu = if let RangeKind::Device(it) = kind { Some(node::index_of(it)?) } else { None };
    gpu.map(|gpu| node::take(gpu, size)).transpose()?;
    let protection = if kind == RangeKind::Pinned { PROT_READ | PROT_WRITE } else { PROT_NONE };
    let undo = |_: &Status| gpu.into_iter().for_each(|gpu| node::give_back(gpu, size));
    let address = map_aligned(size, protection).inspect_err(undo)?;
    locked(&RANGES).insert(address, (size, kind));
    Ok(address)
}

pub fn register(address: u64, size: u64) {
    locked(&RANGES).insert(address, (size, RangeKind::Registered));
}

/// Ends the range that starts at an address. Null is accepted, as by `cudaFree`.
pub fn free(address: u64) -> Result<(), Status> {
    if address == 0 {
        return Ok(());
    }
    let (size, kind) = locked(&RANGES).remove(&address).ok_or(INVALID_VALUE)?;
    if let RangeKind::Device(ordinal) = kind {
        node::give_back(node::index_of(ordinal)?, size);
    }
    if kind != RangeKind::Registered {
        // SAFETY: `allocate` mapped this range, and the program has given it up.
        unsafe { munmap(address, size) };
    }
    Ok(())
}

pub fn create(size: u64, gpu: Option<u8>) -> Result<u64, Status> {
    if size == 0 || !size.is_multiple_of(PAGE) {
        return Err(INVALID_VALUE);
    }
    gpu.map(|gpu| node::take(gpu, size)).transpose()?;
    let handle = new_handle();
    locked(&PHYSICAL).insert(handle, PhysicalMemory { gpu, size, references: 1 });
    Ok(handle)
}

pub fn release(handle: u64) -> Result<(), Status> {
    let mut all = locked(&PHYSICAL);
    let memory = all.get_mut(&handle).ok_or(INVALID_VALUE)?;
    memory.references -= 1;
    if memory.references == 0 {
        memory.gpu.inspect(|&gpu| node::give_back(gpu, memory.size));
        all.remove(&handle);
    }
    Ok(())
}

pub fn map(address: u64, size: u64, handle: u64) -> Result<(), Status> {
    let mut all = locked(&PHYSICAL);
    all.get_mut(&handle).filter(|it| it.size == size).ok_or(INVALID_VALUE)?.references += 1;
    locked(&MAPPINGS).insert(address, handle);
    Ok(())
}

/// One call can end several mappings.
pub fn unmap(address: u64, size: u64) -> Result<(), Status> {
    let range = address..address.saturating_add(size);
    let ended: Vec<_> = locked(&MAPPINGS).extract_if(range, |_, _| true).collect();
    ended.into_iter().try_for_each(|(_, handle)| release(handle))
}
