//! Divides a track among the timeline's columns: by step, by event or by the clock.

use std::ops::Range;

use gpumem_analysis::query::series::TimelineColumn;
use gpumem_core::model::{EventId, Time};
use gpumem_core::store::Track;

use crate::app::App;

/// What the timeline's horizontal axis counts: sandbox commands, events or clock time.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum AxisUnit {
    Step,
    Event,
    Clock,
}

/// The timeline's horizontal axis for one frame, with the events and times that each column covers.
pub struct TimelineAxis {
    pub columns: Vec<TimelineColumn>,
    pub unit: AxisUnit,
    /// The visible range, in cursor stops or in nanoseconds since the track began.
    pub in_view: Range<u64>,
    /// The length of the whole axis divided by that of the visible range.
    pub magnification: f64,
    /// The cursor's column, if it is in view.
    pub cursor: Option<usize>,
}

fn part(whole: &Range<u64>, index: usize, count: usize) -> u64 {
    whole.start + (u128::from(whole.end - whole.start) * index as u128 / count as u128) as u64
}

fn by_order(app: &App, track: &Track, in_view: &Range<u64>, width: usize) -> Vec<TimelineColumn> {
    // An edge between two columns may move by an eighth of a column, to a moment that is cheaper to
    // look up.
    let is_by_event = app.cursor.steps().is_empty();
    let slack = if is_by_event { (in_view.end - in_view.start) / width as u64 / 8 } else { 0 };
    let edge = |position, index: usize| {
        track.round_position(position, if (1..width).contains(&index) { slack } else { 0 })
    };
    let column = |index| {
        let first = part(in_view, index, width) as usize;
        let last = (part(in_view, index + 1, width) as usize).max(first + 1) - 1;
        let position = |stop| app.cursor.stop_position(track, stop);
        let start = first.checked_sub(1).map_or(EventId::FIRST, position);
        let events = edge(start, index)..edge(position(last), index + 1);
        let times = track.time_at(events.start + 1)..track.time_at(events.end);
        TimelineColumn { times, events, step: app.cursor.steps().get(first).copied() }
    };
    (0..width).map(column).collect()
}

fn by_clock(app: &App, track: &Track, in_view: &Range<u64>, width: usize) -> Vec<TimelineColumn> {
    let limit = if app.hides_future() { app.position() } else { track.end() };
    let time = |index| Time(track.period().start.0.saturating_add(part(in_view, index, width)));
    let position = |time: Time| {
        let before = time.0.checked_sub(1);
        before.map_or(EventId::FIRST, |before| track.position_at(Time(before))).min(limit)
    };
    let column = |index| TimelineColumn {
        events: position(time(index))..position(time(index + 1)),
        times: time(index)..time(index + 1),
        step: None,
    };
    (0..width).map(column).collect()
}

/// Aligns the range to whole columns, so that each column keeps its moments as the chart scrolls
/// and nothing flickers.
fn aligned(in_view: Range<u64>, width: usize) -> Range<u64> {
    let each = (in_view.end - in_view.start).div_ceil(width as u64);
    let end = in_view.end.div_ceil(each).saturating_mul(each);
    let start = end.saturating_sub(each.saturating_mul(width as u64));
    start..end
}

impl TimelineAxis {
    pub fn new(app: &App, track: &Track, width: usize) -> Self {
        let extent = app.timeline_extent();
        let mut in_view = app.timeline.in_view(extent);
        let magnification = extent.length as f64 / (in_view.end - in_view.start) as f64;
        let (unit, columns) = if app.timeline.by_clock() {
            if extent.is_live && in_view.start > 0 {
                in_view = aligned(in_view, width);
            }
            (AxisUnit::Clock, by_clock(app, track, &in_view, width))
        } else {
            let unit = if app.cursor.steps().is_empty() { AxisUnit::Event } else { AxisUnit::Step };
            (unit, by_order(app, track, &in_view, width))
        };
        let mut axis = Self { columns, unit, in_view, magnification, cursor: None };
        axis.cursor = match unit {
            AxisUnit::Clock => axis.column_at(extent.cursor),
            _ => axis.column_of(app.position()),
        };
        axis
    }

    /// The column of a place on the axis, if it is in view.
    pub fn column_at(&self, place: u64) -> Option<usize> {
        let offset = u128::from(place.checked_sub(self.in_view.start)?);
        let column =
            offset * self.columns.len() as u128 / u128::from(self.in_view.end - self.in_view.start);
        self.in_view.contains(&place).then_some(column as usize)
    }

    /// The columns that show the state at a position. There are none if it is out of
    /// view.
    pub fn columns_of(&self, position: EventId) -> Range<usize> {
        let first = self.columns.partition_point(|column| column.events.end < position);
        let column = self.columns.get(first).filter(|column| column.events.start <= position);
        let events = column.map(|column| &column.events);
        let alike = self.columns[first..].iter().take_while(|it| Some(&it.events) == events);
        first..first + alike.count()
    }

    /// Returns the middle of the columns that show the state at `position`.
    pub fn column_of(&self, position: EventId) -> Option<usize> {
        let columns = self.columns_of(position);
        (!columns.is_empty()).then(|| columns.start + columns.len() / 2)
    }

    pub fn events(&self) -> Range<EventId> {
        self.columns[0].events.start..self.columns[self.columns.len() - 1].events.end
    }
}
