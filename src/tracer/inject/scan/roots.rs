//! Lists the scopes from whose variables a search starts: those that the hook names, and the calls
//! that are running in any thread.

use std::collections::HashSet;

use gpumem_protocol::environment::OWN_CODE;

use super::request::ScanRequest;
use crate::cpython::{self, PyRef};
use crate::python::{self, PyFrame};

/// With this flag the code is a function's, and not a module's or a class's.
const CO_OPTIMIZED: i64 = 1;
/// Each text of a scope has this where a variable's name goes.
const PLACEHOLDER: &str = "{}";

/// How a scope holds its variables, as in the hook's `HolderScope`.
pub struct ScopeTexts {
    pub kind: String,
    name: String,
    pub held: String,
    /// This is `None` where `del` releases a variable, and empty where nothing is known to.
    pub release: Option<String>,
}

enum Variables {
    Dictionary(PyRef),
    Call(PyFrame),
}

/// A set of variables: a module's globals, a call's locals, or a store such as IPython's `Out`.
pub struct Scope {
    variables: Variables,
    /// This is empty unless the variables are a function's.
    pub function: String,
    /// The user can edit the code that has the variables.
    pub is_own: bool,
    pub texts: Option<ScopeTexts>,
}

/// Puts a variable's name, or an entry's number, into one of a scope's texts.
pub fn fill(template: &str, key: &PyRef) -> String {
    let number = key.integer().map(|it| it.to_string());
    template.replace(PLACEHOLDER, key.text().or(number.as_deref()).unwrap_or("?"))
}

fn code_of(frame: PyFrame) -> Option<PyRef> {
    // SAFETY: the scan holds the GIL, and the frame keeps its code alive.
    unsafe { PyRef::at(frame.code()) }
}

fn text_of(code: &PyRef, attribute: &std::ffi::CStr) -> String {
    code.attribute(attribute).and_then(|it| it.text().map(String::from)).unwrap_or_default()
}

/// Returns a call's variables. They are read from the frame itself, because before Python 3.13
/// `f_locals` leaves a copy there, which keeps alive what the program goes on to delete.
pub fn locals_of(frame: PyFrame) -> Vec<(PyRef, PyRef)> {
    let Some(code) = code_of(frame) else { return Vec::new() };
    let names = |kind| code.attribute(kind).into_iter().flat_map(PyRef::items);
    let mut slots: Vec<PyRef> = names(c"co_varnames").collect();
    for cell in names(c"co_cellvars") {
        if frame.has_slots_for_all_cells() || !slots.iter().any(|it| it.text() == cell.text()) {
            slots.push(cell);
        }
    }
    // SAFETY: each index is from the frame's own code. The frame keeps the object alive, and the
    // GIL is held.
    let value = |index| unsafe { PyRef::at(frame.local(index)?) };
    slots.into_iter().enumerate().filter_map(|(index, name)| Some((name, value(index)?))).collect()
}

impl Scope {
    fn new(variables: Variables) -> Self {
        Self { variables, function: String::new(), is_own: true, texts: None }
    }

    fn of_call(frame: PyFrame) -> Self {
        let function = code_of(frame).map(|it| text_of(&it, c"co_name")).unwrap_or_default();
        Self { function, ..Self::new(Variables::Call(frame)) }
    }

    /// Reads one of the request's `scopes`. A call of another thread may have returned since the
    /// hook saw it, and then has no variables.
    pub fn of_request(request: &ScanRequest, scope: PyRef) -> Self {
        let running = || {
            let (python, code) = (python::running()?, scope.item(0)?);
            let wanted = scope.item(2)?.integer()? as usize;
            // SAFETY: the scan holds the GIL, which holds up every thread that has frames.
            let frames =
                unsafe { python.frames_of(cpython::thread_states().find(|&it| it == wanted)?) };
            frames.filter(|it| it.code() == code.id()).nth(scope.item(1)?.integer()? as usize)
        };
        match request.frame_in(&scope).or_else(running) {
            Some(frame) => Self::of_call(frame),
            None => Self::new(Variables::Dictionary(scope)),
        }
    }

    /// Reads one of the request's `holders`.
    pub fn of_holder(holder: PyRef) -> Option<Self> {
        let text = |index| holder.item(index)?.text().map(String::from);
        let texts = ScopeTexts { kind: text(1)?, name: text(2)?, held: text(3)?, release: text(4) };
        Some(Self { texts: Some(texts), ..Self::new(Variables::Dictionary(holder.item(0)?)) })
    }

    pub fn variables(&self) -> Vec<(PyRef, PyRef)> {
        let is_special = |name: &str| name.starts_with("__") && !name.trim_matches('_').is_empty();
        match &self.variables {
            Variables::Call(frame) => locals_of(*frame),
            Variables::Dictionary(names) => {
                names.clone().entries().filter(|it| !it.0.text().is_some_and(is_special)).collect()
            }
        }
    }

    pub fn name_of(&self, key: &PyRef) -> String {
        fill(self.texts.as_ref().map_or(PLACEHOLDER, |it| &it.name), key)
    }

    /// Returns whether the variables are ordinary ones, and no store of a tool's.
    pub fn is_ordinary(&self) -> bool {
        self.texts.as_ref().is_none_or(|it| it.release.is_none())
    }
}

/// The functions that are running, as scopes.
#[derive(Default)]
pub struct RunningCalls {
    /// These are the user's in this thread, outermost first, since those live longest.
    pub own: Vec<Scope>,
    /// These are the user's in other threads.
    pub elsewhere: Vec<Scope>,
    /// These are the libraries' in any thread.
    pub libraries: Vec<Scope>,
    pub frames: HashSet<usize>,
    /// A backward pass, or another thread that is in no wait of the standard library's, may be
    /// changing gradients and graphs without the GIL.
    pub may_change_graphs: bool,
    pub is_in_backward: bool,
}

impl RunningCalls {
    pub fn find(request: &ScanRequest) -> Self {
        let mut calls = Self::default();
        let Some(python) = python::running() else { return calls };
        let standard_library = request.standard_library.text().unwrap_or_default();
        // SAFETY: the scan holds the GIL.
        for thread in unsafe { cpython::thread_states() } {
            let is_here = thread == python.own_thread();
            if !is_here && request.reads_threads.integer() != Some(1) {
                (calls.may_change_graphs, calls.is_in_backward) = (true, true);
                continue;
            }
            // SAFETY: the thread is this one, or a live one that the GIL holds up.
            let frames = unsafe { python.frames_of(thread) }.filter(|it| it.is_shown());
            for (depth, frame) in frames.enumerate() {
                let Some(code) = code_of(frame) else { continue };
                let file = text_of(&code, c"co_filename");
                let is_package = file.contains("-packages/");
                let is_standard = !is_package
                    && (file.starts_with(standard_library) || file.starts_with("<frozen"));
                calls.frames.insert(frame.address());
                let flags = code.attribute(c"co_flags").and_then(|it| it.integer()).unwrap_or(0);
                let scope = Scope { is_own: !is_package && !is_standard, ..Scope::of_call(frame) };
                let is_backward = file.contains("torch/autograd/")
                    && matches!(&*scope.function, "backward" | "_engine_run_backward" | "grad");
                let is_waiting = is_standard || file.starts_with(OWN_CODE);
                calls.is_in_backward |= is_backward;
                calls.may_change_graphs |= is_backward || (depth == 0 && !is_here && !is_waiting);
                match (scope.is_own, is_here) {
                    _ if flags & CO_OPTIMIZED == 0 || file.starts_with(OWN_CODE) => {}
                    (true, true) => calls.own.push(scope),
                    (true, false) => calls.elsewhere.push(scope),
                    (false, _) => calls.libraries.push(scope),
                }
            }
        }
        for scopes in [&mut calls.own, &mut calls.elsewhere, &mut calls.libraries] {
            scopes.reverse();
        }
        calls
    }
}
