//! Blames intermediate results outside a PyTorch model: a jitted function's temporaries, and the
//! arrays of plain array code.

use gpumem_core::model::{Bytes, FastMap, FixKind, OomCause, PoolKind, Reason, ReasonKind};
use itertools::Itertools;

use super::search::{Candidate, Fix, ReasonSearch};
use crate::oom::known_fix;
use crate::query::{Site, has_stack};
use crate::whatif::HistoryEdit;

/// Donation is advised only if this many results match older arrays in size. One match may be
/// chance.
const MIN_DONATED: usize = 2;
/// One request is the trouble by itself from this share of the GPU, whatever else could be changed.
const DOMINANT_SHARE: f64 = 0.5;

/// From this share of the work's memory, one array is all that is worth naming.
const ONE_ARRAY_SHARE: f64 = 0.9;

/// Blames a request that was for the temporaries in XLA's plan of one compiled function.
pub fn of_compiled_function(search: &mut ReasonSearch) -> Option<Candidate> {
    let case = search.case?;
    let request = case.requested?;
    let largest = case.temporaries.iter().rev().max_by_key(|value| value.size)?;
    let names = &search.track.names;
    let site =
        Site::outer_line(names, largest.origin).or_else(|| Site::outer_line(names, case.origin));
    let site = site.unwrap_or(Site::Unknown);
    let part = format!(
        "{}{:?} ({}), from {} at {site}",
        largest.dtype, largest.shape, largest.size, largest.operation
    );
    let (summary, text) = match case.temporaries.len() {
        1 => (
            format!("A compiled function needs {request} for one value: {part}."),
            format!(
                "Make the value at {site} smaller: work in chunks (jax.lax.map with batch_size), or look for a broadcast or a wrong shape"
            ),
        ),
        _ => (
            format!(
                "A compiled function needs {request} for its temporaries. The largest is {part}."
            ),
            "Under grad, recompute the temporaries with jax.checkpoint, in a scan on its body. \
             Otherwise work through the input in chunks (jax.lax.map with batch_size)"
                .into(),
        ),
    };
    let reason = Reason {
        site: Some(site.to_string()),
        ..Reason::new(ReasonKind::Temporaries, Some(request), summary)
    };
    let failed = search.schedule.failed;
    search.claim(failed.as_slice());
    let is_waste = case.gpu_size().is_some_and(|gpu| request.fraction_of(gpu) >= DOMINANT_SHARE);
    Some(Candidate { reason, is_waste, fixes: vec![Fix::untried(FixKind::Checkpointing, &text)] })
}

/// Advises buffer donation if a jitted call was making results of the same sizes as live arrays, as
/// a training step does with its state.
fn donation(search: &ReasonSearch) -> Option<Fix> {
    let (case, failed) = search.case.zip(search.schedule.failed)?;
    (case.is(PoolKind::Xla) && has_stack(&search.track.names, case.origin)).then_some(())?;
    let blocks = search.blocks();
    let is_this_calls = |&it: &usize| {
        blocks[it].origin == case.origin
            && blocks[it].is_alive_at(search.tick)
            && blocks[it].born + failed - it == search.tick
    };
    let start = (0..=failed).rev().take_while(is_this_calls).last()?;
    let mut older: FastMap<Bytes, usize> = FastMap::default();
    older.extend(
        blocks[..start].iter().filter(|it| it.is_alive_at(search.tick)).map(|it| it.size).counts(),
    );
    let is_matched = |&index: &usize| {
        older
            .get_mut(&blocks[index].size)
            .filter(|count| **count > 0)
            .map(|count| *count -= 1)
            .is_some()
    };
    let results = (start..=failed).filter(is_matched).collect_vec();
    let text = "The call holds its arguments and results of the same sizes at once. If the results \
                replace them, donate them with jax.jit(donate_argnums=…)";
    let fix =
        Fix::estimated(FixKind::Donate, text.into(), HistoryEdit::scaling(results.clone(), 0.0));
    (results.len() >= MIN_DONATED).then_some(fix)
}

/// Returns the index of the first block of the work under way: this iteration's, or else this call
/// of the function with the request.
fn start_of_work(search: &ReasonSearch) -> Option<usize> {
    let iteration = search.iterations.index_of(search.focus).filter(|&index| index > 0);
    let of_call = || {
        let (_, callers) =
            search.statements.path(search.statements.at(search.focus)?).split_last()?;
        let earlier =
            search.statements.executions(Default::default()..search.focus + 1).iter().rev();
        let in_call = earlier.take_while(|it| {
            let path = search.statements.path(it.statement);
            path.len() > callers.len() && path.starts_with(callers)
        });
        Some(in_call.last()?.start)
    };
    let start = of_call().max(iteration.map(|index| search.iterations.events(index).start));
    Some(search.schedule.first_block_from(start?))
}

/// Blames the blocks of the work under way that no other reason accounts for.
pub fn of_array_code(search: &mut ReasonSearch, cause: OomCause) -> Option<Candidate> {
    let start = start_of_work(search).or(search.schedule.failed)?;
    let blocks = search.unclaimed(start..search.blocks().len());
    let main = search.main_block(&blocks)?;
    let mut reason = search.reason_about(ReasonKind::Temporaries, &blocks);
    let (site, size) = (search.site(main), search.blocks()[main].size);
    let shape = search.array_type(main).map(|it| format!(" ({it})")).unwrap_or_default();
    reason.summary = match size.fraction_of(reason.bytes?) >= ONE_ARRAY_SHARE {
        true => format!("One array at {site} takes {size}{shape}."),
        false => format!(
            "The arrays of the work under way take {}. The largest part is {size}{shape} at {site}.",
            search.out_of_total(reason.bytes?)
        ),
    };
    let text = match known_fix(
        &search.track.names,
        search.blocks()[main].origin,
        ReasonKind::Temporaries,
    ) {
        Some(text) => text.trim_end_matches('.').into(),
        None if cause == OomCause::OversizedRequest => format!(
            "Make that one buffer at {site} smaller: split the work, or look for a broadcast or a wrong shape"
        ),
        None => format!("Work through {site} in chunks, or free its intermediate results sooner"),
    };
    let mut fixes = vec![Fix::untried(FixKind::Chunks, &text)];
    fixes.extend(donation(search));
    Some(Candidate::need(reason, fixes))
}
