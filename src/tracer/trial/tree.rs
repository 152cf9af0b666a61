//! Tracks the processes of a measuring run: its group, those that were traced, and all that they
//! started.

use std::collections::HashSet;

use indexmap::IndexSet;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};

/// This Python process removes the shared memory of those that have died, and then ends by itself.
const RESOURCE_TRACKER: &str = "multiprocessing.resource_tracker";

/// The live processes that belong to a trial run of `fit`, which are stopped and killed together.
pub struct ProcessTree {
    group: i32,
    /// Each member is a PID and a start time, and a parent comes before its children.
    members: IndexSet<(i32, u64)>,
}

impl ProcessTree {
    /// The program leads a process group.
    pub fn of(program: u32) -> Self {
        Self { group: program as i32, members: IndexSet::new() }
    }

    /// Returns whether it found new members. A launcher's workers have sessions of their own, and
    /// one whose parent has ended is known only if it is among the `traced`.
    pub fn update(&mut self, traced: &[u32]) -> bool {
        let processes = all_processes().into_iter().flatten().flatten();
        let mut alive: Vec<Stat> = processes.filter_map(|process| process.stat().ok()).collect();
        // The first thread of a process is a zombie before its others have let go of the GPU.
        alive.retain(|stat| stat.state != 'Z' || stat.num_threads > 1);
        alive.sort_by_key(|stat| stat.starttime);
        let known = std::mem::take(&mut self.members);
        let mut pids = HashSet::new();
        for stat in alive {
            let member = (stat.pid, stat.starttime);
            let is_root = stat.pgrp == self.group || traced.contains(&(stat.pid as u32));
            if is_root || known.contains(&member) || pids.contains(&stat.ppid) {
                pids.insert(stat.pid);
                self.members.insert(member);
            }
        }
        !self.members.is_subset(&known)
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn processes(&self) -> impl DoubleEndedIterator<Item = Process> {
        self.members.iter().filter_map(|&(pid, _)| Process::new(pid).ok())
    }

    /// Returns the bytes that the processes have written so far, to any file, pipe or socket.
    pub fn written(&self) -> u64 {
        self.processes().filter_map(|process| process.io().ok()).map(|io| io.wchar).sum()
    }

    fn signal(&self, signal: Signal) {
        for &(pid, _) in &self.members {
            let _ = kill(Pid::from_raw(pid), signal);
        }
    }

    /// Stops them all, those too that have only just been started.
    pub fn freeze(&mut self) {
        self.signal(Signal::SIGSTOP);
        // A process that we may not signal could go on starting others for ever.
        const MOST_ROUNDS: usize = 8;
        for _ in 0..MOST_ROUNDS {
            if !self.update(&[]) {
                return;
            }
            self.signal(Signal::SIGSTOP);
        }
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Children go first: the kernel continues a stopped group, with SIGHUP, when its parent dies.
    pub fn kill(&self) {
        for process in self.processes().rev() {
            let is_resource_tracker =
                process.cmdline().is_ok_and(|it| it.iter().any(|it| it.contains(RESOURCE_TRACKER)));
            let signal = if is_resource_tracker { Signal::SIGCONT } else { Signal::SIGKILL };
            let _ = kill(Pid::from_raw(process.pid), signal);
        }
    }
}
