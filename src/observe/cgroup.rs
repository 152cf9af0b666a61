//! The memory controller of a process's cgroup, whose files differ between versions 1 and 2.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::fs;
use std::path::{Path, PathBuf};

use crate::model::Bytes;

struct Files {
    root: &'static str,
    limit: &'static str,
    /// The keys in `memory.stat` of what the kernel cannot drop, in a group and all those below
    /// it. Pinned memory counts as shared.
    held: [&'static str; 2],
    events: &'static str,
}

const VERSION_1: Files = Files {
    root: "/sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    held: ["total_rss", "total_shmem"],
    events: "memory.oom_control",
};
const VERSION_2: Files = Files {
    root: "/sys/fs/cgroup",
    limit: "memory.max",
    held: ["anon", "shmem"],
    events: "memory.events",
};

pub struct Cgroup {
    files: &'static Files,
    root: PathBuf,
    folder: PathBuf,
}

fn figure(folder: &Path, file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(folder.join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

impl Cgroup {
    #[cfg(target_os = "linux")]
    pub fn of(pid: u32) -> Option<Self> {
        let groups = procfs::process::Process::new(pid.try_into().ok()?).ok()?.cgroups().ok()?.0;
        let legacy = groups.iter().find(|group| group.controllers.iter().any(|it| it == "memory"));
        let files = if legacy.is_some() { &VERSION_1 } else { &VERSION_2 };
        let root = PathBuf::from(files.root);
        let folder = root.join(legacy.or(groups.first())?.pathname.trim_start_matches('/'));
        // A container sees its own cgroup at the root, whatever the path says.
        let folder = if folder.is_dir() { folder } else { root.clone() };
        Some(Self { files, root, folder })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(_pid: u32) -> Option<Self> {
        None
    }

    /// What is left under the tightest limit. A parent's limit is shared with its other children.
    pub fn room(&self) -> Option<Bytes> {
        let room_in = |folder: &Path| {
            let limit = fs::read_to_string(folder.join(self.files.limit)).ok()?;
            let held = self.files.held.map(|key| figure(folder, "memory.stat", key).map(Bytes));
            Some(Bytes(limit.trim().parse().ok()?).beyond(held.into_iter().flatten().sum()))
        };
        let groups = self.folder.ancestors().take_while(|folder| folder.starts_with(&self.root));
        groups.filter_map(room_in).min()
    }

    /// How many of its processes the kernel has killed for memory.
    pub fn kills(&self) -> Option<u64> {
        figure(&self.folder, self.files.events, "oom_kill")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parents_limit_is_held_against_the_parents_use() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("job/step");
        fs::create_dir_all(&folder).unwrap();
        for (path, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.stat", "anon 700\nfile 250\nshmem 50\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/memory.stat", "anon 100\nshmem 0\n"),
        ] {
            fs::write(root.path().join(path), text).unwrap();
        }
        let cgroup = Cgroup { files: &VERSION_2, root: root.path().into(), folder };
        assert_eq!(cgroup.room(), Some(Bytes(250)));
        fs::write(cgroup.folder.join("memory.max"), "300\n").unwrap();
        assert_eq!(cgroup.room(), Some(Bytes(200)));
    }
}
