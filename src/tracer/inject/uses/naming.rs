//! Asks for a heap scan a few times near the peak. A function's variables are gone by the end of
//! the run, and only a scan can name the one that holds an unused block.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::uses::SMALL_BLOCK;

use crate::scan;

/// Memory is near its peak from this many tenths of it.
const NEAR_PEAK_TENTHS: u64 = 9;

/// These count a framework's large blocks only. Threads may race on them, which at worst moves a
/// scan.
static USED: AtomicU64 = AtomicU64::new(0);
static PEAK: AtomicU64 = AtomicU64::new(0);
/// This counts the allocations near the peak that did not raise it, as in a later iteration.
static REPEATS: AtomicU64 = AtomicU64::new(0);
/// While memory climbs, the next scan is due with this many bytes in use.
static DUE_AT_LEVEL: AtomicU64 = AtomicU64::new(256 << 20);

/// A scan is due whenever the peak has risen by half, and at repeats 1, 2, 4 and so on, so that a
/// run of any length has few.
pub fn note_allocation(size: u64) {
    if size <= SMALL_BLOCK || !super::is_on() {
        return;
    }
    let used = USED.load(Relaxed).saturating_add(size);
    let peak = PEAK.load(Relaxed);
    USED.store(used, Relaxed);
    PEAK.store(peak.max(used), Relaxed);
    let repeats = REPEATS.load(Relaxed) + 1;
    let is_repeat = (peak / 10 * NEAR_PEAK_TENTHS..=peak).contains(&used);
    if is_repeat {
        REPEATS.store(repeats, Relaxed);
    }
    let has_climbed = used >= DUE_AT_LEVEL.load(Relaxed);
    if has_climbed {
        DUE_AT_LEVEL.store(used + used / 2, Relaxed);
    }
    if has_climbed || (is_repeat && repeats.is_power_of_two()) {
        scan::request_soon();
    }
}

pub fn note_free(size: u64) {
    if size > SMALL_BLOCK {
        USED.store(USED.load(Relaxed).saturating_sub(size), Relaxed);
    }
}
