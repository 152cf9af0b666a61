//! PyTorch's expandable segments: one large reserved address range for each block group, mapped
//! page by page.

use gpumem_core::model::{Address, Bytes, Extent, TorchSettings};

use super::blocks::{BlockGroup, BlockStatus, TorchBlock};
use super::{TorchAllocator, none_on_oom};
use crate::{Call, Driver, DriverError, Result};

/// PyTorch reserves the GPU's size plus an eighth for each expandable segment.
const HEADROOM_DIVISOR: u64 = 8;

fn pages(run: Extent, page: Bytes) -> impl Iterator<Item = Extent> {
    (0..run.size.0 / page.0).map(move |number| Extent::new(run.start + page * number, page))
}

/// Unmaps a range page by page, because each page is a separate mapping and can only be unmapped
/// whole.
fn unmap_pages(driver: &mut dyn Driver, run: Extent, page: Bytes) -> Result<()> {
    for mapping in pages(run, page) {
        driver.call(Call::Unmap(mapping))?;
    }
    Ok(())
}

impl TorchAllocator {
    fn page_size(&self, group: BlockGroup) -> Bytes {
        if group.small { TorchSettings::SMALL_SEGMENT } else { self.settings.large_segment }
    }

    /// Returns an idle block's size plus that of the unmapped block that follows it, if any.
    pub(super) fn expandable_size(&self, idle: Extent) -> Bytes {
        let next =
            self.blocks.get(idle.start).and_then(|block| self.blocks.after(idle.start, block));
        match next {
            Some(next) if next.status == BlockStatus::Unmapped => idle.size + next.size,
            _ => idle.size,
        }
    }

    /// Returns whether idle and unmapped blocks of one segment cover all of `wanted`.
    fn is_available(&self, wanted: Extent, segment: Address) -> bool {
        let open = self.blocks.within(wanted).take_while(|(_, block)| {
            block.segment == segment
                && matches!(block.status, BlockStatus::Idle | BlockStatus::Unmapped)
        });
        open.map(|(_, block)| block.size).sum::<Bytes>() >= wanted.size
    }

    /// Returns the lowest address from which idle and unmapped blocks, including an unmapped one,
    /// add up to `size`.
    fn find_room(&self, group: BlockGroup, size: Bytes) -> Option<Address> {
        for (unmapped_start, unmapped) in self.blocks.unmapped(group) {
            // Starting in an idle block just before it leaves less to map.
            let start = match self.blocks.before(unmapped_start, unmapped.segment) {
                Some((start, before)) if before.status == BlockStatus::Idle => start,
                _ => unmapped_start,
            };
            if self.is_available(Extent::new(start, size), unmapped.segment) {
                return Some(start);
            }
        }
        None
    }

    /// Maps pages until an idle block holds `size`, and returns its start. If the GPU fills up on
    /// the way, the ranges that were completed stay mapped, as in PyTorch.
    pub(super) fn expand(
        &mut self,
        driver: &mut dyn Driver,
        group: BlockGroup,
        size: Bytes,
    ) -> Result<Option<Address>> {
        let reservation =
            (self.gpu_total + self.gpu_total / HEADROOM_DIVISOR).round_up(self.page_size(group));
        if size > reservation {
            return Ok(None);
        }
        let mut start = match self.find_room(group, size) {
            Some(start) => start,
            None => {
                let start = driver.address(Call::Reserve(reservation))?;
                self.segments.insert(start, reservation);
                self.blocks
                    .put(start, TorchBlock::new(reservation, start, group, BlockStatus::Unmapped));
                start
            }
        };
        loop {
            let idle = match self.blocks.get(start) {
                Some(block) if block.status == BlockStatus::Idle => block.size,
                _ => Bytes::ZERO,
            };
            if idle >= size {
                return Ok(Some(start));
            }
            match self.map_range(driver, start + idle, size - idle)? {
                Some(merged) => start = merged,
                None => return Ok(None),
            }
        }
    }

    /// Maps up to `shortfall` at the start of an unmapped block, and returns the start of the
    /// merged idle block. If the GPU is full, it rolls back and returns `None`.
    fn map_range(
        &mut self,
        driver: &mut dyn Driver,
        start: Address,
        shortfall: Bytes,
    ) -> Result<Option<Address>> {
        let block = self.blocks.get(start).ok_or(DriverError::INVALID_VALUE)?;
        let page = self.page_size(block.group);
        let run = Extent::new(start, shortfall.round_up(page).min(block.size));
        for next in pages(run, page) {
            if none_on_oom(driver.call(Call::Map(next)))?.is_none() {
                unmap_pages(driver, Extent::between(start, next.start), page)?;
                return Ok(None);
            }
        }
        self.committed += run.size;
        self.mapped.insert(run);
        self.blocks.put(run.end(), TorchBlock { size: block.size - run.size, ..block });
        self.blocks.put(start, TorchBlock { size: run.size, ..block });
        Ok(Some(self.blocks.merge_as(start, BlockStatus::Idle)))
    }

    /// Unmaps the whole pages inside an idle block.
    pub(super) fn unmap_idle(&mut self, driver: &mut dyn Driver, idle: Extent) -> Result<()> {
        let Some(block) = self.blocks.get(idle.start) else { return Ok(()) };
        let page = self.page_size(block.group);
        // Pages count from the segment's start, which need not be a multiple of the page.
        let run = Extent::between(
            block.segment + (idle.start - block.segment).round_up(page),
            block.segment + (idle.end() - block.segment).round_down(page),
        );
        if run.size.is_zero() {
            return Ok(());
        }
        unmap_pages(driver, run, page)?;
        self.committed -= run.size;
        self.mapped.remove(run);
        self.blocks.take(idle.start);
        self.blocks.put(idle.start, TorchBlock { size: run.start - idle.start, ..block });
        self.blocks.put(run.end(), TorchBlock { size: idle.end() - run.end(), ..block });
        let unmapped = TorchBlock { size: run.size, status: BlockStatus::Unmapped, ..block };
        self.blocks.put(run.start, unmapped);
        self.blocks.merge_as(run.start, BlockStatus::Unmapped);
        // A segment with nothing mapped releases its address range.
        let reservation = Extent::new(block.segment, self.segments[&block.segment]);
        if self.blocks.get(reservation.start).is_some_and(|whole| whole.size == reservation.size) {
            driver.call(Call::Unreserve(reservation))?;
            self.blocks.take(reservation.start);
            self.segments.remove(&reservation.start);
        }
        Ok(())
    }
}
