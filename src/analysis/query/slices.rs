//! An account's parts, divided among their owners.

use gpumem_core::model::{Bytes, Part, Share};

use super::bands::{Band, Bands, Sums};
use super::neighbours::Neighbour;
use super::owner::Grouping;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    /// Used by an owner in this process.
    Band(Band),
    /// Held by another process, by its place among the neighbours.
    Neighbour(usize),
    /// Used, at a time of which only the totals are known.
    Outlined,
    /// Not divided.
    Share(Share),
}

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

/// They add up to `used`. An allocator's own figure can differ from the sum of its blocks; if it is
/// less, they cannot be its parts.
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
    // It has the colour of the rest, so it lies beside that.
    let rest = bands.in_order().iter().position(|&band| band == Band::REST).unwrap_or(0);
    slices.insert(
        rest + 1,
        Slice { holding: Holding::Band(Band::REST), label: word.into(), size: used - owned },
    );
    slices.retain(|slice| !slice.size.is_zero());
    slices
}

/// Plain blocks' rounding is part of what is idle, but nothing can use it. It is named where it is
/// a tenth of that or more.
pub fn name_rounding(slices: &mut [Slice], rounding: Bytes) {
    for idle in slices.iter_mut().filter(|slice| slice.holding == Holding::Share(Share::Idle)) {
        if rounding * 10 >= idle.size && !rounding.is_zero() {
            idle.label = if rounding >= idle.size { "rounding" } else { "idle, rounding" }.into();
        }
    }
}

/// The list of processes is of another instant than the account, so one that does not fit in what
/// the account leaves for others stays unnamed.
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

/// They add up to the parts.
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
