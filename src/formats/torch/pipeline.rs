//! A two-thread producer and consumer pipeline, so that the stages of reading a snapshot overlap.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::{Context, Result};

/// The channel's capacity in batches: enough to smooth out the two threads' speeds, and few enough
/// to stay in the CPU's cache.
const MAX_WAITING: usize = 4;

/// The sending end of a channel between the threads that load a snapshot. It sends full batches and
/// reuses the buffers that come back.
pub struct BatchSender<T> {
    full: SyncSender<Vec<T>>,
    emptied: Receiver<Vec<T>>,
}

impl<T> BatchSender<T> {
    /// Sends `batch` and replaces it with an empty one. Returns false if the consumer has stopped.
    pub fn send(&self, batch: &mut Vec<T>) -> bool {
        let empty = self.emptied.try_recv().unwrap_or_default();
        self.full.send(std::mem::replace(batch, empty)).is_ok()
    }
}

/// Runs `produce` on this thread, and passes each batch to `consume` on another thread until
/// `consume` returns false.
pub fn run_pipeline<T: Send, R>(
    produce: impl FnOnce(&BatchSender<T>) -> R,
    mut consume: impl FnMut(&mut Vec<T>) -> bool + Send,
) -> Result<R> {
    let (full, batches) = mpsc::sync_channel(MAX_WAITING);
    let (give_back, emptied) = mpsc::channel();
    let consume_all = move || {
        for mut batch in batches {
            if !consume(&mut batch) {
                break;
            }
            batch.clear();
            // The producer may have finished.
            let _ = give_back.send(batch);
        }
    };
    thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, consume_all)
            .context("no thread can be started")?;
        let outbox = BatchSender { full, emptied };
        Ok(produce(&outbox))
    })
}
