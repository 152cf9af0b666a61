//! The Python hook describes a heap scan to the library in these structures.

use super::heap::Generations;
use crate::cpython::{Object, Type};

/// Says what a heap scan is to look for, and where. `HeapScanner.request` in the hook's scan.py
/// fills it in, and keeps every object alive. A getter is `None` where a framework has no such
/// thing, and calling that gives nothing.
#[repr(C)]
pub struct Request {
    pub heap: Generations,
    /// These are `gc.isenabled`, `gc.disable` and `gc.enable`.
    pub collector: [Object; 3],
    /// This is a list of the program's scopes, the outermost first.
    pub scopes: Object,
    /// `BufferTable::write_results` appends to this list.
    pub results: Object,
    /// The scan does not enter instances of these types, which lead to nothing of interest or to
    /// the whole interpreter.
    pub dead_ends: [Type; 6],
    /// These are `deque`, `set` and `frozenset`.
    pub collections: [Type; 3],
    /// This is the base class of the framework's arrays.
    pub array: Type,
    pub address: Object,
    pub item_size: Object,
    pub shape: Object,
    pub dtype: Object,
    /// This getter gives an array's offset from the start of its buffer, in items.
    pub offset: Object,
    /// This getter gives the parts of an array that is spread over GPUs.
    pub shards: Object,
    /// This is a tuple of attribute names. An array whose class overrides one is left alone.
    pub unless_overridden: Object,
    /// Each key of this dictionary is a tuple of getters, each applied to the last one's result. An
    /// array is asked for its address only if every such chain gives the key's value.
    pub conditions: Object,
    pub torch: Option<&'static Torch>,
}

/// The PyTorch classes and getters with which a heap scan follows modules, optimizers and autograd
/// graphs. The getters are those of `torch._C.TensorBase`.
#[repr(C)]
pub struct Torch {
    pub module: Type,
    pub optimizer: Type,
    pub is_leaf: Object,
    pub grad: Object,
    pub base: Object,
    pub grad_fn: Object,
}
