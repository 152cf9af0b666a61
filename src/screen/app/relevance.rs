//! Decides what deserves screen space besides device memory: virtual address space, host memory, a
//! leak or a saving.

use gpumem_analysis::diagnose::main_failure;
use gpumem_analysis::query::UnusedSpan;
use gpumem_analysis::query::lanes::LaneKind;
use gpumem_analysis::query::reservation_bar::small_space;
use gpumem_core::model::{
    Bytes, CapacityKind, EventId, Finding, GIB, MemoryKind, OomCause, Totals,
};

use super::state::App;

/// Roughly the virtual address space that the driver reserves for itself. Reservations are notable
/// once they exceed twice the memory plus this.
const DRIVER_ADDRESS_SPACE: Bytes = Bytes(16 * GIB.0);
/// Every program pins a little memory. It is notable once it exceeds the program's device memory
/// divided by this.
const NOTABLE_PINNED_DIVISOR: u64 = 4;
/// Unused memory is notable from the peak divided by this.
const NOTABLE_UNUSED_DIVISOR: u64 = 20;

fn counts_against(memory: MemoryKind, bound: CapacityKind) -> bool {
    match bound {
        CapacityKind::Pinned => memory == MemoryKind::Pinned,
        CapacityKind::Host => memory != MemoryKind::Device,
        CapacityKind::Addresses => true,
        CapacityKind::Gpu | CapacityKind::InReach | CapacityKind::Limit => {
            memory == MemoryKind::Device
        }
    }
}

impl App {
    /// Returns the peak totals that the charts are scaled for. They cover the whole track, so that
    /// scales stay fixed as the cursor moves, unless a lesson hides the future.
    pub fn peak_totals(&self) -> Totals {
        let Some(track) = self.track() else { return Totals::default() };
        let is_secret = self.hides_future() && track.info.covers.advances_by_command();
        let whole = track.highest_up_to(if is_secret { self.position() } else { track.end() });
        whole.zip(track.totals_at(self.position()), Ord::max)
    }

    /// Describes a setting that the what-if replay found to do better, if there is one.
    pub fn saving(&self) -> Option<&str> {
        self.what_if.answer()?.saving.as_deref()
    }

    pub fn has_run_out_of(&self, bound: CapacityKind) -> bool {
        // If the limit on host memory is unknown, an OOM has a cause but no gauge.
        let of_cause = match self.diagnosis.first_cause(self.cursor.track_number()) {
            Some(OomCause::PinnedHost) => Some(CapacityKind::Pinned),
            Some(OomCause::HostMemory) => Some(CapacityKind::Host),
            _ => None,
        };
        of_cause == Some(bound)
            || self.diagnosis.shortages().iter().any(|(_, gauge)| gauge.capacity == bound)
    }

    /// Returns the leak findings. After an OOM, only those about the kind of memory that ran out
    /// are included.
    pub fn leaks(&self) -> impl Iterator<Item = &Finding> {
        let shortages = self.diagnosis.shortages();
        self.diagnosis.growth().iter().filter(move |found| {
            shortages.is_empty()
                || shortages.iter().any(|(_, it)| counts_against(found.memory, it.capacity))
        })
    }

    pub fn is_growing(&self, measure: LaneKind) -> bool {
        let memory = match measure {
            LaneKind::Device => MemoryKind::Device,
            LaneKind::Pinned => MemoryKind::Pinned,
            LaneKind::Host => MemoryKind::Host,
            LaneKind::Monitor | LaneKind::Addresses | LaneKind::Unused | LaneKind::Others => {
                return false;
            }
        };
        self.leaks().any(|found| found.memory == memory)
    }

    /// Whether this quantity is worth a panel or a timeline lane for the current track.
    pub fn is_relevant(&self, measure: LaneKind) -> bool {
        let Some(moment) = self.moment() else { return false };
        let covers = moment.track.info.covers;
        let highest = self.peak_totals();
        // Where the user made each allocation, none of them is incidental.
        let is_deliberate = covers.has_user_names();

        match measure {
            LaneKind::Device | LaneKind::Monitor => true,
            LaneKind::Unused => self.unused_at_peak().is_some(),
            LaneKind::Others => !covers.blocks,
            LaneKind::Pinned => {
                let usual = highest.committed / NOTABLE_PINNED_DIVISOR;
                let least = if is_deliberate { Bytes::ZERO } else { usual };
                self.has_run_out_of(CapacityKind::Pinned)
                    || self.is_growing(measure)
                    || highest.pinned > least
            }
            LaneKind::Host => {
                self.has_run_out_of(CapacityKind::Host)
                    || self.is_growing(measure)
                    || !covers.blocks
                    || (is_deliberate && highest.host > highest.pinned)
            }
            LaneKind::Addresses => {
                let expected = (highest.committed + highest.host) * 2 + DRIVER_ADDRESS_SPACE;
                self.has_run_out_of(CapacityKind::Addresses)
                    || moment.reading().address_limit.is_some()
                    || small_space(moment.track).is_some()
                    || (is_deliberate && highest.reserved > expected)
            }
        }
    }

    /// Returns the memory that is held but not used at the OOM, or else at the peak, if it is a
    /// notable part of what is held.
    pub fn unused_at_peak(&self) -> Option<Bytes> {
        let (track, unused) = self.track().zip(self.owners.unused())?;
        let position = main_failure(track).map_or_else(|| track.peak_position(), |(id, _)| id + 1);
        Some(unused.bytes_at(position))
            .filter(|&size| size > self.peak_totals().used / NOTABLE_UNUSED_DIVISOR)
    }

    /// Returns the memory that is held but not used in the state before the event at `position`.
    pub fn unused_at(&self, position: EventId) -> Bytes {
        self.owners.unused().map(|unused| unused.bytes_at(position)).unwrap_or_default()
    }

    /// Returns the part of its life for which a block is unused, if it is unused at the cursor.
    pub fn unused_span(&self, born: EventId) -> Option<&UnusedSpan> {
        self.owners.unused()?.span_at(born, self.position())
    }
}
