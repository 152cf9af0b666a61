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
/// So many of a function's largest values are listed if none has the request's size.
const MOST_UNMATCHED: usize = 10;
/// A value with less than this share of the request does not explain it.
const NOTABLE_SHARE: f64 = 0.005;
const FROM_JAXPR: &str = "XLA was still compiling, and trying kernels out on buffers of full size. \
    The values listed are the function's own, some of which it would have fused away.";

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

    /// XLA may have padded, merged or converted the value that it asked for, and an error of the
    /// autotuner's may give no size. The function's largest values then say most.
    fn traced(&self, request: Option<Bytes>) -> Vec<PlannedValue> {
        let values = self.exception.values.iter();
        let request = request.unwrap_or_default();
        let sizes = request.saturating_sub(REDZONES + Bytes::mib(1)).max(request / 2)..=request;
        let matching: Vec<_> = values
            .clone()
            .filter(|it| !it.size.is_zero() && sizes.contains(&it.size))
            .cloned()
            .collect();
        if !matching.is_empty() {
            return matching;
        }
        let smallest = request.scaled(NOTABLE_SHARE);
        values.filter(|it| it.size >= smallest).take(MOST_UNMATCHED).cloned().collect()
    }

    /// Adds the values that the request was for, and the exception's stack if the OOM came on a
    /// thread without Python.
    pub fn complete(&self, journal: &mut TrackWriter, oom: &mut Oom, has_stack: bool) {
        if !has_stack {
            oom.origin = journal.python_origin(&self.exception.stack);
        }
        let mut values = oom.requested.map(|it| self.planned(it)).unwrap_or_default();
        if values.is_empty() {
            values = self.traced(oom.requested);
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
