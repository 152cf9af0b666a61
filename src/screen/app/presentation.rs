//! The display options that panels consult, so that they need not know whether a lesson is playing.

use std::time::Duration;

use gpumem_analysis::query::lanes::LaneKind;

/// What the panels show and hide. Exploring shows everything, and a lesson shows only what its text
/// is about.
#[derive(Clone, Copy, Debug)]
pub struct DisplayOptions<'a> {
    /// Steps, events and runs after the cursor are left out.
    pub hides_future: bool,
    /// The selected row and the focused panel are marked.
    pub marks_selection: bool,
    /// Runs and steps are numbered as in the history. Otherwise only the visible ones are counted.
    pub uses_history_numbers: bool,
    /// Runs that are part of no labelled series are listed too.
    pub lists_every_run: bool,
    /// Panels say which keys do more.
    pub hints_at_keys: bool,
    /// A verdict is followed by advice.
    pub gives_advice: bool,
    /// A wide map has the selected row's details beside it.
    pub shows_details: bool,
    /// Forces the highlight on recent changes on or off. With `None`, it shows briefly.
    pub highlights_changes: Option<bool>,
    /// The objects and pools to highlight, instead of those that have just changed.
    pub highlighted_names: &'a [String],
    /// The timeline adds a lane for what a monitor would see if it sampled at this interval.
    pub monitor_period: Option<Duration>,
    /// The timeline shows only this lane.
    pub only_lane: Option<LaneKind>,
}

impl DisplayOptions<'_> {
    /// The options for exploring, which show everything.
    pub(super) const FULL: Self = Self {
        hides_future: false,
        marks_selection: true,
        uses_history_numbers: true,
        lists_every_run: true,
        hints_at_keys: true,
        gives_advice: true,
        shows_details: true,
        highlights_changes: None,
        highlighted_names: &[],
        monitor_period: None,
        only_lane: None,
    };

    /// The options for a lesson, which show only what its text is about.
    pub(super) const GUIDED: Self = Self {
        hides_future: true,
        marks_selection: false,
        uses_history_numbers: false,
        lists_every_run: false,
        hints_at_keys: false,
        gives_advice: false,
        shows_details: false,
        ..Self::FULL
    };
}
