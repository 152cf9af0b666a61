//! The host memory that calls have made, and how much of it is resident or pinned.

use std::collections::BTreeMap;

use gpumem_core::model::{Address, Bytes, Extent};
use gpumem_driver::Call;

/// One host or managed allocation, with how much of it is resident and whether it is pinned.
#[derive(Clone, Copy, Default)]
pub struct HostResidency {
    pub size: Bytes,
    pub resident: Bytes,
    pub pinned: bool,
}

/// The host and managed allocations that driver calls have made, by address. It is used to predict
/// how much RAM a call will take, so that one that would exhaust it can be stopped.
#[derive(Default)]
pub struct HostBuffers {
    by_start: BTreeMap<Address, HostResidency>,
    pinned: Bytes,
}

impl HostBuffers {
    pub fn get(&self, start: Address) -> Option<&HostResidency> {
        self.by_start.get(&start)
    }

    pub fn is_pinned(&self, start: Address) -> bool {
        self.get(start).is_some_and(|buffer| buffer.pinned)
    }

    /// Returns the pinned bytes of all buffers together.
    pub fn pinned(&self) -> Bytes {
        self.pinned
    }

    /// Returns the buffer that contains `address`, and its start address.
    fn buffer_at(&self, address: Address) -> Option<(Address, HostResidency)> {
        let (&start, &buffer) = self.by_start.range(..=address).next_back()?;
        Extent::new(start, buffer.size).contains(address).then_some((start, buffer))
    }

    /// The host memory that a call would make resident, and how much of it would be pinned.
    pub fn demand(&self, call: Call) -> (Bytes, Bytes) {
        let fresh = |extent: Extent| {
            self.buffer_at(extent.start)
                .map_or(Bytes::ZERO, |(_, buffer)| extent.size.saturating_sub(buffer.resident))
        };
        match call {
            Call::PinnedAlloc(size) => (size, size),
            Call::Pin(extent) => (fresh(extent), extent.size),
            Call::Touch(extent) => (fresh(extent), Bytes::ZERO),
            Call::Copy { to, size, .. } => (fresh(Extent::new(to, size)), Bytes::ZERO),
            _ => (Bytes::ZERO, Bytes::ZERO),
        }
    }

    /// Replaces or removes the host buffer that starts at an address.
    fn set(&mut self, start: Address, buffer: Option<HostResidency>) {
        let pinned = |buffer: Option<HostResidency>| {
            buffer.filter(|it| it.pinned).map_or(Bytes::ZERO, |it| it.size)
        };
        self.pinned -= pinned(self.by_start.remove(&start));
        self.pinned += pinned(buffer);
        self.by_start.extend(buffer.map(|buffer| (start, buffer)));
    }

    pub fn note_success(&mut self, call: Call, result: Address) {
        match call {
            Call::HostAlloc(size) | Call::ManagedAlloc(size) => {
                self.set(result, Some(HostResidency { size, ..HostResidency::default() }));
            }
            Call::PinnedAlloc(size) => {
                self.set(result, Some(HostResidency { size, resident: size, pinned: true }));
            }
            Call::HostFree(address) | Call::PinnedFree(address) | Call::Free(address) => {
                self.set(address, None);
            }
            Call::Touch(Extent { start, size })
            | Call::Pin(Extent { start, size })
            | Call::Copy { to: start, size, .. } => {
                if let Some((start, mut buffer)) = self.buffer_at(start) {
                    buffer.resident = buffer.resident.max(size);
                    buffer.pinned |= matches!(call, Call::Pin(_));
                    self.set(start, Some(buffer));
                }
            }
            Call::Unpin(address) => {
                if let Some((start, buffer)) = self.buffer_at(address) {
                    self.set(start, Some(HostResidency { pinned: false, ..buffer }));
                }
            }
            _ => {}
        }
    }
}
