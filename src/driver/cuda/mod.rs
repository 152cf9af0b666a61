//! The back end for a real GPU. Calls run in a worker process, because some reservations are never
//! released, because `RLIMIT_AS` or a driver crash must not affect the screen, and so that the
//! address map holds CUDA's ranges rather than ours.

mod api;
mod choice;
mod device;
mod error;
mod link;
mod machine;
pub mod worker;

pub use choice::{Card, choose, driver_version};
pub use error::StartError;
pub use link::Interrupt;
pub use machine::RealGpu;
