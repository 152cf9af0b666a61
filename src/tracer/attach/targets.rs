//! Chooses the processes to attach to, which for a launcher are its ranks.

use std::fs;
use std::path::PathBuf;

use gpumem_core::model::{FastMap, GpuInventory};
use gpumem_driver::observe::{NvmlThread, process};
use itertools::Itertools;
use procfs::process::{Process, all_processes};

use crate::process::read_rank;
use crate::report_request::supervisor_of;

/// The driver starts threads whose names begin with this, and a forked child has none of them.
const CUDA_THREAD: &str = "cuda";

/// Returns the process and its descendants, each with its parent, and parents first.
fn family_of(pid: u32) -> Vec<(u32, u32)> {
    let stats = all_processes().into_iter().flatten().filter_map(|it| it.ok()?.stat().ok());
    let others = stats.filter(|it| it.pid as u32 != std::process::id() && it.state != 'Z');
    let mut children = others.map(|it| (it.ppid as u32, it.pid as u32)).into_group_map();
    let mut family = vec![(pid, 0)];
    let mut next = 0;
    while let Some(&(parent, _)) = family.get(next) {
        family.extend(children.remove(&parent).into_iter().flatten().map(|it| (it, parent)));
        next += 1;
    }
    family
}

/// Returns the id of the first thread whose name begins so.
pub fn thread_named(pid: u32, start: &str) -> Option<i32> {
    let threads = Process::new(pid as i32).ok()?.tasks().ok()?.flatten().map(|task| task.tid);
    let name = |thread| fs::read(format!("/proc/{pid}/task/{thread}/comm")).unwrap_or_default();
    threads.into_iter().find(|&thread| name(thread).starts_with(start.as_bytes()))
}

fn may_be_python(pid: u32) -> bool {
    let is_python = |path: &str| path.rsplit('/').next().is_some_and(|it| it.contains("python"));
    match process::maps(pid) {
        Ok(maps) => maps.iter().any(|it| is_python(&it.path)),
        Err(_) => fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| is_python(&it)),
    }
}

/// Returns the PIDs to attach to: those among `pid` and its descendants that use a GPU. If none does
/// yet, they are the ranks, or else the outermost Python processes, or else `pid` itself.
pub fn choose(pid: u32, inventory: &GpuInventory) -> Vec<u32> {
    let family = family_of(pid);
    let parents: FastMap<u32, u32> = family.iter().copied().collect();
    let outermost = |is_wanted: &dyn Fn(u32) -> bool| -> Vec<u32> {
        let ancestors = |pid| std::iter::successors(parents.get(&pid), |&it| parents.get(it));
        let wanted: Vec<u32> = family.iter().map(|it| it.0).filter(|&it| is_wanted(it)).collect();
        wanted.iter().copied().filter(|&it| !ancestors(it).any(|up| wanted.contains(up))).collect()
    };
    let uses_gpu = |&pid: &u32| {
        inventory.processes().any(|it| it.pid == pid) || thread_named(pid, CUDA_THREAD).is_some()
    };
    let has_context = |pid: &u32| inventory.processes().any(|it| it.pid == *pid);
    let mut users: Vec<u32> = family.iter().map(|it| it.0).filter(uses_gpu).collect();
    // A launcher that has only counted the GPUs has the driver's threads, but NVML does not list it.
    if users.iter().any(has_context) {
        users.retain(has_context);
    }
    let ranks = || outermost(&|it| read_rank(it).flatten().is_some() && may_be_python(it));
    let choices: [&dyn Fn() -> Vec<u32>; 3] =
        [&|| users.clone(), &ranks, &|| outermost(&may_be_python)];
    choices.iter().map(|choose| choose()).find(|it| !it.is_empty()).unwrap_or(vec![pid])
}

/// If every process that we would attach to has a supervisor already, returns the first one's PID
/// and that supervisor's folder.
pub fn traced_already(pid: u32) -> Option<(u32, PathBuf)> {
    let traced = |pid| Some((pid, supervisor_of(pid)?));
    // Starting NVML takes time, and usually nothing is traced.
    family_of(pid).into_iter().find_map(|(pid, _)| traced(pid))?;
    let chosen = choose(pid, &NvmlThread::default().inventory().unwrap_or_default());
    chosen.into_iter().map(traced).collect::<Option<Vec<_>>>()?.into_iter().next()
}
