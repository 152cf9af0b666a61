//! The state of the tree of owners and call sites: its layout, its expanded rows and its selection.
//!
//! With very many live blocks its rows are computed in the background, while the screen keeps the
//! old rows and still answers keys.

use std::sync::Arc;

use gpumem_analysis::query::tree::{
    self, FrameOrder, RowState, TreeMoment, TreeOptions, TreeOrder, TreeRow,
};
use gpumem_analysis::query::{self, Grouping, OtherProcess, OwnerKey, TrackAnalysis};
use gpumem_core::store::{History, Moment};
use strum::IntoEnumIterator;

use super::cursor::TrackMoment;
use super::job::JobSlot;

/// The state of the allocation tree: its layout options, its computed rows and the selected row.
#[derive(Default)]
pub struct TreeState {
    layout: TreeOptions,
    rows: Vec<TreeRow>,
    selected: usize,
    /// The inputs that `rows` were computed from, or `None` while the rows are out of date.
    inputs: Option<TreeInputs>,
    /// A row that has just been opened. The selection moves to its first child.
    entered: Option<OwnerKey>,
    pub(super) building: JobSlot<TreeJob, Vec<TreeRow>>,
}

impl TreeState {
    pub(super) fn of_sites_only() -> Self {
        let layout = TreeOptions { frames: FrameOrder::SiteOnly, ..TreeOptions::default() };
        Self { layout, ..Self::default() }
    }

    pub fn layout(&self) -> &TreeOptions {
        &self.layout
    }

    pub fn rows(&self) -> &[TreeRow] {
        &self.rows
    }

    pub fn selected(&self) -> usize {
        self.selected
    }

    pub fn chosen(&self) -> Option<&TreeRow> {
        self.rows.get(self.selected)
    }

    pub(super) fn select(&mut self, row: usize) {
        self.selected = row.min(self.rows.len().saturating_sub(1));
    }

    fn change_layout(&mut self) -> &mut TreeOptions {
        self.inputs = None;
        &mut self.layout
    }

    /// Clears the rows, the selection and the expansions, for a layout change that produces
    /// different rows.
    fn start_over(&mut self) -> &mut TreeOptions {
        self.rows.clear();
        self.selected = 0;
        self.layout.toggled.clear();
        self.change_layout()
    }

    fn toggle(&mut self, key: OwnerKey) {
        let toggled = &mut self.change_layout().toggled;
        if !toggled.remove(&key) {
            toggled.insert(key);
        }
    }

    /// Opens the chosen row and steps into it, or closes it.
    pub(super) fn open_or_close(&mut self) {
        let Some(&TreeRow { key, state, .. }) = self.chosen() else { return };
        if state != RowState::Leaf {
            self.entered = (state == RowState::Closed).then_some(key);
            self.toggle(key);
        }
    }

    /// Selects the parent of the selected row, and closes it.
    pub(super) fn close_branch(&mut self) {
        let Some(depth) = self.chosen().map(|row| row.depth) else { return };
        if let Some(parent) = self.rows[..self.selected].iter().rposition(|row| row.depth < depth) {
            self.selected = parent;
            self.toggle(self.rows[parent].key);
        }
    }

    pub(super) fn invert(&mut self) {
        let layout = self.start_over();
        layout.frames = match layout.frames {
            FrameOrder::CallerFirst => FrameOrder::CalleeFirst,
            _ => FrameOrder::CallerFirst,
        };
    }

    pub(super) fn put_callee_first(&mut self) {
        self.start_over().frames = FrameOrder::CalleeFirst;
    }

    pub(super) fn next_order(&mut self) {
        let layout = self.change_layout();
        let later = TreeOrder::iter().skip_while(|&order| order != layout.order).nth(1);
        layout.order = later.unwrap_or_default();
    }

    /// Filters the tree by text. Empty text shows all blocks again.
    pub(super) fn search(&mut self, text: &str) {
        self.start_over().search = text.into();
    }

    pub(super) fn is_built_on(&self, inputs: &TreeInputs) -> bool {
        self.inputs.as_ref() == Some(inputs)
    }

    /// Whether the rows are out of date and a background job is computing new ones.
    pub fn is_rebuilding(&self) -> bool {
        self.inputs.is_none() && self.building.is_busy()
    }

    /// Marks the rows as out of date, and returns the layout for the new ones.
    pub(super) fn invalidate(&mut self, grouping: Grouping) -> TreeOptions {
        if grouping != self.layout.grouping {
            self.start_over().grouping = grouping;
        }
        self.change_layout().clone()
    }

    /// Takes a finished job's rows. Even if the cursor has moved on, they are more recent than the
    /// old ones.
    pub(super) fn collect(&mut self) {
        if let Some((work, rows)) = self.building.take().filter(|_| self.inputs.is_none()) {
            self.receive(work, rows);
        }
    }

    /// Installs new rows, unless the layout has changed since they were requested.
    pub(super) fn receive(&mut self, work: TreeJob, rows: Vec<TreeRow>) {
        if work.layout != self.layout {
            return;
        }
        let chosen = self.chosen().map(|row| row.key);
        self.rows = rows;
        self.inputs = Some(work.inputs);
        let place_of = |key| self.rows.iter().position(|row| row.key == key);
        let first_child = self.entered.take().and_then(place_of).map(|parent| parent + 1);
        self.select(first_child.or_else(|| place_of(chosen?)).unwrap_or(self.selected));
    }
}

/// Everything that the allocation tree's rows depend on apart from its layout options. The rows are
/// rebuilt when it changes.
#[derive(Clone, PartialEq)]
pub(super) struct TreeInputs {
    pub place: TrackMoment,
    pub mark: Option<TrackMoment>,
    pub owners_generation: u64,
    pub neighbours: Vec<OtherProcess>,
}

/// A self-contained request to compute the allocation tree's rows, which can run on another thread.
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
        let analysis = &self.analysis;
        let now = TreeMoment { track: place.track, moment, analysis, other_processes: neighbours };
        let Some((mark, analysis)) = mark.zip(self.marked_analysis.as_ref()) else {
            return tree::rows(now, None, &self.layout);
        };
        let track = &history.tracks[mark.track];
        let live_set = track.seek(mark.position);
        let moment = track.moment(&live_set);
        let other_processes =
            &query::other_processes_as_owners(history, moment, self.layout.grouping);
        let marked = TreeMoment { track: mark.track, moment, analysis, other_processes };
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
