//! The state of the tree of owners and call sites: its layout, its expanded rows and its selection.

use gpumem_analysis::query::tree::{Fold, Frames, Layout, Order, Row};
use gpumem_analysis::query::{Grouping, Key};
use strum::IntoEnumIterator;

use super::job::JobSlot;
use super::tree_work::{Basis, TreeWork};

/// The tree of owners and call sites: its layout options, its computed rows and the selected row.
#[derive(Default)]
pub struct Tree {
    layout: Layout,
    rows: Vec<Row>,
    selected: usize,
    /// The inputs that `rows` were computed from, or `None` while the rows are out of date.
    basis: Option<Basis>,
    /// A row that has just been opened. The selection moves to its first child.
    entered: Option<Key>,
    pub(super) building: JobSlot<TreeWork, Vec<Row>>,
}

impl Tree {
    pub(super) fn of_sites_only() -> Self {
        Self { layout: Layout { frames: Frames::SiteOnly, ..Layout::default() }, ..Self::default() }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn selected(&self) -> usize {
        self.selected
    }

    pub fn chosen(&self) -> Option<&Row> {
        self.rows.get(self.selected)
    }

    pub(super) fn select(&mut self, row: usize) {
        self.selected = row.min(self.rows.len().saturating_sub(1));
    }

    fn change_layout(&mut self) -> &mut Layout {
        self.basis = None;
        &mut self.layout
    }

    /// Clears the rows, the selection and the expansions, for a layout change that produces
    /// different rows.
    fn start_over(&mut self) -> &mut Layout {
        self.rows.clear();
        self.selected = 0;
        self.layout.toggled.clear();
        self.change_layout()
    }

    fn toggle(&mut self, key: Key) {
        let toggled = &mut self.change_layout().toggled;
        if !toggled.remove(&key) {
            toggled.insert(key);
        }
    }

    /// Opens the chosen row and steps into it, or closes it.
    pub(super) fn open_or_close(&mut self) {
        let Some(&Row { key, fold, .. }) = self.chosen() else { return };
        if fold != Fold::Leaf {
            self.entered = (fold == Fold::Closed).then_some(key);
            self.toggle(key);
        }
    }

    /// Selects the parent of the selected row, and closes it.
    pub(super) fn leave(&mut self) {
        let Some(depth) = self.chosen().map(|row| row.depth) else { return };
        if let Some(parent) = self.rows[..self.selected].iter().rposition(|row| row.depth < depth) {
            self.selected = parent;
            self.toggle(self.rows[parent].key);
        }
    }

    pub(super) fn turn_over(&mut self) {
        let layout = self.start_over();
        layout.frames = match layout.frames {
            Frames::CallerFirst => Frames::CalleeFirst,
            _ => Frames::CallerFirst,
        };
    }

    pub(super) fn put_callee_first(&mut self) {
        self.start_over().frames = Frames::CalleeFirst;
    }

    pub(super) fn next_order(&mut self) {
        let layout = self.change_layout();
        let later = Order::iter().skip_while(|&order| order != layout.order).nth(1);
        layout.order = later.unwrap_or_default();
    }

    /// Filters the tree by text. Empty text shows all blocks again.
    pub(super) fn search(&mut self, text: &str) {
        self.start_over().search = text.into();
    }

    pub(super) fn is_built_on(&self, basis: &Basis) -> bool {
        self.basis.as_ref() == Some(basis)
    }

    /// Whether the rows are out of date and a background job is computing new ones.
    pub fn is_behind(&self) -> bool {
        self.basis.is_none() && self.building.is_busy()
    }

    /// Marks the rows as out of date, and returns the layout for the new ones.
    pub(super) fn fall_behind(&mut self, grouping: Grouping) -> Layout {
        if grouping != self.layout.grouping {
            self.start_over().grouping = grouping;
        }
        self.change_layout().clone()
    }

    /// Takes a finished job's rows. Even if the cursor has moved on, they are more recent than the
    /// old ones.
    pub(super) fn collect(&mut self) {
        if let Some((work, rows)) = self.building.take().filter(|_| self.basis.is_none()) {
            self.receive(work, rows);
        }
    }

    /// Installs new rows, unless the layout has changed since they were requested.
    pub(super) fn receive(&mut self, work: TreeWork, rows: Vec<Row>) {
        if work.layout != self.layout {
            return;
        }
        let chosen = self.chosen().map(|row| row.key);
        self.rows = rows;
        self.basis = Some(work.basis);
        let place_of = |key| self.rows.iter().position(|row| row.key == key);
        let first_child = self.entered.take().and_then(place_of).map(|parent| parent + 1);
        self.select(first_child.or_else(|| place_of(chosen?)).unwrap_or(self.selected));
    }
}
