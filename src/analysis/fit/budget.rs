//! Works out how much memory the predicted runs get, and under which allocator settings.

use gpumem_core::model::{AllocConfVariable, Bytes, TorchSettings, XlaFraction, XlaSettings};
use itertools::Itertools;

use super::error::FitError;
use super::run::RecordedRun;
use crate::oom::DRIVER_SLACK;
use crate::whatif::{
    AllocatorSetup, AskedSettings, MemoryBounds, NOTABLE_OTHERS, TargetGpu, WhatIfError,
    WhatIfQuestion, WorkloadDetail, torch_fraction, xla,
};

const EXPANDABLE: &str = "expandable_segments:True";
/// The allowance for what kernels and libraries add to a new context, which a snapshot does not
/// show. Training a Llama added 411 MiB on an H200.
const UNSEEN_LIBRARIES: Bytes = Bytes::mib(512);
/// Enough decimal places for a memory fraction to resolve one page of any GPU.
const DECIMALS: usize = 7;

/// The device memory that a predicted run may use, and the allocator settings that it runs under.
#[derive(Clone)]
pub struct MemoryBudget {
    pub setup: AllocatorSetup,
    pub bounds: MemoryBounds,
    /// A noun phrase for the user that says what sets the limit.
    pub origin: &'static str,
    /// How much of the budget may not really be available.
    pub uncertainty: Bytes,
    /// A size that was seen to run out of memory within this budget, which overrides any replay.
    pub fails_from: Option<u64>,
    /// Whether the run hit a limit that is not recorded, and that may be well above this budget.
    pub is_lower_bound: bool,
    /// Whether the program's own changes to its limit still apply.
    pub keeps_limits: bool,
    pub notes: Vec<String>,
}

fn setup(
    reference: &RecordedRun,
    question: &WhatIfQuestion,
    bounds: MemoryBounds,
) -> Result<AllocatorSetup, FitError> {
    let recorded = &reference.workload;
    match (&recorded.caches[0].setup, &question.asked) {
        (AllocatorSetup::Torch { conf, .. }, None | Some(AskedSettings::Torch(_))) => {
            let conf = match &question.asked {
                Some(AskedSettings::Torch(asked)) => asked.clone(),
                // Like the driver, expandable segments map pages and leave few holes.
                _ if recorded.detail == WorkloadDetail::PlainRequests => EXPANDABLE.into(),
                _ => conf.clone(),
            };
            let fraction = torch_fraction(&conf);
            let share = fraction.zip(bounds.gpu).map(|(fraction, gpu)| gpu.scaled(fraction));
            let is_unsized = fraction.is_some() && question.limit.or(share).is_none();
            if is_unsized && question.asked.is_some() {
                return Err(WhatIfError::TorchNeedsGpu.into());
            }
            Ok(AllocatorSetup::Torch { conf, limit: recorded.torch_limit(question).or(share) })
        }
        (AllocatorSetup::Xla { .. }, None | Some(AskedSettings::Xla(_))) => {
            let setup = xla::as_asked(recorded, question)?;
            let default =
                |gpu| xla::with_fraction(gpu, XlaFraction::FIXED_DEFAULT, setup.preallocates());
            Ok(bounds.gpu.filter(|_| setup.limit().is_none()).map(default).unwrap_or(setup))
        }
        _ => Err(FitError::OtherAllocator),
    }
}

/// Returns the memory fraction that allows all of `limit`. PyTorch truncates its product with the
/// GPU's size, so the nearest fraction can allow a byte less.
fn fraction_for(limit: Bytes, gpu: Bytes) -> f64 {
    let nearest = limit.fraction_of(gpu);
    if nearest * (gpu.0 as f64) < limit.0 as f64 { nearest.next_up() } else { nearest }
}

impl MemoryBudget {
    /// Derives the budget from `reference`, the run that reveals most about the GPU's available
    /// memory.
    pub fn of(reference: &RecordedRun, question: &WhatIfQuestion) -> Result<Self, FitError> {
        let workload = &reference.workload;
        let mut bounds = workload.bounds;
        let question = &question.resolve_share(bounds.gpu)?;
        let keeps_limits = question.keeps_limits();
        let mut uncertainty = Bytes::ZERO;
        let mut notes = Vec::new();
        let (context, others) =
            workload.sampled_overhead.map(|it| (it.overhead, it.others)).unzip();
        let is_unified = xla::settings(workload, question).is_unified();
        if let Some(TargetGpu { total, room }) = question.gpu {
            let room = room.min(total.saturating_sub(context.unwrap_or_default()));
            bounds =
                MemoryBounds { room: Some(room.saturating_sub(DRIVER_SLACK)), gpu: Some(total) };
            if context.is_none() {
                uncertainty = UNSEEN_LIBRARIES;
                notes.push(format!(
                    "The files do not show what kernels and libraries take outside the allocator, \
                     so the safe size leaves {uncertainty} for that."
                ));
            }
        } else if question.limit > bounds.gpu && bounds.gpu.is_some() && !is_unified {
            bounds = MemoryBounds::default();
            notes.push("The limit is more than the recorded GPU has.".into());
        }
        let ranks = if question.gpu.is_none() { reference.peer_rank_peaks() } else { Vec::new() };
        let of_ranks = ranks.iter().copied().sum::<Bytes>().min(others.unwrap_or_default());
        if !ranks.is_empty() {
            let count = ranks.len() as u64 + 1;
            bounds.room = bounds.room.map(|room| (room + of_ranks) / count);
            notes.push(format!("{count} ranks share this GPU, so each gets an equal part of it."));
        }
        if is_unified {
            bounds.room = None;
            let note = "With unified memory, what the GPU cannot hold needs as much host memory.";
            notes.push(note.into());
        }
        let is_lower_bound = keeps_limits && workload.has_inferred_limit;
        let limit = workload.caches[0].setup.limit();
        let has_no_more = question.gpu.is_none()
            && question.asked.is_none()
            && question.limit.is_none_or(|asked| Some(asked) <= limit.or(workload.bounds.room));
        let fails_from = (has_no_more && reference.has_failed()).then_some(reference.size);
        let setup = setup(reference, question, bounds)?;
        if let Some(own) = limit.filter(|&own| question.limit > Some(own) && !reference.is_xla())
            && !workload.has_inferred_limit
        {
            notes.push(format!("The run had a limit of {own}, which must be raised for this."));
        }
        let is_capped = setup.limit().is_some_and(|cap| bounds.room.is_none_or(|room| cap <= room));
        let others = others.unwrap_or_default().saturating_sub(of_ranks);
        if others > NOTABLE_OTHERS && !is_capped && question.gpu.is_none() {
            notes.push(format!(
                "Other processes held {others}, which is left to them. --sim gives a whole GPU."
            ));
        }
        let keeps_share = question.asked.is_none() && question.limit.is_none();
        if reference.is_xla() && question.gpu.is_some() && keeps_share {
            notes.push("XLA gets the share of the GPU that it had. --conf sets another.".into());
        }
        let origin = match (is_capped, &setup) {
            (true, _) if question.limit.is_some() => "the limit that was given",
            (true, _) if is_lower_bound => "the most that the failed run held",
            (true, AllocatorSetup::Xla { .. }) => "XLA's share of the GPU",
            (true, AllocatorSetup::Torch { .. }) => "PyTorch's limit",
            (false, _) if question.gpu.is_some() => "the room on that GPU",
            (false, _) if !ranks.is_empty() => "one rank's part of the GPU",
            (false, _) if workload.has_process_limit => "the room under the process's limit",
            (false, _) => "the room on the recorded GPU",
        };
        Ok(Self {
            setup,
            bounds,
            origin,
            uncertainty,
            fails_from,
            is_lower_bound,
            keeps_limits,
            notes,
        })
    }

    /// Returns the most that the allocator can commit while `outside` bytes are held outside it.
    pub fn max_committed(&self, outside: Bytes) -> Option<Bytes> {
        let room = self.bounds.room.map(|room| room.saturating_sub(outside));
        room.into_iter().chain(self.setup.limit()).min()
    }

    pub fn reduced_by(&self, margin: Bytes) -> Self {
        let mut smaller = self.clone();
        let (AllocatorSetup::Torch { limit, .. } | AllocatorSetup::Xla { limit, .. }) =
            &mut smaller.setup;
        *limit = limit.map(|limit| limit.saturating_sub(margin));
        smaller.bounds.room =
            self.bounds.room.map(|room| room.saturating_sub(margin + self.uncertainty));
        smaller
    }

    /// Returns the environment variable and value that give a real run these settings.
    pub fn assignment(&self, recorded: XlaSettings) -> Option<xla::Assignment> {
        let fraction =
            self.setup.limit().zip(self.bounds.gpu).map(|(it, gpu)| fraction_for(it, gpu));
        let Some(conf) = self.setup.conf() else {
            let preallocates = self.setup.preallocates();
            if recorded.preallocates == Some(!preallocates) {
                return Some((XlaSettings::PREALLOCATE.into(), preallocates.to_string()));
            }
            let fraction = xla::fraction_of(&self.setup, self.bounds.gpu?);
            let variable = recorded.variable.unwrap_or_default();
            return Some(xla::assignment(fraction, variable, DECIMALS));
        };
        let placing = Some(TorchSettings::without_limits(conf)).filter(|conf| !conf.is_empty());
        let capping = fraction.map(|fraction| format!("per_process_memory_fraction:{fraction}"));
        Some((AllocConfVariable::Cuda.to_string(), placing.into_iter().chain(capping).join(",")))
    }

    /// Returns the configuration string and the budget with expandable segments turned on, if the
    /// allocator is PyTorch's and they are off.
    pub fn expandable(&self) -> Option<(String, Self)> {
        let conf = TorchSettings::with_placement(self.setup.conf()?, EXPANDABLE);
        let setup = AllocatorSetup::Torch { conf: conf.clone(), limit: self.setup.limit() };
        let budget = Self { setup, fails_from: None, ..self.clone() };
        (!self.setup.is_expandable()).then_some((conf, budget))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pytorch_allows_exactly_the_limit_under_its_fraction() {
        let h100 = Bytes(85_017_493_504);
        for limit in (2..81_000).step_by(2).map(Bytes::mib).chain([h100]) {
            let fraction = fraction_for(limit, h100);
            assert_eq!((fraction * h100.0 as f64) as u64, limit.0);
            assert!(fraction <= 1.0);
        }
    }
}
