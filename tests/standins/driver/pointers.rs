//! Tells what lies at an address, which only `attach` asks.

use std::ffi::c_int;

use crate::abi::{INVALID_VALUE, Out, SUCCESS, Status};
use crate::memory::{self, RangeKind};

const CU_MEMORYTYPE_HOST: u64 = 1;
const CU_MEMORYTYPE_DEVICE: u64 = 2;

/// As on a real driver, an address with nothing at it gives zeros and no error.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttributes(
    count: u32,
    attributes: *const c_int,
    places: *const Out<u64>,
    address: u64,
) -> Status {
    let (start, size, memory, device) = match memory::range_of(address) {
        Some((start, size, RangeKind::Device(it))) => {
            (start, size, CU_MEMORYTYPE_DEVICE, it as u64)
        }
        Some((start, size, RangeKind::Pinned)) => (start, size, CU_MEMORYTYPE_HOST, 0),
        _ => (0, 0, 0, 0),
    };
    for index in 0..count as usize {
        // SAFETY: the caller passes `count` attributes, and a word for each.
        let (attribute, place) =
            unsafe { (attributes.add(index).read(), places.add(index).read()) };
        place.set(match attribute {
            2 => memory,
            9 => device,
            11 | 19 => start,
            12 | 18 => size,
            8 | 17 => 0,
            _ => return INVALID_VALUE,
        });
    }
    SUCCESS
}
