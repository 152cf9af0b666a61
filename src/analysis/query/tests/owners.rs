//! Who holds the used memory: holders, bands, slices and the tree.

use gpumem_core::model::{Bytes, EventId, ObjectKind, UsageCategory, UsagePart};
use gpumem_core::store::LiveObject;
use gpumem_sandbox::testing::played;

use super::scripted;
use crate::query::tree::{self, TreeMoment, TreeOptions};
use crate::query::{Grouping, OtherProcess, OwnerBand, OwnerBands, TrackAnalysis, holders, slices};

#[test]
fn an_owner_adds_up_its_blocks_and_is_represented_by_the_largest() {
    let track = scripted();
    let is_small = |it: LiveObject| {
        (it.object.kind == ObjectKind::Block).then(|| it.object.size < Bytes::mib(9))
    };
    let found = holders(track.latest(), Grouping::Site, is_small).into_iter();
    let found = found.map(|it| (it.size, it.count, track.names.text(it.largest.object.name)));
    assert_eq!(found.collect::<Vec<_>>(), [(Bytes::mib(64), 1, "d"), (Bytes::mib(10), 2, "c")]);
}

#[test]
fn bands_add_up_to_what_is_used_at_every_position() {
    let session = played("h100", "repeat 200; alloc a$i 2MiB; end; alloc big 1GiB; free big");
    let track = session.track();
    let bands = OwnerBands::of(track, &TrackAnalysis::of(track), Grouping::Name);
    for position in (0..=track.end().0).map(EventId) {
        let sum: Bytes = bands.at(track, position).into_iter().sum();
        assert_eq!(sum, track.totals_at(position).used, "at {position:?}");
    }
    // The largest owner has a band, though it came last and is gone.
    let big = OwnerBand::all().find(|&band| bands.label(band) == "big").unwrap();
    assert_eq!(bands.peak(big), Bytes::mib(1024));
    assert_eq!(bands.at(track, track.end())[big.index()], Bytes::ZERO);
}

#[test]
fn slices_name_the_owners_and_the_other_processes_that_fit() {
    let track = scripted();
    let bands = OwnerBands::of(&track, &TrackAnalysis::of(&track), Grouping::Name);
    let parts = [
        UsagePart::new(UsageCategory::Used, "used", Bytes::mib(80)),
        UsagePart::new(UsageCategory::Others, "others", Bytes::mib(30)),
    ];
    let neighbours = [("huge", 31), ("small", 20)]
        .map(|(label, size)| OtherProcess { label: label.into(), size: Bytes::mib(size) });
    let found = slices(&parts, Some((&bands, bands.at(&track, track.end()))), &neighbours);
    let found: Vec<_> = found.iter().map(|slice| (slice.label.as_str(), slice.size)).collect();
    let wanted =
        [("a", 2), ("c", 8), ("d", 64), ("not seen as blocks", 6), ("small", 20), ("others", 10)];
    assert_eq!(found, wanted.map(|(label, size)| (label, Bytes::mib(size))));
}

#[test]
fn a_tree_lists_what_is_alive_and_with_a_mark_what_has_changed() {
    let track = scripted();
    let analysis = TrackAnalysis::of(&track);
    let peak = track.seek(track.peak_position());
    let side = |moment| TreeMoment { track: 0, moment, analysis: &analysis, other_processes: &[] };
    let rows = |mark| {
        let rows = tree::rows(side(track.latest()), mark, &TreeOptions::default()).into_iter();
        rows.map(|row| (row.label, row.before, row.now)).collect::<Vec<_>>()
    };
    let row = |label: &str, before, now| (label.to_owned(), Bytes::mib(before), Bytes::mib(now));
    assert_eq!(rows(None), [row("d", 0, 64), row("c", 0, 8), row("a", 0, 2)]);
    assert_eq!(rows(Some(side(track.moment(&peak)))), [row("b", 4, 0)]);
}
