//! A pickle reader for plain data, protocols 2 to 5. Nothing in a pickle is ever run: the opcodes
//! that would build an object are errors.

mod feed;
mod heap;
pub mod limits;
mod machine;
mod opcode;
mod operands;
mod plain;
#[cfg(test)]
mod tests;
mod value;

pub use heap::{Condenser, Heap};
pub use machine::Machine;
pub use value::{Sort, Value};
