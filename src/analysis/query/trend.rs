//! Detects whether a GPU's or a process's memory use is rising, and how fast.
//!
//! It compares the minima of equal time slices and uses their typical increase. So neither a single
//! jump, as when a job starts, nor the peaks of each iteration count as growth.

use std::time::Duration;

use gpumem_core::model::{Bytes, GpuInventory, Time};

use super::gpu_owners::inventories_in;

/// The periods that are tried, in seconds. The shortest that shows a rise gives the rate. A rise
/// shows once a slice is as long as an iteration, so the steps between them are small.
const PERIODS: [u64; 9] = [12, 24, 48, 120, 300, 600, 1800, 3600, 10_800];
const SLICES: u32 = 6;
/// Of the five changes from one slice to the next, at least this many must be increases, including
/// the last.
const FEWEST_GAINS: usize = 4;
const MINUTE: Duration = Duration::from_secs(60);

/// Whether a GPU's or a process's memory use is steadily rising over time, and at what rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    /// The memory has not been observed for long enough.
    Unknown,
    /// The memory is level or falling, or it rose only in a jump.
    NotRising,
    /// The memory has risen steadily throughout the most recent period of this length.
    Rising { per_minute: Bytes, over: Duration },
}

impl Trend {
    /// Returns how long it would take to fill `free` at this rate, or `None` if memory is not
    /// rising.
    pub fn time_to_fill(self, free: Bytes) -> Option<Duration> {
        let Self::Rising { per_minute, .. } = self else { return None };
        Duration::try_from_secs_f64(MINUTE.as_secs_f64() * free.fraction_of(per_minute)).ok()
    }
}

/// Returns the trend over the last `period`, or `None` if the figure is not known throughout it.
fn trend_over(
    period: Duration,
    inventories: &[GpuInventory],
    now: Time,
    figure: &impl Fn(&GpuInventory) -> Option<Bytes>,
) -> Option<Trend> {
    let start = Time(now.0.checked_sub(period.as_nanos() as u64)?);
    if inventories.first()?.time > start {
        return None;
    }
    let slice = period / SLICES;
    let floor = |number: u32| {
        let times = start + slice * number..start + slice * (number + 1);
        inventories_in(inventories, &times).iter().map(figure).min().flatten()
    };
    let floors: Vec<Bytes> = (0..SLICES).map(floor).collect::<Option<_>>()?;
    let gains: Vec<Bytes> = floors.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect();
    let climbs = gains.iter().filter(|gain| !gain.is_zero()).count();
    let never_sinks = floors.is_sorted();
    if climbs < FEWEST_GAINS || gains.last()?.is_zero() || !never_sinks {
        return Some(Trend::NotRising);
    }
    // A slice holds a whole number of iterations, so its gain can be twice another's. More than
    // that is a jump.
    let usual = Bytes::median(gains.iter().copied())?;
    let steady = gains.iter().map(|&gain| if gain > usual * 5 / 2 { usual } else { gain });
    let gain = steady.sum::<Bytes>() / gains.len() as u64;
    Some(Trend::Rising { per_minute: gain.scaled(MINUTE.div_duration_f64(slice)), over: period })
}

pub fn trend(
    inventories: &[GpuInventory],
    now: Time,
    figure: impl Fn(&GpuInventory) -> Option<Bytes>,
) -> Trend {
    let mut trend = Trend::Unknown;
    for period in PERIODS.map(Duration::from_secs) {
        match trend_over(period, inventories, now, &figure) {
            Some(Trend::NotRising) => trend = Trend::NotRising,
            Some(rising) => return rising,
            None => break,
        }
    }
    trend
}
