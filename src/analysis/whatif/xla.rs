//! XLA's pool as a question sets it up, and the memory fractions that are worth trying.

use gpumem_core::model::{Bytes, XlaFraction, XlaSettings};
use gpumem_driver::PAGE;

use super::error::WhatIfError;
pub use super::fraction::{Assignment, assignment, fraction_of, with_fraction};
use super::question::{AskedSettings, WhatIfQuestion};
use super::replay::ReplayEnvironment;
use super::row::WhatIfRow;
use super::workload::{AllocatorSetup, Workload, WorkloadDetail};

/// The largest percentage of the room to advise. More leaves too little for the context and the
/// libraries.
const ROOMIEST_PERCENT: u32 = 95;
/// Each try is a whole replay, so after this many single steps the search takes long ones.
const FINE_STEPS: u32 = 10;
const LONG_STEP: u32 = 5;

/// Returns XLA's settings under the question: those that it gives, and the recorded ones for the
/// rest.
pub fn settings(workload: &Workload, question: &WhatIfQuestion) -> XlaSettings {
    let recorded = workload.caches[0].xla;
    if let Some(AskedSettings::Xla(asked)) = question.asked { asked.or(recorded) } else { recorded }
}

/// The first cache as XLA's pool, under the question's settings, GPU and limit.
pub fn as_asked(
    workload: &Workload,
    question: &WhatIfQuestion,
) -> Result<AllocatorSetup, WhatIfError> {
    let cache = &workload.caches[0];
    let settings = settings(workload, question);
    let preallocates = settings.preallocates != Some(false);
    let gpu = question.gpu.map(|gpu| gpu.total).or(workload.bounds.gpu);
    let recorded = Some(&cache.setup).filter(|setup| setup.is_xla() && setup.limit().is_some());
    let fraction = settings.effective_fraction();
    if let Some(fraction) = fraction.filter(|it| it.cap > 1.0 && !settings.is_unified()) {
        return Err(WhatIfError::BeyondTheGpu(fraction.cap));
    }
    let is_resized = question.gpu.is_some() || fraction != cache.xla.effective_fraction();
    let share = || Some(fraction_of(recorded?, workload.bounds.gpu?));
    let (limit, start) = match recorded {
        Some(recorded) if !is_resized => (recorded.limit(), recorded.start()),
        _ if let Some(fraction) = fraction.or_else(share) => match gpu {
            Some(gpu) => {
                let setup = with_fraction(gpu, fraction, preallocates);
                (setup.limit(), setup.start())
            }
            None => (Some(question.limit.ok_or(WhatIfError::XlaNeedsGpu)?), None),
        },
        _ => (None, None),
    };
    let limit = question.limit.or(limit);
    let start = start.filter(|&start| Some(start) < limit);
    Ok(AllocatorSetup::Xla { limit, start, preallocates })
}

/// The search for a memory fraction under which a workload fits, for one XLA allocator on a GPU of
/// a known size.
#[derive(Clone, Copy)]
pub struct FractionSearch<'a, 'b> {
    pub environment: ReplayEnvironment<'a>,
    pub cache: usize,
    pub gpu: Bytes,
    pub baseline: &'b AllocatorSetup,
}

impl<'a> FractionSearch<'a, '_> {
    fn settings(&self) -> XlaSettings {
        self.environment.workload.caches[self.cache].xla
    }

    /// Replays with this percentage of the GPU. A pool that grows keeps its cap, so only what it
    /// preallocates changes.
    fn row(&self, percent: u32) -> WhatIfRow<'a> {
        let start = f64::from(percent) / 100.0;
        let own = fraction_of(self.baseline, self.gpu);
        let cap = if own.grows() { own.cap.max(start) } else { start };
        let setup =
            with_fraction(self.gpu, XlaFraction { start, cap }, self.baseline.preallocates());
        WhatIfRow::of(self.environment, self.cache, setup)
    }

    fn percent_of(&self, size: Bytes) -> u32 {
        (size.fraction_of(self.gpu) * 100.0) as u32
    }

    pub fn smallest(&self) -> Option<WhatIfRow<'a>> {
        let workload = self.environment.workload;
        let cache = &workload.caches[self.cache];
        let mut least = self.percent_of(cache.peak_requested).max(1);
        // Totals hide fragmentation, but the limit that failed is known to be too small.
        if let Some(failed) = workload.failure.and(cache.setup.limit())
            && workload.detail == WorkloadDetail::Sizes
        {
            least = least.max(self.percent_of(failed + PAGE).saturating_add(1));
        }
        let mut most = 100;
        if self.settings().is_unified() {
            // With unified memory, XLA treats any fraction below 1 as 1.
            least = least.max(100);
            most = least.saturating_add(100);
        }
        let is_tried = |it: &u32| it - least < FINE_STEPS || it.is_multiple_of(LONG_STEP);
        let mut rows = (least..=most).filter(is_tried).map(|percent| self.row(percent));
        let mut row = rows.find(|row| row.outcome.fits)?;
        row.smallest_limit = row.setup.start().or(row.limit());
        Some(row)
    }

    /// Returns the largest fraction that fits, if the limit has to rise. The request after an OOM
    /// is unknown, so the limit should rise far.
    pub fn roomiest(&self, smallest: &WhatIfRow) -> Option<WhatIfRow<'a>> {
        let most = self.environment.bounds.room?.scaled(f64::from(ROOMIEST_PERCENT) / 100.0);
        let least =
            self.percent_of(smallest.limit().filter(|&it| Some(it) > self.baseline.limit())?);
        let percents = (least + 1..=self.percent_of(most)).rev().step_by(LONG_STEP as usize);
        percents.map(|percent| self.row(percent)).find(|row| row.outcome.fits)
    }

    /// Replays with preallocation toggled. Under a growth policy, that also changes the cap.
    pub fn other_preallocation(&self) -> WhatIfRow<'a> {
        let preallocates = !self.baseline.preallocates();
        let toggled = XlaSettings { preallocates: Some(preallocates), ..self.settings() };
        let changes_cap = toggled.grows() != self.settings().grows();
        let setup = match toggled.effective_fraction().filter(|_| changes_cap) {
            Some(fraction) => with_fraction(self.gpu, fraction, preallocates),
            None => AllocatorSetup::Xla { limit: self.baseline.limit(), start: None, preallocates },
        };
        WhatIfRow::of(self.environment, self.cache, setup)
    }
}
