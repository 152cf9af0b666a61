//! Who holds a card, a process's addresses and its host memory at one moment. `None` is unknown.

use std::ops::Range;

use serde::Serialize;

use super::{Bytes, EventId, ProcessLimit, Totals};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Used,
    Idle,
    Reserved,
    Pinned,
    Host,
    Context,
    /// This process's, though no traced allocation explains it.
    Unattributed,
    Others,
    Unknown,
    Free,
}

impl Share {
    /// Glyphs carry the meaning, so that it reads without colour.
    pub fn glyph(self) -> char {
        match self {
            Self::Used | Self::Pinned => '█',
            Self::Idle | Self::Host => '▓',
            Self::Reserved => '░',
            Self::Context | Self::Unknown => '▒',
            Self::Unattributed => '░',
            Self::Others => '▚',
            Self::Free => '·',
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub share: Share,
    pub word: &'static str,
    pub size: Bytes,
}

impl Part {
    pub fn new(share: Share, word: &'static str, size: Bytes) -> Self {
        Self { share, word, size }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CardAccount {
    /// The card's memory, or the ceiling that stands in for it.
    pub total: Option<Bytes>,
    /// What is taken, this process's own first. No byte is in two, none is empty, and with `free`
    /// they never exceed `total`.
    pub parts: Vec<Part>,
    pub free: Option<Bytes>,
    /// What the process counts as allocated beyond what the GPU can be holding for it.
    pub not_resident: Bytes,
    pub limit: Option<ProcessLimit>,
    /// NVML's figure for all processes, from the sample nearest before.
    pub sampled: Option<Bytes>,
    /// Nothing at all is known of what is taken.
    pub is_unknown: bool,
}

impl CardAccount {
    pub fn taken(&self) -> Bytes {
        self.parts.iter().map(|part| part.size).sum()
    }

    pub fn size_of(&self, share: Share) -> Bytes {
        self.parts.iter().filter(|part| part.share == share).map(|part| part.size).sum()
    }

    /// Cuts the parts down to what the GPU can hold, from the first of `order` on. Figures from
    /// different instants or sources can add up to more.
    pub fn cut_to_total(&mut self, order: &[Share]) {
        if let Some(total) = self.total {
            self.free = self.free.map(|free| free.min(total));
            let mut excess = self.taken().beyond(total - self.free.unwrap_or_default());
            for &share in order {
                for part in self.parts.iter_mut().filter(|part| part.share == share) {
                    let cut = excess.min(part.size);
                    part.size -= cut;
                    excess -= cut;
                    if matches!(share, Share::Used | Share::Idle) {
                        self.not_resident += cut;
                    }
                }
            }
        }
        self.parts.retain(|part| !part.size.is_zero());
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AddressAccount {
    pub reserved: Option<Bytes>,
    /// `ulimit -v`.
    pub limit: Option<Bytes>,
    /// The size of the whole address space.
    pub space: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct HostAccount {
    /// Pinned memory included.
    pub resident: Option<Bytes>,
    pub pinned: Option<Bytes>,
    pub pinned_limit: Option<Bytes>,
    /// The host's memory, or the limit on this process.
    pub total: Option<Bytes>,
    pub available: Option<Bytes>,
}

impl HostAccount {
    /// What is resident and not known to be pinned.
    pub fn pageable(&self) -> Bytes {
        self.resident.unwrap_or_default().beyond(self.pinned.unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub card: CardAccount,
    pub addresses: AddressAccount,
    pub host: HostAccount,
}

impl Account {
    /// Addresses and resident memory are sampled, so they can lag behind what was seen being taken.
    pub fn with_at_least(mut self, seen: Totals) -> Self {
        self.addresses.reserved = self.addresses.reserved.map(|it| it.max(seen.reserved));
        self.host.resident = self.host.resident.map(|it| it.max(seen.pinned));
        self
    }
}

/// What a request had to fit in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Bound {
    Card,
    /// What was held or free, on a card of unknown size.
    #[strum(to_string = "in reach")]
    InReach,
    /// An allocator's own.
    Limit,
    Addresses,
    Pinned,
    Host,
}

/// What ran out as a bar, with the request to the same scale.
#[derive(Clone, Debug, PartialEq)]
pub struct Gauge {
    pub bound: Bound,
    pub total: Bytes,
    /// The last is what was left.
    pub parts: Vec<Part>,
    pub request: Option<Bytes>,
    /// Where the request would have lain. What passes `total` is the verdict's shortfall.
    pub reach: Range<Bytes>,
}

/// A block beside an idle piece, which keeps that from growing or going back.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub name: String,
    pub size: Bytes,
    /// The position of the event that made it.
    pub born: EventId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub size: Bytes,
    pub obstacle: Option<Obstacle>,
}

/// The idle pieces or the holes, where a request needed one that was large enough.
#[derive(Clone, Debug, PartialEq)]
pub struct Gaps {
    /// `Idle`, or `Free` for holes between addresses.
    pub share: Share,
    pub request: Bytes,
    /// The largest first. There is at least one.
    pub largest: Vec<Gap>,
    /// Of all together.
    pub total: Bytes,
    /// Unknown where only the largest is.
    pub count: Option<usize>,
}

impl Gaps {
    /// What all but so many of the largest add up to.
    pub fn rest_beyond(&self, count: usize) -> Bytes {
        self.total.beyond(self.largest.iter().take(count).map(|gap| gap.size).sum())
    }
}

impl Gauge {
    pub fn is_of_card(&self) -> bool {
        matches!(self.bound, Bound::Card | Bound::InReach)
    }

    pub fn word_for_total(&self) -> &'static str {
        if self.is_of_card() { self.bound.into() } else { "limit" }
    }

    /// All but what was left.
    pub fn taken(&self) -> Bytes {
        self.parts.iter().rev().skip(1).map(|part| part.size).sum()
    }

    pub fn sizes(&self) -> Vec<Bytes> {
        self.parts.iter().map(|part| part.size).collect()
    }

    /// The size that the full width stands for.
    pub fn scale(&self) -> Bytes {
        let parts = self.parts.iter().map(|part| part.size).sum();
        self.total.max(self.request.unwrap_or_default()).max(parts)
    }
}

/// Shares `width` cells among `sizes`, where `scale` fills them all. Whatever is not zero gets at
/// least one.
pub fn apportion(sizes: &[Bytes], scale: Bytes, width: usize) -> Vec<usize> {
    let mut counts = Vec::new();
    let mut sum = Bytes::ZERO;
    let mut end = 0;
    for (index, &size) in sizes.iter().enumerate() {
        sum += size;
        let still_to_come = sizes[index + 1..].iter().filter(|size| !size.is_zero()).count();
        let ideal_end = (sum.share_of(scale) * width as f64).round() as usize;
        let new_end = ideal_end.max(end + 1).min(width.saturating_sub(still_to_come));
        let count = if size.is_zero() { 0 } else { new_end.saturating_sub(end) };
        counts.push(count);
        end += count;
    }
    counts
}
