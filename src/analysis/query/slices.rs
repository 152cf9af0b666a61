//! Divides the parts of a memory account among their owners, as labelled slices of a bar.

use gpumem_core::model::{Bytes, Part, Share};

use super::bands::{Band, Bands, Sums};
use super::neighbours::Neighbour;
use super::owner::Grouping;

/// Whose memory a slice of a bar, or a layer of a stacked chart, represents. It decides the colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    /// Used by an owner in this process.
    Band(Band),
    /// Memory held by another process, given by its index in the list of other processes.
    Neighbour(usize),
    /// Used memory at a time for which only the totals are known.
    Outlined,
    /// A whole part of the account, such as idle memory or the context, not divided by owner.
    Share(Share),
}

/// One labelled part of a memory bar, with its owner and size.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub holding: Holding,
    pub label: String,
    pub size: Bytes,
}

impl Slice {
    pub fn of_band(band: Band, bands: &Bands, sums: &Sums) -> Self {
        Self {
            holding: Holding::Band(band),
            label: bands.label(band).into(),
            size: sums[band.index()],
        }
    }
}

impl From<Part> for Slice {
    fn from(part: Part) -> Self {
        Self { holding: Holding::Share(part.share), label: part.word.into(), size: part.size }
    }
}

/// Divides `used` among the owners, so that the slices add up to it. An allocator's own figure can
/// differ from the sum of its blocks; if it is smaller, it stays a single slice.
pub fn used_slices(used: Bytes, bands: &Bands, sums: &Sums) -> Vec<Slice> {
    let owned: Bytes = sums.iter().copied().sum();
    if owned > used {
        return vec![Slice {
            holding: Holding::Band(Band::REST),
            label: "used".into(),
            size: used,
        }];
    }
    let mut slices: Vec<_> = bands.in_order().map(|band| Slice::of_band(band, bands, sums)).into();
    let word = if bands.grouping == Grouping::Role { "rounding" } else { "not seen as blocks" };
    // The remainder has the colour of `OwnerBand::REST`, so it goes next to that band.
    let rest = bands.in_order().iter().position(|&band| band == Band::REST).unwrap_or(0);
    slices.insert(
        rest + 1,
        Slice { holding: Holding::Band(Band::REST), label: word.into(), size: used - owned },
    );
    slices.retain(|slice| !slice.size.is_zero());
    slices
}

/// Mentions rounding in the idle slice's label if it is at least a tenth of that slice. The
/// rounding of blocks that come straight from the driver counts as idle, but nothing can use it.
pub fn name_rounding(slices: &mut [Slice], rounding: Bytes) {
    for idle in slices.iter_mut().filter(|slice| slice.holding == Holding::Share(Share::Idle)) {
        if rounding * 10 >= idle.size && !rounding.is_zero() {
            idle.label = if rounding >= idle.size { "rounding" } else { "idle, rounding" }.into();
        }
    }
}

/// Divides the other processes' part among them. The process list is from a different instant than
/// the account, so a process that does not fit in the part stays unnamed.
fn neighbour_slices(mut others: Part, neighbours: &[Neighbour]) -> Vec<Slice> {
    let mut slices = Vec::new();
    for (place, Neighbour { label, size }) in neighbours.iter().cloned().enumerate() {
        if size <= others.size {
            others.size -= size;
            slices.push(Slice { holding: Holding::Neighbour(place), label, size });
        }
    }
    slices.push(others.into());
    slices.retain(|slice| !slice.size.is_zero());
    slices
}

/// Divides an account's parts into slices with the same total.
pub fn slices(
    parts: &[Part],
    owners: Option<(&Bands, Sums)>,
    neighbours: &[Neighbour],
) -> Vec<Slice> {
    let divide = |&part: &Part| match (part.share, &owners) {
        (Share::Used, Some((bands, sums))) => used_slices(part.size, bands, sums),
        (Share::Others, _) => neighbour_slices(part, neighbours),
        _ => vec![part.into()],
    };
    parts.iter().flat_map(divide).collect()
}
