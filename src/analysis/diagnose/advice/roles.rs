//! Remedies for a PyTorch training program, chosen by the role that holds the most memory.

use gpumem_core::model::{Bytes, ObjectKind, Phase, Role};
use gpumem_core::store::{LiveObject, Moment};

use super::remedy::{AdviceContext, NOTABLE_SHARE, Remedy, live_blocks};
use crate::oom::OomCase;
use crate::query::{MemorySavingTechniques, StackPurpose, stack_purpose};

/// A forward pass that keeps less than this share of its blocks is not saving them for autograd.
const SAVED_SHARE: f64 = 0.15;
const MIN_SAVED: usize = 8;

/// A PyTorch training program at the moment of its OOM: its phase, and what each block is for, such
/// as a gradient or an activation.
struct TrainingAtOom<'a> {
    case: &'a OomCase<'a>,
    moment: Moment<'a>,
    context: &'a AdviceContext<'a>,
    habits: MemorySavingTechniques,
    phase: Phase,
    request: Bytes,
}

impl<'a> TrainingAtOom<'a> {
    fn of(case: &'a OomCase<'a>, context: &'a AdviceContext<'a>) -> Option<Self> {
        let moment = case.moment?;
        let phase = context.analysis.stage_at(context.event)?.phase;
        let habits = MemorySavingTechniques::of(&moment.track.names);
        let request = case.requested.unwrap_or_default();
        Some(Self { case, moment, context, phase, habits, request })
    }

    fn of_role(&self, role: Role) -> impl Iterator<Item = LiveObject<'_>> {
        let (track, analysis) = (self.moment.track, self.context.analysis);
        live_blocks(self.moment).filter(move |&block| analysis.role(track, block) == Some(role))
    }

    fn held_by(&self, role: Role) -> Bytes {
        self.of_role(role).map(|block| block.object.requested).sum()
    }

    fn share(&self, size: Bytes) -> f64 {
        size.fraction_of(self.moment.totals().committed + self.request)
    }

    /// Builds a remedy, or returns `None` if `stake` is too small to be the cause.
    fn remedy(&self, stake: Bytes, advice: String) -> Option<Remedy> {
        (self.share(stake) >= NOTABLE_SHARE).then_some(Remedy { stake, advice })
    }

    fn purpose_of_request(&self) -> Option<StackPurpose> {
        stack_purpose(&self.moment.track.names, self.case.origin)
    }

    /// Returns a remedy for the loss's copies of the logits, which are recognised by all having one
    /// size.
    fn loss(&self) -> Option<Remedy> {
        let names = &self.moment.track.names;
        let is_loss =
            |it: &LiveObject| stack_purpose(names, it.object.origin) == Some(StackPurpose::Loss);
        let made = live_blocks(self.moment).filter(is_loss).map(|block| block.object.requested);
        let asked = (self.purpose_of_request() == Some(StackPurpose::Loss)).then_some(self.request);
        let logits = made.chain(asked).max()?;
        let passing = self.of_role(Role::Activation).chain(self.of_role(Role::Temporary));
        let sizes = passing.map(|block| block.object.requested).chain([self.request]);
        let stake: Bytes = sizes.filter(|&size| size == logits).sum();
        let advice = format!(
            "Compute the loss in chunks, or with a fused linear cross-entropy: copies of the logits \
             take {stake}."
        );
        self.remedy(stake, advice)
    }

    /// Whether the forward pass under way keeps its intermediates, as it does only for autograd.
    fn is_saving_for_backward(&self) -> bool {
        let AdviceContext { analysis, event, .. } = *self.context;
        let Some((_, pass)) = analysis.stages().find(|(_, events)| events.contains(&event)) else {
            return false;
        };
        let births = self.moment.track.births(pass.start..event);
        let made = births.filter(|it| it.object.kind == ObjectKind::Block).count();
        let kept = live_blocks(self.moment).filter(|block| block.born >= pass.start).count();
        kept >= MIN_SAVED && kept as f64 >= made as f64 * SAVED_SHARE
    }

    fn activations(&self) -> Vec<Option<Remedy>> {
        let stake = self.held_by(Role::Activation);
        let hold = format!("Activations hold {stake} of the {} in use.", self.moment.totals().used);
        let is_saving = match self.phase {
            Phase::Forward => self.is_saving_for_backward(),
            phase => phase == Phase::Backward,
        };
        let mut stages = self.context.analysis.stages();
        let trains = stages.any(|(stage, _)| stage.phase == Phase::Backward);
        let evaluates = self.phase == Phase::Forward
            && self.purpose_of_request() == Some(StackPurpose::Evaluation);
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
        advice.into_iter().map(|advice| self.remedy(stake, advice)).collect()
    }

    /// Whether the inputs' first dimension is 1. It is false if their shapes are unknown.
    fn is_batch_of_one(&self) -> bool {
        let shapes = self.of_role(Role::Input).filter_map(|block| {
            self.moment.track.annotation(block.object.id)?.shape.as_ref()?.first().copied()
        });
        shapes.max() == Some(1)
    }

    /// Returns the bytes that scale with the input, including the failed request.
    fn input_dependent_bytes(&self) -> Option<Bytes> {
        let roles = [Role::Activation, Role::Temporary, Role::Input];
        let held = || roles.into_iter().map(|role| self.held_by(role)).sum::<Bytes>();
        matches!(self.phase, Phase::Forward | Phase::Backward).then(|| held() + self.request)
    }

    /// Returns the remedy of a smaller input. Its bytes are halved so that it ranks below remedies
    /// that do not change the training.
    fn inputs(&self) -> Option<Remedy> {
        let all = self.input_dependent_bytes()?;
        let how = if self.is_batch_of_one() {
            "The batch is 1 already, so shorten or shrink the input"
        } else {
            "Use a smaller batch or shorter sequences"
        };
        let remedy = self.remedy(all, format!("{how}: {all} grows with it."))?;
        Some(Remedy { stake: all / 2, ..remedy })
    }

    fn optimizer_state(&self) -> Option<Remedy> {
        let held = self.held_by(Role::Optimizer);
        let mut ways = vec!["train fewer parameters (LoRA)"];
        ways.extend((!self.habits.compact_state).then_some("use an 8-bit optimizer or Adafactor"));
        ways.extend((!self.habits.shards).then_some("shard it over GPUs (FSDP, ZeRO)"));
        self.remedy(held, format!("The optimizer's state holds {held}: {}.", ways.join(", or ")))
    }

    /// Returns a remedy for parameters and gradients. It counts half their bytes, the most that a
    /// narrower type is sure to save.
    fn weights(&self) -> Option<Remedy> {
        let held = self.held_by(Role::Parameter) + self.held_by(Role::Gradient);
        let track = self.moment.track;
        let mut notes =
            self.of_role(Role::Parameter).filter_map(|it| track.annotation(it.object.id));
        let is_wide = notes.any(|note| track.names.text(note.dtype) == "float32");
        let narrow = if is_wide { "keep them in bfloat16" } else { "quantise them" };
        let shard = if self.habits.shards { "use more GPUs" } else { "shard them over GPUs" };
        let advice = format!(
            "Parameters and their gradients hold {held}: {narrow}, {shard}, or use a smaller model."
        );
        Some(Remedy { stake: held / 2, ..self.remedy(held, advice)? })
    }
}

/// Suggests `gpumem-tui fit` if most of the memory scales with the batch size.
pub fn suggest_fit(case: &OomCase, context: &AdviceContext) -> Option<String> {
    let training = TrainingAtOom::of(case, context)?;
    let advice = "To find the largest batch that fits: gpumem-tui fit -- python train.py --batch {}. \
                  Given this run, as BATCH=FILE, it makes an estimate.";
    let is_mostly_batch =
        training.share(training.input_dependent_bytes()?) > 0.5 && !training.is_batch_of_one();
    is_mostly_batch.then(|| advice.into())
}

pub fn remedies(case: &OomCase, context: &AdviceContext) -> Vec<Option<Remedy>> {
    let Some(training) = TrainingAtOom::of(case, context) else { return Vec::new() };
    let mut remedies = training.activations();
    remedies.extend([training.loss(), training.inputs()]);
    remedies.extend([training.optimizer_state(), training.weights()]);
    remedies
}
