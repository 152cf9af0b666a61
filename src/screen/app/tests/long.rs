//! Moving through a recording that is read in place.

use std::io::Cursor;

use gpumem_core::model::{Bytes, EventId};
use gpumem_core::store::recording::{EventBudget, StoredAt, Writer, read_in_place};
use gpumem_core::store::{History, Track};
use gpumem_core::testing::{Plot, history_of, random_records};
use tempfile::NamedTempFile;

use crate::app::*;
use crate::testing::{opened, run_jobs, screen_text};

const EVENTS: usize = 60_000;
const KEPT: usize = 4000;

struct Long {
    app: App,
    file: NamedTempFile,
    whole: History,
    asked: Vec<Effect>,
}

impl Long {
    fn open(is_stored: bool) -> Self {
        let plot = Plot { spike: Some(10_000), failure: Some(40_000) };
        let mut records = random_records(0, 1, EVENTS, plot);
        if let gpumem_core::model::RecordEntry::Info(info) = &mut records[0].entry {
            info.covers.steps = false;
        }
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes).unwrap();
        records.iter().try_for_each(|record| writer.write(record)).unwrap();
        writer.finish().unwrap();
        let mut history =
            read_in_place(Cursor::new(&bytes), EventBudget::of(KEPT)).unwrap().unwrap();
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let stored_at = StoredAt { path: file.path().into(), track: 0 };
        history.tracks[0].stored_at = is_stored.then_some(stored_at);
        let mut app = opened(history);
        app.detail_loader.budget = EventBudget::of(KEPT);
        Self { app, file, whole: history_of(records, usize::MAX), asked: Vec::new() }
    }

    fn track(&self) -> &Track {
        self.app.track().unwrap()
    }

    fn ask(&mut self, action: UserAction) {
        self.asked.extend(self.app.update(AppMessage::Act(action)));
    }

    /// Answers as the screen does, and says how often the file was read.
    fn answer(&mut self) -> usize {
        let mut readings = 0;
        while !self.asked.is_empty() {
            readings += usize::from(self.app.detail_loader.reading.is_busy());
            self.asked = run_jobs(&mut self.app, std::mem::take(&mut self.asked));
        }
        readings
    }

    fn act(&mut self, action: UserAction) -> usize {
        self.ask(action);
        self.answer()
    }

    fn assert_at(&self, event: u64) {
        assert_eq!(self.app.stop().index as u64, event);
        let sizes = self.app.moment().unwrap().objects().map(|alive| alive.object.size);
        assert_eq!(sizes.sum::<Bytes>(), self.whole.tracks[0].totals_at(EventId(event)).used);
        assert!(screen_text(&self.app, 120, 40).contains(&format!("event {event} of {EVENTS}")));
    }
}

#[test]
fn the_cursor_reaches_every_event_and_a_mark_stays_where_it_was() {
    let mut long = Long::open(true);
    assert_eq!(long.act(UserAction::First), 0);
    assert_eq!(long.act(UserAction::Step(25_000)), 1);
    long.assert_at(25_000);
    assert_eq!(long.act(UserAction::Step(-1)), 0);
    long.act(UserAction::Mark);
    for event in (26_999..56_000).step_by(2000) {
        long.act(UserAction::Step(2000));
        long.assert_at(event);
    }
    assert_eq!(long.app.cursor.mark().unwrap().position, EventId(24_999));
    assert!(long.track().has_detail(EventId(24_999)));
    assert!(long.track().events_in_memory() < EVENTS / 2);
}

#[test]
fn the_cursor_and_a_mark_stay_on_their_events_while_a_live_track_is_evicted() {
    for seed in 1..4 {
        let mut records = random_records(0, seed, 30_000, Plot::default());
        if let gpumem_core::model::RecordEntry::Info(info) = &mut records[0].entry {
            info.covers.steps = false;
        }
        let whole = &history_of(records.clone(), usize::MAX).tracks[0];
        let (early, late) = records.split_at(3000);
        let mut app = opened(history_of(early.to_vec(), KEPT));
        let [marked, held] = [1200, 2500].map(|event| EventId(event + seed));
        for action in [UserAction::Seek(marked), UserAction::Mark, UserAction::Seek(held)] {
            app.update(AppMessage::Act(action));
        }
        for batch in late.chunks(1000) {
            app.update(AppMessage::Records(batch.to_vec()));
        }
        let track = app.track().unwrap();
        assert!(track.evicted() > 20_000);
        assert_eq!((app.cursor.mark().unwrap().position, app.position()), (marked, held));
        for position in [marked, held] {
            assert_eq!(track.event(position), whole.event(position));
            assert_eq!(track.totals_at(position), whole.totals_at(position));
        }
        let sizes = app.moment().unwrap().objects().map(|alive| alive.object.size);
        assert_eq!(sizes.sum::<Bytes>(), whole.totals_at(held).used);
    }
}

#[test]
fn keys_add_up_while_events_are_read_and_escape_cancels() {
    let mut long = Long::open(true);
    long.act(UserAction::First);
    for _ in 0..3 {
        long.ask(UserAction::Step(17_000));
        long.ask(UserAction::Mark);
    }
    assert!(
        screen_text(&long.app, 80, 24).contains("Reading the events around 51000… Esc cancels")
    );
    long.answer();
    long.assert_at(51_000);
    assert_eq!(long.app.cursor.mark().map(|mark| mark.position), Some(long.app.position()));

    long.ask(UserAction::Step(-30_000));
    long.ask(UserAction::Back);
    assert!(long.app.pending_stop().is_none());
    long.answer();
    long.assert_at(51_000);
}

#[test]
fn each_failure_in_an_evicted_page_is_found() {
    let mut long = Long::open(true);
    long.act(UserAction::First);
    let failures =
        Vec::from_iter(long.whole.tracks[0].failures(long.track().all()).map(|(id, _)| id));
    for id in failures {
        long.act(UserAction::NextFailure);
        long.assert_at(id.0 + 1);
    }
}

#[test]
fn evicted_pages_that_no_file_has_in_detail_are_passed_in_either_direction() {
    let mut long = Long::open(false);
    long.act(UserAction::First);
    let stretches = Vec::from_iter(long.track().detailed_ranges());
    long.act(UserAction::Step(3000));
    assert_eq!(long.app.position(), stretches[1].start);
    long.act(UserAction::Step(-1));
    assert_eq!(long.app.position(), stretches[0].end);
    assert!(screen_text(&long.app, 120, 40).contains("only totals are kept"));
}

#[test]
fn a_file_that_has_been_cut_since_it_was_opened_is_not_taken_in() {
    let mut long = Long::open(true);
    let file = long.file.as_file();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
    long.act(UserAction::First);
    long.act(UserAction::Step(20_000));
    long.assert_at(0);
    assert!(
        long.track().first_failure().is_some()
            && long.app.outbox.notice.as_ref().unwrap().is_problem
    );
}
