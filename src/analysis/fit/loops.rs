//! Detects a program's main loop, and decides whether a running program has shown enough iterations
//! of it.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use gpumem_core::model::{EventId, ObjectKind, OriginId, Phase};
use gpumem_core::store::Track;

use crate::query::{TrackAnalysis, has_stack};

/// The most requests that are searched for a loop.
const MAX_REQUESTS_SEARCHED: usize = 100_000;
/// The most loop periods that are tried. Each costs a scan, and the last request's stack seldom
/// occurs more often than this in one round.
const MOST_PERIODS_TRIED: usize = 2_000;
/// The factor by which more iterations are awaited when only forward passes are seen, since they
/// may be an evaluation before training. A loop that is known only by its stacks waits for half as
/// many.
const PATIENCE: usize = 5;
/// How long a steady loop must last to count as the main loop. A loop over layers or files ends
/// sooner.
const STEADY_FOR: Duration = Duration::from_secs(2);
/// A loop that keeps taking memory is a leak after this long, and no longer a model being built.
const GROWING_FOR: Duration = Duration::from_secs(60);
/// The share by which late frees can move a steady loop's peak.
const JITTER: f64 = 0.01;
/// The most backward passes to wait for an optimizer step. Few programs accumulate gradients over
/// more.
const MOST_BACKWARD_PASSES: usize = 256;

/// Returns each candidate loop period, with how many of the last requests repeat with that period.
fn repetitions(stacks: &[OriginId]) -> impl Iterator<Item = (usize, usize)> {
    let newest_first = move |skipped: usize| stacks.iter().rev().skip(skipped);
    let periods =
        (1..=stacks.len() / 2).filter(move |&it| newest_first(it).next() == stacks.last());
    periods.take(MOST_PERIODS_TRIED).map(move |period| {
        let repeated = newest_first(0).zip(newest_first(period)).take_while(|(a, b)| a == b);
        (period, period + repeated.count())
    })
}

/// A program's main loop, found from its repeating allocation stacks: the request at which it
/// starts, and the number of requests per iteration.
pub struct MainLoop {
    pub start: usize,
    pub period: usize,
}

/// Finds the loop that these requests end in, if it has run at least twice. The last tenth is
/// ignored, since it may be cleanup.
pub fn main_loop(stacks: impl ExactSizeIterator<Item = OriginId>) -> Option<MainLoop> {
    let before_clearing_up = stacks.len() * 9 / 10;
    let stacks: Vec<_> = stacks.take(before_clearing_up.min(MAX_REQUESTS_SEARCHED)).collect();
    // A line that makes many blocks in a row repeats too, but then little else does.
    let is_main = |&(period, length): &_| length >= 2 * period && 4 * length >= stacks.len();
    let loops = repetitions(&stacks).filter(is_main);
    let (period, length) = loops.min_by_key(|&(period, length)| (Reverse(length), period))?;
    Some(MainLoop { start: stacks.len() - length, period })
}

/// Returns whether the peak of requested bytes in `later` is no higher than in `earlier`, within
/// `JITTER`.
pub fn is_steady(track: &Track, earlier: Range<EventId>, later: Range<EventId>) -> bool {
    let peak = |events| track.span(events).unwrap_or_default().high.requested;
    peak(later) <= peak(earlier).scaled(1.0 + JITTER)
}

/// How many iterations a running program has begun, and whether that is enough for `fit` to stop
/// it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LoopProgress {
    /// The iterations that have begun, or `None` if there is no model whose passes could be
    /// counted.
    pub iterations: Option<usize>,
    pub is_enough: bool,
}

/// Returns the events that the current loop has covered so far, if it has run at least `rounds`
/// times.
fn running_loop(track: &Track, rounds: usize) -> Option<Range<EventId>> {
    let blocks = track.births(track.all()).rev().filter(|it| it.object.kind == ObjectKind::Block);
    let with_stack = blocks.filter(|block| has_stack(&track.names, block.object.origin));
    let requests = with_stack.map(|block| (block.born, block.object.origin));
    let mut requests: Vec<_> = requests.take(MAX_REQUESTS_SEARCHED).collect();
    requests.reverse();
    let (births, stacks): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
    let loops = repetitions(&stacks).filter(|&(period, length)| length >= rounds * period);
    let length = loops.map(|(_, length)| length).max()?;
    Some(births[births.len() - length]..births[births.len() - 1] + 1)
}

/// Measures a running program's progress. `wanted` is the number of complete iterations, each with
/// an optimizer step, that are needed.
pub fn loop_progress(track: &Track, wanted: usize) -> LoopProgress {
    let analysis = TrackAnalysis::of(track);
    let phases: Vec<_> = analysis.stages().map(|(stage, _)| stage.phase).collect();
    let forward_passes = phases.iter().filter(|&&phase| phase == Phase::Forward).count();
    let finished = &phases[..phases.iter().rposition(|&it| it == Phase::Forward).unwrap_or(0)];
    let count = |phase| finished.iter().filter(|&&it| it == phase).count();
    let has_counted_enough = match count(Phase::Backward) {
        0 => count(Phase::Forward) >= wanted * PATIENCE,
        passes => count(Phase::Optimizer) >= wanted || passes >= MOST_BACKWARD_PASSES.max(wanted),
    };
    let has_looped_enough = || {
        running_loop(track, wanted * PATIENCE / 2).is_some_and(|events| {
            let middle = events.start + (events.end - events.start) / 2;
            let is_steady = is_steady(track, events.start..middle, middle..events.end);
            let lasted = track.time_at(events.end) - track.time_at(events.start + 1);
            // Where passes are counted, this is only needed for passes that allocate nothing, such
            // as CUDA graph replays.
            lasted >= if is_steady && forward_passes == 0 { STEADY_FOR } else { GROWING_FOR }
        })
    };
    LoopProgress {
        iterations: analysis.infers_roles().then_some(forward_passes),
        is_enough: has_counted_enough || has_looped_enough(),
    }
}
