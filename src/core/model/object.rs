//! The things that hold memory or addresses, and how they add up.

use std::num::NonZeroU32;
use std::ops::{Add, Sub};

use serde::Serialize;

use super::{Address, Bytes, Extent, OriginId, Symbol};

/// Objects have ids because addresses are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub NonZeroU32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Addresses of the process whose contents are not known.
    Range,
    /// Addresses set aside for a pool, for graphs or by `reserve`.
    Window,
    /// Device memory that an allocator holds.
    Segment,
    /// Device memory handed to the program.
    Block,
    Host,
    Pinned,
    /// A block inside a pinned pool's region.
    Staging,
    Managed,
    Stream,
    Graph,
    /// Device memory held by a second process.
    Other,
}

impl Kind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::Window => "window",
            Self::Segment => "segment",
            Self::Block => "block",
            Self::Host => "host memory",
            Self::Pinned => "pinned memory",
            Self::Staging => "staging block",
            Self::Managed => "managed memory",
            Self::Stream => "stream",
            Self::Graph => "graph",
            Self::Other => "other process",
        }
    }

    /// Whether the program asked for it as memory, rather than as addresses or bookkeeping.
    pub fn is_allocation(self) -> bool {
        matches!(self, Self::Block | Self::Host | Self::Pinned | Self::Staging | Self::Managed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Live,
    /// Freed by the program, but a stream has yet to get there.
    Pending,
    /// A destroyed pool that still holds its window.
    Destroyed,
    /// Held until the process ends.
    Permanent,
    Busy,
}

impl State {
    pub fn remark(self) -> &'static str {
        match self {
            Self::Live => "",
            Self::Pending => "free pending",
            Self::Destroyed => "destroyed, still held",
            Self::Permanent => "never returned",
            Self::Busy => "busy",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub id: ObjectId,
    /// The object whose addresses this lies in. Objects without one do not overlap.
    pub parent: Option<ObjectId>,
    pub kind: Kind,
    pub state: State,
    /// 0 is the default stream.
    pub stream: u16,
    pub name: Symbol,
    pub pool: Symbol,
    pub origin: OriginId,
    pub address: Address,
    pub size: Bytes,
    pub requested: Bytes,
    /// Physical memory that this object holds itself: none for a block that lies in a segment.
    pub committed: Bytes,
}

impl Object {
    /// Its id is a placeholder until a journal adds it.
    pub fn new(kind: Kind, extent: Extent) -> Self {
        Self {
            id: ObjectId(NonZeroU32::MAX),
            parent: None,
            kind,
            state: State::Live,
            stream: 0,
            name: Symbol::default(),
            pool: Symbol::default(),
            origin: OriginId::default(),
            address: extent.start,
            size: extent.size,
            requested: extent.size,
            committed: Bytes::ZERO,
        }
    }

    /// One with physical memory behind all of it.
    pub fn backed(kind: Kind, extent: Extent) -> Self {
        Self { committed: extent.size, ..Self::new(kind, extent) }
    }

    pub fn extent(&self) -> Extent {
        Extent::new(self.address, self.size)
    }

    /// Of a segment or window of PyTorch's cache, which bears the name of its private pool or else
    /// the cache's own.
    pub fn private_pool(&self) -> Option<Symbol> {
        (self.name != self.pool && self.name != Symbol::default()).then_some(self.name)
    }

    pub fn has_address(&self) -> bool {
        self.address != Address::NULL
    }

    #[inline]
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        if self.parent.is_none() && self.has_address() {
            totals.reserved = self.size;
        }
        match self.kind {
            Kind::Window | Kind::Segment => totals.committed = self.committed,
            Kind::Block => {
                totals.committed = self.committed;
                totals.requested = self.requested;
                totals.used = if self.state == State::Pending { Bytes::ZERO } else { self.size };
            }
            Kind::Host | Kind::Managed => totals.host = self.committed,
            Kind::Pinned => {
                totals.host = self.committed;
                totals.pinned = self.committed;
            }
            Kind::Range | Kind::Staging | Kind::Stream | Kind::Graph | Kind::Other => {}
        }
        totals
    }
}

/// Sums over objects. Each byte counts once in each field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub used: Bytes,
    /// Device bytes asked for, before rounding, with frees that are pending.
    pub requested: Bytes,
    pub committed: Bytes,
    pub reserved: Bytes,
    pub pinned: Bytes,
    /// Resident host memory, pinned included.
    pub host: Bytes,
}

impl Totals {
    pub fn idle(&self) -> Bytes {
        self.committed.beyond(self.used)
    }

    #[inline]
    pub fn zip(self, other: Self, combine: impl Fn(Bytes, Bytes) -> Bytes) -> Self {
        Self {
            used: combine(self.used, other.used),
            requested: combine(self.requested, other.requested),
            committed: combine(self.committed, other.committed),
            reserved: combine(self.reserved, other.reserved),
            pinned: combine(self.pinned, other.pinned),
            host: combine(self.host, other.host),
        }
    }

    #[inline]
    pub fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) {
        if let Some(old) = old {
            *self = *self - old.totals();
        }
        if let Some(new) = new {
            *self = *self + new.totals();
        }
    }
}

impl Add for Totals {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, Add::add)
    }
}

impl Sub for Totals {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, Sub::sub)
    }
}
