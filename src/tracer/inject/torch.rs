//! Follows PyTorch's caching allocator as one of its trace trackers.
//!
//! The tracker runs under the allocator's lock, so it never takes the GIL.

use std::ffi::CStr;
use std::sync::OnceLock;

use gpumem_protocol::record::{RawCall, TORCH_ACTIONS, op};

use super::debug::{self, BlockChange};
use super::definitions::InlineText;
use super::keys::{self, mix};
use super::modules::TorchModule;
use super::python::HookFunction;
use super::system::{ABSENT, WORD, catch_panic, now, now_unless_just_read, read_field};
use super::tracker_list::{self, AttachTracker};
use super::{gate, halt, python_stack, ranges, uses, writer};

// These are indexes into `TORCH_ACTIONS`.
const ALLOC: usize = 0;
const FREE_REQUESTED: usize = 1;
const FREE_COMPLETED: usize = 2;
const OUT_OF_MEMORY: usize = 7;

/// Outside the debugger, only a free of this many bytes gets its stack. Reading one costs as much
/// as the rest of a record, which a program of small tensors would feel.
const LEAST_FREE_WITH_STACK: u64 = 1 << 20;

/// The byte offsets in PyTorch's `TraceEntry`, which our Python hook reads from the installed
/// version's own header.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TraceEntryLayout {
    action: usize,
    device: usize,
    address: usize,
    stream: usize,
    size: usize,
    pool: usize,
    /// These are the installed version's numbers for each of `TORCH_ACTIONS`.
    actions: [usize; TORCH_ACTIONS.len()],
}

/// The functions and the offset through which this library reads the running autograd node. Our
/// Python hook has tested them on real nodes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AutogradAccess {
    /// Gives this thread's pointer to the node that it is evaluating. The exported
    /// `get_current_node` would count a reference, which only C++ could give back.
    current_node: unsafe extern "C" fn() -> *const usize,
    next_sequence: unsafe extern "C" fn() -> u64,
    sequence_offset: usize,
}

static LAYOUT: OnceLock<TraceEntryLayout> = OnceLock::new();
/// Has the hook send the allocator's whole state.
static AFTER_LOSS: OnceLock<HookFunction> = OnceLock::new();
static AUTOGRAD: OnceLock<AutogradAccess> = OnceLock::new();

/// # Safety
/// Both functions must be PyTorch's and stay loaded, and `sequence_offset` must be that of a
/// `Node`'s sequence number.
pub unsafe fn follow_autograd(autograd: AutogradAccess) {
    AUTOGRAD.get_or_init(|| autograd);
}

/// # Safety
/// `attach` must be that allocator's `attachAllocatorTraceTracker`, and the layout its entries'.
pub unsafe fn track(
    attach: AttachTracker,
    allocator: usize,
    layout: TraceEntryLayout,
    after_loss: HookFunction,
) {
    AFTER_LOSS.get_or_init(|| after_loss);
    LAYOUT.get_or_init(|| layout);
    // SAFETY: the caller guarantees that `attach` is a method of the live `allocator`.
    unsafe { tracker_list::add(attach, allocator) }
}

pub fn is_tracked() -> bool {
    LAYOUT.get().is_some()
}

/// Adds the node that this thread is evaluating, or else the number of the next that it will make.
fn add_node(call: &mut RawCall, autograd: &AutogradAccess) {
    // SAFETY: the engine keeps the node alive while it runs. In the Itanium ABI, the word before a
    // vtable points to the type's description, whose second word is its name.
    unsafe {
        let own_slot = (autograd.current_node)();
        let node = *own_slot;
        if node == 0 {
            call.thread = own_slot as u64;
            call.sequence = (autograd.next_sequence)();
            return;
        }
        let vtable: usize = read_field(node, 0);
        call.sequence = read_field(node, autograd.sequence_offset);
        call.node = mix(vtable as u64, 0);
        if !keys::is_known(call.node) {
            let name = CStr::from_ptr(read_field(read_field(vtable - WORD, 0), WORD));
            InlineText::of(name.to_bytes()).define(op::NAME, call.node, 0);
        }
    }
}

/// Adds the range, and the module and the autograd node, that an allocation is for, if PyTorch is there.
pub fn attribute(call: &mut RawCall) {
    call.module = TorchModule::running().map_or(0, TorchModule::ensure_defined);
    if let Some(autograd) = AUTOGRAD.get() {
        add_node(call, autograd);
    }
    call.range = ranges::current(call.node != 0);
}

/// # Safety
/// `entry` must point to a `TraceEntry`.
unsafe fn report_entry(layout: &TraceEntryLayout, entry: usize) {
    // SAFETY: the caller keeps the entry alive, and the hook has its layout from PyTorch's header.
    // A device's number is in its first byte, whatever its type.
    let (number, device, address) = unsafe {
        let number: u32 = read_field(entry, layout.action);
        (number as usize, read_field::<u8>(entry, layout.device), read_field(entry, layout.address))
    };
    let Some(action) = layout.actions.iter().position(|&known| known == number) else { return };
    if gate::hold().is_some() {
        return;
    }
    let mut call = RawCall {
        // With no time, a record gets that of the one before.
        time: match action {
            // It follows its request at once, or else comes with an allocation.
            FREE_COMPLETED => 0,
            ALLOC | FREE_REQUESTED => now_unless_just_read().unwrap_or(0),
            _ => now(),
        },
        op: op::TORCH,
        function: action as u16,
        device: device.into(),
        arguments: [address, 0, 0, 0],
        ..RawCall::default()
    };
    if !matches!(action, FREE_REQUESTED | FREE_COMPLETED) {
        // SAFETY: the caller keeps the entry alive, and the hook has its layout from PyTorch's
        // header. A pool's id is a pair of small counts.
        call.arguments = unsafe {
            let pool: [u64; 2] =
                if layout.pool == ABSENT { [0; 2] } else { read_field(entry, layout.pool) };
            let pool = pool[0] << u32::BITS | u64::from(pool[1] as u32);
            [address, read_field(entry, layout.size), read_field(entry, layout.stream), pool]
        };
        call.stack = python_stack::key().unwrap_or(0);
        if matches!(action, ALLOC | OUT_OF_MEMORY) {
            attribute(&mut call);
        }
    }
    let is_written = match action {
        ALLOC => debug::report(&call, BlockChange::Alloc(call.arguments[1])),
        FREE_REQUESTED => {
            // SAFETY: the caller keeps the entry alive, and the hook has its layout from PyTorch's
            // header.
            let size = unsafe { read_field(entry, layout.size) };
            uses::note_free(size);
            if size >= LEAST_FREE_WITH_STACK || debug::is_on() {
                call.stack = python_stack::key().unwrap_or(0);
            }
            debug::report(&call, BlockChange::FreeRequested(size))
        }
        _ => writer::report(&call),
    };
    if action == FREE_COMPLETED {
        debug::after_completed_free();
    }
    if is_written && writer::take_loss() {
        AFTER_LOSS.get().inspect(|function| function.call_soon());
    }
    if action == ALLOC {
        uses::note_allocation(call.arguments[1]);
        halt::after_allocation(&call);
    }
}

/// # Safety
/// `entry` must point to a `TraceEntry`.
pub unsafe fn on_entry(entry: usize) {
    if let Some(layout) = LAYOUT.get() {
        // SAFETY: the caller keeps the entry alive.
        catch_panic(|| unsafe { report_entry(layout, entry) });
    }
}
