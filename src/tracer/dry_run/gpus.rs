//! Reads the accounts that a dry run's processes keep of the simulated GPUs.

use std::fs;
use std::path::PathBuf;

use gpumem_core::model::{Bytes, GpuInventory, GpuProcess, GpuStatus};
use gpumem_driver::observe::{self, GpuCandidates, GpuIdentity};
use gpumem_protocol::simulated::{GpuUuid, held_in};

/// A dry run's GPUs as NVML would show them.
#[derive(Clone)]
pub struct SimulatedGpus {
    pub(super) name: String,
    pub(super) count: u8,
    pub(super) total: Bytes,
    pub(super) accounts: PathBuf,
}

impl SimulatedGpus {
    /// Returns the PID, the name and the account of each process that has one and is alive.
    fn live_accounts(&self) -> Vec<(u32, String, Vec<u8>)> {
        let read = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let stat = procfs::process::Process::new(pid).ok()?.stat().ok()?;
            (stat.state != 'Z').then_some((pid as u32, stat.comm, fs::read(entry.path()).ok()?))
        };
        self.accounts.read_dir().into_iter().flatten().flatten().filter_map(read).collect()
    }

    pub fn inventory(&self) -> GpuInventory {
        let accounts = self.live_accounts();
        let status = |index| {
            let processes = accounts.iter().map(|(pid, name, account)| GpuProcess {
                pid: *pid,
                name: Some(name.clone()),
                device: Some(Bytes(held_in(account, index))),
                ..GpuProcess::default()
            });
            let processes: Vec<_> = processes.filter(|it| it.device > Some(Bytes::ZERO)).collect();
            let used = processes.iter().filter_map(|process| process.device).sum();
            GpuStatus {
                index: index.into(),
                uuid: GpuUuid(index).to_string(),
                name: self.name.clone(),
                total: Some(self.total),
                driver: Some(Bytes::ZERO),
                used: Some(used),
                free: Some(self.total.saturating_sub(used)),
                processes: Some(processes),
                notes: Vec::new(),
            }
        };
        let gpus = (0..self.count).map(status).collect();
        GpuInventory { time: observe::now(), gpus, problem: None }
    }

    /// Returns the GPU with that UUID, or all of them if the program has not been told one.
    pub fn candidates(&self, uuid: Option<&str>) -> GpuCandidates {
        let all = (0..self.count).map(|index| GpuUuid(index).to_string());
        let gpus = all.filter(|it| uuid.is_none_or(|uuid| uuid == it));
        let gpus = gpus.map(|uuid| GpuIdentity { uuid, pci_address: None }).collect();
        GpuCandidates { gpus, is_first_likely: true }
    }
}
