//! The Python hook describes a heap scan to the library in these structures.

use super::heap::GcLists;
use crate::cpython::{PyRef, PyType};
use crate::python::{self, PyFrame};

/// Says what a heap scan is to look for, and where. `HeapScanner.request` in the hook's scan.py
/// fills it in, and keeps every object alive. A getter is `None` where a framework has no such
/// thing, and calling that gives nothing.
#[repr(C)]
pub struct ScanRequest {
    pub heap: GcLists,
    /// These are `gc.isenabled`, `gc.disable` and `gc.enable`.
    pub collector: [PyRef; 3],
    /// This lists the scopes of ordinary variables, the outermost first. Each is a dictionary, the
    /// frame of an ended call, or a running call: its code, the number of calls of the same code
    /// that lie further in, and the address of its thread's state.
    pub scopes: PyRef,
    /// This is a list of the hook's `HolderScope`s.
    pub holders: PyRef,
    /// The search does not enter the objects in this list.
    pub ignored: PyRef,
    /// A global that has its name and its value in this dictionary is IPython's, not the user's.
    pub hidden: PyRef,
    /// This is the folder of Python's own modules.
    pub standard_library: PyRef,
    /// This is true if the frames of other threads may be read.
    pub reads_threads: PyRef,
    /// `BufferTable::write_results` appends to this list.
    pub results: PyRef,
    pub types: PythonTypes,
    /// These are `deque`, `set` and `frozenset`.
    pub collections: [PyType; 3],
    /// This is the base class of the framework's arrays.
    pub array: PyType,
    pub address: PyRef,
    pub item_size: PyRef,
    pub shape: PyRef,
    pub dtype: PyRef,
    /// This getter gives an array's offset from the start of its buffer, in items.
    pub offset: PyRef,
    /// This getter gives the parts of an array that is spread over GPUs.
    pub shards: PyRef,
    /// This is a tuple of attribute names. An array whose class overrides one is left alone.
    pub unless_overridden: PyRef,
    /// Each key of this dictionary is a tuple of getters, each applied to the last one's result. An
    /// array is asked for its address only if every such chain gives the key's value.
    pub conditions: PyRef,
    pub torch: Option<&'static TorchClasses>,
}

impl ScanRequest {
    /// Returns the frame of a frame object, if this Python's frames can be read. It is valid until
    /// the scan ends, provided that the object is kept so long.
    pub fn frame_in(&self, object: &PyRef) -> Option<PyFrame> {
        let python = python::running().filter(|_| object.class() == self.types.frame)?;
        // SAFETY: the object was just seen to be a frame, and the scan holds the GIL.
        Some(unsafe { python.frame_in(object.id()) })
    }
}

/// The built-in types that a heap scan treats apart, as in the hook's `PYTHON_TYPES`.
#[repr(C)]
pub struct PythonTypes {
    pub module: PyType,
    pub code: PyType,
    pub method: PyType,
    pub builtin: PyType,
    /// This is the type of a function that `functools.lru_cache` has wrapped.
    pub cache: PyType,
    pub traceback: PyType,
    pub frame: PyType,
}

/// The PyTorch classes and getters with which a heap scan follows modules, optimizers and autograd
/// graphs. The getters are those of `torch._C.TensorBase`.
#[repr(C)]
pub struct TorchClasses {
    pub module: PyType,
    pub optimizer: PyType,
    pub is_leaf: PyRef,
    pub grad: PyRef,
    pub base: PyRef,
    pub grad_fn: PyRef,
}
