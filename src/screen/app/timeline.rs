//! The timeline's settings: its axis, its visible range, and whether it has the keyboard focus.
//!
//! The axis counts cursor stops, or in clock mode nanoseconds since the track began.

use std::ops::Range;

/// An arrow key moves by the number of visible stops divided by this.
const STRIDES: u64 = 100;
/// Zooming ends before fewer stops than this are in view, so that the cursor has neighbours.
const MIN_VISIBLE_STOPS: u64 = 4;
/// In clock mode zooming ends at 32 µs, before the timestamps run out of detail.
const MIN_VISIBLE_NANOSECONDS: u64 = 32_000;
/// A live source shows its last minute, and scrolls.
const LIVE_SPAN_NANOSECONDS: u64 = 60_000_000_000;

/// The full length of the timeline's axis and the cursor's offset on it, in sandbox commands,
/// events or nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimelineExtent {
    pub length: u64,
    pub cursor: u64,
    /// Whether the axis grows with the clock.
    pub is_live: bool,
}

/// How much of the timeline's axis is visible.
#[derive(Clone, Copy, Default)]
enum TimelineZoom {
    /// Shows the last minute of a live source, and all of any other.
    #[default]
    Usual,
    Whole,
    Length(u64),
}

/// The timeline's axis mode, zoom, scroll offset and keyboard focus.
#[derive(Default)]
pub struct TimelineState {
    by_clock: bool,
    zoom: TimelineZoom,
    start: u64,
    /// Whether the mouse has moved the view, which then stops following the cursor.
    is_panned: bool,
    /// Whether zooming in the overview applies to the timeline rather than to the map.
    pub has_focus: bool,
    /// Whether the vertical axis shows addresses instead of stacked owners.
    pub shows_placement: bool,
}

impl TimelineState {
    /// Whether the axis is time, rather than steps or events.
    pub fn by_clock(&self) -> bool {
        self.by_clock
    }

    /// Returns the visible range of the axis, which is never empty.
    pub fn in_view(&self, extent: TimelineExtent) -> Range<u64> {
        let length = match self.zoom {
            TimelineZoom::Usual if extent.is_live => LIVE_SPAN_NANOSECONDS,
            TimelineZoom::Usual | TimelineZoom::Whole => extent.length,
            TimelineZoom::Length(length) => length,
        };
        let length = length.min(extent.length).max(1);
        let start = self.start.min(extent.length.saturating_sub(length));
        start..start + length
    }

    pub(super) fn set_by_clock(&mut self, by_clock: bool) {
        self.by_clock = by_clock;
        self.reset_zoom();
    }

    pub(super) fn reset_zoom(&mut self) {
        self.zoom = TimelineZoom::Usual;
        self.is_panned = false;
    }

    pub(super) fn is_zoomed(&self) -> bool {
        !matches!(self.zoom, TimelineZoom::Usual)
    }

    /// Zooms by a factor of two around `place`, a fraction of the width, or else around the cursor.
    pub(super) fn zoom(&mut self, extent: TimelineExtent, is_inwards: bool, place: Option<f64>) {
        let view = self.in_view(extent);
        let before = view.end - view.start;
        let least = if self.by_clock { MIN_VISIBLE_NANOSECONDS } else { MIN_VISIBLE_STOPS };
        let length = if is_inwards { (before / 2).max(least) } else { before.saturating_mul(2) };
        let fixed =
            place.map_or(extent.cursor, |place| view.start + (before as f64 * place) as u64);
        let share = (fixed.saturating_sub(view.start) as f64 / before as f64).min(1.0);
        self.start = fixed.saturating_sub((length as f64 * share) as u64);
        self.zoom =
            if length < extent.length { TimelineZoom::Length(length) } else { TimelineZoom::Whole };
        self.is_panned = place.is_some();
    }

    /// Pans by a fraction of the width.
    pub(super) fn pan(&mut self, extent: TimelineExtent, share: f64) {
        let view = self.in_view(extent);
        let distance = ((view.end - view.start) as f64 * share).round() as i64;
        self.start = view.start.saturating_add_signed(distance);
        self.is_panned = true;
    }

    /// Makes the view follow the cursor again after a pan.
    pub(super) fn resume_following(&mut self) {
        self.is_panned = false;
    }

    /// Scrolls no further than it takes to have the cursor in view.
    pub(super) fn follow(&mut self, extent: TimelineExtent) {
        if !self.is_panned {
            let view = self.in_view(extent);
            let least = extent.cursor.saturating_sub(view.end - view.start - 1);
            self.start = view.start.clamp(least, extent.cursor);
        }
    }

    /// How many of the track's `stops` an arrow key moves by.
    pub(super) fn stride(&self, extent: TimelineExtent, stops: usize) -> isize {
        let view = self.in_view(extent);
        let share = (view.end - view.start) as f64 / extent.length.max(1) as f64;
        ((stops as f64 * share) as u64 / STRIDES).max(1) as isize
    }
}
