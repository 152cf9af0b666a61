//! A pickle reader for plain data, protocols 2 to 5. Nothing in a pickle is ever run: the opcodes
//! that would build an object are errors.

mod fast_path;
mod heap;
pub mod limits;
mod opcode;
mod operands;
#[cfg(test)]
mod tests;
mod unpickler;
mod value;

pub use heap::{Condensed, Condenser, PickleHeap};
pub use unpickler::Unpickler;
pub use value::{PickleValue, ValueTag};
