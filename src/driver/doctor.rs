//! `doctor`'s checks: what works on this machine, and what to do about the rest.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use gpumem_core::model::{Bytes, GpuInventory, POOL_RESERVATION_FACTOR, text};
use serde::Serialize;

use crate::FIRST_WITH_POOL_LIMITS;
use crate::cuda::{VisibleGpu, driver_version, select_gpu};
use crate::observe::{GPUS, HostMonitor, NvmlThread, in_container, is_wsl, process};

// The smallest screen that has room for every panel.
const MIN_COLUMNS: u16 = 80;
const MIN_ROWS: u16 = 24;
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";

/// One line of `doctor`'s output: what was checked, what was found, and advice if that is a
/// problem.
#[derive(Serialize)]
pub struct DoctorCheck {
    pub check: &'static str,
    pub ok: bool,
    pub found: String,
    pub advice: Option<String>,
}

/// What `doctor` needs to know about whether `run` can trace a program on this machine.
pub struct TracerFacts {
    /// Why `run` could not create its private folder.
    pub folder_problem: Option<io::Error>,
    /// Whether another tool has set `CUDA_INJECTION64_PATH`.
    pub is_injection_taken: bool,
    /// The paths where libcupti may be, the likeliest first.
    pub cupti: Vec<PathBuf>,
    pub how_to_install: &'static str,
    /// Which PyTorch has just made a dry run, or why none could.
    pub dry_run: Result<String, String>,
}

/// The terminal's size, colour depth and character set, for `doctor`.
pub struct TerminalFacts {
    pub columns: u16,
    pub rows: u16,
    /// The colour depth, in words.
    pub colours: &'static str,
    pub is_ascii: bool,
    /// The user asked for ASCII, so the locale is not to blame.
    pub wants_ascii: bool,
}

fn passed(check: &'static str, found: impl Into<String>) -> DoctorCheck {
    DoctorCheck { check, ok: true, found: found.into(), advice: None }
}

fn problem(check: &'static str, found: impl Into<String>, advice: &str) -> DoctorCheck {
    DoctorCheck { check, ok: false, found: found.into(), advice: Some(advice.into()) }
}

fn check_driver(gpu: &str) -> DoctorCheck {
    const WITHOUT: &str =
        "The simulator, lessons, dry runs, open, explain and whatif work without one.";
    let version = match driver_version() {
        Ok(version) => version,
        Err(reason) => {
            let advice = "Install NVIDIA's driver; in a container, start it with --gpus all.";
            return problem("driver", reason.to_string(), &format!("{advice} {WITHOUT}"));
        }
    };
    let cuda = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    match select_gpu(gpu) {
        Err(reason) => {
            let advice = format!("Check CUDA_VISIBLE_DEVICES and `nvidia-smi`. {WITHOUT}");
            problem("driver", format!("{cuda}, but {reason}"), &advice)
        }
        Ok(_) if version < FIRST_WITH_POOL_LIMITS => {
            problem("driver", cuda, "Pools with `max=` need a driver for CUDA 12.2 or later.")
        }
        Ok(VisibleGpu { name, uuid, .. }) if GPUS.is_exclusive(&uuid) => problem(
            "driver",
            format!("{cuda}, {name} in exclusive mode"),
            "A context here locks other users out, and `other` cannot run.",
        ),
        Ok(VisibleGpu { name, .. }) => passed("driver", format!("{cuda}, {name}")),
    }
}

fn check_nvml(inventory: Option<&GpuInventory>) -> DoctorCheck {
    let Some(inventory) = inventory else {
        let advice = "See whether `nvidia-smi` hangs too; persistence mode makes it start faster.";
        return problem("NVML", "it does not answer", advice);
    };
    if let Some(reason) = &inventory.problem {
        let advice = "It comes with the driver. Without it, live device figures are unknown.";
        return problem("NVML", reason, advice);
    }
    if let Some(note) = inventory.gpus.iter().find_map(|gpu| gpu.notes.first()) {
        return problem("NVML", note, "Those figures show as unknown, and the rest works.");
    }
    let version = GPUS.driver_version.as_deref().unwrap_or("unknown");
    passed("NVML", format!("driver {version}, {}", text::count(inventory.gpus.len(), "GPU")))
}

fn is_library(path: &Path) -> bool {
    let mut start = [0; ELF_MAGIC.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == ELF_MAGIC
}

fn check_tracing(facts: Option<&TracerFacts>) -> DoctorCheck {
    let Some(facts) = facts else {
        let advice = "Record on a Linux machine, or under WSL2, and open the recording here.";
        return problem("CUPTI", "`run` needs Linux", advice);
    };
    if let Some(error) = &facts.folder_problem {
        return problem("CUPTI", "`run` has nowhere to put its library", &error.to_string());
    }
    if facts.is_injection_taken {
        let advice = "Unset it for `run` to see the driver's calls.";
        return problem("CUPTI", "another tool has set CUDA_INJECTION64_PATH", advice);
    }
    match facts.cupti.iter().find(|path| path.is_file()) {
        None => problem(
            "CUPTI",
            "not found, so `run` sees only tensors and samples",
            &format!("To see the driver's calls, {}.", facts.how_to_install),
        ),
        Some(path) if !is_library(path) => problem(
            "CUPTI",
            format!("{} is not a library", path.display()),
            "Name libcupti.so itself in GPUMEM_CUPTI.",
        ),
        Some(path) => passed("CUPTI", path.display().to_string()),
    }
}

fn check_dry_run(facts: Option<&TracerFacts>) -> DoctorCheck {
    match facts.map(|facts| &facts.dry_run) {
        Some(Ok(pytorch)) => passed("dry run", format!("works, with {pytorch}")),
        Some(Err(reason)) => {
            let advice = "--dry-run needs no GPU, only the PyTorch of `pip install torch`. This \
                          tried the python3 on PATH, so activate your environment first.";
            problem("dry run", reason, advice)
        }
        None => problem("dry run", "--dry-run needs Linux", "Use it under WSL2."),
    }
}

fn check_wsl() -> DoctorCheck {
    if !is_wsl() {
        return passed("WSL2", "no");
    }
    let advice = "Pinned memory may end at 0.5 to 1 GB, and NVML has no figures per process. \
                  Copy in pieces.";
    problem("WSL2", "yes", advice)
}

fn check_container() -> DoctorCheck {
    if !in_container() {
        return passed("container", "no sign of one");
    }
    let advice =
        "NVML may list the host's PIDs; start it with --pid=host to match them to processes.";
    problem("container", "yes", advice)
}

fn check_address_limit(gpu_total: Option<Bytes>) -> DoctorCheck {
    let Some(limit) = process::address_limit(std::process::id()) else {
        return passed("address limit", "none");
    };
    let reserved = gpu_total.map(|total| (total * POOL_RESERVATION_FACTOR).to_string());
    let reserved = reserved.as_deref().unwrap_or("twice the GPU");
    let advice = format!(
        "CUDA takes about 13 GiB of address space to start, and {reserved} for each pool. Run \
         `ulimit -v unlimited`."
    );
    problem("address limit", format!("ulimit -v is {limit}"), &advice)
}

fn check_host_memory() -> DoctorCheck {
    let Some(memory) = HostMonitor::default().memory(std::process::id()) else {
        let advice = "Large host allocations cannot be checked before they are touched.";
        return problem("host memory", "unknown", advice);
    };
    if memory.in_cgroup {
        let found =
            format!("a cgroup allows {}, of which {} is available", memory.total, memory.available);
        let advice = "Beyond that the kernel kills the process, and pinned memory counts. Ask for \
                      more if a job is killed.";
        return problem("host memory", found, advice);
    }
    let found = format!("{} available of {}, with no cgroup limit", memory.available, memory.total);
    passed("host memory", found)
}

fn check_terminal(facts: Option<TerminalFacts>) -> DoctorCheck {
    let Some(TerminalFacts { columns, rows, colours, is_ascii, wants_ascii }) = facts else {
        let advice = "Over SSH, use `ssh -t` for the screens.";
        return problem("terminal", "none, so commands print plain text", advice);
    };
    let characters = if is_ascii { "ASCII" } else { "UTF-8" };
    let found = format!("{columns}×{rows}, {colours}, {characters}");
    if columns < MIN_COLUMNS || rows < MIN_ROWS {
        let advice = format!("Some panels are left out below {MIN_COLUMNS}×{MIN_ROWS}.");
        problem("terminal", found, &advice)
    } else if is_ascii && !wants_ascii {
        problem("terminal", found, "Set LANG=C.UTF-8 for block characters.")
    } else {
        passed("terminal", found)
    }
}

/// Runs all of `doctor`'s checks. `tracer` is `None` on a system that cannot trace, and `terminal`
/// is `None` if the output is not a terminal.
pub fn checks(
    gpu: &str,
    tracer: Option<TracerFacts>,
    terminal: Option<TerminalFacts>,
) -> Vec<DoctorCheck> {
    let inventory = NvmlThread::default().inventory();
    let gpu_total = inventory.as_ref().and_then(|inventory| inventory.gpus.first()?.usable());
    let mut checks = Vec::new();
    // Choosing a GPU queries NVML, so it would hang if NVML does.
    if inventory.is_some() {
        checks.push(check_driver(gpu));
    }
    checks.extend([
        check_nvml(inventory.as_ref()),
        check_tracing(tracer.as_ref()),
        check_dry_run(tracer.as_ref()),
        check_wsl(),
        check_container(),
        check_address_limit(gpu_total),
        check_host_memory(),
        check_terminal(terminal),
    ]);
    checks
}
