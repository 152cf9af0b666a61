//! The requests in a track, apart from how they happened to be served.

use gpumem_core::model::{Address, Bytes, EventId, Extent, XlaSettings};
use gpumem_driver::allocators::PrivatePool;

/// Where a request goes.
#[derive(Clone, Copy, Default)]
pub struct Route {
    /// A position among the workload's caches.
    pub cache: u16,
    pub stream: u16,
    pub pool: PrivatePool,
}

/// A slot stands for a block while it lives, and then goes to another.
#[derive(Clone, Copy)]
pub enum Request {
    Alloc {
        slot: u32,
        size: Bytes,
        route: Route,
    },
    Free {
        slot: u32,
    },
    EmptyCache {
        cache: u16,
        pool: PrivatePool,
    },
    ShutDown {
        cache: u16,
    },
    /// The program sets PyTorch's memory fraction.
    SetLimit {
        cache: u16,
        limit: Option<Bytes>,
    },
    /// From here on, so much of the card is held outside the caches.
    Outside(Bytes),
    /// The failure in question, of a cache or else of the driver. It is tried and given back at
    /// once, since nothing shows how long it would have lived.
    Refused {
        size: Bytes,
        route: Option<Route>,
    },
    /// A script goes on whether or not this is served, and keeps what it gets.
    Attempt {
        size: Bytes,
        route: Route,
    },
    /// As `Alloc`, but the program does without it if it is refused.
    Wish {
        slot: u32,
        size: Bytes,
        route: Route,
    },
}

/// What a recorded PyTorch asked of the driver.
#[derive(Clone)]
pub enum SegmentCall {
    Made(Extent),
    Released(Address),
}

/// A segment of PyTorch's as it stood when a history began late.
#[derive(Clone)]
pub struct FirstSegment {
    pub extent: Extent,
    pub route: Route,
    /// Each block's slot and place, in order of address.
    pub blocks: Vec<(u32, Extent)>,
}

/// An allocator with its settings.
#[derive(Clone, Debug, PartialEq)]
pub enum Setup {
    Torch {
        conf: String,
        limit: Option<Bytes>,
    },
    /// With no limit, it takes its default share of the card.
    Xla {
        limit: Option<Bytes>,
        /// What it preallocates, if it then grows in place up to its limit.
        start: Option<Bytes>,
        preallocates: bool,
    },
}

impl Setup {
    pub fn limit(&self) -> Option<Bytes> {
        let (Self::Torch { limit, .. } | Self::Xla { limit, .. }) = *self;
        limit
    }

    pub fn start(&self) -> Option<Bytes> {
        if let Self::Xla { start, .. } = *self { start } else { None }
    }

    pub fn preallocates(&self) -> bool {
        matches!(self, Self::Xla { preallocates: true, .. })
    }

    pub fn is_xla(&self) -> bool {
        matches!(self, Self::Xla { .. })
    }
}

/// One of the framework allocators that shared the card.
#[derive(Clone)]
pub struct Cache {
    pub setup: Setup,
    /// Empty unless it is XLA's pool.
    pub xla: XlaSettings,
    /// What a script calls it.
    pub pool_name: Option<String>,
    /// The most that it committed up to the failure, where a replay of the run ends. `None` where
    /// no allocator's own history is known.
    pub recorded_peak: Option<Bytes>,
    /// Whether its descriptions say when the program set its limit.
    pub tells_limits: bool,
    pub peak_requested: Bytes,
    pub largest_request: Bytes,
    pub first_segments: Vec<FirstSegment>,
}

/// What the caches and all that lies outside them have to share. `None` is unknown.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Bounds {
    pub room: Option<Bytes>,
    pub card: Option<Bytes>,
}

/// How much a track shows of what its allocators did.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Detail {
    #[default]
    History,
    /// A history of requests that no framework's allocator served.
    PlainRequests,
    /// The final state of a history that was not recorded.
    FinalState,
    /// Totals, a plan or a profile.
    Sizes,
}

#[derive(Clone, Default)]
pub struct Workload {
    pub detail: Detail,
    /// The one that a question is about comes first.
    pub caches: Vec<Cache>,
    pub requests: Vec<Request>,
    /// In a history, for each `Alloc` in turn, the index of the event that made its block.
    pub births: Vec<EventId>,
    /// So many requests only restate what was alive when the history began.
    pub restated: usize,
    pub slots: usize,
    pub segment_calls: Vec<SegmentCall>,
    /// Of the addresses that the blocks had. A replay with the same one has placed each alike.
    pub checksum: u64,
    pub bounds: Bounds,
    pub beside: Option<Beside>,
    /// The room is what a limit on the whole process leaves, and not what the GPU does.
    pub has_process_limit: bool,
    /// The most that the first cache had alive in the whole run, also outside the replayed events.
    pub live_peak: Bytes,
    /// The index of the event that is replayed as `Request::Refused`.
    pub failure: Option<EventId>,
    /// The most that was held or asked for outside the caches.
    pub most_outside: Bytes,
    /// The first cache met a ceiling that is not recorded, so its limit is the most that it held.
    pub has_inferred_limit: bool,
    pub caveats: Vec<String>,
}

impl Workload {
    /// The position of the cache whose request is the failure in question.
    pub fn failed_cache(&self) -> Option<usize> {
        self.requests.iter().find_map(|request| match request {
            Request::Refused { route, .. } => route.map(|route| route.cache.into()),
            _ => None,
        })
    }
}

pub fn with_address(checksum: u64, address: Address) -> u64 {
    checksum.rotate_left(1) ^ address.0
}

/// What lay beside a traced process's allocations, by the samples.
#[derive(Clone, Copy)]
pub struct Beside {
    /// Its context, and all else that is or may be its own.
    pub overhead: Bytes,
    pub others: Bytes,
}
