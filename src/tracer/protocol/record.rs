//! What the ring's records say.
//!
//! A stack, a frame or a name is defined once, and calls then refer to it by its key.

/// What a record is about. Its arguments follow each name.
pub mod op {
    /// 0 if CUPTI is subscribed to, `NO_CUPTI`, `SLOT_LEFT_FREE`, `SLOT_GIVEN_UP` or CUPTI's error;
    /// then 1 if the Python hook has loaded, and 1 if Python's stacks are read
    pub const HELLO: u16 = 0;
    /// address, size or width; for a pitched allocation also the rows and the pitch
    pub const ALLOC: u16 = 1;
    /// address, size
    pub const MANAGED: u16 = 2;
    pub const PINNED: u16 = 3;
    pub const RESERVE: u16 = 4;
    pub const UNMAP: u16 = 5;
    /// address, size, graph
    pub const GRAPH_NODE: u16 = 6;
    /// address
    pub const FREE: u16 = 7;
    pub const UNRESERVE: u16 = 8;
    pub const IMPORT: u16 = 9;
    /// address, size, pool or 0, stream
    pub const POOL_ALLOC: u16 = 10;
    /// pool, its maxSize or 0, location or 0, and in the low half its type of allocation or 0
    pub const DEFAULT_POOL: u16 = 11;
    pub const POOL_CREATE: u16 = 12;
    /// pool, and then the bytes to keep, or the threshold
    pub const POOL_DESTROY: u16 = 13;
    pub const POOL_TRIM: u16 = 14;
    pub const POOL_THRESHOLD: u16 = 15;
    /// handle, size, location
    pub const CREATE: u16 = 16;
    /// handle
    pub const RETAIN: u16 = 17;
    pub const RELEASE: u16 = 18;
    pub const ARRAY_DESTROY: u16 = 19;
    pub const GRAPH_DESTROY: u16 = 20;
    pub const GRAPH_LAUNCH: u16 = 21;
    pub const CONTEXT_GONE: u16 = 22;
    /// the handle of a context that is not the primary one, or 0
    pub const CONTEXT: u16 = 23;
    /// handle, size
    pub const ARRAY: u16 = 24;
    /// address, size, handle
    pub const MAP: u16 = 25;
    /// direction, size, nanoseconds or 0
    pub const COPY: u16 = 26;
    pub const SYNC: u16 = 27;
    pub const GRAPH_TRIM: u16 = 28;
    /// Of the primary context.
    pub const RESET: u16 = 29;
    /// executable, 0, graph
    pub const INSTANTIATE: u16 = 30;
    /// stream, 0, and at the end the graph
    pub const CAPTURE_BEGIN: u16 = 31;
    pub const CAPTURE_END: u16 = 32;
    /// Reported only when it fails.
    pub const OTHER: u16 = 33;
    /// its two halves
    pub const UUID: u16 = 34;
    /// An entry of PyTorch's allocator, with one of `TORCH_ACTIONS` as its function: address, size,
    /// stream, private pool
    pub const TORCH: u16 = 35;
    /// address, size asked for, size given; for a refusal 0, size, 0, and 1 if it was a probe
    pub const BFC_ALLOC: u16 = 36;
    /// address
    pub const BFC_FREE: u16 = 37;
    /// the number of a file that the Python hook has written
    pub const MESSAGE: u16 = 38;
    /// the status that was given to `exit`
    pub const EXIT: u16 = 39;

    // Definitions: a key, a number, and then text or words.
    /// The number is its line. The text is its function, a NUL and its file.
    pub const PYTHON_FRAME: u16 = 64;
    /// The number is an address in the file that the text names.
    pub const NATIVE_FRAME: u16 = 65;
    /// The words are its frames' keys, innermost first.
    pub const STACK: u16 = 66;
    /// Of an autograd node's type, or of an allocator.
    pub const NAME: u16 = 67;
    /// A module's path. The number counts the models that have died, and older keys are not used
    /// again.
    pub const MODULE: u16 = 68;

    // Beyond 32 bits, so that none of CUPTI's errors is mistaken for them.
    pub const NO_CUPTI: u64 = 1 << 32;
    pub const SLOT_LEFT_FREE: u64 = 1 << 33;
    pub const SLOT_GIVEN_UP: u64 = 1 << 34;
}

/// As PyTorch's snapshots name them. The hook lists its version's numbers in this order.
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
/// `CUDA_ERROR_OUT_OF_MEMORY`.
pub const OUT_OF_MEMORY: u16 = 2;
/// `CU_MEM_ALLOCATION_TYPE_MANAGED`.
pub const MANAGED_POOL: u32 = 2;
const CALL_WORDS: usize = 19;
const OP_SHIFT: u32 = 48;

/// Zero stands for absent throughout.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RawCall {
    /// Nanoseconds of `CLOCK_MONOTONIC`. It is the ring that gives the order.
    pub time: u64,
    pub op: u16,
    /// Its position in the table of functions.
    pub function: u16,
    pub result: u16,
    pub device: u16,
    pub arguments: [u64; 4],
    pub stack: u64,
    /// The BFC allocator that was asked, or that made this driver call.
    pub allocator: u64,
    /// The innermost `torch.nn.Module` that is running.
    pub module: u64,
    /// The sequence number of the autograd node that is running, or else of the next to be made.
    pub sequence: u64,
    /// The type of the autograd node that is running.
    pub node: u64,
    /// Tells whose count `sequence` is, where no node is running.
    pub thread: u64,
    pub context: u64,
    /// The start and size of the addresses that the call reserved.
    pub window: [u64; 2],
    /// At a failure: addresses in use, their limit, the largest hole, and resident bytes.
    pub state: [u64; 4],
}

impl RawCall {
    /// Hands over its words, less the zeros at their end, which are most of them.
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
        words[13..15].copy_from_slice(&self.window);
        words[15..].copy_from_slice(&self.state);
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
            window: [13, 14].map(word),
            state: [15, 16, 17, 18].map(word),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub op: u16,
    pub key: u64,
    pub number: u64,
    /// Text is padded with NULs to whole words.
    pub body: &'a [u64],
}

impl Definition<'_> {
    /// The words before its body.
    pub fn head(&self) -> [u64; 3] {
        [u64::from(self.op) << OP_SHIFT, self.key, self.number]
    }
}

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
