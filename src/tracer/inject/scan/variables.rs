//! Follows the program's variables to the arrays that they hold, the shortest paths first.

use std::collections::{HashSet, VecDeque};
use std::ops::ControlFlow::{Break, Continue};

use super::budget::ScanBudget;
use super::found::FoundObjects;
use super::request::ScanRequest;
use crate::cpython::{self, PyRef, PyType, api};
use crate::python;

const DEEPEST_PATH: u8 = 8;
/// A longer key of a dictionary is written as `...`.
const LONGEST_KEY: usize = 28;
/// A container has so many items read at a turn, so that a data set does not crowd out a model.
const ITEMS_PER_TURN: usize = 64;
/// This covers a node, its slots in the set and the queue, and the `__dict__` that Python may
/// create for it.
const BYTES_PER_NODE: usize = 256;

/// One step in the expression that reaches an array, such as `.weight` or `[0]`.
enum PathStep {
    Variable(PyRef),
    Attribute(PyRef),
    Key(PyRef),
    Index(isize),
    /// No expression selects it, as in a set or a generator.
    Inside,
}

/// An object that the program's variables lead to, with the step that reaches it from its parent.
struct PathNode {
    parent: usize,
    step: PathStep,
    object: PyRef,
    depth: u8,
    scope: usize,
}

/// A Python container that the search from the program's variables has yet to finish reading, with
/// the position at which to resume.
struct ContainerCursor {
    node: usize,
    position: isize,
}

/// The tree of paths from the program's variables to the objects that they hold.
pub struct VariablePaths {
    nodes: Vec<PathNode>,
    /// These are the indexes of the nodes that are arrays.
    arrays: Vec<usize>,
    /// These are the indexes of the nodes that are PyTorch modules.
    modules: Vec<usize>,
}

impl VariablePaths {
    fn path_of(&self, node: usize) -> String {
        let PathNode { parent, step, .. } = &self.nodes[node];
        let step = match step {
            PathStep::Variable(name) => return name.text().unwrap_or("?").into(),
            PathStep::Attribute(name) => format!(".{}", name.text().unwrap_or("?")),
            PathStep::Index(index) => format!("[{index}]"),
            PathStep::Inside => "[...]".into(),
            PathStep::Key(key) => match (key.text(), key.integer()) {
                (Some(text), _) if text.len() <= LONGEST_KEY => {
                    format!("['{}']", text.replace('\\', r"\\").replace('\'', r"\'"))
                }
                (_, Some(number)) if key.class().0 == api().PyLong_Type => format!("[{number}]"),
                _ => "[...]".into(),
            },
        };
        self.path_of(*parent) + &step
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
    node: usize,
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
        self.paths.nodes[self.node].scope
    }

    pub fn is_variable(self) -> bool {
        self.paths.nodes[self.node].depth == 0
    }
}

/// The state of a breadth-first search from the program's variables.
struct VariableSearch<'a> {
    request: &'a ScanRequest,
    found: &'a mut FoundObjects,
    budget: &'a mut ScanBudget,
    /// This many bytes of the budget are left for the later phases of the scan.
    reserve: usize,
    is_full: bool,
    /// This is the index of the scope whose variables are being offered.
    scope: usize,
    variables: VariablePaths,
    seen: HashSet<usize>,
    first_turns: VecDeque<ContainerCursor>,
    later_turns: VecDeque<ContainerCursor>,
}

impl VariableSearch<'_> {
    fn offer(&mut self, parent: Option<usize>, step: PathStep, object: PyRef) {
        let class = object.class();
        let is_array = class.extends(self.request.array);
        let depth = parent.map_or(0, |parent| self.variables.nodes[parent].depth + 1);
        let leads_on = depth < DEEPEST_PATH
            && class.can_hold_objects()
            && !self.request.skipped_types.iter().any(|&end| class.extends(end));
        let is_alias = is_array && parent.is_none();
        if !(is_array || leads_on) || (self.seen.contains(&object.id()) && !is_alias) {
            return;
        }
        self.is_full |= !self.budget.take(BYTES_PER_NODE, self.reserve);
        if self.is_full {
            return;
        }
        let node = self.variables.nodes.len();
        if is_array {
            self.variables.arrays.push(node);
        } else {
            if self.request.torch.is_some_and(|torch| class.extends(torch.module)) {
                self.variables.modules.push(node);
            }
            self.found.add_if_owner(self.request, &object);
            self.first_turns.push_back(ContainerCursor { node, position: 0 });
        }
        self.seen.insert(object.id());
        let scope = parent.map_or(self.scope, |parent| self.variables.nodes[parent].scope);
        self.variables.nodes.push(PathNode {
            parent: parent.unwrap_or(0),
            step,
            object,
            depth,
            scope,
        });
    }

    /// A scope is a dictionary, or for a running function its code, the number of calls of the same
    /// code that lie further in, each variable's place among its locals, and the address of its
    /// thread's state, or 0 for this thread.
    fn offer_scope(&mut self, scope: PyRef) {
        let call = scope.item(0).zip(scope.item(1).and_then(|it| it.integer()));
        let frame = call.and_then(|(code, skipped)| {
            let python = python::running()?;
            let thread = match scope.item(3)?.integer()? as usize {
                0 => python.own_thread(),
                // SAFETY: the scan holds the GIL.
                wanted => unsafe { cpython::thread_states() }.find(|&it| it == wanted)?,
            };
            // SAFETY: the thread is this one, or a live one that the GIL holds up.
            let frames = unsafe { python.frames_of(thread) };
            frames.filter(|frame| frame.code() == code.id()).nth(skipped as usize)
        });
        // A function of another thread may have returned since the hook saw it.
        if scope.length().is_some() && frame.is_none() {
            return;
        }
        for (name, mut value) in scope.item(2).unwrap_or_else(|| scope.clone()).entries() {
            if let Some(frame) = frame {
                // SAFETY: the hook has the index from the frame's own code. The frame keeps the
                // object alive, and the GIL is held.
                let local =
                    value.integer().and_then(|it| unsafe { PyRef::at(frame.local(it as usize)?) });
                let Some(local) = local else { continue };
                value = local;
            }
            if !name.text().is_some_and(|name| name.starts_with("__")) {
                self.offer(None, PathStep::Variable(name), value);
            }
        }
    }

    /// Offers all that the collector sees in an object. Only a deque's items have an index.
    fn offer_members(&mut self, node: usize, container: &PyRef, base: PyType) {
        let has_order = base.0 == self.request.collections[0].0;
        let mut index = 0;
        let each = |member| {
            // SAFETY: the container keeps its members alive.
            let member = unsafe { PyRef::at(member) };
            if let Some(member) = member.filter(|it| it.id() != container.class().0) {
                let step = if has_order { PathStep::Index(index) } else { PathStep::Inside };
                self.offer(Some(node), step, member);
                index += 1;
            }
            if self.can_go_on() { Continue(()) } else { Break(()) }
        };
        // SAFETY: the container is an instance of that type, and `offer` only reads.
        unsafe { base.traverse(container.id(), each) };
    }

    fn offer_attributes(&mut self, node: usize, attributes: PyRef) {
        for (name, value) in attributes.entries() {
            if !self.can_go_on() {
                return;
            }
            // PyTorch keeps a module's parts in a dictionary, but they are written as attributes.
            if name.text() == Some("_modules") {
                for (name, part) in value.entries() {
                    self.offer(Some(node), PathStep::Attribute(name), part);
                }
            } else {
                self.offer(Some(node), PathStep::Attribute(name), value);
            }
        }
    }

    fn take_turn(&mut self, ContainerCursor { node, mut position }: ContainerCursor) {
        let object = self.variables.nodes[node].object.clone();
        let length = object.length();
        if length.is_none() && !object.is_a(api().PyDict_Type) {
            let mut collections = self.request.collections.into_iter();
            if let Some(base) = collections.find(|&base| object.class().extends(base)) {
                self.offer_members(node, &object, base);
            } else if let Some(attributes) = object.instance_dict() {
                self.offer_attributes(node, attributes);
            } else {
                // This finds the values of `__slots__`, and the locals of a suspended generator.
                self.offer_members(node, &object, object.class());
            }
            return;
        }
        for _ in 0..ITEMS_PER_TURN {
            let part = if length.is_some() {
                position += 1;
                object.item(position - 1).map(|item| (PathStep::Index(position - 1), item))
            } else {
                object.next_entry(&mut position).map(|(key, value)| (PathStep::Key(key), value))
            };
            let Some((step, part)) = part else { return };
            self.offer(Some(node), step, part);
        }
        self.later_turns.push_back(ContainerCursor { node, position });
    }

    fn can_go_on(&mut self) -> bool {
        !self.is_full && self.budget.has_time_for_step()
    }
}

/// Adds the modules and optimizers that it meets to `found`, since a walk of the heap may have
/// stopped short of them.
pub fn search(
    request: &ScanRequest,
    found: &mut FoundObjects,
    budget: &mut ScanBudget,
) -> VariablePaths {
    let mut search = VariableSearch {
        request,
        found,
        reserve: budget.bytes_left() / 3 * 2,
        budget,
        is_full: false,
        scope: 0,
        variables: VariablePaths { nodes: Vec::new(), arrays: Vec::new(), modules: Vec::new() },
        seen: HashSet::new(),
        first_turns: VecDeque::new(),
        later_turns: VecDeque::new(),
    };
    for scope in request.scopes.clone().items() {
        search.offer_scope(scope);
        search.scope += 1;
    }
    while let Some(turn) = search.first_turns.pop_front().or_else(|| search.later_turns.pop_front())
        && search.can_go_on()
    {
        search.take_turn(turn);
    }
    search.variables
}
