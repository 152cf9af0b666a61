//! The memory of a BFC pool that grows in place: one reservation, mapped from its start on.

use gpumem_core::model::{Address, Bytes, Extent, ObjectKind};

use super::sizes::backed_off;
use crate::{Call, Driver, PAGE, Result};

/// The memory of an XLA BFC pool that grows in place: one reserved address range, which is mapped
/// from its start upwards.
#[derive(Default)]
pub struct BfcArena {
    /// The pool's virtual address range, which is reserved at the first request.
    reservation: Option<Extent>,
    /// The mapped parts of that range, in order of address and with no gaps between them.
    mappings: Vec<Extent>,
}

impl BfcArena {
    pub fn base(&self) -> Option<Address> {
        Some(self.reservation?.start)
    }

    pub fn committed(&self) -> Bytes {
        self.mappings.iter().map(|mapping| mapping.size).sum()
    }

    /// Maps `size` more bytes, backing off after each OOM down to `least`. Returns the arena's base
    /// and the extent that was added.
    pub fn extend(
        &mut self,
        driver: &mut dyn Driver,
        cap: Bytes,
        size: Bytes,
        least: Bytes,
    ) -> Result<(Address, Extent)> {
        let base = match self.base() {
            Some(base) => base,
            None => driver.address(Call::Reserve(cap))?,
        };
        self.reservation = Some(Extent::new(base, cap));
        let least = least.round_up(PAGE);
        let mut added = Extent::new(base + self.committed(), size.round_up(PAGE));
        loop {
            match driver.call(Call::Map(added)) {
                Ok(_) => break,
                Err(error) if error.is_out_of_memory() && added.size > least => {
                    added.size = backed_off(added.size).round_down(PAGE).max(least);
                }
                Err(error) => return Err(error),
            }
        }
        self.mappings.push(added);
        Ok((base, added))
    }

    pub fn holdings(&self) -> Vec<(ObjectKind, Extent)> {
        let Some(reservation) = self.reservation else { return Vec::new() };
        let mapped = Extent::new(reservation.start, self.committed());
        let mapped = (!mapped.size.is_zero()).then_some((ObjectKind::Segment, mapped));
        mapped.into_iter().chain([(ObjectKind::ReservedRange, reservation)]).collect()
    }

    pub fn release(self, driver: &mut dyn Driver) -> Result<()> {
        for mapping in self.mappings {
            driver.call(Call::Unmap(mapping))?;
        }
        self.reservation.map_or(Ok(()), |it| driver.call(Call::Unreserve(it)).map(drop))
    }
}
