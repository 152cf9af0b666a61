//! Reads the GPUs that a log lists, as in a pasted nvidia-smi table. The list is from another time
//! than the OOM, so it may show the program itself.

use std::cmp::Reverse;

use gpumem_core::model::{Bytes, GpuProcess, GpuStatus, LogContext, text};
use itertools::Itertools;

/// A GPU counts as full from this share on, and as free up to `FREE_SHARE`.
const FULL_SHARE: f64 = 0.85;
const FREE_SHARE: f64 = 0.15;
/// A process with less than this share of its GPU, such as a desktop, is not worth ending.
const NOTABLE_SHARE: f64 = 0.05;
const MAX_NAMED: usize = 3;
const MAX_NAME_LENGTH: usize = 40;

/// A log's list of GPUs, with the one on which the request failed.
pub struct GpuTable<'a> {
    all: &'a [GpuStatus],
    pub index: u32,
    pub used: Bytes,
    pub total: Bytes,
    processes: &'a [GpuProcess],
}

impl<'a> GpuTable<'a> {
    /// Where the log does not name the GPU, it is taken to be the first, which is CUDA's default.
    pub fn of(log: &'a LogContext) -> Option<Self> {
        let index = log.device.unwrap_or(0);
        let gpu = log.gpus.iter().find(|gpu| gpu.index == index)?;
        let processes = gpu.processes.as_deref().unwrap_or_default();
        Some(Self { all: &log.gpus, index, used: gpu.used?, total: gpu.total?, processes })
    }

    pub fn is_full(&self) -> bool {
        self.used.fraction_of(self.total) >= FULL_SHARE
    }

    /// Returns the number of the other free GPU that has the most room.
    pub fn free_gpu(&self) -> Option<u32> {
        let room = |gpu: &GpuStatus| {
            let (used, total) = gpu.used.zip(gpu.total)?;
            let is_free = gpu.index != self.index && used.fraction_of(total) <= FREE_SHARE;
            is_free.then(|| (Reverse(total.saturating_sub(used)), gpu.index))
        };
        Some(self.all.iter().filter_map(room).min()?.1)
    }

    /// Lists the largest processes on the GPU, as in "PID 7 (python, 15.5 GiB)".
    pub fn holders(&self) -> Option<String> {
        let sized = self.processes.iter().filter_map(|process| Some((process.device?, process)));
        let notable = sized.filter(|(size, _)| size.fraction_of(self.total) >= NOTABLE_SHARE);
        let holders = notable.sorted_by_key(|&(size, _)| Reverse(size)).map(|(size, process)| {
            let name = text::excerpt(process.title().unwrap_or("unnamed"), MAX_NAME_LENGTH);
            format!("PID {} ({}, {size})", process.pid, text::clean(&name))
        });
        Some(text::list(holders, MAX_NAMED)).filter(|list| !list.is_empty())
    }

    pub fn describe(&self) -> String {
        let Self { index, used, total, .. } = self;
        let holders = self.holders().map(|list| format!(", by {list}")).unwrap_or_default();
        format!("The pasted table shows {used} of GPU {index}'s {total} in use{holders}.")
    }
}
