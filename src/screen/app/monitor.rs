//! The state of the Processes view, which monitors all GPUs: its colours, its time span and its
//! trends.

use std::ops::Range;
use std::time::Duration;

use gpumem_analysis::query::{GpuOwners, Trend, same_gpu, trend};
use gpumem_core::model::{FastMap, GpuInventory, GpuProcess, GpuStatus, Time};

use super::AppMode;

/// The time spans that the charts can show, in seconds, from half a minute to a week.
const PERIODS: [u64; 11] = [30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 86_400, 604_800];
/// An index into `PERIODS`. Unless the user zooms, the charts grow to ten minutes and then scroll.
const MAX_AUTOMATIC_PERIOD: usize = 4;
/// How often trends are recomputed. That reads every inventory, and trends change slowly.
const TRENDS_EVERY: Duration = Duration::from_secs(1);

/// The state of the Processes view: each process's colour, the time span of the charts, and the
/// growth trend of each GPU and process.
#[derive(Default)]
pub struct MonitorState {
    pub gpu_owners: GpuOwners,
    /// The index into `PERIODS` that the user has zoomed to.
    period: Option<usize>,
    watched: Range<Time>,
    /// The trends, keyed by GPU UUID and PID. The PID is `None` for the whole GPU.
    trends: FastMap<(String, Option<u32>), Trend>,
    trends_at: Option<Time>,
}

impl MonitorState {
    /// Returns the latest time for which the state of the GPUs is known.
    pub fn now(&self) -> Time {
        self.watched.end
    }

    fn period_number(&self) -> usize {
        let watched = (self.watched.end - self.watched.start).as_secs();
        let enough = PERIODS.partition_point(|&period| period <= watched);
        self.period.unwrap_or(enough.min(MAX_AUTOMATIC_PERIOD))
    }

    /// Returns the time span of the charts. By default a recording fills them, since it will not
    /// grow.
    pub fn period(&self, mode: AppMode) -> Duration {
        if mode == AppMode::Replay && self.period.is_none() {
            return (self.watched.end - self.watched.start).max(Duration::from_secs(1));
        }
        Duration::from_secs(PERIODS[self.period_number()])
    }

    pub fn trend(&self, gpu: &GpuStatus, process: Option<&GpuProcess>) -> Trend {
        let key = (gpu.uuid.clone(), process.map(|process| process.pid));
        self.trends.get(&key).copied().unwrap_or(Trend::Unknown)
    }

    pub(super) fn zoom(&mut self, is_inwards: bool) {
        let number = self.period_number().saturating_add_signed(if is_inwards { -1 } else { 1 });
        self.period = Some(number.min(PERIODS.len() - 1));
    }

    pub(super) fn regroup(&mut self) {
        self.gpu_owners = GpuOwners::new(self.gpu_owners.grouping.next());
    }

    pub(super) fn note_time(&mut self, now: Time) {
        self.watched.end = self.watched.end.max(now);
    }

    /// Updates the colours and the trends. `at` is the cursor's time, or `None` if it follows the
    /// end.
    pub(super) fn refresh(&mut self, inventories: &[GpuInventory], at: Option<Time>) {
        self.gpu_owners.catch_up(inventories);
        let Some((first, last)) = inventories.first().zip(inventories.last()) else { return };
        self.watched.start = first.time;
        self.note_time(last.time);
        let now = at.unwrap_or(self.now());
        if self.trends_at.is_some_and(|then| then <= now && now - then < TRENDS_EVERY) {
            return;
        }
        self.trends_at = Some(now);
        self.trends.clear();
        let known = &inventories[..inventories.partition_point(|inventory| inventory.time <= now)];
        for gpu in known.last().into_iter().flat_map(|inventory| &inventory.gpus) {
            let whole = trend(known, now, |inventory| same_gpu(inventory, gpu)?.used);
            self.trends.insert((gpu.uuid.clone(), None), whole);
            for &GpuProcess { pid, .. } in gpu.processes.iter().flatten() {
                let own = trend(known, now, |inventory| {
                    let listed = same_gpu(inventory, gpu)?.processes.as_ref()?;
                    listed.iter().find(|process| process.pid == pid)?.device
                });
                self.trends.insert((gpu.uuid.clone(), Some(pid)), own);
            }
        }
    }
}
