//! Runs slow work and file reads as background jobs, each on its own thread.
//!
//! To add a kind of job, give a part of the app a `JobSlot`, call `start` on it, and take its
//! result in `App::collect_jobs`.

use std::sync::mpsc;

use gpumem_formats::LoadProgress;

use super::message::{AppOutbox, Effect};

/// Work on this many events takes about a frame's time at most, so a key may wait for it. More
/// needs a background job.
pub(super) const QUICK_EVENTS: usize = 50_000;
/// The same limit for work on live objects.
pub(super) const QUICK_OBJECTS: usize = 10_000;

/// A background job in progress: its key, its cancellation handle and the channel for its result.
struct RunningJob<K, T> {
    key: K,
    progress: LoadProgress,
    result: mpsc::Receiver<T>,
}

/// Holds at most one background job, with a key `K` that identifies the request and a result `T`.
/// The owner asks again when the slot is free, so requests that arrive faster than the work are
/// skipped.
pub(super) struct JobSlot<K, T>(Option<RunningJob<K, T>>);

impl<K, T> Default for JobSlot<K, T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K, T: Send + 'static> JobSlot<K, T> {
    /// Returns the key of the running job. A cancelled job keeps the slot until it has ended.
    pub(super) fn running(&self) -> Option<&K> {
        self.0.as_ref().map(|running| &running.key)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.running().is_some()
    }

    /// Does nothing while the slot is busy. Long work should stop once `LoadProgress` is cancelled.
    pub(super) fn start(
        &mut self,
        key: K,
        outbox: &mut AppOutbox,
        work: impl FnOnce(&LoadProgress) -> T + Send + 'static,
    ) {
        if self.is_busy() {
            return;
        }
        let (sender, result) = mpsc::channel();
        let progress = LoadProgress::default();
        self.0 = Some(RunningJob { key, progress: progress.clone(), result });
        // The work drops what it holds before its result is sent. A history that was still shared
        // would be copied at its next change.
        outbox.push(Effect::Job(Box::new(move || drop(sender.send(work(&progress))))));
    }

    /// Asks the running job to stop, and discards its result.
    pub(super) fn cancel(&self) {
        if let Some(running) = &self.0 {
            running.progress.cancel();
        }
    }

    /// Frees the slot if its job has ended, and returns the result unless the job was cancelled.
    pub(super) fn take(&mut self) -> Option<(K, T)> {
        let result = self.0.as_ref()?.result.try_recv().ok()?;
        let RunningJob { key, progress, .. } = self.0.take()?;
        (!progress.is_cancelled()).then_some((key, result))
    }
}
