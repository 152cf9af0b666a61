//! Parses the OOM messages of CuPy, llama.cpp, vLLM, RMM and ONNX Runtime.

use gpumem_core::model::{
    AllocatorLimit, AllocatorState, Bytes, Framework, Oom, OomBasis, RequestedResource,
};

use super::parsed_message::{MessageQuality, ParsedMessage, limit_if_stated};
use super::span::LogSpan;

/// How far to search after ggml's first error line for the next one, which has the exact size.
const GGML_NEXT_LINE: usize = 300;
/// How far to search after the key words of a vLLM error for the rest of the sentence.
const VLLM_SENTENCE: usize = 100;
/// How far to search before RMM's error for its log line with the size requested from the driver.
const RMM_UPSTREAM: usize = 60;
/// How far to search after the start of RMM's error for its nested reason, which includes a source
/// path.
const RMM_MESSAGE: usize = 600;

fn device_oom(allocator: AllocatorState, requested: Option<Bytes>) -> Oom {
    let oom = Oom::new(&allocator.name, RequestedResource::Device, requested);
    Oom { allocator: Some(allocator), basis: OomBasis::MESSAGE, ..oom }
}

fn oom_at_limit(allocator: AllocatorState, requested: Option<Bytes>, note: Option<String>) -> Oom {
    let allocator = AllocatorState { stopped_at_limit: true, ..allocator };
    Oom { notes: Vec::from_iter(note), ..device_oom(allocator, requested) }
}

/// Returns the state of a framework's allocator that is known to have no limit of its own.
fn unlimited(framework: Framework) -> AllocatorState {
    AllocatorState { limit: AllocatorLimit::Absent, ..AllocatorState::of(framework) }
}

/// Parses CuPy's `OutOfMemoryError`. Its "allocated so far" includes cached memory, and the older
/// "total" includes the failed request.
pub fn cupy(text: LogSpan) -> Option<ParsedMessage> {
    let found = text.find(
        r"out of memory (?:allocating|to allocate) SIZE
          \((allocated so far:|total) SIZE (?:, limit set to:? SIZE)?",
    )?;
    let requested = found.size(1);
    let included = if found.word(2) == "total" { requested } else { None };
    let pool = AllocatorState {
        committed: found.size(3).map(|held| held.saturating_sub(included.unwrap_or_default())),
        limit: AllocatorLimit::or_absent(found.size(4)),
        ..AllocatorState::of(Framework::CuPy)
    };
    ParsedMessage::at(MessageQuality::Full, found.span, device_oom(pool, requested))
}

fn ggml_on_host(text: LogSpan) -> Option<ParsedMessage> {
    let found = text.find(
        "failed to allocate cpu buffer (?:of size ([0-9]+))?
         | cpu_buffer_type_alloc_buffer: failed to allocate buffer of size ([0-9]+)",
    )?;
    let oom = Oom::new("ggml", RequestedResource::Host, found.first_size());
    ParsedMessage::at(MessageQuality::Full, found.span, oom)
}

pub fn ggml(text: LogSpan) -> Option<ParsedMessage> {
    let Some(found) = text.find(
        "allocating SIZE on device ([0-9]+): cudamalloc failed
         | failed to allocate (?:cuda|rocm)([0-9]+) buffer",
    ) else {
        return ggml_on_host(text);
    };
    // Only one of the two matched.
    let device = [found.word(2), found.word(3)].concat();
    let before = found.span.all_before();
    let exact = found.span.following(GGML_NEXT_LINE).size("(?:^|buffer) of size ([0-9]+)");
    let of_device = |source| {
        before.all(source).filter(|line| line.word(1) == device).filter_map(|line| line.size(2))
    };
    let committed = of_device("(?:cuda|rocm)([0-9]+) (?:model|kv|compute|rs)? buffer size = SIZE")
        .reduce(|a, b| a + b);
    let free_at_start =
        of_device(r"using device (?:cuda|rocm)([0-9]+) \(.{0,120}? - SIZE free").last();
    // If the log shows start-up but lists no buffer, none was allocated.
    let committed = committed.or(free_at_start.map(|_| Bytes::ZERO));
    let buffers = AllocatorState { committed, ..unlimited(Framework::LlamaCpp) };
    let mut oom = device_oom(buffers, exact.or(found.size(1)));
    oom.device_total = of_device("device ([0-9]+): .{0,120}? vram: SIZE").last().or(free_at_start);
    if let Some(free) = free_at_start {
        oom.notes.push(format!("{free} of the GPU was free when it started."));
    }
    ParsedMessage::at(MessageQuality::Full, found.span, oom)
}

pub fn pinned_fallback(text: LogSpan) -> Option<ParsedMessage> {
    let found = text.find(
        r"failed to allocate SIZE of pinned memory | pinned memory \(SIZE\) could not be allocated",
    )?;
    let note = "This is a warning: the library went on with pageable memory, which is slower.";
    let oom = Oom::new("cudaMallocHost", RequestedResource::Pinned, found.first_size());
    ParsedMessage::at(MessageQuality::Bare, found.span, Oom { notes: vec![note.into()], ..oom })
}

fn vllm_at_start(text: LogSpan) -> Option<ParsedMessage> {
    let found = text.find(
        r"free memory on device (?:cuda:[0-9]+)? \(([0-9.]+)/([0-9.]+) gib\)
          on startup is less than",
    )?;
    let gib = |group| format!("{}GiB", found.word(group)).parse::<Bytes>().ok();
    let free = gib(1);
    let total = gib(2);
    let requested = found.span.following(VLLM_SENTENCE).size(r", SIZE\)");
    let note = "vLLM wants gpu_memory_utilization × the GPU to be free when it starts; a lower \
                value also helps.";
    let oom = Oom {
        device_free: free,
        device_total: total,
        own: Some(Bytes::ZERO),
        others: total.zip(free).map(|(total, free)| total.saturating_sub(free)),
        notes: vec![note.into()],
        ..device_oom(unlimited(Framework::Vllm), requested)
    };
    ParsedMessage::at(MessageQuality::Full, found.span, oom)
}

/// Parses vLLM's errors from checking its memory budget, which it does before allocating.
pub fn vllm(text: LogSpan) -> Option<ParsedMessage> {
    vllm_at_start(text).or_else(|| vllm_kv_cache(text))
}

fn vllm_kv_cache(text: LogSpan) -> Option<ParsedMessage> {
    let found = text.find(
        "SIZE kv cache is needed
         | is larger than the maximum number of tokens that can be stored in kv cache
         | no available memory for the cache blocks",
    )?;
    let room = found.span.following(VLLM_SENTENCE).size(r"kv cache memory \(SIZE");
    let note = room.zip(found.size(1)).map(|(room, needed)| {
        let short = needed.saturating_sub(room);
        format!("{needed} of KV cache needed - {room} left in its budget = {short} short.")
    });
    let oom = oom_at_limit(AllocatorState::of(Framework::Vllm), found.size(1), note);
    let oom = with_vllm_budget(oom, found.span.all_before());
    ParsedMessage::at(MessageQuality::Full, found.span, oom)
}

/// Adds the budget from vLLM's memory profile of the model, which is logged a few lines before the
/// error.
fn with_vllm_budget(mut oom: Oom, before: LogSpan) -> Oom {
    let budget =
        before.find(r"total_gpu_memory \(SIZE\) x gpu_memory_utilization \([0-9.]+\) = SIZE");
    let lacking = before.size("(?:reserved for kv cache is | available kv cache memory:) -SIZE");
    if let Some(size) = lacking {
        let note = format!("The model alone goes {size} past its budget, before any KV cache.");
        oom.notes.push(note);
    }
    if let Some((budget, state)) = budget.zip(oom.allocator.as_mut()) {
        oom.device_total = budget.size(1);
        state.limit = limit_if_stated(budget.size(2));
        oom.needed_at_once = budget.size(2).zip(lacking).map(|(budget, lacking)| budget + lacking);
    }
    oom
}

/// Parses RMM's errors. It also prints "Maximum pool size exceeded" when the driver is out of
/// memory.
pub fn rmm(text: LogSpan) -> Option<ParsedMessage> {
    let found = text.find(
        r"maximum pool size exceeded | limiting_resource_adaptor .{0,24}? exceeded memory limit
          | exceeded memory limit \(",
    )?;
    let message = found.span.following(RMM_MESSAGE);
    let upstream = found.span.preceding(RMM_UPSTREAM).size("upstream SIZE");
    let requested = upstream.or_else(|| message.size("failed to allocate SIZE"));
    let pool = AllocatorState::of(Framework::Rmm);
    let oom = match message.find("current/max/try size = SIZE, SIZE, SIZE") {
        Some(sizes) => {
            let limit = limit_if_stated(sizes.size(2));
            let pool = AllocatorState { committed: sizes.size(1), limit, ..pool };
            device_oom(pool, requested.or(sizes.size(3)))
        }
        None if !found.span.has("pool size") => {
            // It names no framework, since advice about RMM is about its pool's settings.
            let name = "RMM's limiting adaptor".into();
            oom_at_limit(AllocatorState { name, ..AllocatorState::default() }, requested, None)
        }
        None if message.has("cudaerrormemoryallocation") => {
            device_oom(unlimited(Framework::Rmm), requested)
        }
        None => {
            let note = "RMM says the same when its pool is fragmented, or when the driver fails \
                to grow it.";
            oom_at_limit(pool, requested, Some(note.into()))
        }
    };
    ParsedMessage::at(MessageQuality::Full, found.span, oom)
}

pub fn onnx_runtime(text: LogSpan) -> Option<ParsedMessage> {
    if let Some(found) =
        text.find("available memory of ([0-9]+) is smaller than requested bytes of ([0-9]+)")
    {
        let note = found.size(1).map(|room| format!("Its arena may grow by only {room} more."));
        let oom = oom_at_limit(AllocatorState::of(Framework::OnnxRuntime), found.size(2), note);
        return ParsedMessage::at(MessageQuality::Full, found.span, oom);
    }
    let found = text.find("failed to allocate memory for requested buffer of size ([0-9]+)")?;
    let notes = vec!["ONNX Runtime's CPU arena prints the same text.".into()];
    let oom = device_oom(unlimited(Framework::OnnxRuntime), found.size(1));
    ParsedMessage::at(MessageQuality::Full, found.span, Oom { notes, ..oom })
}
