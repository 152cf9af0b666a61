//! Finds where device blocks were at each of a series of moments, for the chart of addresses over
//! time.

use std::collections::BTreeSet;
use std::ops::Range;

use gpumem_core::model::{Address, Bytes, EventId, Extent, Object, ObjectKind, coalesce};
use gpumem_core::store::{LiveObject, Moment};
use itertools::Itertools;

use super::address_layout::{committed_extents, footprint};

/// About how many objects can be read and drawn in a few milliseconds. Beyond that, adjacent
/// columns share a moment.
const MOST_OBJECTS: usize = 120_000;
/// Over more events than this, columns have few blocks in common, and each block costs a CPU cache
/// miss. The chart is then only a sample anyway, and gets a sixth of the object budget.
const MOST_EVENTS_IN_CACHE: u64 = 50_000;

/// The device blocks and committed address ranges at one moment of the chart of addresses over
/// time.
#[derive(Default)]
pub struct PlacementSnapshot<'a> {
    /// The chart columns that show this moment.
    pub columns: Range<usize>,
    /// The committed address ranges, in address order.
    pub backing: Vec<Extent>,
    /// The committed ranges whose individual blocks are not traced.
    pub unseen: Vec<Extent>,
    pub blocks: Vec<LiveObject<'a>>,
}

impl PlacementSnapshot<'_> {
    /// Returns the committed range that contains `address`.
    pub fn committed_extent_at(&self, address: Address) -> Option<Extent> {
        let before = self.backing.partition_point(|run| run.start <= address);
        self.backing[..before].last().copied().filter(|run| run.contains(address))
    }
}

/// The data for the chart of addresses over time: where blocks were at each column's moment. Its
/// address axis leaves out addresses that were never committed.
pub struct PlacementOverTime<'a> {
    pub snapshots: Vec<PlacementSnapshot<'a>>,
    /// The address ranges that were committed at any of the moments, each with its offset on the
    /// axis.
    extents: Vec<(Extent, Bytes)>,
    /// Where segments start, in order.
    starts: Vec<Address>,
    /// The length of the address axis: the total size of `extents`.
    pub size: Bytes,
    /// How many columns share each moment.
    pub stride: usize,
}

fn snapshot_at(moment: Moment<'_>, at: EventId, columns: Range<usize>) -> PlacementSnapshot<'_> {
    let track = moment.track;
    let mut snapshot = PlacementSnapshot { columns, ..PlacementSnapshot::default() };
    if !track.has_detail(at) {
        return snapshot;
    }
    let polled: Vec<_> = moment.pools().filter(|it| it.is_polled()).map(|it| it.name).collect();
    let mut pools = Vec::new();
    for alive in track.alive_at(at).filter(|alive| alive.object.has_address()) {
        let object = alive.object;
        match object.kind {
            ObjectKind::Block => snapshot.blocks.push(alive),
            ObjectKind::ReservedRange if !object.committed.is_zero() => pools.push(object),
            _ => {}
        }
        let is_backed = matches!(object.kind, ObjectKind::Block | ObjectKind::Segment);
        if is_backed && !object.committed.is_zero() {
            snapshot.backing.push(footprint(object));
            if object.kind == ObjectKind::Segment && polled.contains(&object.pool) {
                snapshot.unseen.push(footprint(object));
            }
        }
    }
    for range in pools {
        let blocks = snapshot.blocks.iter().map(|block| block.object);
        let inside = blocks.filter(|block| block.parent == Some(range.id));
        let chunk = moment.pools().find(|pool| pool.name == range.pool).and_then(|it| it.chunk);
        snapshot.backing.extend(committed_extents(range, inside, chunk.or(Some(Bytes(1)))));
    }
    snapshot.backing.sort_unstable();
    snapshot
}

impl<'a> PlacementOverTime<'a> {
    /// Builds the chart from one moment per column. `moment` can be any moment of the track.
    pub fn of(moment: Moment<'a>, positions: &[EventId]) -> Self {
        let distinct = positions.chunk_by(|a, b| a == b).count();
        let fullest = moment.track.most_alive();
        let events = positions.last().zip(positions.first()).map_or(0, |(a, b)| *a - *b);
        let budget = if events > MOST_EVENTS_IN_CACHE { MOST_OBJECTS / 6 } else { MOST_OBJECTS };
        let stride = (fullest * distinct).div_ceil(budget).max(1);
        let shared: Vec<EventId> =
            (0..positions.len()).map(|column| positions[column - column % stride]).collect();
        let mut snapshots = Vec::new();
        let mut column = 0;
        for alike in shared.chunk_by(|a, b| a == b) {
            snapshots.push(snapshot_at(moment, alike[0], column..column + alike.len()));
            column += alike.len();
        }

        let backing: BTreeSet<_> = snapshots.iter().flat_map(|it| &it.backing).copied().collect();
        let starts = backing.iter().map(|extent| extent.start).dedup().collect();
        // A compiler's memory plan has blocks but no segments around them.
        let bare = snapshots.iter().filter(|snapshot| snapshot.backing.is_empty());
        let bare = bare.flat_map(|snapshot| &snapshot.blocks).map(|block| block.object.extent());
        let mut size = Bytes::ZERO;
        let mut runs = Vec::new();
        for run in coalesce(backing.into_iter().chain(bare)) {
            runs.push((run, size));
            size += run.size;
        }
        Self { snapshots, extents: runs, starts, size, stride }
    }

    pub fn shows(&self, object: &Object) -> bool {
        object.kind == ObjectKind::Block && object.has_address()
    }

    /// Returns where an extent lies on the axis, which leaves out addresses that were never
    /// committed.
    pub fn heights(&self, extent: Extent) -> Range<Bytes> {
        let before = self.extents.partition_point(|(run, _)| run.start <= extent.start);
        let Some(&(run, height)) = self.extents[..before].last() else { return Default::default() };
        let inside = run.intersection(extent);
        let start = height + (inside.start - run.start);
        start..start + inside.size
    }

    pub fn address_at(&self, height: Bytes) -> Option<Address> {
        let before = self.extents.partition_point(|&(_, start)| start <= height);
        self.extents[..before].last().map(|&(run, start)| run.start + (height - start))
    }

    /// Returns a segment's number, counted from the lowest address, so that adjacent segments can
    /// be told apart.
    pub fn segment_number(&self, backing: Extent) -> usize {
        self.starts.partition_point(|&start| start < backing.start)
    }
}
