//! Decides what deserves screen space besides device memory: virtual address space, host memory, a
//! leak or a saving.

use gpumem_analysis::query::expanse::small_space;
use gpumem_analysis::query::lanes::Measure;
use gpumem_core::model::{Bound, Bytes, Cause, Finding, GIB, MemoryKind, Totals};

use super::state::App;

/// Roughly the virtual address space that the driver reserves for itself. Reservations are notable
/// once they exceed twice the memory plus this.
const DRIVERS_ADDRESSES: Bytes = Bytes(16 * GIB.0);
/// Every program pins a little memory. It is notable once it exceeds the program's device memory
/// divided by this.
const NOTABLE_PINNED_PART: u64 = 4;

fn fills(memory: MemoryKind, bound: Bound) -> bool {
    match bound {
        Bound::Card | Bound::InReach | Bound::Limit => memory == MemoryKind::Device,
        Bound::Pinned => memory == MemoryKind::Pinned,
        Bound::Host => memory != MemoryKind::Device,
        Bound::Addresses => true,
    }
}

impl App {
    /// Returns the peak totals that the charts are scaled for. They cover the whole track, so that
    /// scales stay fixed as the cursor moves, unless a lesson hides the future.
    pub fn highest(&self) -> Totals {
        let Some(track) = self.track() else { return Totals::default() };
        let is_secret = self.presentation().hides_future && track.info.covers.steps;
        let whole = track.highest_up_to(if is_secret { self.position() } else { track.end() });
        whole.zip(track.totals_at(self.position()), Ord::max)
    }

    /// Describes a setting that the what-if replay found to do better, if there is one.
    pub fn saving(&self) -> Option<&str> {
        self.what_if.answer()?.saving.as_deref()
    }

    pub fn has_run_out_of(&self, bound: Bound) -> bool {
        // If the limit on host memory is unknown, an OOM has a cause but no gauge.
        let of_cause = match self.diagnosis.first_cause(self.cursor.run()) {
            Some(Cause::PinnedHost) => Some(Bound::Pinned),
            Some(Cause::HostMemory) => Some(Bound::Host),
            _ => None,
        };
        of_cause == Some(bound)
            || self.diagnosis.shortages().iter().any(|(_, gauge)| gauge.bound == bound)
    }

    /// Returns the leak findings. After an OOM, only those about the kind of memory that ran out
    /// are included.
    pub fn leaks(&self) -> impl Iterator<Item = &Finding> {
        let shortages = self.diagnosis.shortages();
        self.diagnosis.growth().iter().filter(move |found| {
            shortages.is_empty() || shortages.iter().any(|(_, it)| fills(found.memory, it.bound))
        })
    }

    pub fn is_growing(&self, measure: Measure) -> bool {
        let memory = match measure {
            Measure::Device => MemoryKind::Device,
            Measure::Pinned => MemoryKind::Pinned,
            Measure::Host => MemoryKind::Host,
            Measure::Monitor | Measure::Addresses | Measure::Others => return false,
        };
        self.leaks().any(|found| found.memory == memory)
    }

    /// Whether this quantity is worth a panel or a timeline lane for the current track.
    pub fn is_story(&self, measure: Measure) -> bool {
        let Some(moment) = self.moment() else { return false };
        let covers = moment.track.info.covers;
        let highest = self.highest();

        match measure {
            Measure::Device | Measure::Monitor => true,
            Measure::Others => !covers.blocks,
            Measure::Pinned => {
                let least = if covers.steps {
                    Bytes::ZERO
                } else {
                    highest.committed / NOTABLE_PINNED_PART
                };
                self.has_run_out_of(Bound::Pinned)
                    || self.is_growing(measure)
                    || highest.pinned > least
            }
            Measure::Host => {
                self.has_run_out_of(Bound::Host)
                    || self.is_growing(measure)
                    || !covers.blocks
                    || (covers.steps && highest.host > highest.pinned)
            }
            Measure::Addresses => {
                let expected = (highest.committed + highest.host) * 2 + DRIVERS_ADDRESSES;
                self.has_run_out_of(Bound::Addresses)
                    || moment.reading().address_limit.is_some()
                    || small_space(moment.track).is_some()
                    || (covers.steps && highest.reserved > expected)
            }
        }
    }
}
