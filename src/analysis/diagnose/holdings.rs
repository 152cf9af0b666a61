//! Works out who held the memory at an OOM or at the peak: by role, site, module and block.

use std::collections::BTreeMap;

use gpumem_core::model::{
    Annotation, Bytes, Cause, Holdings, HostFigures, Keeper, Kind, LargeBlock, Role, RoleFigures,
    Symbol, Temporary,
};
use gpumem_core::store::{Alive, Moment};
use strum::IntoEnumIterator;

use super::focus::Focus;
use crate::query::{self, Band, Bands, Grouping, Holder, Site, Whence, holders};

pub const MOST_SITES: usize = 8;
const MOST_BLOCKS: usize = 10;
/// Less pinned memory than this is not reported. PyTorch pins a few bytes to read a scalar back,
/// and XLA pins 2 MiB, without the user asking.
const LEAST_PINNED: Bytes = Bytes::mib(3);

fn roles(focus: &Focus) -> Option<BTreeMap<Role, RoleFigures>> {
    if !focus.study.has_roles() {
        return None;
    }
    let bands = Bands::of(focus.track, focus.study, Grouping::Role);
    let sums = focus.moment.map(|moment| bands.at(focus.track, moment.position()));
    let figures = |role| {
        let band = Band::of_role(role);
        (role, RoleFigures { bytes: sums.map(|sums| sums[band.index()]), most: bands.most(band) })
    };
    Some(Role::iter().map(figures).filter(|(_, figures)| !figures.most.is_zero()).collect())
}

fn large_block(focus: &Focus, block: Alive) -> LargeBlock {
    let Focus { track, study, .. } = focus;
    let Whence { site, caller } = study.whence(track, block);
    let note = track.annotation(block.object.id).cloned().unwrap_or_default();
    let text = |symbol| (symbol != Symbol::default()).then(|| track.names.text(symbol).to_owned());
    LargeBlock {
        bytes: block.object.requested,
        site: site.to_string(),
        called_from: caller.map(|caller| caller.to_string()),
        role: study.role(track, block),
        module: text(note.module),
        dtype: text(note.dtype),
        name: text(note.name),
        operation: text(note.operation),
        held_by: text(note.held_because),
        shape: note.shape,
    }
}

fn temporaries(focus: &Focus) -> Vec<LargeBlock> {
    let names = &focus.track.names;
    let block = |value: &Temporary| {
        let site = Site::making(names, value.origin).unwrap_or(Site::Unknown);
        let caller = Site::own(names, value.origin).filter(|&own| own != site);
        LargeBlock {
            bytes: value.size,
            site: site.to_string(),
            called_from: caller.map(|caller| caller.to_string()),
            role: Some(Role::Temporary),
            module: None,
            shape: Some(value.shape.clone()),
            dtype: Some(value.dtype.clone()),
            name: None,
            operation: Some(value.operation.clone()),
            held_by: None,
        }
    };
    let failure = focus.failure.and_then(|_| focus.track.failure(focus.event));
    failure.into_iter().flat_map(|refusal| &refusal.temporaries).map(block).collect()
}

/// Groups the live blocks by one field of their annotations, where it is known, largest group
/// first.
fn by_note(moment: Moment, field: fn(&Annotation) -> Symbol) -> Vec<Holder<Symbol>> {
    let key = |block: Alive| {
        let note = moment.track.annotation(block.object.id)?;
        Some(field(note)).filter(|&symbol| symbol != Symbol::default())
    };
    let mut holders = holders(moment, Grouping::Site, key);
    holders.truncate(MOST_SITES);
    holders
}

/// Groups the live blocks by what the heap scan found to be holding them.
fn keepers(moment: Moment) -> Vec<Keeper> {
    let names = &moment.track.names;
    // One holder's blocks can have many sites. The site with the most bytes is shown.
    let main_site = |holder: &Holder<Symbol>| {
        let site = |block: Alive| {
            let note = moment.track.annotation(block.object.id)?;
            (note.held_because == holder.key).then(|| Site::nearest_own(names, block.object))
        };
        let main = holders(moment, Grouping::Site, site).first().map(|site| site.largest);
        Whence::of_kept(names, main.unwrap_or(holder.largest).object).to_string()
    };
    let keeper = |holder: Holder<Symbol>| Keeper {
        held_by: names.text(holder.key).into(),
        bytes: holder.size,
        blocks: holder.count,
        site: main_site(&holder),
    };
    by_note(moment, |note| note.held_because).into_iter().map(keeper).collect()
}

/// Groups the live device blocks by allocation site, largest group first.
pub fn sites<'a>(focus: &Focus<'a>, moment: Moment<'a>) -> Vec<Holder<'a, Site<'a>>> {
    let site = |block: Alive<'_>| {
        (block.object.kind == Kind::Block).then(|| focus.study.site(focus.track, block))
    };
    holders(moment, Grouping::Site, site)
}

fn host(focus: &Focus) -> Option<HostFigures> {
    let track = focus.track;
    let most_pinned = if track.info.covers.host {
        track.span(track.all()).map(|span| span.high.pinned)
    } else {
        track.samples().iter().filter_map(|sample| sample.reading.pinned).max()
    };
    let ran_out = matches!(focus.failure, Some(Cause::PinnedHost | Cause::HostMemory));
    let figures = HostFigures { then: focus.account.host, most_pinned };
    (ran_out || most_pinned >= Some(LEAST_PINNED)).then_some(figures)
}

pub fn holdings(focus: &Focus) -> Holdings {
    let stage = focus.study.stage_at(focus.event).filter(|_| focus.moment.is_some());
    let label = &focus.track.info.label;
    let mut holdings = Holdings {
        track: (!label.is_empty()).then(|| label.clone()),
        iteration: stage.and_then(|stage| stage.iteration),
        phase: stage.map(|stage| stage.phase),
        roles: roles(focus),
        roles_inferred: focus.study.infers_roles(),
        temporaries: temporaries(focus),
        host: host(focus),
        ..Holdings::default()
    };
    if let Some(moment) = focus.moment {
        // A pool that is only polled is recorded as one block, so its largest blocks are not known.
        if !moment.has_polled_pool() {
            let largest = query::largest_blocks(moment).into_iter().take(MOST_BLOCKS);
            holdings.largest = largest.map(|block| large_block(focus, block)).collect();
        }
        let sites = sites(focus, moment).into_iter().take(MOST_SITES);
        holdings.sites = sites.map(|site| (site.key.to_string(), site.size)).collect();
        let modules = by_note(moment, |note| note.module).into_iter();
        holdings.modules =
            modules.map(|it| (moment.track.names.text(it.key).into(), it.size)).collect();
        holdings.keepers = keepers(moment);
        if focus.failure == Some(Cause::AddressSpace) && focus.track.info.covers.samples {
            let reserved = focus.account.addresses.reserved;
            holdings.reservations = Some(query::reservations(moment, reserved));
        }
    }
    holdings
}
