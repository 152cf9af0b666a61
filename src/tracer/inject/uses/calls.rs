//! Lists the driver functions that can use a block, and where their arguments name it.

use gpumem_protocol::functions::{BATCH_3D_STRIDE, stands_for};
use gpumem_protocol::uses::UseKind;

/// The sizes in bytes of `CUDA_MEMCPY2D`, `CUDA_MEMCPY3D` and `CUgraphNodeParams`.
const COPY_2D: usize = 128;
const COPY_3D: usize = 200;
pub const ANY_NODE: usize = 256;
/// These leading bytes of a `CUDA_RESOURCE_DESC` or a `CUDA_MEMSET_NODE_PARAMS` hold its address.
const ADDRESS_FIELDS: usize = 16;

/// Where a driver call keeps the addresses that it uses. A position counts words in CUPTI's
/// structure of the call's arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum UseSource {
    /// The positions are those of the function, of `kernelParams` and of `extra`.
    Launch(usize, usize, Option<usize>),
    /// The first three words hold the target and the source.
    PlainCopy,
    /// The source is on the host, so the data itself can be searched for addresses.
    Upload,
    /// The source may be on either side, so it cannot be read.
    AnyCopy,
    /// The word at this position is an address or a handle.
    Word(usize, UseKind),
    /// The word at this position points to a structure of so many bytes.
    Structure(usize, usize, UseKind),
    /// The first two words are arrays of targets and sources, and the fourth is their length.
    Batch,
    /// The first word is the number of operations, and the second their array.
    Batch3d,
    /// The first word points to a `CUtensorMap` of the address at this position.
    TensorMap(usize),
    /// The word at this position points to a `CUDA_KERNEL_NODE_PARAMS`.
    KernelNode(usize),
    /// The word at this position points to a `CUgraphNodeParams`.
    AnyNode(usize),
    /// The call names no address, and is reported as it is.
    Event(UseKind),
    /// The call frees kernels, whose handles may then be used again.
    Unload,
}

use UseKind::{Exported, GraphLaunch, GraphNode, Shared, Stored, Unreadable};
use UseSource::{
    AnyCopy, AnyNode, Batch, Batch3d, Event, KernelNode, Launch, PlainCopy, Structure, TensorMap,
    Unload, Upload, Word,
};

/// The first entry that stands for a function applies. Names are written as in `FUNCTIONS`.
pub const USERS: &[(&str, UseSource)] = &[
    ("cuLaunchKernel", Launch(0, 6, Some(7))),
    ("cuLaunchKernelEx", Launch(1, 2, Some(3))),
    ("cuLaunchCooperativeKernel", Launch(0, 6, None)),
    ("cuLaunchCooperativeKernelMultiDevice", Event(Unreadable)),
    ("cuLaunch", Event(Unreadable)),
    ("cuLaunchGrid*", Event(Unreadable)),
    ("cuMemcpyHtoD_v2", Upload),
    ("cuMemcpyHtoDAsync_v2", Upload),
    ("cuMemcpy", AnyCopy),
    ("cuMemcpyAsync", AnyCopy),
    ("cuMemcpyWithAttributesAsync", AnyCopy),
    ("cuMemcpyDto*", PlainCopy),
    ("cuMemcpyAtoD_v2", PlainCopy),
    ("cuMemcpyPeer*", PlainCopy),
    ("cuMemcpy2D_v2", Structure(0, COPY_2D, UseKind::Copy)),
    ("cuMemcpy2DAsync_v2", Structure(0, COPY_2D, UseKind::Copy)),
    ("cuMemcpy2DUnaligned_v2", Structure(0, COPY_2D, UseKind::Copy)),
    ("cuMemcpy3D_v2", Structure(0, COPY_3D, UseKind::Copy)),
    ("cuMemcpy3DAsync_v2", Structure(0, COPY_3D, UseKind::Copy)),
    ("cuMemcpy3DPeer*", Structure(0, COPY_3D, UseKind::Copy)),
    ("cuMemcpy3DWithAttributesAsync", Structure(0, BATCH_3D_STRIDE, UseKind::Copy)),
    ("cuMemcpyBatchAsync*", Batch),
    ("cuMemcpy3DBatchAsync*", Batch3d),
    ("cuMemsetD*", Word(0, UseKind::Copy)),
    ("cuStreamWaitValue*", Word(1, UseKind::Copy)),
    ("cuStreamWriteValue*", Word(1, UseKind::Copy)),
    ("cuStreamBatchMemOp*", Event(Unreadable)),
    ("cuMemBatchDecompressAsync", Event(Unreadable)),
    ("cuTensorMapEncode*", TensorMap(2)),
    ("cuTensorMapReplaceAddress", TensorMap(1)),
    ("cuTexObjectCreate", Structure(1, ADDRESS_FIELDS, Stored)),
    ("cuTexRefSetAddress*", Word(2, Stored)),
    ("cuGraphAddKernelNode*", KernelNode(4)),
    ("cuGraphKernelNodeSetParams*", KernelNode(1)),
    ("cuGraphExecKernelNodeSetParams*", KernelNode(2)),
    ("cuGraphAddMemcpyNode", Structure(4, COPY_3D, GraphNode)),
    ("cuGraphMemcpyNodeSetParams", Structure(1, COPY_3D, GraphNode)),
    ("cuGraphExecMemcpyNodeSetParams", Structure(2, COPY_3D, GraphNode)),
    ("cuGraphAddMemsetNode", Structure(4, ADDRESS_FIELDS, GraphNode)),
    ("cuGraphMemsetNodeSetParams", Structure(1, ADDRESS_FIELDS, GraphNode)),
    ("cuGraphExecMemsetNodeSetParams", Structure(2, ADDRESS_FIELDS, GraphNode)),
    ("cuGraphAddNode", AnyNode(4)),
    ("cuGraphAddNode_v*", AnyNode(5)),
    ("cuGraphNodeSetParams", AnyNode(1)),
    ("cuGraphExecNodeSetParams", AnyNode(2)),
    ("cuGraphLaunch", Event(GraphLaunch)),
    ("cuIpcGetMemHandle", Word(1, Shared)),
    // GPUDirect RDMA and Storage register a buffer through these two.
    ("cuPointerSetAttribute", Word(2, Shared)),
    ("cuMemGetHandleForAddressRange", Word(1, Shared)),
    ("cuMemExportToShareableHandle", Word(1, Exported)),
    ("cuModuleUnload", Unload),
    ("cuLibraryUnload", Unload),
];

/// Returns a function's index in `USERS`.
pub fn find(name: &str) -> Option<usize> {
    USERS.iter().position(|(known, _)| stands_for(known, name))
}
