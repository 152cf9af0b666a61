//! Wraps CPython's C API. `PyRef` and `PyType` are for code that holds the GIL.
//!
//! Python hands the GIL to another thread only between its own instructions. Nothing here runs any,
//! provided that what is called is written in C.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::ControlFlow;
use std::sync::OnceLock;

use super::system::{WORD, find_symbol, read_field};

// These are byte offsets in a `PyTypeObject`, from the end of the header that every object has.
const TP_NAME: usize = 8;
const TP_FLAGS: usize = 152;
const TP_TRAVERSE: usize = 168;
const TP_MEMBERS: usize = 224;
const TP_BASE: usize = 240;
const TPFLAGS_HEAPTYPE: u64 = 1 << 9;
const TPFLAGS_HAVE_GC: u64 = 1 << 14;
/// A member of one of these types is a pointer to an object: `T_OBJECT` and `T_OBJECT_EX`.
const OBJECT_MEMBERS: [c_int; 2] = [6, 16];

/// Describes one field of a type's instances. A type's array of them ends with a null name.
#[repr(C)]
struct PyMemberDef {
    name: *const c_char,
    kind: c_int,
    offset: isize,
    flags: c_int,
    doc: *const c_char,
}

/// # Safety
/// `T` must be a pointer of the type of the symbol, whose name must end in NUL to be found.
unsafe fn exported<T>(name: &str) -> Option<T> {
    // SAFETY: a null handle stands for the whole program, and the caller guarantees the type.
    unsafe { find_symbol(std::ptr::null_mut(), CStr::from_bytes_with_nul(name.as_bytes()).ok()?) }
}

macro_rules! symbols {
    ($($name:ident: $kind:ty,)* @optional $($optional:ident: $optional_kind:ty,)*) => {
        /// CPython's functions and the addresses of its built-in types, under their C names.
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: $kind,)*
            $(pub $optional: Option<$optional_kind>,)*
        }

        impl Api {
            fn load() -> Option<Self> {
                // SAFETY: each symbol is declared with the type that Python.h gives it.
                unsafe {
                    Some(Self {
                        $($name: exported(concat!(stringify!($name), "\0"))?,)*
                        $($optional: exported(concat!(stringify!($optional), "\0")),)*
                    })
                }
            }
        }
    };
}

/// A function that `Py_AddPendingCall` has the main thread run with the GIL.
pub type PendingCall = unsafe extern "C" fn(*mut c_void) -> c_int;
/// A function that `PyCode_AddWatcher` calls when a code object is created or destroyed.
type CodeWatcher = extern "C" fn(event: c_int, code: usize) -> c_int;

symbols! {
    Py_AddPendingCall: unsafe extern "C" fn(PendingCall, *mut c_void) -> c_int,
    Py_IncRef: unsafe extern "C" fn(usize),
    Py_DecRef: unsafe extern "C" fn(usize),
    PyCode_Addr2Line: unsafe extern "C" fn(usize, c_int) -> c_int,
    PyGILState_GetThisThreadState: unsafe extern "C" fn() -> usize,
    PyGILState_Check: unsafe extern "C" fn() -> c_int,
    PyGILState_Ensure: unsafe extern "C" fn() -> c_int,
    PyGILState_Release: unsafe extern "C" fn(c_int),
    PyInterpreterState_Main: unsafe extern "C" fn() -> usize,
    PyInterpreterState_ThreadHead: unsafe extern "C" fn(usize) -> usize,
    PyThreadState_Next: unsafe extern "C" fn(usize) -> usize,
    PyErr_Clear: unsafe extern "C" fn(),
    PyErr_ExceptionMatches: unsafe extern "C" fn(usize) -> c_int,
    PyErr_Fetch: unsafe extern "C" fn(&mut usize, &mut usize, &mut usize),
    PyErr_Restore: unsafe extern "C" fn(usize, usize, usize),
    PyObject_CallFunctionObjArgs: unsafe extern "C" fn(usize, ...) -> usize,
    PyObject_Dir: unsafe extern "C" fn(usize) -> usize,
    PyObject_GenericGetDict: unsafe extern "C" fn(usize, usize) -> usize,
    PyObject_GetAttr: unsafe extern "C" fn(usize, usize) -> usize,
    PyObject_GetAttrString: unsafe extern "C" fn(usize, *const c_char) -> usize,
    PyType_IsSubtype: unsafe extern "C" fn(usize, usize) -> c_int,
    _PyType_Lookup: unsafe extern "C" fn(usize, usize) -> usize,
    PyBytes_FromStringAndSize: unsafe extern "C" fn(*const u8, isize) -> usize,
    PyDict_GetItemString: unsafe extern "C" fn(usize, *const c_char) -> usize,
    PyDict_Next: unsafe extern "C" fn(usize, &mut isize, &mut usize, &mut usize) -> c_int,
    PyDict_Size: unsafe extern "C" fn(usize) -> isize,
    PyList_Append: unsafe extern "C" fn(usize, usize) -> c_int,
    PyList_GetItem: unsafe extern "C" fn(usize, isize) -> usize,
    PyList_SetItem: unsafe extern "C" fn(usize, isize, usize) -> c_int,
    PyList_SetSlice: unsafe extern "C" fn(usize, isize, isize, usize) -> c_int,
    PyList_Size: unsafe extern "C" fn(usize) -> isize,
    PyLong_AsLongLongAndOverflow: unsafe extern "C" fn(usize, &mut c_int) -> i64,
    PyTuple_GetItem: unsafe extern "C" fn(usize, isize) -> usize,
    PyTuple_Size: unsafe extern "C" fn(usize) -> isize,
    PyUnicode_AsUTF8AndSize: unsafe extern "C" fn(usize, &mut isize) -> *const u8,
    PyWeakref_NewRef: unsafe extern "C" fn(usize, usize) -> usize,
    _Py_NoneStruct: usize,
    PyBaseObject_Type: usize,
    PyCell_Type: usize,
    PyDict_Type: usize,
    PyFunction_Type: usize,
    PyList_Type: usize,
    PyLong_Type: usize,
    PyTuple_Type: usize,
    PyType_Type: usize,
    PyUnicode_Type: usize,
    PyExc_RecursionError: &'static usize,
    @optional
    // Python 3.12 added this.
    PyCode_AddWatcher: unsafe extern "C" fn(CodeWatcher) -> c_int,
    // Python 3.13 renamed the second to the first.
    Py_IsFinalizing: unsafe extern "C" fn() -> c_int,
    _Py_IsFinalizing: unsafe extern "C" fn() -> c_int,
}

/// The API and the object layout of the CPython that is running in this process.
struct Interpreter {
    api: Api,
    /// This is the size of a `PyObject`, which ends with its type. It is larger in a free-threaded
    /// build.
    header: usize,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// Returns whether this process has a CPython with all that is needed. Nothing else here may be
/// used until it has said so.
pub fn load() -> bool {
    let Some(api) = Api::load() else { return false };
    // SAFETY: `PyBaseObject_Type` is a static type object, which is far longer than four words.
    let is_type =
        |offset| unsafe { read_field::<usize>(api.PyBaseObject_Type, offset) } == api.PyType_Type;
    let Some(offset) = [WORD, 3 * WORD].into_iter().find(|&it| is_type(it)) else { return false };
    INTERPRETER.get_or_init(|| Interpreter { api, header: offset + WORD });
    true
}

pub fn api() -> &'static Api {
    &INTERPRETER.wait().api
}

pub fn header() -> usize {
    INTERPRETER.wait().header
}

/// Iterates over the `PyThreadState` of each of the interpreter's threads.
///
/// # Safety
/// The GIL must be held while the iterator is used, so that the list cannot change.
pub unsafe fn thread_states() -> impl Iterator<Item = usize> {
    let known = |state: usize| (state != 0).then_some(state);
    // SAFETY: the caller holds the GIL, and each state comes from the interpreter's own list.
    unsafe {
        let first = (api().PyInterpreterState_ThreadHead)((api().PyInterpreterState_Main)());
        std::iter::successors(known(first), move |&it| known((api().PyThreadState_Next)(it)))
    }
}

pub fn is_free_threaded() -> bool {
    header() > 2 * WORD
}

/// The address of a Python type object, which an instance or our Python hook keeps alive.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PyType(pub usize);

impl PyType {
    /// # Safety
    /// `object` must be alive.
    pub unsafe fn of(object: usize) -> Self {
        // SAFETY: the caller keeps `object` alive, and `load` has checked that the header ends with
        // the type.
        Self(unsafe { read_field(object, header() - WORD) })
    }

    fn slot<T>(self, offset: usize) -> T {
        // SAFETY: an instance or the hook keeps the type alive, and each caller in this file reads
        // a slot as its declared type.
        unsafe { read_field(self.0, header() + offset) }
    }

    /// Unlike `isinstance`, it never asks a proxy for its `__class__`.
    pub fn extends(self, base: Self) -> bool {
        // SAFETY: an instance or the hook keeps each `PyType` alive, and the function only reads
        // them.
        unsafe { (api().PyType_IsSubtype)(self.0, base.0) != 0 }
    }

    /// Returns whether the type was made at run time, as every class statement's is.
    pub fn is_on_heap(self) -> bool {
        self.slot::<u64>(TP_FLAGS) & TPFLAGS_HEAPTYPE != 0
    }

    pub fn can_hold_objects(self) -> bool {
        self.slot::<u64>(TP_FLAGS) & TPFLAGS_HAVE_GC != 0
    }

    /// # Safety
    /// The type must outlive the name.
    pub unsafe fn name<'a>(self) -> &'a CStr {
        // SAFETY: a type's name is a C string that lives as long as the type.
        unsafe { CStr::from_ptr(self.slot(TP_NAME)) }
    }

    /// Returns the name of a class, unless it is one of Python's built-in types.
    pub fn class_name(self) -> Option<String> {
        // SAFETY: the name is copied before this returns, while the type is still alive.
        let name = unsafe { self.name() }.to_string_lossy();
        let is_class = self.is_on_heap() || name.contains('.');
        is_class.then(|| name.rsplit('.').next().unwrap_or_default().into())
    }

    /// Returns the address of what the class or a base defines under a name, or 0. No descriptor
    /// runs.
    pub fn definition_of(self, name: &PyRef) -> usize {
        // SAFETY: an instance or the hook keeps the type alive, and `name` is a strong reference.
        unsafe { (api()._PyType_Lookup)(self.0, name.0) }
    }

    /// Visits what an instance refers to, as the garbage collector does.
    ///
    /// # Safety
    /// `object` must be a live instance, and `visit` must not change it.
    pub unsafe fn traverse<F: FnMut(usize) -> ControlFlow<()>>(self, object: usize, mut visit: F) {
        type Visit = unsafe extern "C" fn(usize, *mut c_void) -> c_int;
        type Traverse = unsafe extern "C" fn(usize, Visit, *mut c_void) -> c_int;
        unsafe extern "C" fn forward<F: FnMut(usize) -> ControlFlow<()>>(
            referent: usize,
            visit: *mut c_void,
        ) -> c_int {
            // SAFETY: the pointer is to the closure below, which outlives the traversal.
            (unsafe { &mut *visit.cast::<F>() })(referent).is_break().into()
        }
        if let Some(traverse) = self.slot::<Option<Traverse>>(TP_TRAVERSE) {
            // SAFETY: the caller keeps `object` alive and unchanged, and `visit` outlives the call.
            unsafe { traverse(object, forward::<F>, (&raw mut visit).cast()) };
        }
    }
}

/// A strong reference to a Python object. A method that fails returns `None`, and leaves no
/// exception set.
#[repr(transparent)]
pub struct PyRef(usize);

impl Drop for PyRef {
    fn drop(&mut self) {
        // SAFETY: this reference is ours, and the GIL is held while one exists.
        unsafe { (api().Py_DecRef)(self.0) };
    }
}

impl Clone for PyRef {
    fn clone(&self) -> Self {
        // SAFETY: `self` keeps the object alive.
        unsafe { (api().Py_IncRef)(self.0) };
        Self(self.0)
    }
}

impl PyRef {
    /// # Safety
    /// The GIL must be held, and `address` must be null or that of a live object.
    pub unsafe fn at(address: usize) -> Option<Self> {
        // SAFETY: the caller holds the GIL and guarantees a live object or null, which `Py_IncRef`
        // ignores.
        unsafe { (api().Py_IncRef)(address) };
        (address != 0).then(|| Self(address))
    }

    /// Takes over the new reference that a function returned, or clears its exception.
    fn from_result(address: usize) -> Option<Self> {
        if address == 0 {
            // SAFETY: the callers hold an object, and so the GIL.
            unsafe { (api().PyErr_Clear)() };
        }
        (address != 0).then(|| Self(address))
    }

    pub fn id(&self) -> usize {
        self.0
    }

    pub fn class(&self) -> PyType {
        // SAFETY: `self` is a strong reference, which exists only while the GIL is held.
        unsafe { PyType::of(self.0) }
    }

    pub fn is_none(&self) -> bool {
        self.0 == api()._Py_NoneStruct
    }

    pub fn is_a(&self, base: usize) -> bool {
        self.class().extends(PyType(base))
    }

    /// Calling `None` gives nothing.
    pub fn call(&self, argument: Option<&Self>) -> Option<Self> {
        if self.is_none() {
            return None;
        }
        let argument = argument.map_or(0, Self::id);
        // SAFETY: `self` and `argument` are strong references, and the list of arguments ends with
        // null.
        Self::from_result(unsafe { (api().PyObject_CallFunctionObjArgs)(self.0, argument, 0usize) })
    }

    pub fn attribute(&self, name: &CStr) -> Option<Self> {
        // SAFETY: `self` is a strong reference, and `name` is a C string that outlives the call.
        Self::from_result(unsafe { (api().PyObject_GetAttrString)(self.0, name.as_ptr()) })
    }

    pub fn attribute_named(&self, name: &Self) -> Option<Self> {
        // SAFETY: `self` and `name` are strong references, which exist only while the GIL is held.
        Self::from_result(unsafe { (api().PyObject_GetAttr)(self.0, name.0) })
    }

    /// Returns the list that `dir` gives for the object's class.
    pub fn names_in_class(&self) -> Option<Self> {
        // SAFETY: the object keeps its class alive.
        Self::from_result(unsafe { (api().PyObject_Dir)(self.class().0) })
    }

    /// Returns the object's `__dict__`, without running its class's attribute hooks.
    pub fn instance_dict(&self) -> Option<Self> {
        // SAFETY: `self` is a strong reference, which exists only while the GIL is held.
        Self::from_result(unsafe { (api().PyObject_GenericGetDict)(self.0, 0) })
    }

    /// Returns the name of the slot, or of the field of a type written in C, that holds `referent`.
    pub fn member_name(&self, referent: &Self) -> Option<String> {
        let base_of = |class: &PyType| Some(PyType(class.slot(TP_BASE))).filter(|it| it.0 != 0);
        for class in std::iter::successors(Some(self.class()), base_of) {
            let mut next: *const PyMemberDef = class.slot(TP_MEMBERS);
            // SAFETY: a type's members are null or end with a null name, and live as long as the
            // type. One of an object's type is a word inside each instance.
            unsafe {
                while let Some(member) = next.as_ref().filter(|it| !it.name.is_null()) {
                    if OBJECT_MEMBERS.contains(&member.kind)
                        && member.offset > 0
                        && read_field::<usize>(self.0, member.offset as usize) == referent.0
                    {
                        return Some(CStr::from_ptr(member.name).to_string_lossy().into());
                    }
                    next = next.add(1);
                }
            }
        }
        None
    }

    pub fn is_empty_dictionary(&self) -> bool {
        // SAFETY: `self` is a strong reference, whose type is checked first.
        self.is_a(api().PyDict_Type) && unsafe { (api().PyDict_Size)(self.0) } == 0
    }

    /// Returns a dictionary's value for a key, and `None` for any other kind of object.
    pub fn get(&self, key: &CStr) -> Option<Self> {
        // SAFETY: the function checks the type, and its result is borrowed from the dictionary.
        unsafe { Self::at((api().PyDict_GetItemString)(self.0, key.as_ptr())) }
    }

    /// Returns the dictionary's entry that follows `position`, and advances that. It starts at 0.
    pub fn next_entry(&self, position: &mut isize) -> Option<(Self, Self)> {
        let (mut key, mut value) = (0, 0);
        // SAFETY: the function checks the type and the position, and its results are borrowed.
        unsafe {
            let has_more = (api().PyDict_Next)(self.0, position, &mut key, &mut value) != 0;
            if has_more { Self::at(key).zip(Self::at(value)) } else { None }
        }
    }

    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut position = 0;
        std::iter::from_fn(move || self.next_entry(&mut position))
    }

    /// Returns the length of a list or a tuple, and `None` for any other kind of object.
    pub fn length(&self) -> Option<isize> {
        let api = api();
        // SAFETY: `self` is a strong reference, and each function is called only once its type has
        // been checked.
        unsafe {
            if self.is_a(api.PyList_Type) {
                return Some((api.PyList_Size)(self.0));
            }
            self.is_a(api.PyTuple_Type).then(|| (api.PyTuple_Size)(self.0))
        }
    }

    /// Returns an item of a list or a tuple. One that another thread is still filling has gaps.
    pub fn item(&self, index: isize) -> Option<Self> {
        let api = api();
        let get = if self.is_a(api.PyList_Type) { api.PyList_GetItem } else { api.PyTuple_GetItem };
        // SAFETY: the type and the index are checked first, and the result is borrowed.
        if index < self.length()? { unsafe { Self::at(get(self.0, index)) } } else { None }
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        (0..).map_while(move |index| self.item(index))
    }

    pub fn append(&self, item: &Self) {
        // SAFETY: `self` and `item` are strong references, and the function checks that `self` is a
        // list.
        unsafe {
            (api().PyList_Append)(self.0, item.0);
            (api().PyErr_Clear)();
        }
    }

    /// Appends a `bytes` to a list.
    pub fn append_bytes(&self, bytes: &[u8]) {
        // SAFETY: the slice is valid during the call, which copies its bytes.
        let made =
            unsafe { (api().PyBytes_FromStringAndSize)(bytes.as_ptr(), bytes.len() as isize) };
        Self::from_result(made).inspect(|made| self.append(made));
    }

    /// Returns the value of an `int` or a `bool`, if it fits in 64 bits.
    pub fn integer(&self) -> Option<i64> {
        let mut overflow = 0;
        let is_integer = self.is_a(api().PyLong_Type);
        // SAFETY: `self` is a strong reference that was just checked to be an `int`, for which the
        // function raises nothing.
        let value = is_integer
            .then(|| unsafe { (api().PyLong_AsLongLongAndOverflow)(self.0, &mut overflow) });
        value.filter(|_| overflow == 0)
    }

    /// Returns the text of a `str`, unless it has a lone surrogate.
    pub fn text(&self) -> Option<&str> {
        let mut length = 0;
        // SAFETY: the type is checked first, and the string keeps its UTF-8 for as long as it
        // lives.
        unsafe {
            if !self.is_a(api().PyUnicode_Type) {
                return None;
            }
            let data = (api().PyUnicode_AsUTF8AndSize)(self.0, &mut length);
            if data.is_null() {
                (api().PyErr_Clear)();
                return None;
            }
            std::str::from_utf8(std::slice::from_raw_parts(data, length as usize)).ok()
        }
    }
}
