//! An exception that is about memory, and what it adds to a refusal.

use gpumem_core::model::{Bytes, Framework, OriginId, Refusal, Temporary};
use gpumem_formats::{PlannedValue, refusal_in, values_planned_in};

use super::message::{Raised, RawFrame};
use super::scribe::Scribe;

/// Messages give sizes to three digits.
const ROUNDING: f64 = 0.01;
/// XLA tries kernels out on buffers with 8 MiB on either side, to catch stray writes.
const GUARDS: Bytes = Bytes::mib(16);
const MOST_TEMPORARIES: usize = 100;
/// A value with less than this share of the request does not explain it.
const NOTABLE_SHARE: f64 = 0.005;
const FROM_JAXPR: &str = "XLA was still compiling, and trying kernels out on buffers of full size. \
    The values listed are the function's own of that size, some of which it would have fused away.";

pub struct MemoryError {
    /// As its message tells it.
    pub refusal: Refusal,
    pub raised: Raised,
}

impl MemoryError {
    /// `None` if it is about something else, such as a quota.
    pub fn of(raised: Raised) -> Option<Self> {
        Some(Self { refusal: refusal_in(&raised.message)?, raised })
    }

    pub fn is_from(&self, framework: Framework) -> bool {
        self.refusal.allocator.as_ref().is_some_and(|state| state.framework == Some(framework))
    }

    /// A message with no size may be about any request.
    pub fn may_be_for(&self, request: Bytes) -> bool {
        let is_near = |told: Bytes| told.0.abs_diff(request.0) <= request.scaled(ROUNDING).0;
        self.refusal.requested.is_none_or(is_near)
    }

    /// The frames inside the compiled function, and then those of the call that failed. Those
    /// outside it in a plan are of the call that first compiled it.
    fn origin_of(&self, journal: &mut Scribe, value: &PlannedValue) -> OriginId {
        let inside: Vec<_> = value
            .frames
            .iter()
            .map(|(function, file, line)| RawFrame {
                function: function.clone(),
                file: file.clone(),
                line: *line,
            })
            .collect();
        journal.python_origin(inside.iter().chain(&self.raised.stack))
    }

    fn planned(&self, journal: &mut Scribe, request: Bytes) -> Vec<Temporary> {
        let values = values_planned_in(&self.raised.plans, request, &self.raised.message);
        let temporary = |value: PlannedValue| Temporary {
            origin: self.origin_of(journal, &value),
            size: value.size,
            shape: value.shape,
            dtype: value.dtype,
            operation: value.operation,
        };
        let notable = values.into_iter().filter(|it| it.size.share_of(request) >= NOTABLE_SHARE);
        notable.take(MOST_TEMPORARIES).map(temporary).collect()
    }

    fn traced(&self, journal: &mut Scribe, request: Bytes) -> Vec<Temporary> {
        let sizes = request.beyond(GUARDS + Bytes::mib(1)).max(request / 2)..=request;
        let values = self.raised.values.iter();
        let values = values.filter(|value| sizes.contains(&Bytes(value.size as u64)));
        let temporaries = values.take(MOST_TEMPORARIES).map(|value| Temporary {
            size: Bytes(value.size as u64),
            shape: value.shape.clone(),
            dtype: value.dtype.clone(),
            operation: value.operation.clone(),
            origin: journal.python_origin(value.stack.iter().chain(&self.raised.stack)),
        });
        temporaries.collect()
    }

    /// Adds the line, if the refusal came on a thread without Python, and what the request was for.
    pub fn complete(&self, journal: &mut Scribe, refusal: &mut Refusal, has_stack: bool) {
        if !has_stack {
            refusal.origin = journal.python_origin(&self.raised.stack);
        }
        let Some(request) = refusal.requested else { return };
        refusal.temporaries = self.planned(journal, request);
        if refusal.temporaries.is_empty() {
            refusal.temporaries = self.traced(journal, request);
            if !refusal.temporaries.is_empty() {
                refusal.notes.push(FROM_JAXPR.into());
            }
        }
    }
}
