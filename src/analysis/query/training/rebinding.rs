//! Recognises weights that an update replaces, as in `p.data = p.data - step`, instead of changing
//! them in place.

use std::collections::BTreeMap;

use gpumem_core::model::{Bytes, EventId, FastMap, Phase};

use super::clues::AllocatingCode;
use super::evidence::RoleEvidence;
use super::inference::RoleInference;
use super::requests::TensorRequest;

/// Returns whether the model runs again without being rebuilt or moved, and so must still have
/// weights.
fn keeps_its_model(run: &RoleInference, pass: usize) -> bool {
    let mut later = run.passes[pass + 1..].iter().map(|later| later.phase);
    later.find(|phase| matches!(phase, Phase::Setup | Phase::Forward)) != Some(Phase::Setup)
}

/// Marks the replacement of each weight that an update frees: the newest block of the same size
/// that outlives the pass.
pub fn classify(run: &mut RoleInference, candidates: &[&TensorRequest]) {
    let Some(last) = run.requests.last() else { return };
    let weights = candidates.iter().filter(|block| run.evidence(block) == RoleEvidence::Weight);
    let freed = weights.filter(|block| block.is_ever_freed());
    let mut sizes_by_free: BTreeMap<EventId, Bytes> = freed.map(|it| (it.died, it.size)).collect();
    for pass in 1..run.passes.len() {
        let members = run.members(pass);
        let end = run.start_of(pass + 1);
        let frees = sizes_by_free.range(members[0].born..end.unwrap_or(EventId::NEVER));
        let frees: Vec<_> = frees.map(|(&died, &size)| (died, size)).collect();
        let is_update = matches!(run.passes[pass].phase, Phase::Optimizer | Phase::Between);
        if frees.is_empty() || !is_update || !keeps_its_model(run, pass) {
            continue;
        }
        let mut unseen = members.iter().peekable();
        let mut lasting = FastMap::<Bytes, Vec<&TensorRequest>>::default();
        for (died, size) in frees {
            while let Some(block) = unseen.next_if(|block| block.born < died) {
                let lasts = block.outlives(end.unwrap_or(last.born));
                if lasts && block.clue.code != AllocatingCode::OptimizerState {
                    lasting.entry(block.size).or_default().push(block);
                }
            }
            // After the last request, a free may be the program's exit.
            let is_successor = |block: &mut &TensorRequest| {
                died < last.born || run.precedent(block) == Some(RoleEvidence::UpdatedWeight)
            };
            if let Some(block) = lasting.get_mut(&size).and_then(|it| it.pop_if(is_successor)) {
                run.set_precedent(block, RoleEvidence::UpdatedWeight);
                if block.is_ever_freed() {
                    sizes_by_free.insert(block.died, size);
                }
            }
        }
    }
}
