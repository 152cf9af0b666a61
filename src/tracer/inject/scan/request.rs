//! The structures in which the Python hook describes a heap scan to the library.

use super::heap::Generations;
use crate::cpython::{Object, Type};

/// As `Scanner.request` in the hook's scan.py fills it in. The hook keeps every object alive. A
/// function is `None` where a framework has no such thing, and calling that gives nothing.
#[repr(C)]
pub struct Request {
    pub heap: Generations,
    /// `gc.isenabled`, `gc.disable` and `gc.enable`.
    pub collector: [Object; 3],
    /// A list of the program's variables, the outermost first.
    pub scopes: Object,
    /// A list for what `Buffers::hand_over` gives.
    pub results: Object,
    /// Nothing of interest lies behind their instances, or else the whole interpreter does.
    pub dead_ends: [Type; 6],
    /// `deque`, `set` and `frozenset`.
    pub collections: [Type; 3],
    /// The base class of the framework's arrays.
    pub array: Type,
    pub address: Object,
    pub item_size: Object,
    pub shape: Object,
    pub dtype: Object,
    /// In items, from the start of the buffer.
    pub offset: Object,
    /// Gives the parts of an array that is spread over devices.
    pub shards: Object,
    /// A tuple of names. An array whose class redefines one is left alone.
    pub unless_overridden: Object,
    /// From a tuple of getters, each applied to the last one's result, to the answer without which
    /// the array is not asked for its address.
    pub conditions: Object,
    pub torch: Option<&'static Torch>,
}

/// Part of a `Request`. The functions are the getters of `torch._C.TensorBase`.
#[repr(C)]
pub struct Torch {
    pub module: Type,
    pub optimizer: Type,
    pub is_leaf: Object,
    pub grad: Object,
    pub base: Object,
    pub grad_fn: Object,
}
