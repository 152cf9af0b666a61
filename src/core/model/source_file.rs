//! What a recording knows about the source files that its stacks name.

use serde::{Deserialize, Serialize};

/// A place at which Python code names a variable. Recordings store these fields in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VariableMention {
    pub line: u32,
    /// This is `VariableMention::key` of the name, so that no text of the file is stored.
    pub name: u32,
    /// The line can run again until this one, which ends the outermost loop around it.
    pub reach: u32,
    pub is_assignment: bool,
    pub is_in_function: bool,
}

impl VariableMention {
    /// Returns a name's 32-bit FNV-1a hash, which never changes between releases.
    pub fn key(name: &str) -> u32 {
        name.bytes()
            .fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    }
}

/// A source file as it was while the program ran.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordedSource {
    /// The path as the stack frames give it.
    pub path: String,
    /// This is `None` if the file changed after the program had started, so that it is not known
    /// which version ran.
    pub checksum: Option<u64>,
    /// The text is stored only if the user asks, and only with the first track that names the file.
    pub text: Option<String>,
    /// These tell when a function drops a tensor, and whether a variable can still be read. They are
    /// in the order of their lines. An installed package's file has only its assignments.
    pub variables: Vec<VariableMention>,
}

impl RecordedSource {
    /// Returns the last line after `line` that reads a variable before it is assigned again.
    pub fn last_read_after(&self, line: u32, variable: &str) -> Option<u32> {
        let key = VariableMention::key(variable);
        let later = self.variables.iter().filter(|it| it.name == key && it.line > line);
        let assigned = later.clone().find(|it| it.is_assignment).map_or(u32::MAX, |it| it.line);
        later.filter(|it| !it.is_assignment && it.line <= assigned).map(|it| it.line).max()
    }
}
