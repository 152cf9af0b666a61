//! Evidence that names the blocks behind a failure.

use std::cmp::Reverse;

use gpumem_core::model::{
    Bytes, Evidence, FastMap, Kind, Object, ObjectId, PoolKind, Symbol, Topic, format_duration,
    text,
};
use gpumem_core::store::{Alive, Moment};

use super::homes::Homes;
use crate::query::{Grouping, Holder, Site, Study, holders};

/// As many as a sentence of two or three lines can hold.
pub const HOLDERS_NAMED: usize = 6;
const PINS_NAMED: usize = 4;

/// What a verdict's evidence names.
#[derive(Clone, Copy, PartialEq)]
pub enum Suspects {
    Blocks,
    BlocksOf(Symbol),
    Pinned,
    /// The blocks that keep a pool's segments from being given back.
    Pins(Symbol),
    Windows,
}

impl Suspects {
    pub fn name(self, moment: Moment, study: &Study) -> Option<Evidence> {
        let (kind, pool) = match self {
            Self::Blocks => (Kind::Block, None),
            Self::BlocksOf(pool) => (Kind::Block, Some(pool)),
            Self::Pinned => (Kind::Pinned, None),
            Self::Pins(pool) => return pins(moment, study, pool),
            Self::Windows => return windows(moment),
        };
        let counts = |it: &Object| it.kind == kind && pool.is_none_or(|pool| it.pool == pool);
        let site = |block: Alive<'_>| counts(block.object).then(|| study.site(moment.track, block));
        let sites = holders(moment, Grouping::Site, site);
        holders_then(moment, self, &sites, sites.len())
    }
}

/// `first` has at least the `HOLDERS_NAMED` largest of `count` sites.
pub fn holders_then(
    moment: Moment,
    suspects: Suspects,
    first: &[Holder<Site>],
    count: usize,
) -> Option<Evidence> {
    let track = moment.track;
    let state = if suspects == Suspects::Pinned { "Pinned" } else { "Alive" };
    let describe = |holder: &Holder<Site>| {
        let Holder { key, size, largest, .. } = holder;
        if track.is_restated(largest.born) {
            format!("{key} ({size})")
        } else {
            format!("{key} ({size}, for {})", format_duration(moment.age(*largest)))
        }
    };
    let listed = text::list((0..count).map(|rank| describe(&first[rank])), HOLDERS_NAMED);
    (count > 0)
        .then(|| Evidence { text: format!("{state} then: {listed}."), topic: Topic::Holders })
}

/// Segments with idle memory that blocks from one site keep from being given back.
struct Pin<'a> {
    /// Of a segment's smallest block.
    site: Site<'a>,
    /// How many more blocks each segment has.
    companions: usize,
    /// In the first segment.
    used: Bytes,
    idle: Bytes,
    segments: usize,
}

impl Pin<'_> {
    fn describe(&self) -> String {
        let Self { site, companions, used, idle, segments } = self;
        let blocks = match companions {
            0 => site.to_string(),
            _ => format!("{site} and {companions} more"),
        };
        match segments {
            1 => format!("{blocks} ({used}) pins {idle}"),
            _ => format!("{blocks} ({used} each) pins {idle} in {segments} segments"),
        }
    }
}

/// One for each segment that has idle memory, the idlest first.
fn pinned_segments<'a>(moment: Moment<'a>, study: &Study, pool: Symbol) -> Vec<Pin<'a>> {
    let mut inside = FastMap::<ObjectId, Vec<Alive>>::default();
    for block in moment.objects().filter(|b| b.object.kind == Kind::Block && b.object.pool == pool)
    {
        if let Some(segment) = block.object.parent {
            inside.entry(segment).or_default().push(block);
        }
    }
    let pin = |(segment, blocks): (ObjectId, Vec<Alive>)| {
        let used = blocks.iter().map(|block| block.object.size).sum();
        let segment = moment.object(segment)?.object;
        let is_private = moment.track.pool_kind(pool) == Some(PoolKind::Torch)
            && segment.private_pool().is_some();
        let idle = if is_private { Bytes::ZERO } else { segment.committed.beyond(used) };
        let smallest = *blocks.iter().min_by_key(|block| (block.object.size, block.born))?;
        let site = study.site(moment.track, smallest);
        let pin = Pin { site, companions: blocks.len() - 1, used, idle, segments: 1 };
        (!idle.is_zero()).then_some((smallest.born, pin))
    };
    let mut pins: Vec<_> = inside.into_iter().filter_map(pin).collect();
    pins.sort_by_key(|(born, pin)| (Reverse(pin.idle), *born));
    pins.into_iter().map(|(_, pin)| pin).collect()
}

/// Names the blocks that keep the idlest segments from being given back.
fn pins(moment: Moment, study: &Study, pool: Symbol) -> Option<Evidence> {
    // Many segments are often pinned from one site, which is then named once.
    let mut groups: Vec<Pin> = Vec::new();
    for pin in pinned_segments(moment, study, pool) {
        let is_alike =
            |group: &&mut Pin| group.site == pin.site && group.companions == pin.companions;
        match groups.iter_mut().take(PINS_NAMED).find(is_alike) {
            Some(group) => {
                group.idle += pin.idle;
                group.segments += 1;
            }
            None => groups.push(pin),
        }
    }
    pinning(&groups, groups.len())
}

/// As `pins`, at the end of a lab's run. There each block is a site of its own, unless a name has
/// been used again while its free is pending.
pub fn named_pins(moment: Moment, study: &Study, pool: Symbol, homes: &Homes) -> Option<Evidence> {
    if !moment.pending_in(pool).is_zero() {
        return pins(moment, study, pool);
    }
    let mut first = Vec::new();
    for home in homes.pinned(pool).take(PINS_NAMED) {
        let &(_, born) = home.blocks.first()?;
        let site = study.site(moment.track, Alive { object: moment.track.object_at(born)?, born });
        let companions = home.blocks.len() - 1;
        first.push(Pin { site, companions, used: home.used, idle: home.idle(), segments: 1 });
    }
    pinning(&first, homes.pinned(pool).len())
}

/// `first` has at least the first `PINS_NAMED` of `count`.
fn pinning(first: &[Pin], count: usize) -> Option<Evidence> {
    let listed = text::list((0..count).map(|rank| first[rank].describe()), PINS_NAMED);
    (count > 0)
        .then(|| format!("A segment stays while any block in it is in use: {listed}.").into())
}

/// The windows of pools are what uses up addresses, however little memory is behind them.
fn windows(moment: Moment) -> Option<Evidence> {
    let objects = moment.objects().map(|alive| alive.object);
    let of_pools = objects.filter(|it| it.kind == Kind::Window && it.pool != Symbol::default());
    let sizes: Vec<_> = of_pools.map(|window| window.size).collect();
    windows_holding(moment, sizes.len(), sizes.into_iter().sum())
}

pub fn windows_holding(moment: Moment, count: usize, reserved: Bytes) -> Option<Evidence> {
    let hold = match count {
        0 => return None,
        1 => "One pool's window holds".into(),
        count => format!("{count} pools' windows hold"),
    };
    let used = moment.totals().used;
    Some(format!("{hold} {reserved} of addresses, while {used} of device memory is in use.").into())
}
