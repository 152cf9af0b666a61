//! Implements `Machine` for the simulator: what NVML and the kernel would show of the simulated
//! process.

use std::time::Duration;

use gpumem_core::model::{Bytes, Extent, ProcessEnd, Provenance, Reading, Time, TrackInfo};

use super::{InitStage, Simulator};
use crate::{AddressMapUpdate, DriverError, Handle, Machine, PAGE, PoolRules, Result};

impl Simulator {
    fn host_rss(&self) -> Bytes {
        let constants = &self.profile.constants;
        let context =
            if self.stage == InitStage::HasContext { constants.context_host } else { Bytes::ZERO };
        constants.process_host + context + self.resident
    }
}

impl Machine for Simulator {
    fn identity(&self) -> TrackInfo {
        TrackInfo {
            provenance: Provenance::Simulated,
            device_name: self.profile.name.clone(),
            device_total: Some(self.profile.constants.total),
            space: Some(self.profile.constants.space),
            unmeasured: !self.profile.total_is_measured,
            notes: vec![self.profile.provenance_note.clone()],
            ..TrackInfo::default()
        }
    }

    fn pool_rules(&self) -> PoolRules {
        self.profile.pool_rules()
    }

    fn now(&self) -> Time {
        self.now
    }

    fn sleep(&mut self, duration: Duration) {
        self.now = self.now + duration;
    }

    fn call_time(&self) -> Duration {
        self.call_time
    }

    fn maps(&mut self) -> Option<Vec<Extent>> {
        Some(self.space.maps())
    }

    fn take_changed_maps(&mut self) -> Option<Vec<AddressMapUpdate>> {
        Some(self.space.take_changes())
    }

    fn take_changed_pools(&mut self) -> Option<Vec<Handle>> {
        Some(std::mem::take(&mut self.pool_index.changed).into_iter().collect())
    }

    fn reading(&mut self) -> Reading {
        Reading {
            device_used: Some(self.used),
            address_space: Some(self.space.size),
            host_rss: Some(self.host_rss()),
            host_total: Some(self.profile.constants.host_total),
            address_limit: self.space.limit,
            pinned_limit: self.profile.constants.pinned_ceiling,
            ..Reading::default()
        }
    }

    fn host_available(&mut self) -> Option<Bytes> {
        Some(self.profile.constants.host_total.saturating_sub(self.host_rss()))
    }

    fn limit_addresses(&mut self, limit: Bytes) -> Result<()> {
        self.space.limit = Some(limit);
        Ok(())
    }

    /// The second process needs memory for its own context, and cannot reclaim idle memory from our
    /// pools.
    fn start_other(&mut self, size: Bytes) -> Result<Handle> {
        let constants = self.profile.constants;
        let held = constants.context_device + size.round_up(PAGE);
        if size.is_zero() {
            return Err(DriverError::INVALID_VALUE);
        }
        if held > self.free() {
            return Err(DriverError::OUT_OF_MEMORY);
        }
        self.used += held;
        self.spend(Duration::from_millis(constants.init_ms.saturating_add(constants.context_ms)));
        let handle = self.new_handle();
        self.others.insert(handle, held);
        Ok(handle)
    }

    fn stop_other(&mut self, other: Handle) {
        if let Some(held) = self.others.remove(&other) {
            self.used -= held;
        }
    }

    fn is_shared(&mut self) -> bool {
        !self.profile.constants.neighbour.is_zero()
    }

    fn is_exclusive(&self) -> bool {
        false
    }

    fn death(&mut self) -> Option<ProcessEnd> {
        None
    }
}
