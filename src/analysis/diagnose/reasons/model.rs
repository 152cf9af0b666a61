//! Blames what a PyTorch model needs for its work: activations, weights and the optimizer's state.

use foldhash::HashSet;
use gpumem_core::model::{Bytes, FixKind, Phase, ReasonKind, Role};

use super::checkpointing;
use super::search::{Candidate, Fix, ReasonSearch};
use crate::oom::known_fix;
use crate::query::{MemorySavingTechniques, Site, StackPurpose, stack_purpose};
use crate::whatif::{HistoryEdit, ScheduledBlock};

/// A chunked loss is taken to work on this share of the logits at a time.
const LOSS_CHUNK: f64 = 0.125;
/// The estimate for `no_grad` assumes that each activation is freed this many allocations later.
const LIFE_WITHOUT_GRAPH: usize = 4;

fn purpose(search: &ReasonSearch, block: &ScheduledBlock) -> Option<StackPurpose> {
    stack_purpose(&search.track.names, block.origin)
}

fn has_role(block: &ScheduledBlock, roles: &[Role]) -> bool {
    block.role.is_some_and(|role| roles.contains(&role))
}

fn is_of_a_pass(block: &ScheduledBlock) -> bool {
    has_role(block, &[Role::Activation, Role::Input])
        || (has_role(block, &[Role::Temporary])
            && matches!(block.phase, Some(Phase::Forward | Phase::Backward)))
}

/// Returns a fix for the loss's copies of the logits, which are recognised by all having one size.
fn chunked_loss(search: &ReasonSearch, all: &[usize], alive: &[usize]) -> Option<Fix> {
    let blocks = alive.iter().map(|&index| &search.blocks()[index]);
    let logits = blocks
        .filter(|it| purpose(search, it) == Some(StackPurpose::Loss))
        .map(|it| it.size)
        .max()?;
    let copies = all.iter().copied().filter(|&index| search.blocks()[index].size == logits);
    let text = "Compute the loss in chunks, or with a fused linear cross-entropy, so that the logits \
                are not all there at once";
    Some(Fix::estimated(FixKind::Chunks, text.into(), HistoryEdit::scaling(copies, LOSS_CHUNK)))
}

fn smaller_batch(search: &ReasonSearch, all: &[usize], alive: &[usize]) -> Fix {
    let first_length = |&index: &usize| search.annotation(index)?.shape.as_ref()?.first().copied();
    let inputs = alive.iter().filter(|&&index| has_role(&search.blocks()[index], &[Role::Input]));
    let text = match inputs.filter_map(first_length).max() {
        Some(1) => "The batch is 1 already, so halve the input's length or size",
        _ => "Halve the batch; `gpumem-tui fit` finds the largest that fits",
    };
    let weights = search.blocks().iter().filter(|it| has_role(it, &[Role::Parameter]));
    let weights: HashSet<_> = weights.map(|block| block.size).collect();
    let varies = |&index: &usize| {
        let block = &search.blocks()[index];
        block.phase != Some(Phase::Backward) || !weights.contains(&block.size)
    };
    let edit = HistoryEdit::scaling(all.iter().copied().filter(varies), 0.5);
    Fix::estimated(FixKind::SmallerBatch, text.into(), edit)
}

/// Returns the fixes for a pass that keeps its blocks for autograd: checkpointing if it trains,
/// `no_grad` if it evaluates, and both if nothing tells which.
fn without_saving(search: &ReasonSearch, techniques: &MemorySavingTechniques) -> Vec<Fix> {
    let blocks = search.blocks();
    let until = blocks.partition_point(|block| block.born <= search.tick);
    let Some(current) = blocks[..until].last() else { return Vec::new() };
    let length =
        blocks[..until].iter().rev().take_while(|it| it.phase == Some(Phase::Forward)).count();
    let is_saving = match current.phase {
        Some(Phase::Forward) => search.schedule.is_saving_for_backward(until - length..until),
        phase => phase == Some(Phase::Backward),
    };
    let trains = blocks.iter().any(|block| block.phase == Some(Phase::Backward));
    let evaluates = length > 0 && purpose(search, current) == Some(StackPurpose::Evaluation);
    // A run that ended well without a backward pass was not training, whatever it kept.
    let may_train = trains || (search.case.is_some() && search.iterations.count() <= 1);
    let mut fixes = Vec::new();
    if is_saving && may_train && !evaluates && !techniques.checkpoints {
        fixes.push(checkpointing::fix(search));
    }
    if is_saving && search.case.is_some() && (evaluates || !trains) {
        let (kind, text) = match evaluates {
            true => {
                (FixKind::NoGrad, "Evaluate under torch.no_grad(), so that no activations are kept")
            }
            false => (
                FixKind::Inference,
                "If this pass is not for training, run it under torch.no_grad()",
            ),
        };
        let kept =
            (until - length..blocks.len()).filter(|&it| has_role(&blocks[it], &[Role::Activation]));
        let frees = kept
            .map(|it| (it, blocks.get(it + LIFE_WITHOUT_GRAPH).map_or(usize::MAX, |it| it.born)));
        let edit = HistoryEdit { frees: frees.collect(), ..HistoryEdit::default() };
        fixes.push(Fix::estimated(kind, text.into(), edit));
    }
    fixes
}

/// Returns the fixes for the activations among these live blocks.
pub fn fixes_for_activations(search: &ReasonSearch, alive: &[usize]) -> Vec<Fix> {
    let main = search.main_block(alive).map(|index| &search.blocks()[index]);
    let Some(main) = main.filter(|block| is_of_a_pass(block)) else { return Vec::new() };
    let (names, all) = (&search.track.names, search.all_where(is_of_a_pass));
    let mut fixes = without_saving(search, &MemorySavingTechniques::of(names));
    let of_library = known_fix(names, main.origin, ReasonKind::Activations);
    fixes.extend(of_library.map(|text| Fix::untried(FixKind::Chunks, text)));
    fixes.extend(chunked_loss(search, &all, alive));
    fixes.push(smaller_batch(search, &all, alive));
    fixes
}

fn activations(search: &ReasonSearch) -> Option<Candidate> {
    let alive = search.unclaimed(search.all_where(is_of_a_pass));
    let main = search.main_block(&alive)?;
    let mut reason = search.reason_about(ReasonKind::Activations, &alive);
    let stage =
        search.analysis.stage_at(search.focus).map(|it| format!(", in {it}")).unwrap_or_default();
    let has_temporaries =
        alive.iter().any(|&it| has_role(&search.blocks()[it], &[Role::Temporary]));
    let also = if has_temporaries { " and temporaries" } else { "" };
    reason.summary = format!(
        "Activations{also} take {}{stage}. Most come from {}.",
        search.out_of_total(reason.bytes?),
        search.site(main)
    );
    Some(Candidate::need(reason, fixes_for_activations(search, &alive)))
}

/// Whether the parameters are known to be float32.
fn is_float32(search: &ReasonSearch) -> bool {
    let weights = search.unclaimed(search.all_where(|it| has_role(it, &[Role::Parameter])));
    let dtype = search.commonest(&weights, |it| search.text(search.annotation(it)?.dtype));
    dtype.is_some_and(|(dtype, _)| dtype == "float32")
}

/// Returns a fix for the temporaries of a `foreach` step, which copies every parameter at once.
fn fused_step(search: &ReasonSearch, temporaries: &[usize]) -> Option<Fix> {
    let can_fuse = |&index: &usize| match purpose(search, &search.blocks()[index]) {
        Some(StackPurpose::ForeachStep { can_fuse }) => Some(can_fuse),
        // Only Adam's step is continued from roles, and it can be fused.
        _ => (!search.blocks()[index].is_recorded && Some(index) != search.schedule.failed)
            .then_some(true),
    };
    let copies = temporaries.iter().copied().filter(|it| can_fuse(it).is_some());
    let (option, edit) = if temporaries.iter().find_map(can_fuse)? {
        ("fused=True", HistoryEdit::scaling(copies, 0.0))
    } else {
        let frees = copies.map(|index| (index, search.blocks()[index].born + 1)).collect();
        ("foreach=False", HistoryEdit { frees, ..HistoryEdit::default() })
    };
    let text = format!(
        "Give the optimizer {option}, so that its step does not copy all the parameters at once"
    );
    Some(Fix::exact(FixKind::Fused, text, edit))
}

/// Returns the words that place a site in a sentence, or none if it is no line.
fn if_line(preposition: &str, site: Site) -> String {
    match site {
        Site::Call(_) | Site::Unknown => String::new(),
        _ => format!("{preposition} {site}"),
    }
}

fn optimizer(search: &ReasonSearch, techniques: &MemorySavingTechniques) -> Option<Candidate> {
    let state = search.all_where(|it| has_role(it, &[Role::Optimizer]));
    let temporaries = search
        .all_where(|it| has_role(it, &[Role::Temporary]) && it.phase == Some(Phase::Optimizer));
    let alive = search.unclaimed(state.iter().chain(&temporaries).copied());
    let main = search.main_block(&alive)?;
    let mut reason = search.reason_about(ReasonKind::Optimizer, &alive);
    let copies = match search.size_of(&search.unclaimed(temporaries.iter().copied())) {
        Bytes::ZERO => String::new(),
        size => format!(", of which {size} is temporary copies that its step makes"),
    };
    reason.summary = format!(
        "The optimizer{} takes {}{copies}.",
        if_line(" at", search.site(main)),
        search.out_of_total(reason.bytes?)
    );
    let mut ways = Vec::from_iter(
        (!techniques.compact_state).then_some("use an 8-bit optimizer or Adafactor"),
    );
    ways.push("train fewer parameters (LoRA)");
    ways.extend((!techniques.shards).then_some("shard it over GPUs (FSDP, ZeRO)"));
    let text = format!("Shrink the optimizer's state: {}", ways.join(", or "));
    let factor = if is_float32(search) { 0.25 } else { 0.5 };
    let mut edit = HistoryEdit::scaling(state, factor);
    edit.add(&HistoryEdit::scaling(temporaries.iter().copied(), factor));
    let smaller = Fix::estimated(FixKind::SmallerOptimizer, text, edit);
    Some(Candidate::need(
        reason,
        fused_step(search, &temporaries).into_iter().chain([smaller]).collect(),
    ))
}

fn weights(search: &ReasonSearch, techniques: &MemorySavingTechniques) -> Option<Candidate> {
    let all = search.all_where(|it| has_role(it, &[Role::Parameter, Role::Gradient]));
    let alive = search.unclaimed(all.iter().copied());
    let is_parameter = |&index: &usize| has_role(&search.blocks()[index], &[Role::Parameter]);
    let parameters: Vec<_> = alive.iter().copied().filter(is_parameter).collect();
    let site = search.site(search.main_block(&parameters)?);
    let mut reason = search.reason_about(ReasonKind::Weights, &alive);
    reason.site = Some(site.to_string());
    let gradients = if parameters.len() < alive.len() { " and their gradients" } else { "" };
    reason.summary = format!(
        "The parameters{}{gradients} take {}.",
        if_line(" from", site),
        search.out_of_total(reason.bytes?)
    );
    let narrow = if is_float32(search) {
        "Keep the parameters in bfloat16"
    } else {
        "Quantise the parameters"
    };
    let shard = if techniques.shards { "use more GPUs" } else { "shard them over GPUs" };
    let text = format!("{narrow}, {shard}, or use a smaller model");
    // An optimizer's tensors have their parameter's dtype, but quantisation leaves them as they are.
    let follows = |it: &ScheduledBlock| {
        has_role(it, &[Role::Optimizer, Role::Temporary]) && it.phase == Some(Phase::Optimizer)
    };
    let state = if is_float32(search) { search.all_where(follows) } else { Vec::new() };
    let edit = HistoryEdit::scaling(all.into_iter().chain(state), 0.5);
    let fix = Fix::estimated(FixKind::NarrowerWeights, text, edit);
    Some(Candidate::need(reason, vec![fix]))
}

pub fn find(search: &mut ReasonSearch) -> Vec<Candidate> {
    let techniques = MemorySavingTechniques::of(&search.track.names);
    let found = [activations(search), optimizer(search, &techniques), weights(search, &techniques)];
    let roles = [Role::Parameter, Role::Gradient, Role::Optimizer];
    let of_model = |it: &ScheduledBlock| {
        is_of_a_pass(it) || has_role(it, &roles) || it.phase == Some(Phase::Optimizer)
    };
    search.claim(&search.all_where(of_model));
    found.into_iter().flatten().collect()
}
