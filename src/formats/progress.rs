//! Reports the progress of loading a file, and lets another thread cancel it.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// A byte counter and cancellation flag for a file load. Clones share the same state.
#[derive(Clone, Default)]
pub struct LoadProgress {
    bytes_read: Arc<AtomicU64>,
    is_cancelled: Arc<AtomicBool>,
}

impl LoadProgress {
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    /// Wraps a reader so that it updates this counter and obeys cancellation.
    pub(crate) fn count<R>(&self, input: R) -> ProgressReader<R> {
        ProgressReader { input, progress: self.clone() }
    }
}

/// A reader that counts its bytes in a `LoadProgress`, and fails once the load is cancelled.
pub struct ProgressReader<R> {
    input: R,
    progress: LoadProgress,
}

impl<R: Read> Read for ProgressReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.progress.is_cancelled() {
            return Err(io::Error::other("cancelled"));
        }
        let count = self.input.read(buffer)?;
        self.progress.bytes_read.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

impl<R: Seek> Seek for ProgressReader<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.input.seek(to)
    }
}
