//! Advice that depends on what the memory was for (its `Occasion`), and on the inference server
//! that asked for it.

use gpumem_core::model::{Cause, Expandable, Framework, Occasion, PoolKind};

use crate::oom::Case;

/// Whether vLLM itself limited PyTorch. From version 0.36 on, it sets PyTorch's memory fraction
/// after sizing its KV cache.
pub fn is_capped_by_vllm(case: &Case) -> bool {
    let has_limit = case.pool.limit.known().is_some() || case.has_room() == Some(true);
    server(case) == Some(Framework::Vllm) && case.is(PoolKind::Torch) && has_limit
}

/// Warns that vLLM may reject advised allocator settings, where the log does not show if it will.
pub fn warning_about_settings(cause: Cause, case: &Case) -> Option<String> {
    let may_be_rejected = server(case) == Some(Framework::Vllm)
        && case.is(PoolKind::Torch)
        && case.pool.tuning.expandable == Expandable::Off;
    let warning = "With a KV connector, vLLM starts with expandable_segments only if it also has \
                   --enable-cumem-allocator.";
    (may_be_rejected && cause == Cause::Fragmentation).then(|| warning.into())
}

fn of_vllm(cause: Cause, case: &Case) -> &'static str {
    match (cause, case.circumstances.occasion) {
        (_, Some(Occasion::Weights)) => MODEL_TOO_LARGE_FOR_VLLM,
        _ if is_capped_by_vllm(case) => {
            "Lower --gpu-memory-utilization, --max-num-batched-tokens or --max-num-seqs. vLLM \
             itself limits PyTorch to what the KV cache leaves, so a smaller cache gives it more."
        }
        (Cause::AllocatorLimit, _) => {
            "Lower --max-model-len, or raise --gpu-memory-utilization if it is below 1."
        }
        _ if case.needed_at_once.is_some() => MODEL_TOO_LARGE_FOR_VLLM,
        (_, Some(Occasion::GraphCapture)) => {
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

fn of_sglang(cause: Cause, case: &Case) -> &'static str {
    match (cause, case.circumstances.occasion) {
        (Cause::AllocatorLimit, Some(Occasion::Batch)) => {
            "The KV pool is full. Lower --max-running-requests or --chunked-prefill-size, or raise \
             --mem-fraction-static."
        }
        (Cause::AllocatorLimit, _) => {
            "Raise --mem-fraction-static, so that the weights leave room for the KV pool. If it is \
             near 0.95 already, use a quantised model or a larger --tp-size."
        }
        (_, Some(Occasion::Weights)) => {
            "The weights do not fit: use a smaller or quantised model, or a larger --tp-size."
        }
        (_, Some(Occasion::GraphCapture)) => {
            "Lower --mem-fraction-static, so that the KV pool leaves room for the CUDA graphs, or \
             lower --cuda-graph-max-bs (in 1.0, --cuda-graph-max-bs-decode)."
        }
        _ => {
            "Lower --mem-fraction-static, so that the KV pool leaves more room, or lower \
             --chunked-prefill-size or --max-running-requests."
        }
    }
}

fn of_llama_cpp(occasion: Option<Occasion>) -> &'static str {
    match occasion {
        Some(Occasion::KvCache) => {
            "Shorten the context with --ctx-size, or quantise the KV cache with --cache-type-k q8_0."
        }
        Some(Occasion::Batch) => {
            "Lower --ubatch-size or --ctx-size, or leave room with a lower --n-gpu-layers."
        }
        _ => "Put fewer layers on the GPU with --n-gpu-layers, or use a smaller quantisation.",
    }
}

fn of_occasion(occasion: Occasion, case: &Case) -> Option<&'static str> {
    Some(match occasion {
        Occasion::Weights => {
            "The weights themselves do not fit, so the batch does not matter. Load them in a \
             narrower type or quantised, spread them over more GPUs, or use a smaller model."
        }
        Occasion::KvCache => "Shorten the context, or serve fewer sequences at once.",
        Occasion::GraphCapture => "Capture fewer or smaller CUDA graphs, or none.",
        Occasion::ForeachStep => {
            "Give the optimizer fused=True, or foreach=False. Its step makes a temporary copy of \
             every parameter at once, whatever the batch."
        }
        Occasion::Loss => {
            "Compute the loss in chunks, or with a fused linear cross-entropy, so that all the \
             logits are not there at once."
        }
        Occasion::Workspace if case.is_from(Framework::TensorRt) => {
            "Give TensorRT's builder a smaller workspace (--memPoolSize=workspace:MiB), or smaller \
             maximum shapes."
        }
        Occasion::Workspace => {
            "The library takes its memory from the driver, not from your framework's cache. Release \
             the cache first: torch.cuda.empty_cache(), or CuPy's free_all_blocks()."
        }
        Occasion::CompiledFunction => {
            "Make the compiled function need less: work through it in chunks (jax.lax.map, scan), \
             recompute with jax.checkpoint, donate its arguments, or shard them."
        }
        Occasion::OnChip => {
            "Give the kernel smaller blocks or fewer stages (num_stages). An autotuner that prints \
             this and goes on has only passed over one of its choices."
        }
        Occasion::AfterAssert => {
            "Fix the first error, most often an index or a label that is out of range. Running on \
             the CPU, or with CUDA_LAUNCH_BLOCKING=1, shows its line."
        }
        Occasion::Killed => {
            "See whether `dmesg` or `sacct` tells of a kill for host memory. If so, ask for more \
             RAM, or use fewer loader workers."
        }
        Occasion::Batch
        | Occasion::SharedMemory
        | Occasion::PagingFile
        | Occasion::UnifiedMemory => return None,
    })
}

/// Returns the inference server that the message names or the traced stack shows, or else the
/// allocator's framework.
pub fn server(case: &Case) -> Option<Framework> {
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

pub fn advice(cause: Cause, case: &Case) -> Vec<String> {
    let occasion = case.circumstances.occasion;
    let advice = match server(case) {
        _ if cause == Cause::OtherProcess => None,
        _ if cause == Cause::None || occasion == Some(Occasion::Killed) => {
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

pub fn to_see_the_shapes(case: &Case) -> Option<String> {
    let advice =
        "To see its shapes, set XLA_FLAGS=--xla_dump_to=DIR and open the buffer-assignment file.";
    let is_unseen = case.temporaries.is_empty() && case.circumstances.occasion.is_none();
    (case.is(PoolKind::Xla) && is_unseen).then(|| advice.into())
}
