//! Calls and samples share this clock. It reads as the time of day, but does not jump when the
//! system's clock is set.

use std::sync::LazyLock;
use std::time::Duration;

use gpumem_core::model::Time;
use gpumem_driver::observe;
use nix::time::{ClockId, clock_gettime};

/// This is the time of day, in nanoseconds, at which `CLOCK_MONOTONIC` read zero.
static START: LazyLock<u64> = LazyLock::new(|| observe::now().0.wrapping_sub(steady()));

fn steady() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC);
    time.map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// Converts a reading of `CLOCK_MONOTONIC`, which all processes share.
pub fn at(steady: u64) -> Time {
    Time(START.wrapping_add(steady))
}

pub fn now() -> Time {
    at(steady())
}
