//! Parses the enum values that version 1 stored as their display text.

use crate::model::{
    AllocatorTuning, CommandVerb, ExpandableSegments, Framework, ProcessEnd, ProcessExit,
    SuggestedSetting,
};
use crate::store::recording::v2::codes::Coded;

// Each list is in the order of version 2's codes.
pub const PROVENANCES: &[&str] = &["measured", "simulated"];
pub const SOURCES: &[&str] = &["lab", "trace", "watch", "snapshot", "profile", "dump", "log"];
pub const POOL_KINDS: &[&str] = &["cuda", "graph", "torch", "xla", "xla-host"];
pub const RESOURCES: &[&str] = &["unknown", "device", "context", "addresses", "pinned", "host"];
const VERBS: &[&str] = &[
    "unknown", "start", "init", "context", "alloc", "free", "pool", "trim", "destroy", "stream",
    "busy", "sync", "wait", "graph", "launch", "reserve", "map", "unmap", "host", "touch", "pin",
    "unpin", "managed", "copy", "other", "limit", "restart", "expect",
];

/// Returns the value that a word of the list stands for. An absent word stands for the first.
pub fn coded<T: Coded>(words: &[&str], word: Option<String>) -> Option<T> {
    let code = word.map_or(Some(0), |word| words.iter().position(|&known| known == word))?;
    T::of_code(code as u8)
}

pub fn ending(text: &str) -> ProcessEnd {
    let of_worker =
        text.strip_prefix("the worker process died (").and_then(|rest| rest.strip_suffix(')'));
    match of_worker {
        Some(status) => exit(status).map_or(ProcessEnd::Gone, ProcessEnd::WorkerDied),
        None if text == "the trace ended with the main program" => ProcessEnd::OutlivedMain,
        None => exit(text).map_or(ProcessEnd::Gone, ProcessEnd::Exited),
    }
}

/// Reads `exit status: 1`, `signal: 11 (SIGSEGV) (core dumped)`, and Windows's `exit code: 0x…`.
fn exit(text: &str) -> Option<ProcessExit> {
    let (sort, rest) = text.split_once(": ")?;
    let digits = rest.split(' ').next()?;
    let number = match digits.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok()?.cast_signed(),
        None => digits.parse().ok()?,
    };
    match sort {
        "exit status" | "exit code" => Some(ProcessExit::Code(number)),
        "signal" => {
            Some(ProcessExit::Signal { number, dumped_core: rest.ends_with("(core dumped)") })
        }
        _ => None,
    }
}

pub fn verb(command: &str) -> CommandVerb {
    if command == "(the worker died)" {
        return CommandVerb::WorkerDied;
    }
    coded(VERBS, command.split(' ').next().map(Into::into)).unwrap_or(CommandVerb::Unknown)
}

pub fn framework(allocator: &str) -> Option<Framework> {
    match allocator {
        "PyTorch" => Some(Framework::PyTorch),
        "XLA" | "XLA's pinned pool" => Some(Framework::Xla),
        "TensorFlow" => Some(Framework::TensorFlow),
        "vLLM" => Some(Framework::Vllm),
        "CuPy" => Some(Framework::CuPy),
        "RMM" => Some(Framework::Rmm),
        "ONNX Runtime" => Some(Framework::OnnxRuntime),
        "llama.cpp" => Some(Framework::LlamaCpp),
        _ => None,
    }
}

pub fn tuning(settings: &str) -> AllocatorTuning {
    if settings == "expandable segments unsupported" {
        return AllocatorTuning {
            expandable: ExpandableSegments::Unsupported,
            ..AllocatorTuning::default()
        };
    }
    AllocatorTuning {
        grows_on_demand: settings.contains("preallocate=false"),
        ..AllocatorTuning::from_torch_conf(settings)
    }
}

pub fn remedy(text: &str) -> Option<SuggestedSetting> {
    match text {
        "expandable_segments" => Some(SuggestedSetting::ExpandableSegments),
        "max_split_size_mb" => Some(SuggestedSetting::MaxSplitSize),
        "TF_GPU_ALLOCATOR=cuda_malloc_async" => Some(SuggestedSetting::TensorFlowAsync),
        _ => None,
    }
}
