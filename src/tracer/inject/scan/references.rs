//! Reads what one Python object refers to, without running any of its code.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};

use super::paths::PathStep;
use super::request::ScanRequest;
use super::roots;
use crate::cpython::{PyRef, PyType, api};

/// PyTorch keeps a module's parts in these dictionaries, but they are written as attributes.
const PARTS: [&str; 3] = ["_modules", "_parameters", "_buffers"];
/// A function has these for its code to use, and does not own what is in them.
const NAMESPACES: [&str; 2] = ["__globals__", "__builtins__"];

/// How the search reads the instances of a class.
#[derive(Clone, Copy, PartialEq)]
pub enum ObjectKind {
    Array,
    /// The object leads to nothing of interest, or to the whole interpreter.
    Opaque,
    List,
    Tuple,
    Dictionary,
    /// A `deque`, a `set` or a `frozenset`, with that base class.
    Collection(PyType),
    Module,
    Optimizer,
    Class,
    Function,
    Method,
    Cache,
    Traceback,
    Frame,
    Other,
}

impl ObjectKind {
    pub fn of(class: PyType, request: &ScanRequest) -> Self {
        let (api, types) = (api(), &request.types);
        let owners = request.torch.iter();
        let owners =
            owners.flat_map(|it| [(it.module, Self::Module), (it.optimizer, Self::Optimizer)]);
        let bases = [
            (PyType(api.PyList_Type), Self::List),
            (PyType(api.PyTuple_Type), Self::Tuple),
            (PyType(api.PyDict_Type), Self::Dictionary),
            (PyType(api.PyType_Type), Self::Class),
            (PyType(api.PyFunction_Type), Self::Function),
            (types.module, Self::Opaque),
            (types.code, Self::Opaque),
            (types.method, Self::Method),
            (types.builtin, Self::Method),
            (types.cache, Self::Cache),
            (types.traceback, Self::Traceback),
            (types.frame, Self::Frame),
        ];
        let collections = request.collections.map(|base| (base, Self::Collection(base)));
        match owners.chain(bases).chain(collections).find(|&(base, _)| class.extends(base)) {
            _ if class.extends(request.array) => Self::Array,
            _ if !class.can_hold_objects() => Self::Opaque,
            known => known.map_or(Self::Other, |(_, kind)| kind),
        }
    }

    /// Returns whether it holds objects in a way that a programmer is apt to overlook.
    pub fn is_indirect(self) -> bool {
        use ObjectKind::*;
        matches!(self, Class | Function | Method | Cache | Traceback | Frame)
    }

    /// Returns whether it has a `clear` method.
    pub fn is_mutable_container(self, request: &ScanRequest) -> bool {
        let is_frozen = self == Self::Collection(request.collections[2]);
        matches!(self, Self::List | Self::Dictionary | Self::Collection(_)) && !is_frozen
    }
}

/// Takes each reference that is read, and says whether to go on.
pub type Visit<'a> = &'a mut dyn FnMut(PathStep, PyRef) -> ControlFlow<()>;

/// Visits all that the collector sees in an object, as an instance of `base`, except its class.
fn each_referent(object: &PyRef, base: PyType, mut visit: impl FnMut(PyRef) -> ControlFlow<()>) {
    let each = |referent| {
        // SAFETY: the object keeps its referents alive, and the GIL is held.
        let referent = unsafe { PyRef::at(referent) };
        referent.filter(|it| it.id() != object.class().0).map_or(Continue(()), &mut visit)
    };
    // SAFETY: the object is an instance of that type, and the visitors only read.
    unsafe { base.traverse(object.id(), each) };
}

fn visit_attributes(attributes: PyRef, is_module: bool, visit: Visit) -> ControlFlow<()> {
    for (name, value) in attributes.entries() {
        if is_module && name.text().is_some_and(|it| PARTS.contains(&it)) {
            value.entries().try_for_each(|(name, part)| visit(PathStep::Attribute(name), part))?;
        } else {
            visit(PathStep::Attribute(name), value)?;
        }
    }
    Continue(())
}

/// A function's `__code__` would raise an audit event, so the code is found among its referents.
fn visit_closure(function: &PyRef, cells: PyRef, request: &ScanRequest, visit: Visit) {
    let mut names = None;
    each_referent(function, function.class(), |referent| {
        if referent.class() != request.types.code {
            return Continue(());
        }
        names = referent.attribute(c"co_freevars");
        Break(())
    });
    for (name, cell) in names.into_iter().flat_map(PyRef::items).zip(cells.items()) {
        each_referent(&cell, cell.class(), |value| visit(PathStep::Local(name.clone()), value));
    }
}

/// Visits the attributes, and then what else the object has: slots, the fields of a type written in
/// C, or the locals of a suspended generator.
fn visit_object(object: &PyRef, kind: ObjectKind, request: &ScanRequest, visit: Visit) {
    let attributes = object.instance_dict();
    let mut known: HashSet<usize> = attributes.iter().map(PyRef::id).collect();
    let mut note_and_visit = |step, value: PyRef| {
        known.insert(value.id());
        visit(step, value)
    };
    if attributes.is_some_and(|it| visit_attributes(it, false, &mut note_and_visit).is_break()) {
        return;
    }
    each_referent(object, object.class(), |referent| {
        if known.contains(&referent.id())
            || !referent.class().can_hold_objects() && !referent.class().extends(request.array)
        {
            return Continue(());
        }
        let step = match (object.member_name(&referent), kind) {
            (Some(name), _) if NAMESPACES.contains(&&*name) => return Continue(()),
            (Some(name), ObjectKind::Function) if name == "__closure__" => {
                visit_closure(object, referent, request, visit);
                return Continue(());
            }
            (Some(name), _) => PathStep::Member(name),
            (None, ObjectKind::Function) if referent.length().is_some() => {
                PathStep::Member("__defaults__".into())
            }
            (None, ObjectKind::Cache) => PathStep::Cached,
            (None, _) => PathStep::Inside,
        };
        visit(step, referent)
    });
}

/// Visits an ended call's variables, and the call that made it.
fn visit_frame(object: &PyRef, request: &ScanRequest, running: &HashSet<usize>, visit: Visit) {
    let frame = request.frame_in(object);
    if frame.is_some_and(|it| running.contains(&it.address())) {
        return;
    }
    for (name, value) in frame.into_iter().flat_map(roots::locals_of) {
        let _ = visit(PathStep::Local(name), value);
    }
    each_referent(object, object.class(), |referent| {
        // A frame's dictionaries include its globals.
        let is_unnamed_local = frame.is_none() && !referent.is_a(api().PyDict_Type);
        match is_unnamed_local || referent.class() == request.types.frame {
            true => visit(PathStep::Inside, referent),
            false => Continue(()),
        }
    });
}

/// Visits all of an object's references but the items of a list, a tuple or a dictionary.
/// `running` has the addresses of the frames that are scopes of their own.
pub fn visit_references(
    object: &PyRef,
    kind: ObjectKind,
    request: &ScanRequest,
    running: &HashSet<usize>,
    visit: Visit,
) {
    use ObjectKind::*;
    match kind {
        Array | Opaque => {}
        Collection(base) => {
            // Only a deque's items have an index.
            let mut indexes =
                (0..).map(PathStep::Index).take_while(|_| base == request.collections[0]);
            each_referent(object, base, |it| visit(indexes.next().unwrap_or(PathStep::Inside), it));
        }
        List | Tuple | Dictionary | Module | Class => {
            // Python keeps the dictionary of a built-in class elsewhere, and must not be given one.
            let class = if kind == Class { PyType(object.id()) } else { object.class() };
            if let Some(attributes) = class.is_on_heap().then(|| object.instance_dict()).flatten() {
                let _ = visit_attributes(attributes, kind == Module, visit);
            }
        }
        Frame => visit_frame(object, request, running, visit),
        Optimizer | Function | Method | Cache | Traceback | Other => {
            visit_object(object, kind, request, visit)
        }
    }
}
