//! Recordings that are read in place, followed, or kept small.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};

use proptest::prelude::*;

use super::*;
use crate::model::{Annotation, Bytes, EventId, Role, Symbol};
use crate::store::History;
use crate::store::recording::layout::HEADER;
use crate::store::recording::v2::decoder::{Decoded, Decoder};
use crate::store::recording::v2::index::Index;
use crate::store::tests::assert_same_ids;
use crate::testing::seeded;

/// Counts the bytes that are read from a file.
struct Metered<'a> {
    file: Cursor<&'a [u8]>,
    read: usize,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|count| self.read += count)
    }
}

impl Seek for Metered<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// It has the whole's figures, and its start, its peak, its first failure and its end in detail.
fn assert_stands_for(track: &Track, whole: &Track) {
    assert_true_where_detailed(track, whole);
    assert_same_ids(track, whole);
    assert_eq!(track.evicted() + track.resident_count(), whole.resident_count());
    assert_eq!(track.counts(), whole.counts());
    assert_eq!(track.info, whole.info);
    assert_eq!(track.names.symbols(), whole.names.symbols());
    assert_eq!(track.span(track.all()), whole.span(whole.all()));
    assert_eq!(track.period(), whole.period());
    let failed_at = whole.first_failure().map_or(EventId::FIRST, |(id, _)| id + 1);
    for landmark in [whole.end().min(EventId(1)), whole.peak_position(), failed_at, whole.end()] {
        assert!(track.has_detail(landmark), "{landmark:?}");
    }
    assert_eq!(track.peak_position(), whole.peak_position());
    assert_eq!(track.first_failure(), whole.first_failure());
    let failures = |track: &Track| {
        let each = track.failures(track.all());
        Vec::from_iter(each.map(|(id, oom)| (track.time_of(id), oom.clone())))
    };
    assert_eq!(failures(track), failures(whole));
}

fn in_place(file: impl Read + Seek, events: usize) -> Option<History> {
    read_in_place(file, EventBudget::of(events)).unwrap()
}

fn assert_in_place_evicts(bytes: &[u8], max_events: usize) {
    let in_place = in_place(Cursor::new(bytes), max_events).unwrap();
    let all = read(bytes).unwrap();
    assert_eq!(in_place.tracks.len(), all.tracks.len());
    for (track, whole) in in_place.tracks.iter().zip(&all.tracks) {
        assert_stands_for(track, whole);
    }
    let kept: u64 = in_place.tracks.iter().map(Track::resident_count).sum();
    assert!(kept < max_events as u64 * 3, "{kept} of {max_events}");
}

fn plot(ticks: usize, spike: usize, failure: Option<usize>) -> Plot {
    Plot { spike: Some(spike % ticks), failure: failure.map(|tick| tick % ticks) }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn any_event_of_a_long_file_can_be_read_in_detail(
        seed: u64, ticks in 3000..9000usize, spike: usize, failure: Option<usize>, wanted: [u64; 2],
        min_stretch in 50..4000usize,
    ) {
        let records = random_records(0, seed, ticks, plot(ticks, spike, failure));
        let whole = &history_of(records.clone(), usize::MAX).tracks[0];
        let mut bytes = Vec::new();
        write_all(Writer::spaced(&mut bytes, Spacing { min_stretch, ..CLOSE }).unwrap(), &records);
        let viewed = wanted.map(|number| EventId(number % whole.end().0));
        let stored_at = StoredAt { path: "".into(), track: 0 };
        let track = stored_at.read(Cursor::new(bytes), EventBudget::of(400), Detail::Around(&viewed)).unwrap().unwrap();
        assert_stands_for(&track, whole);
        prop_assert!(viewed.iter().all(|&position| track.has_detail(position)));
        // However long the file's stretches are.
        prop_assert!(track.resident_count() < 800);
        // The same ids name the same events where the track evicted as it grew.
        assert_stands_for(&history_of(records, 400).tracks[0], whole);
    }

    #[test]
    fn a_file_that_is_abridged_again_and_again_keeps_its_figures_and_landmarks(
        seed: u64, ticks in 40_000..60_000usize, spike: usize, failure: Option<usize>,
    ) {
        const LIMIT: Bytes = Bytes(600_000);
        let records = random_records(0, seed, ticks, plot(ticks, spike, failure));
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r.rec");
        let mut writer = Writer::new(File::create(&path).unwrap()).unwrap();
        for batch in records.chunks(500) {
            batch.iter().try_for_each(|record| writer.write(record)).unwrap();
            writer.flush().unwrap();
            if writer.length() > LIMIT {
                writer = writer.abridge(&path, LIMIT / 2).unwrap();
                prop_assert!(writer.length() <= LIMIT / 2);
            }
        }
        writer.finish().unwrap();
        prop_assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        let whole = &history_of(records, usize::MAX).tracks[0];
        let track = &read(File::open(&path).unwrap()).unwrap().tracks[0];
        prop_assert!(track.evicted() > 0);
        assert_stands_for(track, whole);
        assert_stands_for(&in_place(File::open(&path).unwrap(), 500).unwrap().tracks[0], whole);
    }

    #[test]
    fn following_goes_on_from_wherever_a_long_file_has_got(share in 0.3..1.0f64) {
        let bytes = recorded_closely(&three_tracks(3000));
        let (early, late) = bytes.split_at((bytes.len() as f64 * share) as usize);
        let mut file = tempfile::NamedTempFile::new().unwrap();
        io::Write::write_all(&mut file, early).unwrap();
        let (mut history, mut reader) = catch_up(file.reopen().unwrap(), EventBudget::of(600)).unwrap();
        prop_assert!(history.tracks[0].evicted() > 0);
        io::Write::write_all(&mut file, late).unwrap();
        while reader.next_frame(&mut |record| history.apply(record)).unwrap() {}
        for (track, whole) in history.tracks.iter().zip(&read(&bytes[..]).unwrap().tracks) {
            assert_stands_for(track, whole);
        }
    }
}

#[test]
fn a_large_file_read_in_place_keeps_its_figures_and_landmarks() {
    let bytes = recorded_closely(&three_tracks(10_000));
    // The third track is small under the first bound.
    for max_events in [3000, 600, 200] {
        assert_in_place_evicts(&bytes, max_events);
    }
    assert!(in_place(Cursor::new(&bytes), 30_000).is_none());
}

#[test]
fn a_large_cut_file_is_read_in_place_by_its_headers() {
    let bytes = recorded_closely(&three_tracks(2000));
    let frames = split(&bytes);
    let last_frames = frames.iter().rev().take(9);
    for length in last_frames.flat_map(|frame| [0, 5, 19].map(|part| frame.offset + part)) {
        assert_in_place_evicts(&bytes[..length], 300);
    }
}

#[test]
fn the_middle_of_a_large_file_is_not_read_and_its_checkpoints_are_a_small_share() {
    let plot = Plot { spike: Some(40_000), failure: Some(90_000) };
    let mut bytes = recorded(&random_records(0, 1, 200_000, plot));
    let frames = split(&bytes);
    let events = frames.iter().filter(|frame| frame.kind == FrameKind::Events as u8);
    assert!(events.map(|frame| frame.payload.len()).sum::<usize>() > bytes.len() / 100 * 98);

    let mut file = Metered { file: Cursor::new(&bytes), read: 0 };
    let history = in_place(&mut file, 2000).unwrap();
    assert!(file.read < bytes.len() / 2, "{} of {}", file.read, bytes.len());
    assert_eq!(history.tracks[0].gaps, 0);

    // Damage in what it does read leaves the file to the reader that can resume.
    let last = frames.iter().rfind(|frame| frame.kind == FrameKind::Events as u8).unwrap();
    bytes[last.offset] ^= 1;
    assert!(in_place(Cursor::new(&bytes), 2000).is_none());
}

#[test]
fn a_checkpoint_of_many_frames_restates_objects_and_their_annotations() {
    let mut journal = Journal::new(0, TrackInfo::default());
    let block = Object::backed(ObjectKind::Block, Extent::new(Address::NULL, MIB));
    let annotation = Annotation { role: Some(Role::Parameter), ..Annotation::default() };
    for _ in 0..4000 {
        let kept = journal.add(block);
        journal.annotate(&kept, Annotation { module: Symbol(7), ..annotation.clone() });
    }
    for _ in 0..40_000 {
        let passing = journal.add(Object { kind: ObjectKind::Host, ..block });
        journal.remove(&passing);
    }
    let bytes = recorded_closely(&Vec::from_iter(journal.drain()));
    let is_checkpoints = |frame: &RawFrame| frame.kind == FrameKind::Checkpoints as u8;
    assert!(split(&bytes).windows(2).any(|pair| pair.iter().all(is_checkpoints)));
    let mut damaged = bytes.clone();
    damaged[nth_of_kind(&split(&bytes), FrameKind::Events, 1).offset] ^= 1;
    let in_place = in_place(Cursor::new(&bytes), 1000).unwrap();
    for history in [in_place, read(&damaged[..]).unwrap()] {
        let track = &history.tracks[0];
        assert_eq!(track.latest().totals().used, MIB * 4000);
        assert_eq!(track.annotations().count(), 4000);
    }
}

/// The file's events are the reference for its summaries, checkpoints and index.
#[test]
fn the_summaries_checkpoints_and_index_of_version_2_are_read() {
    let bytes = fixture("versions/2/stretches.rec");
    assert_in_place_evicts(&bytes, 100);

    let mut decoder = Decoder::default();
    let mut decoded = Decoded::default();
    let mut index = Index { end: HEADER as u64, ..Index::default() };
    let frames = split(&bytes);
    for pair in frames.windows(2).filter(|pair| pair[0].kind < FrameKind::Index as u8) {
        decoder.decode(pair[0].kind, &pair[0].payload, |_| true, &mut decoded).unwrap();
        index.add(pair[0].kind, pair[0].offset as u64..pair[1].offset as u64);
    }
    assert_eq!(Index::stored(&mut Cursor::new(&bytes), bytes.len() as u64).unwrap(), Some(index));

    let history: History = history_of(decoded.records, usize::MAX);
    let mut positions = [EventId::FIRST; 3];
    for (number, summary) in decoded.summaries {
        let track = &history.tracks[number as usize];
        let position = &mut positions[number as usize];
        let events = *position..*position + summary.events;
        assert_eq!(summary.first_time, track.time_at(events.start + 1));
        assert_eq!(summary.last_time, track.time_at(events.end));
        assert_eq!(summary.span, track.span(events.clone()));
        assert_eq!(summary.failures as usize, track.failures(events.clone()).count());
        *position = events.end;
    }
    assert!(history.tracks.iter().map(Track::end).eq(positions));
}
