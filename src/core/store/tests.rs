use super::*;
use crate::model::{
    Address, Annotation, Bytes, Change, Extent, GIB, Kind, MIB, Object, Outline, Pool, Reading,
    Role, Span, Time, Totals, TrackInfo,
};
use crate::testing::{Plot, fixture, history_of, random_records};

fn block(size: Bytes) -> Object {
    Object::backed(Kind::Block, Extent::new(Address::NULL, size))
}

fn random_track(seed: u64, ticks: usize, plot: Plot, most_events: usize) -> Track {
    history_of(random_records(0, seed, ticks, plot), most_events).tracks.remove(0)
}

/// The objects in order of id, and the pools.
fn state(track: &Track, position: usize) -> (Vec<Object>, Vec<Pool>) {
    let ledger = track.seek(position);
    let moment = track.moment(&ledger);
    let mut objects: Vec<_> = moment.objects().map(|alive| *alive.object).collect();
    objects.sort_by_key(|object| object.id);
    (objects, moment.pools().cloned().collect())
}

/// At both ends of each stretch, `part` has the state that `whole` had at that time.
pub fn assert_true_where_whole(part: &Track, whole: &Track) {
    for position in part.stretches().flat_map(|stretch| [stretch.start, stretch.end]) {
        let same = if position == 0 { 0 } else { whole.position_at(part.time_at(position)) };
        assert!(part.is_whole(position));
        assert_eq!(state(part, position), state(whole, same));
        assert_eq!(part.totals_at(position), whole.totals_at(same));
    }
}

/// Each event that `part` has in detail bears the number that it has in `whole`, and leads back to it.
pub fn assert_numbered_alike(part: &Track, whole: &Track) {
    assert_eq!(part.number_at(part.len()), whole.len() as u64);
    for index in part.stretches().flatten() {
        let number = part.number_at(index + 1);
        assert_eq!(part.events()[index], whole.events()[number as usize - 1]);
        assert_eq!(part.position_of(number), index + 1);
    }
}

#[test]
fn seeking_spans_and_peaks_agree_with_a_plain_fold() {
    let track = random_track(1, 30_000, Plot::default(), usize::MAX);
    let mut sizes = std::collections::HashMap::new();
    let mut used: Vec<Bytes> = Vec::new();
    for event in track.events() {
        if let Change::Put(object) = event.change {
            sizes.insert(object.id, object.size);
        } else if let Change::Remove(id) = event.change {
            sizes.remove(&id);
        }
        used.push(sizes.values().copied().sum());
    }
    let mut random = fastrand::Rng::with_seed(2);
    for longest in [3, 200, used.len()].repeat(70) {
        let start = random.usize(..used.len());
        let end = random.usize(start + 1..=used.len().min(start + longest));
        let (objects, _) = state(&track, end);
        assert_eq!(objects.iter().map(|object| object.size).sum::<Bytes>(), used[end - 1]);
        assert_eq!(track.totals_at(end).used, used[end - 1]);
        let span = track.span(start..end).unwrap();
        assert_eq!(Some(&span.high.used), used[start..end].iter().max());
        assert_eq!(Some(&span.low.used), used[start..end].iter().min());
        let first_highest = (start..end).find(|&index| used[index] == span.high.used).unwrap();
        assert_eq!(track.peak_within(start..end), first_highest + 1);
    }
    assert_eq!(Some(&track.totals_at(track.peak_position()).used), used.iter().max());
    assert_eq!(track.peak_within(5..5), 5);
}

#[test]
fn thinning_keeps_the_start_the_peak_and_the_first_failure_in_detail() {
    const MOST: usize = 2000;
    let before = thinning::Detail::within(MOST).before;
    // Apart in either order, overlapping, at the start, across a cut, and among the newest.
    let plots = [(5000, 9000), (9000, 5000), (5000, 5100), (0, 3), (1010, 2990), (19_990, 19_100)];
    for (spike, failure) in plots {
        let plot = Plot { spike: Some(spike), failure: Some(failure) };
        let whole = random_track(3, 20_000, plot, usize::MAX);
        let thinned = random_track(3, 20_000, plot, MOST);
        assert_true_where_whole(&thinned, &whole);
        assert_numbered_alike(&thinned, &whole);
        assert_eq!(thinned.events()[..before], whole.events()[..before]);
        let failed_at = |track: &Track| track.first_failure().unwrap().0;
        for landmark in [Track::peak_position, failed_at] {
            let [position, truly] = [&thinned, &whole].map(landmark);
            assert!(thinned.is_whole(position));
            assert_eq!(state(&thinned, position), state(&whole, truly));
            let lead = before.min(truly);
            assert_eq!(
                thinned.events()[position - lead..=position],
                whole.events()[truly - lead..=truly]
            );
        }
        let detail: usize = thinned.stretches().map(|stretch| stretch.len()).sum();
        assert!(thinned.len() < 2 * MOST);
        assert_eq!(thinned.thinned as usize + detail, whole.len());
        assert_eq!(thinned.counts(), whole.counts());
        assert_eq!(thinned.span(0..thinned.len()), whole.span(0..whole.len()));
        assert_eq!(thinned.failures(0..usize::MAX).count(), whole.failures(0..usize::MAX).count());

        let history = history_of(random_records(0, 3, 20_000, plot), MOST);
        let copy = history_of(history.records(), usize::MAX).tracks.remove(0);
        assert_eq!((copy.counts(), copy.thinned), (whole.counts(), thinned.thinned));
    }
}

#[test]
fn a_day_of_samples_stays_bounded_and_keeps_its_spike() {
    let mut history = History::default();
    let mut journal = Journal::new(0, TrackInfo::default());
    for tick in 0..864_000 {
        let used = if tick == 300_000 { GIB } else { MIB };
        journal.sample(
            Time(tick * 100_000_000),
            Reading { device_used: Some(used), ..Reading::default() },
        );
        history.extend(journal.drain());
    }
    let samples = history.tracks[0].samples();
    let spike = samples.iter().find(|sample| sample.reading.device_used == Some(GIB)).unwrap();
    assert!(samples.len() <= 2048);
    assert!((Time(30_000_000_000_000) - spike.time).as_secs() < 900);
}

#[test]
fn annotations_are_kept_for_as_long_as_their_objects() {
    let mut journal = Journal::new(0, TrackInfo::default());
    let annotation = Annotation { role: Some(Role::Gradient), ..Annotation::default() };
    let mut blocks = Vec::new();
    for number in 0..100 {
        let block = journal.add(block(MIB));
        journal.annotate(&block, annotation.clone());
        if number > 0 {
            journal.remove(&block);
        }
        blocks.push(block.id);
    }
    let mut history = History::bounded(40);
    history.extend(journal.drain());
    let mut copy = History::default();
    copy.extend(history.records());
    let known = [0, 50, 99].map(|number| copy.tracks[0].annotation(blocks[number]));
    assert_eq!(known, [Some(&annotation), None, Some(&annotation)]);
}

#[test]
fn positions_are_whole_between_breaks_and_baselines_remove_first() {
    let plot = Plot { spike: Some(3000), failure: Some(6000) };
    let track = random_track(3, 12_000, plot, 2000);
    let stretches: Vec<_> = track.stretches().collect();
    assert_eq!(stretches.len(), 4);
    assert_eq!(track.first_position(), stretches[3].start);
    for position in 0..=track.len() {
        let next = stretches.iter().find(|stretch| position <= stretch.end).unwrap();
        assert_eq!(track.settle(position), position.max(next.start));
        assert_eq!(track.is_whole(position), position >= next.start);
    }
    let mut restated = Vec::new();
    for (index, event) in track.events().iter().enumerate() {
        if let Change::Baseline(count) = event.change {
            let members = &track.events()[index + 1..][..count as usize];
            assert!(members.is_sorted_by_key(|member| {
                matches!(member.change, Change::Put(_) | Change::Pool(_))
            }));
            restated.extend(index..=index + count as usize);
        }
    }
    assert!((0..track.len()).filter(|&index| track.is_restated(index)).eq(restated));
}

#[test]
fn a_peak_is_not_whole_where_only_an_outline_has_it() {
    for (later, is_whole) in [(MIB, false), (GIB, true)] {
        let mut journal = Journal::new(0, TrackInfo::default());
        let outline = Span::flat(Totals { used: GIB, ..Totals::default() });
        journal.event(Change::Outline(Outline { span: outline, events: 0 }.into()));
        journal.event(Change::Baseline(0));
        for _ in 0..100 {
            let block = journal.add(block(later));
            journal.remove(&block);
        }
        let records: Vec<_> = journal.drain().collect();
        for most_events in [usize::MAX, 40] {
            let track = &history_of(records.clone(), most_events).tracks[0];
            assert_eq!(track.is_whole(track.peak_position()), is_whole);
        }
    }
}

#[test]
fn reading_the_links_finds_what_folding_the_events_does() {
    for name in ["traces/llama-15b.rec.gz", "traces/flax-leak.rec.gz", "versions/2/stretches.rec"] {
        let bytes = fixture(name);
        let history = match name.ends_with(".gz") {
            true => recording::read(flate2::read::GzDecoder::new(&bytes[..])),
            false => recording::read(&bytes[..]),
        };
        for track in &history.unwrap().tracks {
            for position in (0..track.len()).step_by(track.len() / 40 + 1).chain([track.len()]) {
                let ledger = track.seek(position);
                let sorted = |all: &mut dyn Iterator<Item = Alive>| {
                    let mut all: Vec<_> = all.map(|alive| (alive.born, *alive.object)).collect();
                    all.sort_by_key(|(born, _)| *born);
                    all
                };
                assert_eq!(
                    sorted(&mut track.alive_at(position)),
                    sorted(&mut track.moment(&ledger).objects())
                );
            }
        }
    }
}

#[test]
fn long_tracks_divide_a_shared_bound_among_them() {
    let mut history = History::shared(4000, 500);
    let mut tracks =
        [0, 1, 2, 3].map(|track| random_records(track, 1, 20_000, Plot::default()).into_iter());
    while tracks[0].len() > 0 {
        history.extend(tracks.iter_mut().filter_map(Iterator::next));
    }
    for track in &history.tracks {
        assert!((500..=1000).contains(&(track.len() - track.thinned_up_to)));
    }
}
