//! Lists the CUDA driver functions that are traced, and where their arguments are.

use super::record::op;

/// Says where the tracer reads one argument of a driver call from. CUPTI passes a function's
/// arguments as a structure, in which each of those used here has a word of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum ArgumentSource {
    Fixed(u64),
    /// This is the argument at that position.
    Word(usize),
    /// This is the word at an offset in bytes from the pointer argument at a position. It is read
    /// only if the call succeeded.
    Result(usize, usize),
    /// This is like `Result`, but it is also read if the call failed.
    Input(usize, usize),
    /// This is the size of the array that the second argument describes.
    ArraySize(CudaArrayKind),
    /// These are the size and the direction of the copy that the first argument describes.
    CopySize(&'static CopyLayout),
    CopyDirection(&'static CopyLayout),
    /// This is the total size of the copies in a batch.
    BatchSize,
    Batch3dSize,
    /// This is the size of the one `CUDA_MEMCPY3D_BATCH_OP` that the first argument points to.
    Operation3dSize,
    /// This is the address that the `CUgraphNodeParams` at a position frees, or 0 for another type
    /// of node.
    FreedByNode(usize),
}

/// The kind of CUDA array that a call creates, which decides the layout of its descriptor.
#[derive(Clone, Copy, PartialEq)]
pub enum CudaArrayKind {
    Flat,
    Deep,
    Mipmapped,
}

/// The byte offsets of the fields in a `CUDA_MEMCPY2D` or a `CUDA_MEMCPY3D`.
#[derive(PartialEq)]
pub struct CopyLayout {
    pub source_type: usize,
    pub target_type: usize,
    /// The height and the depth follow the width, a word each.
    pub width: usize,
    pub dimensions: usize,
}

use ArgumentSource::{ArraySize, CopyDirection, CopySize, Fixed, Input, Result, Word};

/// This is the value that a function returns through its first argument.
const OUT: ArgumentSource = Result(0, 0);
const NOTHING: ArgumentSource = Fixed(0);

/// These numbers stand for a copy's direction in a record.
pub mod copy_direction {
    pub const UNKNOWN: u64 = 0;
    pub const TO_DEVICE: u64 = 1;
    pub const TO_HOST: u64 = 2;
    pub const ON_DEVICE: u64 = 3;
    pub const ON_HOST: u64 = 4;
}
const ANY_DIRECTION: ArgumentSource = Fixed(copy_direction::UNKNOWN);
const TO_DEVICE: ArgumentSource = Fixed(copy_direction::TO_DEVICE);
const TO_HOST: ArgumentSource = Fixed(copy_direction::TO_HOST);
const ON_DEVICE: ArgumentSource = Fixed(copy_direction::ON_DEVICE);

// These are byte offsets in the driver's structures. The library has no bindings to take them from,
// so a test holds them to cudarc's.
pub const MAX_SIZE_OFFSET: usize = 24;
pub const LOCATION_OFFSET: usize = 8;
pub const NODE_SIZE_OFFSET: usize = 104;
pub const NODE_ADDRESS_OFFSET: usize = 112;
/// The parameters of a node of any type begin at this offset in `CUgraphNodeParams`.
pub const ANY_NODE_OFFSET: usize = 16;
pub const COPY_2D: CopyLayout =
    CopyLayout { source_type: 16, target_type: 72, width: 112, dimensions: 2 };
pub const COPY_3D: CopyLayout =
    CopyLayout { source_type: 32, target_type: 120, width: 176, dimensions: 3 };
pub const BATCH_3D_EXTENT_OFFSET: usize = 80;
pub const BATCH_3D_STRIDE: usize = 112;

/// Returns the arguments of `op::GRAPH_NODE`, for parameters that lie at that offset from that
/// pointer argument.
const fn node(position: usize, offset: usize) -> [ArgumentSource; 4] {
    let address = Result(position, offset + NODE_ADDRESS_OFFSET);
    let freed = if offset == 0 { NOTHING } else { ArgumentSource::FreedByNode(position) };
    [address, Input(position, offset + NODE_SIZE_OFFSET), Word(1), freed]
}

/// Each entry has a function's name, the kind of record that it makes, and that record's arguments.
/// A name stands for itself and its per-thread-stream forms. A final `*` matches any ending.
pub const FUNCTIONS: &[(&str, u16, &[ArgumentSource])] = &[
    ("cuMemAlloc_v2", op::ALLOC, &[OUT, Word(1)]),
    ("cuMemAllocPitch_v2", op::ALLOC, &[OUT, Word(2), Word(3), Result(1, 0)]),
    ("cuMemAllocManaged", op::MANAGED, &[OUT, Word(1)]),
    ("cuMemHostAlloc", op::PINNED, &[OUT, Word(1)]),
    ("cuMemAllocHost_v2", op::PINNED, &[OUT, Word(1)]),
    ("cuMemHostRegister_v2", op::PINNED, &[Word(0), Word(1)]),
    ("cuMemFree_v2", op::FREE, &[Word(0)]),
    ("cuMemFreeAsync", op::FREE, &[Word(0), NOTHING, Fixed(1), Word(1)]),
    ("cuMemFreeHost", op::FREE, &[Word(0)]),
    ("cuMemHostUnregister", op::FREE, &[Word(0)]),
    ("cuMemAllocAsync", op::POOL_ALLOC, &[OUT, Word(1), Fixed(0), Word(2)]),
    ("cuMemAllocFromPoolAsync", op::POOL_ALLOC, &[OUT, Word(1), Word(2), Word(3)]),
    ("cuDeviceGetMemPool", op::DEFAULT_POOL, &[OUT]),
    ("cuDeviceGetDefaultMemPool", op::DEFAULT_POOL, &[OUT]),
    ("cuMemGetMemPool", op::DEFAULT_POOL, &[OUT, NOTHING, Input(1, 0), Word(2)]),
    ("cuMemGetDefaultMemPool", op::DEFAULT_POOL, &[OUT, NOTHING, Input(1, 0), Word(2)]),
    (
        "cuMemPoolCreate",
        op::POOL_CREATE,
        &[OUT, Input(1, MAX_SIZE_OFFSET), Input(1, LOCATION_OFFSET), Input(1, 0)],
    ),
    ("cuMemPoolDestroy", op::POOL_DESTROY, &[Word(0)]),
    ("cuMemPoolTrimTo", op::POOL_TRIM, &[Word(0), Word(1)]),
    ("cuMemPoolSetAttribute", op::POOL_THRESHOLD, &[Word(0), Result(2, 0)]),
    ("cuGraphAddMemAllocNode", op::GRAPH_NODE, &node(4, 0)),
    ("cuGraphAddMemFreeNode", op::GRAPH_NODE, &[NOTHING, NOTHING, Word(1), Word(4)]),
    ("cuGraphAddNode", op::GRAPH_NODE, &node(4, ANY_NODE_OFFSET)),
    ("cuGraphAddNode_v2", op::GRAPH_NODE, &node(5, ANY_NODE_OFFSET)),
    ("cuGraphAddNode_v3", op::GRAPH_NODE, &node(5, ANY_NODE_OFFSET)),
    // `cuStreamBeginCaptureToCig` records commands for a graphics queue, and makes no graph.
    ("cuStreamBeginCapture", op::CAPTURE_BEGIN, &[Word(0)]),
    ("cuStreamBeginCapture_v2", op::CAPTURE_BEGIN, &[Word(0)]),
    ("cuStreamBeginCaptureToGraph", op::CAPTURE_BEGIN, &[Word(0)]),
    ("cuStreamBeginRecaptureToGraph", op::CAPTURE_BEGIN, &[Word(0)]),
    ("cuStreamEndCapture", op::CAPTURE_END, &[Word(0), NOTHING, Result(1, 0)]),
    ("cuGraphInstantiate*", op::INSTANTIATE, &[OUT, NOTHING, Word(1)]),
    ("cuGraphLaunch", op::GRAPH_LAUNCH, &[Word(0)]),
    ("cuGraphDestroy", op::GRAPH_DESTROY, &[Word(0)]),
    ("cuGraphExecDestroy", op::GRAPH_DESTROY, &[Word(0)]),
    ("cuDeviceGraphMemTrim", op::GRAPH_TRIM, &[]),
    ("cuMemAddressReserve", op::RESERVE, &[OUT, Word(1)]),
    ("cuMemAddressFree", op::UNRESERVE, &[Word(0)]),
    ("cuMemCreate", op::CREATE, &[OUT, Word(1), Input(2, LOCATION_OFFSET)]),
    ("cuMemRetainAllocationHandle", op::RETAIN, &[OUT]),
    ("cuMemRelease", op::RELEASE, &[Word(0)]),
    ("cuMemMap", op::MAP, &[Word(0), Word(1), Word(3)]),
    ("cuMemUnmap", op::UNMAP, &[Word(0), Word(1)]),
    ("cuArrayCreate_v2", op::ARRAY, &[OUT, ArraySize(CudaArrayKind::Flat)]),
    ("cuArray3DCreate_v2", op::ARRAY, &[OUT, ArraySize(CudaArrayKind::Deep)]),
    ("cuMipmappedArrayCreate", op::ARRAY, &[OUT, ArraySize(CudaArrayKind::Mipmapped)]),
    ("cuArrayDestroy", op::ARRAY_DESTROY, &[Word(0)]),
    ("cuMipmappedArrayDestroy", op::ARRAY_DESTROY, &[Word(0)]),
    ("cuIpcOpenMemHandle*", op::IMPORT, &[OUT]),
    ("cuIpcCloseMemHandle", op::FREE, &[Word(0)]),
    ("cuMemcpy", op::COPY, &[ANY_DIRECTION, Word(2)]),
    ("cuMemcpyAsync", op::COPY, &[ANY_DIRECTION, Word(2)]),
    ("cuMemcpyHtoD_v2", op::COPY, &[TO_DEVICE, Word(2)]),
    ("cuMemcpyHtoDAsync_v2", op::COPY, &[TO_DEVICE, Word(2)]),
    ("cuMemcpyDtoH_v2", op::COPY, &[TO_HOST, Word(2)]),
    ("cuMemcpyDtoHAsync_v2", op::COPY, &[TO_HOST, Word(2)]),
    ("cuMemcpyDtoD_v2", op::COPY, &[ON_DEVICE, Word(2)]),
    ("cuMemcpyDtoDAsync_v2", op::COPY, &[ON_DEVICE, Word(2)]),
    ("cuMemcpyHtoA_v2", op::COPY, &[TO_DEVICE, Word(3)]),
    ("cuMemcpyHtoAAsync_v2", op::COPY, &[TO_DEVICE, Word(3)]),
    ("cuMemcpyAtoH_v2", op::COPY, &[TO_HOST, Word(3)]),
    ("cuMemcpyAtoHAsync_v2", op::COPY, &[TO_HOST, Word(3)]),
    ("cuMemcpyDtoA_v2", op::COPY, &[ON_DEVICE, Word(3)]),
    ("cuMemcpyAtoD_v2", op::COPY, &[ON_DEVICE, Word(3)]),
    ("cuMemcpyAtoA_v2", op::COPY, &[ON_DEVICE, Word(4)]),
    ("cuMemcpyPeer*", op::COPY, &[ON_DEVICE, Word(4)]),
    ("cuMemcpy2D_v2", op::COPY, &[CopyDirection(&COPY_2D), CopySize(&COPY_2D)]),
    ("cuMemcpy2DAsync_v2", op::COPY, &[CopyDirection(&COPY_2D), CopySize(&COPY_2D)]),
    ("cuMemcpy2DUnaligned_v2", op::COPY, &[CopyDirection(&COPY_2D), CopySize(&COPY_2D)]),
    ("cuMemcpy3D_v2", op::COPY, &[CopyDirection(&COPY_3D), CopySize(&COPY_3D)]),
    ("cuMemcpy3DAsync_v2", op::COPY, &[CopyDirection(&COPY_3D), CopySize(&COPY_3D)]),
    ("cuMemcpy3DPeer*", op::COPY, &[CopyDirection(&COPY_3D), CopySize(&COPY_3D)]),
    ("cuMemcpyBatchAsync*", op::COPY, &[ANY_DIRECTION, ArgumentSource::BatchSize]),
    ("cuMemcpy3DBatchAsync*", op::COPY, &[ANY_DIRECTION, ArgumentSource::Batch3dSize]),
    ("cuMemcpyWithAttributesAsync", op::COPY, &[ANY_DIRECTION, Word(2)]),
    ("cuMemcpy3DWithAttributesAsync", op::COPY, &[ANY_DIRECTION, ArgumentSource::Operation3dSize]),
    ("cuCtxSynchronize*", op::SYNC, &[]),
    ("cuStreamSynchronize", op::SYNC, &[]),
    ("cuEventSynchronize", op::SYNC, &[]),
    ("cuDeviceGetUuid*", op::UUID, &[OUT, Result(0, 8)]),
    ("cuDevicePrimaryCtxRetain", op::CONTEXT, &[]),
    ("cuDevicePrimaryCtxReset*", op::RESET, &[]),
    ("cuCtxCreate*", op::CONTEXT, &[OUT]),
    ("cuInit", op::CONTEXT, &[]),
    ("cuModuleLoad*", op::OTHER, &[]),
    ("cuLibraryLoad*", op::OTHER, &[]),
    ("cuStreamCreate*", op::OTHER, &[]),
    ("cuLaunchKernel*", op::OTHER, &[]),
];

/// Returns whether a name from a table such as `FUNCTIONS` stands for this function.
pub fn stands_for(known: &str, name: &str) -> bool {
    let name = name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
    known.strip_suffix('*').map_or(name == known, |start| name.starts_with(start))
}

pub fn find(name: &str) -> Option<usize> {
    FUNCTIONS.iter().position(|&(known, ..)| stands_for(known, name))
}

/// Returns a function's name as CUDA's documentation spells it.
pub fn title(function: u16) -> &'static str {
    match FUNCTIONS.get(usize::from(function)) {
        Some((name, ..)) => name.trim_end_matches('*').trim_end_matches("_v2"),
        None => "a driver call",
    }
}
