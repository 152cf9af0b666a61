//! What to try, by cause and by allocator.

use super::case::Case;
use crate::model::{Bytes, Cause, Expandable, Framework, PoolKind, Remedy};

/// A larger share of the card would leave too little for the context and the libraries.
const LARGEST_FRACTION: f64 = 0.98;

/// The smallest whole percentage of the card that would hold what XLA had in use plus the request.
fn fitting_fraction(case: &Case) -> Option<f64> {
    let wanted = case.pool.used.unwrap_or_default() + case.requested?;
    let fraction = (wanted.share_of(case.device_total?) * 100.0).ceil() / 100.0;
    let is_a_rise = case.pool.limit.known().is_none_or(|limit| wanted > limit);
    (is_a_rise && fraction <= LARGEST_FRACTION).then_some(fraction)
}

fn raise_the_limit(case: &Case) -> String {
    match (case.pool.kind, case.pool.framework) {
        (_, Some(Framework::TensorFlow)) => {
            "Raise TensorFlow's memory_limit or per_process_gpu_memory_fraction, if one is set."
                .into()
        }
        (Some(PoolKind::Xla), _) => match fitting_fraction(case) {
            Some(fraction) => format!(
                "Set XLA_CLIENT_MEM_FRACTION={fraction:.2} or higher (the default is 0.75)."
            ),
            None => {
                "Raise XLA_CLIENT_MEM_FRACTION (the default is 0.75), if the card has room.".into()
            }
        },
        (Some(PoolKind::Torch), _) => "Raise or remove per_process_memory_fraction.".into(),
        (Some(PoolKind::Cuda), _) if case.requested > case.pool.limit.known() => {
            "Give the pool a larger maxSize.".into()
        }
        (Some(PoolKind::Cuda), _) => {
            "Give the pool a larger maxSize, or free some of its blocks first.".into()
        }
        (_, Some(Framework::Vllm)) => {
            "Raise gpu_memory_utilization, or lower max_model_len.".into()
        }
        (_, Some(Framework::CuPy)) => {
            "Raise CUPY_GPU_MEMORY_LIMIT, or the pool's set_limit.".into()
        }
        (_, Some(Framework::Rmm)) => {
            "Raise maximum_pool_size, or use the async memory resource.".into()
        }
        (_, Some(Framework::OnnxRuntime)) => "Raise the CUDA provider's gpu_mem_limit.".into(),
        _ => "Raise the allocator's limit.".into(),
    }
}

pub fn remedies(cause: Cause, case: &Case) -> Vec<String> {
    let advice = match cause {
        Cause::OversizedRequest => return for_oversized_request(case),
        Cause::AllocatorLimit => return vec![raise_the_limit(case)],
        Cause::DeviceFull => vec![for_full_device(case)],
        Cause::OtherProcess => vec![
            "See who holds it with `gpumem-tui watch`; end that process, or pick another GPU with \
             CUDA_VISIBLE_DEVICES.",
        ],
        Cause::Fragmentation => for_fragmentation(case),
        Cause::AddressSpace => for_address_space(case),
        Cause::PinnedHost => for_pinned_host(case),
        Cause::HostMemory => vec![
            "Ask for more RAM (Slurm's --mem, the container's limit, WSL2's .wslconfig), or use \
             fewer loader workers and load in pieces.",
        ],
        Cause::Undetermined => for_undetermined(case),
        Cause::None => Vec::new(),
    };
    advice.into_iter().map(String::from).collect()
}

/// Whether the request is below `bound`, as far as is known.
fn may_fit_in(case: &Case, bound: Option<Bytes>) -> bool {
    case.requested.zip(bound).is_none_or(|(request, bound)| request < bound)
}

fn for_oversized_request(case: &Case) -> Vec<String> {
    let mut advice = Vec::new();
    if case.pool.limit.known().is_some() && may_fit_in(case, case.device_total) {
        advice.push(raise_the_limit(case));
    }
    advice.push(
        "Make that one buffer smaller: split the work, or look for a broadcast or a wrong shape."
            .into(),
    );
    if case.is(PoolKind::Xla) && case.temporaries.is_empty() {
        advice.push(
            "To see its shapes, set XLA_FLAGS=--xla_dump_to=DIR and open the buffer-assignment \
             file."
                .into(),
        );
    }
    advice
}

fn for_full_device(case: &Case) -> &'static str {
    if !case.is_from(Framework::Vllm) {
        "Hold less at once: a smaller batch, narrower types, or free intermediates sooner."
    } else if case.needed_at_once.is_some() {
        "No gpu_memory_utilization helps: use a smaller or quantised model, or more GPUs."
    } else {
        "Lower gpu_memory_utilization."
    }
}

fn for_fragmentation(case: &Case) -> Vec<&'static str> {
    let tuning = case.pool.tuning;
    match case.pool.kind {
        Some(PoolKind::Torch) if tuning.expandable == Expandable::On => vec![
            "Expandable segments are already on. Free the small blocks that pin pages, or use \
             fewer streams.",
        ],
        Some(PoolKind::Torch) if tuning.expandable == Expandable::Unsupported => vec![
            "This platform has no expandable segments. Make long-lived tensors before the large \
             temporary ones.",
        ],
        Some(PoolKind::Torch) => vec![
            "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that idle pages can be \
             given back.",
            "Make long-lived tensors before the large temporary ones.",
        ],
        Some(PoolKind::Xla) if case.is_from(Framework::TensorFlow) => {
            vec!["Set TF_GPU_ALLOCATOR=cuda_malloc_async."]
        }
        Some(PoolKind::Xla) if tuning.grows_on_demand => vec![
            "Leave preallocation on, so that XLA has one region.",
            "Make long-lived arrays first.",
        ],
        Some(PoolKind::Xla) => {
            vec!["Make long-lived arrays first, or set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async."]
        }
        _ => vec![
            "Keep long-lived blocks in a pool of their own, and synchronise so that neighbouring \
             frees merge.",
        ],
    }
}

fn for_address_space(case: &Case) -> Vec<&'static str> {
    if case.address_limit.is_some() {
        vec![
            "Raise or remove `ulimit -v`: it limits addresses, not memory. Use a cgroup to limit \
             memory.",
            "Give your own pools a maxSize. The default and graph pools cannot be capped.",
        ]
    } else {
        vec![
            "Reserve less: give pools a maxSize, and synchronise before destroying one. The \
             default and graph pools cannot be capped.",
            "On Linux, check `ulimit -v`. On Windows, turning ASLR off for the program leaves one \
             large hole.",
        ]
    }
}

fn for_pinned_host(case: &Case) -> Vec<&'static str> {
    let mut advice =
        vec!["Pin less at once: copy in pieces, or from pageable memory (pin_memory=False)."];
    if !case.is_at_limit() && may_fit_in(case, case.host_available) {
        advice.push("Under WSL2, only about 0.5 to 1 GB can be pinned.");
    }
    if case.is(PoolKind::XlaHost) {
        advice.push(
            "XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB sets this pool's limit. The device's settings do \
             not affect it.",
        );
    }
    advice
}

fn for_undetermined(case: &Case) -> Vec<&'static str> {
    let mut advice = vec![
        "Run `gpumem-tui run -- PROGRAM`: it records the failing call and the state at that \
         instant.",
    ];
    if case.device_total.is_none() {
        advice.push(
            "If you know the card, pass --sim PROFILE. `gpumem-tui doctor` shows this machine's \
             limits.",
        );
    }
    advice
}

/// Frameworks print their fragmentation advice whatever the cause.
pub fn against_the_message(cause: Cause, case: &Case) -> Option<String> {
    let recommended = case.recommends?;
    let idle = case.idle();
    let idle_would_do = !idle.is_zero() && case.requested.is_none_or(|request| idle >= request);
    match cause {
        _ if recommended == Remedy::TensorFlowAsync && !case.is_from(Framework::TensorFlow) => {
            Some("The message suggests TF_GPU_ALLOCATOR, which JAX never reads.".into())
        }
        Cause::Fragmentation if recommended == Remedy::MaxSplitSize => Some(
            "The message suggests max_split_size_mb, which can raise the peak instead. \
                Prefer expandable segments (PyTorch 2.1 on)."
                .into(),
        ),
        Cause::Fragmentation => None,
        _ if idle_would_do => Some(format!(
            "The message suggests {recommended}. At best it wins back {idle} of idle \
                memory."
        )),
        _ => Some(format!(
            "The message suggests {recommended}, which would not help: this is not \
            fragmentation."
        )),
    }
}
