//! The command language. The same lines work at the prompt, in files and in lessons.

mod command;
mod complete;
mod expectation;
mod file;
mod parse;
mod scope;
mod word;

pub use command::{Command, PoolSpec, RestartOptions, ScriptLine};
pub use complete::{complete, usage};
pub use expectation::{Expectation, Figure, Operator, Quantity};
pub use file::{ScriptError, expand, lines, parse_script, statements, with_implied};
pub use parse::parse_line;
pub use scope::{NameKind, ScriptScope};
pub use word::{LimitKind, ScriptSize, parse_duration};

/// The name of the default pool and of the default stream.
pub const DEFAULT: &str = "default";

#[cfg(test)]
mod tests;
