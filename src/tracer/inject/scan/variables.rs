//! Follows the program's variables to the arrays that they hold, the shortest paths first.
//!
//! The search has three rounds, and the first to reach an object names it: ordinary variables, then
//! indirect holders such as caches and tracebacks, and then the locals of the libraries' calls.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::budget::ScanBudget;
use super::found::FoundObjects;
use super::paths::{Anchor, Edge, PathNode, PathStep, VariablePaths};
use super::references::{ObjectKind, visit_references};
use super::request::ScanRequest;
use super::roots::{RunningCalls, Scope};
use crate::cpython::{PyRef, PyType, api};

/// A path may have eight ordinary steps. One from a module to its part counts an eighth as much.
const STEP_DEPTH: u8 = 8;
const DEEPEST_PATH: u8 = 8 * STEP_DEPTH;
/// A container has so many items read at a turn, so that a data set does not crowd out a model.
const ITEMS_PER_TURN: usize = 64;
/// This covers a node, its slots in the table and the queue, its holders, and the `__dict__` that
/// Python may create for it.
const BYTES_PER_NODE: usize = 320;
const BYTES_PER_EDGE: usize = 32;
/// The locals of a test runner or a server lead to most of the heap, so their round is cut short.
const MOST_LIBRARY_NODES: usize = 5_000;

/// An object that the search has yet to finish reading, with the position at which to resume.
struct ContainerCursor {
    node: usize,
    kind: ObjectKind,
    position: isize,
}

/// The state of a breadth-first search from the program's variables.
pub struct VariableSearch<'a> {
    request: &'a ScanRequest,
    found: &'a mut FoundObjects,
    budget: &'a mut ScanBudget,
    /// This many bytes of the budget are left for the later rounds and phases of the scan.
    reserve: usize,
    is_full: bool,
    /// A library's call holds what it was passed only until it returns, so it is no second holder.
    is_in_libraries: bool,
    paths: VariablePaths,
    kinds: HashMap<PyType, ObjectKind>,
    /// These are the addresses of the objects that the search does not enter.
    ignored: HashSet<usize>,
    running_frames: HashSet<usize>,
    first_turns: VecDeque<ContainerCursor>,
    later_turns: VecDeque<ContainerCursor>,
    /// In the first round, indirect holders wait here.
    deferred: Option<VecDeque<ContainerCursor>>,
}

impl<'a> VariableSearch<'a> {
    /// The search adds the modules and optimizers that it meets to `found`, since a walk of the heap
    /// may have stopped short of them.
    pub fn new(
        request: &'a ScanRequest,
        found: &'a mut FoundObjects,
        budget: &'a mut ScanBudget,
    ) -> Self {
        let ignored = request.ignored.clone().items().chain(request.scopes.clone().items());
        Self {
            request,
            found,
            reserve: budget.bytes_left() / 3 * 2,
            budget,
            is_full: false,
            is_in_libraries: false,
            paths: VariablePaths::default(),
            kinds: HashMap::new(),
            ignored: ignored.map(|it| it.id()).collect(),
            running_frames: HashSet::new(),
            first_turns: VecDeque::new(),
            later_turns: VecDeque::new(),
            deferred: Some(VecDeque::new()),
        }
    }

    /// Returns `None` for an object that can lead to no array.
    fn kind_of(&mut self, object: &PyRef) -> Option<ObjectKind> {
        let class = object.class();
        // Each of PyTorch's modules has a dozen empty dictionaries for hooks.
        if !class.is_on_heap() && object.is_empty_dictionary() {
            return None;
        }
        let kind = *self.kinds.entry(class).or_insert_with(|| ObjectKind::of(class, self.request));
        (kind != ObjectKind::Opaque && !self.ignored.contains(&object.id())).then_some(kind)
    }

    fn has_room(&mut self, bytes: usize) -> bool {
        self.is_full |= !self.budget.take(bytes, self.reserve);
        !self.is_full
    }

    fn is_self(&self, node: &PathNode) -> bool {
        matches!(&node.step, PathStep::Variable(name) if name.text() == Some("self"))
    }

    /// Adds a reference to an object. One that was met before gets a further node only if that node
    /// is itself a holder.
    fn add(&mut self, node: PathNode, kind: ObjectKind) {
        let index = self.paths.nodes.len();
        let earlier = self.paths.by_object.get(&node.object.id()).copied();
        if let Some(earlier) = earlier {
            if self.is_in_libraries || self.is_self(&node) || !self.has_room(BYTES_PER_EDGE) {
                return;
            }
            let needs_node = node.anchor.node() == index;
            if needs_node && !self.has_room(BYTES_PER_NODE) {
                return;
            }
            self.paths.other_edges.push((node.edge, earlier));
            if !needs_node {
                return;
            }
        } else if self.has_room(BYTES_PER_NODE) {
            self.paths.by_object.insert(node.object.id(), index as u32);
        } else {
            return;
        }
        if kind == ObjectKind::Array {
            self.paths.arrays.push(index);
        } else if earlier.is_none() {
            if kind == ObjectKind::Module {
                self.paths.modules.push(index);
            }
            if matches!(kind, ObjectKind::Module | ObjectKind::Optimizer) {
                self.found.add_if_owner(self.request, &node.object);
            }
            let deferred = self.deferred.as_mut().filter(|_| kind.is_indirect());
            let turn = ContainerCursor { node: index, kind, position: 0 };
            deferred.unwrap_or(&mut self.first_turns).push_back(turn);
        }
        self.paths.nodes.push(node);
    }

    /// Returns the holder of what a step leads to, if that is not the holder of its parent.
    fn anchor_of(&self, from: &ContainerCursor, step: &PathStep, to: ObjectKind) -> Option<Anchor> {
        let (parent, index) = (&self.paths.nodes[from.node], from.node as u32);
        let is_plain = self.paths.scope_of(from.node).is_ordinary()
            && matches!(
                parent.anchor,
                Anchor::Variable(_) | Anchor::Attribute(_) | Anchor::Container(_)
            );
        let is_first = is_plain && parent.is_exact && !parent.is_part;
        let anchor = match step {
            PathStep::Cached => Anchor::Cache(index),
            PathStep::Local(_) if is_plain && from.kind == ObjectKind::Function => {
                Anchor::Closure(index)
            }
            _ if is_plain
                && (to == ObjectKind::Traceback || from.kind == ObjectKind::Traceback) =>
            {
                Anchor::Traceback(index)
            }
            PathStep::Attribute(_) if from.kind == ObjectKind::Class || self.is_self(parent) => {
                is_first.then_some(Anchor::Attribute(self.paths.nodes.len() as u32))?
            }
            PathStep::Key(_) | PathStep::Index(_) | PathStep::Inside => {
                let is_attribute = is_first && parent.root != index;
                let is_container = from.kind.is_mutable_container(self.request);
                (is_attribute && is_container).then_some(Anchor::Container(index))?
            }
            _ => return None,
        };
        Some(anchor)
    }

    fn offer(&mut self, from: &ContainerCursor, step: PathStep, object: PyRef) -> ControlFlow<()> {
        if let Some(kind) = self.kind_of(&object) {
            let parent = &self.paths.nodes[from.node];
            let depth = match (from.kind, kind) {
                (_, ObjectKind::Traceback | ObjectKind::Frame) | (ObjectKind::Cache, _) => 0,
                (ObjectKind::Module, ObjectKind::Module) => parent.depth + 1,
                _ => parent.depth + STEP_DEPTH,
            };
            if depth < DEEPEST_PATH || kind == ObjectKind::Array {
                let anchor = self.anchor_of(from, &step, kind);
                // A closure or a traceback goes only with whatever holds it.
                let cut =
                    anchor.filter(|it| !matches!(it, Anchor::Closure(_) | Anchor::Traceback(_)));
                let node = PathNode {
                    edge: Edge { parent: from.node as u32, cut },
                    anchor: anchor.unwrap_or(parent.anchor),
                    is_exact: parent.is_exact && step.is_exact(),
                    is_part: parent.is_part
                        || kind == ObjectKind::Optimizer
                        || matches!(step, PathStep::Key(_) | PathStep::Index(_)),
                    step,
                    object,
                    depth,
                    ..*parent
                };
                self.add(node, kind);
            }
        }
        if self.can_go_on() { Continue(()) } else { Break(()) }
    }

    fn offer_scopes(&mut self, scopes: impl IntoIterator<Item = Scope>) {
        let hidden = self.request.hidden.clone().entries();
        let hidden: HashSet<_> =
            hidden.map(|(name, value)| (name.text().map(String::from), value.id())).collect();
        // One statement releases all of IPython's names for an object.
        let mut in_history = HashSet::new();
        for scope in scopes {
            let (variables, is_exact) = (scope.variables(), scope.is_own);
            let is_history = scope.texts.as_ref().is_some_and(|it| it.kind == "history");
            let is_global = scope.function.is_empty() && scope.is_ordinary() && !hidden.is_empty();
            self.paths.scopes.push(scope);
            for (name, object) in variables {
                let Some(kind) = self.kind_of(&object) else { continue };
                if is_global && hidden.contains(&(name.text().map(String::from), object.id()))
                    || is_history && !in_history.insert(object.id())
                {
                    continue;
                }
                let index = self.paths.nodes.len() as u32;
                let node = PathNode {
                    edge: Edge { parent: index, cut: Some(Anchor::Variable(index)) },
                    step: PathStep::Variable(name),
                    object,
                    anchor: Anchor::Variable(index),
                    root: index,
                    scope: self.paths.scopes.len() as u32 - 1,
                    is_exact,
                    is_part: kind == ObjectKind::Optimizer,
                    depth: 0,
                };
                self.add(node, kind);
            }
            if !self.can_go_on() {
                return;
            }
        }
    }

    fn take_turn(&mut self, mut turn: ContainerCursor) {
        let (request, object) = (self.request, self.paths.nodes[turn.node].object.clone());
        if turn.position == 0 {
            let running = std::mem::take(&mut self.running_frames);
            let mut offer = |step, referent| self.offer(&turn, step, referent);
            visit_references(&object, turn.kind, request, &running, &mut offer);
            self.running_frames = running;
        }
        for _ in 0..ITEMS_PER_TURN {
            if turn.kind == ObjectKind::Dictionary {
                let Some((key, value)) = object.next_entry(&mut turn.position) else { return };
                if key.class().0 != api().PyUnicode_Type {
                    let _ = self.offer(&turn, PathStep::Inside, key.clone());
                }
                let _ = self.offer(&turn, PathStep::Key(key), value);
            } else {
                let Some(item) = object.item(turn.position) else { return };
                let _ = self.offer(&turn, PathStep::Index(turn.position), item);
                turn.position += 1;
            }
        }
        self.later_turns.push_back(turn);
    }

    fn can_go_on(&mut self) -> bool {
        !self.is_full && self.budget.has_time_for_step()
    }

    /// Searches from these scopes until so long after the scan began, and drops what is left to do.
    fn run_round(&mut self, scopes: impl IntoIterator<Item = Scope>, ends: Duration) {
        self.budget.allow_until(ends);
        self.is_full = false;
        self.offer_scopes(scopes);
        while let Some(turn) = self.first_turns.pop_front().or_else(|| self.later_turns.pop_front())
            && self.can_go_on()
        {
            self.take_turn(turn);
        }
        self.first_turns = self.deferred.take().unwrap_or_default();
        self.later_turns.clear();
    }

    fn requested_scopes(&self) -> impl Iterator<Item = Scope> + use<'a> {
        let request = self.request;
        request.scopes.clone().items().map(move |scope| Scope::of_request(request, scope))
    }

    /// Follows only the ordinary variables of the request's scopes, whose indexes it keeps.
    pub fn of_requested_scopes(mut self, ends: Duration) -> VariablePaths {
        self.run_round(self.requested_scopes(), ends);
        self.paths
    }

    /// Runs all three rounds, each until its time in `ends`.
    pub fn of_all_holders(mut self, calls: RunningCalls, ends: [Duration; 3]) -> VariablePaths {
        self.running_frames = calls.frames;
        self.run_round(self.requested_scopes().chain(calls.own), ends[0]);
        self.reserve -= self.reserve / 4;
        let holders = self.request.holders.clone().items().filter_map(Scope::of_holder);
        self.run_round(calls.elsewhere.into_iter().chain(holders), ends[1]);
        let was_exceeded = self.budget.was_exceeded;
        let rest = self.budget.bytes_left().saturating_sub(MOST_LIBRARY_NODES * BYTES_PER_NODE);
        (self.reserve, self.is_in_libraries) = (rest.max(self.reserve / 4 * 3), true);
        self.run_round(calls.libraries, ends[2]);
        self.budget.was_exceeded = was_exceeded;
        self.paths
    }
}
