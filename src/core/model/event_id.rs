//! The one address of an event.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// An event's sequence number, which never changes. As a position it means the state just before
/// that event, so the range `a..b` holds the events that lead from the state at `a` to the state at
/// `b`.
///
/// A range may span millions of events that are not in memory, so it is not an iterator:
/// `Track::events` gives those that are. Arithmetic saturates.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct EventId(pub u64);

impl EventId {
    /// A track's first event, and the position at which nothing has happened yet.
    pub const FIRST: Self = Self(0);
    /// Later than every event of every track.
    pub const NEVER: Self = Self(u64::MAX);

    /// The event that led to this position, unless it is the first.
    #[inline]
    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }
}

impl Add<u64> for EventId {
    type Output = Self;

    #[inline]
    fn add(self, events: u64) -> Self {
        Self(self.0.saturating_add(events))
    }
}

impl Sub<u64> for EventId {
    type Output = Self;

    #[inline]
    fn sub(self, events: u64) -> Self {
        Self(self.0.saturating_sub(events))
    }
}

impl Sub for EventId {
    type Output = u64;

    #[inline]
    fn sub(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}
