//! Keeps memory level over hours by dropping old detail, but for the start, and for that round the
//! peak and the first failure.

use std::collections::BTreeMap;
use std::ops::Range;

use super::track::Track;
use crate::model::{Annotation, Change, Event, ObjectId, Outline, Time};

/// Slices of time in the outline: several for each column of the widest timeline.
const OUTLINES: u64 = 1024;
/// A track's first failures are kept even in an outline. A loop that retries makes any number.
pub(super) const FAILURES_KEPT: usize = 256;

/// Meant to hold a few iterations of training, since roles are inferred from those before.
const MOST_BEFORE: usize = 100_000;
/// Meant to hold the rest of the iteration, since roles are inferred from what blocks outlive too.
const MOST_AFTER: usize = 50_000;
/// Under a small bound, the two parts of a window are at most these fractions of the newest events.
const BEFORE_DIVISOR: usize = 4;
const AFTER_DIVISOR: usize = 8;

/// How many events thinning leaves in detail.
#[derive(Clone, Copy)]
pub(super) struct Detail {
    pub newest: usize,
    /// Before and after the peak, and likewise the first failure. The start has as many as `before`.
    pub before: usize,
    pub after: usize,
}

impl Detail {
    /// For a track that is thinned whenever it has more than `most_events` new ones.
    pub fn within(most_events: usize) -> Self {
        let newest = most_events / 2;
        Self {
            newest,
            before: (newest / BEFORE_DIVISOR).min(MOST_BEFORE),
            after: (newest / AFTER_DIVISOR).clamp(1, MOST_AFTER),
        }
    }
}

impl Track {
    /// Replaces each run of events that `detail` leaves out with its outline and a baseline.
    pub(super) fn thin(&mut self, detail: Detail) {
        // A baseline that is still arriving cannot be restated.
        if !self.is_whole(self.len()) {
            return;
        }
        let cut = self.settle(self.len().saturating_sub(detail.newest));
        let mut thinned = Self::default();
        let mut from = 0;
        let mut dropped = 0;
        for kept in self.kept(cut, detail) {
            if from < kept.start {
                dropped += self.detail_in(from..kept.start);
                for event in self.outline(from..kept.start, cut) {
                    thinned.push(event);
                }
                thinned.restate(self.time_at(kept.start), self.state_at(kept.start));
                from = kept.start;
            }
            // The ranges may overlap.
            let end = kept.end.max(from);
            for event in &self.events()[from..end] {
                thinned.push(event.clone());
            }
            from = end;
        }
        thinned.thinned_up_to = thinned.len() - (self.len() - cut);

        let whole = std::mem::replace(self, thinned);
        self.thinned = whole.thinned.saturating_add(dropped as u64);
        self.lost = whole.lost;
        self.gaps = whole.gaps;
        self.info = whole.info;
        self.names = whole.names;
        self.tallies = whole.tallies;
        self.samples = whole.samples;
        self.annotations = self.of_known_objects(whole.annotations);
    }

    /// The events that stay, in order of their starts. Each range is whole at both ends.
    fn kept(&self, cut: usize, detail: Detail) -> Vec<Range<usize>> {
        let window = |position: usize| {
            let stretch = self.stretch_at(position)?;
            let start = position.saturating_sub(detail.before).max(stretch.start);
            Some(start..(position + detail.after).min(stretch.end))
        };
        let failure = self.first_failure().map(|(index, _)| index);
        let mut kept: Vec<_> = [Some(self.peak_position()), failure]
            .into_iter()
            .flatten()
            .filter_map(window)
            .collect();
        let start = self.stretches().next();
        kept.extend(start.map(|stretch| 0..(stretch.start + detail.before).min(stretch.end)));
        kept.push(cut..self.len());
        kept.sort_by_key(|range| range.start);
        kept
    }

    /// How many of these events are neither outline nor baseline.
    fn detail_in(&self, events: Range<usize>) -> usize {
        let shared =
            |stretch: Range<usize>| stretch.start.max(events.start)..stretch.end.min(events.end);
        self.stretches().map(|stretch| shared(stretch).len()).sum()
    }

    /// What stands for these events, in slices of the time up to `cut`.
    fn outline(&self, events: Range<usize>, cut: usize) -> Vec<Event> {
        let origin = self.time_at(0).0;
        let width = (self.time_at(cut).0 - origin) / OUTLINES + 1;
        let failures = self.failures(0..self.len()).take(FAILURES_KEPT).map(|(index, _)| index);
        let mut failures = failures.filter(|index| events.contains(index)).peekable();
        let mut outline = Vec::new();
        let mut from = events.start;
        let mut counted = self.number_at(from);
        while from < events.end {
            let time = self.events()[from].time;
            let left_in_slice = width - 1 - (time.0 - origin) % width;
            let to = self.position_at(Time(time.0.saturating_add(left_in_slice))).min(events.end);
            if let Some(span) = self.span(from..to) {
                let events = self.number_at(to) - counted;
                counted += events;
                outline
                    .push(Event { time, change: Change::Outline(Outline { span, events }.into()) });
            }
            while let Some(index) = failures.next_if(|&index| index < to) {
                outline.push(self.events()[index].clone());
            }
            from = to;
        }
        outline
    }

    /// The annotations whose objects are among the events.
    fn of_known_objects(
        &self,
        mut annotations: BTreeMap<ObjectId, Annotation>,
    ) -> BTreeMap<ObjectId, Annotation> {
        let objects = (0..self.len()).filter_map(|index| self.object_at(index));
        objects.filter_map(|object| annotations.remove_entry(&object.id)).collect()
    }
}
