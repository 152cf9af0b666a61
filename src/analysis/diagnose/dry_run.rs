//! Says what a report on a dry run must say first: that it is simulated, and what is in doubt.

use gpumem_core::model::{DryRunNotes, DryRunReport, OomCause};
use gpumem_core::store::History;
use itertools::Itertools;

const MADE_UP: &str = "No kernel ran, so the values that it computed are made up.";

/// Returns the notes of all the history's processes, or `None` if it is not of a dry run.
pub fn dry_run_notes(history: &History) -> Option<DryRunNotes> {
    let all = history.tracks.iter().filter_map(|track| track.info.dry_run.as_ref()).collect_vec();
    let joined = |part: fn(&DryRunNotes) -> &Vec<String>| {
        all.iter().flat_map(|notes| part(notes)).unique().cloned().collect()
    };
    (!all.is_empty()).then(|| DryRunNotes {
        doubts: joined(|notes| &notes.doubts),
        held_back: joined(|notes| &notes.held_back),
    })
}

/// `cause` is that of the report's verdict.
pub fn report(history: &History, cause: OomCause) -> Option<DryRunReport> {
    let notes = dry_run_notes(history)?;
    let peaks = history.tracks.iter().filter_map(|it| Some((it.span(it.all())?.high.used, it)));
    let fullest = peaks.filter(|(peak, _)| !peak.is_zero()).max_by_key(|&(peak, _)| peak);
    let gpu =
        history.tracks.iter().find_map(|it| Some((&it.info.device_name, it.info.device_total?)));
    let summary = match (gpu, fullest, cause) {
        (Some((name, total)), Some((peak, _)), OomCause::None) => format!(
            "It fits on a simulated {name}, with {peak} of {total} used at the peak. {MADE_UP}"
        ),
        (Some((name, _)), Some(_), OomCause::Undetermined) => {
            format!("It failed on a simulated {name}, but not for lack of memory. {MADE_UP}")
        }
        (Some((name, total)), _, cause)
            if !matches!(cause, OomCause::None | OomCause::Undetermined) =>
        {
            format!("It runs out of memory on a simulated {name}, which has {total}. {MADE_UP}")
        }
        _ => "The program put nothing on the simulated GPU, so there is no prediction.".into(),
    };
    Some(DryRunReport { summary, notes })
}
