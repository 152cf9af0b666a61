//! Edits a history as activation checkpointing would: each layer keeps only its output, and makes
//! the rest again just before its part of the backward pass.

use std::ops::Range;

use gpumem_core::model::{Bytes, FixKind, Phase, Role};
use itertools::Itertools;

use super::search::{Fix, ReasonSearch};
use crate::whatif::{HistoryEdit, NEVER, Tick};

/// Checkpointing each layer alone must free this share of the activations, or else layers are
/// checkpointed in groups. A layer that is one operation, as in an `nn.Sequential`, frees nothing.
const LEAST_FREED: f64 = 0.3;

/// Returns a module's path up to its first index, such as `model.layers.3`.
fn layer_of(module: &str) -> Option<&str> {
    let is_index = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let parts = module.split('.').position(is_index)? + 1;
    Some(module.match_indices('.').nth(parts - 1).map_or(module, |(end, _)| &module[..end]))
}

/// Cuts a forward pass into its layers, by their modules. Without modules, a layer begins at each
/// request of the first stack that repeats as often as most of the activations' stacks do.
fn layers(search: &ReasonSearch, pass: Range<usize>) -> Vec<Range<usize>> {
    let layer = |index| Some((index, layer_of(search.text(search.annotation(index)?.module)?)?));
    let named = pass.clone().filter_map(layer).collect_vec();
    let by_module = named.chunk_by(|one, next| one.1 == next.1);
    let by_module = by_module.map(|run| run[0].0..run[run.len() - 1].0 + 1).collect_vec();
    if by_module.len() > 1 {
        return by_module;
    }
    let origin = |index: usize| search.blocks()[index].origin;
    let saved = pass.clone().filter(|&it| search.blocks()[it].role == Some(Role::Activation));
    let saved = saved.collect_vec();
    let counts = saved.iter().map(|&index| origin(index)).counts();
    let repeats =
        search.commonest(&saved, |it| Some(counts[&origin(it)]).filter(|&count| count > 1));
    let leader = saved.iter().find(|&&it| Some(counts[&origin(it)]) == repeats.map(|it| it.0));
    let Some(&leader) = leader else { return Vec::new() };
    let starts = saved.iter().copied().filter(|&it| origin(it) == origin(leader)).collect_vec();
    let last = starts[starts.len() - 1];
    let end = pass.end.min(last + (last - starts[starts.len() - 2]));
    starts.into_iter().chain([end]).tuple_windows().map(|(start, end)| start..end).collect()
}

/// `backward_end` is the tick by which the backward pass has freed what it reads.
fn checkpoint(
    search: &ReasonSearch,
    layer: Range<usize>,
    backward_end: Tick,
    edit: &mut HistoryEdit,
) {
    let blocks = search.blocks();
    let end = blocks[layer.end - 1].born + 1;
    let Some(output) = layer.clone().rfind(|&it| blocks[it].dies > end) else { return };
    let saved = (layer.start..output)
        .filter(|&it| end < blocks[it].dies && blocks[it].dies <= backward_end);
    let saved = saved.filter(|&it| blocks[it].role == Some(Role::Activation)).collect_vec();
    let needed_from = saved.iter().map(|&it| blocks[it].dies).min().unwrap_or(NEVER);
    for index in saved {
        edit.frees.push((index, end));
        if needed_from != NEVER {
            edit.recomputed.push((index, needed_from - 1, blocks[index].dies));
        }
    }
}

/// Returns the fix, which has no edit if no forward pass has layers that save anything.
pub fn fix(search: &ReasonSearch) -> Fix {
    let blocks = search.blocks();
    let mut start = 0;
    let runs = blocks.chunk_by(|one, next| one.phase == next.phase).map(|run| {
        start += run.len();
        (run[0].phase, start - run.len()..start)
    });
    let runs = runs.collect_vec();
    let (mut edit, mut segments) = (HistoryEdit::default(), None);
    for (number, (_, pass)) in
        runs.iter().enumerate().filter(|(_, it)| it.0 == Some(Phase::Forward))
    {
        let backward_end = match runs.get(number + 1) {
            Some((Some(Phase::Backward), backward)) => {
                blocks.get(backward.end).map_or(NEVER, |it| it.born)
            }
            Some(_) => continue,
            None => NEVER,
        };
        let layers = layers(search, pass.clone());
        let with_groups_of = |count: usize| {
            let mut edit = HistoryEdit::default();
            for group in layers.chunks(count.max(1)) {
                checkpoint(
                    search,
                    group[0].start..group[group.len() - 1].end,
                    backward_end,
                    &mut edit,
                );
            }
            edit
        };
        let single = with_groups_of(1);
        let freed: Bytes = single.frees.iter().map(|&(index, _)| blocks[index].size).sum();
        let in_layers = layers.iter().flat_map(|layer| &blocks[layer.clone()]);
        let all = in_layers.filter(|it| it.role == Some(Role::Activation)).map(|it| it.size).sum();
        let is_enough = freed.fraction_of(all) >= LEAST_FREED;
        let count = layers.len().isqrt();
        edit.add(&if is_enough { single } else { with_groups_of(count) });
        segments = (!is_enough && count > 1).then(|| layers.len().div_ceil(count));
    }
    let text = match segments {
        Some(count) => format!(
            "Recompute the activations with checkpointing, in about {count} segments: \
             torch.utils.checkpoint.checkpoint_sequential"
        ),
        None => {
            "Recompute each layer's activations with checkpointing: torch.utils.checkpoint, or \
                 gradient_checkpointing_enable() in Transformers"
                .into()
        }
    };
    let edit = (!edit.frees.is_empty()).then_some(edit);
    Fix { kind: FixKind::Checkpointing, text, edit, is_estimate: false }
}
