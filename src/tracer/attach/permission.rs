//! Finds out which of the system's rules keeps us from a process.

use std::fs;
use std::os::unix::fs::MetadataExt;

use gpumem_core::model::text;
use nix::unistd::{Uid, User};
use procfs::process::{Process, Status};

use super::decline::Decline;

/// Another `attach` holds a thread only for a moment.
const OWN_NAME: &str = "gpumem-tui";
const CAP_SYS_PTRACE: u32 = 19;
const SECCOMP_STRICT: u32 = 1;
const SECCOMP_FILTER: u32 = 2;

/// What decides whether we may use ptrace on a process.
#[derive(Default)]
struct AccessFacts {
    /// This is its user's name, unless that is us.
    other_user: Option<String>,
    are_we_root: bool,
    has_capability: bool,
    /// The process is not dumpable, or has a group or a capability that we lack.
    is_privileged: bool,
    yama_scope: Option<u8>,
    have_we_seccomp: bool,
}

impl AccessFacts {
    fn of(process: &Process) -> Option<Self> {
        let (theirs, ours) = (process.status().ok()?, Process::myself().ok()?.status().ok()?);
        let name = User::from_uid(Uid::from_raw(theirs.euid)).ok().flatten();
        // The kernel gives the files of a process that is not dumpable to root.
        let owner = fs::metadata(format!("/proc/{}/mem", process.pid)).ok()?.uid();
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        Some(Self {
            other_user: (theirs.euid != ours.euid)
                .then(|| name.map_or_else(|| format!("user {}", theirs.euid), |it| it.name)),
            are_we_root: ours.euid == 0,
            has_capability: ours.capeff >> CAP_SYS_PTRACE & 1 == 1,
            is_privileged: owner != theirs.euid
                || theirs.egid != ours.egid
                || theirs.capprm & !ours.capeff != 0,
            yama_scope: scope.trim().parse().ok(),
            have_we_seccomp: ours.seccomp == Some(SECCOMP_FILTER),
        })
    }

    fn reason(self) -> Decline {
        match self {
            Self { other_user: Some(user), has_capability: false, are_we_root, .. } => {
                if are_we_root {
                    Decline::NoCapability(user)
                } else {
                    Decline::OtherUser(user)
                }
            }
            Self { yama_scope: Some(3), .. } => Decline::YamaNobody,
            Self { is_privileged: true, has_capability: false, .. } => Decline::Privileged,
            Self { yama_scope: Some(2), has_capability: false, .. } => Decline::YamaAdministrators,
            Self { yama_scope: Some(1), has_capability: false, .. } => Decline::YamaDescendants,
            Self { have_we_seccomp: true, .. } => Decline::Seccomp,
            _ => Decline::Denied,
        }
    }
}

/// Call this once the system has denied us something.
pub fn why_denied(process: &Process) -> Decline {
    let state = check_state(process).err();
    state.or_else(|| Some(AccessFacts::of(process)?.reason())).unwrap_or(Decline::Gone)
}

/// A container's filter is its parent's too. One that a process has added itself, while it has no
/// second thread, may not allow one.
fn has_own_seccomp(process: &Process, status: &Status) -> bool {
    let filters = |pid: i32| field_of(pid, "Seccomp_filters:")?.parse::<u32>().ok();
    let is_own = filters(process.pid).zip(filters(status.ppid)).is_some_and(|(it, up)| it > up);
    let is_containers_first = status.nspid.as_ref().is_some_and(|pids| pids.len() > 1);
    status.seccomp == Some(SECCOMP_STRICT)
        || (is_own && !is_containers_first && status.threads == 1)
}

fn field_of(pid: i32, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    Some(status.lines().find_map(|line| line.strip_prefix(name))?.trim().into())
}

/// Declines a process that could not run the agent now.
pub fn check_running(process: &Process) -> Result<Status, Decline> {
    let status = process.status()?;
    match status.state.chars().next() {
        _ if status.tgid != process.pid => Err(Decline::Thread(status.tgid)),
        Some('Z' | 'X') => Err(Decline::Gone),
        Some('T') => Err(Decline::Stopped),
        _ => Ok(status),
    }
}

/// Declines a process in which ptrace would be unsafe.
pub fn check_state(process: &Process) -> Result<(), Decline> {
    let status = check_running(process)?;
    let tracer = Process::new(status.tracerpid).and_then(|it| it.stat()).ok();
    if let Some(tracer) = tracer.filter(|it| it.comm != OWN_NAME) {
        return Err(Decline::Debugged(format!("{} {}", text::clean(&tracer.comm), tracer.pid)));
    }
    if field_of(process.pid, "x86_Thread_features:").is_some_and(|it| it.contains("shstk")) {
        return Err(Decline::ShadowStack);
    }
    if has_own_seccomp(process, &status) { Err(Decline::OwnSeccomp) } else { Ok(()) }
}

#[cfg(test)]
mod tests;
