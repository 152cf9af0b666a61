use super::*;
use crate::model::{
    Address, Annotation, Bytes, Change, Event, EventId, Extent, GIB, MIB, Object, ObjectKind,
    PageSummary, Pool, Reading, Role, Time, Totals, TotalsRange, TrackInfo,
};
use crate::testing::{Plot, fixture, history_of, random_records};

fn block(size: Bytes) -> Object {
    Object::backed(ObjectKind::Block, Extent::new(Address::NULL, size))
}

fn random_track(seed: u64, ticks: usize, plot: Plot, max_events: usize) -> Track {
    history_of(random_records(0, seed, ticks, plot), max_events).tracks.remove(0)
}

/// The objects in order of id, and the pools.
fn state(track: &Track, position: EventId) -> (Vec<Object>, Vec<Pool>) {
    let live_set = track.seek(position);
    let moment = track.moment(&live_set);
    let mut objects: Vec<_> = moment.objects().map(|alive| *alive.object).collect();
    objects.sort_by_key(|object| object.id);
    (objects, moment.pools().cloned().collect())
}

/// The events that it has in memory.
pub fn events_of(track: &Track) -> Vec<&Event> {
    track.events(track.all()).map(|(_, event)| event).collect()
}

/// At both ends of each detailed range, `part` has the state that `whole` had at that time.
pub fn assert_true_where_detailed(part: &Track, whole: &Track) {
    for position in part.detailed_ranges().flat_map(|range| [range.start, range.end]) {
        let time = part.time_at(position);
        let same = if position == EventId::FIRST { position } else { whole.position_at(time) };
        assert!(part.has_detail(position));
        assert_eq!(state(part, position), state(whole, same));
        assert_eq!(part.totals_at(position), whole.totals_at(same));
    }
}

/// An id names the same event, and the same state, in `part` as in `whole`.
pub fn assert_same_ids(part: &Track, whole: &Track) {
    assert_eq!(part.end(), whole.end());
    for range in part.detailed_ranges() {
        assert!(part.events(range.clone()).eq(whole.events(range.clone())));
        assert_eq!(state(part, range.start), state(whole, range.start));
    }
    // A fold over what it gives out, restated events included, ends in the true state.
    let mut totals = Totals::default();
    for (id, event) in part.events(part.all()) {
        assert!(!matches!(event.change, Change::PageSummary(_) | Change::Baseline(_)));
        assert_eq!(part.event(id), Some(event));
        let (old, new) = part.versions(id);
        totals.replace(old, new);
    }
    assert_eq!(totals, whole.latest().totals());
    assert!(part.ids(part.all()).is_sorted_by(|a, b| a < b));
    for alive in part.latest().objects() {
        let truly = whole.latest().object(alive.object.id).unwrap().born;
        assert_eq!(part.object_at(alive.born).unwrap().id, alive.object.id);
        assert!(alive.born == truly || part.is_restated(alive.born));
    }
}

#[test]
fn low_points_agree_with_spans_while_a_track_grows_and_evicts() {
    let choose = |totals: &Totals| [totals.used, totals.committed];
    let mut random = fastrand::Rng::with_seed(1);
    let mut history = History::bounded(2_000);
    let (mut lows, mut revision) = (LowPoints::default(), Revision::default());
    for record in random_records(0, 1, 6_000, Plot::default()) {
        history.apply(record);
        let track = &history.tracks[0];
        if std::mem::replace(&mut revision, track.revision()) != revision {
            lows = LowPoints::default();
        }
        lows.catch_up(track, choose);
        let start = random.u64(..=track.end().0);
        let ids = EventId(start)..EventId(random.u64(start..=track.end().0));
        assert_eq!(lows.over(track, ids.clone()), track.span(ids).map(|span| choose(&span.low)));
    }
    assert!(history.tracks[0].evicted() > 0);
}

#[test]
fn seeking_spans_and_peaks_agree_with_a_plain_fold() {
    let track = random_track(1, 30_000, Plot::default(), usize::MAX);
    let mut sizes = std::collections::HashMap::new();
    let mut used: Vec<Bytes> = Vec::new();
    for event in events_of(&track) {
        if let Change::Put(object) = event.change {
            sizes.insert(object.id, object.size);
        } else if let Change::Remove(id, _) = event.change {
            sizes.remove(&id);
        }
        used.push(sizes.values().copied().sum());
    }
    let mut random = fastrand::Rng::with_seed(2);
    for longest in [3, 200, used.len()].repeat(70) {
        let start = random.usize(..used.len());
        let end = random.usize(start + 1..=used.len().min(start + longest));
        let ids = EventId(start as u64)..EventId(end as u64);
        let (objects, _) = state(&track, ids.end);
        assert_eq!(objects.iter().map(|object| object.size).sum::<Bytes>(), used[end - 1]);
        assert_eq!(track.totals_at(ids.end).used, used[end - 1]);
        let span = track.span(ids.clone()).unwrap();
        assert_eq!(Some(&span.high.used), used[start..end].iter().max());
        assert_eq!(Some(&span.low.used), used[start..end].iter().min());
        let first_highest = (start..end).find(|&index| used[index] == span.high.used).unwrap();
        assert_eq!(track.peak_within(ids), EventId(first_highest as u64 + 1));
    }
    assert_eq!(Some(&track.totals_at(track.peak_position()).used), used.iter().max());
    assert_eq!(track.peak_within(EventId(5)..EventId(5)), EventId(5));
}

#[test]
fn eviction_keeps_the_start_the_peak_and_the_first_failure_in_detail() {
    const MOST: usize = 2000;
    let before = MOST as u64 / 8;
    // Apart in either order, overlapping, at the start, across a cut, and among the newest.
    let plots = [(5000, 9000), (9000, 5000), (5000, 5100), (0, 3), (1010, 2990), (19_990, 19_100)];
    for (spike, failure) in plots {
        let plot = Plot { spike: Some(spike), failure: Some(failure) };
        let whole = random_track(3, 20_000, plot, usize::MAX);
        let bounded = random_track(3, 20_000, plot, MOST);
        assert_true_where_detailed(&bounded, &whole);
        assert_same_ids(&bounded, &whole);
        let failed_at = whole.first_failure().unwrap().0;
        for position in [EventId(before), whole.peak_position(), failed_at] {
            assert!(bounded.has_detail(position));
            assert_eq!(state(&bounded, position), state(&whole, position));
            let lead = position - before..position.max(EventId(before - 1)) + 1;
            let lead = if position == EventId(before) { EventId::FIRST..position } else { lead };
            assert!(bounded.events(lead.clone()).eq(whole.events(lead)));
        }
        assert_eq!(bounded.peak_position(), whole.peak_position());
        assert!(bounded.slots.len() < 2 * MOST);
        assert_eq!(bounded.evicted() + bounded.resident_count(), whole.resident_count());
        assert_eq!(bounded.counts(), whole.counts());
        assert_eq!(bounded.span(bounded.all()), whole.span(whole.all()));
        assert!(bounded.failures(bounded.all()).eq(whole.failures(whole.all())));
        for (id, _) in whole.failures(whole.all()) {
            assert_eq!(bounded.time_of(id), whole.time_of(id));
        }

        let history = history_of(random_records(0, 3, 20_000, plot), MOST);
        let copy = history_of(history.records(), usize::MAX).tracks.remove(0);
        assert_eq!((copy.counts(), copy.evicted()), (whole.counts(), bounded.evicted()));
        assert_same_ids(&copy, &whole);
    }
}

#[test]
fn eviction_spares_what_is_viewed_and_changes_the_revision() {
    const VIEWED: EventId = EventId(4500);
    let whole = random_track(3, 20_000, Plot::default(), usize::MAX);
    for viewed in [vec![], vec![VIEWED]] {
        let mut history = History::bounded(2000);
        for record in random_records(0, 3, 20_000, Plot::default()) {
            let seen =
                |history: &History| history.tracks.first().map(|it| (it.revision(), it.evicted()));
            let before = seen(&history).unwrap_or_default();
            history.apply(record);
            history.tracks[0].viewed.clone_from(&viewed);
            let after = seen(&history).unwrap();
            assert_eq!(before.0 == after.0, before.1 == after.1);
        }
        assert_eq!(history.tracks[0].has_detail(VIEWED), !viewed.is_empty());
        assert_same_ids(&history.tracks[0], &whole);
    }
}

#[test]
fn a_page_that_claims_any_number_of_events_costs_nothing_to_pass_over() {
    for events in [0, 1, 100_000_000, u64::MAX] {
        let mut journal = Journal::new(0, TrackInfo::default());
        journal.add(block(MIB));
        journal.event(Change::PageSummary(
            PageSummary { span: TotalsRange::default(), events }.into(),
        ));
        journal.event(Change::Baseline(3));
        for _ in 0..4 {
            journal.add(block(MIB));
        }
        let track = &history_of(Vec::from_iter(journal.drain()), usize::MAX).tracks[0];
        let mut sizes = EventMap::default();
        for id in track.ids(track.all()) {
            sizes.push(id, track.object_at(id).unwrap().size);
        }
        assert_eq!(track.latest().objects().map(|it| sizes[it.born]).sum::<Bytes>(), MIB * 5);
        assert_eq!(sizes.get(EventId(1)).is_some(), events <= 3);
        assert_eq!(track.ids(track.all()).filter(|&id| track.is_restated(id)).count(), 3);
        assert!(track.evicted_span(EventId(2)).is_some());
        assert_eq!(track.detail_from(EventId(2)), track.end() - 1);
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
fn positions_have_detail_between_unknown_ranges_and_baselines_remove_first() {
    let plot = Plot { spike: Some(3000), failure: Some(6000) };
    let track = random_track(3, 12_000, plot, 2000);
    let ranges: Vec<_> = track.detailed_ranges().collect();
    assert_eq!(ranges.len(), 4);
    assert_eq!(track.newest_detail(), ranges[3]);
    for position in (0..=track.end().0).map(EventId) {
        let next = ranges.iter().find(|range| position <= range.end).unwrap();
        let last = ranges.iter().rfind(|range| range.start <= position).unwrap();
        assert_eq!(track.detail_from(position), position.max(next.start));
        assert_eq!(track.detail_until(position), position.min(last.end));
        assert_eq!(track.has_detail(position), position >= next.start);
        assert_eq!(track.evicted_span(position).is_none(), position >= next.start);
    }
    let mut restated = Vec::new();
    for (index, event) in track.slots.iter().enumerate() {
        if let Change::Baseline(count) = event.change {
            let members = &track.slots[index + 1..][..count as usize];
            assert!(members.is_sorted_by_key(|member| {
                matches!(member.change, Change::Put(_) | Change::Pool(_))
            }));
            restated.extend(members);
        }
    }
    let events = track.events(track.all()).filter(|&(id, _)| track.is_restated(id));
    assert!(events.map(|(_, event)| event).eq(restated));
}

#[test]
fn a_peak_has_no_detail_where_only_an_evicted_page_has_it() {
    for (later, has_detail) in [(MIB, false), (GIB, true)] {
        let mut journal = Journal::new(0, TrackInfo::default());
        let span = TotalsRange::flat(Totals { used: GIB, ..Totals::default() });
        journal.event(Change::PageSummary(PageSummary { span, events: 0 }.into()));
        journal.event(Change::Baseline(0));
        for _ in 0..100 {
            let block = journal.add(block(later));
            journal.remove(&block);
        }
        let records: Vec<_> = journal.drain().collect();
        for max_events in [usize::MAX, 40] {
            let track = &history_of(records.clone(), max_events).tracks[0];
            assert_eq!(track.has_detail(track.peak_position()), has_detail);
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
            let end = track.end().0;
            for position in (0..end).step_by(end as usize / 40 + 1).chain([end]).map(EventId) {
                let live_set = track.seek(position);
                let sorted = |all: &mut dyn Iterator<Item = LiveObject>| {
                    let mut all: Vec<_> = all.map(|alive| (alive.born, *alive.object)).collect();
                    all.sort_by_key(|(born, _)| *born);
                    all
                };
                assert_eq!(
                    sorted(&mut track.alive_at(position)),
                    sorted(&mut track.moment(&live_set).objects())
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
        assert!((500..=1000).contains(&(track.slots.len() - track.slots_before_newest)));
    }
}
