//! Whose code a frame is, and so which frames of a stack are worth a person's attention.

mod native;
mod python;
#[cfg(test)]
mod tests;

use std::fmt;

use gpumem_core::model::{Frame, Language, Names, OriginId};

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

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

/// Snapshots do not mark a frame's language, and an unwinder may name any file for native code: an
/// object file, or the interpreter itself. It has no line for those, which a Python frame has.
pub fn is_native(names: &Names, frame: &Frame) -> bool {
    frame.language == Language::Native
        || (frame.line == 0 && !names.text(frame.file).ends_with(".py"))
        || names.text(frame.function).contains("::")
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

/// A stack's frames, innermost first.
pub fn places(names: &Names, origin: OriginId) -> impl Iterator<Item = (Code, Place<'_>)> + Clone {
    let stack = names.frames(origin).map(|it| (is_native(names, it), Place::of(names, it)));
    // Most stacks have no native frames, and most callers want only the first few.
    let mut context = None;
    stack.clone().map(move |(is_native, place)| {
        let code = if is_native {
            context.get_or_insert_with(|| native::Context::of(stack.clone())).code(place)
        } else {
            python::code(place, stack.clone().filter(|it| !it.0).map(|(_, place)| place))
        };
        (code, place)
    })
}

/// The autograd node that was running, where a stack has native frames: `AddmmBackward0`.
pub fn autograd_node(names: &Names, origin: OriginId) -> Option<&str> {
    let node = |frame: &Frame| {
        let (owner, _) = names.text(frame.function).split_once("::apply(")?;
        owner.strip_prefix("torch::autograd::")?.rsplit("::").next()
    };
    names.frames(origin).filter(|frame| is_native(names, frame)).find_map(node)
}
