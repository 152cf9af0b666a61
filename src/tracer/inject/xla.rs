//! Follows XLA's BFC allocators, by taking the place of two functions in their vtable.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use gpumem_protocol::record::{CUDA_ERROR_OUT_OF_MEMORY, RawCall, op};

use super::debug::{self, BlockChange};
use super::definitions::InlineText;
use super::keys::{self, mix};
use super::python::HookFunction;
use super::python_stack;
use super::system::{catch_panic, make_writable, now, read_field};
use super::{gate, halt, maps, ranges, settings, uses, writer};

/// Storage that is large enough for a `std::string` of either libstdc++ or libc++.
#[repr(C)]
struct CppString([usize; 4]);

impl CppString {
    /// A short text lies in the string itself. It is read there, since the string has moved since
    /// its pointer was set.
    ///
    /// # Safety
    /// It must be a string of the library that `is_libcxx` says, and a long text still allocated.
    unsafe fn text(&self, is_libcxx: bool) -> &[u8] {
        let own = self.0.as_ptr().cast::<u8>();
        let [first, length, third, _] = self.0;
        let (data, length) = match is_libcxx {
            // The lowest bit marks a long text. A short one has twice its length in the first byte.
            true if first & 1 == 0 => (own.wrapping_add(1), usize::from(first as u8 >> 1)),
            true => (third as *const u8, length),
            // libstdc++ has the pointer, the length, and then 16 bytes of room.
            false if length < 16 => (own.wrapping_add(16), length),
            false => (first as *const u8, length),
        };
        // SAFETY: the caller guarantees the string's layout, so `data` points to `length` bytes in
        // `self` or in its allocation.
        unsafe { std::slice::from_raw_parts(data, length) }
    }
}

/// The signature of `BFCAllocator::AllocateRaw`, whose C++ exceptions pass through.
type Allocate = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;
/// The signature of `BFCAllocator::DeallocateRaw`, whose C++ exceptions pass through.
type Deallocate = unsafe extern "C-unwind" fn(usize, usize);

/// The methods of XLA's `BFCAllocator` and their vtable slots. Our Python hook has found each by
/// its full signature, and in the vtable.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BfcMethods {
    allocate: Allocate,
    deallocate: Deallocate,
    size_given: unsafe extern "C" fn(usize, usize) -> usize,
    /// A large structure is returned in the caller's memory, as C++ does with any string. Its
    /// destructor is never run, which costs a few bytes for each allocator.
    name: unsafe extern "C" fn(usize) -> CppString,
    /// This is 1 if the plugin was built with LLVM's libc++, as from JAX 0.12.1 on, and 0 for
    /// libstdc++.
    is_libcxx: usize,
    allocate_slot: usize,
    deallocate_slot: usize,
    /// Has the hook report the allocators' limits.
    on_new_allocator: HookFunction,
}

static BFC: OnceLock<BfcMethods> = OnceLock::new();

thread_local! {
    static CURRENT_ALLOCATOR: Cell<u64> = const { Cell::new(0) };
}

/// Returns the key of the allocator that this thread is inside, which owns whatever the driver
/// allocates now.
pub fn current_allocator() -> u64 {
    CURRENT_ALLOCATOR.get()
}

/// Returns whether the vtable could be written.
///
/// # Safety
/// The functions must be `BFCAllocator`'s and stay loaded, and the two slots must be the addresses
/// of their vtable entries.
pub unsafe fn track(bfc: BfcMethods) -> bool {
    // SAFETY: the caller guarantees that the slots are vtable entries, which are aligned words of
    // data. The replacements have the same types.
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
unsafe fn ensure_defined(bfc: &BfcMethods, allocator: usize, key: u64) {
    // SAFETY: the caller keeps `allocator` alive, and the hook has told the C++ library from the
    // plugin's symbols. The string's allocation is never freed.
    let name = unsafe { InlineText::of((bfc.name)(allocator).text(bfc.is_libcxx != 0)) };
    name.define(op::NAME, key, 0);
    bfc.on_new_allocator.call_soon();
}

/// # Safety
/// `allocator` must be alive.
unsafe fn key_of(bfc: &BfcMethods, allocator: usize) -> u64 {
    let key = mix(allocator as u64, 0);
    if writer::is_open() && !keys::is_known(key) {
        // SAFETY: the caller keeps `allocator` alive.
        catch_panic(|| unsafe { ensure_defined(bfc, allocator, key) });
    }
    key
}

unsafe extern "C-unwind" fn allocate(
    allocator: usize,
    alignment: usize,
    size: usize,
    attributes: usize,
) -> usize {
    let bfc = BFC.wait();
    // SAFETY: XLA is calling a method of `allocator`, so it is alive until this function returns.
    let key = unsafe { key_of(bfc, allocator) };
    let held = gate::hold();
    let outer = CURRENT_ALLOCATOR.replace(key);
    // SAFETY: this is the original method, with the arguments that XLA passed and keeps valid
    // during the call.
    let address = unsafe { (bfc.allocate)(allocator, alignment, size, attributes) };
    CURRENT_ALLOCATOR.set(outer);
    // Null is its ordinary answer to a request for nothing.
    if size == 0 || held.is_some() || !writer::is_open() {
        return address;
    }
    catch_panic(|| {
        let mut call =
            RawCall { time: now(), op: op::BFC_ALLOC, allocator: key, ..RawCall::default() };
        call.stack = python_stack::key().unwrap_or(0);
        call.range = ranges::current(call.stack == 0);
        if address == 0 {
            // SAFETY: XLA passes `attributes` by reference, and that structure begins with
            // `retry_on_failure`. A caller that turns it off can often do without the memory.
            let is_probe = unsafe { read_field::<u8>(attributes, 0) } == 0;
            call.arguments = [0, size as u64, 0, is_probe.into()];
            call.result = CUDA_ERROR_OUT_OF_MEMORY;
            call.state = maps::state();
        } else {
            // SAFETY: the block is this allocator's, and no one else has it yet.
            let given = unsafe { (bfc.size_given)(allocator, address) };
            call.arguments = [address as u64, size as u64, given as u64, 0];
        }
        if address == 0 {
            writer::report(&call);
        } else {
            debug::report(&call, BlockChange::Alloc(size as u64));
            uses::note_allocation(call.arguments[2]);
            halt::after_allocation(&call);
        }
    });
    address
}

unsafe extern "C-unwind" fn deallocate(allocator: usize, address: usize) {
    let (bfc, held) = (BFC.wait(), gate::hold());
    // The free is reported first, before another thread can be given the address.
    if address != 0 && held.is_none() && writer::is_open() {
        catch_panic(|| {
            // The supervisor may not know the size of a block from before we attached.
            let needs_size = uses::is_on() || settings::is_of_attach();
            // SAFETY: XLA is calling a method of `allocator`, and the block is that one's until the
            // original method has freed it.
            let (key, size) = unsafe {
                (key_of(bfc, allocator), needs_size.then(|| (bfc.size_given)(allocator, address)))
            };
            let size = size.unwrap_or(0) as u64;
            let call = RawCall {
                time: now(),
                op: op::BFC_FREE,
                allocator: key,
                arguments: [address as u64, size, 0, 0],
                stack: python_stack::key().unwrap_or(0),
                ..RawCall::default()
            };
            debug::report(&call, BlockChange::Free(None));
            uses::note_free(size);
        });
    }
    // SAFETY: this is the original method, with the arguments that XLA passed and keeps valid
    // during the call.
    unsafe { (bfc.deallocate)(allocator, address) }
}
