//! One process's address space and limits. Only Linux shows these; elsewhere they are unknown.

use gpumem_core::model::{Bytes, Extent};

/// User addresses on Linux, unless a program asks for more.
pub const SPACE: Bytes = Bytes(if cfg!(target_arch = "aarch64") { 1 << 48 } else { 1 << 47 });

/// The innermost launcher's variables come first, since a process inherits the outer ones' too.
const RANK_VARIABLES: [&str; 7] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "PALS_RANKID",
    "JSM_NAMESPACE_RANK",
];

/// Whether this process ignores a signal, as `nohup` has it ignore SIGHUP. Only Linux tells.
pub fn is_signal_ignored(number: i32) -> bool {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (number - 1) & 1 == 1)
}

/// A process's number in a distributed job, from the variables that its launcher has set.
pub fn rank_from(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    let number = |name: &str| variable(name)?.parse::<u32>().ok();
    let (slurm, local) = (number("SLURM_PROCID"), number("LOCAL_RANK"));
    // A batch script and a lone task have `SLURM_PROCID=0` too, and so has all that they start.
    let is_one_of_many = slurm.is_some_and(|rank| rank > 0);
    let last_resort = if is_one_of_many { slurm } else { local.or(slurm) };
    RANK_VARIABLES.into_iter().find_map(number).or(last_resort)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub extent: Extent,
    /// No access from the host: device memory, or a bare reservation.
    pub inaccessible: bool,
    pub shared: bool,
    pub path: String,
}

/// Why a process's map cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum MapsError {
    #[error("it belongs to another user")]
    OtherUser,
    #[error("it has ended")]
    Ended,
    #[cfg(target_os = "linux")]
    #[error(transparent)]
    Unreadable(procfs::ProcError),
    #[cfg(not(target_os = "linux"))]
    #[error("only Linux shows a process's address map")]
    NeedsLinux,
}

#[cfg(target_os = "linux")]
mod linux {
    use gpumem_core::model::Address;
    use procfs::process::{LimitValue, MMPermissions, MMapPath, MemoryMaps, Process};
    use procfs::{FromBufRead, ProcError};

    use super::*;

    fn open(pid: u32) -> Result<Process, ProcError> {
        Process::new(pid as i32)
    }

    /// procfs alone gives up on the whole map at one path that is not UTF-8.
    fn read_maps(pid: u32) -> Result<MemoryMaps, ProcError> {
        let bytes = std::fs::read(format!("/proc/{pid}/maps"))?;
        MemoryMaps::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes())
    }

    pub fn maps(pid: u32) -> Result<Vec<Mapping>, MapsError> {
        let maps = read_maps(pid).map_err(|error| match error {
            ProcError::PermissionDenied(_) => MapsError::OtherUser,
            ProcError::NotFound(_) => MapsError::Ended,
            other => MapsError::Unreadable(other),
        })?;
        let access = MMPermissions::READ | MMPermissions::WRITE | MMPermissions::EXECUTE;
        // [vsyscall] is listed too, though it lies in the kernel's addresses.
        let mappings = maps.into_iter().filter(|map| map.address.1 <= SPACE.0).map(|map| Mapping {
            extent: Extent::between(Address(map.address.0), Address(map.address.1)),
            inaccessible: !map.perms.intersects(access),
            shared: map.perms.contains(MMPermissions::SHARED),
            path: match map.pathname {
                MMapPath::Path(path) => path.to_string_lossy().into(),
                MMapPath::Heap => "[heap]".into(),
                MMapPath::Stack => "[stack]".into(),
                _ => String::new(),
            },
        });
        Ok(mappings.collect())
    }

    pub fn address_limit(pid: u32) -> Option<Bytes> {
        match open(pid).ok()?.limits().ok()?.max_address_space.soft_limit {
            LimitValue::Value(limit) => Some(Bytes(limit)),
            LimitValue::Unlimited => None,
        }
    }

    /// How many processes the kernel has killed for memory in this one's cgroup, or else on the
    /// machine.
    pub fn oom_kills(pid: u32) -> Option<u64> {
        let machine = || procfs::vmstat().ok()?.get("oom_kill").map(|&count| count as u64);
        crate::observe::cgroup::Cgroup::of(pid).and_then(|cgroup| cgroup.kills()).or_else(machine)
    }
}

#[cfg(target_os = "linux")]
pub use linux::{address_limit, maps, oom_kills};

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use super::*;

    pub fn maps(_pid: u32) -> Result<Vec<Mapping>, MapsError> {
        Err(MapsError::NeedsLinux)
    }

    pub fn address_limit(_pid: u32) -> Option<Bytes> {
        None
    }
}

#[cfg(not(target_os = "linux"))]
pub use elsewhere::{address_limit, maps};

/// This program's file. On Linux the path works even after an upgrade has replaced it.
pub fn own_program() -> std::io::Result<std::path::PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
