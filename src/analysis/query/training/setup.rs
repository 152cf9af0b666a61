//! Classifies the blocks allocated outside the passes: the model before the loop, and batches
//! between iterations.

use std::collections::BTreeSet;

use gpumem_core::model::{Bytes, EventId, KIB, NameTable, Phase, Role, StackFrame};

use super::clues::AllocatingCode;
use super::evidence::RoleEvidence;
use super::inference::RoleInference;
use super::requests::TensorRequest;
use super::sizes::SizeCounts;

/// The largest size of a normalisation layer's running statistics. They have one four-byte value
/// per channel, and such layers have fewer than 16,384 channels.
const LARGEST_STATISTICS: Bytes = Bytes(64 * KIB.0);
/// If this share of a model's layer bytes has gradients, the whole model is trained, so a block
/// without a gradient is a buffer. Below it, as with LoRA, such a block is taken for a frozen
/// weight.
const WHOLLY_TRAINED: f64 = 0.9;

/// Caching allocator requests that are candidates for a model's parameters or buffers.
type RequestSelection<'a> = Vec<&'a TensorRequest>;

/// The event that a block made in this pass must outlive to be of any use to the model.
fn first_use(run: &RoleInference, pass: usize) -> EventId {
    let forward = run.next_forward(pass).and_then(|forward| run.start_of(forward));
    forward.unwrap_or(run.last_of(pass).born)
}

fn is_of_model(block: &TensorRequest) -> bool {
    matches!(block.clue.code, AllocatingCode::Layer | AllocatingCode::Constructor)
}

/// Returns the blocks that may be weights, before gradients are known. Those allocated by model
/// code come first.
pub fn weight_candidates<'a>(
    run: &RoleInference<'a>,
    earlier: &'a [TensorRequest],
) -> RequestSelection<'a> {
    let mut candidates: Vec<_> = earlier.iter().filter(|block| is_of_model(block)).collect();
    for (pass, members) in run.passes_of(Phase::Setup) {
        let first_use = first_use(run, pass);
        let lasting = members.iter().filter(|block| block.outlives(first_use));
        candidates.extend(
            lasting.filter(|it| is_of_model(it) || it.clue.code == AllocatingCode::Unknown),
        );
    }
    candidates.sort_by_key(|block| (block.clue.code != AllocatingCode::Layer, !is_of_model(block)));
    candidates
}

/// Removes and returns the candidates that `Module.to` moved as buffers. In every version, its
/// `_apply` moves parameters on one line and buffers on a later one, so the line number tells them
/// apart if both occur.
pub fn take_moved_buffers<'a>(
    names: &NameTable,
    candidates: &mut RequestSelection<'a>,
) -> RequestSelection<'a> {
    let line = |block: &TensorRequest| {
        let is_apply = |frame: &&StackFrame| names.text(frame.function) == "_apply";
        let frame = names.frames(block.origin).find(is_apply)?;
        names.text(frame.file).ends_with("module.py").then_some(frame.line)
    };
    let lines: BTreeSet<u32> = candidates.iter().filter_map(|block| line(block)).collect();
    let buffers_line = lines.last().copied().filter(|_| lines.len() > 1);
    candidates.extract_if(.., |it| buffers_line.is_some() && line(it) == buffers_line).collect()
}

/// Returns the sizes of the likely weights, which are the sizes to expect of gradients.
pub fn weight_sizes(candidates: &[&TensorRequest]) -> SizeCounts {
    let has_model = candidates.iter().any(|block| is_of_model(block));
    SizeCounts::of(candidates.iter().copied().filter(|block| is_of_model(block) || !has_model))
}

/// Classifies every block allocated outside the passes, assuming for now that none is a weight.
pub fn classify_data(run: &mut RoleInference) {
    for (pass, members) in [run.passes_of(Phase::Setup), run.passes_of(Phase::Between)].concat() {
        let first_use = first_use(run, pass);
        let forward = run.next_forward(pass);
        let is_last_batch = forward.is_some_and(|forward| run.is_in_last_iteration(forward));
        let model_end = members.iter().rfind(|block| is_of_model(block)).map(|block| block.born);
        let is_setup = run.passes[pass].phase == Phase::Setup;
        for block in members {
            let reason = match block.clue.code {
                _ if !block.outlives(first_use) => RoleEvidence::ShortLived,
                AllocatingCode::OptimizerState => RoleEvidence::OptimizerState,
                AllocatingCode::Buckets => RoleEvidence::Buckets,
                _ if forward.is_some() && !run.keeps(block) => {
                    run.set_precedent(block, RoleEvidence::Batch);
                    continue;
                }
                _ if run.precedent(block) == Some(RoleEvidence::Batch) => RoleEvidence::Batch,
                _ if is_last_batch && Some(block.born) > model_end => RoleEvidence::Batch,
                _ if is_setup => RoleEvidence::KeptFromSetup,
                _ if forward.is_none() && block.is_ever_freed() => RoleEvidence::ShortLived,
                _ => RoleEvidence::Kept,
            };
            run.set(block, reason);
        }
    }
}

/// Picks out the weights among the candidates, now that the gradients' sizes are known.
pub fn classify_weights(
    run: &mut RoleInference,
    blocks: &[&TensorRequest],
    gradients: &SizeCounts,
) {
    let mut unclaimed = gradients.clone();
    let layers = blocks.iter().filter(|block| block.clue.code == AllocatingCode::Layer);
    let layers: Bytes = layers.map(|block| block.size).sum();
    let is_wholly_trained =
        !gradients.is_empty() && gradients.total().fraction_of(layers) >= WHOLLY_TRAINED;
    for block in blocks {
        let is_like_buffer =
            block.size <= LARGEST_STATISTICS || block.clue.code == AllocatingCode::Constructor;
        let reason = match (is_of_model(block), unclaimed.take(block.size)) {
            (true, false) if is_wholly_trained && is_like_buffer => RoleEvidence::Buffer,
            (true, _) => RoleEvidence::Weight,
            // An input can have a gradient too.
            (false, true) if run.keeps(block) => RoleEvidence::WeightBySize,
            (false, _) => continue,
        };
        run.set(block, reason);
    }
}

/// Finds the weights of a model that a user's `__init__` builds after the loop has begun. Any class
/// may allocate there, so a weight must also get a gradient and last into a further iteration.
pub fn classify_later_weights(run: &mut RoleInference) {
    for (pass, members) in run.passes_of(Phase::Between) {
        if !members.iter().any(is_of_model) {
            continue;
        }
        let Some(forward) = run.next_forward(pass) else { continue };
        let Some(next) = run.next_forward(forward) else { continue };
        let iteration = (forward..next).flat_map(|pass| run.members(pass));
        let gradients = iteration.filter(|block| run.evidence(block).role() == Role::Gradient);
        let mut gradients = SizeCounts::of(gradients);
        for block in members.iter().filter(|block| is_of_model(block)) {
            if block.outlives(run.last_of(next).born) && gradients.take(block.size) {
                run.set(block, RoleEvidence::Weight);
            }
        }
    }
}
