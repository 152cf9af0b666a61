//! Error messages, in each format and as people paste them.

use gpumem_analysis::diagnose;

use super::message_examples::EXAMPLES;
use super::read;

pub(super) fn diagnosis(text: impl AsRef<[u8]>) -> (&'static str, Option<u64>) {
    let verdict = diagnose::report(&read(text.as_ref()).unwrap()).verdict;
    (verdict.cause.word(), verdict.requested_bytes.map(|size| size.0 >> 20))
}

/// In each format's wording, with figures of our own: the cause, and the request in MiB.
pub(super) const MESSAGES: [(&str, &str, Option<u64>); 36] = [
    (
        "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 16.00 GiB total capacity; 8.00 \
         GiB already allocated; 1.00 GiB free; 6.50 GiB cached)",
        "fragmentation",
        Some(2048),
    ),
    (
        "CUDA out of memory. Tried to allocate 64.00 MiB (GPU 1; 24.00 GiB total capacity; 1.00 \
         GiB already allocated; 10.00 MiB free; 1.10 GiB reserved in total by PyTorch)",
        "other-process",
        Some(64),
    ),
    (
        "CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has a total capacty of 12.00 \
         GiB of which 90.00 MiB is free. Process 81234 has 11.90 GiB memory in use. Of the \
         allocated memory 11.20 GiB is allocated by PyTorch, and 30.00 MiB is reserved by \
         PyTorch but unallocated.",
        "device-full",
        Some(512),
    ),
    (
        "HIP out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 64.00 GiB \
         of which 59.00 GiB is free. 4.00 GiB allowed; Of the allocated memory 3.98 GiB is \
         allocated by PyTorch, and 9.00 MiB is reserved by PyTorch but unallocated.",
        "allocator-limit",
        Some(20),
    ),
    (
        "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently \
         allocated     : 7.10 GiB\nRequested               : 1.00 GiB\nDevice limit            : \
         8.00 GiB\nFree (according to CUDA): 0 bytes\nPyTorch limit (set by user-supplied memory \
         fraction)\n                        : 17179869184.00 GiB",
        "device-full",
        Some(1024),
    ),
    (
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 68719476736 bytes. \
         Error code 12",
        "host-memory",
        Some(65536),
    ),
    (
        "  File \"a.py\", line 3, in f\n    x = x.pin_memory()\nRuntimeError: CUDA error: out of \
         memory",
        "pinned-host",
        None,
    ),
    (
        "  File \"a.py\", line 3, in f\n    x = x.pin_memory()\n  File \"b.py\", line 9, in \
         g\n    y = x.cuda()\nRuntimeError: CUDA error: out of memory",
        "undetermined",
        None,
    ),
    (
        "Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.00GiB (rounded to \
         1073741824)requested by op a\nFree  at 7f0000000000 of size 900000000 next 3\nTotal \
         bytes in pool: 8000000000 memory_limit_: 8000000000\nStats:\nLimit: 8000000000\nInUse: \
         5000000000\nMaxInUse: 7900000000",
        "fragmentation",
        Some(1024),
    ),
    (
        "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.00GiB with \
         freed_by_count=0. The caller indicates that this is not a failure",
        "none",
        None,
    ),
    (
        "failed to alloc 104857600 bytes on host: CUDA_ERROR_OUT_OF_MEMORY: out of memory",
        "pinned-host",
        Some(100),
    ),
    (
        "RESOURCE_EXHAUSTED: Out of host memory while trying to allocate 512.00MiB with \
         allocator xla_gpu_host_bfc on device 0.",
        "pinned-host",
        Some(512),
    ),
    (
        "OOM when allocating tensor with shape[1024,1024,4] and type float on \
         /job:localhost/device:GPU:0 by allocator GPU_0_bfc",
        "undetermined",
        Some(16),
    ),
    (
        "Out of memory allocating 2,147,483,648 bytes (allocated so far: 3,221,225,472 bytes, \
         limit set to: 4,294,967,296 bytes).",
        "allocator-limit",
        Some(2048),
    ),
    (
        "ggml_cuda_host_malloc: failed to allocate 1700,00 MiB of pinned memory: invalid argument",
        "pinned-host",
        Some(1700),
    ),
    (
        "CUDA error: out of memory\n  current device: 0, in function \
         alloc\n  cuMemAddressReserve(&addr, SIZE, 0, 0, 0)",
        "address-space",
        None,
    ),
    (
        "ValueError: Free memory on device (10.0/80.0 GiB) on startup is less than desired GPU \
         memory utilization (0.9, 72.0 GiB).",
        "other-process",
        Some(73728),
    ),
    (
        "Maximum pool size exceeded (failed to allocate 2.000000 GiB): Not enough room to grow, \
         current/max/try size = 15.000000 GiB, 16.000000 GiB, 2.000000 GiB",
        "allocator-limit",
        Some(2048),
    ),
    (
        "Available memory of 1000 is smaller than requested bytes of 33554432",
        "allocator-limit",
        Some(32),
    ),
    (
        "Failed to allocate memory for requested buffer of size 1125899906842624",
        "oversized-request",
        Some(1 << 30),
    ),
    ("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.batch.", "host-memory", None),
    (
        "CUDA out of memory. Tried to allocate 6.00 GiB. GPU 0 has a total capacity of 40.00 GiB \
         of which 2.00 GiB is free.",
        "undetermined",
        Some(6144),
    ),
    (
        "MemoryError: std::bad_alloc: out_of_memory: RMM failure \
         at:limiting_resource_adaptor.hpp:1: Exceeded memory limit (failed to allocate 3.000000 \
         GiB)",
        "allocator-limit",
        Some(3072),
    ),
    (
        "MemoryError: std::bad_alloc: out_of_memory: CUDA error (failed to allocate 1073741824 \
         bytes) at: cuda_memory_resource.hpp:1",
        "undetermined",
        Some(1024),
    ),
    ("MemoryError: std::bad_alloc: CUDA error at: a.hpp:1: cudaErrorIllegalAddress", "none", None),
    (
        "gpu_async_0 cuMemAllocAsync failed to allocate 2147483648 bytes: \
         CUDA_ERROR_OUT_OF_MEMORY\nReported by CUDA: Free memory/Total memory: \
         100000000/16000000000\nStats: Limit: 12000000000\nInUse: 15200000000",
        "device-full",
        Some(2048),
    ),
    (
        "the current vLLM instance can use total_gpu_memory (24.00GiB) x gpu_memory_utilization \
         (0.90) = 21.60GiB\nthe rest of the memory reserved for KV Cache is -4.00GiB.\nNo \
         available memory for the cache blocks.",
        "device-full",
        None,
    ),
    (
        "the current vLLM instance can use total_gpu_memory (24.00GiB) x gpu_memory_utilization \
         (0.50) = 12.00GiB\nthe rest of the memory reserved for KV Cache is -4.00GiB.\nNo \
         available memory for the cache blocks.",
        "allocator-limit",
        None,
    ),
    (
        "Namespace(pin_memory=True)\nRuntimeError: Triton Error [CUDA]: out of memory",
        "undetermined",
        None,
    ),
    ("ResourceExhaustedError: failed to allocate memory [Op:Mul]", "undetermined", None),
    ("Failed to CUDA calloc 2097152 bytes", "undetermined", Some(2)),
    (
        "slurmstepd: error: Exceeded step memory limit at some point.\nGPUassert: out of memory",
        "undetermined",
        None,
    ),
    ("7 job OUT_OF_MEMORY 0:125", "host-memory", None),
    ("OOMKilled: false", "none", None),
    ("step 9\nKilled", "undetermined", None),
    ("epoch 3: loss 0.25, memory in use 12 GiB", "none", None),
];

pub(crate) fn all_messages() -> impl Iterator<Item = (&'static str, &'static str, Option<u64>)> {
    let of_the_table = EXAMPLES.iter().map(|&(message, cause, size, _)| (message, cause, size));
    MESSAGES.into_iter().chain(of_the_table)
}

#[test]
fn interleaved_ranks_and_a_rotated_logs_zeros_change_nothing() {
    for (message, cause, size) in all_messages() {
        let interleaved: String =
            message.lines().map(|line| format!("[rank0]: {line}\n[rank1]: {line}\n")).collect();
        assert_eq!(diagnosis(interleaved), (cause, size), "{message}");
        assert_eq!(diagnosis("\0".repeat(5000) + message), (cause, size), "{message}");
    }
}

/// As a terminal of this width would break it, inside words too.
fn wrapped(message: &str, width: usize) -> String {
    let parts = message.lines().flat_map(|line| line.as_bytes().chunks(width));
    parts.map(|part| format!("{}\n", String::from_utf8_lossy(part))).collect()
}

#[test]
fn each_format_is_read_however_it_is_pasted() {
    const PREFIXES: [&str; 7] = [
        "",
        "> ",
        "# ",
        "[rank3]: ",
        "2026-01-02T03:04:05.678Z ",
        "\x1b[36m(Worker pid=41)\x1b[0m ",
        "app-1  | ",
    ];
    for (message, cause, size) in all_messages() {
        let lines: Vec<_> = message.split_inclusive('\n').collect();
        let mut pastes = vec![
            serde_json::to_vec_pretty(&lines).unwrap(),
            format!("\u{feff}{message}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for text in [message.into(), wrapped(message, 47), wrapped(message, 80)] {
            for prefix in PREFIXES {
                let paste: String = text
                    .lines()
                    .map(|line| {
                        format!(
                            "{prefix}{line}\r\n\
         "
                        )
                    })
                    .collect();
                pastes.push(paste.into());
            }
        }
        for paste in pastes {
            assert_eq!(diagnosis(&paste), (cause, size), "{}", String::from_utf8_lossy(&paste));
        }
    }
}

#[test]
fn a_message_is_found_wherever_it_lies_in_a_long_log() {
    for lines in [40_310, 40_327, 100_000] {
        let filler = "step 1234 loss 0.12345678\n";
        assert_eq!(
            diagnosis(
                [&filler.repeat(lines), MESSAGES[2].0, "\n", &filler.repeat(50_000)].concat()
            ),
            ("device-full", Some(512))
        );
    }
}

/// Only what has a sign is looked at there, and a wrap may break one.
#[test]
fn each_format_is_found_in_the_middle_of_a_long_log() {
    let filler = "nothing of note has happened\n".repeat(14_000);
    for (message, cause, size) in all_messages() {
        let log = [&*filler, &wrapped(message, 47), &filler].concat();
        assert_eq!(diagnosis(log), (cause, size), "{message}");
    }
}
