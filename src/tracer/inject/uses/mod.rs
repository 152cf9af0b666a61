//! Reports which blocks each launch, copy and memset names in its arguments.
//!
//! Arguments are read as a call returns, and only if the driver accepted them, so every pointer
//! that is followed has just been followed by the driver.

mod addresses;
mod calls;
mod kernels;
mod naming;

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use gpumem_protocol::functions::{ANY_NODE_OFFSET, BATCH_3D_STRIDE};
use gpumem_protocol::record::{RawCall, op};
use gpumem_protocol::uses::{SMALL_BLOCK, SMALL_SEGMENT, UseKind};

use self::addresses::AddressReport;
use self::calls::{ANY_NODE, USERS, UseSource};
pub use self::kernels::forget_all as forget_kernels;
use self::kernels::{Kernel, KernelLayout};
pub use self::naming::{note_allocation, note_free};
use super::arguments::Arguments;
use super::callback::MOST_IDS;
use super::system::{WORD, loaded_driver, read_field};
use super::{settings, xla};

/// An upload of up to this many bytes is searched whole for addresses. Of a larger one only the
/// start is, unless that has one, since write-combined memory is slow to read.
const SMALL_UPLOAD: usize = 16 << 10;
const START_OF_UPLOAD: usize = 256;
// These are the keys in a launch's `extra`, which ends with a null.
const CU_LAUNCH_PARAM_BUFFER_POINTER: usize = 1;
const CU_LAUNCH_PARAM_BUFFER_SIZE: usize = 2;
const CU_GRAPH_NODE_TYPE_KERNEL: u32 = 0;
// These are positions in `CUDA_KERNEL_NODE_PARAMS`. `kern` is read only if `func` is null.
const NODE_PARAMETERS: usize = 5;
const NODE_EXTRA: usize = 6;
const NODE_KERN: usize = 7;
/// From NCCL 2.22 on, its kernels take one `ncclDevKernelArgs4K`. The byte at this offset is
/// `workStorageType`, which is 0 if the work, with the user's pointers, is in the arguments.
const NCCL_ARGUMENTS: [(usize, usize); 1] = [(0, 4096)];
const NCCL_WORK_STORAGE: usize = 16;

static IS_ON: AtomicBool = AtomicBool::new(false);
/// This maps each CUPTI callback id to its index in `USERS`, or to a number beyond them.
static USER_OF: [AtomicU8; MOST_IDS] = [const { AtomicU8::new(u8::MAX) }; MOST_IDS];

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Turns use tracking on, unless the user has turned it off.
pub fn prepare() {
    if let Some(driver) =
        loaded_driver().filter(|_| settings::current().is_some_and(|it| it.with_uses))
    {
        // SAFETY: the handle is the driver's, and keeps it loaded.
        unsafe { kernels::prepare(driver) };
        IS_ON.store(true, Relaxed);
    }
}

pub fn stop() {
    IS_ON.store(false, Relaxed);
    USER_OF.iter().for_each(|slot| slot.store(u8::MAX, Relaxed));
}

/// Starts to watch memory that the driver had allocated before we attached.
pub fn watch_existing(extent: &Range<u64>) {
    addresses::watch(extent.start, extent.end - extent.start);
}

/// Notes a function's callback id, and returns whether use tracking needs that callback.
pub fn register(id: u32, name: &str) -> bool {
    let found = calls::find(name).zip(USER_OF.get(id as usize)).filter(|_| is_on());
    found.map(|(index, slot)| slot.store(index as u8, Relaxed)).is_some()
}

/// Starts to watch the memory that a successful driver call has made.
pub fn watch_allocation(call: &RawCall) {
    let [address, size, rows, pitch] = call.arguments;
    let size =
        if call.op == op::ALLOC { size.max(pitch).saturating_mul(rows.max(1)) } else { size };
    let is_watched = match call.op {
        op::ALLOC | op::POOL_ALLOC | op::GRAPH_NODE | op::MAP => {
            let may_be_small_pool = matches!(call.op, op::ALLOC | op::MAP) && size == SMALL_SEGMENT;
            xla::current_allocator() != 0 || (size > SMALL_BLOCK && !may_be_small_pool)
        }
        // A kernel that is given these can find further pointers in them.
        op::MANAGED | op::PINNED => true,
        _ => false,
    };
    if is_watched && is_on() {
        addresses::watch(address, size);
    }
}

/// A driver call that is returning.
pub struct EndedCall {
    pub arguments: Arguments,
    /// This is the kernel's name in a launch.
    pub symbol: *const c_char,
    /// This is the call's context with CUPTI's id for it.
    pub context: (*mut c_void, u32),
    /// This is false if the call ran out of memory. Calls that fail otherwise are not reported.
    pub has_succeeded: bool,
    /// Some stream is being captured, so this call's work may go into a graph.
    pub may_be_captured: bool,
}

/// Searches a launch's arguments, or returns `None` if they may not show all that it uses.
///
/// # Safety
/// `each` and `extra` must be the `kernelParams` and `extra` of a valid launch of that layout.
unsafe fn search_arguments(
    layout: &KernelLayout,
    [each, extra]: [usize; 2],
    report: &mut AddressReport,
) -> Option<()> {
    let word = |array: usize, index: usize| {
        // SAFETY: the driver has just read the same words of these arrays.
        unsafe { read_field::<usize>(array, index * WORD) }
    };
    let first = if each != 0 {
        let parameters = layout.parameters.as_ref()?;
        for &(index, size) in parameters {
            // SAFETY: the driver has just copied this many bytes of this parameter.
            unsafe { report.search(word(each, index), size) };
        }
        parameters.first().map_or(0, |&(index, _)| word(each, index))
    } else if extra != 0 {
        let keys = (0..).step_by(2).take_while(|&index| word(extra, index) != 0);
        let value = |key| Some(word(extra, keys.clone().find(|&it| word(extra, it) == key)? + 1));
        let buffer = value(CU_LAUNCH_PARAM_BUFFER_POINTER)?;
        // SAFETY: the driver has just copied this many bytes of the buffer.
        unsafe { report.search(buffer, word(value(CU_LAUNCH_PARAM_BUFFER_SIZE)?, 0)) };
        buffer
    } else {
        return Some(());
    };
    let is_known = || layout.parameters.as_deref() == Some(&NCCL_ARGUMENTS);
    // SAFETY: the offset lies within the one parameter of that size.
    let has_work_inline =
        || is_known() && unsafe { read_field::<u8>(first, NCCL_WORK_STORAGE) } == 0;
    (!layout.is_nccl || has_work_inline()).then_some(())
}

impl EndedCall {
    fn kind(&self, kind: UseKind) -> UseKind {
        match kind {
            UseKind::Kernel | UseKind::Copy if self.may_be_captured => UseKind::GraphNode,
            UseKind::Unreadable if self.may_be_captured => UseKind::UnreadableInGraph,
            kind => kind,
        }
    }

    /// # Safety
    /// The arrays must be the `kernelParams` and `extra` that the driver has just been given.
    unsafe fn report_kernel(&self, kernel: Kernel, arrays: [usize; 2], kind: UseKind) {
        let mut report = AddressReport::new(kind);
        // SAFETY: the arguments are read only if the driver has accepted them with this kernel.
        let is_read = unsafe {
            kernel.with_layout(|layout| match self.has_succeeded {
                true => search_arguments(layout, arrays, &mut report),
                false => Some(()),
            })
        };
        if is_read.is_none() {
            let is_node = kind == UseKind::GraphNode;
            addresses::report(
                if is_node { UseKind::UnreadableInGraph } else { UseKind::Unreadable },
                0,
            );
        }
    }

    /// # Safety
    /// `node` must be the `CUDA_KERNEL_NODE_PARAMS` that the driver has just accepted.
    unsafe fn report_kernel_node(&self, node: Arguments) {
        // SAFETY: `func` can be null only in the versions of the structure that have `kern`.
        unsafe {
            let function = Some(node.at(0)).filter(|&function: &usize| function != 0);
            let handle = function.unwrap_or_else(|| node.at(NODE_KERN));
            let kernel = Kernel { handle, name: std::ptr::null(), context: self.context };
            let arrays = [node.at(NODE_PARAMETERS), node.at(NODE_EXTRA)];
            self.report_kernel(kernel, arrays, UseKind::GraphNode);
        }
    }

    /// # Safety
    /// `source` must describe this call's function.
    unsafe fn report(&self, source: UseSource) {
        // SAFETY: `USERS` matches cuda.h, so each position has a word. Pointers are followed only
        // as far as the driver has just followed them, and the program keeps them valid until the
        // call returns.
        unsafe {
            let word = |position| self.arguments.at::<usize>(position);
            let search = |kind, start: usize, size| {
                let mut report = AddressReport::new(self.kind(kind));
                if start != 0 {
                    report.search(start, size);
                }
                report.has_found_any()
            };
            match source {
                UseSource::Launch(function, each, extra) => {
                    let Self { symbol: name, context, .. } = *self;
                    let kernel = Kernel { handle: word(function), name, context };
                    let arrays = [word(each), extra.map_or(0, word)];
                    self.report_kernel(kernel, arrays, self.kind(UseKind::Kernel));
                }
                _ if !self.has_succeeded => {}
                UseSource::PlainCopy | UseSource::Upload | UseSource::AnyCopy => {
                    search(UseKind::Copy, self.arguments.0, 3 * WORD);
                    let (data, size) = (word(1), word(2));
                    if source == UseSource::AnyCopy && size <= SMALL_UPLOAD {
                        addresses::report(UseKind::UnreadUpload, 0);
                    } else if source == UseSource::Upload
                        && (size <= SMALL_UPLOAD || search(UseKind::Stored, data, START_OF_UPLOAD))
                    {
                        search(UseKind::Stored, data, size);
                    }
                }
                UseSource::Word(position, kind @ (UseKind::Shared | UseKind::Exported)) => {
                    addresses::report(kind, word(position) as u64);
                }
                UseSource::Word(position, kind) => {
                    AddressReport::new(self.kind(kind)).add(word(position) as u64);
                }
                UseSource::Structure(position, size, kind) => {
                    _ = search(kind, word(position), size)
                }
                UseSource::Batch => {
                    search(UseKind::Copy, word(0), word(3) * WORD);
                    search(UseKind::Copy, word(1), word(3) * WORD);
                }
                UseSource::Batch3d => _ = search(UseKind::Copy, word(1), word(0) * BATCH_3D_STRIDE),
                UseSource::TensorMap(position) => {
                    // A descriptor that holds the plain address is found again in each launch.
                    if read_field::<usize>(word(0), 0) != word(position) {
                        AddressReport::new(UseKind::Stored).add(word(position) as u64);
                    }
                }
                UseSource::KernelNode(position) => {
                    self.report_kernel_node(Arguments(word(position)))
                }
                UseSource::AnyNode(position) => match read_field(word(position), 0) {
                    CU_GRAPH_NODE_TYPE_KERNEL => {
                        self.report_kernel_node(Arguments(word(position) + ANY_NODE_OFFSET));
                    }
                    _ => _ = search(UseKind::GraphNode, word(position), ANY_NODE),
                },
                UseSource::Event(kind) => addresses::report(self.kind(kind), 0),
                UseSource::Unload => {}
            }
        }
    }
}

/// Reports what a call has used, if its function can use a block. `ended` gives the call once it
/// has ended well or for lack of memory.
///
/// # Safety
/// `id` must be CUPTI's callback id for that call.
#[inline]
pub unsafe fn on_call(id: u32, ended: impl FnOnce() -> Option<EndedCall>) {
    let index = USER_OF.get(id as usize).map_or(u8::MAX, |slot| slot.load(Relaxed));
    match USERS.get(usize::from(index)) {
        // This runs on entry too, before another thread can be given one of the handles.
        Some((_, UseSource::Unload)) => forget_kernels(),
        // SAFETY: `register` has matched this id with the entry of its function.
        Some(&(_, source)) => _ = ended().map(|call| unsafe { call.report(source) }),
        None => {}
    }
}
