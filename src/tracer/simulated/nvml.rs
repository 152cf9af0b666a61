//! Simulates the part of NVML that PyTorch and memory monitors in the program call. A device's
//! handle is its index plus one.

use std::ffi::{CStr, c_char, c_int};

use gpumem_protocol::simulated::GpuUuid;

use crate::abi::{Out, SUCCESS, Status, export_returning, write_text};
use crate::driver::VERSION;
use crate::node::{self, NODE};

const INVALID_ARGUMENT: Status = 2;
const NOT_SUPPORTED: Status = 3;
const INSUFFICIENT_SIZE: Status = 7;

export_returning!(|_| SUCCESS => nvmlInit nvmlInit_v2 nvmlInitWithFlags nvmlShutdown);
// PyTorch insists on finding the first three.
export_returning!(|_| NOT_SUPPORTED => nvmlDeviceGetNvLinkRemoteDeviceType
    nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlDeviceGetGpuFabricInfoV nvmlDeviceGetUtilizationRates
    nvmlDeviceGetTemperature nvmlDeviceGetPowerUsage nvmlDeviceGetClockInfo
    nvmlSystemGetDriverVersion);

fn handle_of(index: u64) -> Result<u64, Status> {
    if index < NODE.devices.into() { Ok(index + 1) } else { Err(INVALID_ARGUMENT) }
}

fn index_of(handle: u64) -> Result<u8, Status> {
    handle_of(handle.wrapping_sub(1)).map(|handle| handle as u8 - 1)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString() -> *const c_char {
    c"Not supported in a dry run".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetCudaDriverVersion_v2(version: Out<c_int>) -> Status {
    version.set(VERSION)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: Out<u32>) -> Status {
    count.set(NODE.devices.into())
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: Out<u64>) -> Status {
    handle.set_ok(handle_of(index.into()))
}

/// A GPU's bus number is its index.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByPciBusId_v2(
    id: *const c_char,
    handle: Out<u64>,
) -> Status {
    // SAFETY: the caller passes a C string.
    let id = unsafe { CStr::from_ptr(id) }.to_string_lossy();
    let bus = id.rsplit(':').nth(1).and_then(|bus| u64::from_str_radix(bus, 16).ok());
    handle.set_ok(bus.ok_or(INVALID_ARGUMENT).and_then(handle_of))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(_handle: u64, name: *mut u8, length: u32) -> Status {
    // SAFETY: the caller gives the buffer's length.
    unsafe { write_text(name, length as usize, NODE.name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(handle: u64, uuid: *mut u8, length: u32) -> Status {
    let Ok(index) = index_of(handle) else { return INVALID_ARGUMENT };
    // SAFETY: the caller gives the buffer's length.
    unsafe { write_text(uuid, length as usize, &GpuUuid(index).to_string()) }
}

/// The result has the total, the free and the used bytes.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(handle: u64, memory: Out<[u64; 3]>) -> Status {
    let free = index_of(handle).map(node::free_on);
    memory.set_ok(free.map(|free| [NODE.total, free, NODE.total - free]))
}

/// Each entry of the list has a PID and its bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses(
    handle: u64,
    count: &mut u32,
    list: *mut [u64; 2],
) -> Status {
    let Ok(processes) = index_of(handle).map(node::processes_on) else { return INVALID_ARGUMENT };
    if std::mem::replace(count, processes.len() as u32) < *count {
        return INSUFFICIENT_SIZE;
    }
    for (place, (pid, bytes)) in processes.into_iter().enumerate() {
        // SAFETY: the caller's count has shown that the list has room for every process.
        unsafe { list.add(place).write([pid.into(), bytes]) };
    }
    SUCCESS
}
