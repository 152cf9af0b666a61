//! The graph of references that leads from the program's variables to its arrays.

use std::collections::HashMap;
use std::fmt::Write;

use super::roots::Scope;
use crate::cpython::{PyRef, api};

/// A longer key of a dictionary is written as `...`.
const LONGEST_KEY: usize = 100;

/// One step in the expression that reaches an array, such as `.weight` or `[0]`.
pub enum PathStep {
    /// A name in one of the scopes, with which every path starts.
    Variable(PyRef),
    /// A variable of a closure or of an ended call, at which the written expression starts anew.
    Local(PyRef),
    Attribute(PyRef),
    /// One of `__slots__`, or a field of a type that is written in C.
    Member(String),
    Key(PyRef),
    Index(isize),
    /// No expression selects it, as in a set or a generator.
    Inside,
    /// A key or a value of a function's cache.
    Cached,
}

/// What a programmer would say holds an object. Each variant has the index of that holder's node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Anchor {
    Variable(u32),
    /// An attribute of a class or of `self`, whose owner a `del` would not free.
    Attribute(u32),
    /// A mutable container that is an attribute.
    Container(u32),
    Cache(u32),
    Closure(u32),
    /// The exception that has the traceback, or else the traceback itself.
    Traceback(u32),
}

impl Anchor {
    pub fn node(self) -> usize {
        let (Self::Variable(node)
        | Self::Attribute(node)
        | Self::Container(node)
        | Self::Cache(node)
        | Self::Closure(node)
        | Self::Traceback(node)) = self;
        node as usize
    }
}

/// One reference to a node's object.
#[derive(Clone, Copy)]
pub struct Edge {
    /// A variable's node is its own parent.
    pub parent: u32,
    /// This is the holder whose release drops the reference, whatever else holds the parent.
    pub cut: Option<Anchor>,
}

/// An object that the program's variables lead to, with the first way to it that was found.
pub struct PathNode {
    pub edge: Edge,
    pub step: PathStep,
    pub object: PyRef,
    pub anchor: Anchor,
    /// This is the node of the variable that starts the path.
    pub root: u32,
    pub scope: u32,
    /// The path is an expression that the user's code could evaluate.
    pub is_exact: bool,
    /// The path leads through an optimizer or to a container's item. What lies there is only a part
    /// of its holder, so no attribute below is named as one.
    pub is_part: bool,
    pub depth: u8,
}

/// The paths from the program's variables to the objects that they hold.
#[derive(Default)]
pub struct VariablePaths {
    pub scopes: Vec<Scope>,
    pub nodes: Vec<PathNode>,
    /// These are the references beside each object's first, with the nodes that they lead to.
    pub other_edges: Vec<(Edge, u32)>,
    /// This gives the first node of each object, by its address.
    pub by_object: HashMap<usize, u32>,
    /// These are the indexes of the nodes that are arrays.
    pub arrays: Vec<usize>,
    /// These are the indexes of the nodes that are PyTorch modules.
    pub modules: Vec<usize>,
}

fn write_step(path: &mut String, step: &PathStep) -> std::fmt::Result {
    match step {
        PathStep::Attribute(name) => match name.text().unwrap_or("?") {
            // A `Sequential` or a `ModuleList` names its parts by their indexes.
            index if index.starts_with(|it: char| it.is_ascii_digit()) => write!(path, "[{index}]"),
            name => write!(path, ".{name}"),
        },
        PathStep::Member(name) => write!(path, ".{name}"),
        PathStep::Index(index) => write!(path, "[{index}]"),
        PathStep::Key(key) => match (key.text(), key.integer()) {
            (Some(text), _) if text.len() <= LONGEST_KEY => {
                write!(path, "['{}']", text.replace('\\', r"\\").replace('\'', r"\'"))
            }
            (_, Some(number)) if key.class().0 == api().PyLong_Type => write!(path, "[{number}]"),
            _ => path.write_str("[...]"),
        },
        _ => path.write_str("[...]"),
    }
}

impl PathStep {
    /// Returns whether Python would select the object by the step as it is written.
    pub fn is_exact(&self) -> bool {
        match self {
            Self::Key(key) => match key.text() {
                Some(text) => text.len() <= LONGEST_KEY,
                None => key.class().0 == api().PyLong_Type,
            },
            Self::Local(_) | Self::Inside | Self::Cached => false,
            _ => true,
        }
    }
}

impl VariablePaths {
    pub fn scope_of(&self, node: usize) -> &Scope {
        &self.scopes[self.nodes[node].scope as usize]
    }

    /// Writes the expression that reaches a node. What lies in a function's cache has none.
    pub fn path_of(&self, mut node: usize) -> String {
        let mut steps = Vec::new();
        let mut path = loop {
            let PathNode { edge, step, .. } = &self.nodes[node];
            match step {
                PathStep::Variable(key) => break self.scope_of(node).name_of(key),
                PathStep::Local(name) => break name.text().unwrap_or("?").into(),
                PathStep::Cached => return String::new(),
                _ => steps.push(step),
            }
            node = edge.parent as usize;
        };
        for step in steps.into_iter().rev() {
            let _ = write_step(&mut path, step);
        }
        path
    }

    fn found<'a>(&'a self, nodes: &'a [usize]) -> impl Iterator<Item = FoundPath<'a>> {
        nodes.iter().map(move |&node| FoundPath { paths: self, node })
    }

    /// Returns each array, the shortest paths first. One that several variables name directly comes
    /// once for each.
    pub fn arrays(&self) -> impl Iterator<Item = FoundPath<'_>> {
        self.found(&self.arrays)
    }

    pub fn modules(&self) -> impl Iterator<Item = FoundPath<'_>> {
        self.found(&self.modules)
    }
}

/// An object that the search has found, with the way to it.
#[derive(Clone, Copy)]
pub struct FoundPath<'a> {
    paths: &'a VariablePaths,
    pub node: usize,
}

impl<'a> FoundPath<'a> {
    pub fn object(self) -> &'a PyRef {
        &self.paths.nodes[self.node].object
    }

    /// Writes the expression that reaches the object.
    pub fn path(self) -> String {
        self.paths.path_of(self.node)
    }

    /// Returns the index of the scope whose variable the path starts with.
    pub fn scope(self) -> usize {
        self.paths.nodes[self.node].scope as usize
    }

    pub fn is_variable(self) -> bool {
        self.paths.nodes[self.node].root as usize == self.node
    }
}
