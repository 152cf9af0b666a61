//! One process's address space and limits. Only Linux shows these; elsewhere they are unknown.

use std::path::Path;

use super::cgroup::{Cgroup, read_stat};
pub use crate::platform::{
    Mapping, MapsError, USER_ADDRESS_SPACE, address_limit, maps, own_program,
};

/// The variables in which launchers give a process its rank. The innermost launcher's come first,
/// since a process inherits the outer ones' too.
const RANK_VARIABLES: [&str; 7] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "PALS_RANKID",
    "JSM_NAMESPACE_RANK",
];

/// Returns whether this process ignores a signal, as it does SIGHUP under `nohup`. This is known
/// only on Linux.
pub fn is_signal_ignored(number: i32) -> bool {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (number - 1) & 1 == 1)
}

/// Returns a process's rank in a distributed job, from the environment variables that its launcher
/// set.
pub fn rank_from(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    let number = |name: &str| variable(name)?.parse::<u32>().ok();
    let (slurm, local) = (number("SLURM_PROCID"), number("LOCAL_RANK"));
    // A batch script and a lone task also have `SLURM_PROCID=0`, as does everything that they
    // start.
    let is_one_of_many = slurm.is_some_and(|rank| rank > 0);
    let last_resort = if is_one_of_many { slurm } else { local.or(slurm) };
    RANK_VARIABLES.into_iter().find_map(number).or(last_resort)
}

/// Returns how many processes the kernel's OOM killer has killed in this process's cgroup, or else
/// on the machine.
pub fn oom_kills(pid: u32) -> Option<u64> {
    let on_machine = || read_stat(Path::new("/proc"), "vmstat", "oom_kill");
    Cgroup::of(pid).and_then(|cgroup| cgroup.oom_kills()).or_else(on_machine)
}
