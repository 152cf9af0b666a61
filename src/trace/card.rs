//! Who held the card at the instant of a failure, worked out from the samples around it.
//!
//! A program frees memory or ends as soon as it fails, so a later sample can miss the peak. Its own
//! allocations are known exactly, and the rest changes slowly, so the rest comes from earlier
//! samples.

use std::collections::VecDeque;

use crate::model::{Bytes, Gpu, Reading, Refusal};

/// Stands in for the context where NVML has no figure for the process. A bare one takes 527 MiB on
/// an H100 or H200, and loaded kernels add to that.
const USUAL_CONTEXT: Bytes = Bytes::mib(600);
/// The fewest values whose median drops one that is off.
const KEPT_VALUES: usize = 3;

/// A sample taken during a call is off by that call's size, and the median drops it.
#[derive(Default)]
struct Recent(VecDeque<Bytes>);

impl Recent {
    fn add(&mut self, value: Bytes) {
        if self.0.len() == KEPT_VALUES {
            self.0.pop_front();
        }
        self.0.push_back(value);
    }

    fn median(&self) -> Option<Bytes> {
        Bytes::median(self.0.iter().copied())
    }
}

#[derive(Default)]
pub struct Card {
    others: Recent,
    context: Recent,
    /// The least that was seen beside a pool, whose growth no sample can tell from the context.
    least_context: Option<Bytes>,
}

impl Card {
    /// With what other processes held before this one's first call to the card.
    pub fn found_with(others: Option<Bytes>) -> Self {
        Self { others: Recent(others.into_iter().collect()), ..Self::default() }
    }

    pub fn observe(&mut self, reading: &Reading, committed: Bytes) {
        let own = reading.process_device.unwrap_or(committed + USUAL_CONTEXT);
        if let Some(used) = reading.device_used {
            self.others.add(used.beyond(own));
        }
        if reading.process_device.is_some() {
            let context = own.beyond(committed);
            self.context.add(context);
            // Any less, and the sample came before the context or in the middle of a free.
            if context > USUAL_CONTEXT / 2 {
                self.least_context = Some(self.least_context.map_or(context, |it| it.min(context)));
            }
        }
    }

    /// What a process holds that has a context and has committed this much.
    pub fn own(&self, committed: Bytes) -> Bytes {
        committed + self.context.median().unwrap_or(USUAL_CONTEXT)
    }

    pub fn least_context(&self) -> Bytes {
        self.least_context.unwrap_or(USUAL_CONTEXT)
    }

    /// Fills in the card's figures that the refusal does not have from the program itself.
    pub fn complete(
        &self,
        refusal: Refusal,
        own: Bytes,
        total: Option<Bytes>,
        after: Option<&Gpu>,
    ) -> Refusal {
        let total = total.or(after.and_then(Gpu::usable));
        let others = self.others.median();
        let is_known = others.is_some() || after.is_some();
        let left =
            total.filter(|_| is_known).map(|all| all.beyond(own + others.unwrap_or_default()));
        let estimate = [left, after.and_then(|gpu| gpu.free)].into_iter().flatten().min();
        let free = refusal.device_free.or(estimate);
        Refusal {
            sampled: refusal.device_free.is_none(),
            device_total: refusal.device_total.or(total),
            device_free: free,
            own: Some(own),
            others: total.zip(free).map(|(total, free)| total.beyond(free + own)),
            ..refusal
        }
    }
}
