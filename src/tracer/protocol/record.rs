//! Defines the records that pass through the ring, and their encoding as words.
//!
//! A stack, a frame or a name is defined once, and calls then refer to it by its key.

/// These numbers say what a record is about. Each one's comment lists the record's arguments, and
/// also applies to the uncommented ones below it.
pub mod op {
    /// The first argument is 0 if CUPTI is subscribed to, or else `NO_CUPTI`, `SLOT_LEFT_FREE`,
    /// `SLOT_GIVEN_UP` or CUPTI's error. The second is 1 if the Python hook has loaded, and the
    /// third 1 if Python's stacks are read. The fourth is 1 if uses are tracked.
    pub const HELLO: u16 = 0;
    /// The arguments are the address and the size or width. A pitched allocation adds its rows and
    /// its pitch.
    pub const ALLOC: u16 = 1;
    /// The arguments are the address and the size.
    pub const MANAGED: u16 = 2;
    pub const PINNED: u16 = 3;
    pub const RESERVE: u16 = 4;
    pub const UNMAP: u16 = 5;
    /// The arguments are the address, the size and the graph. A free node has its address as the
    /// fourth, and the first two then mean nothing.
    pub const GRAPH_NODE: u16 = 6;
    /// The arguments are the address, and for a stream-ordered free 0, 1 and the stream.
    pub const FREE: u16 = 7;
    /// The argument is the address.
    pub const UNRESERVE: u16 = 8;
    pub const IMPORT: u16 = 9;
    /// The arguments are the address, the size, the pool or 0, and the stream.
    pub const POOL_ALLOC: u16 = 10;
    /// The arguments are the pool, its `maxSize`, its location, and its allocation type in the low
    /// half of a word. Those that the call lacks are 0.
    pub const DEFAULT_POOL: u16 = 11;
    pub const POOL_CREATE: u16 = 12;
    /// The arguments are the pool and, where it applies, the bytes to keep or the release
    /// threshold.
    pub const POOL_DESTROY: u16 = 13;
    pub const POOL_TRIM: u16 = 14;
    pub const POOL_THRESHOLD: u16 = 15;
    /// The arguments are the handle, the size and the location.
    pub const CREATE: u16 = 16;
    /// The argument is the handle.
    pub const RETAIN: u16 = 17;
    pub const RELEASE: u16 = 18;
    pub const ARRAY_DESTROY: u16 = 19;
    pub const GRAPH_DESTROY: u16 = 20;
    pub const GRAPH_LAUNCH: u16 = 21;
    pub const CONTEXT_GONE: u16 = 22;
    /// The argument is the handle of a context that is not the primary one, or 0.
    pub const CONTEXT: u16 = 23;
    /// The arguments are the handle and the size.
    pub const ARRAY: u16 = 24;
    /// The arguments are the address, the size and the physical allocation's handle.
    pub const MAP: u16 = 25;
    /// The arguments are the direction, the size, and the duration in nanoseconds or 0.
    pub const COPY: u16 = 26;
    pub const SYNC: u16 = 27;
    pub const GRAPH_TRIM: u16 = 28;
    /// The primary context was reset.
    pub const RESET: u16 = 29;
    /// The arguments are the executable graph, 0, and the graph.
    pub const INSTANTIATE: u16 = 30;
    /// The arguments are the stream, 0, and the graph once the capture ends.
    pub const CAPTURE_BEGIN: u16 = 31;
    pub const CAPTURE_END: u16 = 32;
    /// Such a call is reported only when it runs out of memory.
    pub const OTHER: u16 = 33;
    /// The arguments are the two halves of a device's UUID.
    pub const UUID: u16 = 34;
    /// This is a trace entry of PyTorch's allocator, whose function is an index into
    /// `TORCH_ACTIONS`. The arguments are the address, the size, the stream and the private pool.
    pub const TORCH: u16 = 35;
    /// The arguments are the address, the requested size and the granted size. For an OOM they are
    /// 0, the size, 0, and 1 if the request was a probe.
    pub const BFC_ALLOC: u16 = 36;
    /// The arguments are the address and, in an attached process, the granted size.
    pub const BFC_FREE: u16 = 37;
    /// The argument is the number of a message file that the Python hook has written.
    pub const MESSAGE: u16 = 38;
    /// The argument is the status that was passed to `exit`.
    pub const EXIT: u16 = 39;
    /// The arguments are the address and the size of what the driver had allocated before we
    /// attached. The function is an `ExistingKind`.
    pub const EXISTING: u16 = 40;

    /// The arguments are addresses that a launch or a copy has named, or 0. The function is a
    /// `UseKind`.
    pub const USE: u16 = 48;
    /// The arguments are a kernel's local memory per thread, the most threads that the GPU can
    /// hold, and the key of the kernel's name.
    pub const LOCAL_MEMORY: u16 = 49;

    // The remaining records are definitions, which have a key, a number, and then text or words.
    /// The number is its line. The text is its function, a NUL and its file.
    pub const PYTHON_FRAME: u16 = 64;
    /// The number is an address in the file that the text names.
    pub const NATIVE_FRAME: u16 = 65;
    /// The words are its frames' keys, innermost first.
    pub const STACK: u16 = 66;
    /// The text is the name of an autograd node's type, of an allocator, of a kernel or of
    /// nested ranges.
    pub const NAME: u16 = 67;
    /// The text is a module's path. The number counts the models that have been freed, and older
    /// keys are not used again.
    pub const MODULE: u16 = 68;

    // These lie beyond 32 bits, so that none of CUPTI's errors is mistaken for them.
    pub const NO_CUPTI: u64 = 1 << 32;
    pub const SLOT_LEFT_FREE: u64 = 1 << 33;
    pub const SLOT_GIVEN_UP: u64 = 1 << 34;
}

/// These are the names in PyTorch's snapshots. The hook lists its version's numbers in this order.
pub const TORCH_ACTIONS: [&str; 8] = [
    "alloc",
    "free_requested",
    "free_completed",
    "segment_alloc",
    "segment_free",
    "segment_map",
    "segment_unmap",
    "oom",
];
pub const CUDA_ERROR_OUT_OF_MEMORY: u16 = 2;
pub const CU_MEM_ALLOCATION_TYPE_MANAGED: u32 = 2;
/// This stands between the names of nested ranges.
pub const RANGE_SEPARATOR: &str = " > ";
const CALL_WORDS: usize = 20;
const OP_SHIFT: u32 = 48;

/// One driver call or allocator event, as it passes through the shared-memory ring buffer. In every
/// field, zero means absent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RawCall {
    /// The time is in nanoseconds of `CLOCK_MONOTONIC`. The order of calls comes from the ring, not
    /// from this.
    pub time: u64,
    pub op: u16,
    /// This is an index into `FUNCTIONS`, or into `TORCH_ACTIONS` for `op::TORCH`.
    pub function: u16,
    pub result: u16,
    pub device: u16,
    pub arguments: [u64; 4],
    pub stack: u64,
    /// This is the key of the BFC allocator that was asked, or that made this driver call.
    pub allocator: u64,
    /// This is the key of the innermost `torch.nn.Module` that is running.
    pub module: u64,
    /// This is the sequence number of the autograd node that is running, or else of the next to be
    /// created.
    pub sequence: u64,
    /// This is the key of the running autograd node's type.
    pub node: u64,
    /// Where no node is running, this identifies the thread that `sequence` counts for.
    pub thread: u64,
    pub context: u64,
    /// This is the key of the program's own ranges that the call lies in, such as NVTX's.
    pub range: u64,
    /// These are the start and the size of the virtual address range that the call reserved.
    pub reserved: [u64; 2],
    /// At an OOM, these are the bytes of address space in use, their limit, the largest hole, and
    /// the resident bytes.
    pub state: [u64; 4],
}

impl RawCall {
    /// Passes the record's words to `take`, without the trailing zeros that most of them are.
    pub fn encode<T>(&self, take: impl FnOnce(&[u64]) -> T) -> T {
        let mut words = [0; CALL_WORDS];
        words[0] = u64::from(self.op) << OP_SHIFT
            | u64::from(self.function) << 32
            | u64::from(self.result) << 16
            | u64::from(self.device);
        words[1] = self.time;
        words[2..6].copy_from_slice(&self.arguments);
        let Self { stack, allocator, module, sequence, node, thread, context, .. } = *self;
        words[6..13].copy_from_slice(&[stack, allocator, module, sequence, node, thread, context]);
        words[13] = self.range;
        words[14..16].copy_from_slice(&self.reserved);
        words[16..].copy_from_slice(&self.state);
        let last = words.iter().rposition(|&word| word != 0).unwrap_or(0);
        take(&words[..=last])
    }

    #[inline]
    fn decode(words: &[u64]) -> Self {
        let word = |index: usize| words.get(index).copied().unwrap_or(0);
        Self {
            op: (word(0) >> OP_SHIFT) as u16,
            function: (word(0) >> 32) as u16,
            result: (word(0) >> 16) as u16,
            device: word(0) as u16,
            time: word(1),
            arguments: [2, 3, 4, 5].map(word),
            stack: word(6),
            allocator: word(7),
            module: word(8),
            sequence: word(9),
            node: word(10),
            thread: word(11),
            context: word(12),
            range: word(13),
            reserved: [14, 15].map(word),
            state: [16, 17, 18, 19].map(word),
        }
    }
}

/// A record by which a traced process tells the tracer which stack, frame or name a numeric key
/// stands for.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub op: u16,
    pub key: u64,
    pub number: u64,
    /// Text is padded with NULs to whole words.
    pub body: &'a [u64],
}

impl Definition<'_> {
    /// Returns the words that precede the body in the ring.
    pub fn head(&self) -> [u64; 3] {
        [u64::from(self.op) << OP_SHIFT, self.key, self.number]
    }
}

/// A record that was read from the ring buffer: a call, or the definition of a stack, frame or
/// name.
pub enum Decoded<'a> {
    Call(RawCall),
    Definition(Definition<'a>),
}

#[inline]
pub fn decode(words: &[u64]) -> Decoded<'_> {
    match *words {
        [kind, key, number, ref body @ ..] if (kind >> OP_SHIFT) as u16 >= op::PYTHON_FRAME => {
            Decoded::Definition(Definition { op: (kind >> OP_SHIFT) as u16, key, number, body })
        }
        _ => Decoded::Call(RawCall::decode(words)),
    }
}
