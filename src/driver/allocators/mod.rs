//! The frameworks' allocators, written once over `Driver`: they run on a real GPU, on the simulator
//! and in replays.

mod bfc;
mod torch;

pub use bfc::Bfc;
use gpumem_core::model::{Address, AllocatorState, Bytes, Extent, Kind};
pub use torch::{PrivatePool, TieBreak, Torch};

use crate::{Driver, Handle, Result};

pub trait Allocator {
    /// A request of 0 bytes gives a null block.
    fn allocate(&mut self, driver: &mut dyn Driver, size: Bytes, stream: Handle) -> Result<Extent>;
    /// `stream` is the last stream to use the block.
    fn free(&mut self, driver: &mut dyn Driver, address: Address, stream: Handle) -> Result<()>;
    /// Gives idle memory back, if this allocator ever does.
    fn trim(&mut self, driver: &mut dyn Driver) -> Result<()>;
    /// Gives everything back, as when the framework shuts down.
    fn shut_down(&mut self, driver: &mut dyn Driver) -> Result<()>;
    /// Whether a freed block still waits for a stream.
    fn is_waiting(&self, address: Address) -> bool;
    /// What it holds from the driver: windows, segments, or pinned regions and their indexes.
    fn holdings(&self) -> Vec<(Kind, Extent)> {
        self.holdings_touching(Extent::EVERYWHERE)
    }
    /// Those of them that overlap or adjoin `place`.
    fn holdings_touching(&self, place: Extent) -> Vec<(Kind, Extent)>;
    fn committed(&self) -> Bytes;
    fn used(&self) -> Bytes;
    /// How often it has emptied its cache to try again.
    fn retries(&self) -> u64;
    /// What it would first ask the driver for, to serve a request, if that is above `least`.
    fn growth_above(&self, least: Bytes, request: Bytes) -> Option<Bytes>;
    /// Its side of the evidence about a request.
    fn state(&self, request: Bytes) -> AllocatorState;
}

#[cfg(test)]
mod tests;
