//! Evidence that names the blocks and allocation sites that held the memory at an OOM.

use gpumem_core::model::{
    Bytes, Evidence, EvidenceTopic, FastMap, ObjectKind, OomCause, RequestedResource, Symbol,
    format_duration, text,
};
use gpumem_core::store::Moment;

use crate::oom::OomCase;
use crate::query::{
    Grouping, IncrementalIndex, OwnerKey, OwnerRanking, OwnerTotal, SegmentIndex, Site,
    TrackAnalysis,
};

/// The most sites to name, which is what fits in a sentence of two or three lines.
const HOLDERS_NAMED: usize = 6;
const SEGMENT_GROUPS_NAMED: usize = 4;

/// The allocation sites in each pool, ranked by the bytes that they hold.
type SitesByPool = FastMap<Symbol, OwnerRanking<OwnerKey>>;

/// The indexes that name the source lines and segments that held memory at an OOM. Each is built
/// when first needed, and is cheap to ask again about the process's later OOMs.
#[derive(Default)]
pub struct HolderIndex {
    pub segments: SegmentIndex,
    /// Rankings of allocation sites. The key is the kind of object, and whether the rankings are
    /// per pool; if not, there is one, under the default symbol.
    sites: FastMap<(ObjectKind, bool), IncrementalIndex<SitesByPool>>,
}

impl HolderIndex {
    /// Returns evidence that names the blocks relevant to `cause`.
    pub fn evidence(
        &mut self,
        cause: OomCause,
        case: &OomCase,
        analysis: &TrackAnalysis,
    ) -> Option<Evidence> {
        let moment = case.moment?;
        if case.resource == RequestedResource::Device && moment.has_polled_pool() {
            return None;
        }
        let pool = case.allocator.as_ref().map(|state| state.pool);
        let segments = &mut self.segments;
        let (kind, pool) = match cause {
            OomCause::Fragmentation => return retaining_blocks(segments, moment, analysis, pool?),
            OomCause::AddressSpace => return reserved_ranges(segments, moment),
            OomCause::DeviceFull | OomCause::OtherProcess => (ObjectKind::Block, None),
            OomCause::AllocatorLimit => (ObjectKind::Block, Some(pool?)),
            OomCause::PinnedHost => (ObjectKind::Pinned, None),
            _ => return None,
        };
        // Name the sites that hold most of that kind of object, in one pool or in all.
        let track = moment.track;
        let index = self.sites.entry((kind, pool.is_some())).or_default();
        let rankings = index.at(moment, |rankings, delta, block| {
            if block.object.kind == kind {
                let ranking = rankings.entry(pool.map_or(Symbol::default(), |_| block.object.pool));
                let site = |block| Some(OwnerKey::of(analysis.site(track, block)));
                ranking.or_default().fold(delta, block, Grouping::Site, site);
            }
        });
        let (count, sites) = rankings.get_mut(&pool.unwrap_or_default())?.holders(moment);
        let describe = |OwnerTotal { size, largest, .. }| {
            let site = analysis.site(track, largest);
            if track.is_restated(largest.born) || track.info.dry_run.is_some() {
                format!("{site} ({size})")
            } else {
                format!("{site} ({size}, for {})", format_duration(moment.age(largest)))
            }
        };
        let listed = first_of(count, sites.map(describe), HOLDERS_NAMED)?;
        let state = if kind == ObjectKind::Pinned { "Pinned" } else { "Alive" };
        Some(Evidence { text: format!("{state} then: {listed}."), topic: EvidenceTopic::Holders })
    }
}

/// Lists up to `most` of `count` items, and says how many more there are. `None` if there is none.
fn first_of(count: usize, mut items: impl Iterator<Item = String>, most: usize) -> Option<String> {
    (count > 0).then(|| text::list((0..count).map(|_| items.next().unwrap_or_default()), most))
}

/// A group of segments whose idle memory cannot be freed because of live blocks from one call site.
struct RetainedSegments<'a> {
    /// The site of each segment's smallest block.
    site: Site<'a>,
    /// How many other blocks each segment has.
    other_blocks: usize,
    /// The bytes used in the first segment.
    used: Bytes,
    idle: Bytes,
    segments: usize,
}

impl RetainedSegments<'_> {
    fn describe(&self) -> String {
        let Self { site, other_blocks, used, idle, segments } = self;
        let blocks = match other_blocks {
            0 => site.to_string(),
            _ => format!("{site} and {other_blocks} more"),
        };
        match segments {
            1 => format!("{blocks} ({used}) keeps {idle} from being freed"),
            _ => format!(
                "{blocks} ({used} each) keeps {idle} in {segments} segments from being freed"
            ),
        }
    }
}

/// Names the blocks that keep the segments with the most idle memory from being freed.
fn retaining_blocks(
    index: &mut SegmentIndex,
    moment: Moment,
    analysis: &TrackAnalysis,
    pool: Symbol,
) -> Option<Evidence> {
    let track = moment.track;
    // A name is used again only once its block is freed, so then no two segments share a site.
    let are_sites_unique = track.info.covers.has_user_names() && moment.pending_in(pool).is_zero();
    let segments = index.partly_used(moment, pool);
    let mut count = segments.len();
    // Blocks from one site often retain many segments, and the site is then named once.
    let mut named: Vec<RetainedSegments> = Vec::new();
    let most = if are_sites_unique { SEGMENT_GROUPS_NAMED } else { count };
    for (born, segment) in segments.take(most) {
        let site = analysis.site(track, moment.object(track.object_at(born)?.id)?);
        let (other_blocks, used, idle) = (segment.block_count() - 1, segment.used, segment.idle());
        let group = named.iter_mut().find(|it| (it.site, it.other_blocks) == (site, other_blocks));
        if let Some(group) = group {
            group.idle += idle;
            group.segments += 1;
            count -= 1;
        } else if named.len() < SEGMENT_GROUPS_NAMED {
            named.push(RetainedSegments { site, other_blocks, used, idle, segments: 1 });
        }
    }
    let listed =
        first_of(count, named.iter().map(RetainedSegments::describe), SEGMENT_GROUPS_NAMED)?;
    Some(format!("A segment stays while any block in it is in use: {listed}.").into())
}

/// Cites the pools' reserved ranges, which use up virtual address space however little memory backs
/// them.
fn reserved_ranges(index: &mut SegmentIndex, moment: Moment) -> Option<Evidence> {
    let (count, reserved) = index.reserved_ranges(moment);
    let hold = match count {
        0 => return None,
        1 => "One pool has reserved".into(),
        count => format!("{count} pools have reserved"),
    };
    let used = moment.totals().used;
    let text =
        format!("{hold} {reserved} of address space, while {used} of device memory is in use.");
    Some(text.into())
}
