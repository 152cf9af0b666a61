//! Follows XLA's BFC allocators, by taking the place of two functions in their vtable.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use super::keys::{self, Text, mix};
use super::python::HookFunction;
use super::python_stack;
use super::record::{Call, OUT_OF_MEMORY, op};
use super::system::{field, make_writable, now};
use super::{guarded, maps, writer};

/// libstdc++'s `std::string`.
#[repr(C)]
struct CppString {
    data: *const u8,
    length: usize,
    room: [usize; 2],
}

// The allocator's own exceptions pass through.
type Allocate = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;
type Deallocate = unsafe extern "C-unwind" fn(usize, usize);

/// From the hook, which has found these by their full signatures, and in the vtable.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bfc {
    allocate: Allocate,
    deallocate: Deallocate,
    size_given: unsafe extern "C" fn(usize, usize) -> usize,
    /// A large structure is returned in the caller's memory, as C++ does with any string. Its
    /// destructor is never run, which costs a few bytes for each allocator.
    name: unsafe extern "C" fn(usize) -> CppString,
    allocate_slot: usize,
    deallocate_slot: usize,
    /// Has the hook report the allocators' limits.
    on_new_allocator: HookFunction,
}

static BFC: OnceLock<Bfc> = OnceLock::new();

thread_local! {
    static ASKED: Cell<u64> = const { Cell::new(0) };
}

/// The allocator that this thread is inside, and so the owner of what the driver gives it now.
pub fn growing() -> u64 {
    ASKED.get()
}

/// Says whether the vtable could be written.
///
/// # Safety
/// `bfc` must be as its fields say.
pub unsafe fn track(bfc: Bfc) -> bool {
    // SAFETY: the slots are aligned words of data, and the replacements have the same types.
    unsafe {
        let is_writable = make_writable(bfc.allocate_slot) && make_writable(bfc.deallocate_slot);
        if !is_writable || BFC.set(bfc).is_err() {
            return false;
        }
        let replace = |slot: usize, by: *const ()| {
            AtomicUsize::from_ptr(slot as *mut usize).store(by as usize, Release);
        };
        replace(bfc.deallocate_slot, deallocate as Deallocate as *const ());
        replace(bfc.allocate_slot, allocate as Allocate as *const ());
    }
    true
}

/// # Safety
/// `allocator` must be alive.
#[cold]
unsafe fn announce(bfc: &Bfc, allocator: usize, key: u64) {
    // SAFETY: a short name lies in the string's own room, at the address that it had when it was
    // made, so that room is read rather than its pointer followed.
    let name = unsafe {
        let name = (bfc.name)(allocator);
        let is_short = name.length < size_of_val(&name.room);
        let data = if is_short { name.room.as_ptr().cast() } else { name.data };
        Text::of(std::slice::from_raw_parts(data, name.length))
    };
    name.define(op::NAME, key, 0);
    bfc.on_new_allocator.call_soon();
}

unsafe extern "C-unwind" fn allocate(
    allocator: usize,
    alignment: usize,
    size: usize,
    attributes: usize,
) -> usize {
    let bfc = BFC.wait();
    let key = mix(allocator as u64, 0);
    if writer::is_open() && !keys::is_known(key) {
        // SAFETY: it is being called.
        guarded(|| unsafe { announce(bfc, allocator, key) });
    }
    let outer = ASKED.replace(key);
    // SAFETY: this is the call that XLA meant to make.
    let address = unsafe { (bfc.allocate)(allocator, alignment, size, attributes) };
    ASKED.set(outer);
    // Null is its ordinary answer to a request for nothing.
    if size == 0 || !writer::is_open() {
        return address;
    }
    guarded(|| {
        let mut call = Call { time: now(), op: op::BFC_ALLOC, allocator: key, ..Call::default() };
        call.stack = python_stack::key().unwrap_or(0);
        if address == 0 {
            // SAFETY: `AllocationAttributes` begins with `retry_on_failure`. A caller that turns
            // it off can often do without the memory.
            let is_probe = unsafe { field::<u8>(attributes, 0) } == 0;
            call.arguments = [0, size as u64, 0, is_probe.into()];
            call.result = OUT_OF_MEMORY;
            call.state = maps::state();
        } else {
            // SAFETY: the block is this allocator's, and no one else has it yet.
            let given = unsafe { (bfc.size_given)(allocator, address) };
            call.arguments = [address as u64, size as u64, given as u64, 0];
        }
        writer::report(&call);
    });
    address
}

unsafe extern "C-unwind" fn deallocate(allocator: usize, address: usize) {
    // First, before another thread can be given the address.
    if address != 0 {
        writer::report(&Call {
            time: now(),
            op: op::BFC_FREE,
            allocator: mix(allocator as u64, 0),
            arguments: [address as u64, 0, 0, 0],
            ..Call::default()
        });
    }
    // SAFETY: this is the call that XLA meant to make.
    unsafe { (BFC.wait().deallocate)(allocator, address) }
}
