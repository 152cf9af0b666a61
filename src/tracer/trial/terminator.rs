//! Kills a measuring run at a moment when it is not saving a checkpoint.
//!
//! Any signal that it can catch would have it save three steps' weights over a good checkpoint. So
//! it gets SIGKILL. That comes once it has stopped itself at an allocation of its loop, and so is
//! not between two files of a save, and only if no thread has such a file open.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::checkpoints::CheckpointDetector;
use super::tree::ProcessTree;

/// The caller sleeps this long between calls of `Terminator::step`.
pub const STEP: Duration = Duration::from_millis(10);
/// A program that allocates nothing counts as saving until it has written nothing for so long.
pub const QUIET_TIMEOUT: Duration = Duration::from_secs(5);
/// This shorter wait applies to a program that has not used the GPU, and to what a program has left
/// running.
pub const SHORT_QUIET_TIMEOUT: Duration = Duration::from_millis(250);
/// After this many times the timeout, only an open file delays the kill, because a program may
/// print for ever.
const MOST_TIMEOUTS: u32 = 12;
/// Another thread's save may open its next file for so long after it closed one.
const BETWEEN_FILES: Duration = Duration::from_secs(2);
/// A program that has been in its loop this recently is training.
const TRAINING: Duration = Duration::from_secs(5);
const LIST_EVERY: Duration = Duration::from_millis(50);

/// The result of one attempt to kill a trial run of `fit`: it has ended, or it must be waited for.
#[derive(PartialEq)]
pub enum TerminationStep {
    Ended,
    /// The run has not stopped itself yet.
    Waiting,
    /// The run is saving a file, and must be allowed to go on.
    Saving,
}

/// Waits for a safe moment to kill a trial run of `fit`, and then kills all its processes.
pub struct Terminator {
    tree: ProcessTree,
    saves: CheckpointDetector,
    quiet_timeout: Duration,
    began: Instant,
    listed_at: Instant,
    /// This holds the bytes that the processes have written, and when that last changed.
    written: (u64, Instant),
    in_loop_at: Option<Instant>,
    saving: Option<PathBuf>,
    saved_at: Option<Instant>,
}

impl Terminator {
    pub fn new(mut tree: ProcessTree, quiet_timeout: Duration) -> Self {
        tree.update(&[]);
        let now = Instant::now();
        Self {
            written: (tree.written(), now),
            tree,
            saves: CheckpointDetector::default(),
            quiet_timeout,
            began: now,
            listed_at: now,
            in_loop_at: None,
            saving: None,
            saved_at: None,
        }
    }

    /// The file that is being waited for.
    pub fn saving(&self) -> Option<&Path> {
        self.saving.as_deref()
    }

    fn is_saving(&mut self) -> bool {
        let is_training = self.in_loop_at.is_some_and(|time| time.elapsed() < TRAINING);
        self.saving = self.saves.current(&self.tree, is_training);
        self.saved_at = self.saving.as_ref().map(|_| Instant::now()).or(self.saved_at);
        self.saving.is_some()
    }

    fn is_quiet(&mut self) -> bool {
        let written = self.tree.written();
        if written != self.written.0 {
            self.written = (written, Instant::now());
        }
        self.written.1.elapsed() > self.quiet_timeout
            || self.began.elapsed() > self.quiet_timeout * MOST_TIMEOUTS
    }

    /// `is_in_its_loop` says that every process which allocates has stopped itself.
    pub fn step(&mut self, is_in_its_loop: bool) -> TerminationStep {
        if is_in_its_loop {
            self.in_loop_at = Some(Instant::now());
        }
        if self.listed_at.elapsed() > LIST_EVERY {
            self.tree.update(&[]);
            self.is_saving();
            self.listed_at = Instant::now();
        }
        if self.tree.is_empty() {
            return TerminationStep::Ended;
        }
        // A loop that saves in every round is never long without a file, so this has an end.
        let is_between_files = self.saved_at.is_some_and(|time| time.elapsed() < BETWEEN_FILES)
            && self.began.elapsed() < self.quiet_timeout * 2;
        let is_quiet = self.is_quiet();
        if self.saving.is_some() || (is_between_files && !is_quiet) {
            return TerminationStep::Saving;
        }
        if !is_in_its_loop && !is_quiet {
            return TerminationStep::Waiting;
        }
        self.tree.freeze();
        if self.is_saving() {
            self.tree.thaw();
            return TerminationStep::Saving;
        }
        self.tree.kill();
        TerminationStep::Ended
    }

    /// Kills the run at once, for a user who has interrupted a second time.
    pub fn kill_now(&mut self) {
        self.tree.freeze();
        self.tree.kill();
    }

    /// Kills processes that no supervisor watches. Returns when none is left, or none can be
    /// killed.
    pub fn finish(mut self, mut must_kill_now: impl FnMut() -> bool) {
        loop {
            match self.step(false) {
                TerminationStep::Ended => break,
                // It may still stop itself where it was last asked to, and its save with it.
                TerminationStep::Saving => self.tree.thaw(),
                TerminationStep::Waiting => {}
            }
            if must_kill_now() {
                self.kill_now();
                break;
            }
            std::thread::sleep(STEP);
        }
        self.await_end();
    }

    /// The next run needs their memory, which a large process takes seconds to give back.
    pub fn await_end(mut self) {
        let killed_at = Instant::now();
        while !self.tree.is_empty() && killed_at.elapsed() < QUIET_TIMEOUT * 2 {
            std::thread::sleep(LIST_EVERY);
            self.tree.update(&[]);
        }
    }
}
