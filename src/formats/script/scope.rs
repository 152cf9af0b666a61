//! Checks a script's use of names before anything runs.

use std::collections::BTreeMap;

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
    pub const BUFFERS: &[Self] = Self::FREEABLE.split_last().unwrap().1;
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
    pub const DESTROYABLE: &[Self] = &[Self::Pool, Self::HostPool, Self::Graph, Self::Stream];
    pub const TOUCHABLE: &[Self] = &[Self::Pageable, Self::Pinned, Self::Managed];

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

/// An error in a command's use of a name: it is undefined, already freed, or of the wrong kind.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NameError {
    #[error("`{name}` was never defined{hint}")]
    NeverDefined { name: String, hint: String },
    #[error("`{0}` was already freed or destroyed")]
    Ended(String),
    #[error("`{name}` is {}, and this needs {wanted}", .class.noun())]
    WrongClass { name: String, class: NameKind, wanted: &'static str },
    #[error("`{name}` is {}; only a pool's block is freed on a stream", .class.noun())]
    FreedOnStream { name: String, class: NameKind },
    #[error("the default stream always exists")]
    StreamNamedDefault,
}

/// One thing that a script name refers to. A name can have several, such as a pool and a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
struct NameBinding {
    class: NameKind,
    is_live: bool,
}

/// The symbol table of a script: the names defined since the last `restart`, and whether each is
/// still live.
#[derive(Clone, Debug, Default)]
pub struct ScriptScope {
    names: BTreeMap<String, Vec<NameBinding>>,
}

impl ScriptScope {
    pub fn live<'a>(&'a self, classes: &'a [NameKind]) -> impl Iterator<Item = &'a str> {
        let fits = |meaning: &NameBinding| meaning.is_live && classes.contains(&meaning.class);
        let fitting = self.names.iter().filter(move |(_, meanings)| meanings.iter().any(fits));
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

    fn define(&mut self, name: &str, class: NameKind) {
        let meanings = self.names.entry(name.into()).or_default();
        meanings.retain(|earlier| !earlier.class.shares_names_with(class));
        meanings.push(NameBinding { class, is_live: true });
    }

    fn never_defined(&self, name: &str, classes: &[NameKind]) -> NameError {
        NameError::NeverDefined { name: name.into(), hint: suggestion(name, self.live(classes)) }
    }

    /// Returns the first of `classes` in which the name is live. `wanted` describes them for the
    /// error message.
    fn find(
        &self,
        name: &str,
        classes: &[NameKind],
        wanted: &'static str,
    ) -> Result<NameKind, NameError> {
        // The default pool and the default stream exist without being defined.
        for class in [NameKind::Pool, NameKind::Stream] {
            if name == DEFAULT && classes.contains(&class) {
                return Ok(class);
            }
        }
        let Some(meanings) = self.names.get(name) else {
            return Err(self.never_defined(name, classes));
        };
        for &class in classes {
            if meanings.contains(&NameBinding { class, is_live: true }) {
                return Ok(class);
            }
        }
        if meanings.iter().any(|meaning| classes.contains(&meaning.class)) {
            return Err(NameError::Ended(name.into()));
        }
        Err(NameError::WrongClass { name: name.into(), class: meanings[0].class, wanted })
    }

    fn need(&self, name: &str, class: NameKind) -> Result<(), NameError> {
        self.find(name, &[class], class.noun())?;
        Ok(())
    }

    fn need_stream(&self, stream: &Option<String>) -> Result<(), NameError> {
        match stream {
            Some(name) => self.need(name, NameKind::Stream),
            None => Ok(()),
        }
    }

    fn end(&mut self, name: &str, class: NameKind) {
        let Some(meanings) = self.names.get_mut(name) else { return };
        for meaning in meanings {
            if meaning.class == class {
                meaning.is_live = false;
            }
        }
    }

    /// Checks the names that a command uses, and records those that it defines or frees.
    pub fn check_and_apply(&mut self, command: &Command) -> Result<(), NameError> {
        match command {
            Command::Alloc { name, pool: None, .. } => self.define(name, NameKind::Device),
            Command::Alloc { name, pool: Some(pool), stream, .. } => {
                self.find(pool, NameKind::POOLS, "a pool")?;
                self.need_stream(stream)?;
                self.define(name, NameKind::PoolBlock);
            }
            Command::Free { name, stream } => {
                let class = self.find(
                    name,
                    NameKind::FREEABLE,
                    "memory (pools, graphs and streams end with `destroy`)",
                )?;
                self.need_stream(stream)?;
                if stream.is_some() && class != NameKind::PoolBlock {
                    return Err(NameError::FreedOnStream { name: name.clone(), class });
                }
                // Freeing a reservation that is still mapped fails in the driver, so its name may
                // stay live.
                if class != NameKind::Reservation {
                    self.end(name, class);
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
                let class = self.find(
                    name,
                    NameKind::DESTROYABLE,
                    "a pool, graph or stream (memory ends with `free`)",
                )?;
                self.end(name, class);
            }
            Command::Stream { name } if name == DEFAULT => {
                return Err(NameError::StreamNamedDefault);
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
