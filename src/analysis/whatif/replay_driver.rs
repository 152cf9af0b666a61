//! The minimal driver that allocators run on during a replay.

use gpumem_core::model::{Address, Bytes, Extent, FastMap};
use gpumem_driver::{Call, Driver, DriverError, PAGE};

use super::workload::SegmentCall;

/// Where the replay's own segment addresses start descending. It is below any address that a real
/// driver gives segments, with room for any replay.
const TOP: Address = Address(1 << 46);
/// Where reservations start. It is far above the segments, so that the two never meet.
const FIRST_RESERVATION: Address = Address(1 << 56);

/// A minimal `Driver` for replays, which only counts free bytes and hands out addresses.
pub struct ReplayDriver<'a> {
    pub free: Bytes,
    segments: FastMap<Address, Bytes>,
    lowest: Address,
    next_reservation: Address,
    /// The recorded driver calls that the replay has yet to repeat. PyTorch breaks ties by address,
    /// so the recorded addresses are reused while the replay makes the same calls. After that
    /// addresses descend, as the real driver's mostly do.
    recorded: &'a [SegmentCall],
}

impl<'a> ReplayDriver<'a> {
    pub fn new(room: Option<Bytes>, recorded: &'a [SegmentCall]) -> Self {
        Self {
            free: room.unwrap_or(TOP - Address::NULL),
            segments: FastMap::default(),
            lowest: TOP,
            next_reservation: FIRST_RESERVATION,
            recorded,
        }
    }

    /// Takes a segment that was there before the replay.
    pub fn restore(&mut self, segment: Extent) -> Result<(), DriverError> {
        self.segments.insert(segment.start, segment.size);
        self.take(segment.size)
    }

    /// The address of a new segment.
    fn place(&mut self, size: Bytes) -> Address {
        if let [SegmentCall::Made(extent), rest @ ..] = self.recorded
            && extent.size == size
        {
            self.recorded = rest;
            return extent.start;
        }
        self.recorded = &[];
        self.lowest = self.lowest.saturating_sub(size.round_up(PAGE));
        self.lowest
    }

    fn release(&mut self, start: Address) {
        self.recorded = match self.recorded {
            [SegmentCall::Released(recorded), rest @ ..] if *recorded == start => rest,
            _ => &[],
        };
        self.free += self.segments.remove(&start).unwrap_or_default();
    }

    pub fn take(&mut self, size: Bytes) -> Result<(), DriverError> {
        if size > self.free {
            return Err(DriverError::OUT_OF_MEMORY);
        }
        self.free -= size;
        Ok(())
    }
}

impl Driver for ReplayDriver<'_> {
    fn call(&mut self, call: Call) -> Result<u64, DriverError> {
        match call {
            Call::Alloc(size) => {
                self.take(size)?;
                let start = self.place(size);
                self.segments.insert(start, size);
                return Ok(start.0);
            }
            Call::Free(start) => self.release(start),
            Call::Reserve(size) => {
                let start = self.next_reservation;
                self.next_reservation = start + size;
                return Ok(start.0);
            }
            Call::Map(extent) => self.take(extent.size)?,
            Call::Unmap(extent) => self.free += extent.size,
            _ => {}
        }
        Ok(0)
    }
}
