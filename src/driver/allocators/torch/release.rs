//! The three ways in which PyTorch releases memory to the driver: `empty_cache`, releasing oversize
//! blocks, and garbage collection.

use gpumem_core::model::{Bytes, Extent};

use super::TorchAllocator;
use super::blocks::{BlockGroup, PrivatePool};
use crate::{Call, Driver, Result};

impl TorchAllocator {
    fn is_whole_segment(&self, idle: Extent) -> bool {
        !self.settings.expandable && self.segments.get(&idle.start) == Some(&idle.size)
    }

    fn release_segment(&mut self, driver: &mut dyn Driver, segment: Extent) -> Result<()> {
        driver.call(Call::Free(segment.start))?;
        self.blocks.take(segment.start);
        self.segments.remove(&segment.start);
        self.committed -= segment.size;
        Ok(())
    }

    /// Releases one pool's idle memory, as `empty_cache` does. A private pool keeps its memory for
    /// as long as it has a user.
    pub fn release_idle(&mut self, driver: &mut dyn Driver, pool: PrivatePool) -> Result<()> {
        // A block that survived the last release and has not changed since has nothing to release.
        for idle in self.blocks.take_newly_idle(pool) {
            let result = if self.settings.expandable {
                self.unmap_idle(driver, idle)
            } else if self.is_whole_segment(idle) {
                self.release_segment(driver, idle)
            } else {
                Ok(())
            };
            result.inspect_err(|_| self.blocks.count_all_as_newly_idle())?;
        }
        Ok(())
    }

    /// Releases a few idle blocks above `max_split_size_mb`, which PyTorch tries before it empties
    /// the whole cache. Returns whether enough was released.
    pub(super) fn release_oversize(
        &mut self,
        driver: &mut dyn Driver,
        group: BlockGroup,
        rounded: Bytes,
    ) -> Result<bool> {
        let goal = rounded.max(self.settings.max_split);
        let oversize = self.blocks.idle_from(group, self.settings.max_split);
        let oversize: Vec<_> = oversize.filter(|&idle| self.is_whole_segment(idle)).collect();
        // Release the smallest block that is enough by itself, or else the largest ones.
        if let Some(&enough) = oversize.iter().find(|idle| idle.size >= goal) {
            self.release_segment(driver, enough)?;
            return Ok(true);
        }
        let mut released = Bytes::ZERO;
        for &segment in oversize.iter().rev() {
            if released < goal {
                self.release_segment(driver, segment)?;
                released += segment.size;
            }
        }
        Ok(released >= goal)
    }

    /// Returns whether garbage collection is on. Its threshold has no effect without a cap.
    pub(super) fn collects_garbage(&self) -> bool {
        self.cap.is_some() && self.settings.garbage_collection_threshold.is_some()
    }

    /// Returns how many searches have happened since a block became idle.
    fn age(&self, idle: Extent) -> u64 {
        self.blocks.get(idle.start).map_or(0, |block| self.blocks.searches - block.idle_since)
    }

    /// Returns the wholly idle large segments whose age is at least the mean of such segments.
    fn older_segments(&self) -> Vec<Extent> {
        let large = self.blocks.idle().filter(|(group, _)| group.pool.is_none() && !group.small);
        let mut segments: Vec<_> = large.map(|(_, idle)| idle).collect();
        segments.retain(|&idle| self.is_whole_segment(idle));
        let count = segments.len() as u64;
        let total_age: u64 = segments.iter().map(|&segment| self.age(segment)).sum();
        // The comparison is multiplied out, because a division would round the mean down.
        segments.retain(|&segment| self.age(segment) * count >= total_age);
        segments
    }

    /// Releases old idle segments while committed memory is above the threshold. As in PyTorch,
    /// each round releases all the older segments, even if fewer would do.
    pub(super) fn collect_garbage(&mut self, driver: &mut dyn Driver) -> Result<()> {
        let Some((cap, threshold)) = self.cap.zip(self.settings.garbage_collection_threshold)
        else {
            return Ok(());
        };
        while self.committed > cap.scaled(threshold) {
            let older = self.older_segments();
            if older.is_empty() {
                break;
            }
            for segment in older {
                self.release_segment(driver, segment)?;
            }
        }
        Ok(())
    }
}
