//! Work on each of a job's files or tracks, side by side.

use rayon::prelude::*;

/// Each holds a file while it reads it, so more would cost memory for little gain.
const MOST_THREADS: usize = 16;

/// In the order of the items. Where no thread can be started, as at a container's limit, this one
/// does all the work.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = items.len().min(cores).min(MOST_THREADS);
    if threads > 1
        && let Ok(pool) = rayon::ThreadPoolBuilder::new().num_threads(threads).build()
    {
        return pool.install(|| items.par_iter().with_max_len(1).map(&work).collect());
    }
    items.iter().map(work).collect()
}
