//! What the lab holds under a name.

use std::collections::BTreeSet;

use gpumem_core::model::{Extent, Object, Pool, Time};
use gpumem_driver::Handle;
use gpumem_driver::allocators::Allocator;

pub(super) enum Sort {
    Plain,
    /// The pool and the stream may since have been destroyed, and their names given to others.
    InPool {
        pool: String,
        stream: String,
        stream_number: u16,
    },
    Pageable,
    Pinned,
    Managed,
    Reservation {
        mappings: BTreeSet<Extent>,
    },
    Other(Handle),
}

pub(super) struct Buffer {
    pub sort: Sort,
    pub object: Object,
}

impl Buffer {
    /// The bytes that the program asked for.
    pub fn extent(&self) -> Extent {
        Extent::new(self.object.address, self.object.requested)
    }

    pub fn shares_a_page(&self) -> bool {
        matches!(self.sort, Sort::Plain) && self.object.committed.is_zero()
    }

    /// Whether it lies inside another object, so that the scene holds it apart from the roots.
    pub fn is_inner(&self) -> bool {
        self.shares_a_page() || matches!(self.sort, Sort::InPool { .. })
    }
}

pub(super) enum Engine {
    /// The driver's own, with its window.
    Cuda(Handle, Object),
    Graphs(Object),
    Framework(Box<dyn Allocator>),
}

pub(super) struct LabPool {
    pub description: Pool,
    pub engine: Engine,
    /// The description that the track has.
    pub recorded: Option<Pool>,
}

impl LabPool {
    pub fn new(description: Pool, engine: Engine) -> Self {
        Self { description, engine, recorded: None }
    }

    pub fn window(&self) -> Option<Object> {
        match self.engine {
            Engine::Cuda(_, window) | Engine::Graphs(window) => Some(window),
            Engine::Framework(_) => None,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Stream {
    pub handle: Handle,
    pub number: u16,
    /// From the kernels' lengths. Asking the driver would count as a synchronise.
    pub busy_until: Time,
}

/// What a freed block waits for.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Until(Time),
    /// A framework's allocator, which waits for this stream.
    Allocator(Handle),
}
