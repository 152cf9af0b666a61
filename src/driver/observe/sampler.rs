//! Samples the GPU inventory cheaply enough to do so ten times a second.

use std::time::Duration;

use gpumem_core::model::{GpuInventory, GpuStatus};

use super::integrated_gpu::fill_from_host_memory;
use super::{GPUS, HostMonitor, now};

/// Processes are listed when used memory changes, and otherwise this often.
const PROCESS_LIST_INTERVAL: Duration = Duration::from_secs(2);
/// How often a GPU that shares the host's memory is read. That memory changes all the time, so a
/// change cannot be the trigger.
const SHARED_MEMORY_INTERVAL: Duration = Duration::from_millis(500);

pub fn inventory_changed(before: &GpuInventory, after: &GpuInventory) -> bool {
    before.gpus != after.gpus || before.problem != after.problem
}

/// Polls NVML for the machine's GPUs and processes, and reports the inventory only when it has
/// changed.
#[derive(Default)]
pub struct InventorySampler {
    host: HostMonitor,
    last: Option<GpuInventory>,
}

impl InventorySampler {
    /// Returns the inventory, if it differs from the last one.
    pub fn sample(&mut self) -> Option<GpuInventory> {
        let is_current = |last: &GpuInventory| {
            if last.gpus.iter().any(GpuStatus::shares_host_memory) {
                return now() - last.time < SHARED_MEMORY_INTERVAL;
            }
            now() - last.time < PROCESS_LIST_INTERVAL
                && GPUS.used().eq(last.gpus.iter().map(|gpu| gpu.used))
        };
        if self.last.as_ref().is_some_and(is_current) {
            return None;
        }
        let mut inventory = GPUS.inventory(&mut self.host);
        fill_from_host_memory(&mut inventory, &mut self.host);
        let has_changed = self.last.as_ref().is_none_or(|last| inventory_changed(last, &inventory));
        // An unchanged inventory is stored too, because its time says when the next listing is due.
        self.last = Some(inventory.clone());
        has_changed.then_some(inventory)
    }
}
