//! Finds which `torch.nn.Module` is running, and its path in its model.
//!
//! The module is `self` in the innermost call of `Module._call_impl`, so it takes no hook, which
//! torch.compile would notice. Its path lies in dictionaries, which need the GIL. So a new module
//! goes by its class at first, and the main thread is asked to name its whole model. That runs no
//! Python code.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gpumem_protocol::record::op;

use super::cpython::{self, PyRef, PyType, api};
use super::definitions::InlineText;
use super::keys::{self, DEEPEST_STACK, mix};
use super::python::{self, FrameReader, PyFrame};
use super::system;

/// These two bound the work on a model whose modules refer to each other in circles.
const DEEPEST_MODEL: usize = 32;
const MOST_MODULES: usize = 200_000;

/// What is needed to find the running `nn.Module` without forward hooks: the code object of
/// `Module._call_impl` and the index of its `self`. It also holds weak references that report when
/// a model is freed.
#[repr(C)]
#[derive(Clone)]
pub struct CallImplInfo {
    /// This is the address of `_call_impl`'s code object.
    code: usize,
    /// This is the index of `self` among that code's locals and cells.
    self_index: usize,
    /// This Python callable calls `forget_models`.
    on_death: PyRef,
    /// This list holds the weak references whose callback is `on_death`.
    watched: PyRef,
}

static CALLS: OnceLock<CallImplInfo> = OnceLock::new();
/// A new module reuses the address of a dead one, so each death gives every module a new key.
static FREED_MODELS: AtomicU64 = AtomicU64::new(0);
/// This is the value that `FREED_MODELS` had when the oldest of the weak references was created.
static WATCHED_SINCE: AtomicU64 = AtomicU64::new(0);
static HAS_ASKED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `calls.code` must be a code object that is never freed, and whose frames hold the module at
/// `calls.self_index`.
pub unsafe fn start(calls: CallImplInfo) -> Option<()> {
    CALLS.set(calls).ok()
}

pub fn forget_models() {
    FREED_MODELS.fetch_add(1, Relaxed);
}

/// This key is remembered once a module has its path, and not just its class's name.
fn named_key(module: u64) -> u64 {
    mix(module, 1)
}

pub fn is_named(module: u64) -> bool {
    keys::is_known(named_key(module))
}

/// The address of a `torch.nn.Module`, which a running frame or a `PyRef` keeps alive while this is
/// in use.
#[derive(Clone, Copy)]
pub struct TorchModule(usize);

impl TorchModule {
    /// Returns the innermost module that this thread is running.
    pub fn running() -> Option<Self> {
        CALLS.get()?;
        python::running()?.own_frames().take(DEEPEST_STACK).find_map(Self::called_in)
    }

    fn called_in(frame: PyFrame) -> Option<Self> {
        let calls = CALLS.get()?;
        if frame.code() != calls.code {
            return None;
        }
        // SAFETY: the frame runs `_call_impl`, and the hook has checked that `self` lies at this
        // index.
        unsafe { frame.local(calls.self_index) }.map(Self)
    }

    fn class(self) -> PyType {
        // SAFETY: a running frame or a `PyRef` keeps the module alive for as long as `self` is in
        // use.
        unsafe { PyType::of(self.0) }
    }

    fn class_name(self) -> InlineText {
        // SAFETY: the module keeps its class alive.
        InlineText::of(unsafe { self.class().name() }.to_bytes())
    }

    fn key(self) -> u64 {
        mix(mix(self.0 as u64, FREED_MODELS.load(Relaxed) << 48), self.class().0 as u64)
    }

    fn define(self, name: &InlineText) -> bool {
        name.define(op::MODULE, self.key(), FREED_MODELS.load(Relaxed))
    }

    /// Returns the module's key, and sees to it that the supervisor gets its name.
    pub fn ensure_defined(self) -> u64 {
        if !is_named(self.key()) {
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

/// One traversal of a model's tree of modules, which names each by its path while the GIL is held.
struct ModelWalk {
    python: &'static FrameReader,
    calls: &'static CallImplInfo,
    /// Tells this pass's visits from those of others.
    mark: u64,
    visited: usize,
    path: InlineText,
}

impl ModelWalk {
    /// A module that has several paths keeps the first, as in `named_modules`.
    fn name(&mut self, object: &PyRef, depth: usize) {
        let module = TorchModule(object.id());
        let visit = mix(self.mark, module.0 as u64);
        let Some(children) = object.instance_dict().and_then(|it| it.get(c"_modules")) else {
            return;
        };
        let is_spent = depth > DEEPEST_MODEL || self.visited > MOST_MODULES;
        if is_spent || keys::is_known(visit) {
            return;
        }
        keys::remember(visit);
        self.visited += 1;
        let class_name = (depth == 0).then(|| module.class_name());
        if module.define(class_name.as_ref().unwrap_or(&self.path)) {
            keys::remember(named_key(module.key()));
        }
        if depth > 0 {
            self.calls.hold(object);
        }
        let length = self.path.len();
        for (name, child) in children.entries() {
            if depth > 0 {
                self.path.push(b".");
            }
            // SAFETY: the dictionary keeps its keys alive.
            unsafe { self.python.append(&mut self.path, name.id()) };
            self.name(&child, depth + 1);
            self.path.truncate(length);
        }
    }
}

fn name_model(python: &'static FrameReader, calls: &'static CallImplInfo, root: TorchModule) {
    // SAFETY: the pending call holds the GIL, and a running frame keeps the module alive.
    let Some(root) = (unsafe { PyRef::at(root.0) }) else { return };
    let mut walk =
        ModelWalk { python, calls, mark: system::now(), visited: 0, path: InlineText::new() };
    walk.name(&root, 0);
    // A lone module goes by its class, which is right for the next at that address too.
    if walk.visited > 1 {
        calls.hold(&root);
    }
}

/// These methods change a Python list, so they need the GIL.
impl CallImplInfo {
    /// After a death every module is named and watched anew. Returns how many are still watched.
    fn drop_old_watches(&self) -> isize {
        let deaths = FREED_MODELS.load(Relaxed);
        if WATCHED_SINCE.swap(deaths, Relaxed) != deaths {
            // SAFETY: `self` keeps the list alive. It holds only weak references, and freeing those
            // runs no code.
            unsafe { (api().PyList_SetSlice)(self.watched.id(), 0, isize::MAX, 0) };
        }
        self.watched.length().unwrap_or(0)
    }

    /// Keeps the module alive until `watch_held`, unless it is watched already.
    fn hold(&self, module: &PyRef) {
        let watch_key = mix(TorchModule(module.id()).key(), 2);
        if !keys::is_known(watch_key) {
            keys::remember(watch_key);
            self.watched.append(module);
        }
    }

    /// Puts a weak reference in the place of each module from `first` on. That may set off a
    /// collection, and so let other threads run.
    fn watch_held(&self, first: isize) {
        let (api, list, on_death) = (api(), self.watched.id(), self.on_death.id());
        // SAFETY: `self` keeps the list and the callback alive. Only this thread changes the list,
        // so each index is valid, and `PyList_SetItem` takes over each new reference.
        unsafe {
            for index in (first..(api.PyList_Size)(list)).rev() {
                match (api.PyWeakref_NewRef)((api.PyList_GetItem)(list, index), on_death) {
                    0 => (api.PyList_SetSlice)(list, index, index + 1, 0),
                    reference => (api.PyList_SetItem)(list, index, reference),
                };
            }
            (api.PyErr_Clear)();
        }
    }
}

/// Names a model that some thread is in the middle of.
///
/// # Safety
/// The GIL must be held, as it is in a pending call.
pub unsafe extern "C" fn name_running(_: *mut c_void) -> c_int {
    HAS_ASKED.store(false, Relaxed);
    let (Some(python), Some(calls)) = (python::running(), CALLS.get()) else { return 0 };
    // SAFETY: the caller has the GIL, so the list of threads and their frames cannot change.
    let all_threads = || unsafe { cpython::thread_states() };
    // Without the GIL, another thread's frames change while they are read.
    let threads: Vec<usize> = if cpython::is_free_threaded() {
        vec![python.own_thread()]
    } else {
        all_threads().collect()
    };
    for thread in threads {
        // SAFETY: the thread is null, this one, or held up by the GIL.
        let running = || unsafe { python.frames_of(thread) }.filter_map(TorchModule::called_in);
        let is_named = |module: &TorchModule| is_named(module.key());
        let newcomer = running().filter(|module| !is_named(module)).last();
        if let Some((model, newcomer)) = running().last().zip(newcomer) {
            let already_watched = calls.drop_old_watches();
            name_model(python, calls, model);
            // A module that is created on the fly is no part of the model that calls it.
            if !is_named(&newcomer) {
                name_model(python, calls, newcomer);
            }
            calls.watch_held(already_watched);
            break;
        }
    }
    0
}
