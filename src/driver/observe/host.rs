//! Reads the host's memory and processes through sysinfo.

use std::ffi::OsString;
use std::path::Path;

use gpumem_core::model::{Bytes, FastMap};
use sysinfo::{
    MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System,
    UpdateKind,
};

use super::cgroup::Cgroup;
use crate::platform::{REPORTS_ADDRESS_SPACE, user_name};

/// The file extensions by which an argument is recognised as a script.
const SCRIPT_EXTENSIONS: [&str; 6] = [".py", ".sh", ".jl", ".R", ".js", ".lua"];

/// Reads the host's memory figures and information about its processes from the operating system.
pub struct HostMonitor {
    system: Option<System>,
    /// User names, cached by numeric id because a lookup may query a directory server.
    users: FastMap<String, String>,
}

/// The total and available RAM of the machine, or of a process's cgroup.
#[derive(Clone, Copy, Debug)]
pub struct HostMemory {
    pub total: Bytes,
    pub available: Bytes,
    /// Whether `total` is a cgroup's limit rather than the machine's RAM.
    pub in_cgroup: bool,
}

/// The name, memory and start time of a running process, as the operating system reports them.
pub struct ProcessStats {
    pub name: String,
    /// The resident size. This and `address_space` are unknown while the process exits.
    pub resident: Option<Bytes>,
    pub address_space: Option<Bytes>,
    /// The start time, which tells the process from a later one with the same PID.
    pub started: u64,
}

impl Default for HostMonitor {
    fn default() -> Self {
        Self { system: System::new().ok(), users: FastMap::default() }
    }
}

/// Shortens a command line to "python train.py" or "python -m vllm". The other arguments may hold
/// secrets.
fn short_command(words: &[OsString]) -> Option<String> {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    // A process that renames itself puts its whole title in the first word.
    let mut words = words.iter().flat_map(|word| word.split_whitespace());
    let file = |path: &str| path.rsplit(['/', '\\']).next().unwrap_or(path).to_owned();
    let program = file(words.next()?);
    while let Some(word) = words.next() {
        if word == "-m" && program.starts_with("python") {
            return Some(format!("{program} -m {}", words.next()?));
        }
        if SCRIPT_EXTENSIONS.iter().any(|ending| word.ends_with(ending)) {
            return Some(format!("{program} {}", file(word)));
        }
    }
    Some(program)
}

/// Names a Jupyter kernel by its notebook, which the server puts in its environment, or else by the
/// start of its id. All kernels have the same command.
fn kernel_title(words: &[OsString], environment: impl FnOnce() -> Vec<OsString>) -> Option<String> {
    let mut words = words.iter().map(|word| word.to_string_lossy());
    words.find(|word| word.contains("ipykernel"))?;
    let variables = environment();
    let notebook = variables.iter().find_map(|it| it.to_str()?.strip_prefix("JPY_SESSION_NAME="));
    let id = words.find_map(|word| Some(word.rsplit_once("kernel-")?.1.chars().take(8).collect()));
    let name =
        notebook.and_then(|path| path.rsplit(['/', '\\']).next()).filter(|it| !it.is_empty());
    Some(format!("kernel {}", name.map(String::from).or(id).unwrap_or("of Jupyter".into())))
}

impl HostMonitor {
    fn refreshed(&mut self, pid: u32) -> Option<&sysinfo::Process> {
        let system = self.system.as_mut()?;
        let pid = Pid::from_u32(pid);
        let wanted = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_memory()
            .with_user(UpdateKind::OnlyIfNotSet)
            .with_cmd(UpdateKind::OnlyIfNotSet);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, wanted);
        system.process(pid).filter(|process| process.status() != ProcessStatus::Zombie)
    }

    pub fn process(&mut self, pid: u32) -> Option<ProcessStats> {
        // An exiting process reports zeros: the kernel drops its memory before it closes its files,
        // and closing the GPU driver's takes a while.
        let known = |size| (size > 0).then_some(Bytes(size));
        self.refreshed(pid).map(|process| ProcessStats {
            name: process.name().to_string_lossy().into(),
            resident: known(process.memory()),
            address_space: known(process.virtual_memory()).filter(|_| REPORTS_ADDRESS_SPACE),
            started: process.start_time(),
        })
    }

    /// Returns the user and the short command of a process that `process` has just looked up.
    pub(super) fn user_and_command(&mut self, pid: u32) -> (Option<String>, Option<String>) {
        let process = self.system.as_ref().and_then(|system| system.process(Pid::from_u32(pid)));
        let Some(process) = process else { return (None, None) };
        let user = process.user_id().map(|id| {
            let known = self.users.entry(id.to_string());
            known.or_insert_with_key(|id| user_name(id).unwrap_or_else(|| id.clone())).clone()
        });
        let words = process.cmd().to_vec();
        (user, kernel_title(&words, || self.environment(pid)).or_else(|| short_command(&words)))
    }

    fn environment(&mut self, pid: u32) -> Vec<OsString> {
        let (Some(system), pid) = (self.system.as_mut(), Pid::from_u32(pid)) else {
            return Vec::new();
        };
        let wanted =
            ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::OnlyIfNotSet);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        system.process(pid).map(|process| process.environ().to_vec()).unwrap_or_default()
    }

    /// Returns the whole machine's memory, regardless of cgroup limits.
    pub(super) fn machine_memory(&mut self) -> Option<HostMemory> {
        let system = self.system.as_mut()?;
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let total = Bytes(system.total_memory());
        let available = Bytes(system.available_memory());
        // sysinfo gives 0 where it could not read the figures.
        (!total.is_zero()).then_some(HostMemory { total, available, in_cgroup: false })
    }

    /// Returns the memory that the process can have, within its cgroup's limits.
    pub fn memory(&mut self, pid: u32) -> Option<HostMemory> {
        let machine @ HostMemory { total, available, .. } = self.machine_memory()?;
        let cgroup = self.refreshed(pid).and_then(|process| process.cgroup_limits());
        if let Some(cgroup) = cgroup
            && Bytes(cgroup.total_memory) < total
        {
            // The cgroup's own "free" counts the page cache as taken, though the kernel would
            // drop it.
            let limit = Bytes(cgroup.total_memory);
            let room = Cgroup::of(pid).and_then(|cgroup| cgroup.room());
            let available = available.min(room.unwrap_or(limit.saturating_sub(Bytes(cgroup.rss))));
            return Some(HostMemory { total: limit, available, in_cgroup: true });
        }
        Some(machine)
    }

    pub fn name() -> String {
        System::host_name().unwrap_or_else(|_| "host".into())
    }
}

pub fn is_wsl() -> bool {
    Path::new("/dev/dxg").exists() || Path::new("/usr/lib/wsl/lib").exists()
}

pub fn in_container() -> bool {
    // Docker, Podman and Singularity each leave one of these.
    let markers = ["/.dockerenv", "/run/.containerenv", "/.singularity.d"];
    markers.iter().any(|path| Path::new(path).exists())
        || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

#[cfg(test)]
mod tests;
