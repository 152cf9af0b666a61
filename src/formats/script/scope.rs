//! Checks a script's use of names before anything runs.

use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow, bail};
use gpumem_core::model::text::suggestion;

use super::{Command, DEFAULT, Expectation, PoolSpec};

/// The kind of thing that a name in a script refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKind {
    Device,
    PoolBlock,
    Pageable,
    Pinned,
    Managed,
    Reservation,
    /// Another process that holds device memory.
    Other,
    Pool,
    HostPool,
    Stream,
    Graph,
}

impl NameKind {
    /// The kinds that are memory: all of `FREEABLE` except its last entry, the other process.
    pub(super) const BUFFERS: &[Self] = Self::FREEABLE.split_last().unwrap().1;
    pub const FREEABLE: &[Self] = &[
        Self::Device,
        Self::PoolBlock,
        Self::Pageable,
        Self::Pinned,
        Self::Managed,
        Self::Reservation,
        Self::Other,
    ];
    pub const POOLS: &[Self] = &[Self::Pool, Self::HostPool];
    pub(super) const DESTROYABLE: &[Self] =
        &[Self::Pool, Self::HostPool, Self::Graph, Self::Stream];
    pub(super) const TOUCHABLE: &[Self] = &[Self::Pageable, Self::Pinned, Self::Managed];

    fn noun(self) -> &'static str {
        match self {
            Self::Device => "device memory",
            Self::PoolBlock => "a block of a pool",
            Self::Pageable => "pageable host memory",
            Self::Pinned => "pinned host memory",
            Self::Managed => "managed memory",
            Self::Reservation => "a reservation",
            Self::Other => "another process",
            Self::Pool => "a device pool",
            Self::HostPool => "a pinned pool",
            Self::Stream => "a stream",
            Self::Graph => "a graph",
        }
    }

    /// Whether two kinds are in the same namespace. Memory, pools, streams and graphs each have
    /// their own.
    fn shares_names_with(self, other: Self) -> bool {
        let are_both_in = |group: &[Self]| group.contains(&self) && group.contains(&other);
        self == other || are_both_in(Self::FREEABLE) || are_both_in(Self::POOLS)
    }
}

/// One thing that a script name refers to. A name can have several, such as a pool and a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
struct NameBinding {
    kind: NameKind,
    is_live: bool,
}

/// The symbol table of a script: the names defined since the last `restart`, and whether each is
/// still live.
#[derive(Clone, Debug, Default)]
pub struct ScriptScope {
    names: BTreeMap<String, Vec<NameBinding>>,
}

impl ScriptScope {
    pub fn live<'a>(&'a self, kinds: &'a [NameKind]) -> impl Iterator<Item = &'a str> {
        let fits = |binding: &NameBinding| binding.is_live && kinds.contains(&binding.kind);
        let fitting = self.names.iter().filter(move |(_, bindings)| bindings.iter().any(fits));
        fitting.map(|(name, _)| name.as_str())
    }

    /// Returns a fresh name: `stem` followed by the lowest number that is not yet taken.
    pub fn unused(&self, stem: &str) -> String {
        Self::unused_in(&[self], stem)
    }

    pub fn unused_in(scopes: &[&Self], stem: &str) -> String {
        (1..)
            .map(|number| format!("{stem}{number}"))
            .find(|name| scopes.iter().all(|scope| !scope.names.contains_key(name)))
            .unwrap_or_default()
    }

    fn define(&mut self, name: &str, kind: NameKind) {
        let bindings = self.names.entry(name.into()).or_default();
        bindings.retain(|earlier| !earlier.kind.shares_names_with(kind));
        bindings.push(NameBinding { kind, is_live: true });
    }

    fn never_defined(&self, name: &str, kinds: &[NameKind]) -> Error {
        anyhow!("`{name}` was never defined{}", suggestion(name, self.live(kinds)))
    }

    /// Returns the first of `kinds` in which the name is live. `wanted` describes them for the
    /// error message.
    fn find(&self, name: &str, kinds: &[NameKind], wanted: &str) -> Result<NameKind> {
        // The default pool and the default stream exist without being defined.
        for kind in [NameKind::Pool, NameKind::Stream] {
            if name == DEFAULT && kinds.contains(&kind) {
                return Ok(kind);
            }
        }
        let bindings = self.names.get(name).ok_or_else(|| self.never_defined(name, kinds))?;
        for &kind in kinds {
            if bindings.contains(&NameBinding { kind, is_live: true }) {
                return Ok(kind);
            }
        }
        if bindings.iter().any(|binding| kinds.contains(&binding.kind)) {
            bail!("`{name}` was already freed or destroyed");
        }
        bail!("`{name}` is {}, and this needs {wanted}", bindings[0].kind.noun())
    }

    fn need(&self, name: &str, kind: NameKind) -> Result<()> {
        self.find(name, &[kind], kind.noun())?;
        Ok(())
    }

    fn need_stream(&self, stream: &Option<String>) -> Result<()> {
        stream.as_ref().map_or(Ok(()), |name| self.need(name, NameKind::Stream))
    }

    fn end(&mut self, name: &str, kind: NameKind) {
        let bindings = self.names.get_mut(name).into_iter().flatten();
        for binding in bindings.filter(|binding| binding.kind == kind) {
            binding.is_live = false;
        }
    }

    /// Checks the names that a command uses, and records those that it defines or frees.
    pub fn check_and_apply(&mut self, command: &Command) -> Result<()> {
        match command {
            Command::Alloc { name, pool: None, .. } => self.define(name, NameKind::Device),
            Command::Alloc { name, pool: Some(pool), stream, .. } => {
                self.find(pool, NameKind::POOLS, "a pool")?;
                self.need_stream(stream)?;
                self.define(name, NameKind::PoolBlock);
            }
            Command::Free { name, stream } => {
                let wanted = "memory (pools, graphs and streams end with `destroy`)";
                let kind = self.find(name, NameKind::FREEABLE, wanted)?;
                self.need_stream(stream)?;
                if stream.is_some() && kind != NameKind::PoolBlock {
                    bail!("`{name}` is {}; only a pool's block is freed on a stream", kind.noun());
                }
                // Freeing a reservation that is still mapped fails in the driver, so its name may
                // stay live.
                if kind != NameKind::Reservation {
                    self.end(name, kind);
                }
            }
            Command::Pool { name, spec: PoolSpec::XlaHost { .. } } => {
                self.define(name, NameKind::HostPool)
            }
            Command::Pool { name, .. } => self.define(name, NameKind::Pool),
            Command::Trim { pool, .. } => {
                self.find(pool, NameKind::POOLS, "a pool")?;
            }
            Command::Destroy { name } => {
                let wanted = "a pool, graph or stream (memory ends with `free`)";
                let kind = self.find(name, NameKind::DESTROYABLE, wanted)?;
                self.end(name, kind);
            }
            Command::Stream { name } if name == DEFAULT => {
                bail!("the default stream always exists")
            }
            Command::Stream { name } => self.define(name, NameKind::Stream),
            Command::Busy { stream, .. } => self.need(stream, NameKind::Stream)?,
            Command::Sync { stream } => self.need_stream(stream)?,
            Command::Graph { name, .. } => self.define(name, NameKind::Graph),
            Command::Launch { name, stream } => {
                self.need(name, NameKind::Graph)?;
                self.need_stream(stream)?;
            }
            Command::Reserve { name, .. } => self.define(name, NameKind::Reservation),
            Command::Map { name, .. } | Command::Unmap { name, .. } => {
                self.need(name, NameKind::Reservation)?
            }
            Command::Host { name, pinned: true, .. } => self.define(name, NameKind::Pinned),
            Command::Host { name, pinned: false, .. } => self.define(name, NameKind::Pageable),
            Command::Touch { name } => {
                self.find(name, NameKind::TOUCHABLE, "host or managed memory")?;
            }
            Command::Pin { name } | Command::Unpin { name } => {
                self.find(name, &[NameKind::Pageable, NameKind::Pinned], "host memory")?;
            }
            Command::Managed { name, .. } => self.define(name, NameKind::Managed),
            Command::Copy { from, to, via, .. } => {
                self.find(from, NameKind::BUFFERS, "memory")?;
                self.find(to, NameKind::BUFFERS, "memory")?;
                if let Some(pool) = via {
                    self.need(pool, NameKind::HostPool)?;
                }
            }
            Command::Other { name, .. } => self.define(name, NameKind::Other),
            Command::Restart(_) => self.names.clear(),
            Command::Expect(Expectation::Figure { figure, .. }) => {
                // A figure may be about something that has ended, so any earlier name will do.
                if let Some(name) = &figure.of
                    && !self.names.contains_key(name)
                    && !matches!(name.as_str(), DEFAULT | "graphs")
                {
                    return Err(self.never_defined(name, NameKind::POOLS));
                }
            }
            Command::Init | Command::Context | Command::TrimGraphs => {}
            Command::Wait { .. } | Command::Limit { .. } | Command::Expect(_) => {}
        }
        Ok(())
    }
}
