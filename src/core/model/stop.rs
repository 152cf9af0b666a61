//! Where a live program waits for the debugger, and what its variables hold there. These pass from
//! the supervisor to the screen, and no recording stores them.

use serde::{Deserialize, Serialize};

use super::{Bytes, EventId, ObjectId, OriginId};

/// Why a live program has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StopReason {
    /// The program is about to make its first allocation, with this stack.
    Entry(OriginId),
    /// The program has reached the event that a command such as `step` or `next` asked for.
    Moved,
    /// The program has reached the breakpoint with this number.
    Breakpoint(u32),
}

/// The place at which a live program waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgramStop {
    pub track: usize,
    /// The position after the event that stopped it. The track can be a few events longer, since
    /// the start of a phase is sometimes evident only later.
    pub position: EventId,
    pub reason: StopReason,
    /// How many of the job's processes on this host wait. Each other one does at its next
    /// allocation or free.
    pub waiting: usize,
    pub processes: usize,
    /// This is `None` until Python has answered, or it is known that it cannot.
    pub variables: Option<VariableList>,
}

/// The names that hold device memory at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VariableList {
    /// Those of the current frame come first.
    pub variables: Vec<Variable>,
    /// The blocks that these variables hold.
    pub blocks: Vec<ObjectId>,
    /// This says what the list lacks, and why.
    pub note: Option<String>,
}

/// A Python name, with the tensors or arrays that it leads to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    /// An expression, such as `outputs.logits`.
    pub name: String,
    /// The function whose variable it is, or `<module>` for a global. It is empty if unknown.
    pub function: String,
    pub file: String,
    /// The requested size of the blocks that it keeps alive. A view counts its whole block.
    pub bytes: Bytes,
    pub tensors: usize,
    /// Only a single tensor has a shape.
    pub shape: Option<Box<[u64]>>,
    /// This is `None` if its tensors differ in type.
    pub dtype: Option<String>,
    /// The largest of its blocks, whose owner gives it its colour.
    pub block: Option<ObjectId>,
    /// Whether a variable earlier in the list holds the same block.
    pub is_shared: bool,
}
