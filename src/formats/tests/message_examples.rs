//! An example of each message in logs/messages.toml.

/// In each format's wording, with figures of our own: the cause, the request in MiB, and some words
/// of the first advice.
pub(super) const EXAMPLES: &[(&str, &str, Option<u64>, &str)] = &[
    (
        "Ran out of memory when regular VAE encoding, retrying with tiled",
        "undetermined",
        None,
        "(Tiled)",
    ),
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
    (
        "RuntimeError: NVML_SUCCESS == DriverAPI::get()->nvmlInit_v2_() INTERNAL ASSERT FAILED at \
         \"/src/c10/cuda/CUDACachingAllocator.cpp\":1, please report a bug to PyTorch.",
        "undetermined",
        None,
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
    ("renderer: not enough video memory for this scene", "undetermined", None, "If it is the GPU"),
    ("worker 3 hit an OOM and gave up", "undetermined", None, "If it is the GPU"),
    ("Segmentation fault (core dumped)", "undetermined", None, "If it is the GPU"),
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
