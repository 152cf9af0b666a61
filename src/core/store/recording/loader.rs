//! Loads the events in the retention windows into a track, and makes evicted pages of the others. A
//! stretch of the file can be far longer than a window, so the events before a window are folded
//! into a checkpoint and not kept.

use std::ops::Range;

use super::summarizer::Summarizer;
use super::summary::{Checkpoint, Summary};
use crate::model::{Change, Event, RecordEntry, text};
use crate::store::track::Track;

/// Decides for each event of a long `Track` in a recording whether it is loaded into memory or only
/// summarised.
pub struct PageLoader {
    windows: Vec<Range<u64>>,
    /// The fewest events in one evicted page.
    page_events: u64,
    summarizer: Summarizer,
    is_in_window: bool,
    /// The summary of the events skipped since the last evicted page.
    open_page: Summary,
    unlisted_failures: u64,
}

impl PageLoader {
    pub fn new(windows: Vec<Range<u64>>, page_events: u64) -> Self {
        Self {
            windows,
            page_events,
            summarizer: Summarizer::default(),
            is_in_window: true,
            open_page: Summary::default(),
            unlisted_failures: 0,
        }
    }

    /// Handles the track's next entry from a frame of events.
    pub fn take(&mut self, entry: RecordEntry, track: &mut Track) {
        if let RecordEntry::Event(event) = &entry {
            self.cross_edge(event, track);
        }
        self.summarizer.follow(&entry);
        if !self.is_in_window {
            let is_full = |summary: &mut Summary| {
                summary.source_events >= Summary::MOST_EVENTS.min(self.page_events)
                    || !summary.kept_failures.is_empty()
            };
            if let Some(summary) = self.summarizer.summary.take_if(is_full) {
                self.add_to_page(summary, track);
            }
            return;
        }
        match entry {
            RecordEntry::Event(event) => track.push(event),
            RecordEntry::Annotation(id, annotation) => {
                track.annotations.insert(id, *annotation);
            }
            RecordEntry::Evicted(_, counts) => track.restore(&counts),
            _ => {}
        }
    }

    /// Enters or leaves a window if `next` lies across its edge and the state is known. The file's
    /// own evicted pages lie in no window, so that they are merged like any others.
    fn cross_edge(&mut self, next: &Event, track: &mut Track) {
        let position = self.summarizer.position as u64;
        let is_wanted = self.windows.iter().any(|window| window.contains(&position))
            && !matches!(next.change, Change::PageSummary(_));
        if is_wanted != self.is_in_window && self.summarizer.is_whole() {
            if is_wanted { self.enter_window(track) } else { self.end_decoding(track) }
        }
    }

    /// Leaves the current window, or adds the events decoded outside one to the open page.
    fn end_decoding(&mut self, track: &mut Track) {
        if let Some(summary) = self.summarizer.summary.take().filter(|_| !self.is_in_window) {
            self.add_to_page(summary, track);
        }
        self.is_in_window = false;
    }

    fn enter_window(&mut self, track: &mut Track) {
        self.end_decoding(track);
        self.close_page(track);
        let checkpoint = self.summarizer.checkpoint();
        track.lost = checkpoint.counts.lost;
        track.gaps = checkpoint.counts.gaps;
        checkpoint.restore_into(track);
        self.is_in_window = true;
    }

    /// Skips events that are not decoded at all. `resume` must be called before any more are
    /// decoded.
    pub fn skip(&mut self, summary: Summary, track: &mut Track) {
        self.end_decoding(track);
        self.add_to_page(summary, track);
    }

    pub fn resume(&mut self, position: u64, checkpoint: Checkpoint) {
        self.summarizer.resume(usize::try_from(position).unwrap_or(usize::MAX), checkpoint);
    }

    /// Adds skipped events to the open page. An OOM gets a short page to itself, so that its id is
    /// exact if it was decoded, and otherwise right to within one summary.
    fn add_to_page(&mut self, summary: Summary, track: &mut Track) {
        let has_failures = !summary.kept_failures.is_empty();
        if has_failures && self.open_page.span.is_some() {
            self.close_page(track);
        }
        let unlisted = summary.failures.saturating_sub(summary.kept_failures.len() as u64);
        self.unlisted_failures = self.unlisted_failures.saturating_add(unlisted);
        self.open_page.absorb(summary);
        if has_failures
            || self.open_page.source_events >= self.page_events && self.open_page.span.is_some()
        {
            self.close_page(track);
        }
    }

    fn close_page(&mut self, track: &mut Track) {
        std::mem::take(&mut self.open_page).push_page(track);
    }

    pub fn finish(mut self, track: &mut Track) {
        if !self.is_in_window {
            self.enter_window(track);
        }
        if self.unlisted_failures > 0 {
            let failures = text::count(self.unlisted_failures, "further failure");
            track.info.notes.push(format!("The summary leaves out {failures}."));
        }
    }
}
