//! The JSON of version 1's tracks, pools, OOMs and steps. An absent field is unknown.
//!
//! Version 2 kept most fields as they were, so each type here lists only those that differ, and
//! reads the rest by their names into version 2's frozen struct.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::texts::{self, POOL_KINDS, PROVENANCES, RESOURCES, SOURCES, coded};
use crate::model::{self, Bytes, Coverage, OomBasis, TrackSource};
use crate::store::recording::v2::stored::{Codes, Stored};
use crate::store::recording::v2::{details, tracks};

fn convert<S: Stored<M>, M>(stored: S) -> M {
    stored.read(&mut Codes::default())
}

/// Reads a record whose fields all have the names and types of version 2's.
pub fn unchanged<S: Stored<M> + DeserializeOwned, M>(json: &str) -> Option<M> {
    serde_json::from_str::<S>(json).ok().map(convert)
}

/// The metadata of a process and its GPU, as a version 1 recording stores it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TrackInfo {
    source: Option<String>,
    provenance: Option<String>,
    untraced: bool,
    ended: Option<String>,
    #[serde(flatten)]
    rest: tracks::TrackInfo,
}

pub fn track_info(json: &str) -> Option<model::TrackInfo> {
    let stored: TrackInfo = serde_json::from_str(json).ok()?;
    let usual = model::TrackInfo::new(coded(SOURCES, stored.source)?);
    let is_traced = usual.source == TrackSource::Trace && !stored.untraced;
    Some(model::TrackInfo {
        source: usual.source,
        framework: usual.framework,
        covers: if is_traced { Coverage::TRACED } else { usual.covers },
        provenance: coded(PROVENANCES, stored.provenance)?,
        ended: stored.ended.as_deref().map(texts::ending),
        ..convert(stored.rest)
    })
}

/// A memory pool, as a version 1 recording stores it.
#[derive(Deserialize)]
struct Pool {
    kind: Option<String>,
    #[serde(flatten)]
    rest: details::Pool,
}

pub fn pool(json: &str) -> Option<model::Pool> {
    let stored: Pool = serde_json::from_str(json).ok()?;
    let rest = convert(stored.rest);
    let tuning = texts::tuning(&rest.settings);
    Some(model::Pool { kind: coded(POOL_KINDS, stored.kind)?, tuning, ..rest })
}

/// An allocator's memory limit, as a version 1 recording stores it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Limit {
    Known(u64),
    Absent,
    #[default]
    Unrecorded,
}

/// An allocator's state at an OOM, as a version 1 recording stores it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AllocatorState {
    kind: Option<String>,
    limit: Limit,
    settings: String,
    #[serde(flatten)]
    rest: details::AllocatorState,
}

fn allocator_state(stored: AllocatorState) -> Option<model::AllocatorState> {
    let rest = convert(stored.rest);
    Some(model::AllocatorState {
        framework: texts::framework(&rest.name),
        kind: if stored.kind.is_some() { Some(coded(POOL_KINDS, stored.kind)?) } else { None },
        limit: match stored.limit {
            Limit::Known(limit) => model::AllocatorLimit::Known(Bytes(limit)),
            Limit::Absent => model::AllocatorLimit::Absent,
            Limit::Unrecorded => model::AllocatorLimit::Unrecorded,
        },
        tuning: texts::tuning(&stored.settings),
        ..rest
    })
}

/// An out-of-memory error, as a version 1 recording stores it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Oom {
    resource: Option<String>,
    allocator: Option<AllocatorState>,
    /// Figures from a message always have a rounding, if only of one byte.
    rounding: u64,
    recommends: Option<String>,
    #[serde(flatten)]
    rest: details::Oom,
}

pub fn oom(json: &str) -> Option<model::Oom> {
    let stored: Oom = serde_json::from_str(json).ok()?;
    let rounding = Bytes(stored.rounding);
    Some(model::Oom {
        resource: coded(RESOURCES, stored.resource)?,
        allocator: stored.allocator.map_or(Some(None), |it| allocator_state(it).map(Some))?,
        basis: if rounding.is_zero() { OomBasis::Exact } else { OomBasis::Message { rounding } },
        recommends: stored.recommends.as_deref().and_then(texts::remedy),
        ..convert(stored.rest)
    })
}

/// How a sandbox command ended, as a version 1 recording stores it.
#[derive(Deserialize)]
#[serde(remote = "model::StepOutcome", rename_all = "kebab-case")]
enum Outcome {
    Ok,
    Skipped,
    Refused,
    Failed,
    Error(String),
}

/// A sandbox command and its result, as a version 1 recording stores them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Step {
    #[serde(with = "Outcome")]
    outcome: model::StepOutcome,
    duration: Duration,
    #[serde(flatten)]
    rest: details::Step,
}

pub fn step(json: &str) -> Option<model::Step> {
    let Step { outcome, duration, rest } = serde_json::from_str(json).ok()?;
    let rest = convert(rest);
    Some(model::Step { verb: texts::verb(&rest.command), outcome, duration, ..rest })
}
