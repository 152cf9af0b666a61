//! Advice that depends on what the memory was for (its `OomScenario`), and on the inference server
//! that asked for it.

use gpumem_core::model::{ExpandableSegments, Framework, OomCause, OomScenario, PoolKind};

use crate::oom::OomCase;

/// Whether vLLM itself limited PyTorch. From version 0.36 on, it sets PyTorch's memory fraction
/// after sizing its KV cache.
pub fn is_capped_by_vllm(case: &OomCase) -> bool {
    let has_limit = case.pool.limit.known().is_some() || case.has_room() == Some(true);
    server(case) == Some(Framework::Vllm) && case.is(PoolKind::Torch) && has_limit
}

/// Warns that vLLM may reject advised allocator settings, where the log does not show if it will.
pub fn warning_about_settings(cause: OomCause, case: &OomCase) -> Option<String> {
    let may_be_rejected = server(case) == Some(Framework::Vllm)
        && case.is(PoolKind::Torch)
        && case.pool.tuning.expandable == ExpandableSegments::Off;
    let warning = "With a KV connector, vLLM starts with expandable_segments only if it also has \
                   --enable-cumem-allocator.";
    (may_be_rejected && cause == OomCause::Fragmentation).then(|| warning.into())
}

fn of_vllm(cause: OomCause, case: &OomCase) -> &'static str {
    match (cause, case.circumstances.occasion) {
        (_, Some(OomScenario::Weights)) => MODEL_TOO_LARGE_FOR_VLLM,
        _ if is_capped_by_vllm(case) => {
            "Lower --gpu-memory-utilization, --max-num-batched-tokens or --max-num-seqs. vLLM \
             itself limits PyTorch to what the KV cache leaves, so a smaller cache gives it more."
        }
        (OomCause::AllocatorLimit, _) => {
            "Lower --max-model-len, or raise --gpu-memory-utilization if it is below 1."
        }
        _ if case.needed_at_once.is_some() => MODEL_TOO_LARGE_FOR_VLLM,
        (_, Some(OomScenario::GraphCapture)) => {
            "Lower --gpu-memory-utilization or --max-num-seqs, or do without CUDA graphs by \
             --enforce-eager."
        }
        _ => {
            "Lower --gpu-memory-utilization, so that the KV cache leaves more room, or lower \
             --max-num-seqs or --max-num-batched-tokens."
        }
    }
}

const MODEL_TOO_LARGE_FOR_VLLM: &str = "No --gpu-memory-utilization helps: use a smaller or \
    quantised model, more GPUs with --tensor-parallel-size, or --cpu-offload-gb.";

fn of_sglang(cause: OomCause, case: &OomCase) -> &'static str {
    match (cause, case.circumstances.occasion) {
        (OomCause::AllocatorLimit, Some(OomScenario::Batch)) => {
            "The KV pool is full. Lower --max-running-requests or --chunked-prefill-size, or raise \
             --mem-fraction-static."
        }
        (OomCause::AllocatorLimit, _) => {
            "Raise --mem-fraction-static, so that the weights leave room for the KV pool. If it is \
             near 0.95 already, use a quantised model or a larger --tp-size."
        }
        (_, Some(OomScenario::Weights)) => {
            "The weights do not fit: use a smaller or quantised model, or a larger --tp-size."
        }
        (_, Some(OomScenario::GraphCapture)) => {
            "Lower --mem-fraction-static, so that the KV pool leaves room for the CUDA graphs, or \
             lower --cuda-graph-max-bs (in 1.0, --cuda-graph-max-bs-decode)."
        }
        _ => {
            "Lower --mem-fraction-static, so that the KV pool leaves more room, or lower \
             --chunked-prefill-size or --max-running-requests."
        }
    }
}

fn of_llama_cpp(occasion: Option<OomScenario>) -> &'static str {
    match occasion {
        Some(OomScenario::KvCache) => {
            "Shorten the context with --ctx-size, or quantise the KV cache with --cache-type-k q8_0."
        }
        Some(OomScenario::Batch) => {
            "Lower --ubatch-size or --ctx-size, or leave room with a lower --n-gpu-layers."
        }
        _ => "Put fewer layers on the GPU with --n-gpu-layers, or use a smaller quantisation.",
    }
}

fn of_occasion(occasion: OomScenario, case: &OomCase) -> Option<&'static str> {
    Some(match occasion {
        OomScenario::Weights => {
            "The weights themselves do not fit, so the batch does not matter. Load them in a \
             narrower type or quantised, spread them over more GPUs, or use a smaller model."
        }
        OomScenario::KvCache => "Shorten the context, or serve fewer sequences at once.",
        OomScenario::GraphCapture => "Capture fewer or smaller CUDA graphs, or none.",
        OomScenario::ForeachStep => {
            "Give the optimizer fused=True, or foreach=False. Its step makes a temporary copy of \
             every parameter at once, whatever the batch."
        }
        OomScenario::Loss => {
            "Compute the loss in chunks, or with a fused linear cross-entropy, so that all the \
             logits are not there at once."
        }
        OomScenario::Workspace if case.is_from(Framework::TensorRt) => {
            "Give TensorRT's builder a smaller workspace (--memPoolSize=workspace:MiB), or smaller \
             maximum shapes."
        }
        OomScenario::Workspace => {
            "The library takes its memory from the driver, not from your framework's cache. Release \
             the cache first: torch.cuda.empty_cache(), or CuPy's free_all_blocks()."
        }
        OomScenario::CompiledFunction => {
            "Make the compiled function need less: work through it in chunks (jax.lax.map, scan), \
             recompute with jax.checkpoint, donate its arguments, or shard them."
        }
        OomScenario::OnChip => {
            "Give the kernel smaller blocks or fewer stages (num_stages). An autotuner that prints \
             this and goes on has only passed over one of its choices."
        }
        OomScenario::AfterAssert => {
            "Fix the first error, most often an index or a label that is out of range. Running on \
             the CPU, or with CUDA_LAUNCH_BLOCKING=1, shows its line."
        }
        OomScenario::Killed => {
            "See whether `dmesg` or `sacct` tells of a kill for host memory. If so, ask for more \
             RAM, or use fewer loader workers."
        }
        OomScenario::Batch
        | OomScenario::SharedMemory
        | OomScenario::PagingFile
        | OomScenario::UnifiedMemory => return None,
    })
}

/// Returns the inference server that the message names or the traced stack shows, or else the
/// allocator's framework.
pub fn server(case: &OomCase) -> Option<Framework> {
    let in_stack = || {
        let names = &case.moment?.track.names;
        names.frames(case.origin).find_map(|frame| match names.text(frame.file) {
            file if file.contains("/sglang/") => Some(Framework::Sglang),
            file if file.contains("/vllm/") => Some(Framework::Vllm),
            _ => None,
        })
    };
    case.circumstances.server.or_else(in_stack).or(case.pool.framework)
}

pub fn advice(cause: OomCause, case: &OomCase) -> Vec<String> {
    let occasion = case.circumstances.occasion;
    let advice = match server(case) {
        _ if cause == OomCause::OtherProcess => None,
        _ if cause == OomCause::None || occasion == Some(OomScenario::Killed) => {
            occasion.and_then(|occasion| of_occasion(occasion, case))
        }
        Some(Framework::Vllm) => Some(of_vllm(cause, case)),
        Some(Framework::Sglang) => Some(of_sglang(cause, case)),
        Some(Framework::LlamaCpp) => Some(of_llama_cpp(occasion)),
        Some(Framework::Ollama) => Some(
            "Shorten the context with num_ctx, put fewer layers on the GPU with num_gpu, or use a \
             smaller model.",
        ),
        _ => occasion.and_then(|occasion| of_occasion(occasion, case)),
    };
    Vec::from_iter(advice.map(String::from))
}

pub fn to_see_the_shapes(case: &OomCase) -> Option<String> {
    let advice =
        "To see its shapes, set XLA_FLAGS=--xla_dump_to=DIR and open the buffer-assignment file.";
    let is_unseen = case.temporaries.is_empty() && case.circumstances.occasion.is_none();
    (case.is(PoolKind::Xla) && is_unseen).then(|| advice.into())
}
