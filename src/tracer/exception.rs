//! Reads a Python exception that reports an OOM, and adds its details to the OOM event.

use gpumem_core::model::{Bytes, Framework, Oom, XlaTemporary};
use gpumem_formats::{PlannedValue, parse_oom, values_planned_in};

use super::message::PythonException;
use super::track_writer::TrackWriter;

/// Messages give sizes to three digits.
const ROUNDING: f64 = 0.01;
/// XLA autotunes kernels on buffers with an 8 MiB redzone on either side, to catch stray writes.
const REDZONES: Bytes = Bytes::mib(16);
const MOST_TEMPORARIES: usize = 100;
/// A value with less than this share of the request does not explain it.
const NOTABLE_SHARE: f64 = 0.005;
const FROM_JAXPR: &str = "XLA was still compiling, and trying kernels out on buffers of full size. \
    The values listed are the function's own of that size, some of which it would have fused away.";

/// A Python exception whose message was recognised as an out-of-memory error.
pub struct OomException {
    /// This holds the figures that were parsed from the message.
    pub oom: Oom,
    pub exception: PythonException,
}

impl OomException {
    /// Returns `None` if the exception is about something else, such as a quota.
    pub fn of(exception: PythonException) -> Option<Self> {
        Some(Self { oom: parse_oom(&exception.message)?, exception })
    }

    pub fn is_from(&self, framework: Framework) -> bool {
        self.oom.allocator.as_ref().is_some_and(|state| state.framework == Some(framework))
    }

    /// A message with no size may be about any request.
    pub fn may_be_for(&self, request: Bytes) -> bool {
        let is_near = |reported: Bytes| reported.abs_diff(request) <= request.scaled(ROUNDING);
        self.oom.requested.is_none_or(is_near)
    }

    fn planned(&self, request: Bytes) -> Vec<PlannedValue> {
        let mut values = values_planned_in(&self.exception.plans, request, &self.exception.message);
        values.retain(|value| value.size.fraction_of(request) >= NOTABLE_SHARE);
        values
    }

    fn traced(&self, request: Bytes) -> Vec<PlannedValue> {
        let sizes = request.saturating_sub(REDZONES + Bytes::mib(1)).max(request / 2)..=request;
        self.exception.values.iter().filter(|value| sizes.contains(&value.size)).cloned().collect()
    }

    /// Adds the values that the request was for, and the exception's stack if the OOM came on a
    /// thread without Python.
    pub fn complete(&self, journal: &mut TrackWriter, oom: &mut Oom, has_stack: bool) {
        if !has_stack {
            oom.origin = journal.python_origin(&self.exception.stack);
        }
        let Some(request) = oom.requested else { return };
        let mut values = self.planned(request);
        if values.is_empty() {
            values = self.traced(request);
            oom.notes.extend((!values.is_empty()).then(|| FROM_JAXPR.into()));
        }
        let temporary = |PlannedValue { size, shape, dtype, operation, stack }| {
            // A plan's outer frames are those of the call that compiled it, not the one that
            // failed.
            let origin = journal.python_origin(stack.iter().chain(&self.exception.stack));
            XlaTemporary { size, shape, dtype, operation, origin }
        };
        oom.temporaries = values.into_iter().take(MOST_TEMPORARIES).map(temporary).collect();
    }
}
