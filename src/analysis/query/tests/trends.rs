//! Whether sampled memory is rising, and how fast.

use std::time::Duration;

use gpumem_core::model::{Bytes, GpuInventory, Time};

use crate::query::{Trend, trend};

/// The trend of a figure, in MiB, that is sampled once a second.
fn watched(seconds: u64, figure: fn(u64) -> u64) -> Trend {
    let time = |second| Time(0) + Duration::from_secs(second);
    let inventory = |second| GpuInventory { time: time(second), gpus: Vec::new(), problem: None };
    let inventories: Vec<_> = (0..=seconds).map(inventory).collect();
    trend(&inventories, time(seconds), |it| Some(Bytes::mib(figure((it.time - Time(0)).as_secs()))))
}

#[test]
fn an_even_rise_gives_its_rate_and_the_time_left() {
    let rising = watched(20, |second| 100 + 2 * second);
    let over = Duration::from_secs(12);
    assert_eq!(rising, Trend::Rising { per_minute: Bytes::mib(120), over });
    assert_eq!(rising.time_to_fill(Bytes::mib(240)), Some(Duration::from_secs(120)));
}

#[test]
fn neither_one_jump_nor_growing_peaks_are_a_rise() {
    assert_eq!(watched(60, |second| if second < 55 { 100 } else { 9000 }), Trend::NotRising);
    assert_eq!(watched(60, |second| 100 + second % 2 * second), Trend::NotRising);
}

#[test]
fn a_short_watch_tells_nothing() {
    assert_eq!(watched(11, |second| second), Trend::Unknown);
}
