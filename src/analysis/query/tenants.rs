//! Divides each GPU's memory by process, user or command, over a series of NVML inventories.

use std::cmp::Reverse;
use std::ops::Range;

use gpumem_core::model::{Bytes, Census, FastMap, Gpu, GpuProcess, Share, Time};

use super::bands::{BANDS, Band};
use super::lanes::Stack;
use super::owner::Key;
use super::slices::{Holding, Slice};

/// How the processes on a GPU are grouped into owners: one by one, by user, or by command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tenancy {
    #[default]
    Process,
    User,
    Command,
}

impl Tenancy {
    pub fn next(self) -> Self {
        match self {
            Self::Process => Self::User,
            Self::User => Self::Command,
            Self::Command => Self::Process,
        }
    }

    pub fn key(self, process: &GpuProcess) -> Key {
        match self {
            // The simulator's processes have names and no PIDs.
            Self::Process => {
                Key::of((process.pid, process.name.as_ref().filter(|_| process.pid == 0)))
            }
            Self::User => Key::of(&process.user),
            Self::Command => Key::of(process.title()),
        }
    }

    fn label(self, process: &GpuProcess) -> String {
        match (self, process.title()) {
            (Self::User, _) => process.user.as_deref().unwrap_or("unknown user").into(),
            (Self::Command, title) => title.unwrap_or("unknown command").into(),
            (Self::Process, title) if process.pid == 0 => title.unwrap_or_default().into(),
            (Self::Process, title) => {
                format!("{} {}", process.pid, title.unwrap_or("(not visible)"))
            }
        }
    }
}

/// Assigns a colour band to each process, user or command that holds GPU memory. An owner keeps its
/// colour over time and across GPUs.
#[derive(Default)]
pub struct Tenants {
    pub tenancy: Tenancy,
    /// Each owner's band, and its number in order of arrival.
    known: FastMap<Key, (Band, usize)>,
    seen_until: Option<Time>,
}

/// A process, user or command that appears in a GPU's chart over time but is absent at the current
/// moment.
pub struct Absentee {
    pub band: Band,
    pub label: String,
    /// The chart's columns from the first in which the owner appears to the last.
    pub places: Range<usize>,
}

/// Finds the same GPU in another inventory. The UUID must match too, since a MIG instance shares
/// its index with its GPU.
pub fn same_gpu<'a>(census: &'a Census, gpu: &Gpu) -> Option<&'a Gpu> {
    census.gpus.iter().find(|other| other.uuid == gpu.uuid && other.index == gpu.index)
}

/// Returns the inventory that was current at the start of `times`, and those taken during them.
pub fn censuses_in<'a>(censuses: &'a [Census], times: &Range<Time>) -> &'a [Census] {
    let start = censuses.partition_point(|census| census.time <= times.start).saturating_sub(1);
    &censuses[start..censuses.partition_point(|census| census.time <= times.end).max(start)]
}

/// Returns the GPU's state with the most used memory during `times`, or `None` if it was not seen
/// then.
pub fn fullest_in<'a>(censuses: &'a [Census], gpu: &Gpu, times: &Range<Time>) -> Option<&'a Gpu> {
    let seen = censuses_in(censuses, times).iter().filter_map(|census| same_gpu(census, gpu));
    seen.filter(|gpu| gpu.used.is_some()).min_by_key(|gpu| Reverse(gpu.used))
}

impl Tenants {
    pub fn new(tenancy: Tenancy) -> Self {
        Self { tenancy, ..Self::default() }
    }

    /// Assigns a band to each new owner: the next colour in turn among those that the fewest
    /// current processes have.
    pub fn admit(&mut self, census: &Census) {
        for process in census.processes() {
            let key = self.tenancy.key(process);
            if self.known.contains_key(&key) {
                continue;
            }
            let mut users = [0; BANDS];
            for (band, _) in
                census.processes().filter_map(|it| self.known.get(&self.tenancy.key(it)))
            {
                users[band.index()] += 1;
            }
            let arrival = self.known.len();
            let in_turn = (arrival..arrival + BANDS).map(Band::nth);
            let band = in_turn.min_by_key(|band| users[band.index()]).unwrap_or(Band::REST);
            self.known.insert(key, (band, arrival));
        }
    }

    pub fn catch_up(&mut self, censuses: &[Census]) {
        let seen = censuses.partition_point(|census| Some(census.time) < self.seen_until);
        for census in &censuses[seen..] {
            self.admit(census);
            self.seen_until = Some(census.time);
        }
    }

    fn standing(&self, process: &GpuProcess) -> (Band, usize) {
        self.known.get(&self.tenancy.key(process)).copied().unwrap_or((Band::REST, usize::MAX))
    }

    pub fn band(&self, process: &GpuProcess) -> Band {
        self.standing(process).0
    }

    /// Returns each owner's first process and the total memory of its processes, in order of
    /// arrival.
    fn holders<'a>(&self, gpu: &'a Gpu) -> Vec<(&'a GpuProcess, Bytes)> {
        let mut listed: Vec<_> = gpu.processes.iter().flatten().collect();
        listed.sort_by_key(|process| self.standing(process).1);
        let tenants = listed.chunk_by(|a, b| self.tenancy.key(a) == self.tenancy.key(b));
        tenants.map(|all| (all[0], all.iter().filter_map(|it| it.device).sum())).collect()
    }

    /// Returns a layer for each owner, then one for what NVML counts as used but lists for no
    /// process.
    pub fn stack(&self, gpu: &Gpu) -> Stack {
        let holders = self.holders(gpu).into_iter();
        let mut stack: Stack =
            holders.map(|(it, size)| (Holding::Band(self.band(it)), size)).collect();
        let listed = stack.iter().map(|&(_, size)| size).sum();
        stack.push((Holding::Share(Share::Unknown), gpu.used.unwrap_or_default().beyond(listed)));
        stack
    }

    /// Returns the non-empty layers of `stack`, with labels.
    pub fn slices(&self, gpu: &Gpu) -> Vec<Slice> {
        let labels = self.holders(gpu).into_iter().map(|(process, _)| self.tenancy.label(process));
        let rest = if gpu.shares_host_memory() { "host" } else { "not listed" };
        let labelled = self.stack(gpu).into_iter().zip(labels.chain([rest.into()]));
        let slices = labelled.map(|((holding, size), label)| Slice { holding, label, size });
        slices.filter(|slice| !slice.size.is_zero()).collect()
    }

    /// Returns the owners that appear in some of `states` but not in `now`.
    pub fn absentees(&self, states: &[Option<&Gpu>], now: &Gpu) -> Vec<Absentee> {
        let key = |process| self.tenancy.key(process);
        let present: Vec<_> = now.processes.iter().flatten().map(key).collect();
        let mut absent = Vec::<(Key, Absentee)>::new();
        for (place, gpu) in states.iter().enumerate() {
            let listed = gpu.iter().flat_map(|gpu| gpu.processes.iter().flatten());
            for process in listed.filter(|process| !present.contains(&key(process))) {
                if let Some((_, known)) = absent.iter_mut().find(|it| it.0 == key(process)) {
                    known.places.end = place + 1;
                    continue;
                }
                let (band, label) = (self.band(process), self.tenancy.label(process));
                absent.push((key(process), Absentee { band, label, places: place..place + 1 }));
            }
        }
        absent.into_iter().map(|(_, absentee)| absentee).collect()
    }
}
