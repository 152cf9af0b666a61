//! The messages of the table, what a log's other lines add, and figures that do not add up.

use super::tests::read;
use crate::diagnose;
use crate::model::{Cause, Report};

/// In each format's wording, with figures of our own: the cause, the request in MiB, and some words
/// of the first advice.
pub(super) const EXAMPLES: &[(&str, &str, Option<u64>, &str)] = &[
    (
        "MPS backend out of memory (MPS allocated: 8.50 GB, other allocations: 512.00 MB, max \
         allowed: 9.07 GB). Tried to allocate 256.00 MB on private pool.",
        "allocator-limit",
        Some(256),
        "smaller model",
    ),
    (
        "[metal::malloc] Attempting to allocate 34359738368 bytes which is greater than the \
         maximum allowed buffer size of 17179869184 bytes.",
        "undetermined",
        Some(32768),
        "hold less",
    ),
    ("RuntimeError: Invalid buffer size: 24.00 GiB", "undetermined", Some(24576), "hold less"),
    (
        "Preemptively rejecting allocation: requested 30.00 GiB but total_allocated_memory \
         (1.00 GiB) + requested size would exceed memory limit (24.00 GiB = 100% of 24.00 \
         GiB).",
        "oversized-request",
        Some(30720),
        "one buffer",
    ),
    (
        "CUDA out of memory. Allocation was preemptively rejected because it would exceed \
         per_process_memory_fraction limit. Requested size: 3.00 GiB",
        "undetermined",
        Some(3072),
        "hold less",
    ),
    (
        "Failed to reserve 10737418240 bytes (~10 GiB) of virtual address space for an \
         expandable CUDA segment on device 0",
        "address-space",
        Some(10240),
        "ulimit -v",
    ),
    (
        "Could not allocate tensor with 536870912 bytes. There is not enough GPU video memory \
         available!",
        "undetermined",
        Some(512),
        "hold less",
    ),
    (
        "DataLoader worker (pid 7) is killed by signal: Bus error. It is possible that \
         dataloader's workers are out of shared memory.",
        "host-memory",
        None,
        "--shm-size",
    ),
    (
        "RuntimeError: unable to write to file </torch_81_1234_0>: No space left on device \
         (28)",
        "host-memory",
        None,
        "--shm-size",
    ),
    (
        "RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory \
         space hbm. Used 20.00G of 15.75G hbm. Exceeded hbm capacity by 4.25G.",
        "oversized-request",
        Some(20480),
        "jax.checkpoint",
    ),
    (
        "RESOURCE_EXHAUSTED: TPU TensorCore Hbm usage: 120.00G, SparseCore Hbm usage 1.00G, \
         exceeding available bytes: 95.00G",
        "oversized-request",
        Some(122880),
        "jax.checkpoint",
    ),
    (
        "RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 64.00M. \
         That was not possible. There are 12.50M free.",
        "device-full",
        Some(64),
        "Hold less",
    ),
    (
        "OutOfMemoryError: out of resource: triton_bmm Required: 196608 Hardware limit:166912 \
         Reducing block sizes",
        "none",
        None,
        "num_stages",
    ),
    (
        "RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested 262144, available: \
         232448",
        "none",
        None,
        "num_stages",
    ),
    (
        "RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem while allocating on stack",
        "none",
        None,
        "smaller blocks",
    ),
    (
        "Can't reduce memory use below 20.00GiB (21474836480 bytes) by rematerialization; \
         only reduced to 50.00GiB (53687091200 bytes), down from 52.00GiB",
        "device-full",
        None,
        "jax.checkpoint",
    ),
    (
        "The byte size of input/output arguments (40000000000) exceeds the base limit \
         (20000000000). This indicates an error in the calculation!",
        "device-full",
        None,
        "donate",
    ),
    (
        "Out of memory error on GPU 0. Cannot allocate 2.000000GB memory on GPU 0, \
         15.000000GB memory has been allocated and available memory is only 1.000000GB.",
        "undetermined",
        Some(2048),
        "another process",
    ),
    (
        "ggml_vulkan: Device memory allocation of size 268435456 \
         failed.\nvk::Device::allocateMemory: ErrorOutOfDeviceMemory",
        "undetermined",
        Some(256),
        "--n-gpu-layers",
    ),
    (
        "ggml_metal_buffer_init: error: failed to allocate buffer, size =  9000.00 MiB",
        "undetermined",
        Some(9000),
        "--n-gpu-layers",
    ),
    (
        "alloc_tensor_range: failed to allocate Vulkan0 buffer of size 1073741824",
        "undetermined",
        Some(1024),
        "--n-gpu-layers",
    ),
    (
        "allocating 2048.00 MiB on device 1: cudaMalloc failed: out of \
         memory\nllama_kv_cache_init: failed to allocate buffer for kv cache",
        "undetermined",
        Some(2048),
        "--ctx-size",
    ),
    (
        "llama_init_from_model: failed to allocate compute pp buffers",
        "undetermined",
        None,
        "--ubatch-size",
    ),
    (
        "Error: model requires more system memory (40.0 GiB) than is available (7.5 GiB)",
        "host-memory",
        Some(40960),
        "num_ctx",
    ),
    (
        "Out of GPU memory trying to allocate 4.000 GiB\nEffective GPU memory usage: 97.50% \
         (23.400 GiB/24.000 GiB)\nMemory pool usage: 22.500 GiB (23.000 GiB reserved)",
        "device-full",
        Some(4096),
        "Hold less",
    ),
    (
        "ERROR: Out of GPU memory trying to allocate 1.000 GiB",
        "undetermined",
        Some(1024),
        "hold less",
    ),
    (
        "Task was killed due to the node running low on memory.\nMemory on the node (IP: \
         192.0.2.7, ID: ab) where the task was running was 30.50GB / 32.00GB (0.953125)",
        "host-memory",
        None,
        "num_cpus",
    ),
    (
        "RayOutOfMemoryError: More than 95% of the memory on node box is used (15.5 / 16.0 \
         GB).",
        "host-memory",
        None,
        "num_cpus",
    ),
    (
        "2 worker(s) were killed due to the node running low on memory.",
        "host-memory",
        None,
        "num_cpus",
    ),
    (
        "[TRT] [W] Requested amount of GPU memory (4294967296 bytes) could not be allocated.",
        "undetermined",
        Some(4096),
        "workspace",
    ),
    (
        "[TRT] [E] 2: [resizePhysical::140] Error Code 2: OutOfMemory (no further \
         information)",
        "undetermined",
        None,
        "workspace",
    ),
    (
        "[TRT] [W] Tactic Device request: 900MB Available: 500MB. Device memory is \
         insufficient to use tactic.",
        "none",
        None,
        "",
    ),
    ("NCCL WARN Failed to CUDA host alloc 536870912 bytes", "pinned-host", Some(512), "ulimit -l"),
    (
        "NCCL WARN Failed to CUDA calloc async 10485760 bytes",
        "undetermined",
        Some(10),
        "empty_cache",
    ),
    (
        "NCCL WARN Error: failed to extend /dev/shm/nccl-Ab3 to 9437184 bytes",
        "host-memory",
        Some(9),
        "--shm-size",
    ),
    (
        "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-Ab3 (size \
         9437184), error: No space left on device (28)",
        "host-memory",
        Some(9),
        "--shm-size",
    ),
    (
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
        "allocator-limit",
        None,
        "Raise --mem-fraction-static",
    ),
    (
        "RuntimeError: Prefill out of memory. Try to lower your batch size.",
        "allocator-limit",
        None,
        "--max-running-requests",
    ),
    ("Decode out of memory happened. #retracted_reqs: 2", "none", None, ""),
    (
        "ValueError: Some modules are dispatched on the CPU or the disk. Make sure you have \
         enough GPU RAM",
        "undetermined",
        None,
        "weights",
    ),
    (
        "StandardGpuResources: alloc fail type FlatData dev 0 space Device stream 0x1 size \
         8589934592 bytes (cudaMalloc error out of memory [2])",
        "undetermined",
        Some(8192),
        "hold less",
    ),
    (
        "RuntimeError: Failed to allocate 2147483648 bytes on device 'cuda:0'",
        "undetermined",
        Some(2048),
        "hold less",
    ),
    (
        "OSError: [WinError 1455] The paging file is too small for this operation to \
         complete.",
        "host-memory",
        None,
        "paging file",
    ),
    ("System is out of GPU and shared host memory", "undetermined", None, "hold less"),
    ("77 job gpu 8 OUT_OF_ME+ 0:125", "host-memory", None, "more RAM"),
    ("CuFftError: CUFFT_ALLOC_FAILED", "undetermined", None, "free_all_blocks"),
    (
        "Loss.cu:9: nll_loss: block: [0,0,0], thread: [3,0,0] Assertion `t < n_classes` \
         failed.\nCUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "none",
        None,
        "out of range",
    ),
    (
        "DefaultCPUAllocator: not enough memory: you tried to allocate 54975581388800 bytes.",
        "host-memory",
        Some(52428800),
        "wrong shape",
    ),
    ("renderer: not enough video memory for this scene", "undetermined", None, "If it is the card"),
    ("worker 3 hit an OOM and gave up", "undetermined", None, "If it is the card"),
    ("Segmentation fault (core dumped)", "undetermined", None, "If it is the card"),
    ("If you run out of memory, lower the batch size to avoid OOM.", "none", None, ""),
    ("loading bloom from the room next door", "none", None, ""),
    (
        "Memory allocation error on worker 0: std::bad_alloc: cudaErrorMemoryAllocation: out of \
         memory\n- Free memory: 1048576\n- Requested memory: 67108864",
        "undetermined",
        Some(64),
        "another process",
    ),
    (
        "Memory allocation error on worker 1: out of memory\n- Free memory: 1.5GB\n- Requested memory: 2GB",
        "undetermined",
        Some(2048),
        "another process",
    ),
    ("what(): Memory Object Allocation Failure", "undetermined", None, "hold less"),
    (
        "memory allocation failed with OOM on device 0 while trying to allocate 2147483648 bytes (free: \
         1048576, total: 8589934592).",
        "undetermined",
        Some(2048),
        "another process",
    ),
    ("an OOM-safe loader; OOM count: 0; 0 failed with out of memory", "none", None, ""),
];

fn steps(count: usize) -> String {
    (0..count).map(|step| format!("step {step} loss 0.5\n")).collect()
}

fn report(log: &str) -> Report {
    diagnose::report(&read(log.as_bytes()).unwrap())
}

fn first_advice(log: &str) -> String {
    report(log).verdict.advice.into_iter().next().unwrap_or_default()
}

/// A message of PyTorch's about a card of 80 GiB, with sizes in GiB.
fn pytorch(request: f64, free: f64, processes: &str, used: f64, idle: f64) -> String {
    format!(
        "CUDA out of memory. Tried to allocate {request:.2} GiB. GPU 0 has a total capacity of 80.00 \
         GiB of which {free:.2} GiB is free. {processes} Of the allocated memory {used:.2} GiB is \
         allocated by PyTorch, and {idle:.2} GiB is reserved by PyTorch but unallocated.\n"
    )
}

fn full_card() -> String {
    pytorch(2.0, 1.0, "", 78.0, 0.1)
}

#[test]
fn every_pattern_of_the_table_has_an_example() {
    let examples: Vec<_> = EXAMPLES.iter().map(|example| example.0).collect();
    assert_eq!(super::logs::patterns_without(&examples), [] as [&str; 0]);
}

#[test]
fn each_message_gets_the_advice_of_its_program() {
    for (message, _, _, words) in EXAMPLES {
        let advice = first_advice(message);
        assert!(
            advice.contains(words) && advice.is_empty() == words.is_empty(),
            "{message}: {advice}"
        );
    }
}

#[test]
fn figures_that_do_not_add_up_are_left_aside() {
    let listed = |sizes: &[&str]| {
        sizes.iter().map(|size| format!("Process 7 has {size} memory in use. ")).collect::<String>()
    };
    let own = "Including non-PyTorch memory, this process has 0 bytes memory in use.";
    for (log, cause, evidence) in [
        (pytorch(2.0, 1.0, own, 75.0, 0.5), Cause::DeviceFull, "cannot be right"),
        (pytorch(4.0, 2.0, own, 60.0, 17.0), Cause::Fragmentation, "cannot be right"),
        (pytorch(2.0, 1.0, own, 10.0, 0.5), Cause::OtherProcess, "cannot be right"),
        (pytorch(2.0, 1.0, &listed(&["79.00 GiB"]), 90.0, 0.5), Cause::DeviceFull, "unmapped"),
        (
            pytorch(2.0, 1.0, &listed(&["79.00 GiB"]), 20.0, 0.5),
            Cause::DeviceFull,
            "another library",
        ),
        (pytorch(2.0, 1.0, &listed(&["58.00 GiB"]), 20.0, 0.5), Cause::OtherProcess, "elsewhere"),
        (
            pytorch(2.0, 1.0, &listed(&["58.00 GiB", "21.00 GiB"]), 20.0, 0.5),
            Cause::OtherProcess,
            "58.0 GiB other",
        ),
    ] {
        let report = report(&log);
        assert_eq!(report.verdict.cause, cause, "{log}");
        assert!(report.evidence().any(|fact| fact.contains(evidence)), "{:?}", report.verdict);
    }
}

#[test]
fn the_traceback_says_what_the_memory_was_for() {
    for (frame, words) in [
        ("torch/optim/adam.py\", line 9, in _multi_tensor_adam", "fused=True"),
        ("torch/nn/functional.py\", line 9, in cross_entropy", "loss in chunks"),
        ("transformers/modeling_utils.py\", line 9, in from_pretrained", "weights themselves"),
        ("vllm/v1/worker/gpu_model_runner.py\", line 9, in execute", "Lower --gpu-memory-util"),
        (
            "sglang/srt/runner.py\", line 9, in capture_one_batch_size",
            "Lower --mem-fraction-static",
        ),
        ("envs/vllm/lib/train.py\", line 9, in step", "Hold less"),
    ] {
        let advice = first_advice(&format!("  File \"{frame}\n{}", full_card()));
        assert!(advice.contains(words), "{frame}: {advice}");
    }
}

#[test]
fn private_pools_that_hold_most_lead_the_advice() {
    let with_pools = ", with 60.00 GiB allocated in private pools (e.g., CUDA Graphs), and";
    let advice = first_advice(&full_card().replace(", and", with_pools));
    assert!(advice.contains("CUDA graphs") && advice.contains("60.0 GiB"), "{advice}");
}

#[test]
fn a_setting_is_advised_as_the_users_version_reads_it() {
    let fragmented = pytorch(4.0, 1.0, "", 40.0, 38.0);
    let suggests = |name: &str| format!("try setting {name}=expandable_segments:True\n");
    let old = "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 16.00 GiB total capacity; 8.00 \
               GiB already allocated; 1.00 GiB free; 14.50 GiB reserved in total by PyTorch)";
    for (log, words) in [
        (suggests("PYTORCH_CUDA_ALLOC_CONF") + &fragmented, "Set PYTORCH_CUDA_ALLOC_CONF="),
        (fragmented.clone() + &suggests("PYTORCH_ALLOC_CONF"), "Set PYTORCH_ALLOC_CONF="),
        (fragmented.clone() + &suggests("PYTORCH_HIP_ALLOC_CONF"), "Set PYTORCH_HIP_ALLOC_CONF="),
        (
            format!("$ PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True python\n{fragmented}"),
            "already on",
        ),
        (
            format!("expandable_segments not supported on this platform\n{fragmented}"),
            "has no expandable",
        ),
        (format!("File \"C:\\env\\Lib\\site-packages\\a.py\"\n{fragmented}"), "has no expandable"),
        (old.into(), "this version refuses"),
    ] {
        assert!(first_advice(&log).contains(words), "{log}");
    }
}

#[test]
fn the_largest_of_xlas_buffers_is_named() {
    let log = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1073741824 bytes.
        Peak buffers:
        Buffer 1:
        Size: 2.00GiB
        Operator: op_name=\"jit(f)/mul\" source_file=\"/src/MyModel.py\" source_line=12
        Shape: f32[512,1048576]
        Buffer 2:
        Size: 1.00GiB
        Shape: f32[256,1048576]";
    let largest = "Its largest buffer is f32[512,1048576] (2.0 GiB), from MyModel.py:12.";
    assert!(report(log).evidence().any(|fact| fact == largest));
}

#[test]
fn the_failure_that_matters_is_the_same_at_any_length() {
    let probe = pytorch(100.0, 79.0, "", 0.0, 0.0);
    let autotuner = "No valid triton configs. OutOfMemoryError: out of resource: triton_mm Required: \
                     147456 Hardware limit:101376\n";
    for count in [3, 5000, 100_000] {
        let work = steps(count);
        let report =
            report(&[autotuner, &work, &probe, &work, &probe, &work, &full_card()].concat());
        let listed: Vec<_> =
            report.failures.iter().map(|it| (it.cause, it.count, it.survived)).collect();
        assert_eq!(listed, [(Cause::OversizedRequest, 2, true), (Cause::DeviceFull, 1, false)]);
        assert_eq!(report.verdict.cause, Cause::DeviceFull);
    }
}

#[test]
fn a_warning_that_the_program_got_past_is_no_failure() {
    let warning =
        "Can't reduce memory use below 20.00GiB by rematerialization (only reduced to 21.00GiB)\n";
    assert_eq!(report(warning).verdict.cause, Cause::DeviceFull);
    assert_eq!(report(&[warning, &steps(3)].concat()).verdict.cause, Cause::None);
}

#[test]
fn other_ranks_progress_does_not_show_that_a_rank_survived() {
    let log = format!("{}[rank1]: {}", steps(9).replace("step", "[rank0]: step"), full_card());
    assert!(!report(&log).failures[0].survived);
}

#[test]
fn only_progress_after_a_failure_shows_that_it_was_survived() {
    for (line, is_progress) in [
        ("{'loss': 0.5, 'epoch': 0.N}", true),
        ("Epoch [1/100] Step [N/500]", true),
        (" 10%|#   | N/90 [00:01<00:09, 9.0it/s]", true),
        (" 10%|#   | 7/90 [00:01<00:09, 9.0it/s]", false),
        ("slurmstepd: error: *** STEP 12N.0 ON node CANCELLED ***", false),
        ("Retrying in Ns after a connection error", false),
    ] {
        let lines: String =
            (1..5).map(|count| line.replace('N', &count.to_string()) + "\n").collect();
        assert_eq!(report(&(full_card() + &lines)).failures[0].survived, is_progress, "{line}");
    }
}

#[test]
fn other_tracebacks_and_neighbours_do_not_change_the_advice() {
    for before in [
        "  File \"m.py\", line 9, in from_pretrained\nOSError: no such model\nRuntimeError: ",
        "  File \"c.py\", line 9, in clip_grad_norm_\n    torch._foreach_norm(grads)\nRuntimeError: ",
        "(ollama) $ python train.py\n",
    ] {
        assert!(
            first_advice(&(before.to_owned() + &full_card())).starts_with("Hold less"),
            "{before}"
        );
    }
}

#[test]
fn of_very_many_failures_the_last_is_still_found() {
    let skipped = pytorch(100.0, 79.0, "", 0.0, 0.0) + "skipping the batch\n";
    let report = report(&(skipped.repeat(500) + &full_card()));
    assert_eq!(report.verdict.cause, Cause::DeviceFull);
    assert!(report.notes[0].contains("only the first and the last"));
}
