mod fields;
mod long;

use super::testing::*;
use super::v2::frame::FrameKind;
use super::v2::records::{self, Tag};
use super::writer::Spacing;
use super::*;
use crate::model::{Address, Extent, MIB, Object, ObjectKind, Record, TrackInfo};
use crate::store::tests::{assert_true_where_detailed, events_of};
use crate::store::{Journal, Track};
use crate::testing::fixture;
use crate::testing::{Plot, history_of, random_records};

/// Two busy tracks and one with a twentieth of their events, all at once.
fn three_tracks(ticks: usize) -> Vec<Record> {
    let plot = |spike, failure| Plot { spike: Some(spike), failure };
    let mut tracks = [
        random_records(0, 1, ticks, plot(ticks / 5, Some(ticks / 2))),
        random_records(1, 2, ticks, plot(ticks / 3, None)),
        random_records(2, 3, ticks / 20, Plot::default()),
    ]
    .map(Vec::into_iter);
    let mut records = Vec::new();
    while tracks.iter().any(|track| track.len() > 0) {
        for (track, share) in tracks.iter_mut().zip([20, 20, 1]) {
            records.extend(track.take(share));
        }
    }
    records
}

fn has_note(track: &Track, words: &str) -> bool {
    track.info.notes.iter().any(|note| note.contains(words))
}

fn nth_of_kind(frames: &[RawFrame], kind: FrameKind, number: usize) -> &RawFrame {
    frames.iter().filter(|frame| frame.kind == kind as u8).nth(number).unwrap()
}

#[test]
fn a_file_cut_at_any_length_opens_up_to_its_last_whole_event() {
    let records = random_records(0, 5, 230, Plot::default());
    let whole = &history_of(records.clone(), usize::MAX).tracks[0];
    let bytes = recorded_closely(&records);
    let mut counts = Vec::new();
    for length in 0..bytes.len() {
        let Ok(history) = read(&bytes[..length]) else {
            assert!(counts.is_empty());
            continue;
        };
        let track = &history.tracks[0];
        assert!(events_of(whole).starts_with(&events_of(track)));
        assert!(track.info.is_cut_off && has_note(track, "cut short, or is still being written"));
        counts.push(track.end().0);
    }
    counts.dedup();
    assert_eq!(counts, Vec::from_iter(0..=whole.end().0));
    assert_eq!(read(&bytes[..]).unwrap().tracks[0].info, whole.info);
}

#[test]
fn a_cut_history_stays_cut_when_it_is_written_again() {
    let bytes = recorded(&random_records(0, 5, 50, Plot::default()));
    let cut = read(&bytes[..bytes.len() - 1]).unwrap();
    let again = read(&recorded(&Vec::from_iter(cut.records()))[..]).unwrap();
    assert!(again.tracks[0].info.is_cut_off);
    assert_eq!(again.tracks[0].info, cut.tracks[0].info);
}

#[test]
fn a_version_1_trace_with_no_ending_was_cut() {
    for (info, is_cut) in [
        (r#"{"source":"trace"}"#, true),
        (r#"{"source":"trace","ended":"exit status: 0"}"#, false),
        (r#"{"source":"watch"}"#, false),
    ] {
        let payload = [&[2, info.len() as u8], info.as_bytes()].concat();
        let length = (payload.len() as u32).to_le_bytes();
        let checksum = crc32fast::hash(&payload).to_le_bytes();
        let bytes = [&MAGIC[..], &[1, 0], &length, &checksum, &payload].concat();
        let track = &read(&bytes[..]).unwrap().tracks[0];
        assert_eq!([track.info.is_cut_off, has_note(track, "cut short")], [is_cut; 2]);
    }
}

#[test]
fn a_version_1_file_opens_when_cut_or_damaged() {
    let mut bytes = fixture("versions/1/all.rec");
    let whole = &read(&bytes[..]).unwrap().tracks[0];
    *bytes.last_mut().unwrap() ^= 1;
    for length in (400..bytes.len()).step_by(61).chain([bytes.len()]) {
        let track = &read(&bytes[..length]).unwrap().tracks[0];
        assert!(events_of(whole).starts_with(&events_of(track)));
    }
    assert!(has_note(&read(&bytes[..]).unwrap().tracks[0], "damaged at byte"));
}

/// Rewrites each record of the tables and events. `change` gives what takes its place.
fn rewritten(bytes: &[u8], mut change: impl FnMut(u8, Vec<u8>) -> Vec<(u8, Vec<u8>)>) -> Vec<u8> {
    let mut frames = split(bytes);
    for frame in frames.iter_mut().filter(|frame| frame.kind <= FrameKind::Events as u8) {
        let old = std::mem::take(&mut frame.payload);
        let mut rest = &old[..];
        while let Some((tag, body)) = records::take(&mut rest) {
            for record in change(tag, body.into()) {
                postcard::to_io(&record, &mut frame.payload).unwrap();
            }
        }
    }
    join(&frames)
}

/// It has what `bytes` has, and one more note on each track.
fn assert_same_but_for_note(newer: &[u8], bytes: &[u8], words: &str) {
    let mut history = read(newer).unwrap();
    for track in &mut history.tracks {
        let note = track.info.notes.pop().unwrap();
        assert!(note.contains(words), "{note}");
    }
    assert!(history.records().eq(read(bytes).unwrap().records()));
}

#[test]
fn unknown_records_and_frames_are_skipped_and_counted() {
    let bytes = recorded(&fields::version_2());
    let mut added = 0;
    let mut frames = split(&rewritten(&bytes, |tag, body| {
        added += 1;
        vec![(tag, body), (200, vec![0xff; 300])]
    }));
    frames.insert(1, RawFrame { kind: 99, offset: 0, payload: b"later".into() });
    assert_same_but_for_note(&join(&frames), &bytes, &format!("skipped {} records", added + 1));
}

#[test]
fn fields_appended_to_any_record_are_skipped_and_counted() {
    let bytes = recorded(&fields::version_2());
    let mut extended = 0;
    let newer = rewritten(&bytes, |tag, body| {
        extended += 1;
        // Too long for a number, so that it cannot pass for an optional field that we know.
        vec![(tag, [&body[..], &[0xff; 12]].concat())]
    });
    assert_same_but_for_note(&newer, &bytes, &format!("parts of {extended} more"));
}

#[test]
fn an_unknown_code_does_not_end_the_reading() {
    /// After the time, the id and the parent.
    const KIND: usize = 3;
    let mut journal = Journal::new(0, TrackInfo::default());
    let object = journal.add(Object::new(ObjectKind::Range, Extent::new(Address::NULL, MIB)));
    journal.remove(&object);
    let bytes = recorded(&Vec::from_iter(journal.drain()));
    let newer = rewritten(&bytes, |tag, mut body| {
        if tag == Tag::Put as u8 {
            body[KIND] = 200;
        }
        vec![(tag, body)]
    });
    assert_same_but_for_note(&newer, &bytes, "parts of 1 more");
}

#[test]
fn after_damage_reading_resumes_at_the_next_checkpoint() {
    let records = three_tracks(1500);
    let whole = history_of(records.clone(), usize::MAX);
    let bytes = recorded_closely(&records);
    let frames = split(&bytes);
    let events = nth_of_kind(&frames, FrameKind::Events, 3).offset;
    let checkpoints = nth_of_kind(&frames, FrameKind::Checkpoints, 3).offset;
    // In a payload, in a header's length, and on into the checkpoint that would have served.
    for damage in [events + 50..events + 51, events + 1..events + 2, events..checkpoints + 40] {
        let mut bytes = bytes.clone();
        for byte in &mut bytes[damage] {
            *byte ^= 0x55;
        }
        let history = read(&bytes[..]).unwrap();
        for (track, whole) in history.tracks.iter().zip(&whole.tracks) {
            assert!(track.info.is_cut_off && has_note(track, &format!("damaged at byte {events}")));
            assert!(!has_note(track, "cut short"));
            assert_true_where_detailed(track, whole);
            assert_eq!(events_of(track).last(), events_of(whole).last());
            assert_eq!(track.counts().pools, whole.counts().pools);
            assert_eq!(track.gaps, 1);
            assert_eq!(track.resident_count() - 1 + track.lost, whole.resident_count());
        }
    }
}

#[test]
fn names_keep_their_numbers_when_earlier_ones_are_damaged() {
    let mut journal = Journal::new(0, TrackInfo::default());
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    for name in ["a", "b", "c"] {
        let frame = journal.frame(name, "train.py", 1);
        journal.origin("", vec![frame]);
        for record in journal.drain() {
            writer.write(&record).unwrap();
        }
        writer.flush().unwrap();
    }
    writer.finish().unwrap();
    let second = split(&bytes)[1].offset;
    bytes[second] ^= 1;
    let names = &read(&bytes[..]).unwrap().tracks[0].names;
    let innermost = |number| names.frames(crate::model::OriginId(number)).next();
    let functions =
        [1, 2, 3].map(|number| innermost(number).map(|frame| names.text(frame.function)));
    assert_eq!(functions, [Some("a"), None, Some("c")]);
}

#[test]
fn a_name_with_a_huge_number_takes_no_room() {
    let bytes = recorded(&random_records(0, 5, 5, Plot::default()));
    let hostile = rewritten(&bytes, |tag, body| match Tag::from_repr(tag) {
        Some(Tag::Symbol) => vec![(tag, postcard::to_stdvec(&(u32::MAX, "far")).unwrap())],
        _ => vec![(tag, body)],
    });
    let track = &read(&hostile[..]).unwrap().tracks[0];
    assert!(track.names.symbols().is_empty() && has_note(track, "damaged"));
}

#[test]
fn a_second_file_behind_the_first_is_not_mixed_in() {
    let first = recorded_closely(&random_records(0, 5, 300, Plot::default()));
    let second = recorded_closely(&random_records(0, 6, 900, Plot::default()));
    let alone = &read(&first[..]).unwrap().tracks[0];
    for length in [first.len(), first.len() / 2] {
        let track = &read(&[&first[..length], &second].concat()[..]).unwrap().tracks[0];
        assert!(track.info.is_cut_off && events_of(alone).starts_with(&events_of(track)));
    }
}
