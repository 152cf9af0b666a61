//! Infers from the text around an OOM message which server was running, and keeps the text that
//! analysis needs to tell what the program was doing.

use gpumem_core::model::{ExpandableSegments, Framework, LogContext, OomScenario};

use super::parsed_message::ParsedMessage;
use super::span::LogSpan;
use super::{pytorch, xla};

/// How far to search before a message for a server's frames.
const TRACEBACK: usize = 12_000;
/// How much is kept on either side of a message, for the words in which a program reports it.
const NEARBY: usize = 1500;
/// How far from a message's start its GPU's number can be.
const UP_TO_DEVICE: usize = 200;
/// How far to search after a message for the lines in which a server reports the error.
const AFTER_MESSAGE: usize = 3000;

/// Patterns that identify an inference server. A package name alone is not enough, since it may
/// only name a virtual environment.
const SERVERS: [(Framework, &str); 3] = [
    (Framework::Sglang, "sglang/srt/ | mem.fraction.static"),
    (
        Framework::Vllm,
        "vllm/(?:v1|worker|model_executor|engine|attention|executor|compilation)/
         | cumem_allocator | gpu kv cache size
         | when warming up (?:sampler|pooler) | lowering --gpu-memory-utilization",
    ),
    (Framework::Ollama, r"ollama | llama runner (?:process)? (?:has)? terminated"),
];

/// Matches the GPU's number as PyTorch, TensorFlow and XLA give it.
const DEVICE: &str = r"(?:[.(] gpu | device:gpu: | on device (?:ordinal)?) ([0-9]{1,2})";

/// Matches a KV connector in vLLM's arguments, configuration or log. Source files named after it
/// are not evidence, since they run without one too.
const KV_CONNECTOR: &str =
    r#"kv_connector \\? ["']? [=:] \\? ["'] [a-z] | creating v1 connector with name"#;

const OF_LLAMA_CPP: [(OomScenario, &str); 3] = [
    (OomScenario::KvCache, "failed to allocate buffer for kv cache"),
    (OomScenario::Batch, "failed to allocate compute | ggml_gallocr_reserve"),
    (OomScenario::Weights, "unable to allocate [a-z0-9]+ buffer | error loading model"),
];

fn first_in<T: Copy>(text: LogSpan, choices: &[(T, &'static str)]) -> Option<T> {
    choices.iter().find(|(_, pattern)| text.has(pattern)).map(|&(choice, _)| choice)
}

/// Returns what llama.cpp says that a buffer was for.
fn occasion(found: &ParsedMessage, message: LogSpan) -> Option<OomScenario> {
    let is_llama_cpp = found.oom.allocator.as_ref()?.framework == Some(Framework::LlamaCpp);
    first_in(message.following(AFTER_MESSAGE), &OF_LLAMA_CPP).filter(|_| is_llama_cpp)
}

/// Returns the number of the GPU that ran out, undoing the renumbering by `CUDA_VISIBLE_DEVICES`.
fn device(message: LogSpan) -> Option<u32> {
    let named = message.following(UP_TO_DEVICE).find(DEVICE);
    let named = named.and_then(|found| found.word(1).parse::<u32>().ok());
    let visible = r#"cuda_visible_devices ["'\]]* = ["']? ([0-9]{1,2} (?:,[0-9]{1,2})*)"#;
    let Some(visible) = message.all_before().all(visible).last() else { return named };
    visible.word(1).split(',').nth(named.unwrap_or(0) as usize)?.parse().ok()
}

/// Returns the text around a message, and the GPU that it names.
pub fn around(message: LogSpan) -> LogContext {
    let nearby = message.widened(NEARBY, NEARBY).as_str().into();
    LogContext { nearby, device: device(message), ..LogContext::default() }
}

/// Adds the server, the activity and related notes from the surrounding text to a parsed message.
pub fn add_to(found: &mut ParsedMessage, episode: LogSpan) {
    let message = episode.point(found.at);
    let occasion = occasion(found, message);
    if found.oom.allocator.as_ref().and_then(|it| it.framework) == Some(Framework::XlaTpu) {
        xla::add_executable_buffers(&mut found.oom, message.following(xla::UP_TO_BUFFERS));
    }
    let circumstances = &mut found.oom.circumstances;
    circumstances.occasion = circumstances.occasion.or(occasion);
    let around = message.widened(TRACEBACK, AFTER_MESSAGE);
    // Ollama may be a neighbour, or a client's name for its environment. It uses neither PyTorch
    // nor XLA.
    let is_torch_or_xla = found.oom.allocator.as_ref().is_some_and(|it| it.kind.is_some());
    let server =
        first_in(around, &SERVERS).filter(|&it| it != Framework::Ollama || !is_torch_or_xla);
    circumstances.server = circumstances.server.or(server);
    if circumstances.server == Some(Framework::Vllm)
        && let Some(state) = &mut found.oom.allocator
        && state.tuning.expandable == ExpandableSegments::Off
        && message.all_before().has(KV_CONNECTOR)
    {
        state.tuning.expandable = ExpandableSegments::RejectedByServer;
    }
    found.oom.notes.extend(pytorch::note_on_non_torch_memory(&found.oom));
}
