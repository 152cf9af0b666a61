//! Source locations, and the kinds of code that they can be in.

use std::fmt;

use gpumem_core::model::{NameTable, StackFrame};

/// Whose code a stack frame is in: the user's, a library's or a framework's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeKind {
    /// The user's own program.
    User,
    /// An installed package that decides what to allocate, such as a model library.
    Library,
    /// Tensor operations, layers and Python's standard library, which allocate only what their
    /// callers ask for.
    Framework,
    /// Dispatch, decorators and generated code, which say nothing about a block.
    Plumbing,
}

pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

/// The file, line and function of a stack frame. It holds text rather than interned symbols, so
/// that frames from two processes can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLocation<'a> {
    pub file: &'a str,
    pub line: u32,
    pub function: &'a str,
}

impl<'a> SourceLocation<'a> {
    pub fn of(names: &'a NameTable, frame: &StackFrame) -> Self {
        let text = |symbol| names.text(symbol);
        Self { file: text(frame.file), line: frame.line, function: text(frame.function) }
    }

    pub fn file_name(&self) -> &'a str {
        file_name(self.file)
    }

    pub fn folder(&self) -> &'a str {
        &self.file[..self.file.len() - file_name(self.file).len()]
    }

    /// Returns `file:line`, without the folder or the function.
    pub fn brief(&self) -> String {
        format!("{}:{}", file_name(self.file), self.line)
    }

    /// Returns whether the function is a lambda or a comprehension.
    pub fn is_anonymous(&self) -> bool {
        self.function.starts_with('<') && self.function != "<module>"
    }
}

impl fmt::Display for SourceLocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 if matches!(self.file, "" | "??") => f.write_str(self.function),
            0 => write!(f, "{} {}", file_name(self.file), self.function),
            line => write!(f, "{}:{line} {}", file_name(self.file), self.function),
        }
    }
}
