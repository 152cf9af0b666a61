//! How the driver reserves addresses, as measured on an H100 and an H200.

use super::Bytes;

/// Plain allocations take addresses in these steps.
pub const ADDRESS_STEP: Bytes = Bytes::mib(32);
/// A pool reserves this many times its capacity, which is the card's memory unless it has a limit.
pub const WINDOW_FACTOR: u64 = 2;
