//! The commands of the script language, as parsed.

use std::time::Duration;

use gpumem_core::model::{CommandVerb, XlaFraction};

use super::{Expectation, LimitKind, ScriptSize};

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
    Default { keep: Option<ScriptSize> },
    Cuda { max: Option<ScriptSize>, keep: Option<ScriptSize> },
    Torch { conf: String },
    Xla { fraction: XlaFraction, preallocate: bool },
    XlaHost { max: Option<ScriptSize> },
}

/// The options of a `restart` command: `sim=`, `seed=`, `aslr=` and `as=`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RestartOptions {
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
    Alloc { name: String, size: ScriptSize, pool: Option<String>, stream: Option<String> },
    Free { name: String, stream: Option<String> },
    Pool { name: String, spec: PoolSpec },
    Trim { pool: String, keep: Option<ScriptSize> },
    TrimGraphs,
    Destroy { name: String },
    Stream { name: String },
    Busy { stream: String, duration: Duration },
    Sync { stream: Option<String> },
    Wait { duration: Duration },
    Graph { name: String, size: ScriptSize, max: Option<ScriptSize> },
    Launch { name: String, stream: Option<String> },
    Reserve { name: String, size: ScriptSize },
    Map { name: String, offset: ScriptSize, size: ScriptSize },
    Unmap { name: String, offset: ScriptSize, size: ScriptSize },
    Host { name: String, size: ScriptSize, pinned: bool },
    Touch { name: String },
    Pin { name: String },
    Unpin { name: String },
    Managed { name: String, size: ScriptSize },
    Copy { from: String, to: String, size: Option<ScriptSize>, via: Option<String> },
    Other { name: String, size: ScriptSize },
    Limit { ceiling: LimitKind, size: ScriptSize, on_top: bool },
    Restart(RestartOptions),
    Expect(Expectation),
}

impl Command {
    pub fn verb(&self) -> CommandVerb {
        match self {
            Self::Init => CommandVerb::Init,
            Self::Context => CommandVerb::Context,
            Self::Alloc { .. } => CommandVerb::Alloc,
            Self::Free { .. } => CommandVerb::Free,
            Self::Pool { .. } => CommandVerb::Pool,
            Self::Trim { .. } | Self::TrimGraphs => CommandVerb::Trim,
            Self::Destroy { .. } => CommandVerb::Destroy,
            Self::Stream { .. } => CommandVerb::Stream,
            Self::Busy { .. } => CommandVerb::Busy,
            Self::Sync { .. } => CommandVerb::Sync,
            Self::Wait { .. } => CommandVerb::Wait,
            Self::Graph { .. } => CommandVerb::Graph,
            Self::Launch { .. } => CommandVerb::Launch,
            Self::Reserve { .. } => CommandVerb::Reserve,
            Self::Map { .. } => CommandVerb::Map,
            Self::Unmap { .. } => CommandVerb::Unmap,
            Self::Host { .. } => CommandVerb::Host,
            Self::Touch { .. } => CommandVerb::Touch,
            Self::Pin { .. } => CommandVerb::Pin,
            Self::Unpin { .. } => CommandVerb::Unpin,
            Self::Managed { .. } => CommandVerb::Managed,
            Self::Copy { .. } => CommandVerb::Copy,
            Self::Other { .. } => CommandVerb::Other,
            Self::Limit { .. } => CommandVerb::Limit,
            Self::Restart(_) => CommandVerb::Restart,
            Self::Expect(_) => CommandVerb::Expect,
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
pub struct ScriptLine {
    /// The source text, without its comment and with single spaces between words.
    pub text: String,
    /// The line number in the file, or 0 if the command was typed or implied.
    pub number: usize,
    pub command: Command,
}

impl ScriptLine {
    fn unnumbered(text: &str, command: Command) -> Self {
        Self { text: text.into(), number: 0, command }
    }

    pub fn restart() -> Self {
        Self::unnumbered("restart", Command::Restart(RestartOptions::default()))
    }

    /// Returns the `init` and `context` lines that are inserted when a script has no `init`.
    pub(super) fn implied() -> [Self; 2] {
        [Self::unnumbered("init", Command::Init), Self::unnumbered("context", Command::Context)]
    }

    pub fn is_restart(&self) -> bool {
        matches!(self.command, Command::Restart(_))
    }
}
