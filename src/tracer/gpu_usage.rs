//! Estimates who held the GPU's memory at the instant of an OOM, from the NVML samples around it.
//!
//! A program frees memory or ends as soon as it fails, so a later sample can miss the peak. Its own
//! allocations are known exactly, and the rest changes slowly, so the rest comes from earlier
//! samples.

use std::collections::VecDeque;

use gpumem_core::model::{Bytes, Oom, Reading, USUAL_CONTEXT};

/// Three is the fewest values whose median drops an outlier.
const KEPT_VALUES: usize = 3;

/// The median of the last few samples. A sample taken during a call is off by that call's size, and
/// the median drops it.
#[derive(Default)]
struct RecentMedian(VecDeque<Bytes>);

impl RecentMedian {
    fn add(&mut self, value: Bytes) {
        if self.0.len() == KEPT_VALUES {
            self.0.pop_front();
        }
        self.0.push_back(value);
    }

    fn median(&self) -> Option<Bytes> {
        Bytes::median(self.0.iter().copied())
    }
}

/// The recent NVML figures of one GPU, split into the traced process's overhead and the memory of
/// others.
#[derive(Default)]
pub struct GpuUsage {
    /// This is all the memory in use outside this process, whoever held it.
    outside: RecentMedian,
    /// This is what the process held beyond its traced allocations, such as its context.
    overhead: RecentMedian,
    pub last: Reading,
}

impl GpuUsage {
    pub fn observe(&mut self, reading: &Reading, committed: Bytes) {
        let own = reading.process_device.unwrap_or(committed + USUAL_CONTEXT);
        if let Some(used) = reading.device_used {
            self.outside.add(used.saturating_sub(own).max(reading.others.unwrap_or_default()));
        }
        // A smaller share means that the sample came before the context or in the middle of a free.
        if reading.process_device.is_some() && own > committed + USUAL_CONTEXT / 8 {
            self.overhead.add(own - committed);
        }
        self.last = *reading;
    }

    /// Estimates what the process holds in all, given that it has a context and has committed this
    /// much.
    pub fn own(&self, committed: Bytes) -> Bytes {
        committed + self.overhead.median().unwrap_or(USUAL_CONTEXT)
    }

    /// Fills in the GPU's figures that the program itself did not report with the OOM. `after` is
    /// the NVML reading that followed it.
    pub fn complete(
        &self,
        oom: Oom,
        own: Bytes,
        total: Option<Bytes>,
        after: Option<&Reading>,
    ) -> Oom {
        let total = total.or(after.and_then(|reading| reading.device_total));
        let others = self.last.others.max(after.and_then(|reading| reading.others));
        let outside = self.outside.median().max(after.and_then(|reading| reading.others));
        let left = total.zip(outside).map(|(total, outside)| total.saturating_sub(own + outside));
        let limit = after.unwrap_or(&self.last).process_limit.filter(|_| left.is_some());
        // Like `cuMemGetInfo`, this counts as free only what a limit on the process leaves.
        let allowed = limit
            .filter(|it| own <= it.size + USUAL_CONTEXT)
            .map(|it| it.room().saturating_sub(own));
        let estimates = [left, allowed, after.and_then(|reading| reading.device_free)];
        let free = oom.device_free.or(estimates.into_iter().flatten().min());
        let rest = total.zip(free).map(|(total, free)| total.saturating_sub(free + own));
        // Before its context, nothing on the GPU can be the process's.
        let others = if own.is_zero() { rest } else { rest.min(others.or(Some(Bytes::ZERO))) };
        Oom {
            sampled: oom.device_free.is_none(),
            device_total: oom.device_total.or(total),
            device_free: free,
            own: Some(own),
            others,
            ..oom
        }
    }
}
