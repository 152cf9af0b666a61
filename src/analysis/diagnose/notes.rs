//! A report's notes, which say what the history cannot tell and what the report leaves out.

use gpumem_core::model::{EventId, ProcessEnd, ProcessExit, text};
use gpumem_core::store::{History, Track};
use indexmap::{IndexMap, IndexSet};

use super::holdings::ReportMoment;
use crate::query::NoRolesReason;

/// The most tracks to name in one note, which is what fits on a line.
const TRACKS_NAMED: usize = 4;

const READ_IN_PLACE: &str = "This long recording was read in detail only at its start, its peak, \
    its first failure and its end. The figures are of all of it; roles and replays are of those \
    parts. --whole reads every event, and counts the iterations.";

/// Names the track of the reported OOM, if the history has several. The list of failures names the
/// other tracks.
pub fn where_it_failed(history: &History, reported: &Track) -> Option<String> {
    let is_one_of_several = history.tracks.len() > 1 && !reported.info.label.is_empty();
    is_one_of_several.then(|| format!("This failure was in {}.", reported.info.title()))
}

/// Whether the track is a launcher or helper that was seen to allocate nothing. The report leaves
/// it out.
fn allocates_nothing(track: &Track) -> bool {
    let covers = track.info.covers;
    covers.blocks && covers.samples && track.all().is_empty()
}

/// Returns the notes of all tracks, without duplicates. A note that is not about the reported track
/// names the tracks that it is about.
pub fn of_history(history: &History, reported: &Track) -> Vec<String> {
    let mut notes = of_track(reported);
    let mut elsewhere = IndexMap::<String, IndexSet<String>>::new();
    for track in history.tracks.iter().filter(|track| !allocates_nothing(track)) {
        let is_named = !track.info.label.is_empty() && track.info.covers.shares_clock();
        let rank = track.info.rank.map(|rank| format!("rank {rank}"));
        let title = is_named.then(|| rank.unwrap_or_else(|| track.info.title()));
        for note in of_track(track).into_iter().filter(|note| !notes.contains(note)) {
            elsewhere.entry(note).or_default().extend(title.clone());
        }
    }
    notes.extend(elsewhere.into_iter().map(|(note, titles)| match titles.len() {
        0 => note,
        _ => format!("In {}: {note}", text::list(titles.into_iter(), TRACKS_NAMED)),
    }));
    notes
}

fn of_track(track: &Track) -> Vec<String> {
    let mut notes = track.info.notes.clone();
    if track.gaps > 0 {
        let gaps = text::count(track.gaps, "gap");
        notes.push(match track.lost {
            0 => format!("An unknown number of events were lost in {gaps}."),
            lost => format!(
                "Events were lost in {gaps} ({lost} counted). A peak among them is missed, and a \
                 block that was freed among them may go on counting as used."
            ),
        });
    }
    if track.stored_at.is_some() {
        notes.push(READ_IN_PLACE.into());
    } else if track.evicted() > 0 {
        notes.push(format!("For {} older events, only totals are kept.", track.evicted()));
    }
    if let Some(ProcessEnd::Exited(how @ ProcessExit::Signal { .. })) = track.info.ended {
        notes.push(format!("The program ended by {how}."));
    }
    notes
}

pub fn of_moment(focus: &ReportMoment) -> Option<String> {
    let track = focus.track;
    if focus.moment.is_none() {
        return Some("The blocks of that moment were not kept, so they cannot be listed.".into());
    }
    if focus.analysis.stage_at(focus.event).is_some_and(|stage| stage.iteration.is_some()) {
        let began_late = track.newest_detail().start > EventId::FIRST && track.evicted() == 0
            || !track.has_detail(EventId::FIRST);
        return began_late.then(|| "Iterations are counted from where the trace begins.".into());
    }
    let has_blocks = track.info.covers.blocks;
    let is_expected = |&reason: &NoRolesReason| has_blocks && reason != NoRolesReason::NotPyTorch;
    let reason = focus.analysis.why_no_roles().filter(is_expected)?;
    Some(format!("Roles cannot be inferred: {reason}."))
}
