//! What the Python hook sends: a line of JSON, and after it the rows of a heap scan or XLA's plans.
//! Frames, entries and held parts come as lists, in the order of their fields here.

use gpumem_core::model::{Address, Bytes, Role};
use gpumem_formats::torch::Action;
use gpumem_formats::{PlannedValue, RawFrame};
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// What the trace will lack, and why.
    Note(String),
    TorchStarts {
        conf: String,
        is_tracked: bool,
    },
    TorchFailure(TorchFailure),
    /// The cap that a memory fraction sets, from now on.
    TorchLimit {
        device: u16,
        allowed: Option<Bytes>,
    },
    TorchHistory(TorchHistory),
    XlaStarts {
        is_tracked: bool,
    },
    XlaFigures {
        devices: Vec<XlaFigures>,
        preallocates: bool,
        /// `NAME=value`, if the program's environment sets it.
        fraction: String,
    },
    Error(Raised),
    Arrays(Scanned),
    /// Python is about to free everything.
    End,
}

impl Message {
    pub fn read(file: &[u8]) -> Option<Self> {
        let (line, rest) = file.split_at(memchr::memchr(b'\n', file)?);
        let mut message = serde_json::from_slice(line).ok()?;
        match &mut message {
            Self::Error(raised) => raised.plans = rest[1..].into(),
            Self::Arrays(scanned) => scanned.arrays = serde_json::from_slice(rest).ok()?,
            _ => {}
        }
        Some(message)
    }
}

/// Innermost first.
pub type Stack = Vec<RawFrame>;

#[derive(Deserialize)]
pub struct TorchFailure {
    pub device: u16,
    /// The cap, or the total if there is none.
    pub allowed: Bytes,
    pub total: Bytes,
    pub needed: Bytes,
    pub free: Option<Bytes>,
    pub stack: Stack,
    /// Only for a request that was rejected before the driver was asked, whose size is from a message.
    pub rounding: Option<Bytes>,
}

/// What PyTorch's own recorder has kept since it was last read.
#[derive(Deserialize)]
pub struct TorchHistory {
    pub devices: Vec<TorchDevice>,
    pub stacks: Vec<Stack>,
}

#[derive(Deserialize)]
pub struct TorchDevice {
    pub device: u16,
    pub entries: Vec<RawEntry>,
    /// Allocations that were made and are not among the entries. It is negative if the program has
    /// reset PyTorch's count.
    pub lost: i64,
    /// The state after the entries.
    pub state: Vec<RawHeld>,
}

#[derive(Deserialize)]
pub struct RawEntry {
    /// `None` for an action that we do not know.
    #[serde(deserialize_with = "action_named")]
    pub action: Option<Action>,
    pub address: Address,
    pub size: Bytes,
    pub stream: i128,
    /// A position among the history's stacks.
    pub stack: Option<usize>,
}

fn action_named<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Action>, D::Error> {
    String::deserialize(input).map(|name| Action::named(&name))
}

/// A segment or block that PyTorch holds, as the entry that would make it.
#[derive(Deserialize)]
pub struct RawHeld {
    pub entry: RawEntry,
    pub true_size: Option<Bytes>,
    pub is_pending: bool,
}

#[derive(Clone, Copy, Deserialize)]
pub struct XlaFigures {
    pub device: u16,
    pub bytes_limit: Bytes,
    pub bytes_in_use: Bytes,
    pub peak_bytes_in_use: Option<Bytes>,
    pub pool_bytes: Option<Bytes>,
    pub largest_free_block_bytes: Option<Bytes>,
}

/// An exception that may be about memory.
#[derive(Deserialize)]
pub struct Raised {
    pub message: String,
    pub stack: Stack,
    /// Of the function that JAX was compiling, the largest first.
    #[serde(default)]
    pub values: Vec<PlannedValue>,
    /// An XSpace with the plans of XLA's live executables.
    #[serde(skip)]
    pub plans: Vec<u8>,
}

impl Raised {
    /// The device that XLA's message names, if it names one.
    pub fn device(&self) -> Option<u16> {
        let (_, rest) = self.message.split_once("on device ")?;
        let rest = rest.trim_start_matches("ordinal ");
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }
}

/// What a heap scan has found.
#[derive(Deserialize)]
pub struct Scanned {
    pub dtypes: Vec<String>,
    #[serde(skip)]
    pub arrays: Vec<LiveArray>,
}

#[derive(Deserialize)]
pub struct LiveArray {
    pub address: Address,
    pub shape: Box<[u64]>,
    /// A position among the scan's dtypes.
    pub dtype: usize,
    pub role: Option<Role>,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub module: String,
    /// What holds it.
    #[serde(default)]
    pub held: String,
    /// The reference cycle that holds it, if the program cannot reach that.
    #[serde(default)]
    pub garbage: String,
}
