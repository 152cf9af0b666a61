//! Integrated GPUs, such as GB10 (DGX Spark), which have no memory of their own and use the host's.

use gpumem_core::model::{Bytes, Census, GIB};

use super::Host;

/// The sandbox leaves the machine's memory divided by this untouched, and at least `MIN_MARGIN`.
const MARGIN_PARTS: u64 = 16;
const LEAST_MARGIN: Bytes = GIB;

const NOTE: &str = "Shared with the host: used and free are of the machine's RAM (MemAvailable).";

/// Gives each integrated GPU the machine's RAM figures, for display. They include every process's
/// host memory, so they must not be used in a `GpuAccount`.
pub fn add_host_budget(census: &mut Census, host: &mut Host) {
    for gpu in census.gpus.iter_mut().filter(|gpu| gpu.shares_host_memory()) {
        // A cgroup's limit does not apply to CUDA's memory.
        let Some(memory) = host.machine_memory() else { return };
        gpu.total = Some(memory.total);
        gpu.driver = None;
        gpu.used = Some(memory.total.beyond(memory.available));
        gpu.free = Some(memory.available);
        gpu.notes.push(NOTE.into());
    }
}

/// Returns how much may still be allocated on a machine with an integrated GPU, where running out
/// can freeze the machine. It is zero if the machine's figures cannot be read.
pub fn room_above_margin(host: &mut Host) -> Bytes {
    host.machine_memory().map_or(Bytes::ZERO, |memory| room(memory.total, memory.available))
}

fn room(total: Bytes, available: Bytes) -> Bytes {
    available.beyond((total / MARGIN_PARTS).max(LEAST_MARGIN))
}

#[cfg(test)]
mod tests;
