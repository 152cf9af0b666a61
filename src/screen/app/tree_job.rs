//! Computes the tree's rows. With very many live blocks this runs in the background, while the
//! screen keeps the old rows and still answers keys.

use std::sync::Arc;

use gpumem_analysis::query::tree::{self, TreeMoment, TreeOptions, TreeRow};
use gpumem_analysis::query::{self, OtherProcess, TrackAnalysis};
use gpumem_core::store::{History, Moment};

use super::cursor::TrackMoment;

/// Everything that the tree's rows depend on apart from the layout. The rows are rebuilt when it
/// changes.
#[derive(Clone, PartialEq)]
pub(super) struct TreeInputs {
    pub place: TrackMoment,
    pub mark: Option<TrackMoment>,
    pub owners_generation: u64,
    pub neighbours: Vec<OtherProcess>,
}

/// A self-contained request to compute the tree's rows, which can run on another thread.
#[derive(Clone)]
pub(super) struct TreeJob {
    pub(super) inputs: TreeInputs,
    pub(super) layout: TreeOptions,
    pub(super) analysis: Arc<TrackAnalysis>,
    pub(super) marked_analysis: Option<Arc<TrackAnalysis>>,
}

impl TreeJob {
    /// Computes the rows. `moment` must be the one that the inputs name.
    pub(super) fn rows(&self, history: &History, moment: Moment) -> Vec<TreeRow> {
        let TreeInputs { place, mark, neighbours, .. } = &self.inputs;
        let now = TreeMoment {
            track: place.track,
            moment,
            analysis: &self.analysis,
            other_processes: neighbours,
        };
        let Some((mark, analysis)) = mark.zip(self.marked_analysis.as_ref()) else {
            return tree::rows(now, None, &self.layout);
        };
        let track = &history.tracks[mark.track];
        let live_set = track.seek(mark.position);
        let moment = track.moment(&live_set);
        let neighbours = query::other_processes_as_owners(history, moment, self.layout.grouping);
        let marked =
            TreeMoment { track: mark.track, moment, analysis, other_processes: &neighbours };
        tree::rows(now, Some(marked), &self.layout)
    }

    /// Rebuilds the moment and computes the rows. A background job needs this, because it cannot
    /// borrow the cursor's live set.
    pub(super) fn seek_rows(&self, history: &History) -> Vec<TreeRow> {
        let track = &history.tracks[self.inputs.place.track];
        let live_set = track.seek(self.inputs.place.position);
        let moment = track.moment(&live_set);
        moment.prepare_for_passes();
        self.rows(history, moment)
    }
}
