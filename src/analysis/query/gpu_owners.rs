//! Divides each GPU's memory by process, user or command, over a series of NVML inventories.

use std::cmp::Reverse;
use std::ops::Range;

use gpumem_core::model::{
    Bytes, FastMap, GpuInventory, GpuProcess, GpuStatus, Time, UsageCategory,
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::bands::{BANDS, OwnerBand};
use super::lanes::StackedColumn;
use super::owner::OwnerKey;
use super::slices::{BarSlice, SliceOwner};

/// How a GPU's memory is broken down: by process, by user, or by command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum ProcessGrouping {
    #[default]
    Process,
    User,
    Command,
}

impl ProcessGrouping {
    pub fn next(self) -> Self {
        match self {
            Self::Process => Self::User,
            Self::User => Self::Command,
            Self::Command => Self::Process,
        }
    }

    pub fn key(self, process: &GpuProcess) -> OwnerKey {
        match self {
            // The simulator's processes have names and no PIDs.
            Self::Process if process.pid == 0 => OwnerKey::of((process.pid, &process.name)),
            Self::Process => OwnerKey::of(process.pid),
            Self::User => OwnerKey::of(&process.user),
            Self::Command => OwnerKey::of(process.title()),
        }
    }

    fn label(self, process: &GpuProcess) -> String {
        let pid = process.pid;
        match (self, process.title()) {
            (Self::User, _) => process.user.as_deref().unwrap_or("unknown user").into(),
            (Self::Command, title) => title.unwrap_or("unknown command").into(),
            (Self::Process, title) if pid == 0 => title.unwrap_or_default().into(),
            (Self::Process, title) => format!("{pid} {}", title.unwrap_or("(not visible)")),
        }
    }
}

/// Assigns a chart colour to each process, user or command that holds GPU memory. Each keeps its
/// colour over time and across GPUs.
#[derive(Default)]
pub struct GpuOwners {
    pub grouping: ProcessGrouping,
    /// Each owner's band, and its number in order of arrival.
    known: FastMap<OwnerKey, (OwnerBand, usize)>,
    seen_until: Option<Time>,
}

/// A process, user or command that appears in a GPU's chart over time but is absent at the current
/// moment.
pub struct AbsentOwner {
    pub band: OwnerBand,
    pub label: String,
    /// The chart's columns from the first in which the owner appears to the last.
    pub columns: Range<usize>,
}

/// Finds the same GPU in another inventory. The UUID must match too, since a MIG instance shares
/// its index with its GPU.
pub fn same_gpu<'a>(inventory: &'a GpuInventory, gpu: &GpuStatus) -> Option<&'a GpuStatus> {
    inventory.gpus.iter().find(|other| other.uuid == gpu.uuid && other.index == gpu.index)
}

/// Returns the inventory that was current at the start of `times`, and those taken during them.
pub fn inventories_in<'a>(all: &'a [GpuInventory], times: &Range<Time>) -> &'a [GpuInventory] {
    let taken_by = |time| all.partition_point(|inventory| inventory.time <= time);
    let start = taken_by(times.start).saturating_sub(1);
    &all[start..taken_by(times.end).max(start)]
}

/// Returns the GPU's state with the most used memory during `times`, or `None` if it was not seen
/// then.
pub fn fullest_in<'a>(
    inventories: &'a [GpuInventory],
    gpu: &GpuStatus,
    times: &Range<Time>,
) -> Option<&'a GpuStatus> {
    let seen = inventories_in(inventories, times).iter().filter_map(|it| same_gpu(it, gpu));
    seen.filter(|gpu| gpu.used.is_some()).min_by_key(|gpu| Reverse(gpu.used))
}

impl GpuOwners {
    pub fn new(grouping: ProcessGrouping) -> Self {
        Self { grouping, ..Self::default() }
    }

    /// Assigns a band to each new owner: the next colour in turn among those that the fewest
    /// current processes have.
    pub fn assign_bands(&mut self, inventory: &GpuInventory) {
        for process in inventory.processes() {
            let key = self.grouping.key(process);
            if self.known.contains_key(&key) {
                continue;
            }
            let known =
                inventory.processes().filter_map(|it| self.known.get(&self.grouping.key(it)));
            let users = known.counts_by(|&(band, _)| band);
            let arrival = self.known.len();
            let in_turn = (arrival..arrival + BANDS).map(OwnerBand::nth);
            let band = in_turn.min_by_key(|band| users.get(band)).unwrap_or(OwnerBand::REST);
            self.known.insert(key, (band, arrival));
        }
    }

    pub fn catch_up(&mut self, inventories: &[GpuInventory]) {
        let seen = inventories.partition_point(|inventory| Some(inventory.time) < self.seen_until);
        for inventory in &inventories[seen..] {
            self.assign_bands(inventory);
            self.seen_until = Some(inventory.time);
        }
    }

    fn band_and_arrival(&self, process: &GpuProcess) -> (OwnerBand, usize) {
        let known = self.known.get(&self.grouping.key(process));
        known.copied().unwrap_or((OwnerBand::REST, usize::MAX))
    }

    pub fn band(&self, process: &GpuProcess) -> OwnerBand {
        self.band_and_arrival(process).0
    }

    /// Returns each owner's first process and the total memory of its processes, in order of
    /// arrival.
    fn holders<'a>(&self, gpu: &'a GpuStatus) -> Vec<(&'a GpuProcess, Bytes)> {
        let mut listed: Vec<_> = gpu.processes.iter().flatten().collect();
        listed.sort_by_key(|process| self.band_and_arrival(process).1);
        let owners = listed.chunk_by(|a, b| self.grouping.key(a) == self.grouping.key(b));
        owners.map(|all| (all[0], all.iter().filter_map(|it| it.device).sum())).collect()
    }

    /// Returns a layer for each owner, then one for what NVML counts as used but lists for no
    /// process.
    pub fn stack(&self, gpu: &GpuStatus) -> StackedColumn {
        let holders = self.holders(gpu).into_iter();
        let mut stack =
            holders.map(|(it, size)| (SliceOwner::Band(self.band(it)), size)).collect_vec();
        let listed = stack.iter().map(|&(_, size)| size).sum();
        let unlisted = gpu.used.unwrap_or_default().saturating_sub(listed);
        stack.push((SliceOwner::Share(UsageCategory::Unknown), unlisted));
        stack
    }

    /// Returns the non-empty layers of `stack`, with labels.
    pub fn slices(&self, gpu: &GpuStatus) -> Vec<BarSlice> {
        let labels = self.holders(gpu).into_iter().map(|(process, _)| self.grouping.label(process));
        let rest = if gpu.shares_host_memory() { "host" } else { "not listed" };
        let labelled = self.stack(gpu).into_iter().zip(labels.chain([rest.into()]));
        let slices = labelled.map(|((owner, size), label)| BarSlice { owner, label, size });
        slices.filter(|slice| !slice.size.is_zero()).collect()
    }

    /// Returns the owners that appear in some of `states` but not in `now`.
    pub fn absent_owners(
        &self,
        states: &[Option<&GpuStatus>],
        now: &GpuStatus,
    ) -> Vec<AbsentOwner> {
        let key = |process| self.grouping.key(process);
        let present: Vec<_> = now.processes.iter().flatten().map(key).collect();
        let mut absent = IndexMap::new();
        for (place, gpu) in states.iter().enumerate() {
            let listed = gpu.iter().flat_map(|gpu| gpu.processes.iter().flatten());
            for process in listed.filter(|process| !present.contains(&key(process))) {
                let owner = absent.entry(key(process)).or_insert_with(|| {
                    let label = self.grouping.label(process);
                    AbsentOwner { band: self.band(process), label, columns: place..place }
                });
                owner.columns.end = place + 1;
            }
        }
        absent.into_values().collect()
    }
}
