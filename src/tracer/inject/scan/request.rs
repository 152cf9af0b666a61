//! The Python hook describes a heap scan to the library in these structures.

use super::heap::GcLists;
use crate::cpython::{PyRef, PyType};

/// Says what a heap scan is to look for, and where. `HeapScanner.request` in the hook's scan.py
/// fills it in, and keeps every object alive. A getter is `None` where a framework has no such
/// thing, and calling that gives nothing.
#[repr(C)]
pub struct ScanRequest {
    pub heap: GcLists,
    /// These are `gc.isenabled`, `gc.disable` and `gc.enable`.
    pub collector: [PyRef; 3],
    /// This is a list of the program's scopes, the outermost first.
    pub scopes: PyRef,
    /// `BufferTable::write_results` appends to this list.
    pub results: PyRef,
    /// The scan does not enter instances of these types, which lead to nothing of interest or to
    /// the whole interpreter.
    pub skipped_types: [PyType; 6],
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
