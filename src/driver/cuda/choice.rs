//! Resolves the `--gpu` option to one of the GPUs that CUDA can see.

use super::StartError;
use super::link::{Interrupt, Link};
use super::worker::{Reply, Request};
use crate::DriverError;
use crate::observe::GPUS;

/// A GPU that CUDA can see, and that the `--gpu` option can select.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    /// CUDA's ordinal for the GPU, counted within `CUDA_VISIBLE_DEVICES`.
    pub index: u32,
    pub uuid: String,
    pub name: String,
}

impl Card {
    /// Returns whether `wanted` is this GPU's index or the start of its UUID, with or without the
    /// `GPU-` or `MIG-`.
    fn is_meant_by(&self, wanted: &str) -> bool {
        if let Ok(index) = wanted.parse::<u32>() {
            return self.index == index;
        }
        let digits = self.uuid.get("GPU-".len()..).unwrap_or_default();
        !wanted.is_empty() && (self.uuid.starts_with(wanted) || digits.starts_with(wanted))
    }
}

/// Why `--gpu` selected no GPU. `setting` is the value of `CUDA_VISIBLE_DEVICES`, and `listing`
/// describes the visible GPUs.
#[derive(Debug, thiserror::Error)]
pub enum ChoiceError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    WorkerGone(DriverError),
    #[error("CUDA finds no GPU{}: {error}", within(.setting))]
    ListingFailed { setting: Option<String>, error: DriverError },
    #[error("CUDA finds no GPU{}", within(.setting))]
    NoneVisible { setting: Option<String> },
    #[error("there is no GPU `{wanted}`; visible: {listing}")]
    NoMatch { wanted: String, listing: String },
    #[error("`{wanted}` fits several GPUs: {listing}")]
    Ambiguous { wanted: String, listing: String },
}

fn within(setting: &Option<String>) -> String {
    match setting {
        Some(setting) => format!(" with CUDA_VISIBLE_DEVICES=\"{setting}\""),
        None => String::new(),
    }
}

/// Returns the driver's CUDA version as 1000 × major + 10 × minor, or why the driver does not load.
pub fn driver_version() -> Result<i32, StartError> {
    Link::spawn(None, Interrupt::default()).map(|link| link.driver_version)
}

/// Returns the UUID and name of each visible GPU, in CUDA's order, which can differ from NVML's.
/// Finding that order takes a `cuInit` in a short-lived worker, which is skipped if there is only
/// one GPU.
fn visible_cards() -> Result<Vec<(String, String)>, ChoiceError> {
    let mut link = Link::spawn(None, Interrupt::default())?;
    let setting = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let known = GPUS.identities();
    if known.len() == 1 && setting.is_none() {
        return Ok(known);
    }
    match link.ask(&Request::ListDevices).map_err(ChoiceError::WorkerGone)? {
        Reply::Devices(Ok(cards)) if !cards.is_empty() => Ok(cards),
        Reply::Devices(Err(error)) => Err(ChoiceError::ListingFailed { setting, error }),
        _ => Err(ChoiceError::NoneVisible { setting }),
    }
}

/// Selects the GPU that `wanted` names: by its number, its UUID or the start of its UUID.
pub fn choose(wanted: &str) -> Result<Card, ChoiceError> {
    let mut cards = Vec::new();
    for (index, (uuid, name)) in (0..).zip(visible_cards()?) {
        let uuid = GPUS.spelling(&uuid).unwrap_or(&uuid).to_owned();
        cards.push(Card { index, uuid, name });
    }
    let describe = |card: &Card| format!("{} ({}, {})", card.index, card.name, card.uuid);
    let listing = cards.iter().map(describe).collect::<Vec<_>>().join(", ");
    cards.retain(|card| card.is_meant_by(GPUS.modern_name(wanted)));
    match cards.as_slice() {
        [card] => Ok(card.clone()),
        [] => Err(ChoiceError::NoMatch { wanted: wanted.into(), listing }),
        _ => Err(ChoiceError::Ambiguous { wanted: wanted.into(), listing }),
    }
}
