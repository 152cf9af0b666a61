//! Holds one process's calls and messages back for a moment. While they wait, PyTorch can claim the
//! allocations that are its segments, and an OOM can turn out to have been retried or raised as an
//! exception.

use std::collections::VecDeque;
use std::time::Duration;

use gpumem_core::model::{Bytes, Extent, Framework, Time};
use gpumem_formats::torch::TraceAction;
use gpumem_protocol::record::op;

use super::call::Call;
use super::exception::OomException;
use super::message::{Message, TorchOom};

/// This gives PyTorch time to report a segment that the driver has allocated, and a module time to
/// be named.
const MINIMUM_DELAY: Duration = Duration::from_millis(250);
/// A second attempt within this time is taken to be the allocator's own retry.
const RETRY: Duration = Duration::from_secs(1);
/// JAX raises an error only when a result is needed, and PyTorch's own history is slow to read.
const LATE_REPORT: Duration = Duration::from_secs(12);
/// An OOM stops waiting once this many items are behind it, which bounds their memory.
const MOST_HELD: usize = 500_000;
/// At most this many items are searched for a retry or for a segment's calls, which bounds the
/// cost.
const MAX_SEARCH: usize = 50_000;
/// A request counts as a retry if it is at least this share of the failed size. XLA asks again for
/// nine tenths, and the margin is for its rounding.
const SMALLEST_RETRY: f64 = 0.85;
/// With more than this many times the request free, device memory cannot be what the driver
/// lacked. The margin is for rounding, and for what was freed before PyTorch looked.
const AMPLE_FACTOR: u64 = 2;

/// A call that ran out of memory, with what has since been learnt about it.
pub struct FailedCall {
    pub call: Call,
    /// A later retry, or the allocator's own OOM, takes the place of this one.
    pub is_superseded: bool,
    /// This is the Python exception that the OOM became, if any.
    pub error: Option<OomException>,
    pub torch: Option<TorchOom>,
}

impl FailedCall {
    /// Returns whether this OOM may still be matched with a report. A driver call inside XLA is
    /// not, because the allocator goes on to ask for less or to fail itself.
    fn is_open(&self) -> bool {
        let is_inside_xla = self.call.is_driver_call() && self.call.allocator != 0;
        !self.is_superseded && !is_inside_xla && self.error.is_none()
    }

    fn is_torchs(&self) -> bool {
        self.call.torch_action().is_some()
    }

    fn request(&self) -> Bytes {
        if self.call.op == op::ALLOC { self.call.whole_size() } else { self.call.size() }
    }
}

/// A call, OOM or message that a traced process reported, which waits in the `DelayQueue` to become
/// events.
pub enum QueuedReport {
    Call {
        call: Call,
        is_torchs: bool,
    },
    Failure(Box<FailedCall>),
    Message(Box<Message>),
    /// This exception matches no failed call.
    Error(Box<OomException>),
    /// Records were lost here, and this is their count if it is known.
    Gap(Option<u64>),
}

impl QueuedReport {
    fn call(&self) -> Option<&Call> {
        match self {
            Self::Call { call, .. } => Some(call),
            Self::Failure(failure) => Some(&failure.call),
            _ => None,
        }
    }
}

/// An OOM that has left the `DelayQueue`, which a Python exception that arrives later may still be
/// about.
#[derive(Clone, Copy)]
struct ReleasedOom {
    request: Bytes,
    is_torchs: bool,
}

/// Delays a process's calls and messages, so that the reports of one allocation or one OOM can be
/// matched up.
#[derive(Default)]
pub struct DelayQueue {
    items: VecDeque<(Time, QueuedReport)>,
    /// The process uses a framework that can be slow to report an OOM.
    pub reports_late: bool,
    last_call: u64,
    last_failure: Option<ReleasedOom>,
}

impl DelayQueue {
    pub fn first_time(&self) -> Option<Time> {
        self.items.front().map(|(time, _)| *time)
    }

    /// The order is the ring's, so a thread that read the clock earlier does not turn time back.
    pub fn push(&mut self, time: Time, item: QueuedReport) {
        let time = self.items.back().map_or(time, |(last, _)| time.max(*last));
        self.items.push_back((time, item));
    }

    pub fn push_call(&mut self, mut call: Call) {
        // A call that has no time of its own has that of the one before.
        self.last_call = self.last_call.max(call.time);
        call.0.time = self.last_call;
        match call.torch_action() {
            Some(TraceAction::SegmentAlloc | TraceAction::SegmentMap) => {
                self.claim_for_torch(call.extent())
            }
            // A free that completes at once is one event.
            Some(TraceAction::FreeCompleted) => {
                let is_its_request = |(_, last): &mut (Time, QueuedReport)| {
                    last.call().is_some_and(|last| {
                        last.torch_action() == Some(TraceAction::FreeRequested)
                            && last.address() == call.address()
                    })
                };
                let request = self.items.pop_back_if(is_its_request);
                call.0.stack = request.and_then(|(_, it)| Some(it.call()?.stack)).unwrap_or(0);
            }
            _ => {}
        }
        self.push(call.time(), QueuedReport::Call { call, is_torchs: false });
    }

    pub fn push_failure(&mut self, call: Call) {
        if call.op == op::TORCH {
            // Its entry has the device's free memory in place of an address.
            self.supersede_for_torch(call.time(), Bytes(call.address().0));
        }
        let failure = FailedCall { call, is_superseded: false, error: None, torch: None };
        self.push(call.time(), QueuedReport::Failure(Box::new(failure)));
    }

    /// Returns the OOMs that may still be matched with a report, the latest first.
    fn open_failures(&mut self) -> impl Iterator<Item = &mut FailedCall> {
        self.items.iter_mut().rev().filter_map(|(_, item)| match item {
            QueuedReport::Failure(failure) if failure.is_open() => Some(&mut **failure),
            _ => None,
        })
    }

    /// PyTorch knows more than the driver did, unless what the driver lacked was addresses.
    fn supersede_for_torch(&mut self, time: Time, free: Bytes) {
        let recent = self.open_failures().take_while(|it| time - it.call.time() < LATE_REPORT);
        for failure in recent.filter(|failure| failure.call.is_for_device_memory()) {
            let is_limited = failure.call.process_state().address_limit.is_some();
            failure.is_superseded = !is_limited || free <= failure.request() * AMPLE_FACTOR;
        }
    }

    pub fn push_torch_failure(&mut self, time: Time, reported: TorchOom) {
        let is_its_entry = |failure: &&mut FailedCall| {
            failure.is_torchs() && failure.call.device == reported.device && failure.torch.is_none()
        };
        let entry = self.open_failures().find(is_its_entry);
        if let Some(entry) = entry {
            entry.torch = Some(reported);
            return;
        }
        self.supersede_for_torch(time, reported.free.unwrap_or_default());
        self.last_failure = Some(ReleasedOom { request: Bytes::ZERO, is_torchs: true });
        self.push(time, QueuedReport::Message(Box::new(Message::TorchFailure(reported))));
    }

    /// Attaches an exception to the OOM that it reports, or queues it alone if there is none.
    pub fn push_error(&mut self, time: Time, error: OomException) {
        // PyTorch's message gives the size of a segment, and its entry that of a tensor.
        let reports = |failure: ReleasedOom| match failure.is_torchs {
            true => error.is_from(Framework::PyTorch),
            false => error.may_be_for(failure.request),
        };
        let was_reported = self.last_failure.is_some_and(reports);
        let mut matches: Vec<_> = self
            .open_failures()
            .filter(|it| reports(ReleasedOom { request: it.request(), is_torchs: it.is_torchs() }))
            .collect();
        // The final OOM is the driver's last one, or XLA's first that was not a probe.
        let is_final = |it: &&mut FailedCall| it.call.op == op::BFC_ALLOC && !it.call.is_probe();
        let chosen = matches.iter().rposition(is_final).unwrap_or(0);
        match matches.get_mut(chosen) {
            Some(failure) => failure.error = Some(error),
            None if was_reported => self.last_failure = None,
            None => self.push(time, QueuedReport::Error(Box::new(error))),
        }
    }

    /// PyTorch reports this extent as a segment, so the calls that made it are not allocations of
    /// their own.
    fn claim_for_torch(&mut self, extent: Extent) {
        let mut left = extent.size;
        for (_, item) in self.items.iter_mut().rev().take(MAX_SEARCH) {
            if let QueuedReport::Call { call, is_torchs } = item
                && matches!(call.op, op::ALLOC | op::MAP)
                && extent.covers(call.extent())
            {
                *is_torchs = true;
                if call.size() >= left {
                    break;
                }
                left -= call.size();
            }
        }
    }

    /// PyTorch tries the same size again after emptying its cache, and XLA a tenth less.
    fn retry_of(&self, failure: &Call) -> Option<&Call> {
        if !failure.is_for_device_memory() && !matches!(failure.op, op::PINNED | op::RESERVE) {
            return None;
        }
        let later = self.items.iter().skip(1).take(MAX_SEARCH).filter_map(|(_, item)| item.call());
        let next = later
            .take_while(|call| call.time() <= failure.time() + RETRY)
            .find(|call| call.op == failure.op)?;
        let sizes = failure.size().scaled(SMALLEST_RETRY)..=failure.size();
        sizes.contains(&next.size()).then_some(next)
    }

    /// Returns whether the OOM is superseded, or `None` while more may be reported about it.
    fn resolve(&self, failure: &FailedCall, waited: Duration) -> Option<bool> {
        if !failure.is_open() || failure.torch.is_some() {
            return Some(failure.error.is_none() && failure.torch.is_none());
        }
        let call = &failure.call;
        let retry = self.retry_of(call);
        let is_backing_off = retry.is_some_and(|it| it.has_failed() || it.size() < call.size());
        // JAX raises its error late, and by then another buffer of that size may have been served.
        let is_known = is_backing_off || (retry.is_some() && !self.reports_late);
        let timeout = if self.reports_late && !call.is_probe() { LATE_REPORT } else { RETRY };
        (is_known || waited >= timeout).then(|| retry.is_some() || call.is_probe())
    }

    /// Takes the first item once it has waited long enough. An OOM that has to wait holds back all
    /// that follows. With no `now`, nothing more is awaited.
    pub fn pop(&mut self, now: Option<Time>) -> Option<(Time, QueuedReport)> {
        self.pop_after(now, MINIMUM_DELAY)
    }

    /// Works like `pop` for a process that is paused, which has nothing to add about its last calls.
    pub fn pop_early(&mut self, now: Time) -> Option<(Time, QueuedReport)> {
        let is_probe = self.items.front()?.1.call().is_some_and(Call::is_probe);
        self.pop_after(Some(now).filter(|_| !is_probe), Duration::ZERO)
    }

    fn pop_after(&mut self, now: Option<Time>, delay: Duration) -> Option<(Time, QueuedReport)> {
        let (time, first) = self.items.front()?;
        let waited = match now.filter(|_| self.items.len() <= MOST_HELD) {
            Some(now) => now.max(*time) - *time,
            None => Duration::MAX,
        };
        if waited < delay {
            return None;
        }
        let resolution = match first {
            QueuedReport::Failure(failure) => Some(self.resolve(failure, waited)?),
            _ => None,
        };
        let (time, mut item) = self.items.pop_front()?;
        if let (QueuedReport::Failure(failure), Some(is_superseded)) = (&mut item, resolution) {
            failure.is_superseded = is_superseded;
            if !is_superseded && failure.error.is_none() {
                let is_torchs = failure.is_torchs();
                self.last_failure = Some(ReleasedOom { request: failure.request(), is_torchs });
            }
        }
        Some((time, item))
    }
}
