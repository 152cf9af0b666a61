//! Says what a report on a dry run must say first: that it is simulated, and what is in doubt.

use gpumem_core::model::{DryRunNotes, DryRunReport, GpuAccount, OomCause, UsageCategory};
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

/// `gpu` is the account of the reported track at its OOM, or else at its peak.
pub fn report(
    history: &History,
    track: &Track,
    gpu: &GpuAccount,
    cause: OomCause,
) -> Option<DryRunReport> {
    let notes = dry_run_notes(&history.tracks)?;
    let name = &track.info.device_name;
    let outcome = match (track.info.device_total, cause) {
        (Some(total), OomCause::None) => {
            let needed = gpu.taken() - gpu.size_of(UsageCategory::Idle);
            format!(
                "It fits on a simulated {name}. Its peak takes {needed} of {total}, with CUDA's \
                 context and without PyTorch's cache."
            )
        }
        (Some(_), OomCause::Undetermined) => {
            format!("It failed on a simulated {name}, and not for lack of memory.")
        }
        (Some(total), _) => format!("It runs out of memory on a simulated {name}, of {total}."),
        (None, _) => {
            let summary = "The program did not use the simulated GPU, so there is no prediction.";
            return Some(DryRunReport { summary: summary.into(), notes });
        }
    };
    let summary = format!("{outcome} No kernel ran, so its computed values and times are made up.");
    Some(DryRunReport { summary, notes })
}
