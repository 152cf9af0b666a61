//! Asks for a heap scan a few times near the peak. A function's variables are gone by the end of
//! the run, and only a scan can name the one that holds an unused block.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::uses::SMALL_BLOCK;

use crate::scan;

/// A scan is wanted only with this many tenths of the peak so far in use.
const NEAR_PEAK_TENTHS: u64 = 9;

/// These count a framework's large blocks only. Threads may race on them, which at worst moves a
/// scan.
static USED: AtomicU64 = AtomicU64::new(0);
static PEAK: AtomicU64 = AtomicU64::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
/// The next scan is due at this many allocations, or with this many bytes in use. Both thresholds
/// rise by half at each scan, so that a run of any length has few.
static DUE_AT_COUNT: AtomicU64 = AtomicU64::new(4);
static DUE_AT_LEVEL: AtomicU64 = AtomicU64::new(256 << 20);

pub fn note_allocation(size: u64) {
    if size <= SMALL_BLOCK || !super::is_on() {
        return;
    }
    let used = USED.load(Relaxed).saturating_add(size);
    let (peak, count) = (PEAK.load(Relaxed).max(used), ALLOCATIONS.load(Relaxed) + 1);
    USED.store(used, Relaxed);
    PEAK.store(peak, Relaxed);
    ALLOCATIONS.store(count, Relaxed);
    let is_due = count >= DUE_AT_COUNT.load(Relaxed) || used >= DUE_AT_LEVEL.load(Relaxed);
    if is_due && used >= peak / 10 * NEAR_PEAK_TENTHS {
        DUE_AT_COUNT.store(count + count / 2 + 1, Relaxed);
        DUE_AT_LEVEL.fetch_max(used + used / 2, Relaxed);
        scan::request_soon();
    }
}

pub fn note_free(size: u64) {
    if size > SMALL_BLOCK {
        USED.store(USED.load(Relaxed).saturating_sub(size), Relaxed);
    }
}
