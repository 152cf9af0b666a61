//! NVML's calls that nvml-wrapper loads but does not wrap.
#![allow(unsafe_code)]

use gpumem_core::model::Bytes;
use nvml_wrapper::Device;

/// `NVML_SUCCESS`.
const SUCCESS: u32 = 0;

/// Returns total, used and free memory from the original `nvmlDeviceGetMemoryInfo`. Drivers before
/// 510 have only this call, which counts the driver's own memory as used or leaves it out of the
/// total.
pub fn memory_info_v1(device: &Device) -> Option<[Bytes; 3]> {
    let call = device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref().ok()?;
    // SAFETY: the borrow of `device` keeps its handle valid during the call. `memory` is a local
    // structure of three integers, for which zero is valid.
    let memory = unsafe {
        let mut memory = std::mem::zeroed();
        (call(device.handle(), &mut memory) == SUCCESS).then_some(memory)?
    };
    Some([memory.total, memory.used, memory.free].map(Bytes))
}

/// Returns the ids of a MIG device's GPU instance and compute instance.
pub fn mig_instance_ids(device: &Device) -> Option<(u32, u32)> {
    let library = device.nvml().lib();
    let of_gpu = library.nvmlDeviceGetGpuInstanceId.as_ref().ok()?;
    let of_compute = library.nvmlDeviceGetComputeInstanceId.as_ref().ok()?;
    let (mut gpu, mut compute) = (0, 0);
    // SAFETY: the borrow of `device` keeps its handle valid during the calls, and both output
    // pointers are to local integers that outlive them.
    let results =
        unsafe { [of_gpu(device.handle(), &mut gpu), of_compute(device.handle(), &mut compute)] };
    (results == [SUCCESS; 2]).then_some((gpu, compute))
}
