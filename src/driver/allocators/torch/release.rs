//! The three ways in which PyTorch gives memory back to the driver.

use gpumem_core::model::{Bytes, Extent};

use super::Torch;
use super::blocks::{Group, PrivatePool};
use crate::{Call, Driver, Result};

impl Torch {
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

    /// `empty_cache`, for one pool. A private one keeps its memory for as long as it has a user.
    pub fn release_idle(&mut self, driver: &mut dyn Driver, pool: PrivatePool) -> Result<()> {
        // A block that the last release has left, and that has not changed, has nothing to give.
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

    /// With `max_split_size_mb`, a few oversize blocks go before the whole cache does.
    /// Says whether enough went.
    pub(super) fn release_oversize(
        &mut self,
        driver: &mut dyn Driver,
        group: Group,
        rounded: Bytes,
    ) -> Result<bool> {
        let goal = rounded.max(self.settings.max_split);
        let oversize: Vec<_> = self
            .blocks
            .idle_from(group, self.settings.max_split)
            .filter(|&idle| self.is_whole_segment(idle))
            .collect();
        // The smallest that is enough alone, or else the largest ones.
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

    /// The threshold does nothing without a cap.
    pub(super) fn collects_garbage(&self) -> bool {
        self.cap.is_some() && self.settings.collection_threshold.is_some()
    }

    /// How many searches have passed over an idle block.
    fn age(&self, idle: Extent) -> u64 {
        self.blocks.get(idle.start).map_or(0, |block| self.blocks.searches - block.idle_since)
    }

    /// The wholly idle large segments whose age is at least their mean age.
    fn older_segments(&self) -> Vec<Extent> {
        let mut segments = Vec::new();
        for (group, idle) in self.blocks.idle() {
            if group.pool.is_none() && !group.small && self.is_whole_segment(idle) {
                segments.push(idle);
            }
        }
        let count = segments.len() as u64;
        let total_age: u64 = segments.iter().map(|&segment| self.age(segment)).sum();
        // Multiplied out, because a division would round the mean down.
        segments.retain(|&segment| self.age(segment) * count >= total_age);
        segments
    }

    /// As in PyTorch, a round releases all the older segments, even past the threshold.
    pub(super) fn collect_garbage(&mut self, driver: &mut dyn Driver) -> Result<()> {
        let Some((cap, threshold)) = self.cap.zip(self.settings.collection_threshold) else {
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
