//! Changes to the program, by whose bytes filled the card.

use super::{Lever, Setting};
use crate::diagnose::case::Case;
use crate::diagnose::growth::growth_up_to;
use crate::model::{Bytes, FastMap, Kind, MemoryKind, Phase, PoolKind, Role, State};
use crate::query::{Habits, Purpose, purpose};
use crate::store::{Alive, Moment};

/// A role that holds less than this share of what the program has is not what filled the card.
const NOTABLE_SHARE: f64 = 0.10;
/// A pass that keeps fewer of its blocks than this is not saving them for autograd.
const SAVED_SHARE: f64 = 0.15;
const FEWEST_SAVED: usize = 8;
/// One result that is as large as some older array is chance.
const FEWEST_DONATED: usize = 2;

fn blocks(moment: Moment<'_>) -> impl Iterator<Item = Alive<'_>> {
    moment.objects().filter(|it| it.object.kind == Kind::Block && it.object.state != State::Pending)
}

fn garbage(moment: Moment) -> Option<Lever> {
    let is_garbage = |block: &Alive| {
        moment.track.annotation(block.object.id).is_some_and(|note| note.is_garbage)
    };
    let stake: Bytes = blocks(moment).filter(is_garbage).map(|block| block.object.size).sum();
    let advice = format!(
        "Call gc.collect() in the loop, or break the reference cycle: {stake} is garbage that \
         Python has not yet collected."
    );
    (stake.share_of(moment.totals().used) >= NOTABLE_SHARE).then_some(Lever { stake, advice })
}

/// Garbage, or else what has piled up from one iteration to the next.
pub fn leak(case: &Case, setting: &Setting) -> Option<Lever> {
    let moment = case.moment.filter(|_| !case.is_in_the_lab())?;
    garbage(moment).or_else(|| {
        let findings = growth_up_to(moment, setting.study, setting.index);
        let finding = findings.into_iter().find(|it| it.memory == MemoryKind::Device)?;
        let stake = finding.bytes;
        let advice = format!("{} {stake} is at stake.", finding.advice?);
        (stake.share_of(moment.totals().used) >= NOTABLE_SHARE).then_some(Lever { stake, advice })
    })
}

/// The request was for the intermediates of one compiled function.
fn temporaries(case: &Case) -> Option<Lever> {
    let stake = case.requested.filter(|_| case.temporaries.len() > 1)?;
    let advice = format!(
        "The compiled function's temporaries take {stake}. Work through its input in chunks \
         (jax.lax.map with batch_size), or under grad, recompute them with jax.checkpoint."
    );
    Some(Lever { stake, advice })
}

pub fn for_one_request(case: &Case) -> Option<String> {
    temporaries(case).map(|lever| lever.advice)
}

/// A jitted call was making results as large as arrays that were still alive, as a training step
/// does with its state. Had those been donated, it would not have asked.
fn donation(case: &Case, moment: Moment, index: usize) -> Option<Lever> {
    let track = moment.track;
    let is_this_calls = |&index: &usize| match track.versions(index) {
        (None, Some(new)) => new.kind != Kind::Block || new.origin == case.origin,
        (old, _) => old.is_none_or(|old| old.kind != Kind::Block),
    };
    let start = (0..index).rev().take_while(is_this_calls).last().unwrap_or(index);
    let mut older = FastMap::<Bytes, usize>::default();
    let mut results = Vec::from_iter(case.requested);
    for block in blocks(moment).filter(|block| block.object.pool == case.pool.pool) {
        if block.born < start {
            *older.entry(block.object.requested).or_default() += 1;
        } else {
            results.push(block.object.requested);
        }
    }
    let has_a_twin = |size: &Bytes| match older.get_mut(size) {
        Some(count @ 1..) => {
            *count -= 1;
            true
        }
        _ => false,
    };
    results.retain(has_a_twin);
    let stake: Bytes = results.iter().copied().sum();
    let advice = format!(
        "The call holds its arguments and results of the same sizes at once. If the results replace \
         them, donate them with jax.jit(donate_argnums=…): at least {stake} is at stake."
    );
    let is_notable = stake.share_of(moment.totals().used) >= NOTABLE_SHARE;
    (results.len() >= FEWEST_DONATED && is_notable).then_some(Lever { stake, advice })
}

/// A PyTorch program at its failure, with its blocks' roles.
struct Training<'a> {
    case: &'a Case<'a>,
    moment: Moment<'a>,
    setting: &'a Setting<'a>,
    habits: Habits,
    phase: Phase,
    request: Bytes,
}

impl Training<'_> {
    fn of_role(&self, role: Role) -> impl Iterator<Item = Alive<'_>> {
        let track = self.moment.track;
        blocks(self.moment).filter(move |&it| self.setting.study.role(track, it) == Some(role))
    }

    fn held_by(&self, role: Role) -> Bytes {
        self.of_role(role).map(|block| block.object.requested).sum()
    }

    fn share(&self, size: Bytes) -> f64 {
        size.share_of(self.moment.totals().committed + self.request)
    }

    /// `None` for a stake too small to be the cause.
    fn lever(&self, stake: Bytes, advice: String) -> Option<Lever> {
        (self.share(stake) >= NOTABLE_SHARE).then_some(Lever { stake, advice })
    }

    fn purpose_of_request(&self) -> Option<Purpose> {
        purpose(&self.moment.track.names, self.case.origin)
    }

    fn optimizer_step(&self) -> Option<Lever> {
        let Purpose::ForeachStep { can_fuse } = self.purpose_of_request()? else { return None };
        let option = if can_fuse { "fused=True" } else { "foreach=False" };
        let held = self.held_by(Role::Temporary) + self.request;
        let advice = format!(
            "Give the optimizer {option}. Its step makes temporary copies of all the parameters at \
             once, and had asked for {held} of them."
        );
        // It costs nothing, and without it the step needs still more, so it comes first.
        Some(Lever { stake: Bytes::MAX, advice })
    }

    /// The logits and their gradients all have one size.
    fn loss(&self) -> Option<Lever> {
        let names = &self.moment.track.names;
        let is_loss = |block: &Alive| purpose(names, block.object.origin) == Some(Purpose::Loss);
        let made = blocks(self.moment).filter(is_loss).map(|block| block.object.requested);
        let asked = (self.purpose_of_request() == Some(Purpose::Loss)).then_some(self.request);
        let logits = made.chain(asked).max()?;
        let passing = self.of_role(Role::Activation).chain(self.of_role(Role::Temporary));
        let sizes = passing.map(|block| block.object.requested).chain([self.request]);
        let stake: Bytes = sizes.filter(|&size| size == logits).sum();
        let advice = format!(
            "Compute the loss in chunks, or with a fused linear cross-entropy: copies of the logits \
             take {stake}."
        );
        self.lever(stake, advice)
    }

    /// Whether the forward pass under way keeps its intermediates, as it does only for autograd.
    fn is_saving_for_backward(&self) -> bool {
        let Setting { study, index, .. } = *self.setting;
        let track = self.moment.track;
        let Some((_, pass)) = study.stages().find(|(_, events)| events.contains(&index)) else {
            return false;
        };
        let is_birth = |&event: &usize| matches!(track.versions(event), (None, Some(new)) if new.kind == Kind::Block);
        let made = (pass.start..index).filter(is_birth).count();
        let kept = blocks(self.moment).filter(|block| block.born >= pass.start).count();
        kept >= FEWEST_SAVED && kept as f64 >= made as f64 * SAVED_SHARE
    }

    fn activations(&self) -> Vec<Option<Lever>> {
        let stake = self.held_by(Role::Activation);
        let hold = format!("Activations hold {stake} of the {} in use.", self.moment.totals().used);
        let is_saving = match self.phase {
            Phase::Forward => self.is_saving_for_backward(),
            phase => phase == Phase::Backward,
        };
        let mut stages = self.setting.study.stages();
        let trains = stages.any(|(stage, _)| stage.phase == Phase::Backward);
        let evaluates =
            self.phase == Phase::Forward && self.purpose_of_request() == Some(Purpose::Evaluation);
        let no_grad = "under torch.no_grad(), so that they are not kept for a backward pass";
        let mut advice = Vec::new();
        if is_saving && evaluates {
            advice.push(format!("{hold} Evaluate {no_grad}."));
        } else if is_saving && !self.habits.checkpoints {
            advice.push(format!(
                "{hold} Recompute them with checkpointing: torch.utils.checkpoint, or \
                 gradient_checkpointing_enable() in Transformers."
            ));
        }
        if is_saving && !evaluates && !trains {
            advice.push(format!("If this pass is not for training, run it {no_grad}."));
        }
        advice.into_iter().map(|advice| self.lever(stake, advice)).collect()
    }

    /// The first extent of the inputs, where their shapes are known.
    fn is_batch_of_one(&self) -> bool {
        let shapes = self.of_role(Role::Input).filter_map(|block| {
            self.moment.track.annotation(block.object.id)?.shape.as_ref()?.first().copied()
        });
        shapes.max() == Some(1)
    }

    /// All that grows with the input. It changes the training, so it ranks below what does not.
    fn inputs(&self) -> Option<Lever> {
        if !matches!(self.phase, Phase::Forward | Phase::Backward) {
            return None;
        }
        let roles = [Role::Activation, Role::Temporary, Role::Input];
        let all = roles.into_iter().map(|role| self.held_by(role)).sum::<Bytes>() + self.request;
        let how = if self.is_batch_of_one() {
            "The batch is 1 already, so shorten or shrink the input"
        } else {
            "Put less through at once, with fewer samples a step or shorter ones"
        };
        let lever = self.lever(all, format!("{how}: {all} grows with it."))?;
        Some(Lever { stake: all / 2, ..lever })
    }

    fn optimizer_state(&self) -> Option<Lever> {
        let held = self.held_by(Role::Optimizer);
        let mut ways = vec!["train fewer parameters (LoRA)"];
        ways.extend(
            (!self.habits.has_8_bit_state).then_some("use an 8-bit optimizer or Adafactor"),
        );
        ways.extend((!self.habits.shards).then_some("shard it over GPUs (FSDP, ZeRO)"));
        self.lever(held, format!("The optimizer's state holds {held}: {}.", ways.join(", or ")))
    }

    /// Halving their width is the most that can be counted on.
    fn weights(&self) -> Option<Lever> {
        let held = self.held_by(Role::Parameter) + self.held_by(Role::Gradient);
        let track = self.moment.track;
        let is_wide = self.of_role(Role::Parameter).any(|block| {
            track
                .annotation(block.object.id)
                .is_some_and(|it| track.names.text(it.dtype) == "float32")
        });
        let narrow = if is_wide { "keep them in bfloat16" } else { "quantise them" };
        let shard = if self.habits.shards { "use more GPUs" } else { "shard them over GPUs" };
        let advice = format!(
            "Parameters and their gradients hold {held}: {narrow}, {shard}, or use a smaller model."
        );
        Some(Lever { stake: held / 2, ..self.lever(held, advice)? })
    }
}

pub fn levers(case: &Case, setting: &Setting) -> Vec<Lever> {
    let Some(moment) = case.moment.filter(|_| !case.is_in_the_lab()) else { return Vec::new() };
    let mut levers = vec![temporaries(case)];
    if case.is(PoolKind::Xla) && moment.track.names.frames(case.origin).next().is_some() {
        levers.push(donation(case, moment, setting.index));
    }
    if let Some(stage) = setting.study.stage_at(setting.index) {
        let training = Training {
            case,
            moment,
            setting,
            habits: Habits::of(&moment.track.names),
            phase: stage.phase,
            request: case.requested.unwrap_or_default(),
        };
        levers.extend(training.activations());
        levers.extend([training.optimizer_step(), training.loss(), training.inputs()]);
        levers.extend([training.optimizer_state(), training.weights()]);
    }
    levers.into_iter().flatten().collect()
}
