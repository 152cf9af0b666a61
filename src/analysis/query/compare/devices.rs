//! A run's peaks by rank and GPU, since a sum can hide one that rises while another falls.

use gpumem_core::model::{Bytes, Framework, SummaryFigures};
use gpumem_core::store::{History, Track};
use itertools::Itertools;
use serde::Serialize;

use super::completeness::{committed_before, uses_the_gpu};
use crate::query::figures::{figures_of, track_figures};

/// The peak memory that one rank used on one GPU. Processes that have no rank count together.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DevicePeak {
    pub rank: Option<u32>,
    pub device: Option<u32>,
    pub peak: Bytes,
    /// The peak including allocations outside the framework's allocator, where those are traced.
    #[serde(skip)]
    pub overall_peak: Option<Bytes>,
    /// The framework whose blocks `peak` counts. `None` means that it counts driver allocations.
    #[serde(skip)]
    pub framework: Option<Framework>,
    #[serde(skip)]
    pub processes: usize,
    #[serde(skip)]
    pub peak_committed: Bytes,
    /// What was committed when a late-starting history began.
    #[serde(skip)]
    pub committed_before: Bytes,
}

/// Returns the peak of used memory, or the nearest figure to it that the file has.
pub fn peak_of(figures: &SummaryFigures) -> Option<Bytes> {
    figures.peak_used.or(figures.peak_requested).or(figures.final_used)
}

/// Returns how much the blocks outside the framework's allocator add to a track's peak.
fn beside_framework(track: &Track) -> Option<Bytes> {
    let own = track_figures(track).peak_used.filter(|_| track.info.covers.sees_whole_program())?;
    if track.latest().has_polled_pool() {
        // Until it is polled, XLA's whole pool counts as blocks of the driver's.
        return None;
    }
    Some(track.highest().used.saturating_sub(own))
}

impl DevicePeak {
    fn of(((rank, device), tracks): ((Option<u32>, Option<u32>), Vec<&Track>)) -> Self {
        let each = || tracks.iter().copied();
        let figures = figures_of(each());
        let peak = peak_of(&figures).unwrap_or_default();
        let polled = |track: &Track| track.latest().has_polled_pool().then_some(Framework::Xla);
        let of_file = || each().find_map(|track| track.info.framework.or_else(|| polled(track)));
        let outside: Option<Bytes> = each().map(beside_framework).sum();
        Self {
            rank,
            device,
            peak,
            overall_peak: outside.map(|outside| peak + outside),
            framework: figures.only_framework.or_else(of_file),
            // A script's restarts are one process after another, by design.
            processes: each().filter(|track| track.info.covers.shares_clock()).count().max(1),
            peak_committed: figures.peak_committed.or(figures.final_committed).unwrap_or(peak),
            committed_before: each().filter_map(committed_before).sum(),
        }
    }

    /// Returns a label such as "rank 1, GPU 3".
    pub fn name(&self) -> String {
        let rank = self.rank.map(|rank| format!("rank {rank}"));
        let device = self.device.map(|device| format!("GPU {device}"));
        if rank.is_none() && device.is_none() {
            return "an unnamed GPU".into();
        }
        rank.into_iter().chain(device).join(", ")
    }
}

/// Returns the peak of each rank on each GPU, sorted by rank and then by GPU.
pub fn device_peaks(history: &History) -> Vec<DevicePeak> {
    let on_gpu = history.tracks.iter().filter(|track| uses_the_gpu(track));
    let groups = on_gpu.into_group_map_by(|track| (track.info.rank, track.info.device));
    groups.into_iter().sorted_by_key(|&(place, _)| place).map(DevicePeak::of).collect()
}

/// Pairs each new peak with its old counterpart. If the runs have equally many, they pair up in
/// order, since a scheduler may assign different GPUs each time.
pub fn counterparts<'a>(
    old: &'a [DevicePeak],
    new: &'a [DevicePeak],
) -> impl Iterator<Item = (Option<&'a DevicePeak>, &'a DevicePeak)> {
    new.iter().enumerate().map(move |(position, it)| {
        let is_same = |other: &&DevicePeak| (other.rank, other.device) == (it.rank, it.device);
        (if old.len() == new.len() { old.get(position) } else { old.iter().find(is_same) }, it)
    })
}
