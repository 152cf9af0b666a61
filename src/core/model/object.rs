//! Objects, such as blocks, segments and reserved ranges, and the totals that they add up to.

use std::num::NonZeroU32;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use super::{Address, Bytes, Extent, OriginId, Symbol};

/// Identifies an allocation or other `Object` of one process on one GPU. An address cannot do that,
/// because addresses are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId(pub NonZeroU32);

/// The kind of memory or CUDA resource that an `Object` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ObjectKind {
    /// A range of the process's virtual address space whose contents are not known.
    Range,
    /// A virtual address range reserved for a pool, for graph memory or by the `reserve` command.
    #[serde(rename = "window")]
    ReservedRange,
    /// Device memory that an allocator got from the driver, and from which it cuts blocks.
    Segment,
    /// Device memory handed to the program.
    Block,
    /// Pageable host memory.
    Host,
    /// Page-locked host memory.
    Pinned,
    /// A block inside a region of a pinned host pool, through which copies are staged.
    Staging,
    /// Managed (unified) memory, as from `cuMemAllocManaged`.
    Managed,
    Stream,
    Graph,
    /// Device memory held by a second process.
    Other,
}

impl ObjectKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::ReservedRange => "reserved range",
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

    /// Returns whether the program asked for objects of this kind as memory, rather than as address
    /// space or metadata.
    pub fn is_allocation(self) -> bool {
        matches!(self, Self::Block | Self::Host | Self::Pinned | Self::Staging | Self::Managed)
    }
}

/// Whether an object is in ordinary use, or why it still holds its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ObjectState {
    Live,
    /// The program has freed it, but its stream has not reached the free yet.
    Pending,
    /// The object belongs to a destroyed pool that still holds its reserved range.
    Destroyed,
    /// The object is held until the process ends.
    Permanent,
    /// The object is a stream that is running a kernel.
    Busy,
}

impl ObjectState {
    /// Returns the note shown beside an object in this state. It is empty for a live one.
    pub fn remark(self) -> &'static str {
        match self {
            Self::Live => "",
            Self::Pending => "free pending",
            Self::Destroyed => "destroyed, still held",
            Self::Permanent => "never released",
            Self::Busy => "busy",
        }
    }
}

/// Anything that is followed from creation to release: a block, a segment, a reserved range, a host
/// buffer, a stream or a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub id: ObjectId,
    /// The object whose address range contains this one. Objects without a parent do not overlap.
    pub parent: Option<ObjectId>,
    pub kind: ObjectKind,
    pub state: ObjectState,
    /// The number of the object's stream, where 0 is the default stream.
    pub stream: u16,
    pub name: Symbol,
    pub pool: Symbol,
    /// The call and stack that created the object.
    pub origin: OriginId,
    pub address: Address,
    /// The size after the allocator's rounding.
    pub size: Bytes,
    /// The size that the program asked for.
    pub requested: Bytes,
    /// The physical memory that this object holds itself. It is zero for a block inside a segment.
    pub committed: Bytes,
}

impl Object {
    /// Creates a live object with nothing committed. Its id is a placeholder until a journal adds
    /// it.
    pub fn new(kind: ObjectKind, extent: Extent) -> Self {
        Self {
            id: ObjectId(NonZeroU32::MAX),
            parent: None,
            kind,
            state: ObjectState::Live,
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

    /// Creates an object whose whole extent is backed by physical memory.
    pub fn backed(kind: ObjectKind, extent: Extent) -> Self {
        Self { committed: extent.size, ..Self::new(kind, extent) }
    }

    pub fn extent(&self) -> Extent {
        Extent::new(self.address, self.size)
    }

    /// Returns the private pool that a PyTorch segment or reserved range belongs to, if any. Such
    /// an object is named after its private pool, or else after the cache itself.
    pub fn private_pool(&self) -> Option<Symbol> {
        (self.name != self.pool && self.name != Symbol::default()).then_some(self.name)
    }

    pub fn has_address(&self) -> bool {
        self.address != Address::NULL
    }

    /// Returns what this object contributes to its track's totals.
    #[inline]
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        if self.parent.is_none() && self.has_address() {
            totals.reserved = self.size;
        }
        match self.kind {
            ObjectKind::ReservedRange | ObjectKind::Segment => totals.committed = self.committed,
            ObjectKind::Block => {
                totals.committed = self.committed;
                totals.requested = self.requested;
                totals.used =
                    if self.state == ObjectState::Pending { Bytes::ZERO } else { self.size };
            }
            ObjectKind::Host | ObjectKind::Managed => totals.host = self.committed,
            ObjectKind::Pinned => {
                totals.host = self.committed;
                totals.pinned = self.committed;
            }
            ObjectKind::Range
            | ObjectKind::Staging
            | ObjectKind::Stream
            | ObjectKind::Graph
            | ObjectKind::Other => {}
        }
        totals
    }
}

/// Memory totals summed over a set of objects. Each byte counts once in each field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Device memory handed to the program, after rounding and without pending frees.
    pub used: Bytes,
    /// Device bytes asked for, before rounding, including blocks whose free is pending.
    pub requested: Bytes,
    /// Device memory backed by physical memory.
    pub committed: Bytes,
    /// Virtual address space set aside, whether or not memory backs it.
    pub reserved: Bytes,
    pub pinned: Bytes,
    /// Resident host memory, pinned included.
    pub host: Bytes,
}

impl Totals {
    /// Returns the device memory that is committed but not used.
    pub fn idle(&self) -> Bytes {
        self.committed.saturating_sub(self.used)
    }

    /// Combines two sets of totals field by field.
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

    /// Updates the totals for an object that was added (no `old`), changed or removed (no `new`).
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
