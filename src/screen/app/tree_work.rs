//! Computes the tree's rows. With very many live blocks this runs in the background, while the
//! screen keeps the old rows and still answers keys.

use std::sync::Arc;

use gpumem_analysis::query::tree::{self, Layout, Row, Side};
use gpumem_analysis::query::{self, Neighbour, Study};
use gpumem_core::store::{History, Moment};

use super::cursor::Place;

/// Everything that the tree's rows depend on apart from the layout. The rows are rebuilt when it
/// changes.
#[derive(Clone, PartialEq)]
pub(super) struct Basis {
    pub place: Place,
    pub mark: Option<Place>,
    pub owners_edition: u64,
    pub neighbours: Vec<Neighbour>,
}

/// A self-contained request to compute the tree's rows, which can run on another thread.
#[derive(Clone)]
pub(super) struct TreeWork {
    pub(super) basis: Basis,
    pub(super) layout: Layout,
    pub(super) study: Arc<Study>,
    pub(super) marked_study: Option<Arc<Study>>,
}

impl TreeWork {
    /// Computes the rows. `moment` must be the one that the inputs name.
    pub(super) fn rows(&self, history: &History, moment: Moment) -> Vec<Row> {
        let Basis { place, mark, neighbours, .. } = &self.basis;
        let now = Side { run: place.run, moment, study: &self.study, neighbours };
        let Some((mark, study)) = mark.zip(self.marked_study.as_ref()) else {
            return tree::rows(now, None, &self.layout);
        };
        let track = &history.tracks[mark.run];
        let ledger = track.seek(mark.position);
        let moment = track.moment(&ledger);
        let neighbours = query::named_neighbours(history, moment, self.layout.grouping);
        let marked = Side { run: mark.run, moment, study, neighbours: &neighbours };
        tree::rows(now, Some(marked), &self.layout)
    }

    /// Rebuilds the moment and computes the rows. A background job needs this, because it cannot
    /// borrow the cursor's ledger.
    pub(super) fn seek_rows(&self, history: &History) -> Vec<Row> {
        let track = &history.tracks[self.basis.place.run];
        let ledger = track.seek(self.basis.place.position);
        let moment = track.moment(&ledger);
        moment.prepare_for_passes();
        self.rows(history, moment)
    }
}
