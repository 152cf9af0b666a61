//! Decides which owner a block's bytes are charged to, under each grouping.

use std::fmt;
use std::hash::{BuildHasher, Hash};

use gpumem_core::model::{Bytes, Object, ObjectKind, ObjectState, Role, Symbol};
use gpumem_core::store::{LiveObject, Track};
use serde::Serialize;
use strum::{Display, EnumIter, EnumString, IntoEnumIterator, VariantNames};

use super::site::Site;
use super::track_analysis::TrackAnalysis;

/// The property by which blocks are grouped in charts and tables, such as call site, module or
/// pool. The variants are in order of preference.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Display,
    EnumIter,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Grouping {
    Role,
    Module,
    Site,
    /// The program's own ranges: tests, cells, NVTX ranges and `record_function` blocks.
    Range,
    #[default]
    Name,
    Pool,
    Stream,
    Process,
}

impl Grouping {
    /// Returns the groupings that are informative for this track's blocks. Other processes come and
    /// go, so `Process` is always included, and comes last.
    pub fn offered(track: &Track, analysis: &TrackAnalysis) -> Vec<Self> {
        let blocks = || {
            let objects = track.ids(track.all()).filter_map(|id| track.object_at(id));
            objects.filter(|object| object.kind == ObjectKind::Block)
        };
        let covers = track.info.covers;
        let is_telling = |grouping: &Self| match grouping {
            Self::Role => analysis.has_roles(),
            Self::Module => track.annotations().any(|(_, note)| note.module != Symbol::default()),
            Self::Range => track.annotations().any(|(_, note)| note.range != Symbol::default()),
            Self::Site => covers.stacks || !track.names.stacks().is_empty(),
            Self::Name => !covers.stacks || blocks().any(|block| block.name != Symbol::default()),
            Self::Pool => blocks().any(|block| block.pool != Symbol::default()),
            Self::Stream => blocks().any(|block| block.stream != 0),
            Self::Process => true,
        };
        Self::iter().filter(is_telling).collect()
    }

    /// Returns the bytes of an object that are charged to its owner. Roles count requested bytes,
    /// as tensors are measured, before the allocator's rounding. A freed block is charged to
    /// nobody, even while the free is pending.
    pub fn charge(self, object: &Object) -> Bytes {
        let is_charged = object.state != ObjectState::Pending && object.kind.is_allocation();
        match self {
            _ if !is_charged => Bytes::ZERO,
            Self::Role if object.kind == ObjectKind::Block => object.requested,
            _ => object.size,
        }
    }

    /// Returns the owner that a block is charged to.
    pub fn owner<'a>(
        self,
        track: &'a Track,
        analysis: &TrackAnalysis,
        block: LiveObject,
    ) -> Owner<'a> {
        let text = |symbol| track.names.text(symbol);
        let object = block.object;
        match self {
            _ if object.kind != ObjectKind::Block => Owner::Memory(object.kind),
            Self::Role => Owner::Role(analysis.role(track, block).unwrap_or(Role::Other)),
            Self::Module => {
                Owner::Module(track.annotation(object.id).map_or("", |it| text(it.module)))
            }
            Self::Range => {
                Owner::Range(track.annotation(object.id).map_or("", |it| text(it.range)))
            }
            Self::Name if object.name != Symbol::default() => {
                Owner::Site(Site::Named(text(object.name)))
            }
            Self::Name | Self::Site => Owner::Site(analysis.site(track, block)),
            Self::Pool => Owner::Pool(text(object.pool)),
            Self::Stream => Owner::Stream(object.stream),
            Self::Process => Owner::ThisProcess,
        }
    }
}

/// The group that a block's bytes are counted under: its role (such as gradient), module, call
/// site, pool, stream or process, depending on the current `Grouping`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner<'a> {
    Role(Role),
    Module(&'a str),
    Site(Site<'a>),
    Range(&'a str),
    Pool(&'a str),
    Stream(u16),
    ThisProcess,
    /// Memory other than device blocks, which is kept apart by kind under every grouping.
    Memory(ObjectKind),
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Role(role) => role.fmt(f),
            Self::Module("") => f.write_str("no module"),
            Self::Pool("") => f.write_str("no pool"),
            Self::Range("") => f.write_str("no range"),
            Self::Module(name) | Self::Pool(name) | Self::Range(name) => f.write_str(name),
            Self::Site(site) => site.fmt(f),
            Self::Stream(0) => f.write_str("default stream"),
            Self::Stream(number) => write!(f, "stream {number}"),
            Self::ThisProcess => f.write_str("this process"),
            Self::Memory(kind) => f.write_str(kind.noun()),
        }
    }
}

/// A hash that identifies an `Owner`, a path in the allocation tree or a stack. It is used where
/// their text cannot be borrowed for long enough.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerKey(u64);

impl OwnerKey {
    pub fn of(value: impl Hash) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(value))
    }
}
