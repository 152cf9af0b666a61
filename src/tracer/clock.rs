//! One clock for calls and samples. It reads as the time of day, but setting that does not move it.

use std::sync::LazyLock;
use std::time::Duration;

use gpumem_core::model::Time;
use gpumem_driver::observe;
use nix::time::{ClockId, clock_gettime};

/// The time of day at which the steady clock read zero.
static START: LazyLock<u64> = LazyLock::new(|| observe::now().0.wrapping_sub(steady()));

fn steady() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC);
    time.map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// From a reading of `CLOCK_MONOTONIC`, which all processes share.
pub fn at(steady: u64) -> Time {
    Time(START.wrapping_add(steady))
}

pub fn now() -> Time {
    at(steady())
}
