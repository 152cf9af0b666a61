//! The driver's functions for devices, contexts and memory.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpumem_protocol::simulated::uuid_byte;

use crate::abi::{
    INVALID_VALUE, NO_DEVICE, Out, RTLD_NOW, SUCCESS, Status, checked, describe, dlopen, dlsym,
    new_handle, status, write_text,
};
use crate::cupti::traced;
use crate::memory::{self, PAGE, RangeKind};
use crate::node::{self, NODE, VISIBLE};
use crate::{pool, properties};

/// The simulated driver is new enough for every runtime of CUDA 12 and 13.
pub const VERSION: c_int = 13_090;
/// A context's handle holds its device's ordinal in its low byte.
const FIRST_PRIMARY_CONTEXT: u64 = 0x100;
const CU_MEM_LOCATION_TYPE_DEVICE: c_int = 1;
const CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: c_int = 5;

/// This has a bit for each device whose primary context exists.
static CONTEXTS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static CURRENT_CONTEXT: Cell<u64> = const { Cell::new(0) };
}

pub fn current_context() -> u64 {
    CURRENT_CONTEXT.get()
}

pub fn ordinal_of(context: u64) -> i32 {
    (context as u8).into()
}

pub fn current_ordinal() -> i32 {
    ordinal_of(current_context())
}

/// Makes a device's primary context current, and creates it on first use.
pub fn use_device(ordinal: i32) -> Result<(), Status> {
    checked(cuInit())?;
    node::index_of(ordinal)?;
    if CONTEXTS.load(Relaxed) >> ordinal & 1 == 0 {
        // The runtime asks for this too, and it tells the tracer which GPU the ordinal names.
        cuDeviceGetUuid_v2(Out::to(&mut [0; 16]), ordinal);
        checked(cuDevicePrimaryCtxRetain(Out::to(&mut 0), ordinal))?;
    }
    CURRENT_CONTEXT.set(FIRST_PRIMARY_CONTEXT + ordinal as u64);
    Ok(())
}

fn load_injected_library() -> Option<()> {
    let path =
        CString::new(std::env::var_os("CUDA_INJECTION64_PATH")?.into_encoded_bytes()).ok()?;
    // SAFETY: the path ends in NUL, and CUDA defines this entry point to take no arguments.
    unsafe {
        let library = Some(dlopen(path.as_ptr(), RTLD_NOW)).filter(|it| !it.is_null())?;
        let start = dlsym(library, c"InitializeInjection".as_ptr());
        std::mem::transmute::<usize, Option<extern "C" fn() -> c_int>>(start)?();
    }
    Some(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit() -> Status {
    static INJECTION: Once = Once::new();
    INJECTION.call_once(|| _ = load_injected_library());
    if VISIBLE.is_empty() { NO_DEVICE } else { SUCCESS }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Status {
    version.set(VERSION)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: Status, name: Out<*const c_char>) -> Status {
    name.set(describe(error).0.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(error: Status, text: Out<*const c_char>) -> Status {
    text.set(describe(error).1.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Status {
    count.set(VISIBLE.len() as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Status {
    device.set_ok(node::index_of(ordinal).map(|_| ordinal))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut u8, length: c_int) -> Status {
    // SAFETY: the caller gives the buffer's length.
    unsafe { write_text(name, length.max(0) as usize, NODE.name) }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, ordinal: c_int) -> Status {
    traced("cuDeviceGetUuid", &[uuid.address(), ordinal as u64], || {
        uuid.set_ok(node::index_of(ordinal).map(|index| [uuid_byte(index); 16]))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(total: Out<u64>) -> Status {
    total.set(NODE.total)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetAttribute(value: Out<c_int>, which: c_int, ordinal: c_int) -> Status {
    value.set_ok(node::index_of(ordinal).map(|index| properties::attribute(which, index)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<u64>, ordinal: c_int) -> Status {
    let retain = || {
        let index = node::index_of(ordinal)?;
        if CONTEXTS.fetch_or(1 << ordinal, Relaxed) >> ordinal & 1 == 0 {
            let undo = |_: &Status| _ = CONTEXTS.fetch_and(!(1 << ordinal), Relaxed);
            node::take(index, NODE.context).inspect_err(undo)?;
        }
        Ok(FIRST_PRIMARY_CONTEXT + ordinal as u64)
    };
    let parameters = [context.address(), ordinal as u64];
    traced("cuDevicePrimaryCtxRetain", &parameters, || context.set_ok(retain()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(
    ordinal: c_int,
    flags: Out<u32>,
    is_active: Out<u32>,
) -> Status {
    flags.set(0);
    is_active
        .set_ok(node::index_of(ordinal).map(|_| (CONTEXTS.load(Relaxed) >> ordinal & 1) as u32))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<u64>) -> Status {
    context.set(current_context())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: u64) -> Status {
    CURRENT_CONTEXT.set(context);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(ordinal: Out<c_int>) -> Status {
    ordinal.set(current_ordinal())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxSynchronize() -> Status {
    traced("cuCtxSynchronize", &[], || SUCCESS)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
    total.set(NODE.total);
    free.set_ok(node::index_of(current_ordinal()).map(node::free_on))
}

fn allocate(name: &str, address: Out<u64>, size: u64, kind: RangeKind) -> Status {
    traced(name, &[address.address(), size], || address.set_ok(memory::allocate(size, kind)))
}

pub fn free(name: &str, address: u64) -> Status {
    traced(name, &[address], || status(memory::free(address)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAlloc_v2(address: Out<u64>, size: u64) -> Status {
    allocate("cuMemAlloc_v2", address, size, RangeKind::Device(current_ordinal()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFree_v2(address: u64) -> Status {
    free("cuMemFree_v2", address)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostAlloc(address: Out<u64>, size: u64) -> Status {
    allocate("cuMemHostAlloc", address, size, RangeKind::Pinned)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeHost(address: u64) -> Status {
    free("cuMemFreeHost", address)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetMemPool(handle: Out<u64>, ordinal: c_int) -> Status {
    let parameters = [handle.address(), ordinal as u64];
    traced("cuDeviceGetMemPool", &parameters, || handle.set_ok(pool::handle(ordinal)))
}

/// Only the sizes are known, and a pool commits no more than it uses.
#[unsafe(no_mangle)]
pub extern "C" fn cuMemPoolGetAttribute(handle: u64, which: c_int, value: Out<u64>) -> Status {
    if which < CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT {
        return INVALID_VALUE;
    }
    value.set(pool::used(handle))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAllocAsync(address: Out<u64>, size: u64, stream: u64) -> Status {
    traced("cuMemAllocAsync", &[address.address(), size, stream], || {
        address.set_ok(pool::allocate(current_ordinal(), size))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeAsync(address: u64, stream: u64) -> Status {
    traced("cuMemFreeAsync", &[address, stream], || status(pool::free(address)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(granularity: Out<u64>) -> Status {
    granularity.set(PAGE)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(address: Out<u64>, size: u64) -> Status {
    allocate("cuMemAddressReserve", address, size, RangeKind::Reserved(current_ordinal()))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressFree(address: u64) -> Status {
    free("cuMemAddressFree", address)
}

/// `properties` is the start of a `CUmemAllocationProp`, whose last two fields are its location.
#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(handle: Out<u64>, size: u64, properties: &[c_int; 4]) -> Status {
    let [.., location, ordinal] = *properties;
    let gpu = (location == CU_MEM_LOCATION_TYPE_DEVICE).then(|| node::index_of(ordinal));
    traced("cuMemCreate", &[handle.address(), size, properties.as_ptr() as u64], || {
        handle.set_ok(gpu.transpose().and_then(|gpu| memory::create(size, gpu)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: u64) -> Status {
    traced("cuMemRelease", &[handle], || status(memory::release(handle)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemMap(address: u64, size: u64, offset: u64, handle: u64) -> Status {
    traced("cuMemMap", &[address, size, offset, handle], || match offset {
        0 => status(memory::map(address, size, handle)),
        _ => INVALID_VALUE,
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: u64, size: u64) -> Status {
    traced("cuMemUnmap", &[address, size], || status(memory::unmap(address, size)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemSetAccess() -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(start: Out<u64>, size: Out<u64>, address: u64) -> Status {
    let Some((found, its_size, _)) = memory::range_of(address) else { return INVALID_VALUE };
    start.set(found);
    size.set(its_size)
}

/// PyTorch compiles some kernels as it runs, and looks these two up in the driver for them.
#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadData(module: Out<u64>) -> Status {
    module.set(new_handle())
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunction(function: Out<u64>) -> Status {
    function.set(new_handle())
}
