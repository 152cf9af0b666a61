//! Parses the OOM messages of JAX, XLA and TensorFlow.

use gpumem_core::model::{
    AllocatorLimit, AllocatorState, Bytes, Framework, Oom, OomBasis, OomScenario, PoolKind,
    RequestedResource, SuggestedSetting,
};

use super::parsed_message::{MessageQuality, ParsedMessage, limit_if_stated};
use super::span::{LogMatch, LogSpan};

/// The compiler's budget is most of the GPU, so a request of more than this many times the budget
/// is beyond any limit.
const BEYOND_BUDGET: u64 = 2;
/// How far to search after an OOM for TensorFlow's advice.
const UP_TO_ADVICE: usize = 600;
/// How far to search after an OOM for the rest of its line, which names the allocator or says that
/// it is not a failure.
const REST_OF_LINE: usize = 120;
/// How far to search after a rounded size for the exact one in brackets.
const EXACT_SIZE: usize = 30;
/// How far to search after a `cuda_malloc_async` OOM for its statistics.
const ASYNC_STATISTICS: usize = 1000;
/// How far to search after an OOM, past a traceback, for the summary of the executable's buffers.
pub const UP_TO_BUFFERS: usize = 6000;
/// The length of one buffer's summary, including the long name of its operation.
const BUFFER_SUMMARY: usize = 2000;

const TENSORFLOW: &str = "
    tensorflow/core | tensorflow.python | /job:localhost | resourceexhaustederror | gpu_device.cc
    | oom when allocating";
const UNIFIED_MEMORY: &str = r#"tf_force_unified_memory ["'\]]* [=:] ["']? (?:1|true)"#;
const BFC_OPENING: &str = r"
    (?:allocator \(([a-z0-9_]+)\))? ran out of memory trying to allocate SIZE
    (?:\(rounded to ([0-9]+)\))?";
const STATISTICS: &str = "limit: [0-9]+ inuse: [0-9]+ maxinuse:";
/// The letter before it tells `InUse` from `MaxInUse` and the like.
const IN_USE: &str = "[^xs] inuse: ([0-9]+)";

/// Infers an allocator's resource from the name that XLA prints for it.
fn resource_of(allocator: &str) -> RequestedResource {
    if allocator.contains("host") || allocator.contains("pinned") {
        RequestedResource::Pinned
    } else if allocator.contains("cpu") {
        RequestedResource::Host
    } else {
        RequestedResource::Device
    }
}

/// Builds an OOM for the allocator of `resource`, adding what earlier lines say about the GPU.
fn oom(text: LogSpan, at: LogSpan, resource: RequestedResource, requested: Option<Bytes>) -> Oom {
    let so_far = text.widened(usize::MAX, 0);
    let is_tensorflow = so_far.has(TENSORFLOW) && !so_far.has("jax | pjrt");
    let framework = if is_tensorflow { Framework::TensorFlow } else { Framework::Xla };
    let mut state = match resource {
        RequestedResource::Host => {
            return Oom::new("the CPU allocator", RequestedResource::Host, requested);
        }
        RequestedResource::Pinned => AllocatorState {
            name: "XLA's pinned pool".into(),
            kind: Some(PoolKind::XlaHost),
            ..AllocatorState::of(Framework::Xla)
        },
        _ => AllocatorState { kind: Some(PoolKind::Xla), ..AllocatorState::of(framework) },
    };
    let mut oom = Oom { basis: OomBasis::MESSAGE, ..Oom::new(&state.name, resource, requested) };
    if resource == RequestedResource::Device {
        let before = at.all_before();
        oom.device_total = before.size("total memory: SIZE | name: [^,]{0,40}?- ([0-9]{1,3}gb)");
        state.limit = limit_if_stated(before.size("with SIZE memory"));
        let budget = before.size(r"base limit \(([0-9]+)\) | can't reduce memory use below SIZE");
        if let Some(budget) = budget
            && state.limit == AllocatorLimit::Unrecorded
            && requested > Some(budget * BEYOND_BUDGET)
        {
            state.limit = AllocatorLimit::Known(budget);
            let note = "That limit is the compiler's budget, which is somewhat less than the GPU.";
            oom.notes.push(note.into());
        }
    }
    let advises_async = at.following(UP_TO_ADVICE).has("tf_gpu_allocator");
    oom.recommends = advises_async.then_some(SuggestedSetting::TensorFlowAsync);
    add_executable_buffers(&mut oom, at.following(UP_TO_BUFFERS));
    if resource == RequestedResource::Device && so_far.has(UNIFIED_MEMORY) {
        oom.circumstances.occasion = Some(OomScenario::UnifiedMemory);
    }
    Oom { allocator: Some(state), ..oom }
}

/// Describes the executable's largest buffer, as in "f32[8,128] (4.0 KiB), from model.py:7".
fn largest_buffer(text: LogSpan) -> Option<String> {
    let found =
        text.find("(?:buffer 1: | allocations in hbm: 1\\.) size: ([0-9.]+ [kmgt]?) i? b?")?;
    let buffer = found.span.following(BUFFER_SUMMARY).until("buffer 2: | 2\\. size:");
    let shape = buffer.find(r"shape: ([a-z0-9]+ \[[0-9,]*\])")?.word(1);
    let mut words = format!("{shape} ({})", found.size(1)?);
    if let Some(source) = buffer.find(r#"[^/"]+" source_line=([0-9]+)"#) {
        let file = source.span.until("\"").as_written();
        words += &format!(", from {file}:{}", source.word(1));
    }
    Some(words)
}

/// Adds the executable's total and largest buffer, if the text after the OOM lists them.
pub fn add_executable_buffers(oom: &mut Oom, after: LogSpan) {
    if let Some(total) = after.size("total allocation: SIZE") {
        oom.needed_at_once = Some(total);
        oom.notes.push(format!(
            "This one executable needs {total} at once. Its \"fragmentation\" is only the \
             compiler's packing."
        ));
    }
    if let Some(buffer) = largest_buffer(after) {
        oom.notes.push(format!("Its largest buffer is {buffer}."));
        oom.circumstances.occasion = Some(OomScenario::CompiledFunction);
    }
}

fn bfc_warning(text: LogSpan) -> Option<ParsedMessage> {
    let opening = text.find(BFC_OPENING)?;
    let note = "BFC ran short, but its caller said that this is not a failure and went on.";
    let oom = Oom { recovered: true, notes: vec![note.into()], ..Oom::default() };
    ParsedMessage::at(MessageQuality::Warning, opening.span, oom)
}

fn read_dump(dump: LogSpan, pool: &mut AllocatorState) {
    let holes = dump.all("free at [0-9a-fx]+? (?:next [0-9]+)? of size ([0-9]+)");
    let holes: Vec<_> = holes.filter_map(|hole| hole.size(1)).collect();
    if let Some(limit) = dump.size("memory_limit_: ([0-9]+) | limit: ([0-9]+)") {
        pool.limit = AllocatorLimit::Known(limit);
    }
    pool.used = dump.size(IN_USE).or_else(|| dump.size("sum total of in-use chunks: SIZE"));
    let idle = holes.iter().copied().reduce(|a, b| a + b);
    let listed = pool.used.zip(idle).map(|(used, idle)| used + idle);
    pool.committed = dump
        .size("total bytes in pool: ([0-9]+) | total_region_allocated_bytes_: ([0-9]+)")
        .or(listed);
    // The dump's own LargestFreeBlock is always 0.
    pool.largest_idle = holes.into_iter().max();
}

/// Derives the GPU's free memory and other processes' use from the pool's size and the free memory
/// at start-up.
fn add_device_figures(oom: &mut Oom, before: LogSpan) {
    let Some(pool) = &oom.allocator else { return };
    if let Some(free) = before.size("free memory: SIZE") {
        oom.device_free =
            pool.committed.or(pool.limit.known()).map(|held| free.saturating_sub(held));
        oom.others = oom.device_total.map(|total| total.saturating_sub(free));
    }
    if let AllocatorLimit::Known(limit) = pool.limit
        && let Some((held, request)) = pool.committed.zip(oom.requested)
        && held + request <= limit
    {
        let note = "The pool was still below its limit, so it was the driver that failed.";
        oom.notes.push(note.into());
    }
}

/// Parses the BFC allocator's "ran out of memory" message and the dump that follows it.
pub fn bfc_dump(text: LogSpan) -> Option<ParsedMessage> {
    let is_fatal =
        |opening: &LogMatch| !opening.span.following(REST_OF_LINE).has("this is not a failure");
    let Some(opening) = text.all(BFC_OPENING).find(is_fatal) else { return bfc_warning(text) };
    let resource = resource_of(opening.word(1));
    let mut oom = oom(text, opening.span, resource, opening.size(3).or(opening.size(2)));
    if let Some(pool) = &mut oom.allocator {
        read_dump(opening.span.following(usize::MAX).until(BFC_OPENING), pool);
    }
    if resource == RequestedResource::Device {
        add_device_figures(&mut oom, opening.span.all_before());
    }
    ParsedMessage::at(MessageQuality::Full, opening.span, oom)
}

/// Parses an OOM of `cuda_malloc_async`. That allocator does not use BFC, and does not enforce the
/// limit that it prints.
pub fn async_allocator(text: LogSpan) -> Option<ParsedMessage> {
    let opening = text.find("cumemallocasync failed to allocate ([0-9]+) bytes")?;
    let message = opening.span.following(ASYNC_STATISTICS);
    let gpu = message.find("free memory/total memory: ([0-9]+)/([0-9]+)")?;
    let mut oom = oom(text, opening.span, RequestedResource::Device, opening.size(1));
    oom.device_free = gpu.size(1);
    oom.device_total = gpu.size(2);
    if let Some(state) = &mut oom.allocator {
        state.limit = AllocatorLimit::Absent;
        state.used = message.size(IN_USE);
    }
    ParsedMessage::at(MessageQuality::Full, opening.span, oom)
}

/// Parses the first of a series of failed pinned allocations. Each later line retries the same
/// request at 10% less.
pub fn pinned_retries(text: LogSpan) -> Option<ParsedMessage> {
    let first = text.find(
        "failed to alloc ([0-9]+) bytes on host
         | could not allocate pinned host memory of size: ([0-9]+)",
    )?;
    let oom = oom(text, first.span, RequestedResource::Pinned, first.first_size());
    ParsedMessage::at(MessageQuality::Partial, first.span, oom)
}

fn tensor_size(shape: &str, element: &str) -> Option<Bytes> {
    let width = match element {
        "complex128" => 16,
        "double" | "int64" | "uint64" | "complex64" => 8,
        "float" | "int32" | "uint32" => 4,
        "half" | "bfloat16" | "int16" | "uint16" => 2,
        "bool" | "int8" | "uint8" => 1,
        _ => return None,
    };
    shape.split(',').try_fold(Bytes(width), |size, extent| Some(size * extent.parse().ok()?))
}

/// Finds a message that names a failed request, and returns it with the requested size.
fn request_in(text: LogSpan) -> Option<(LogSpan, Option<Bytes>)> {
    if let Some(opening) = text.find(
        "out of (?:host|device)? memory while trying to allocate SIZE
         | failed to allocate request for SIZE | resource_exhausted: out of memory allocating SIZE",
    ) {
        let exact = opening.span.following(EXACT_SIZE).size(r"^\(SIZE\)");
        return Some((opening.span, exact.or(opening.first_size())));
    }
    let opening = text.find(
        r"oom when allocating tensor (?:with|of) shape \[([0-9,]+)\]
          (?:and type (half|double|float|bool|[a-z]+[0-9]+))?",
    )?;
    Some((opening.span, tensor_size(opening.word(1), opening.word(2))))
}

/// Parses an OOM that gives the requested size but no allocator statistics.
pub fn request_only(text: LogSpan) -> Option<ParsedMessage> {
    let (opening, requested) = request_in(text)?;
    let named = opening.following(REST_OF_LINE).find("(?:with|by) allocator ([a-z0-9_]{1,16})");
    let allocator = named.map_or("", |name| name.word(1));
    let resource =
        if opening.has("host memory") { RequestedResource::Pinned } else { resource_of(allocator) };
    let mut oom = oom(text, opening, resource, requested);
    add_statistics(&mut oom, text);
    ParsedMessage::at(MessageQuality::Partial, opening, oom)
}

/// Adds the figures at the end of a BFC dump, whose first lines a paste often leaves out.
fn add_statistics(oom: &mut Oom, text: LogSpan) {
    if let Some(pool) = oom.allocator.as_mut().filter(|_| text.has(STATISTICS)) {
        read_dump(text, pool);
        // Only some of the dump's free chunks may have been pasted.
        pool.largest_idle = None;
    }
}

/// Parses the end of a BFC dump, in a text that does not give the request.
pub fn statistics_only(text: LogSpan) -> Option<ParsedMessage> {
    let statistics = text.find(STATISTICS).filter(|_| request_in(text).is_none())?.span;
    let mut oom = oom(text, statistics, RequestedResource::Device, None);
    add_statistics(&mut oom, text);
    ParsedMessage::at(MessageQuality::Partial, statistics, oom)
}

/// Parses the first of BFC's failed attempts to allocate a region from the driver.
pub fn device_retries(text: LogSpan) -> Option<ParsedMessage> {
    let first =
        text.find(r"failed to allocate [0-9.]+ [kmgt]?i?b? \(([0-9]+) bytes\) from device")?;
    let mut oom = oom(text, first.span, RequestedResource::Device, first.size(1));
    let note = "BFC retries with a tenth less each time, so these lines alone need not be fatal.";
    oom.notes.push(note.into());
    Some(ParsedMessage {
        quality: MessageQuality::Bare,
        at: first.span.start,
        only_warns: true,
        oom,
    })
}
