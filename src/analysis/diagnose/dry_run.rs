//! Says what a report on a dry run must say first: that it is simulated, and what is in doubt.

use gpumem_core::model::{
    DryRunNotes, DryRunReport, GpuAccount, ProcessEnd, ProcessExit, UsageCategory,
};
use gpumem_core::store::{History, Track};
use itertools::Itertools;

/// Returns the notes of all these tracks, or `None` if none is of a dry run.
pub fn dry_run_notes<'a>(tracks: impl IntoIterator<Item = &'a Track>) -> Option<DryRunNotes> {
    let all = tracks.into_iter().filter_map(|track| track.info.dry_run.as_ref()).collect_vec();
    let joined = |part: fn(&DryRunNotes) -> &Vec<String>| {
        all.iter().flat_map(|notes| part(notes)).unique().cloned().collect()
    };
    (!all.is_empty()).then(|| DryRunNotes {
        doubts: joined(|notes| &notes.doubts),
        held_back: joined(|notes| &notes.held_back),
    })
}

/// What a dry run has shown, over all its processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DryRunOutcome {
    Fits,
    /// The program is still running or was asked to stop, or its recording is cut off.
    FitsSoFar,
    OutOfMemory,
    /// A process ended in this way for another reason than memory.
    Failed(ProcessEnd),
    /// The program has not used the GPU.
    Unused,
}

/// Returns whether a process ended before its work was done.
fn is_early(end: ProcessEnd) -> bool {
    match end {
        ProcessEnd::Exited(exit) => exit != ProcessExit::Code(0),
        _ => end == ProcessEnd::Preempted,
    }
}

impl DryRunOutcome {
    pub fn of(history: &History) -> Self {
        let infos = || history.tracks.iter().map(|track| &track.info);
        if history.tracks.iter().any(|track| track.first_failure().is_some()) {
            Self::OutOfMemory
        } else if infos().all(|info| info.device_total.is_none()) {
            Self::Unused
        } else if let Some(end) = infos().find_map(|info| info.ended.filter(|it| it.is_failure())) {
            Self::Failed(end)
        } else if infos().any(|info| info.ended.is_none_or(is_early) || info.is_cut_off) {
            Self::FitsSoFar
        } else {
            Self::Fits
        }
    }
}

/// `gpu` is the account of the reported track at its peak, and `is_survived` says that the program
/// went on after each of its OOMs.
pub fn report(
    history: &History,
    track: &Track,
    gpu: &GpuAccount,
    is_survived: bool,
) -> Option<DryRunReport> {
    let notes = dry_run_notes(&history.tracks)?;
    let mut infos = [track].into_iter().chain(&history.tracks).map(|it| &it.info);
    let Some((name, total)) = infos.find_map(|it| Some((&it.device_name, it.device_total?))) else {
        let summary = "The program did not use the simulated GPU, so there is no prediction.";
        return Some(DryRunReport { summary: summary.into(), notes });
    };
    let needed = gpu.taken() - gpu.size_of(UsageCategory::Idle);
    let peak = track.info.device_total.map_or(String::new(), |_| {
        format!(
            " Its peak takes {needed} of {total}, with CUDA's context and without PyTorch's cache."
        )
    });
    let outcome = match DryRunOutcome::of(history) {
        DryRunOutcome::Fits => format!("It fits on a simulated {name}.{peak}"),
        DryRunOutcome::FitsSoFar | DryRunOutcome::Unused => {
            format!("So far, it fits on a simulated {name}.{peak}")
        }
        DryRunOutcome::Failed(end) => {
            format!("It failed ({end}) on a simulated {name}, and not for lack of memory.")
        }
        DryRunOutcome::OutOfMemory => {
            let after = if is_survived { ", but catches the error and goes on" } else { "" };
            format!("It runs out of memory on a simulated {name}, of {total}{after}.")
        }
    };
    let summary = format!("{outcome} No kernel ran, so its computed values and times are made up.");
    Some(DryRunReport { summary, notes })
}
