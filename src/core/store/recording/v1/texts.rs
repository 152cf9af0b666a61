//! Version 1 stores some kinds as the words that were shown for them. These are its words.

use crate::model::{Ending, Exit, Expandable, Framework, Remedy, Tuning, Verb};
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

/// The value that one of these words stands for. No word at all stands for the first.
pub fn coded<T: Coded>(words: &[&str], word: Option<String>) -> Option<T> {
    let code = word.map_or(Some(0), |word| words.iter().position(|&known| known == word))?;
    T::of_code(code as u8)
}

pub fn ending(text: &str) -> Ending {
    let of_worker =
        text.strip_prefix("the worker process died (").and_then(|rest| rest.strip_suffix(')'));
    match of_worker {
        Some(status) => exit(status).map_or(Ending::Gone, Ending::WorkerDied),
        None if text == "the trace ended with the main program" => Ending::OutlivedMain,
        None => exit(text).map_or(Ending::Gone, Ending::Exited),
    }
}

/// Reads `exit status: 1`, `signal: 11 (SIGSEGV) (core dumped)`, and Windows's `exit code: 0x…`.
fn exit(text: &str) -> Option<Exit> {
    let (sort, rest) = text.split_once(": ")?;
    let digits = rest.split(' ').next()?;
    let number = match digits.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok()?.cast_signed(),
        None => digits.parse().ok()?,
    };
    match sort {
        "exit status" | "exit code" => Some(Exit::Code(number)),
        "signal" => Some(Exit::Signal { number, dumped_core: rest.ends_with("(core dumped)") }),
        _ => None,
    }
}

pub fn verb(command: &str) -> Verb {
    if command == "(the worker died)" {
        return Verb::WorkerDied;
    }
    coded(VERBS, command.split(' ').next().map(Into::into)).unwrap_or(Verb::Unknown)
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

pub fn tuning(settings: &str) -> Tuning {
    if settings == "expandable segments unsupported" {
        return Tuning { expandable: Expandable::Unsupported, ..Tuning::default() };
    }
    Tuning {
        grows_on_demand: settings.contains("preallocate=false"),
        ..Tuning::of_torch_conf(settings)
    }
}

pub fn remedy(text: &str) -> Option<Remedy> {
    match text {
        "expandable_segments" => Some(Remedy::ExpandableSegments),
        "max_split_size_mb" => Some(Remedy::MaxSplitSize),
        "TF_GPU_ALLOCATOR=cuda_malloc_async" => Some(Remedy::TensorFlowAsync),
        _ => None,
    }
}
