//! What is worth room on the screen beside the device: addresses, host memory, a leak, a saving.

use gpumem_analysis::query::expanse::small_space;
use gpumem_analysis::query::lanes::Measure;
use gpumem_core::model::{Bound, Bytes, Cause, Finding, GIB, MemoryKind, Totals};

use super::state::App;

/// Addresses tell something once they pass twice the memory by more than this, which is about what
/// the driver reserves for itself.
const DRIVERS_ADDRESSES: Bytes = Bytes(16 * GIB.0);
/// Every program pins a little. It counts from this part of its device memory on.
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
    /// The highest totals that the pictures are scaled for. They hold still as the cursor moves,
    /// unless that would give away what is to come.
    pub fn highest(&self) -> Totals {
        let Some(track) = self.track() else { return Totals::default() };
        let is_secret = self.presentation().hides_future && track.info.covers.steps;
        let whole = track.highest_up_to(if is_secret { self.position() } else { track.end() });
        whole.zip(track.totals_at(self.position()), Ord::max)
    }

    /// What a replay has found to do better.
    pub fn saving(&self) -> Option<&str> {
        self.what_if.answer()?.saving.as_deref()
    }

    pub fn has_run_out_of(&self, bound: Bound) -> bool {
        // Where the ceiling on host memory is not known, a failure has a cause but no gauge.
        let of_cause = match self.diagnosis.first_cause(self.cursor.run()) {
            Some(Cause::PinnedHost) => Some(Bound::Pinned),
            Some(Cause::HostMemory) => Some(Bound::Host),
            _ => None,
        };
        of_cause == Some(bound)
            || self.diagnosis.shortages().iter().any(|(_, gauge)| gauge.bound == bound)
    }

    /// Where something ran out, only growth of that memory is news.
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
