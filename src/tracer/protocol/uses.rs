//! Defines what the library reports about the blocks that kernels and copies use.

/// Only blocks larger than this are watched. It is also where PyTorch's small pool ends.
pub const SMALL_BLOCK: u64 = 1 << 20;
/// A driver allocation of exactly this size is not watched, because PyTorch's segments for small
/// tensors have it, and most launches name only those.
pub const SMALL_SEGMENT: u64 = 2 << 20;

/// What an `op::USE` record says about its addresses, or about all blocks if it has none.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u16)]
pub enum UseKind {
    /// A kernel's arguments name the addresses.
    Kernel,
    /// A copy or a memset names them.
    Copy,
    /// The addresses went into a pointer table or a descriptor, so later uses need not name them.
    Stored,
    /// A node of a CUDA graph names them, and may use whatever lies there at each launch.
    GraphNode,
    GraphLaunch,
    /// Another process or device has been given the driver allocation that holds the address.
    Shared,
    /// The physical allocation with this handle has been exported.
    Exported,
    /// A launch's arguments could not be read, so it may have used any block.
    Unreadable,
    /// A graph has captured such a launch, which may use any live block whenever it is replayed.
    UnreadableInGraph,
    /// A copy may have uploaded pointers that could not be read.
    UnreadUpload,
}

impl UseKind {
    pub fn of(number: u16) -> Option<Self> {
        use UseKind::*;
        let on_addresses = [Kernel, Copy, Stored, GraphNode, GraphLaunch, Shared, Exported];
        let on_all = [Unreadable, UnreadableInGraph, UnreadUpload];
        on_addresses.into_iter().chain(on_all).find(|&kind| kind as u16 == number)
    }
}
