//! How the driver reserves virtual address space, as measured on an H100 and an H200.

use super::Bytes;

/// `cuMemAlloc` reserves virtual address space in multiples of this size.
pub const ADDRESS_STEP: Bytes = Bytes::mib(32);
/// A pool reserves this many times its capacity in virtual address space. Its capacity is the GPU's
/// memory, unless it has a limit.
pub const POOL_RESERVATION_FACTOR: u64 = 2;
