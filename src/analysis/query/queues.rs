//! Lists the work that is pending on each CUDA stream: kernels, and the frees queued behind them.

use std::collections::BTreeMap;
use std::time::Duration;

use gpumem_core::model::{FastMap, ObjectKind, ObjectState, QueuedWork};
use gpumem_core::store::{LiveObject, Moment};
use itertools::Itertools;

/// An operation that is queued on a CUDA stream and has not completed.
pub enum PendingWork<'a> {
    /// A kernel, with the time that it still had to run when the last command ended.
    Kernel { left: Duration },
    /// A stream-ordered free of this block.
    Free(LiveObject<'a>),
}

/// A CUDA stream's name, and the work that is pending on it.
#[derive(Default)]
pub struct StreamQueue<'a> {
    pub name: String,
    /// The pending operations, in the order in which they will finish.
    pub work: Vec<PendingWork<'a>>,
}

impl StreamQueue<'_> {
    pub fn time_left(&self) -> Duration {
        self.work.iter().fold(Duration::ZERO, |sum, work| match work {
            PendingWork::Kernel { left } => sum.saturating_add(*left),
            PendingWork::Free(_) => sum,
        })
    }
}

/// Returns the queue of each stream that the sandbox has created, and of any other stream with
/// pending work.
pub fn queues(moment: Moment<'_>) -> Vec<StreamQueue<'_>> {
    let track = moment.track;
    let mut queues = BTreeMap::<u16, StreamQueue>::new();
    let mut pending = FastMap::default();
    for alive in moment.objects() {
        let object = alive.object;
        if object.kind == ObjectKind::Stream {
            queues.entry(object.stream).or_default().name = track.names.text(object.name).into();
        } else if object.state == ObjectState::Pending {
            pending.insert(object.id, alive);
        }
    }
    let steps = (0..track.steps_before(moment.position())).filter_map(|number| track.step(number));
    for queued in steps.filter_map(|step| step.queued) {
        let (stream, work) = match queued {
            QueuedWork::Kernel { stream, length, ends } => {
                let left = (ends > moment.time()).then(|| (ends - moment.time()).min(length));
                (
                    stream,
                    left.filter(|_| !length.is_zero()).map(|left| PendingWork::Kernel { left }),
                )
            }
            QueuedWork::Free { stream, block } => {
                (stream, pending.remove(&block).map(PendingWork::Free))
            }
        };
        if let Some(work) = work {
            queues.entry(stream).or_default().work.push(work);
        }
    }
    // A trace does not say on which stream a block was freed, so use the stream that it was
    // allocated on.
    for alive in pending.into_values().sorted_by_key(|alive| alive.born) {
        queues.entry(alive.object.stream).or_default().work.push(PendingWork::Free(alive));
    }
    for (number, queue) in queues.iter_mut().filter(|(_, queue)| queue.name.is_empty()) {
        queue.name = if *number == 0 { "default".into() } else { format!("stream {number}") };
    }
    queues.into_values().collect()
}
