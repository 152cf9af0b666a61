//! Breakpoints, and which events they match.

use std::cmp::Reverse;
use std::fmt;

use gpumem_core::model::{Bytes, KIB, NameTable, OriginId};
use gpumem_core::store::Track;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

const MODULES_SUGGESTED: usize = 3;

/// What a breakpoint stops at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    /// An allocation of at least this size.
    Size(Bytes),
    /// An allocation that takes used memory from at most this level to above it.
    Used(Bytes),
    /// An allocation or an OOM with this line anywhere in its stack. `file` is the end of a path.
    Line {
        file: String,
        line: u32,
    },
    /// An allocation of the module with this path, or this part of a path, or of one inside it.
    Module(String),
    Oom,
}

/// Returns whether `path` ends with the whole components of `end`.
fn is_same_file(path: &str, end: &str) -> bool {
    let components = |text| str::rsplit(text, ['/', '\\']).filter(|it| !matches!(*it, "" | "."));
    let mut own = components(path);
    components(end).all(|wanted| own.next() == Some(wanted))
}

pub(super) fn has_line(names: &NameTable, origin: OriginId, file: &str, line: u32) -> bool {
    names.frames(origin).any(|it| it.line == line && is_same_file(names.text(it.file), file))
}

pub(super) fn is_in_module(path: &str, name: &str) -> bool {
    let starts = path.match_indices('.').map(|(dot, _)| dot + 1);
    let mut rests = std::iter::once(0).chain(starts).filter_map(|at| path[at..].strip_prefix(name));
    rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Names the modules whose paths share the most parts with `name`, the shortest first.
fn modules_like(track: &Track, name: &str) -> String {
    let modules = track.annotations().map(|(_, note)| note.module).unique();
    let paths = modules.map(|it| track.names.text(it)).filter(|it| !it.is_empty());
    let shared = |path| name.split('.').filter(|part| is_in_module(path, part)).count();
    let nearest =
        paths.k_smallest_by_key(MODULES_SUGGESTED, |&it| (Reverse(shared(it)), it.len(), it));
    match nearest.collect_vec().join(", ").as_str() {
        "" => "`run` and `debug` record the modules of PyTorch".into(),
        paths => format!("paths are those of named_modules(), such as {paths}"),
    }
}

impl Condition {
    /// Says why this cannot match any event of a finished track, if that is evident.
    pub fn why_never(&self, track: &Track) -> Option<String> {
        let names = &track.names;
        match self {
            Self::Line { file, line } => {
                let frames = names.stacks().iter().map(|node| node.frame);
                let in_file = frames.filter(|it| is_same_file(names.text(it.file), file));
                match in_file.map(|it| it.line).min_by_key(|it| it.abs_diff(*line)) {
                    None => Some(format!("no stack has a file {file}")),
                    Some(nearest) if nearest == *line => None,
                    Some(nearest) => Some(format!(
                        "no stack has {file}:{line}; the nearest line in one is {nearest}"
                    )),
                }
            }
            Self::Module(name) => {
                let is_known = names.symbols().iter().any(|it| is_in_module(it, name));
                (!is_known)
                    .then(|| format!("no block has a module {name}; {}", modules_like(track, name)))
            }
            Self::Used(level) => {
                let peak = track.highest().requested;
                (peak <= *level).then(|| format!("used memory, as requested, peaks at {peak}"))
            }
            Self::Size(_) | Self::Oom => None,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_round = |size: Bytes| size >= KIB && size.round_up(KIB) == size;
        match self {
            // The other sign was typed where that makes the figure round.
            Self::Size(size) if is_round(size.saturating_sub(Bytes(1))) => {
                write!(f, "size > {}", (*size - Bytes(1)).brief())
            }
            Self::Used(level) if is_round(*level + Bytes(1)) => {
                write!(f, "used >= {}", (*level + Bytes(1)).brief())
            }
            Self::Size(size) => write!(f, "size >= {}", size.brief()),
            Self::Used(level) => write!(f, "used > {}", level.brief()),
            Self::Line { file, line } => {
                write!(f, "{}:{line}", file.rsplit(['/', '\\']).next().unwrap_or_default())
            }
            Self::Module(name) => write!(f, "module {name}"),
            Self::Oom => f.write_str("oom"),
        }
    }
}

/// A condition with the number that the user knows it by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Breakpoint {
    pub number: u32,
    pub condition: Condition,
}

impl fmt::Display for Breakpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "breakpoint {}: {}", self.number, self.condition)
    }
}

/// The breakpoints that are set. A number is never used twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, derive_more::Deref)]
pub struct Breakpoints {
    #[deref]
    all: Vec<Breakpoint>,
    last_number: u32,
}

impl Breakpoints {
    /// Sets a breakpoint, unless one has that condition already.
    pub fn add(&mut self, condition: Condition) -> &Breakpoint {
        let known = self.all.iter().position(|it| it.condition == condition);
        let index = known.unwrap_or_else(|| {
            self.last_number += 1;
            self.all.push(Breakpoint { number: self.last_number, condition });
            self.all.len() - 1
        });
        &self.all[index]
    }

    /// Deletes one breakpoint, or with `None` all.
    pub fn delete(&mut self, number: Option<u32>) -> anyhow::Result<()> {
        if let Some(number) = number {
            anyhow::ensure!(self.numbered(number).is_some(), "there is no breakpoint {number}");
        }
        self.all.retain(|it| number.is_some_and(|number| it.number != number));
        Ok(())
    }

    pub fn numbered(&self, number: u32) -> Option<&Breakpoint> {
        self.all.iter().find(|it| it.number == number)
    }

    pub fn at_line(&self, path: &str, number: u32) -> Option<&Breakpoint> {
        self.all.iter().find(|it| {
            matches!(&it.condition, Condition::Line { file, line } if *line == number && is_same_file(path, file))
        })
    }

    pub fn levels(&self) -> impl Iterator<Item = Bytes> {
        self.all.iter().filter_map(|it| match it.condition {
            Condition::Used(level) => Some(level),
            _ => None,
        })
    }
}
