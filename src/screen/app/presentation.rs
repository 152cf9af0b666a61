//! What the panels show and leave out. They ask this, and need not know who set it.

use std::time::Duration;

use gpumem_analysis::query::lanes::Measure;

#[derive(Clone, Copy, Debug)]
pub struct Presentation<'a> {
    /// Steps, events and runs after the cursor are left out.
    pub hides_future: bool,
    /// The chosen row and the panel in focus are marked.
    pub marks_selection: bool,
    /// Runs and steps have the history's numbers. Otherwise only those on show are counted.
    pub uses_history_numbers: bool,
    /// Runs that are part of no labelled series are listed too.
    pub lists_every_run: bool,
    /// Panels say which keys do more.
    pub hints_at_keys: bool,
    /// A verdict comes with what to try.
    pub gives_advice: bool,
    /// A wide map has the chosen row's details beside it.
    pub shows_details: bool,
    /// Whether what has just changed is lit, if not just for a moment.
    pub lights_changes: Option<bool>,
    /// Objects and pools to light, in place of those that have just changed.
    pub lit_names: &'a [String],
    /// The timeline adds what a monitor that looks this seldom would see.
    pub monitor_period: Option<Duration>,
    /// The timeline has this lane alone.
    pub only_lane: Option<Measure>,
}

impl Presentation<'_> {
    /// Everything, for someone who explores.
    pub(super) const FULL: Self = Self {
        hides_future: false,
        marks_selection: true,
        uses_history_numbers: true,
        lists_every_run: true,
        hints_at_keys: true,
        gives_advice: true,
        shows_details: true,
        lights_changes: None,
        lit_names: &[],
        monitor_period: None,
        only_lane: None,
    };

    /// Only what a text beside the panels speaks of.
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
