//! Samples the GPU inventory cheaply enough to do so ten times a second.

use std::time::Duration;

use gpumem_core::model::{Census, Gpu};

use super::shared_memory::add_host_budget;
use super::{GPUS, Host, now};

/// Processes are listed when used memory changes, and otherwise this often.
const LIST_EVERY: Duration = Duration::from_secs(2);
/// How often a GPU that shares the host's memory is read. That memory changes all the time, so a
/// change cannot be the trigger.
const HOST_EVERY: Duration = Duration::from_millis(500);

pub fn census_changed(before: &Census, after: &Census) -> bool {
    before.gpus != after.gpus || before.problem != after.problem
}

/// Polls NVML for the machine's GPUs and processes, and reports the inventory only when it has
/// changed.
#[derive(Default)]
pub struct Sampler {
    host: Host,
    last: Option<Census>,
}

impl Sampler {
    /// Returns the inventory, if it differs from the last one.
    pub fn sample(&mut self) -> Option<Census> {
        let is_current = |last: &Census| {
            if last.gpus.iter().any(Gpu::shares_host_memory) {
                return now() - last.time < HOST_EVERY;
            }
            now() - last.time < LIST_EVERY && GPUS.used().eq(last.gpus.iter().map(|gpu| gpu.used))
        };
        if self.last.as_ref().is_some_and(is_current) {
            return None;
        }
        let mut census = GPUS.census(&mut self.host);
        add_host_budget(&mut census, &mut self.host);
        let has_changed = self.last.as_ref().is_none_or(|last| census_changed(last, &census));
        // An unchanged inventory is stored too, because its time says when the next listing is due.
        self.last = Some(census.clone());
        has_changed.then_some(census)
    }
}
