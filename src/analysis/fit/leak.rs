//! Detects whether a run leaks memory, in which case no size is safe.

use gpumem_core::model::{Bytes, FastMap, MemoryKind, OriginId};
use itertools::Itertools;

use super::block::RecordedBlock;
use super::run::RecordedRun;

/// Many runs have just this many iterations, which is too few for the general leak detection.
const SHORT_RUN: usize = 3;
/// Growth of less than this per iteration may be the loss values that a program logs.
const NOTABLE_LEFTOVER: Bytes = Bytes::mib(2);

/// For a short training run, returns the most bytes that any one stack leaves live in every round,
/// if that is notable.
fn leftover(run: &RecordedRun) -> Option<Bytes> {
    if run.iterations != SHORT_RUN || !run.trains() {
        return None;
    }
    // A program frees everything as it exits.
    let end = run.blocks.last()?.made;
    let is_left = |it: &&RecordedBlock| !it.is_lasting() && it.freed.is_none_or(|at| at > end);
    // The first input is made before the first pass, so the set-up counts as a round.
    let mut left = FastMap::<_, Vec<Bytes>>::default();
    for round in &run.rounds {
        let blocks = run.blocks_in(round).iter().filter(is_left).map(|it| (it.origin, it.size));
        for (origin, size) in blocks.into_grouping_map().sum() {
            left.entry(origin).or_default().push(size);
        }
    }
    // Blocks without a stack have nothing in common.
    left.remove(&OriginId::default());
    let always = left.into_values().filter(|each| each.len() >= SHORT_RUN);
    always.filter_map(|each| each.into_iter().min()).max().filter(|&size| size >= NOTABLE_LEFTOVER)
}

/// Returns the warning for a run whose used memory keeps rising.
pub fn warning(run: &RecordedRun) -> Option<String> {
    let findings = crate::diagnose::growth(run.track().latest(), &run.analysis);
    let detail = match findings.iter().find(|finding| finding.memory == MemoryKind::Device) {
        Some(leak) => leak.site.as_ref().map(|site| format!(", from {site}")).unwrap_or_default(),
        None => format!(", by {} in each of its {SHORT_RUN} iterations", leftover(run)?),
    };
    Some(format!(
        "Used memory keeps rising in the run at size {}{detail}. Until that leak is fixed, a long \
         run fails at any size.",
        run.size
    ))
}
