//! The commands of the script language, as parsed.

use std::time::Duration;

use gpumem_core::model::{Verb, XlaFraction};

use super::{Ceiling, Expectation, Size};

/// The syntax and purpose of each command, for error messages, completion and help.
pub const GRAMMAR: [(&str, &str); 26] = [
    ("alloc NAME SIZE [pool=POOL] [stream=S]", "device memory, from the driver or from a pool"),
    ("free NAME [stream=S]", "free it"),
    (
        "pool NAME [max=SIZE] [keep=SIZE|all] [kind=torch|xla|xla-host]",
        "a pool; `pool default` looks up the default one",
    ),
    ("trim POOL [SIZE]", "release idle memory; `trim graphs` releases graph memory"),
    ("destroy NAME", "a pool, graph or stream"),
    ("sync [S]", "wait for one stream, or for all"),
    ("host NAME SIZE [pinned]", "host memory"),
    ("touch NAME", "write every page of host memory"),
    ("pin NAME", "register host memory with the driver"),
    ("unpin NAME", "unregister it"),
    ("copy FROM TO [SIZE] [via=POOL]", "a timed transfer, perhaps staged through a pinned pool"),
    ("stream NAME", "a non-blocking stream"),
    ("busy S DURATION", "a kernel that spins"),
    ("wait DURATION", "sleep"),
    ("graph NAME SIZE [max=SIZE]", "a graph of one allocation and its free"),
    ("launch NAME [stream=S]", "run a graph"),
    ("reserve NAME SIZE", "virtual address space, with no memory mapped"),
    ("map NAME OFFSET SIZE", "map physical memory into a reserved range"),
    ("unmap NAME OFFSET SIZE", "unmap it again"),
    ("managed NAME SIZE", "memory that moves between host and device"),
    ("other NAME SIZE", "a second process that holds device memory"),
    ("limit address|device|pinned|host SIZE", "a ceiling; +SIZE is on top of what is in use"),
    ("restart [sim=PROFILE] [seed=N] [aslr=off] [as=LABEL]", "a fresh process"),
    ("expect RESULT | cause CAUSE | finding KIND | FIGURE OP VALUE", "assert something"),
    ("init", "cuInit"),
    ("context", "retain the primary context"),
];

/// The kind and options of the pool that a `pool` command creates. `keep` is CUDA's release
/// threshold.
#[derive(Clone, Debug, PartialEq)]
pub enum PoolSpec {
    Default { keep: Option<Size> },
    Cuda { max: Option<Size>, keep: Option<Size> },
    Torch { conf: String },
    Xla { fraction: XlaFraction, preallocate: bool },
    XlaHost { max: Option<Size> },
}

/// The options of a `restart` command: `sim=`, `seed=`, `aslr=` and `as=`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Restart {
    pub profile: Option<String>,
    pub seed: Option<u64>,
    pub aslr: Option<bool>,
    pub label: Option<String>,
}

/// One parsed command of the script language. `GRAMMAR` gives the syntax of each.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Init,
    Context,
    Alloc { name: String, size: Size, pool: Option<String>, stream: Option<String> },
    Free { name: String, stream: Option<String> },
    Pool { name: String, spec: PoolSpec },
    Trim { pool: String, keep: Option<Size> },
    TrimGraphs,
    Destroy { name: String },
    Stream { name: String },
    Busy { stream: String, duration: Duration },
    Sync { stream: Option<String> },
    Wait { duration: Duration },
    Graph { name: String, size: Size, max: Option<Size> },
    Launch { name: String, stream: Option<String> },
    Reserve { name: String, size: Size },
    Map { name: String, offset: Size, size: Size },
    Unmap { name: String, offset: Size, size: Size },
    Host { name: String, size: Size, pinned: bool },
    Touch { name: String },
    Pin { name: String },
    Unpin { name: String },
    Managed { name: String, size: Size },
    Copy { from: String, to: String, size: Option<Size>, via: Option<String> },
    Other { name: String, size: Size },
    Limit { ceiling: Ceiling, size: Size, on_top: bool },
    Restart(Restart),
    Expect(Expectation),
}

impl Command {
    pub fn verb(&self) -> Verb {
        match self {
            Self::Init => Verb::Init,
            Self::Context => Verb::Context,
            Self::Alloc { .. } => Verb::Alloc,
            Self::Free { .. } => Verb::Free,
            Self::Pool { .. } => Verb::Pool,
            Self::Trim { .. } | Self::TrimGraphs => Verb::Trim,
            Self::Destroy { .. } => Verb::Destroy,
            Self::Stream { .. } => Verb::Stream,
            Self::Busy { .. } => Verb::Busy,
            Self::Sync { .. } => Verb::Sync,
            Self::Wait { .. } => Verb::Wait,
            Self::Graph { .. } => Verb::Graph,
            Self::Launch { .. } => Verb::Launch,
            Self::Reserve { .. } => Verb::Reserve,
            Self::Map { .. } => Verb::Map,
            Self::Unmap { .. } => Verb::Unmap,
            Self::Host { .. } => Verb::Host,
            Self::Touch { .. } => Verb::Touch,
            Self::Pin { .. } => Verb::Pin,
            Self::Unpin { .. } => Verb::Unpin,
            Self::Managed { .. } => Verb::Managed,
            Self::Copy { .. } => Verb::Copy,
            Self::Other { .. } => Verb::Other,
            Self::Limit { .. } => Verb::Limit,
            Self::Restart(_) => Verb::Restart,
            Self::Expect(_) => Verb::Expect,
        }
    }

    /// Returns the name of the buffer, pool, stream, graph or process that the command creates, if
    /// any.
    pub fn defines(&self) -> Option<&str> {
        match self {
            Self::Alloc { name, .. }
            | Self::Pool { name, .. }
            | Self::Stream { name }
            | Self::Graph { name, .. }
            | Self::Reserve { name, .. }
            | Self::Host { name, .. }
            | Self::Managed { name, .. }
            | Self::Other { name, .. } => Some(name),
            _ => None,
        }
    }
}

/// A parsed script command, with its source text and line number.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// The source text, without its comment and with single spaces between words.
    pub text: String,
    /// The line number in the file, or 0 if the command was typed or implied.
    pub number: usize,
    pub command: Command,
}

impl Line {
    fn unnumbered(text: &str, command: Command) -> Self {
        Self { text: text.into(), number: 0, command }
    }

    pub fn restart() -> Self {
        Self::unnumbered("restart", Command::Restart(Restart::default()))
    }

    /// Returns the `init` and `context` lines that are inserted when a script has no `init`.
    pub(super) fn implied() -> [Self; 2] {
        [Self::unnumbered("init", Command::Init), Self::unnumbered("context", Command::Context)]
    }

    pub fn is_restart(&self) -> bool {
        matches!(self.command, Command::Restart(_))
    }
}
