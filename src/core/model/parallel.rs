//! Processes a job's files or tracks in parallel.

use rayon::prelude::*;

/// Each thread holds a file in memory while it reads it, so more would cost memory for little gain.
const MAX_THREADS: usize = 16;

/// Applies `work` to each item in parallel, and returns the results in the items' order. If no
/// thread can be started, as at a container's limit, the calling thread does all the work.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = items.len().min(cores).min(MAX_THREADS);
    if threads > 1
        && let Ok(pool) = rayon::ThreadPoolBuilder::new().num_threads(threads).build()
    {
        return pool.install(|| items.par_iter().with_max_len(1).map(&work).collect());
    }
    items.iter().map(work).collect()
}
