//! Infers from the text around an OOM message which server was running and what the memory was for.

use gpumem_core::model::{ExpandableSegments, Framework, OomScenario, PoolKind};

use super::parsed_message::{MessageQuality, ParsedMessage};
use super::span::LogSpan;
use super::{pytorch, xla};

/// How far to search before a message for its traceback. `LAST_FRAMES` covers the innermost few
/// frames.
const TRACEBACK: usize = 12_000;
const LAST_FRAMES: usize = 600;
/// How far before the requested size the exception's name and first words can start.
const EXCEPTION_START: usize = 80;
/// How far to search after a message for the lines in which a server reports the error.
const AFTER_MESSAGE: usize = 3000;

/// Patterns that identify an inference server. A package name alone is not enough, since it may
/// only name a virtual environment.
const SERVERS: [(Framework, &str); 3] = [
    (Framework::Sglang, "sglang/srt/ | mem.fraction.static"),
    (
        Framework::Vllm,
        "vllm/(?:v1|worker|model_executor|engine|attention)/ | cumem_allocator | gpu kv cache size
         | when warming up (?:sampler|pooler) | lowering --gpu-memory-utilization",
    ),
    (Framework::Ollama, r"ollama | llama runner (?:process)? (?:has)? terminated"),
];

/// Matches a KV connector in vLLM's arguments, configuration or log. Source files named after it
/// are not evidence, since they run without one too.
const KV_CONNECTOR: &str =
    r#"kv_connector \\? ["']? [=:] \\? ["'] [a-z] | creating v1 connector with name"#;

/// Traceback patterns that show what the program was doing. The first match wins.
const IN_TRACEBACK: [(OomScenario, &str); 3] = [
    (OomScenario::ForeachStep, "in _multi_tensor_(?:adam|sgd|adagrad)"),
    (OomScenario::GraphCapture, "in capture_model | in capture_one_batch"),
    (
        OomScenario::Weights,
        "in _apply (?:module|param|return|self) | in from_pretrained | in create_weights
         | in set_module_tensor_to_device | in _?load_state_dict | failed to load model",
    ),
];
const IN_LAST_FRAMES: &str = r"cross_entropy | log_softmax | logits\.float\(\)";

const OF_LLAMA_CPP: [(OomScenario, &str); 3] = [
    (OomScenario::KvCache, "failed to allocate buffer for kv cache"),
    (OomScenario::Batch, "failed to allocate compute | ggml_gallocr_reserve"),
    (OomScenario::Weights, "unable to allocate [a-z0-9]+ buffer | error loading model"),
];

fn first_in<T: Copy>(text: LogSpan, choices: &[(T, &'static str)]) -> Option<T> {
    choices.iter().find(|(_, pattern)| text.has(pattern)).map(|&(choice, _)| choice)
}

/// Infers what the program was doing at the OOM. A PyTorch error without memory statistics gets no
/// answer, because its source line says nothing about what filled the GPU.
fn occasion(found: &ParsedMessage, message: LogSpan) -> Option<OomScenario> {
    let allocator = found.oom.allocator.as_ref()?;
    if allocator.framework == Some(Framework::LlamaCpp) {
        return first_in(message.following(AFTER_MESSAGE), &OF_LLAMA_CPP);
    }
    if allocator.kind != Some(PoolKind::Torch) || found.quality != MessageQuality::Full {
        return None;
    }
    if message.preceding(EXCEPTION_START).has("capture cuda graph failed") {
        return Some(OomScenario::GraphCapture);
    }
    // An earlier traceback ends with its own exception.
    let own_name = message.preceding(EXCEPTION_START).all("[a-z] error:").last();
    let before = own_name.map_or(message, |name| name.span).preceding(TRACEBACK);
    let traceback =
        before.since(r"traceback \(most recent call last\) | [a-z] (?:error|exception):");
    let is_loss = traceback.last(LAST_FRAMES).has(IN_LAST_FRAMES);
    first_in(traceback, &IN_TRACEBACK).or(is_loss.then_some(OomScenario::Loss))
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
