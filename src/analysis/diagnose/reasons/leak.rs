//! Blames memory that accumulates from one iteration to the next, and garbage that waits for
//! Python's collector.

use gpumem_core::model::{FixKind, Reason, ReasonKind, Role};

use super::search::{Candidate, Fix, ReasonSearch};
use crate::diagnose::growth::{FoundLeak, device_leak};
use crate::oom::known_fix;
use crate::whatif::HistoryEdit;

/// Frees each leaked block when the next round starts, and keeps a growing block at its first size.
/// Returns the blocks that are changed too.
fn without_leak(search: &ReasonSearch, leak: &FoundLeak) -> (HistoryEdit, Vec<usize>) {
    let schedule = &search.schedule;
    let mut edit = HistoryEdit::default();
    let mut leaked = Vec::new();
    for &(born, next_round) in &leak.blocks {
        let Some(index) = schedule.block_born_at(born) else { continue };
        leaked.push(index);
        edit.frees.push((index, schedule.tick_from(next_round)));
    }
    for index in leak.earlier.iter().filter_map(|&born| schedule.block_born_at(born)) {
        leaked.push(index);
        edit.scales.push((index, 0.0));
    }
    for first in leak.growing.iter().filter_map(|&born| schedule.block_born_at(born)) {
        let model = schedule.blocks[first];
        for index in search.all_where(|it| it.origin == model.origin && it.size > model.size) {
            leaked.push(index);
            edit.scales.push((index, model.size.fraction_of(schedule.blocks[index].size)));
        }
    }
    (edit, leaked)
}

/// Says so if the leak is of small views, each of which keeps a whole block alive.
fn clone_the_views(search: &ReasonSearch, blocks: &[usize]) -> Option<String> {
    let index = search.main_block(blocks)?;
    let note = search.annotation(index)?;
    Some(format!(
        "Store a .clone() in {}: each entry is a view of {} that keeps {} from {} alive",
        search.text(note.held_because)?,
        note.viewed?,
        search.blocks()[index].size,
        search.site(index),
    ))
}

pub fn accumulation(search: &mut ReasonSearch) -> Option<Candidate> {
    let oom = search.case.map(|_| search.focus);
    let leak = device_leak(search.moment(), search.analysis, oom)?;
    let (edit, leaked) = without_leak(search, &leak);
    let alive = search.unclaimed(leaked.iter().copied());
    let of_library =
        known_fix(&search.track.names, leak.origin, ReasonKind::Leak).map(String::from);
    let advice = of_library.or_else(|| clone_the_views(search, &alive)).or(leak.finding.advice);
    let advice = advice.unwrap_or_else(|| "Free what each iteration leaves behind".into());
    let reason = Reason {
        bytes: Some(leak.finding.bytes.max(search.size_of(&alive))),
        site: leak.finding.site,
        summary: leak.finding.summary,
        ..search.reason_about(ReasonKind::Leak, &alive)
    };
    let fix = Fix::untried(FixKind::EndLeak, &advice);
    let fix = if !leaked.is_empty() { Fix::exact(FixKind::EndLeak, fix.text, edit) } else { fix };
    let of_model = |&index: &usize| {
        matches!(
            search.blocks()[index].role,
            Some(Role::Parameter | Role::Optimizer | Role::Activation)
        )
    };
    if leak.only_allocates && alive.iter().any(of_model) {
        return None;
    }
    search.claim(&alive);
    if leak.only_allocates {
        return Some(Candidate::need(reason, vec![Fix { kind: FixKind::SmallerBatch, ..fix }]));
    }
    Some(Candidate::waste(reason, vec![fix]))
}

pub fn garbage(search: &mut ReasonSearch) -> Option<Candidate> {
    search.case?;
    let is_garbage = |&index: &usize| search.annotation(index).is_some_and(|it| it.is_garbage());
    let mut blocks = search.unclaimed(0..search.blocks().len());
    blocks.retain(is_garbage);
    let mut reason = search.reason_about(ReasonKind::Leak, &blocks);
    reason.summary = format!(
        "{} from {} is garbage that Python has not yet collected, held by {}.",
        reason.bytes?,
        reason.site.as_ref()?,
        reason.holder.as_deref().unwrap_or("reference cycles")
    );
    // A collection in each iteration would have freed the blocks by the start of the next.
    let next_iteration = |index: usize| {
        let own = search.iterations.index_of(search.blocks()[index].event);
        let next = own.map(|it| search.schedule.tick_from(search.iterations.events(it).end));
        (index, next.unwrap_or(search.tick).min(search.tick))
    };
    let frees = blocks.iter().copied().map(next_iteration).collect();
    let text = "Call gc.collect() in the loop, or break the reference cycle".into();
    search.claim(&blocks);
    let fix = Fix::exact(FixKind::EndLeak, text, HistoryEdit { frees, ..HistoryEdit::default() });
    Some(Candidate::waste(reason, vec![fix]))
}
