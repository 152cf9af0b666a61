//! Growth by the low points of even slices, which a cache's growth and passing peaks leave alone.
//! It serves where there are no stacks to tell iterations by: in scripts, totals and samples.

use std::ops::Range;
use std::time::Duration;

use gpumem_core::model::{Bytes, FastMap, Finding, FindingKind, Kind, PoolKind, Symbol, text};
use gpumem_core::store::{Alive, Moment};
use itertools::Itertools;

use super::{LONGEST_SCAN, Memory, SMALLEST_RISE, allocates};
use crate::query::{Grouping, Holder, Site, holders};

/// A period is cut into this many slices, each with its own low point: its floor.
pub const SLICES: usize = 10;
/// Fewer allocations than this show no trend.
pub const FEWEST_ALLOCATIONS: usize = 8;
/// A rise that is over sooner than this may be start-up alone.
const SHORTEST_POLLING: Duration = Duration::from_secs(3);

/// A leak climbs from slice to slice at least this often. A cache grows in a jump or two.
const FEWEST_CLIMBS: usize = 4;
/// A climb gains more than one part in this many of the rise. Less is noise.
const CLIMB_PARTS: u64 = 50;
/// A leak still goes on: its last two slices gain one part in this many of the rise, and its
/// second half one in that many. An even rise would give a quarter and a half.
const LAST_SLICES_PARTS: u64 = 20;
const SECOND_HALF_PARTS: u64 = 4;
/// Blocks explain a rise if they hold one part in this many of it.
const BLAME_PARTS: u64 = 4;
/// A site's blocks pile up from this many on. Two may be one iteration's and the next one's.
const FEWEST_IN_A_PILE: usize = 3;

pub fn slice(whole: &Range<usize>, number: usize) -> Range<usize> {
    let edge = |number| whole.start + whole.len() * number / SLICES;
    edge(number)..edge(number + 1)
}

/// The rise, if the floors climb in many steps and still do at the end. The first slice is warm-up.
pub fn steady_rise(floors: &[Bytes], least: Bytes) -> Option<Bytes> {
    if floors.len() != SLICES {
        return None;
    }
    let floors = &floors[1..];
    let last = floors.len() - 1;
    let gain_since = |slice: usize| floors[last].beyond(floors[slice]);
    let rise = gain_since(0);
    let climbs = floors.windows(2).filter(|pair| pair[1].beyond(pair[0]) > rise / CLIMB_PARTS);
    let is_gradual = climbs.count() >= FEWEST_CLIMBS;
    // A floor may dip below the one before it, but not below the one before that.
    let never_sinks = floors.windows(3).all(|three| three[2] >= three[0]);
    let goes_on = gain_since(last - 2) >= rise / LAST_SLICES_PARTS
        && gain_since(last / 2) >= rise / SECOND_HALF_PARTS;
    (rise >= least && is_gradual && never_sinks && goes_on).then_some(rise)
}

/// Over the whole period or, for a leak that began late, over its second half.
pub fn windows(whole: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let second_half = whole.start + whole.len() / 2..whole.end;
    [whole, second_half].into_iter()
}

/// Where a window's second slice starts.
pub fn after_warm_up(window: &Range<usize>) -> usize {
    slice(window, 1).start
}

/// Whether most of a rise is the new `regions` of one pinned pool. Such a pool grows with each
/// larger copy, as a cache does.
pub fn is_from_staging<'a>(
    memory: &Memory,
    rise: Bytes,
    regions: impl Iterator<Item = Alive<'a>>,
) -> bool {
    if memory.kind == Kind::Block {
        return false;
    }
    let mut gains = FastMap::<Symbol, Bytes>::default();
    for Alive { object, .. } in regions {
        *gains.entry(object.pool).or_default() += object.committed;
    }
    gains.into_values().any(|gain| gain > rise.beyond(gain))
}

/// From the first allocation on, if there are enough to show a trend.
fn since_first_allocation(moment: Moment) -> Option<Range<usize>> {
    let events = (0..moment.position()).take(LONGEST_SCAN);
    let mut early = events.filter(|&index| allocates(moment.track, index));
    let start = early.next()?;
    early.nth(FEWEST_ALLOCATIONS - 2).map(|_| start..moment.position())
}

/// The rise, and the events over which it was seen.
fn rise_over(
    moment: Moment,
    memory: &Memory,
    events: Range<usize>,
) -> Option<(Bytes, Range<usize>)> {
    windows(events).find_map(|window| {
        let floors = (0..SLICES)
            .filter_map(|number| moment.track.span(slice(&window, number)))
            .map(|span| (memory.of_totals)(&span.low));
        Some((steady_rise(&floors.collect::<Vec<_>>(), SMALLEST_RISE)?, window))
    })
}

fn finding(memory: &Memory, rise: Bytes, blame: &str) -> Finding {
    let summary = format!(
        "{} memory keeps rising: its low points gained {rise} and have not levelled off.{blame}",
        memory.words
    );
    Finding::new(FindingKind::Growth, memory.name, rise, summary)
}

/// For a pool of which only the total in use was polled.
pub fn in_totals(moment: Moment, memory: &Memory) -> Option<Finding> {
    let track = moment.track;
    let events = since_first_allocation(moment)?;
    // A program frees everything as it exits, which says nothing about whether it leaked.
    let last = events.clone().rev().take(LONGEST_SCAN).find(|&index| allocates(track, index))?;
    let (rise, window) = rise_over(moment, memory, events.start..last + 1)?;
    let period = track.time_at(window.end) - track.time_at(window.start + 1);
    (period >= SHORTEST_POLLING).then(|| finding(memory, rise, ""))
}

/// For a long run whose last stretch in detail holds too few iterations. Its outline still has the
/// low points, though only times can divide it evenly.
pub fn in_outline(moment: Moment, memory: &Memory) -> Option<Finding> {
    let track = moment.track;
    let last = (0..moment.position()).rev().take(LONGEST_SCAN).find(|&it| allocates(track, it))?;
    let start = track.time_at(1);
    let period = (track.time_at(last + 1) - start) / SLICES as u32;
    let edge = |number: u32| track.position_at(start + period * number);
    let spans = (0..SLICES as u32).filter_map(|number| track.span(edge(number)..edge(number + 1)));
    let floors: Vec<_> = spans.map(|span| (memory.of_totals)(&span.low)).collect();
    let rise = steady_rise(&floors, SMALLEST_RISE)?;

    // What was made in the outlined time and outlived all the detail since has piled up. Of the
    // sites that hold about as much as the rise, a leak has the most blocks.
    let ledger = track.seek(track.settle(last));
    let first_outline = track.first_outline().unwrap_or(0);
    let site = |block: Alive<'_>| {
        let is_old = block.born > first_outline && track.is_restated(block.born);
        (is_old && block.object.kind == memory.kind)
            .then(|| Site::nearest_own(&track.names, block.object))
    };
    let sites = holders(track.moment(&ledger), Grouping::Site, site).into_iter();
    let explains = rise / BLAME_PARTS..rise * BLAME_PARTS;
    let piles = sites.filter(|it| it.count >= FEWEST_IN_A_PILE && explains.contains(&it.size));
    let pile = piles.max_by_key(|site| site.count);
    Some(pile.map_or(Survivors::Few, Survivors::Pile).finding(memory, rise))
}

/// Who holds what was made after the warm-up, and is still alive.
pub enum Survivors<'a> {
    /// One site's blocks explain the rise.
    Pile(Holder<'a, Site<'a>>),
    /// What all of them hold, and the two largest.
    Many(Bytes, Site<'a>, Site<'a>),
    Few,
}

impl<'a> Survivors<'a> {
    /// Both lists have the largest first. `repeated` may leave out sites with one block.
    pub fn new(
        rise: Bytes,
        kept: Bytes,
        mut all: impl Iterator<Item = Holder<'a, Site<'a>>>,
        repeated: impl Iterator<Item = Holder<'a, Site<'a>>>,
    ) -> Self {
        let mut large = repeated.take_while(|site| site.size >= rise / BLAME_PARTS);
        match (large.find(|site| site.count >= FEWEST_IN_A_PILE), all.next_array()) {
            (Some(site), _) => Self::Pile(site),
            (None, Some([first, second, _])) => Self::Many(kept, first.key, second.key),
            (None, None) => Self::Few,
        }
    }

    pub fn finding(&self, memory: &Memory, rise: Bytes) -> Finding {
        match self {
            Self::Pile(Holder { key, size, count, .. }) => {
                let blame =
                    format!(" {key} still holds {size} in {}.", text::count(*count, "block"));
                Finding { site: Some(key.to_string()), ..finding(memory, rise, &blame) }
            }
            Self::Many(kept, first, second) => {
                let blame = format!(" {kept} is still held by {first}, {second} and others.");
                finding(memory, rise, &blame)
            }
            Self::Few => finding(memory, rise, ""),
        }
    }
}

pub fn in_the_lab(moment: Moment, memory: &Memory) -> Option<Finding> {
    let track = moment.track;
    let (rise, window) = rise_over(moment, memory, since_first_allocation(moment)?)?;
    let since = after_warm_up(&window);
    let is_staging = |alive: &Alive| {
        alive.born >= since && track.pool_kind(alive.object.pool) == Some(PoolKind::XlaHost)
    };
    if is_from_staging(memory, rise, moment.objects().filter(is_staging)) {
        return None;
    }
    let site = |block: Alive<'_>| {
        let is_survivor = block.object.kind == memory.kind && block.born >= since;
        is_survivor.then(|| Site::nearest_own(&track.names, block.object))
    };
    let sites = holders(moment, Grouping::Site, site);
    let kept = sites.iter().map(|site| site.size).sum();
    let survivors = Survivors::new(rise, kept, sites.iter().copied(), sites.iter().copied());
    Some(survivors.finding(memory, rise))
}
