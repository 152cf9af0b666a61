//! The types that describe a process's virtual address space.

use gpumem_core::model::{Bytes, Extent};

/// The size of a process's user address space on Linux, unless the program asks for more.
pub const USER_ADDRESS_SPACE: Bytes =
    Bytes(if cfg!(target_arch = "aarch64") { 1 << 48 } else { 1 << 47 });

/// One line of a process's /proc/PID/maps.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub extent: Extent,
    /// The host cannot access the range (`PROT_NONE`), so it is device memory or a bare
    /// reservation.
    pub inaccessible: bool,
    pub shared: bool,
    pub path: String,
}

/// Why a process's address map cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum MapsError {
    #[error("it belongs to another user")]
    OtherUser,
    #[error("it has ended")]
    Ended,
    #[error("{0}")]
    Unreadable(String),
    #[error("only Linux shows a process's address map")]
    NeedsLinux,
}
