//! Parses the tables of nvidia-smi and gpustat that people paste beside an error.

use std::collections::BTreeMap;

use gpumem_core::model::{Bytes, GpuProcess, GpuStatus};
use regex::Captures;

use crate::pattern::LazyPattern;

/// These bound what is kept of a text that is made of tables.
const MAX_GPUS: u32 = 64;
const MAX_PROCESSES: usize = 64;

/// Matches the two lines of a GPU in nvidia-smi, or its one line in gpustat.
static GPU: LazyPattern = LazyPattern::new(
    r"(?x-u)
    (?: \| \x20* (?<index> [0-9]{1,2} ) \x20+ [A-Za-z] [\x20-\x7b]{1,60} \|
        \x20* [0-9A-Fa-f]{4,8} : (?u:[^\n]{1,100}) \n (?u:[^\n]{1,150}?)
      | \[ (?<short_index> [0-9]{1,2} ) \] \x20 [\x20-\x7b]{1,60} \| (?u:[^|\n]{1,40}) )
    \| \x20* (?<used> [0-9]{1,7} ) (?:MiB)? \x20* / \x20* (?<total> [0-9]{1,7} ) \x20? Mi?B",
);
/// Matches a process in nvidia-smi. Drivers from 450 on print two columns for MIG before the PID.
static PROCESS: LazyPattern = LazyPattern::new(
    r"(?x-u)
    \| \x20+ (?<index> [0-9]{1,2} ) \x20+ (?: (?: N/A | [0-9]+ ) \x20+ (?: N/A | [0-9]+ ) \x20+ )?
    (?<pid> [0-9]{1,9} ) \x20+ [CGM] (?: \+ [CG] )? \x20+ (?<name> (?u:[^|\n]{1,100}?) )
    \x20+ (?<used> [0-9]{1,7} ) MiB",
);

fn number(found: &Captures, group: &str) -> Option<u32> {
    found.name(group)?.as_str().parse().ok()
}

fn size(found: &Captures, group: &str) -> Option<Bytes> {
    Some(Bytes::mib(number(found, group)?.into()))
}

/// Returns the GPUs that a text lists. Of several readings of one GPU, the last counts.
pub fn gpus(raw: &str) -> Vec<GpuStatus> {
    let mut gpus = BTreeMap::new();
    for found in GPU.captures_iter(raw) {
        let index = number(&found, "index").or(number(&found, "short_index"));
        let Some(index) = index.filter(|&index| index < MAX_GPUS) else { continue };
        let (used, total) = (size(&found, "used"), size(&found, "total"));
        let gpu = GpuStatus { index, used, total, ..GpuStatus::default() };
        gpus.insert(index, (found.get_match().end(), gpu));
    }
    for found in PROCESS.captures_iter(raw) {
        let gpu = number(&found, "index").and_then(|index| gpus.get_mut(&index));
        let Some(((read_at, gpu), pid)) = gpu.zip(number(&found, "pid")) else { continue };
        let listed = gpu.processes.as_ref().map_or(0, Vec::len);
        if found.get_match().start() > *read_at && listed < MAX_PROCESSES {
            let (name, device) = (Some(found["name"].trim().into()), size(&found, "used"));
            let process = GpuProcess { pid, name, device, ..GpuProcess::default() };
            gpu.processes.get_or_insert_default().push(process);
        }
    }
    gpus.into_values().map(|(_, gpu)| gpu).collect()
}
