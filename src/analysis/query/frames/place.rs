//! A line of code, and whose code it is.

use std::fmt;

use gpumem_core::model::{Frame, Names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// The user's own.
    Own,
    /// An installed package that decides what to allocate, such as a model's.
    Library,
    /// Tensor operations and layers, and Python's own library: they allocate what they are told.
    Framework,
    /// Dispatch, decorators and generated code, which say nothing about a block.
    Plumbing,
}

pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

/// A line of code. It holds text rather than symbols, so that two tracks can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place<'a> {
    pub file: &'a str,
    pub line: u32,
    pub function: &'a str,
}

impl<'a> Place<'a> {
    pub fn of(names: &'a Names, frame: &Frame) -> Self {
        Self {
            file: names.text(frame.file),
            line: frame.line,
            function: names.text(frame.function),
        }
    }

    pub fn folder(&self) -> &'a str {
        &self.file[..self.file.len() - file_name(self.file).len()]
    }

    /// Without its function.
    pub fn brief(&self) -> String {
        format!("{}:{}", file_name(self.file), self.line)
    }

    /// A lambda or a comprehension.
    pub fn is_anonymous(&self) -> bool {
        self.function.starts_with('<') && self.function != "<module>"
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 if matches!(self.file, "" | "??") => f.write_str(self.function),
            0 => write!(f, "{} {}", file_name(self.file), self.function),
            line => write!(f, "{}:{line} {}", file_name(self.file), self.function),
        }
    }
}
