//! Describes a simulated GPU as CUDA does. PyTorch chooses its kernels, and so its temporary
//! tensors, by these figures.

use std::ffi::c_int;

use gpumem_protocol::simulated::uuid_byte;

use crate::node::NODE;

const KIB: c_int = 1024;
/// A profile gives only the bandwidth, so every GPU has this many bits in its memory bus.
const BUS_WIDTH: c_int = 4096;
/// These are the sizes of `cudaDeviceProp` in CUDA 12 and in CUDA 13.
pub const SIZE_IN_12: usize = 1032;
pub const SIZE_IN_13: usize = 1008;
const UUID_OFFSET: usize = 256;
const TOTAL_OFFSET: usize = 288;

/// Returns a multiprocessor's threads, blocks and KiB of shared memory, from the table of compute
/// capabilities in CUDA's programming guide.
pub fn multiprocessor_limits() -> (c_int, c_int, c_int) {
    match NODE.capability {
        ..=74 => (2048, 32, 96),
        75..80 => (1024, 16, 64),
        80 => (2048, 32, 164),
        81..=88 => (1536, 16, 100),
        90..110 => (2048, 32, 228),
        _ => (1536, 24, 100),
    }
}

/// Returns how many threads the GPU can hold at once.
pub fn resident_threads() -> u64 {
    u64::from(NODE.multiprocessors) * multiprocessor_limits().0 as u64
}

/// Lists each `CUdevice_attribute` that is not zero, with its value, and its field's offsets in
/// the `cudaDeviceProp` of CUDA 12 and 13. An offset of 0 means that there is no such field.
fn attributes(index: u8) -> [(c_int, c_int, [usize; 2]); 38] {
    let (threads, blocks, shared) = multiprocessor_limits();
    let capability = NODE.capability as c_int;
    let reserved_shared = c_int::from(capability >= 80) * KIB;
    // The clock is in kHz, and each of its ticks moves the bus's bits twice.
    let memory_clock = (u64::from(NODE.bandwidth) * 4_000_000 / BUS_WIDTH as u64) as c_int;
    [
        (1, 1024, [320, 320]), // maxThreadsPerBlock
        (2, 1024, [324, 324]), // maxThreadsDim
        (3, 1024, [328, 328]),
        (4, 64, [332, 332]),
        (5, c_int::MAX, [336, 336]), // maxGridSize
        (6, 0xffff, [340, 340]),
        (7, 0xffff, [344, 344]),
        (8, 48 * KIB, [296, 296]),    // sharedMemPerBlock
        (9, 64 * KIB, [352, 352]),    // totalConstMem
        (10, 32, [308, 308]),         // warpSize
        (11, c_int::MAX, [312, 312]), // memPitch
        (12, 64 * KIB, [304, 304]),   // regsPerBlock
        (14, 512, [368, 368]),        // textureAlignment
        (16, NODE.multiprocessors as c_int, [388, 384]), // multiProcessorCount
        (19, 1, [400, 392]),          // canMapHostMemory
        (31, 1, [576, 560]),          // concurrentKernels
        (33, index.into(), [584, 568]), // pciBusID
        (38, 50 * KIB * KIB, [616, 596]), // l2CacheSize
        (39, threads, [624, 604]),    // maxThreadsPerMultiProcessor
        (40, 2, [600, 584]),          // asyncEngineCount
        (41, 1, [604, 588]),          // unifiedAddressing
        (75, capability / 10, [360, 360]), // major
        (76, capability % 10, [364, 364]), // minor
        (78, 1, [628, 608]),          // streamPrioritiesSupported
        (81, shared * KIB, [640, 624]), // sharedMemPerMultiprocessor
        (82, 64 * KIB, [648, 632]),   // regsPerMultiprocessor
        (95, 1, [688, 668]),          // cooperativeLaunch
        (97, shared * KIB - reserved_shared, [696, 672]), // sharedMemPerBlockOptin
        (99, 1, [728, 704]),          // hostRegisterSupported
        (102, 1, [0, 0]),             // VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        (103, 1, [0, 0]),             // HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
        (106, blocks, [712, 688]),    // maxBlocksPerMultiProcessor
        (111, reserved_shared, [720, 696]), // reservedSharedMemPerBlock
        (115, 1, [744, 720]),         // memoryPoolsSupported
        (120, c_int::from(capability >= 90), [772, 748]), // clusterLaunch
        (13, 1_000_000, [0, 0]),      // CLOCK_RATE, which programs divide by
        (37, BUS_WIDTH, [612, 592]),  // memoryBusWidth
        (36, memory_clock, [0, 0]),   // MEMORY_CLOCK_RATE
    ]
}

pub fn attribute(which: c_int, index: u8) -> c_int {
    attributes(index).into_iter().find(|&(id, ..)| id == which).map_or(0, |(_, value, _)| value)
}

/// Returns the bytes of a `cudaDeviceProp`, whose size tells CUDA's version.
pub fn device_properties<const SIZE: usize>(index: u8) -> [u8; SIZE] {
    let mut bytes = [0; SIZE];
    let mut put =
        |offset: usize, field: &[u8]| bytes[offset..][..field.len()].copy_from_slice(field);
    for (_, value, offsets) in attributes(index).into_iter().filter(|(.., it)| *it != [0, 0]) {
        // The wider fields are little-endian too, so their low halves come first.
        put(offsets[usize::from(SIZE == SIZE_IN_13)], &value.to_le_bytes());
    }
    put(0, &NODE.name.as_bytes()[..NODE.name.floor_char_boundary(UUID_OFFSET - 1)]);
    put(UUID_OFFSET, &[uuid_byte(index); 16]);
    put(TOTAL_OFFSET, &NODE.total.to_le_bytes());
    bytes
}
