//! Simulates pageable, pinned and managed memory, and copies.

use gpumem_core::model::{Address, Bytes, Extent, KIB};

use super::Simulator;
use super::state::{HostBuffer, HostBufferKind};
use crate::{DriverError, Handle, PAGE, Result};

const HOST_PAGE: Bytes = Bytes(4 * KIB.0);
/// The GPU's page tables for pinned memory take 8 bytes for each host page.
const PAGE_TABLE_RATIO: u64 = 512;

impl Simulator {
    pub(super) fn add_buffer(&mut self, kind: HostBufferKind, size: Bytes) -> Result<Address> {
        if size.is_zero() {
            return Err(DriverError::INVALID_VALUE);
        }
        let start = match kind {
            HostBufferKind::Pageable => {
                self.space.claim_from_top(size.round_up(HOST_PAGE), HOST_PAGE)?.start
            }
            _ => self.take_pages(size.round_up(PAGE))?,
        };
        let buffer = HostBuffer { kind, size, resident: Bytes::ZERO, page_tables: Bytes::ZERO };
        self.host.insert(start, buffer);
        Ok(start)
    }

    pub(super) fn alloc_pinned(&mut self, size: Bytes) -> Result<Address> {
        if size.is_zero() {
            return Ok(Address::NULL);
        }
        self.check_pinned_ceiling(size)?;
        let address = self.add_buffer(HostBufferKind::Pinned, size)?;
        self.page_lock(address, HostBufferKind::Pinned)?;
        Ok(address)
    }

    fn check_pinned_ceiling(&self, more: Bytes) -> Result<()> {
        let ceiling =
            self.profile.constants.pinned_ceiling.unwrap_or(self.profile.constants.host_total);
        if self.pinned + more > ceiling { Err(DriverError::OUT_OF_MEMORY) } else { Ok(()) }
    }

    /// Page-locks a buffer, which makes all of it resident at once.
    fn page_lock(&mut self, address: Address, kind: HostBufferKind) -> Result<()> {
        let free = self.free();
        let buffer = self.host.get_mut(&address).ok_or(DriverError::INVALID_VALUE)?;
        let size = buffer.size;
        self.resident += size.saturating_sub(buffer.resident);
        self.pinned += size;
        let page_tables = (size / PAGE_TABLE_RATIO).min(free).round_down(PAGE);
        *buffer = HostBuffer { kind, size, resident: size, page_tables };
        self.used += page_tables;
        self.spend_on(size, self.profile.constants.pin_rate);
        Ok(())
    }

    pub(super) fn pin(&mut self, address: Address) -> Result<()> {
        let buffer = self.host.get(&address).ok_or(DriverError::INVALID_VALUE)?;
        match buffer.kind {
            HostBufferKind::Pageable => {
                self.check_pinned_ceiling(buffer.size)?;
                self.page_lock(address, HostBufferKind::Registered)
            }
            HostBufferKind::Registered => {
                Err(DriverError::named("CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"))
            }
            HostBufferKind::Pinned | HostBufferKind::Managed => Err(DriverError::INVALID_VALUE),
        }
    }

    pub(super) fn unpin(&mut self, address: Address) -> Result<()> {
        let buffer = self.host.get_mut(&address).ok_or(DriverError::INVALID_VALUE)?;
        match buffer.kind {
            HostBufferKind::Registered => {
                buffer.kind = HostBufferKind::Pageable;
                self.pinned -= buffer.size;
                self.used -= std::mem::take(&mut buffer.page_tables);
                Ok(())
            }
            HostBufferKind::Pageable => {
                Err(DriverError::named("CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED"))
            }
            HostBufferKind::Pinned | HostBufferKind::Managed => Err(DriverError::INVALID_VALUE),
        }
    }

    pub(super) fn free_host(&mut self, address: Address) -> Result<()> {
        if address == Address::NULL {
            return Ok(());
        }
        let buffer = self.host.remove(&address).ok_or(DriverError::INVALID_VALUE)?;
        self.used -= buffer.page_tables;
        self.resident -= buffer.resident;
        if buffer.kind.is_pinned() {
            self.pinned -= buffer.size;
        }
        match buffer.kind {
            HostBufferKind::Pageable | HostBufferKind::Registered => self.space.release(address),
            HostBufferKind::Pinned | HostBufferKind::Managed => {
                self.return_pages(Extent::new(address, buffer.size.round_up(PAGE)))
            }
        }
        Ok(())
    }

    fn buffer_at(&mut self, address: Address) -> Option<&mut HostBuffer> {
        let (&start, buffer) = self.host.range_mut(..=address).next_back()?;
        (address < start + buffer.size).then_some(buffer)
    }

    pub(super) fn touch(&mut self, extent: Extent) -> Result<()> {
        let buffer = self.buffer_at(extent.start).ok_or(DriverError::INVALID_VALUE)?;
        let fresh = extent.size.saturating_sub(buffer.resident);
        buffer.resident += fresh;
        self.resident += fresh;
        self.spend_on(fresh, self.profile.constants.touch_rate);
        Ok(())
    }

    /// Fails if a copy would use a part of a reservation that has no memory mapped.
    fn check_mapped(&self, extent: Extent) -> Result<()> {
        let mapped: Bytes =
            self.mapped_in(extent).iter().map(|mapping| mapping.intersection(extent).size).sum();
        if self.reservation_at(extent.start).is_some() && mapped < extent.size {
            return Err(DriverError::INVALID_VALUE);
        }
        Ok(())
    }

    pub(super) fn copy(&mut self, to: Address, from: Address, size: Bytes) -> Result<()> {
        self.check_mapped(Extent::new(to, size))?;
        self.check_mapped(Extent::new(from, size))?;
        let constants = self.profile.constants;
        // `None` is device memory.
        let source = self.buffer_at(from).map(|buffer| buffer.kind);
        let target = self.buffer_at(to).map(|buffer| buffer.kind);
        let migrates =
            source == Some(HostBufferKind::Managed) || target == Some(HostBufferKind::Managed);
        if migrates && !self.has_migrated {
            self.has_migrated = true;
            self.used += constants.managed_device.min(self.available());
        }
        let rate = match (source, target) {
            (None, None) => constants.on_device_rate,
            (Some(host), None) if host.is_pinned() => constants.pinned_to_device_rate,
            (Some(_), None) => constants.pageable_to_device_rate,
            (None, Some(host)) if host.is_pinned() => constants.pinned_to_host_rate,
            (None, Some(_)) => constants.pageable_to_host_rate,
            (Some(_), Some(_)) => constants.on_host_rate,
        };
        if target.is_some() {
            self.touch(Extent::new(to, size))?;
        }
        // `cuMemcpy` queues behind the default stream's work.
        self.wait_for(Some(Handle::default()));
        self.spend_on(size, rate);
        Ok(())
    }
}
