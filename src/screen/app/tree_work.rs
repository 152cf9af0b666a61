//! Working out a tree's rows. With very many blocks alive that is done behind the screen, which
//! keeps the old rows and its keys meanwhile.

use std::sync::Arc;

use gpumem_analysis::query::tree::{self, Layout, Row, Side};
use gpumem_analysis::query::{self, Neighbour, Study};
use gpumem_core::store::{History, Moment};

use super::cursor::Place;

/// All that the rows depend on, beside their layout.
#[derive(Clone, PartialEq)]
pub(super) struct Basis {
    pub place: Place,
    pub mark: Option<Place>,
    pub owners_edition: u64,
    pub neighbours: Vec<Neighbour>,
}

#[derive(Clone)]
pub(super) struct TreeWork {
    pub(super) basis: Basis,
    pub(super) layout: Layout,
    pub(super) study: Arc<Study>,
    pub(super) marked_study: Option<Arc<Study>>,
}

impl TreeWork {
    /// `moment` is the one at its place.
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

    /// Finds the moment itself, for a job, which does not have the cursor's.
    pub(super) fn seek_rows(&self, history: &History) -> Vec<Row> {
        let track = &history.tracks[self.basis.place.run];
        let ledger = track.seek(self.basis.place.position);
        let moment = track.moment(&ledger);
        moment.prepare_for_passes();
        self.rows(history, moment)
    }
}
