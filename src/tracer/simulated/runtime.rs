//! The runtime's functions for devices, memory and kernels, which call the simulated driver.

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use crate::abi::{INVALID_DEVICE, Out, SUCCESS, Status, describe, new_handle, status, write_text};
use crate::cupti::traced;
use crate::driver::{self, current_context, current_ordinal, use_device};
use crate::memory::{self, RangeKind};
use crate::node::{self, NODE};
use crate::properties::{SIZE_IN_12, SIZE_IN_13, device_properties, multiprocessor_limits};

// These are values of `cudaMemoryType`.
const UNREGISTERED: c_int = 0;
const HOST: c_int = 1;
const DEVICE: c_int = 2;
const NO_ORDINAL: c_int = -2;
/// A kernel's registers and shared memory are unknown, and few let more blocks than this share a
/// multiprocessor.
const USUAL_BLOCKS: c_int = 4;

thread_local! {
    static LAST_ERROR: Cell<Status> = const { Cell::new(SUCCESS) };
}

/// Keeps an error for `cudaGetLastError`, and returns it.
pub fn noted(result: Status) -> Status {
    if result != SUCCESS {
        LAST_ERROR.set(result);
    }
    result
}

/// Runs a call that needs a context, which the runtime creates on first use.
pub fn in_context(call: impl FnOnce() -> Status) -> Status {
    let ready = if current_context() == 0 { use_device(0) } else { Ok(()) };
    noted(ready.map_or_else(|error| error, |()| call()))
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> Status {
    LAST_ERROR.replace(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> Status {
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(error: Status) -> *const c_char {
    describe(error).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(error: Status) -> *const c_char {
    describe(error).1.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceCount(count: Out<c_int>) -> Status {
    driver::cuDeviceGetCount(count);
    noted(driver::cuInit())
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDevice(ordinal: Out<c_int>) -> Status {
    ordinal.set(current_ordinal())
}

#[unsafe(no_mangle)]
extern "C" fn cudaSetDevice(ordinal: c_int) -> Status {
    noted(status(use_device(ordinal)))
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceProperties_v2(into: Out<[u8; SIZE_IN_12]>, ordinal: c_int) -> Status {
    noted(into.set_ok(node::index_of(ordinal).map(device_properties)))
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceProperties(into: Out<[u8; SIZE_IN_13]>, ordinal: c_int) -> Status {
    noted(into.set_ok(node::index_of(ordinal).map(device_properties)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaDeviceGetPCIBusId(text: *mut u8, length: c_int, ordinal: c_int) -> Status {
    let Ok(index) = node::index_of(ordinal) else { return noted(INVALID_DEVICE) };
    // SAFETY: the caller gives the buffer's length.
    unsafe { write_text(text, length.max(0) as usize, &format!("0000:{index:02x}:00.0")) }
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceCanAccessPeer(can_access: Out<c_int>) -> Status {
    can_access.set(0)
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceSynchronize() -> Status {
    in_context(|| driver::cuCtxSynchronize())
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemGetInfo(free: Out<u64>, total: Out<u64>) -> Status {
    in_context(|| driver::cuMemGetInfo_v2(free, total))
}

#[unsafe(no_mangle)]
extern "C" fn cudaMalloc(address: Out<u64>, size: u64) -> Status {
    in_context(|| driver::cuMemAlloc_v2(address, size))
}

#[unsafe(no_mangle)]
extern "C" fn cudaFree(address: u64) -> Status {
    in_context(|| driver::cuMemFree_v2(address))
}

#[unsafe(no_mangle)]
extern "C" fn cudaMallocAsync(address: Out<u64>, size: u64, stream: u64) -> Status {
    in_context(|| driver::cuMemAllocAsync(address, size, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cudaHostAlloc(address: Out<u64>, size: u64) -> Status {
    in_context(|| driver::cuMemHostAlloc(address, size))
}

#[unsafe(no_mangle)]
extern "C" fn cudaHostRegister(address: u64, size: u64) -> Status {
    traced("cuMemHostRegister_v2", &[address, size], || {
        memory::register(address, size);
        SUCCESS
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaHostUnregister(address: u64) -> Status {
    noted(driver::free("cuMemHostUnregister", address))
}

#[unsafe(no_mangle)]
extern "C" fn cudaHostGetDevicePointer(on_device: Out<u64>, on_host: u64) -> Status {
    on_device.set(on_host)
}

/// A kernel's global variable is never read, so each look-up can give a place of its own.
#[unsafe(no_mangle)]
extern "C" fn cudaGetSymbolAddress(address: Out<u64>) -> Status {
    noted(address.set_ok(memory::allocate(1, RangeKind::Reserved(current_ordinal()))))
}

/// The leading fields of `cudaPointerAttributes`.
#[repr(C)]
struct PointerAttributes {
    kind: c_int,
    ordinal: c_int,
    on_device: u64,
    on_host: u64,
}

#[unsafe(no_mangle)]
extern "C" fn cudaPointerGetAttributes(into: Out<PointerAttributes>, address: u64) -> Status {
    let (kind, ordinal, on_device, on_host) = match memory::range_of(address).map(|it| it.2) {
        Some(RangeKind::Device(it) | RangeKind::Reserved(it)) => (DEVICE, it, address, 0),
        Some(RangeKind::Pinned | RangeKind::Registered) => (HOST, 0, address, address),
        None => (UNREGISTERED, NO_ORDINAL, 0, address),
    };
    into.set(PointerAttributes { kind, ordinal, on_device, on_host })
}

/// The result is the start of a `cudaFuncAttributes`: three sizes, the most threads in a block, the
/// registers, the versions of the PTX and of the binary, and three settings.
#[unsafe(no_mangle)]
extern "C" fn cudaFuncGetAttributes(into: Out<[c_int; 13]>) -> Status {
    // CUB rejects a version that PyTorch is not compiled for, and a GPU runs its family's code.
    let version = match NODE.capability as c_int {
        86..90 => 86,
        newer @ 90.. => newer / 10 * 10,
        older => older,
    };
    into.set([0, 0, 0, 0, 0, 0, 1024, 32, version, version, 0, 48 << 10, 0])
}

#[unsafe(no_mangle)]
pub extern "C" fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<c_int>,
    _kernel: u64,
    block_size: c_int,
) -> Status {
    blocks.set((multiprocessor_limits().0 / block_size.max(1)).clamp(1, USUAL_BLOCKS))
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary() -> &'static mut u64 {
    Box::leak(Box::new(new_handle()))
}

#[unsafe(no_mangle)]
extern "C" fn __cudaPopCallConfiguration(
    grid: Out<[u32; 3]>,
    block: Out<[u32; 3]>,
    shared: Out<u64>,
    stream: Out<u64>,
) -> Status {
    grid.set([1; 3]);
    block.set([1; 3]);
    shared.set(0);
    stream.set(0)
}

/// Allocates device memory that a library keeps for itself, outside PyTorch's allocator. Its
/// address serves as the library's handle, so that `cuMemFree` destroys that.
pub fn take_for_library(size: u64) -> Option<u64> {
    let mut address = 0;
    (in_context(|| driver::cuMemAlloc_v2(Out::to(&mut address), size)) == SUCCESS)
        .then_some(address)
}

/// Takes device memory that the driver uses with no allocation to show for it.
pub fn take_for_driver(size: u64) -> Status {
    in_context(|| status(node::index_of(current_ordinal()).and_then(|it| node::take(it, size))))
}
