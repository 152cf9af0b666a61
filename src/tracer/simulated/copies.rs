//! Simulates copies and memsets. Data that is copied to a device is dropped, and zeros come back.

use std::ffi::c_int;

use crate::abi::{SUCCESS, Status, getpagesize};
use crate::cupti::traced;
use crate::{memory, operations};

const MADV_DONTNEED: c_int = 4;
/// A copy to the host of more than this many bytes takes no host memory.
const LARGE_COPY: u64 = 1 << 20;

unsafe extern "C" {
    fn madvise(start: u64, length: u64, advice: c_int) -> c_int;
}

/// Whole pages of a large range are dropped rather than written, so that a model's weights can be
/// moved to the host without filling it. Those of a shared mapping then keep their contents.
///
/// # Safety
/// The range must be writable host memory.
unsafe fn clear(start: u64, size: u64) {
    let (page, end) = (getpagesize() as u64, start + size);
    let (first, last) = (start.next_multiple_of(page), end / page * page);
    // SAFETY: the caller guarantees the range, and the pages lie within it.
    unsafe {
        let zero = |from: u64, to: u64| (from as *mut u8).write_bytes(0, (to - from) as usize);
        if size > LARGE_COPY && madvise(first, last - first, MADV_DONTNEED) == 0 {
            zero(start, first);
            zero(last, end);
        } else {
            zero(start, end);
        }
    }
}

/// The addresses tell the direction, as with `cudaMemcpyDefault`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaMemcpy(target: u64, source: u64, size: u64) -> Status {
    if size == 0 {
        return SUCCESS;
    }
    let is_on_device = |address| memory::device_of(address).is_some();
    // The asynchronous forms are reported, because the tracer would time a synchronous one.
    let name = match (is_on_device(target), is_on_device(source)) {
        (true, true) => "cuMemcpyDtoDAsync_v2",
        (true, false) => "cuMemcpyHtoDAsync_v2",
        (false, true) => {
            operations::note_read();
            // SAFETY: the caller guarantees `size` writable bytes at the target.
            unsafe { clear(target, size) };
            "cuMemcpyDtoHAsync_v2"
        }
        (false, false) => {
            // SAFETY: the caller guarantees `size` bytes at both addresses.
            unsafe { (target as *mut u8).copy_from(source as *const u8, size as usize) };
            return SUCCESS;
        }
    };
    traced(name, &[target, source, size], || SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyPeerAsync(
    target: u64,
    _: c_int,
    source: u64,
    _: c_int,
    size: u64,
) -> Status {
    traced("cuMemcpyPeer", &[target, 0, source, 0, size], || SUCCESS)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudaMemset(target: u64, value: c_int, size: u64) -> Status {
    traced("cuMemsetD8_v2", &[target, value as u64, size], || SUCCESS)
}
