//! Defines what the supervisor asks of the agent, which is our thread in an attached process.

/// The supervisor holds a lock on this file in its folder for as long as it lives. The kernel drops
/// the lock however it ends, and the agent then detaches by itself.
pub const SUPERVISOR_LOCK: &str = "supervisor";

/// What the agent is to do next. The hook's agent.py has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentRequest {
    Nothing,
    /// Name the blocks that the program's variables lead to.
    Scan,
    /// Scan once more, and then detach.
    Detach,
    /// Subscribe to CUPTI, since the program has now started CUDA. The library asks this itself.
    Subscribe,
    /// End at once, since the supervisor has gone. The library asks this itself.
    End,
}

/// What an `op::EXISTING` record describes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExistingKind {
    Device,
    Managed,
    Pinned,
    /// A reserved range of virtual addresses, whose mappings have records of their own.
    Reservation,
}

impl ExistingKind {
    pub fn of(number: u16) -> Option<Self> {
        [Self::Device, Self::Managed, Self::Pinned, Self::Reservation].get(number as usize).copied()
    }
}
