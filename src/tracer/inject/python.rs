//! Reads the calling thread's Python frames, without the GIL.
//!
//! That is safe because the thread is inside a call to C: its frames cannot change, and they keep
//! their code objects alive, which never change. The hook has checked every offset used here
//! against the running interpreter.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::record::op;

use super::cpython::{PendingCall, PyType, api, header};
use super::definitions::InlineText;
use super::keys::{GOLDEN_RATIO, hash_step, mix};
use super::system::{ABSENT, read_field};

// Every supported version shares these byte offsets, from the end of an object's header.
const CELL_CONTENTS: usize = 0;
/// From 3.11 on, a frame object points to its frame. Before, it is the frame.
const FRAME_DATA: usize = 8;
const STRING_LENGTH: usize = 0;
const STRING_STATE: usize = 16;
const BYTES_LENGTH: usize = 0;
const BYTES_DATA: usize = 16;
/// The copies in a `_PyCodeArray` follow their count.
const FIRST_COPY: usize = 8;
// These pick the fields out of a string's `state`.
const WIDTH_SHIFT: u32 = 2;
const WIDTH_MASK: u32 = 7;
const IS_COMPACT: u32 = 1 << 5;
const IS_ASCII: u32 = 1 << 6;
/// From this owner on, a frame only marks where C entered the interpreter.
const FIRST_MARKER_OWNER: u8 = 3;
/// From 3.14 on, a reference's lowest bit says that it is borrowed, and both that it is no object.
const TAGS: usize = 3;
/// An instruction takes this many bytes.
const CODE_UNIT: c_int = 2;

/// The offsets in CPython's private structures for the running version. `OFFSETS` in the hook's
/// frames.py describes the fields, in this order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FrameLayout {
    c_frame: usize,
    current_frame: usize,
    previous: usize,
    code: usize,
    instruction: usize,
    owner: usize,
    locals: usize,
    bytecode: usize,
    file: usize,
    name: usize,
    first_line: usize,
    first_instruction: usize,
    version: usize,
    lines: usize,
    ascii_data: usize,
    wide_data: usize,
    state_shift: usize,
    copy_index: usize,
    copies: usize,
}

/// Reads the frames of the running CPython, through offsets that the hook has checked.
pub struct FrameReader {
    layout: FrameLayout,
    is_finalizing: unsafe extern "C" fn() -> c_int,
}

static PYTHON: OnceLock<FrameReader> = OnceLock::new();
/// At its end Python frees the frames of threads that are still running, so reading stops before.
static HAS_STOPPED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// The layout must be the running interpreter's.
pub unsafe fn start(layout: FrameLayout) -> Option<()> {
    let is_finalizing = api().Py_IsFinalizing.or(api()._Py_IsFinalizing)?;
    PYTHON.set(FrameReader { layout, is_finalizing }).ok()
}

pub fn stop() {
    HAS_STOPPED.store(true, Relaxed);
}

pub fn has_stopped() -> bool {
    HAS_STOPPED.load(Relaxed)
}

pub fn running() -> Option<&'static FrameReader> {
    let python = PYTHON.get().filter(|_| !HAS_STOPPED.load(Relaxed))?;
    // SAFETY: `Py_IsFinalizing` takes no pointer and only reads a flag, so any thread may call it.
    (unsafe { (python.is_finalizing)() } == 0).then_some(python)
}

/// The address of a function in our Python hook, which the hook has made immortal.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct HookFunction(usize);

impl HookFunction {
    /// # Safety
    /// The GIL must be held. An exception stays set.
    pub unsafe fn call(self) {
        // SAFETY: the caller holds the GIL, and the function is immortal.
        unsafe { call_hook(self.0 as *mut c_void) };
    }

    /// Has the main thread call the function soon, with the GIL.
    pub fn call_soon(self) {
        if running().is_some() {
            // SAFETY: `Py_AddPendingCall` needs no GIL, and the hook has made the function
            // immortal.
            unsafe { (api().Py_AddPendingCall)(call_hook, self.0 as *mut c_void) };
        }
    }
}

/// The hook lets only the program's own exceptions out, such as `KeyboardInterrupt`.
unsafe extern "C" fn call_hook(function: *mut c_void) -> c_int {
    if running().is_none() {
        return 0;
    }
    // SAFETY: a pending call holds the GIL, and `function` is a `HookFunction`, which is immortal.
    unsafe {
        let result = (api().PyObject_CallFunctionObjArgs)(function as usize, 0usize);
        (api().Py_DecRef)(result);
        if result == 0 { -1 } else { 0 }
    }
}

/// An interpreter frame that cannot end while this is in use, because its thread is the caller or
/// waits for the GIL.
#[derive(Clone, Copy)]
pub struct PyFrame {
    python: &'static FrameReader,
    address: usize,
}

impl FrameReader {
    /// Returns the address of each frame and entry marker, innermost first.
    ///
    /// # Safety
    /// `thread` must be null, the calling thread's state, or a live one while the GIL is held.
    unsafe fn chain_of(&'static self, thread: usize) -> impl Iterator<Item = usize> {
        let FrameLayout { c_frame, current_frame, previous, .. } = self.layout;
        let follow = |object: usize, offset| {
            // SAFETY: the caller keeps the thread state and its frames alive, and the hook has
            // checked that each offset is that of a pointer.
            (object != 0)
                .then(|| unsafe { read_field::<usize>(object, offset) })
                .filter(|&to| to != 0)
        };
        let holder = if c_frame == ABSENT { Some(thread) } else { follow(thread, c_frame) };
        let first = holder.and_then(|holder| follow(holder, current_frame));
        std::iter::successors(first, move |&frame| follow(frame, previous))
    }

    /// Returns a thread's frames, innermost first.
    ///
    /// # Safety
    /// `thread` must be null, the calling thread's state, or a live one while the GIL is held.
    pub unsafe fn frames_of(&'static self, thread: usize) -> impl Iterator<Item = PyFrame> {
        let owner = self.layout.owner;
        let is_code = move |&frame: &usize| {
            // SAFETY: the caller keeps the thread's frames alive, and the hook has checked the
            // offset of `owner`.
            owner == ABSENT || unsafe { read_field::<u8>(frame, owner) } < FIRST_MARKER_OWNER
        };
        // SAFETY: `chain_of` asks of `thread` what this function's caller guarantees.
        let chain = unsafe { self.chain_of(thread) };
        chain.filter(is_code).map(move |address| PyFrame { python: self, address })
    }

    /// Returns the frame of a frame object, whose call may have ended.
    ///
    /// # Safety
    /// `object` must be a frame object, which the GIL keeps alive while the result is in use.
    pub unsafe fn frame_in(&'static self, object: usize) -> PyFrame {
        let address = match self.layout.owner {
            ABSENT => object,
            // SAFETY: the caller keeps the object alive, and the hook has checked the offset.
            _ => unsafe { read_field(object, header() + FRAME_DATA) },
        };
        PyFrame { python: self, address }
    }

    /// Returns the calling thread's `PyThreadState`, or null if it has never run Python.
    pub fn own_thread(&self) -> usize {
        // SAFETY: `PyGILState_GetThisThreadState` takes no pointer, and needs no GIL.
        unsafe { (api().PyGILState_GetThisThreadState)() }
    }

    pub fn own_frames(&'static self) -> impl Iterator<Item = PyFrame> {
        // SAFETY: the state is this thread's, or null if it has never run Python.
        unsafe { self.frames_of(self.own_thread()) }
    }

    /// Returns the address of each frame and marker, with that of its current instruction. This
    /// needs Python 3.11 or later.
    pub fn own_instructions(&'static self) -> impl Iterator<Item = (usize, usize)> {
        let offset = self.layout.instruction;
        // SAFETY: this thread's frames cannot change while it runs this code, and a marker has a
        // frame's fields.
        unsafe { self.chain_of(self.own_thread()).map(move |it| (it, read_field(it, offset))) }
    }

    /// Has the main thread call a function soon, with the GIL. Returns whether it will.
    pub fn ask_main_thread(&self, function: PendingCall) -> bool {
        // SAFETY: `Py_AddPendingCall` needs no GIL, and the function stays valid because this
        // library is never unloaded.
        unsafe { (api().Py_AddPendingCall)(function, std::ptr::null_mut()) == 0 }
    }

    /// Returns a string's data, the width of its characters and their count. Any other object
    /// counts as empty.
    ///
    /// # Safety
    /// `object` must be alive.
    unsafe fn characters(&self, object: usize) -> (usize, usize, usize) {
        // SAFETY: the caller keeps `object` alive, and a string's fields are read only once its
        // type has been checked.
        unsafe {
            if PyType::of(object).0 != api().PyUnicode_Type {
                return (0, 0, 0);
            }
            let state =
                read_field::<u32>(object, header() + STRING_STATE) >> self.layout.state_shift;
            let FrameLayout { ascii_data, wide_data, .. } = self.layout;
            let data = object + if state & IS_ASCII != 0 { ascii_data } else { wide_data };
            let count = if state & IS_COMPACT != 0 {
                read_field(object, header() + STRING_LENGTH)
            } else {
                0
            };
            (data, (state >> WIDTH_SHIFT & WIDTH_MASK) as usize, count)
        }
    }

    /// # Safety
    /// `string` must be alive.
    pub unsafe fn append(&self, text: &mut InlineText, string: usize) {
        // SAFETY: the caller keeps `string` alive, and its data has `count` characters of `width`
        // bytes.
        unsafe {
            let (data, width, count) = self.characters(string);
            for index in 0..count {
                let code = match width {
                    1 => read_field::<u8>(data, index).into(),
                    2 => read_field::<u16>(data, index * width).into(),
                    _ => read_field(data, index * width),
                };
                let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
                text.push(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
    }
}

/// Hashes only the last bytes of an object's data, which bounds the time for a long function.
///
/// # Safety
/// `data` must point to `length` bytes of a live object, whose header of at least a word precedes
/// them.
unsafe fn digest(data: usize, length: usize) -> u64 {
    const MOST_BYTES: usize = 128;
    let ends = (length.saturating_sub(MOST_BYTES) + 1..=length).rev().step_by(8);
    // SAFETY: a word that ends in the data begins there or in the header.
    let words = ends.map(|end| unsafe { read_field::<u64>(data + end - 8, 0) });
    words.fold(length as u64, hash_step)
}

impl PyFrame {
    pub fn address(self) -> usize {
        self.address
    }

    /// Before 3.11, an argument that a closure captures has a second slot for its cell.
    pub fn has_slots_for_all_cells(self) -> bool {
        self.python.layout.owner == ABSENT
    }

    pub fn code(self) -> usize {
        // SAFETY: a `PyFrame` is alive while it is in use, and the hook has checked the offset of
        // its code.
        unsafe { read_field::<usize>(self.address, self.python.layout.code) & !TAGS }
    }

    /// Returns whether a traceback would show the frame. Python has frames of its own, as below an
    /// `__init__`, and those never reach a first instruction.
    pub fn is_shown(self) -> bool {
        let offset = self.python.layout.first_instruction;
        // SAFETY: the frame keeps its code object alive, and the hook has checked the offset.
        offset == ABSENT || self.offset() / CODE_UNIT >= unsafe { read_field(self.code(), offset) }
    }

    /// Returns the offset of the current instruction, in bytes.
    fn offset(self) -> c_int {
        let layout = &self.python.layout;
        // SAFETY: a `PyFrame` is alive while it is in use. The hook has checked that the field is
        // an index where the code object holds no bytecode, and otherwise a pointer.
        unsafe {
            if layout.bytecode == ABSENT {
                return read_field::<c_int>(self.address, layout.instruction) * CODE_UNIT;
            }
            let instruction: usize = read_field(self.address, layout.instruction);
            instruction.wrapping_sub(self.bytecode()) as c_int
        }
    }

    /// Without the GIL, each thread but the first runs its own copy of the bytecode.
    fn bytecode(self) -> usize {
        let layout = &self.python.layout;
        // SAFETY: the frame is live, and its code keeps every copy that a frame has the index of.
        unsafe {
            let index: u32 = if layout.copy_index == ABSENT {
                0
            } else {
                read_field(self.address, layout.copy_index)
            };
            match index as usize {
                0 => self.code() + layout.bytecode,
                index => read_field(
                    read_field(self.code(), layout.copies),
                    FIRST_COPY + index * size_of::<usize>(),
                ),
            }
        }
    }

    /// Before 3.12 code has no version. Its name, first line, file and table of lines do instead.
    fn fingerprint(self) -> u64 {
        let layout = &self.python.layout;
        let code = self.code();
        // SAFETY: the frame keeps its code object alive, and that keeps its strings and its table
        // of lines. The hook has checked the offsets.
        unsafe {
            let (data, width, count) = self.python.characters(read_field(code, layout.file));
            let table: usize = read_field(code, layout.lines);
            let file = digest(data, width * count);
            let lines =
                digest(table + header() + BYTES_DATA, read_field(table, header() + BYTES_LENGTH));
            let first_line: u32 = read_field(code, layout.first_line);
            let name: u64 = read_field(code, layout.name);
            mix(mix(name ^ u64::from(first_line).rotate_right(16), file), lines)
        }
    }

    /// New code often takes the address of code that has died, as a notebook's cells do, so the
    /// address alone is not enough.
    pub fn key(self) -> u64 {
        let version = match self.python.layout.version {
            ABSENT => self.fingerprint(),
            // SAFETY: the frame keeps its code object alive, and the hook has checked the offset.
            offset => unsafe { read_field::<u32>(self.code(), offset) }.into(),
        };
        mix(
            self.code() as u64,
            (version.rotate_left(32) ^ self.offset() as u64).wrapping_mul(GOLDEN_RATIO),
        )
    }

    pub fn define(self, key: u64) -> bool {
        let python = self.python;
        let mut text = InlineText::new();
        // SAFETY: the frame keeps its code object and that one's strings alive. `PyCode_Addr2Line`
        // only reads the table of lines, which is why faulthandler may call it from a signal
        // handler.
        let line = unsafe {
            python.append(&mut text, read_field(self.code(), python.layout.name));
            text.push(b"\0");
            python.append(&mut text, read_field(self.code(), python.layout.file));
            (api().PyCode_Addr2Line)(self.code(), self.offset())
        };
        text.define(op::PYTHON_FRAME, key, line.max(0) as u64)
    }

    /// Returns the object in a local variable, or in the cell that is there.
    ///
    /// # Safety
    /// The frame's code must have more than `index` locals and cells.
    pub unsafe fn local(self, index: usize) -> Option<usize> {
        // SAFETY: the caller guarantees the index. A local is null or holds a live object while the
        // frame lives, as does a cell.
        unsafe {
            let slot: usize = read_field(self.address, self.python.layout.locals + index * 8);
            let mut object = if slot & TAGS == TAGS { 0 } else { slot & !TAGS };
            if object != 0 && PyType::of(object).0 == api().PyCell_Type {
                object = read_field(object, header() + CELL_CONTENTS);
            }
            (object != 0).then_some(object)
        }
    }
}
