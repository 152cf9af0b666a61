//! Maps a traced process's ring into the supervisor.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::atomic::AtomicU64;

use gpumem_protocol::ring::{Ring, WORDS};
use memmap2::MmapRaw;

/// The tracer's mapping of the shared-memory ring buffer that one traced process writes its calls
/// to.
pub struct MappedRing(MmapRaw);

impl MappedRing {
    /// The file is removed at once, so that nothing can shrink it and nothing is left behind.
    pub fn take(path: &Path) -> Option<Self> {
        let file = super::folder::untrusted().write(true).open(path);
        let _ = std::fs::remove_file(path);
        MmapRaw::map_raw(&file.ok()?)
            .ok()
            .filter(|map| map.len() == WORDS * size_of::<u64>())
            .map(Self)
    }

    pub fn ring(&self) -> Option<Ring<'_>> {
        // SAFETY: `take` has checked that the mapping has `WORDS` words. It is aligned to a page,
        // lives as long as `self`, and both processes access it only as atomics.
        Ring::new(unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast::<AtomicU64>(), WORDS) })
    }
}
