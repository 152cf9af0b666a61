//! Tells a leak from a plateau. It looks at the low points, which a cache's growth and passing
//! peaks leave alone.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use crate::model::{
    Bytes, Change, Finding, FindingKind, Kind, MemoryKind, Pool, Reading, Totals, text,
};
use crate::query::{Grouping, Site, Whence, holders};
use crate::store::{Alive, Moment, Track};

/// A period is cut into this many slices, each with its own low point: its floor.
const SLICES: usize = 10;
/// Fewer allocations than this show no trend.
const FEWEST_ALLOCATIONS: usize = 8;
/// A smaller rise is not worth a finding.
const SMALLEST_RISE: Bytes = Bytes::mib(4);
/// Start-up alone makes sampled figures climb, so those need more time and a larger rise.
const SHORTEST_SAMPLING: Duration = Duration::from_secs(30);
const SMALLEST_SAMPLED_RISE: Bytes = Bytes::mib(64);
/// A rise that is over sooner than this may be start-up alone.
const SHORTEST_POLLING: Duration = Duration::from_secs(3);
/// A pause in allocating that is no longer than this does not mean that the growth has ended.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Bounds the search through events, so that this can run on every frame.
const LONGEST_SCAN: usize = 100_000;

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
/// A leak repeats a few sizes. More than this many suggest a model's tensors.
const MOST_LEAKED_SIZES: usize = 3;
/// A plateau holds through the last of this many parts of a program's work.
const PLATEAU_PARTS: usize = 4;
/// Less pinned memory than this is not worth a finding.
const SMALLEST_PLATEAU: Bytes = Bytes::mib(64);

struct Memory {
    name: MemoryKind,
    words: &'static str,
    kind: Kind,
    of_totals: fn(&Totals) -> Bytes,
    of_reading: fn(&Reading) -> Option<Bytes>,
}

const MEMORIES: [Memory; 3] = [
    Memory {
        name: MemoryKind::Device,
        words: "Used device",
        kind: Kind::Block,
        of_totals: |totals| totals.used,
        of_reading: |reading| reading.process_device,
    },
    Memory {
        name: MemoryKind::Pinned,
        words: "Pinned host",
        kind: Kind::Pinned,
        of_totals: |totals| totals.pinned,
        of_reading: |reading| reading.pinned,
    },
    Memory {
        name: MemoryKind::Host,
        words: "Pageable host",
        kind: Kind::Host,
        of_totals: |totals| totals.host,
        of_reading: |reading| Some(reading.host_rss?.beyond(reading.pinned.unwrap_or_default())),
    },
];

fn slice(whole: &Range<usize>, number: usize) -> Range<usize> {
    let edge = |number| whole.start + whole.len() * number / SLICES;
    edge(number)..edge(number + 1)
}

/// The rise, if the floors climb in many steps and still do at the end. The first slice is warm-up.
fn steady_rise(floors: &[Bytes], least: Bytes) -> Option<Bytes> {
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

fn allocates(track: &Track, index: usize) -> bool {
    match track.versions(index) {
        _ if track.is_restated(index) => false,
        (old, Some(new)) => {
            new.kind.is_allocation()
                && old.is_none_or(|old| old.size < new.size || old.committed < new.committed)
        }
        _ => matches!(track.events()[index].change, Change::Outline(_)),
    }
}

/// The events in which the program was allocating.
fn active(moment: Moment) -> Option<Range<usize>> {
    let track = moment.track;
    let end = moment.position();
    let begin = if track.thinned > 0 { 0 } else { track.first_position() };
    let mut early = (begin..end).take(LONGEST_SCAN).filter(|&index| allocates(track, index));
    let start = early.next()?;
    let allocations = 1 + early.take(FEWEST_ALLOCATIONS - 1).count();
    if allocations < FEWEST_ALLOCATIONS {
        return None;
    }
    if track.info.covers.steps {
        return Some(start..end);
    }
    // A program frees everything as it exits, which says nothing about whether it leaked.
    let last = (start..end).rev().take(LONGEST_SCAN).find(|&index| allocates(track, index))? + 1;
    let now = if end == track.len() { track.period().end } else { moment.time() };
    let busy = track.time_at(last) - track.time_at(start + 1);
    let quiet = now - track.time_at(last);
    (quiet <= busy.max(LONGEST_PAUSE)).then_some(start..last)
}

/// Over the whole period or, for a leak that began late, over its second half.
fn windows(whole: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let second_half = whole.start + whole.len() / 2..whole.end;
    [whole, second_half].into_iter()
}

/// The most that any one pinned pool has gained. Such a pool grows with each larger copy, as a
/// cache does.
fn staging_growth(moment: Moment, since: usize) -> Bytes {
    let gained = |pool: &Pool| {
        let regions =
            moment.objects().filter(|alive| alive.object.pool == pool.name && alive.born >= since);
        regions.map(|alive| alive.object.committed).sum()
    };
    moment.pools().filter(|pool| pool.is_on_host()).map(gained).max().unwrap_or_default()
}

/// Loading a model is one burst in which nothing is freed, and its tensors come in many sizes.
fn is_loading(track: &Track, window: Range<usize>, kind: Kind) -> bool {
    let changes = || window.clone().take(LONGEST_SCAN).map(|index| track.versions(index));
    let sizes =
        changes().filter_map(|(_, new)| new.filter(|new| new.kind == kind)).map(|new| new.size);
    let frees = changes().any(|(old, new)| old.is_some() && new.is_none());
    !frees && sizes.collect::<BTreeSet<_>>().len() > MOST_LEAKED_SIZES
}

/// What a look at the program found to hold at least so much of what was made since `start`.
fn keeper_of(moment: Moment<'_>, start: usize, least: Bytes) -> Option<&str> {
    let track = moment.track;
    let keeper = |block: Alive<'_>| {
        let note = track.annotation(block.object.id).filter(|_| block.born >= start)?;
        Some(track.names.text(note.held_because)).filter(|text| !text.is_empty())
    };
    let largest = holders(moment, Grouping::Site, keeper).into_iter().next()?;
    (largest.size >= least).then_some(largest.key)
}

fn from_events(moment: Moment, memory: &Memory, active: Range<usize>) -> Option<Finding> {
    let track = moment.track;
    let (rise, window) = windows(active).find_map(|window| {
        let floors = (0..SLICES)
            .filter_map(|number| track.span(slice(&window, number)))
            .map(|span| (memory.of_totals)(&span.low));
        Some((steady_rise(&floors.collect::<Vec<_>>(), SMALLEST_RISE)?, window))
    })?;
    let ledger = track.seek(window.end);
    let after_warm_up = slice(&window, 1).start;
    // A leak is named by the user's own line, since that is what holds on to the blocks.
    let site = |block: Alive<'_>| {
        let is_survivor = block.object.kind == memory.kind && block.born >= after_warm_up;
        is_survivor.then(|| Site::nearest_own(&track.names, block.object))
    };
    let survivors = holders(track.moment(&ledger), Grouping::Site, site);
    if memory.kind != Kind::Block {
        let staged = staging_growth(track.moment(&ledger), after_warm_up);
        let otherwise = rise.beyond(staged);
        if staged > otherwise {
            return None;
        }
    }
    let enough_to_blame = rise / BLAME_PARTS;
    let piles = || survivors.iter().filter(|site| site.count >= FEWEST_IN_A_PILE);
    // One large temporary that happens to be alive at the end is not the leak.
    let repeated = piles().find(|site| site.size >= enough_to_blame);
    // Where blocks have sites, a leak is some site's blocks piling up, and not a few unlike ones.
    let piled_up: Bytes = piles().map(|site| site.size).sum();
    if !track.info.covers.steps {
        let is_polled = memory.kind == Kind::Block && moment.has_polled_pool();
        let is_short =
            track.time_at(window.end) - track.time_at(window.start + 1) < SHORTEST_POLLING;
        let shows_too_little = if is_polled { is_short } else { piled_up < enough_to_blame };
        if shows_too_little || (is_short && is_loading(track, window, memory.kind)) {
            return None;
        }
    }
    let kept: Bytes = survivors.iter().map(|site| site.size).sum();
    let blame = match (repeated, survivors.as_slice()) {
        (Some(site), _) => {
            let whence = Whence::of_kept(&track.names, site.largest.object);
            let comma = if whence.caller.is_some() { "," } else { "" };
            let blocks = text::count(site.count, "block");
            format!(" {whence}{comma} still holds {} in {blocks}.", site.size)
        }
        (None, [first, second, _, ..]) => {
            format!(" {kept} is still held by {}, {} and others.", first.key, second.key)
        }
        _ => String::new(),
    };
    let keeper = keeper_of(track.moment(&ledger), after_warm_up, enough_to_blame);
    let keeper = keeper.filter(|_| memory.kind == Kind::Block && !blame.is_empty());
    let keeper = keeper.map_or_else(String::new, |it| format!(" They are kept alive by {it}."));
    let summary = format!(
        "{} memory keeps rising: its low points gained {rise} and have not levelled \
         off.{blame}{keeper}",
        memory.words
    );
    Some(Finding {
        kind: FindingKind::Growth,
        memory: memory.name,
        bytes: rise,
        site: repeated.map(|site| site.key.to_string()),
        summary,
    })
}

fn from_samples(moment: Moment, memory: &Memory) -> Option<Finding> {
    let track = moment.track;
    let samples = track.samples();
    let end = if moment.position() == track.len() {
        samples.len()
    } else {
        samples.partition_point(|sample| sample.time <= moment.time())
    };
    let rise = windows(0..end).find_map(|window| {
        let period = samples[window.clone()].last()?.time - samples[window.start].time;
        if period < SHORTEST_SAMPLING {
            return None;
        }
        let floor = |number| {
            samples[slice(&window, number)]
                .iter()
                .filter_map(|sample| (memory.of_reading)(&sample.reading))
                .min()
        };
        let floors: Vec<_> = (0..SLICES).filter_map(floor).collect();
        steady_rise(&floors, SMALLEST_SAMPLED_RISE)
    })?;
    let summary = match memory.kind {
        Kind::Block => format!(
            "The process's device memory keeps rising, by {rise}. From outside, a growing cache \
             looks the same as a leak."
        ),
        _ => format!(
            "{} memory keeps rising: its sampled low points gained {rise} and have not levelled \
             off.",
            memory.words
        ),
    };
    Some(Finding {
        kind: FindingKind::Growth,
        memory: memory.name,
        bytes: rise,
        site: None,
        summary,
    })
}

pub fn growth(moment: Moment) -> Vec<Finding> {
    let covers = moment.track.info.covers;
    let has_events = covers.has_time() && covers.blocks;
    let active = if has_events { active(moment) } else { None };
    let mut findings: Vec<Finding> = Vec::new();
    for memory in &MEMORIES {
        let sampled = !covers.steps && (!has_events || memory.kind == Kind::Host);
        // The host total includes pinned memory, so the same leak would show twice.
        let repeats = memory.kind == Kind::Host
            && findings.iter().any(|finding| finding.memory == MemoryKind::Pinned);
        let found = if sampled {
            from_samples(moment, memory)
        } else {
            active.clone().and_then(|active| from_events(moment, memory, active))
        };
        if !repeats && let Some(finding) = found {
            findings.push(finding);
        }
    }
    findings
}

/// Pinned memory that a traced program took early and then kept without adding to it.
pub(super) fn plateau(track: &Track) -> Option<Finding> {
    if !track.info.covers.sees_whole_program() {
        return None;
    }
    let is_work = |&index: &usize| {
        allocates(track, index) || matches!(track.events()[index].change, Change::Transfer(_))
    };
    let last = (0..track.len()).rev().take(LONGEST_SCAN).find(is_work)?;
    let last_part = last * (PLATEAU_PARTS - 1) / PLATEAU_PARTS..last + 1;
    let kept = track.span(last_part)?.low.pinned;
    if kept <= SMALLEST_PLATEAU {
        return None;
    }
    let summary = format!(
        "{kept} of pinned host memory stayed until the program's work ended. It had levelled off, \
         as a staging pool does."
    );
    Some(Finding {
        kind: FindingKind::Plateau,
        memory: MemoryKind::Pinned,
        bytes: kept,
        site: None,
        summary,
    })
}
