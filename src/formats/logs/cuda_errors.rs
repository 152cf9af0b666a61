//! Parses plain CUDA errors, which say nothing about the GPU's memory state.

use gpumem_core::model::{Oom, OomScenario, RequestedResource};

use super::parsed_message::{MessageQuality, ParsedMessage};
use super::span::LogSpan;
use super::table;

/// How far to search before an error for a traceback's last frame and its source line.
const LAST_FRAME: usize = 400;
/// How far to search after an error for the call or size that some messages name.
const REST_OF_MESSAGE: usize = 250;
/// How far to search before an error for a size given earlier on the same line.
const START_OF_LINE: usize = 100;
/// How far to search after an error for words showing that it is about on-chip memory.
const LOOKALIKE: usize = 80;
/// Bounds the search in a log that is full of unrelated errors.
const MAX_ERRORS: usize = 100;

const OUT_OF_MEMORY: &str = r"
    (?:cuda|hip)\]? (?:driver|runtime)? (?:error|failure|failed|:|\() .{0,24}? out of memory
    | (?:cuda|rmm)_error_out_of_memory | cudaerrormemoryallocation | hiperroroutofmemory
    | (?:cu|hip)(?:fft|[a-z]{3,6}_status)_alloc(?:ation)?_failed
    | allocation on device | dst tensor is not initialized
    | (?:cuda|hip) out of memory | cuda error 2 at .{0,200}? out of memory
    | cudasuccess \(2 vs\. 0\) | gpuassert: out of memory | erroroutofdevicememory | bad_alloc: out_of_memory
    | resourceexhaustederror .{0,200}? failed to allocate memory
    | resource_exhausted: error allocating device buffer | error 2: out of memory
    | resource_exhausted .{0,60}? memory | outofmemoryerror
    | (?:cu|cuda)[a-z_]* (?:failed|\(.{0,80}?\)):? out of memory";
/// Matches the words of PyTorch's device allocators, whose figures a paste may leave out.
const OF_PYTORCH: &str = r"torch (?:\.cuda)? \.outofmemoryerror | allocation on device";
/// Matches a CUDA library's `ALLOC_FAILED` status, which it also returns after a kernel has failed.
const LIBRARY_STATUS: &str = "_alloc(?:ation)?_failed";
const KERNEL_FAILED: &str =
    r"thread: \[[0-9,]+\] assertion | device-side assert triggered | illegal memory access was";
const PINNING: &str = r"
    pin_memory = true | \.pin_memory\( | in pin memory thread | cudahostalloc | cudamallochost
    | cumemhostalloc | cumemallochost | hostregister | cachinghostallocator | alloc_pinned";
const STARTING: &str = "
    primaryctxretain | cuctxcreate | cuinit | cudagetdevicecount | cudasetdevice | cudamemgetinfo";

/// The CUDA calls that may be named near an error: the pattern, the name to report, and the
/// resource that the call allocates. The first match wins.
const CALLS: [(&str, &str, RequestedResource); 8] = [
    ("cumemaddressreserve", "cuMemAddressReserve", RequestedResource::Addresses),
    (
        "device get (?:default)? mempool | memget (?:default)? mempool",
        "cuDeviceGetMemPool",
        RequestedResource::Addresses,
    ),
    ("mempoolcreate", "cuMemPoolCreate", RequestedResource::Addresses),
    ("graphaddmemallocnode", "cuGraphAddMemAllocNode", RequestedResource::Addresses),
    (PINNING, "Pinning", RequestedResource::Pinned),
    (STARTING, "Starting CUDA", RequestedResource::Context),
    ("cumemcreate", "cuMemCreate", RequestedResource::Device),
    ("cudamalloc | cumemalloc", "cudaMalloc", RequestedResource::Device),
];

/// Returns the text before an error, starting at the innermost traceback frame, which is the one
/// that failed.
fn last_frame_before(error: LogSpan) -> LogSpan {
    error.preceding(LAST_FRAME).since(r#"file " [^"]* ", line"#)
}

/// Parses a generic CUDA or HIP out-of-memory error.
pub fn cuda_error(text: LogSpan) -> Option<ParsedMessage> {
    // Pinning host memory can also fail with "invalid argument".
    let failed_pinning = || {
        let mut errors = text.all("cuda error: invalid argument").take(MAX_ERRORS);
        errors.find(|error| last_frame_before(error.span).has(PINNING))
    };
    let mut errors = text.all(OUT_OF_MEMORY).take(MAX_ERRORS);
    let error = errors.find(|error| !table::has_lookalike(error.span.widened(0, LOOKALIKE)));
    let error = error.or_else(failed_pinning)?.span;
    let after = error.following(REST_OF_MESSAGE).until("traceback | file \"");
    let near = [last_frame_before(error), error, after];
    let known = CALLS.iter().find(|(pattern, ..)| near.iter().any(|near| near.has(pattern)));
    let size = "failed to allocate SIZE";
    let requested = error.widened(START_OF_LINE, REST_OF_MESSAGE).size(size);
    let is_device = requested.is_some() || error.widened(LOOKALIKE, LOOKALIKE).has(OF_PYTORCH);
    let unnamed = if is_device { RequestedResource::Device } else { RequestedResource::Unknown };
    let (call, resource) = known.map_or(("", unnamed), |&(_, call, resource)| (call, resource));
    let device_total = after.size("total memory reported: ([0-9]+)");
    let mut oom = Oom { device_total, ..Oom::new(call, resource, requested) };
    if error.has(LIBRARY_STATUS) {
        let has_failed = error.all_before().has(KERNEL_FAILED);
        let occasion = if has_failed { OomScenario::AfterAssert } else { OomScenario::Workspace };
        oom.circumstances.occasion = Some(occasion);
    }
    ParsedMessage::at(MessageQuality::Bare, error, oom)
}
