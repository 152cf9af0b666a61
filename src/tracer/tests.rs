mod ranks;
mod ring;
mod sharing;

use std::mem::offset_of;

use cudarc::driver::sys;
use gpumem_core::model::{Bytes, GIB, Oom, Reading, RequestedResource};
use gpumem_protocol::functions::{self, FUNCTIONS};

use super::gpu_usage::GpuUsage;

#[test]
fn offsets_match_the_drivers_structures() {
    assert_eq!(functions::MAX_SIZE_OFFSET, offset_of!(sys::CUmemPoolProps, maxSize));
    assert_eq!(functions::LOCATION_OFFSET, offset_of!(sys::CUmemAllocationProp, location));
    assert_eq!(functions::NODE_SIZE_OFFSET, offset_of!(sys::CUDA_MEM_ALLOC_NODE_PARAMS, bytesize));
    assert_eq!(functions::NODE_ADDRESS_OFFSET, offset_of!(sys::CUDA_MEM_ALLOC_NODE_PARAMS, dptr));
    assert_eq!(functions::ANY_NODE_OFFSET, offset_of!(sys::CUgraphNodeParams, __bindgen_anon_1));
    assert_eq!(functions::LOCATION_OFFSET, offset_of!(sys::CUmemPoolProps, location));
}

#[test]
fn the_layouts_of_copies_match_the_drivers() {
    use sys::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP, CUDA_MEMCPY3D_PEER};
    macro_rules! assert_layout {
        ($ours:expr, $theirs:ty) => {
            assert_eq!($ours.source_type, offset_of!($theirs, srcMemoryType));
            assert_eq!($ours.target_type, offset_of!($theirs, dstMemoryType));
            assert_eq!($ours.width, offset_of!($theirs, WidthInBytes));
            assert_eq!($ours.width + 8, offset_of!($theirs, Height));
        };
    }
    assert_layout!(functions::COPY_2D, CUDA_MEMCPY2D);
    assert_layout!(functions::COPY_3D, CUDA_MEMCPY3D);
    assert_layout!(functions::COPY_3D, CUDA_MEMCPY3D_PEER);
    assert_eq!(functions::BATCH_3D_EXTENT_OFFSET, offset_of!(CUDA_MEMCPY3D_BATCH_OP, extent));
    assert_eq!(functions::BATCH_3D_STRIDE, size_of::<CUDA_MEMCPY3D_BATCH_OP>());
}

#[test]
fn per_thread_forms_match_and_32_bit_forms_do_not() {
    assert_eq!(
        functions::find("cuMemAllocAsync_ptsz").map(|index| FUNCTIONS[index].0),
        Some("cuMemAllocAsync")
    );
    assert_eq!(functions::find("cuMemAlloc"), None);
}

/// A capture that began with no end seen would make every later `cuMemAllocAsync` a graph's.
#[test]
fn only_captures_that_cu_stream_end_capture_ends_are_followed() {
    assert_eq!(functions::find("cuStreamBeginCaptureToCig"), None);
    for name in ["cuStreamBeginCapture_v2_ptsz", "cuStreamBeginRecaptureToGraph"] {
        assert!(functions::find(name).is_some(), "{name}");
    }
}

fn free_at_failure(usage: &GpuUsage, committed: Bytes, free_after: Bytes) -> Option<Bytes> {
    let others = Some(GIB * 80 - free_after);
    let after = Reading { device_free: Some(free_after), others, ..Reading::default() };
    let oom = Oom::new("cuMemAlloc", RequestedResource::Device, Some(GIB * 8));
    usage.complete(oom, usage.own(committed), Some(GIB * 80), Some(&after)).device_free
}

#[test]
fn a_process_that_ends_before_it_is_sampled_still_held_its_memory() {
    let context = Bytes::mib(600);
    assert_eq!(free_at_failure(&GpuUsage::default(), GIB * 72, GIB * 80), Some(GIB * 8 - context));
    assert_eq!(free_at_failure(&GpuUsage::default(), GIB * 8, GIB * 10), Some(GIB * 2 - context));
}

#[test]
fn a_sample_taken_during_a_call_does_not_count() {
    let mut usage = GpuUsage::default();
    for (seen, committed) in [(1, 0), (11, 10), (41, 10)] {
        let seen = Some(GIB * seen);
        usage.observe(
            &Reading { device_used: seen, process_device: seen, ..Reading::default() },
            GIB * committed,
        );
    }
    assert_eq!(free_at_failure(&usage, GIB * 40, GIB * 80), Some(GIB * 39));
}
