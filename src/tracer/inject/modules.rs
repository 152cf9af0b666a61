//! Which `torch.nn.Module` is running, and its path in its model.
//!
//! The module is `self` in the innermost call of `Module._call_impl`, so it takes no hook, which
//! torch.compile would notice. Its path lies in dictionaries, which need the GIL. So a new module
//! goes by its class at first, and the main thread is asked to name its whole model. That runs no
//! Python code.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gpumem_protocol::record::op;

use super::cpython::{self, Type};
use super::definitions::Text;
use super::keys::{self, DEEPEST_STACK, mix};
use super::python::{self, Frame, Python};
use super::system::{self, look_up};

/// These two bound the work on a model whose modules refer to each other in circles.
const DEEPEST_MODEL: usize = 32;
const MOST_MODULES: usize = 200_000;

/// From the hook, which has checked it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Calls {
    /// The code object of `_call_impl`.
    code: usize,
    /// Where `self` lies among its locals and cells.
    self_index: usize,
    /// A Python callable for `forget_models`.
    on_death: usize,
    /// A list, for the weak references that call it.
    watched: usize,
}

struct Modules {
    calls: Calls,
    main_interpreter: unsafe extern "C" fn() -> usize,
    first_thread: unsafe extern "C" fn(usize) -> usize,
    next_thread: unsafe extern "C" fn(usize) -> usize,
    attributes_of: unsafe extern "C" fn(usize, usize) -> usize,
    item: unsafe extern "C" fn(usize, *const c_char) -> usize,
    next_item: unsafe extern "C" fn(usize, &mut isize, &mut usize, &mut usize) -> c_int,
    weak_reference: unsafe extern "C" fn(usize, usize) -> usize,
    length: unsafe extern "C" fn(usize) -> isize,
    append: unsafe extern "C" fn(usize, usize) -> c_int,
    at: unsafe extern "C" fn(usize, isize) -> usize,
    set_at: unsafe extern "C" fn(usize, isize, usize) -> c_int,
    set_slice: unsafe extern "C" fn(usize, isize, isize, usize) -> c_int,
    let_go: unsafe extern "C" fn(usize),
    clear_error: unsafe extern "C" fn(),
}

static MODULES: OnceLock<Modules> = OnceLock::new();
/// A new module reuses the address of a dead one, so each death gives every module a new key.
static DEATHS: AtomicU64 = AtomicU64::new(0);
/// How many there had been when the oldest of the weak references was made.
static WATCHED_SINCE: AtomicU64 = AtomicU64::new(0);
static HAS_ASKED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `calls` must be as its fields say, and its objects must never die.
pub unsafe fn start(calls: Calls) -> Option<()> {
    let program = std::ptr::null_mut();
    // SAFETY: the types are those of Python.h.
    let modules = unsafe {
        Modules {
            calls,
            main_interpreter: look_up(program, c"PyInterpreterState_Main")?,
            first_thread: look_up(program, c"PyInterpreterState_ThreadHead")?,
            next_thread: look_up(program, c"PyThreadState_Next")?,
            attributes_of: look_up(program, c"PyObject_GenericGetDict")?,
            item: look_up(program, c"PyDict_GetItemString")?,
            next_item: look_up(program, c"PyDict_Next")?,
            weak_reference: look_up(program, c"PyWeakref_NewRef")?,
            length: look_up(program, c"PyList_Size")?,
            append: look_up(program, c"PyList_Append")?,
            at: look_up(program, c"PyList_GetItem")?,
            set_at: look_up(program, c"PyList_SetItem")?,
            set_slice: look_up(program, c"PyList_SetSlice")?,
            let_go: look_up(program, c"Py_DecRef")?,
            clear_error: look_up(program, c"PyErr_Clear")?,
        }
    };
    MODULES.set(modules).ok()
}

pub fn forget_models() {
    DEATHS.fetch_add(1, Relaxed);
}

/// A module that cannot die while this is held.
#[derive(Clone, Copy)]
pub struct Module(usize);

impl Module {
    /// The innermost that this thread is in.
    pub fn running() -> Option<Self> {
        MODULES.get()?;
        python::running()?.own_frames().take(DEEPEST_STACK).find_map(Self::called_in)
    }

    fn called_in(frame: Frame) -> Option<Self> {
        let calls = &MODULES.get()?.calls;
        if frame.code() != calls.code {
            return None;
        }
        // SAFETY: that code has `self` there.
        unsafe { frame.local(calls.self_index) }.map(Self)
    }

    fn class(self) -> Type {
        // SAFETY: the module is alive.
        unsafe { Type::of(self.0) }
    }

    fn class_name(self) -> Text {
        // SAFETY: the module keeps its class alive.
        Text::of(unsafe { self.class().name() }.to_bytes())
    }

    fn key(self) -> u64 {
        mix(mix(self.0 as u64, DEATHS.load(Relaxed) << 48), self.class().0 as u64)
    }

    /// Known once it has its path, and not just its class's name.
    fn named_key(self) -> u64 {
        mix(self.key(), 1)
    }

    fn define(self, name: &Text) -> bool {
        name.define(op::MODULE, self.key(), DEATHS.load(Relaxed))
    }

    /// Its key, of which the supervisor knows or will soon.
    pub fn announce(self) -> u64 {
        if !keys::is_known(self.named_key()) {
            if !keys::is_known(self.key()) {
                self.define(&self.class_name());
            }
            if !HAS_ASKED.swap(true, Relaxed) {
                let asked = python::running().is_some_and(|it| it.ask_main_thread(name_running));
                HAS_ASKED.store(asked, Relaxed);
            }
        }
        self.key()
    }
}

/// One pass over a model, with the GIL held.
struct Walk<'a> {
    python: &'static Python,
    modules: &'a Modules,
    /// Tells this pass's visits from those of others.
    mark: u64,
    visited: usize,
    path: Text,
}

impl Walk<'_> {
    /// Its `_modules`, which it keeps alive, or 0.
    fn children(&self, module: Module) -> usize {
        let api = self.modules;
        // SAFETY: the GIL is held, and the module is alive.
        unsafe {
            let attributes = (api.attributes_of)(module.0, 0);
            if attributes == 0 {
                (api.clear_error)();
                return 0;
            }
            let children = (api.item)(attributes, c"_modules".as_ptr());
            (api.let_go)(attributes);
            children
        }
    }

    /// A module that has several paths keeps the first, as in `named_modules`.
    fn name(&mut self, module: Module, depth: usize) {
        let visit = mix(self.mark, module.0 as u64);
        let children = self.children(module);
        let is_spent = depth > DEEPEST_MODEL || self.visited > MOST_MODULES;
        if children == 0 || is_spent || keys::is_known(visit) {
            return;
        }
        keys::remember(visit);
        self.visited += 1;
        let is_defined = if depth == 0 {
            module.define(&module.class_name())
        } else {
            module.define(&self.path)
        };
        if is_defined {
            keys::remember(module.named_key());
        }
        if depth > 0 {
            self.modules.hold(module);
        }
        let length = self.path.len();
        let (mut position, mut name, mut child) = (0, 0, 0);
        // SAFETY: the GIL is held, and nothing here changes the dictionary or runs Python.
        while unsafe { (self.modules.next_item)(children, &mut position, &mut name, &mut child) }
            != 0
        {
            if depth > 0 {
                self.path.push(b".");
            }
            // SAFETY: the dictionary keeps its keys alive.
            unsafe { self.python.append(&mut self.path, name) };
            self.name(Module(child), depth + 1);
            self.path.truncate(length);
        }
    }
}

fn name_model(python: &'static Python, modules: &Modules, root: Module) {
    let mut walk = Walk { python, modules, mark: system::now(), visited: 0, path: Text::new() };
    walk.name(root, 0);
    // A lone module goes by its class, which is right for the next at that address too.
    if walk.visited > 1 {
        modules.hold(root);
    }
}

/// All of these need the GIL.
impl Modules {
    /// After a death every module is named and watched anew. Returns how many are still watched.
    fn drop_old_watches(&self) -> isize {
        let deaths = DEATHS.load(Relaxed);
        // SAFETY: the list is alive, and holds only weak references, whose end runs no code.
        unsafe {
            if WATCHED_SINCE.swap(deaths, Relaxed) != deaths {
                (self.set_slice)(self.calls.watched, 0, isize::MAX, 0);
            }
            (self.length)(self.calls.watched)
        }
    }

    /// Keeps it alive until `watch_held`, unless it is watched already.
    fn hold(&self, module: Module) {
        let watch_key = mix(module.key(), 2);
        if !keys::is_known(watch_key) {
            keys::remember(watch_key);
            // SAFETY: both are alive.
            unsafe { (self.append)(self.calls.watched, module.0) };
        }
    }

    /// Puts a weak reference in the place of each module from `first` on. That may set off a
    /// collection, and so let other threads run.
    fn watch_held(&self, first: isize) {
        let Calls { watched, on_death, .. } = self.calls;
        // SAFETY: only this thread changes the list, which takes over each new reference.
        unsafe {
            for index in (first..(self.length)(watched)).rev() {
                match (self.weak_reference)((self.at)(watched, index), on_death) {
                    0 => (self.set_slice)(watched, index, index + 1, 0),
                    reference => (self.set_at)(watched, index, reference),
                };
            }
            (self.clear_error)();
        }
    }
}

/// Names a model that some thread is in the middle of.
unsafe extern "C" fn name_running(_: *mut c_void) -> c_int {
    HAS_ASKED.store(false, Relaxed);
    let (Some(python), Some(modules)) = (python::running(), MODULES.get()) else { return 0 };
    // SAFETY: a pending call has the GIL, so the list of threads and their frames cannot change.
    let all_threads = || unsafe {
        let first = (modules.first_thread)((modules.main_interpreter)());
        std::iter::successors(Some(first), |&it| (it != 0).then(|| (modules.next_thread)(it)))
    };
    // Without the GIL, another thread's frames change while they are read.
    let threads: Vec<usize> = if cpython::is_free_threaded() {
        vec![python.own_thread()]
    } else {
        all_threads().collect()
    };
    for thread in threads {
        // SAFETY: the thread is null, this one, or held up by the GIL.
        let running = || unsafe { python.frames_of(thread) }.filter_map(Module::called_in);
        let is_named = |module: &Module| keys::is_known(module.named_key());
        let newcomer = running().filter(|module| !is_named(module)).last();
        if let Some((model, newcomer)) = running().last().zip(newcomer) {
            let already_watched = modules.drop_old_watches();
            name_model(python, modules, model);
            // One that is made on the fly is no part of the model that calls it.
            if !is_named(&newcomer) {
                name_model(python, modules, newcomer);
            }
            modules.watch_held(already_watched);
            break;
        }
    }
    0
}
