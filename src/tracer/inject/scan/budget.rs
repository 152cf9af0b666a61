//! Limits the time and the host memory that one heap scan may take.

use std::time::Duration;

use crate::{maps, system};

/// The scan's tables may take one part in so many of what the program has resident.
const MEMORY_PARTS: u64 = 14;
/// No scan has the time to fill more.
const MOST_BYTES: u64 = 128 << 20;
/// The clock is read once in so many cheap steps.
const STEPS_PER_READING: u32 = 256;

/// The time and the host memory that a scan of the Python heap has left.
pub struct ScanBudget {
    /// The start and the deadline are in nanoseconds of `CLOCK_MONOTONIC`.
    began: u64,
    deadline: u64,
    steps: u32,
    is_late: bool,
    bytes_left: usize,
    /// This is set once some phase of the scan has stopped before its end.
    pub was_exceeded: bool,
}

/// A failed allocation would abort the program, as under `ulimit -v`, so the room is tried first.
fn obtainable(wanted: usize) -> usize {
    let is_there =
        |&bytes: &usize| std::hint::black_box(Vec::<u8>::new()).try_reserve(2 * bytes).is_ok();
    std::iter::successors(Some(wanted), |bytes| Some(bytes / 2)).find(is_there).unwrap_or(0)
}

impl ScanBudget {
    pub fn new() -> Self {
        let wanted = (maps::resident_bytes().unwrap_or(0) / MEMORY_PARTS).min(MOST_BYTES);
        let began = system::now();
        let bytes_left = obtainable(wanted as usize);
        Self { began, deadline: began, steps: 0, is_late: false, bytes_left, was_exceeded: false }
    }

    /// The next part may go on until so long after the scan began.
    pub fn allow_until(&mut self, elapsed: Duration) {
        self.deadline = self.began + elapsed.as_nanos() as u64;
        self.is_late = false;
    }

    pub fn has_time(&mut self) -> bool {
        self.is_late = system::now() > self.deadline;
        self.was_exceeded |= self.is_late;
        !self.is_late
    }

    /// Works like `has_time`, but reads the clock only now and then, for steps that cost less than
    /// that.
    pub fn has_time_for_step(&mut self) -> bool {
        self.steps = self.steps.wrapping_add(1);
        if self.steps.is_multiple_of(STEPS_PER_READING) { self.has_time() } else { !self.is_late }
    }

    pub fn bytes_left(&self) -> usize {
        self.bytes_left
    }

    /// Returns whether there were so many bytes, with `kept` to spare for the parts that follow.
    pub fn take(&mut self, bytes: usize, kept: usize) -> bool {
        let has_room = self.bytes_left >= bytes + kept;
        if has_room {
            self.bytes_left -= bytes;
        }
        self.was_exceeded |= !has_room;
        has_room
    }
}
