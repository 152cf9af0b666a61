//! The memory controllers of a process's cgroup, whose files differ between versions 1 and 2.

use std::fs;
use std::path::{Path, PathBuf};

use gpumem_core::model::Bytes;

use super::device_order::PciAddress;

/// The paths and keys of the memory controller's files in one version of cgroups.
struct CgroupFiles {
    limit: &'static str,
    /// The keys in `memory.stat` for memory that the kernel cannot reclaim, in a group and its
    /// descendants. Pinned memory counts as shmem.
    unreclaimable: [&'static str; 2],
    events: &'static str,
}

const VERSION_1: CgroupFiles = CgroupFiles {
    limit: "memory.limit_in_bytes",
    unreclaimable: ["total_rss", "total_shmem"],
    events: "memory.oom_control",
};
const VERSION_2: CgroupFiles =
    CgroupFiles { limit: "memory.max", unreclaimable: ["anon", "shmem"], events: "memory.events" };

/// The control group of a process, from which its memory limits and OOM kills are read.
pub struct Cgroup {
    files: &'static CgroupFiles,
    root: PathBuf,
    folder: PathBuf,
}

/// A limit of the cgroup dmem controller on one GPU's memory, which NVIDIA's driver enforces from
/// version 615 on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DmemLimit {
    pub gpu: PciAddress,
    pub size: Bytes,
    /// The memory used by all processes of the group that has the limit.
    pub used: Bytes,
}

/// Reads the number on the line `KEY NUMBER` of a kernel statistics file.
pub(super) fn read_stat(folder: &Path, file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(folder.join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

impl Cgroup {
    /// Finds a process's cgroup from /proc/PID/cgroup, which only Linux has.
    pub fn of(pid: u32) -> Option<Self> {
        let listing = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        Self::from_listing(&listing, Path::new("/sys/fs/cgroup"))
    }

    /// Picks the hierarchy that has the memory controller. Each line of `listing` reads
    /// `ID:CONTROLLERS:PATH`, and version 2's is `0::PATH`.
    fn from_listing(listing: &str, mount: &Path) -> Option<Self> {
        let mut groups = listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let legacy = groups.find(|(names, _)| names.split(',').any(|it| it == "memory"));
        let unified = listing.lines().find_map(|line| line.strip_prefix("0::"));
        // A hybrid host mounts version 2 beside the hierarchies of version 1.
        let is_hybrid =
            !mount.join("cgroup.controllers").exists() && mount.join("unified").is_dir();
        let (files, root, path) = match legacy {
            Some((_, path)) => (&VERSION_1, mount.join("memory"), path),
            None if is_hybrid => (&VERSION_2, mount.join("unified"), unified?),
            None => (&VERSION_2, mount.to_owned(), unified?),
        };
        let folder = root.join(path.trim_start_matches('/'));
        // A container sees its own cgroup at the root, whatever the path says.
        let folder = if folder.is_dir() { folder } else { root.clone() };
        Some(Self { files, root, folder })
    }

    /// Returns the host memory left under the tightest limit. A parent's limit is shared with its
    /// other children.
    pub fn room(&self) -> Option<Bytes> {
        let room_in = |folder: &Path| {
            let limit = fs::read_to_string(folder.join(self.files.limit)).ok()?;
            let stat = |key| read_stat(folder, "memory.stat", key).map(Bytes);
            let held: Bytes = self.files.unreclaimable.into_iter().filter_map(stat).sum();
            Some(Bytes(limit.trim().parse().ok()?).saturating_sub(held))
        };
        self.groups().filter_map(room_in).min()
    }

    /// Iterates over the group's own folder and then its ancestors'.
    fn groups(&self) -> impl Iterator<Item = &Path> {
        self.folder.ancestors().take_while(|folder| folder.starts_with(&self.root))
    }

    /// Returns the dmem limits of the group and its ancestors. A line of `dmem.max` reads
    /// `nvidia/00000000:01:00.0/vidmem 8589934592`, or has `max` for no limit.
    pub fn device_limits(&self) -> Vec<DmemLimit> {
        let mut limits = Vec::new();
        for folder in self.groups() {
            let text = fs::read_to_string(folder.join("dmem.max")).unwrap_or_default();
            limits.extend(text.lines().filter_map(|line| {
                let (region, size) = line.split_once(' ')?;
                Some(DmemLimit {
                    gpu: region.strip_prefix("nvidia/")?.strip_suffix("/vidmem")?.parse().ok()?,
                    size: Bytes(size.trim().parse().ok()?),
                    used: Bytes(read_stat(folder, "dmem.current", region).unwrap_or(0)),
                })
            }));
        }
        limits
    }

    /// Returns how many of the group's processes the kernel's OOM killer has killed.
    pub fn oom_kills(&self) -> Option<u64> {
        read_stat(&self.folder, self.files.events, "oom_kill")
    }
}

#[cfg(test)]
mod tests;
