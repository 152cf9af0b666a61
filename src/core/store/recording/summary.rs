//! Summaries and checkpoints, with which a reader can skip events and resume after them.

use crate::model::{
    Annotation, Change, Event, ObjectId, Oom, PageSummary, Time, TotalsRange, TrackCounters,
};
use crate::store::track::Track;

/// What a reader needs in order to skip consecutive events of a recording: their count, times and
/// OOMs, and the range of their memory totals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// The number of the stretch that holds the events.
    pub stretch: u64,
    pub events: u64,
    /// How many of the source's events these are, counting all those inside evicted pages.
    pub source_events: u64,
    pub first_time: Time,
    pub last_time: Time,
    pub span: Option<TotalsRange>,
    pub failures: u64,
    /// The OOMs that an evicted page keeps, which are the track's first.
    pub kept_failures: Vec<(Time, Oom)>,
}

/// The full state of one process on one GPU (live objects, pools, tensor details and counters),
/// from which a recording's reader can resume after skipping events.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub time: Time,
    /// The latest `Put` or `Pool` of everything alive, oldest first.
    pub state: Vec<Change>,
    pub annotations: Vec<(ObjectId, Annotation)>,
    pub counts: TrackCounters,
}

impl Summary {
    pub const MOST_EVENTS: u64 = 4096;

    pub fn has_pages(&self) -> bool {
        self.source_events != self.events
    }

    /// Extends this summary with that of the events which follow.
    pub fn absorb(&mut self, later: Self) {
        if self.events == 0 {
            self.first_time = later.first_time;
        }
        self.last_time = self.last_time.max(later.last_time);
        self.events = self.events.saturating_add(later.events);
        self.source_events = self.source_events.saturating_add(later.source_events);
        TotalsRange::widen(&mut self.span, later.span);
        self.failures = self.failures.saturating_add(later.failures);
        self.kept_failures.extend(later.kept_failures);
    }

    /// Appends these events as an evicted page.
    pub fn push_page(self, track: &mut Track) {
        if let Some(span) = self.span {
            let page = PageSummary { span, events: self.source_events };
            track.push(Event { time: self.first_time, change: Change::PageSummary(page.into()) });
        }
        for (time, oom) in self.kept_failures {
            track.push(Event { time, change: Change::Oom(Box::new(oom)) });
        }
        track.evicted = track.evicted.saturating_add(self.source_events);
    }
}

impl Checkpoint {
    /// Appends the baseline that brings a track to this state. The caller updates its count of
    /// gaps.
    pub fn restore_into(self, track: &mut Track) {
        track.restate(self.time, self.state);
        track.running.restore(&self.counts.pools);
        track.annotations.extend(self.annotations);
    }
}
