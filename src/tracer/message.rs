//! These are the messages that the Python hook sends. Each is a line of JSON, which the rows of a
//! heap scan or XLA's buffer assignments may follow. Frames, entries and blocks come as lists, in
//! the order of their fields.

use gpumem_core::model::{Address, Bytes, HolderKind, Role};
use gpumem_formats::torch::TraceAction;
use gpumem_formats::{PlannedValue, TextFrame};
use serde::{Deserialize, Deserializer};

use super::variables::VariableScan;

/// One message from the hook, our Python code in the traced program. The variants' names in snake
/// case are the kinds that it sends.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// This says what the trace will lack, and why.
    Note(String),
    /// This says where a dry run's made-up values have decided something.
    Doubt(String),
    TorchStarts {
        conf: String,
        is_tracked: bool,
    },
    TorchFailure(TorchOom),
    /// The program has set a memory fraction, which caps the allocator from now on.
    TorchLimit(TorchLimit),
    TorchHistory(TorchHistory),
    XlaStarts {
        is_tracked: bool,
    },
    XlaFigures(XlaState),
    Error(PythonException),
    Arrays(HeapScan),
    Variables(VariableScan),
    Cells(Vec<NotebookCell>),
    /// This is what the frameworks' allocators held as we attached.
    Existing(AllocatorStates),
    /// The agent has listed all that was there, and tracing is in full effect. It gives the address
    /// and size of each segment that PyTorch has by now.
    Attached(Vec<(Address, Bytes)>),
    /// The agent has scanned, as it was asked to.
    Scanned,
    /// Python is about to free everything.
    End,
}

impl Message {
    pub fn read(file: &[u8]) -> Option<Self> {
        let (line, rest) = file.split_at(memchr::memchr(b'\n', file)?);
        let mut message = serde_json::from_slice(line).ok()?;
        match &mut message {
            Self::Error(exception) => exception.plans = rest[1..].into(),
            Self::Arrays(scan) => scan.arrays = serde_json::from_slice(rest).ok()?,
            Self::Variables(scan) => scan.arrays = serde_json::from_slice(rest).ok()?,
            _ => {}
        }
        Some(message)
    }
}

/// One cell that IPython has run.
#[derive(Deserialize)]
pub struct NotebookCell {
    /// The cell's frames have this as their file's name.
    pub file: String,
    pub title: String,
    pub text: String,
}

/// The state of each framework's allocator that the program has started.
#[derive(Default, Deserialize)]
pub struct AllocatorStates {
    pub torch: Option<TorchState>,
    pub xla: Option<XlaState>,
}

/// The settings, segments and blocks of PyTorch's allocator.
#[derive(Deserialize)]
pub struct TorchState {
    pub conf: String,
    pub history: TorchHistory,
    pub limits: Vec<TorchLimit>,
}

/// The cap that a memory fraction puts on PyTorch's allocator on one GPU.
#[derive(Deserialize)]
pub struct TorchLimit {
    pub device: u16,
    pub allowed: Option<Bytes>,
}

/// The settings of XLA's pools, and their counters.
#[derive(Clone, Deserialize)]
pub struct XlaState {
    pub devices: Vec<XlaFigures>,
    pub preallocates: bool,
    /// This is `NAME=value` if the program's environment sets the fraction.
    pub fraction: String,
}

/// A Python stack, with the innermost frame first.
pub type Stack = Vec<TextFrame>;

/// The figures that PyTorch gives to its out-of-memory observers.
#[derive(Deserialize)]
pub struct TorchOom {
    pub device: u16,
    /// This is the memory fraction's cap, or the GPU's total if there is none.
    pub allowed: Bytes,
    pub total: Bytes,
    pub needed: Bytes,
    pub free: Option<Bytes>,
    pub stack: Stack,
    /// This is set only for a request that PyTorch rejected without asking the driver, whose size
    /// comes from a rounded message.
    pub rounding: Option<Bytes>,
}

/// The entries that PyTorch's own memory history has gained since our Python hook last read it.
#[derive(Deserialize)]
pub struct TorchHistory {
    pub devices: Vec<TorchDevice>,
    pub stacks: Vec<Stack>,
}

/// One GPU's part of PyTorch's memory history.
#[derive(Deserialize)]
pub struct TorchDevice {
    pub device: u16,
    pub entries: Vec<RawEntry>,
    /// This many allocations were made that are not among the entries. It is negative if the
    /// program has reset PyTorch's count.
    pub lost: i64,
    /// This lists the segments and blocks that exist after the entries.
    pub state: Vec<RawStateEntry>,
}

/// One trace entry of PyTorch's memory history, as our Python hook sends it.
#[derive(Deserialize)]
pub struct RawEntry {
    /// This is `None` for an action that we do not know.
    #[serde(deserialize_with = "action_named")]
    pub action: Option<TraceAction>,
    pub address: Address,
    pub size: Bytes,
    pub stream: i128,
    /// This is an index into the history's stacks.
    pub stack: Option<usize>,
}

fn action_named<'de, D: Deserializer<'de>>(input: D) -> Result<Option<TraceAction>, D::Error> {
    String::deserialize(input).map(|name| TraceAction::named(&name))
}

/// A segment or block that PyTorch holds, as the trace entry that would create it.
#[derive(Deserialize)]
pub struct RawStateEntry {
    pub entry: RawEntry,
    pub true_size: Option<Bytes>,
    pub is_pending: bool,
    pub pool: (u32, u32),
}

/// The counters that JAX's `memory_stats` gives for one GPU.
#[derive(Clone, Copy, Deserialize)]
pub struct XlaFigures {
    pub device: u16,
    pub bytes_limit: Bytes,
    pub bytes_in_use: Bytes,
    pub peak_bytes_in_use: Option<Bytes>,
    pub pool_bytes: Option<Bytes>,
    pub largest_free_block_bytes: Option<Bytes>,
}

/// A Python exception whose message may report an OOM.
#[derive(Deserialize)]
pub struct PythonException {
    pub message: String,
    pub stack: Stack,
    /// These are the values of the function that JAX was compiling, the largest first.
    #[serde(default)]
    pub values: Vec<PlannedValue>,
    /// This is an XSpace with the buffer assignments of XLA's live executables.
    #[serde(skip)]
    pub plans: Vec<u8>,
}

impl PythonException {
    /// Returns the device that XLA's message names, if it names one.
    pub fn device(&self) -> Option<u16> {
        let (_, rest) = self.message.split_once("on device ")?;
        let rest = rest.trim_start_matches("ordinal ");
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }
}

/// Why the hook has scanned the Python heap.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScanOccasion {
    Routine,
    Attach,
    Oom,
    Exit,
}

/// The live GPU arrays that one scan of the Python heap has found.
#[derive(Deserialize)]
pub struct HeapScan {
    pub occasion: ScanOccasion,
    pub dtypes: Vec<String>,
    pub are_xlas: bool,
    #[serde(skip)]
    pub arrays: Vec<LiveArray>,
}

/// A tensor or array that a heap scan found, identified by the address of its GPU buffer.
#[derive(Deserialize)]
pub struct LiveArray {
    pub address: Address,
    pub shape: Box<[u64]>,
    /// This is an index into the scan's dtypes.
    pub dtype: usize,
    pub role: Option<Role>,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub module: String,
    /// This is the size of the largest array on the buffer, whose shape and dtype are given.
    pub bytes: Bytes,
    /// This is the sum of the sizes of the buffer's live views, if the scan has met them all.
    pub covered: Option<Bytes>,
    pub holder: Option<HolderKind>,
    /// This completes "It is held by".
    #[serde(default)]
    pub held: String,
    #[serde(default)]
    pub release: String,
    /// This is the function whose local variable leads to the array.
    #[serde(default)]
    pub function: String,
}
