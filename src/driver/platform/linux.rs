//! The platform interface on Linux, through /proc and system calls.

use std::io;
use std::path::PathBuf;

use gpumem_core::model::{Address, Bytes, Extent};
use nix::sys::personality::{self, Persona};
use procfs::process::{LimitValue, MMPermissions, MMapPath, MemoryMaps, Process};
use procfs::{FromBufRead, ProcError};

use super::mapping::{Mapping, MapsError, USER_ADDRESS_SPACE};
use crate::{DriverError, Result};

/// Reads /proc/PID/maps with lossy decoding, because procfs would fail on the whole map at one path
/// that is not UTF-8.
fn read_maps(pid: u32) -> Result<MemoryMaps, ProcError> {
    let bytes = std::fs::read(format!("/proc/{pid}/maps"))?;
    MemoryMaps::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes())
}

pub fn maps(pid: u32) -> Result<Vec<Mapping>, MapsError> {
    let maps = read_maps(pid).map_err(|error| match error {
        ProcError::PermissionDenied(_) => MapsError::OtherUser,
        ProcError::NotFound(_) => MapsError::Ended,
        other => MapsError::Unreadable(other.to_string()),
    })?;
    let access = MMPermissions::READ | MMPermissions::WRITE | MMPermissions::EXECUTE;
    // [vsyscall] is listed too, though it lies in the kernel's part of the address space.
    let mappings =
        maps.into_iter().filter(|map| map.address.1 <= USER_ADDRESS_SPACE.0).map(|map| Mapping {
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

/// Returns a process's soft `RLIMIT_AS`, or `None` if it is unlimited or unreadable.
pub fn address_limit(pid: u32) -> Option<Bytes> {
    match Process::new(pid as i32).ok()?.limits().ok()?.max_address_space.soft_limit {
        LimitValue::Value(limit) => Some(Bytes(limit)),
        LimitValue::Unlimited => None,
    }
}

/// Names this process `gpumem-worker`, and has the kernel kill it when its parent dies.
pub fn belong_to(parent: u32) -> io::Result<()> {
    // The worker is started as /proc/self/exe, so process monitors would list it as `exe`.
    nix::sys::prctl::set_name(c"gpumem-worker")?;
    // An idle worker exits at the end of its input; the signal covers one that is inside a call.
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    if std::os::unix::process::parent_id() != parent {
        return Err(io::Error::other("the parent has already gone"));
    }
    Ok(())
}

/// Sets this process's `RLIMIT_AS`. Only the soft limit changes, so that it can be raised again.
pub fn limit_addresses(limit: Bytes) -> Result<()> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let failed = |error| format!("the address limit cannot go above the hard limit ({error})");
    getrlimit(Resource::RLIMIT_AS)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_AS, limit.0, hard))
        .map_err(|error| DriverError::Refused(failed(error)))
}

/// Runs `spawn` with ASLR turned off for the children that it starts, which inherit the calling
/// thread's personality. The error is a complete message.
pub fn without_aslr<T>(spawn: impl FnOnce() -> T) -> Result<T, String> {
    let denied = |error| format!("this system does not let a process turn ASLR off: {error}");
    let usual = personality::get().map_err(denied)?;
    personality::set(usual | Persona::ADDR_NO_RANDOMIZE).map_err(denied)?;
    let spawned = spawn();
    personality::set(usual).map_err(denied)?;
    Ok(spawned)
}

/// Returns a path to this program's executable that works even after an upgrade has replaced the
/// file.
pub fn own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}
