//! Defines the moment that a report is about, an OOM or the peak, and works out who held the memory
//! then: by role, site, module and block.

use std::collections::BTreeMap;

use gpumem_core::model::{
    Annotation, Bytes, EventId, HostFigures, LargeBlock, MemoryAccount, MemoryHolders, ObjectKind,
    OomCause, Retainer, Role, RoleBytes, Symbol, XlaTemporary,
};
use gpumem_core::store::{LiveObject, Moment, Track};
use strum::IntoEnumIterator;

use crate::query::{
    self, Grouping, OwnerBand, OwnerBands, OwnerTotal, Site, SiteWithCaller, TrackAnalysis, holders,
};

pub const MAX_SITES: usize = 8;
const MAX_BLOCKS: usize = 10;
/// Less pinned memory than this is not reported. PyTorch pins a few bytes to read a scalar back,
/// and XLA pins 2 MiB, without the user asking.
const MIN_PINNED: Bytes = Bytes::mib(3);

fn roles(focus: &ReportMoment) -> Option<BTreeMap<Role, RoleBytes>> {
    if !focus.analysis.has_roles() {
        return None;
    }
    let bands = OwnerBands::of(focus.track, focus.analysis, Grouping::Role);
    let sums = focus.moment.map(|moment| bands.at(focus.track, moment.position()));
    let figures = |role| {
        let band = OwnerBand::of_role(role);
        (role, RoleBytes { bytes: sums.map(|sums| sums[band.index()]), most: bands.peak(band) })
    };
    Some(Role::iter().map(figures).filter(|(_, figures)| !figures.most.is_zero()).collect())
}

fn large_block(focus: &ReportMoment, block: LiveObject) -> LargeBlock {
    let ReportMoment { track, analysis, .. } = focus;
    let SiteWithCaller { site, caller } = analysis.site_with_caller(track, block);
    let note = track.annotation(block.object.id).cloned().unwrap_or_default();
    let text = |symbol| (symbol != Symbol::default()).then(|| track.names.text(symbol).to_owned());
    LargeBlock {
        bytes: block.object.requested,
        site: site.to_string(),
        called_from: caller.map(|caller| caller.to_string()),
        role: analysis.role(track, block),
        module: text(note.module),
        dtype: text(note.dtype),
        name: text(note.name),
        operation: text(note.operation),
        held_by: text(note.held_because),
        shape: note.shape,
    }
}

fn temporaries(focus: &ReportMoment) -> Vec<LargeBlock> {
    let names = &focus.track.names;
    let block = |value: &XlaTemporary| {
        let site = Site::allocating_line(names, value.origin).unwrap_or(Site::Unknown);
        let caller = Site::user_line(names, value.origin).filter(|&own| own != site);
        LargeBlock {
            bytes: value.size,
            site: site.to_string(),
            called_from: caller.map(|caller| caller.to_string()),
            role: Some(Role::Temporary),
            shape: Some(value.shape.clone()),
            dtype: Some(value.dtype.clone()),
            operation: Some(value.operation.clone()),
            ..LargeBlock::default()
        }
    };
    let failure = focus.failure.and_then(|_| focus.track.failure(focus.event));
    failure.into_iter().flat_map(|oom| &oom.temporaries).map(block).collect()
}

/// Groups the live blocks by one field of their annotations, where it is known, largest group
/// first.
fn by_annotation(moment: Moment, field: fn(&Annotation) -> Symbol) -> Vec<OwnerTotal<Symbol>> {
    let key = |block: LiveObject| {
        let note = moment.track.annotation(block.object.id)?;
        Some(field(note)).filter(|&symbol| symbol != Symbol::default())
    };
    let mut holders = holders(moment, Grouping::Site, key);
    holders.truncate(MAX_SITES);
    holders
}

/// Groups the live blocks by what the heap scan found to be holding them.
fn keepers(moment: Moment) -> Vec<Retainer> {
    let names = &moment.track.names;
    // One holder's blocks can have many sites. The site with the most bytes is shown.
    let main_site = |holder: &OwnerTotal<Symbol>| {
        let site = |block: LiveObject| {
            let note = moment.track.annotation(block.object.id)?;
            (note.held_because == holder.key).then(|| Site::nearest_user_line(names, block.object))
        };
        let main = holders(moment, Grouping::Site, site).first().map(|site| site.largest);
        SiteWithCaller::of_retained(names, main.unwrap_or(holder.largest).object).to_string()
    };
    let keeper = |holder: OwnerTotal<Symbol>| Retainer {
        held_by: names.text(holder.key).into(),
        bytes: holder.size,
        blocks: holder.count,
        site: main_site(&holder),
    };
    by_annotation(moment, |note| note.held_because).into_iter().map(keeper).collect()
}

/// Groups the live device blocks by allocation site, largest group first.
pub fn sites<'a>(focus: &ReportMoment<'a>, moment: Moment<'a>) -> Vec<OwnerTotal<'a, Site<'a>>> {
    let site = |block: LiveObject<'_>| {
        (block.object.kind == ObjectKind::Block).then(|| focus.analysis.site(focus.track, block))
    };
    holders(moment, Grouping::Site, site)
}

fn host(focus: &ReportMoment) -> Option<HostFigures> {
    let track = focus.track;
    let most_pinned = if track.info.covers.host {
        track.span(track.all()).map(|span| span.high.pinned)
    } else {
        track.samples().iter().filter_map(|sample| sample.reading.pinned).max()
    };
    let ran_out = matches!(focus.failure, Some(OomCause::PinnedHost | OomCause::HostMemory));
    let figures = HostFigures { then: focus.account.host, most_pinned };
    (ran_out || most_pinned >= Some(MIN_PINNED)).then_some(figures)
}

pub fn holdings(focus: &ReportMoment) -> MemoryHolders {
    let stage = focus.analysis.stage_at(focus.event).filter(|_| focus.moment.is_some());
    let label = &focus.track.info.label;
    let mut holdings = MemoryHolders {
        track: (!label.is_empty()).then(|| label.clone()),
        iteration: stage.and_then(|stage| stage.iteration),
        phase: stage.map(|stage| stage.phase),
        roles: roles(focus),
        roles_inferred: focus.analysis.infers_roles(),
        temporaries: temporaries(focus),
        host: host(focus),
        ..MemoryHolders::default()
    };
    if let Some(moment) = focus.moment {
        // A pool that is only polled is recorded as one block, so its largest blocks are not known.
        if !moment.has_polled_pool() {
            let largest = query::largest_blocks(moment).into_iter().take(MAX_BLOCKS);
            holdings.largest = largest.map(|block| large_block(focus, block)).collect();
        }
        let sites = sites(focus, moment).into_iter().take(MAX_SITES);
        holdings.sites = sites.map(|site| (site.key.to_string(), site.size)).collect();
        let modules = by_annotation(moment, |note| note.module).into_iter();
        holdings.modules =
            modules.map(|it| (moment.track.names.text(it.key).into(), it.size)).collect();
        let ranges = by_annotation(moment, |note| note.range).into_iter();
        holdings.ranges =
            ranges.map(|it| (moment.track.names.text(it.key).into(), it.size)).collect();
        holdings.keepers = keepers(moment);
        if focus.failure == Some(OomCause::AddressSpace) && focus.track.info.covers.samples {
            let reserved = focus.account.addresses.reserved;
            holdings.reservations = Some(query::reservations(moment, reserved));
        }
    }
    holdings
}

/// The moment that a report describes: an OOM, or else the peak of memory use.
pub struct ReportMoment<'a> {
    pub track: &'a Track,
    pub analysis: &'a TrackAnalysis,
    /// The OOM's event, or the event that reached the peak.
    pub event: EventId,
    /// The track's state then, or `None` if those events have been evicted.
    pub moment: Option<Moment<'a>>,
    pub account: MemoryAccount,
    /// The OOM's cause, or `None` if the report is about the peak.
    pub failure: Option<OomCause>,
    /// Whether the history has other tracks, so that the report must name this one.
    pub has_siblings: bool,
}
