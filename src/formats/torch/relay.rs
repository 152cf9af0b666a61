//! Two threads in a row, so that one stage of reading overlaps the next.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::{Context, Result};

/// Enough waiting batches to even out the two paces, and few enough to stay in the CPU's cache.
const MOST_WAITING: usize = 4;

pub struct Outbox<T> {
    full: SyncSender<Vec<T>>,
    emptied: Receiver<Vec<T>>,
}

impl<T> Outbox<T> {
    /// Swaps `batch` for an empty one. Says whether more are wanted.
    pub fn send(&self, batch: &mut Vec<T>) -> bool {
        let empty = self.emptied.try_recv().unwrap_or_default();
        self.full.send(std::mem::replace(batch, empty)).is_ok()
    }
}

/// Runs `produce` here, and gives each batch that it sends to `consume` on another thread, for as
/// long as that says that it wants more.
pub fn relay<T: Send, R>(
    produce: impl FnOnce(&Outbox<T>) -> R,
    mut consume: impl FnMut(&mut Vec<T>) -> bool + Send,
) -> Result<R> {
    let (full, batches) = mpsc::sync_channel(MOST_WAITING);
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
        let outbox = Outbox { full, emptied };
        Ok(produce(&outbox))
    })
}
