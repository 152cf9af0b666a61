//! Interned strings and stacks, so that events stay small.

use serde::{Deserialize, Serialize};

use super::text;

/// An object that was there before `attach` began has no known call, but a label that ends with this.
pub const BEFORE_ATTACHING: &str = "before attaching";

/// An interned string: an index into a `NameTable`. The default is the empty string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(pub u32);

/// The index of an `Origin` (an allocating call and its stack) in a `NameTable`. The default is an
/// unknown origin.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct OriginId(pub u32);

/// The index of a call stack in a `NameTable`. The default is the empty stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

/// Whether a stack frame is in Python or in native code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    Native,
}

impl Language {
    /// Guesses the language from a file name, for sources that mix both and mark neither. A Python
    /// script can have any name, so native files are the ones recognised. Unwinders give no file,
    /// or `??`, for code without symbols.
    pub fn of_file(file: &str) -> Self {
        const NATIVE: [&str; 14] = [
            "c", "cc", "cpp", "cxx", "cu", "h", "hpp", "cuh", "inl", "tcc", "S", "rs", "so", "dll",
        ];
        let name = file.rsplit(['/', '\\']).next().unwrap_or_default();
        let is_native = match name.rsplit_once('.') {
            Some((_, ending)) => NATIVE.contains(&ending) || name.contains(".so."),
            None => matches!(name, "" | "??"),
        };
        if is_native { Self::Native } else { Self::Python }
    }
}

/// One frame of a call stack: a function, a file and a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackFrame {
    pub language: Language,
    pub function: Symbol,
    pub file: Symbol,
    pub line: u32,
}

/// A call stack, stored as its innermost frame and the id of its caller's stack, so that stacks
/// share their outer frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackNode {
    pub caller: StackId,
    pub frame: StackFrame,
}

/// Where an object came from: the call that created it, and the stack that led to the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub call: Symbol,
    pub stack: StackId,
}

/// The interned strings, call stacks and allocating calls of one process on one GPU, which its
/// events refer to by index.
#[derive(Clone, Debug, Default)]
pub struct NameTable {
    symbols: Vec<Box<str>>,
    stacks: Vec<StackNode>,
    origins: Vec<Origin>,
}

impl NameTable {
    pub fn add_symbol(&mut self, symbol: &str) -> Symbol {
        self.symbols.push(text::clean(symbol).into());
        Symbol(self.symbols.len() as u32)
    }

    /// Adds a stack. A caller that is not yet defined counts as none, so that a damaged file cannot
    /// create a cycle.
    pub fn add_stack(&mut self, mut node: StackNode) {
        if self.node(node.caller).is_none() {
            node.caller = StackId::default();
        }
        self.stacks.push(node);
    }

    pub fn add_origin(&mut self, origin: Origin) {
        self.origins.push(origin);
    }

    pub fn symbols(&self) -> &[Box<str>] {
        &self.symbols
    }

    pub fn stacks(&self) -> &[StackNode] {
        &self.stacks
    }

    pub fn origins(&self) -> &[Origin] {
        &self.origins
    }

    pub fn text(&self, symbol: Symbol) -> &str {
        self.symbols.get((symbol.0 as usize).wrapping_sub(1)).map_or("", |text| text)
    }

    fn origin(&self, id: OriginId) -> Option<&Origin> {
        self.origins.get((id.0 as usize).wrapping_sub(1))
    }

    pub fn call(&self, id: OriginId) -> &str {
        self.origin(id).map_or("", |origin| self.text(origin.call))
    }

    pub fn stack(&self, id: OriginId) -> StackId {
        self.origin(id).map(|origin| origin.stack).unwrap_or_default()
    }

    /// Looks up a stack, and returns `None` for the empty stack or an unknown id.
    pub fn node(&self, id: StackId) -> Option<&StackNode> {
        self.stacks.get((id.0 as usize).wrapping_sub(1))
    }

    /// Iterates over the frames of an origin's stack, innermost first.
    pub fn frames(&self, id: OriginId) -> impl Iterator<Item = &StackFrame> + Clone {
        self.frames_of_stack(self.stack(id))
    }

    /// Iterates over the frames of a stack, innermost first.
    pub fn frames_of_stack(&self, id: StackId) -> impl Iterator<Item = &StackFrame> + Clone {
        std::iter::successors(self.node(id), |node| self.node(node.caller)).map(|node| &node.frame)
    }
}
