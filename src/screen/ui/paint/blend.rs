//! A cell has two colours and eight places for the edge between them. This chooses all three.
//!
//! The edge between two classes comes before any within one, so that totals stay exact while thin
//! bands give way. What is used, or stands alone, gets at least an eighth, and never more than its
//! due beyond that.

use std::ops::Range;

use super::fill::{Class, Fill, Stuff};

/// Less of a cell than this is what floating-point sums leave over.
const DUST: f64 = 1e-13;

/// One cell of a picture.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Patch {
    /// On the left, or below.
    pub first: Fill,
    pub second: Fill,
    /// Those of `second`, so 0 is a cell with one fill.
    pub eighths: u8,
    pub is_upright: bool,
    /// Whether the smaller fill's class ends in this cell both ways, so that no other cell shows
    /// it.
    pub is_sliver: bool,
}

impl Patch {
    pub fn whole(fill: impl Into<Fill>) -> Self {
        let fill = fill.into();
        Self { first: fill, second: fill, eighths: 0, is_upright: false, is_sliver: false }
    }

    /// Its fill, if it has just one.
    pub fn only(self) -> Option<Fill> {
        (self.eighths == 0).then_some(self.first)
    }
}

/// How much of a cell something takes.
#[derive(Clone, Copy)]
struct Portion {
    fill: Fill,
    amount: f64,
    /// The amount times where its middle lies.
    moment: f64,
}

impl Portion {
    fn middle(&self) -> f64 {
        self.moment / self.amount
    }
}

/// A row or a column of cells. Places in it are counted in cells, and may be fractions.
pub struct Blend {
    cells: Vec<Vec<Portion>>,
    is_upright: bool,
}

/// The portions of each class as one, with the fill of the largest.
fn by_class(portions: &[Portion]) -> Vec<Portion> {
    let mut classes = Vec::<Portion>::new();
    for portion in portions {
        let class = portion.fill.stuff.class();
        match classes.iter_mut().find(|known| known.fill.stuff.class() == class) {
            Some(known) => {
                known.amount += portion.amount;
                known.moment += portion.moment;
            }
            None => classes.push(*portion),
        }
    }
    classes
}

/// The two that the cell shows, in order, and the first's share of it. `portions` come largest
/// first.
fn chosen_pair(portions: &[Portion]) -> (Fill, Fill, f64) {
    let mut sides = by_class(portions);
    if sides.len() == 1 {
        sides = portions.to_vec();
    }
    sides.sort_by(|a, b| b.amount.total_cmp(&a.amount));
    let (mut first, mut second) = (sides[0], sides[1]);
    if first.middle() > second.middle() {
        std::mem::swap(&mut first, &mut second);
    }
    // What is left out goes to the side that it lies on, and from between them, to the first.
    let before =
        sides.iter().filter(|side| side.fill != second.fill && side.middle() <= second.middle());
    (first.fill, second.fill, before.map(|side| side.amount).sum())
}

/// Whether a sliver of one fill beside another must show, however thin.
fn must_show(sliver: Fill, beside: Fill) -> bool {
    match (sliver.stuff.class(), beside.stuff.class()) {
        (Class::Empty, _) | (Class::Used, Class::Used) => false,
        (Class::Used, _) | (_, Class::Empty) => true,
        _ => false,
    }
}

fn mark_slivers(patches: &mut [Patch]) {
    for at in 0..patches.len() {
        let patch = patches[at];
        let (smaller, next_to_it) = match patch.eighths {
            0 => continue,
            1..=4 => (patch.second, patches.get(at + 1).map(|after| after.first)),
            _ => (patch.first, at.checked_sub(1).map(|before| patches[before].second)),
        };
        patches[at].is_sliver =
            next_to_it.is_none_or(|fill| fill.stuff.class() != smaller.stuff.class());
    }
}

impl Blend {
    pub fn row(cells: usize) -> Self {
        Self { cells: vec![Vec::new(); cells], is_upright: false }
    }

    /// From the bottom up.
    pub fn column(cells: usize) -> Self {
        Self { is_upright: true, ..Self::row(cells) }
    }

    #[inline]
    fn tally(&mut self, range: Range<f64>, fill: Fill, sign: f64) {
        let first = (range.start.max(0.0) as usize).min(self.cells.len());
        for (cell, portions) in (first..).zip(self.cells.get_mut(first..).unwrap_or_default()) {
            let start = (range.start - cell as f64).max(0.0);
            let end = (range.end - cell as f64).min(1.0);
            if end <= start {
                break;
            }
            let amount = sign * (end - start);
            let moment = amount * (start + end) / 2.0;
            match portions.iter_mut().find(|known| known.fill == fill) {
                Some(known) => {
                    known.amount += amount;
                    known.moment += moment;
                }
                None => portions.push(Portion { fill, amount, moment }),
            }
        }
    }

    /// It must not overlap what is there. What lies beyond the ends is cut off.
    pub fn add(&mut self, range: Range<f64>, fill: impl Into<Fill>) {
        self.tally(range, fill.into(), 1.0);
    }

    /// Takes back a part of what was added, to make room for something on top.
    pub fn remove(&mut self, range: Range<f64>, fill: impl Into<Fill>) {
        self.tally(range, fill.into(), -1.0);
    }

    /// One after another from the start. Returns where they end.
    pub fn stack(&mut self, lengths: impl IntoIterator<Item = (Fill, f64)>) -> f64 {
        let mut end = 0.0;
        for (fill, length) in lengths {
            self.add(end..end + length, fill);
            end += length;
        }
        end
    }

    fn patch(portions: &mut Vec<Portion>, is_upright: bool) -> Patch {
        portions.retain(|portion| portion.amount > DUST);
        let amount = 1.0 - portions.iter().map(|portion| portion.amount).sum::<f64>();
        if amount > DUST {
            let moment = 0.5 - portions.iter().map(|portion| portion.moment).sum::<f64>();
            portions.push(Portion { fill: Stuff::Nothing.into(), amount, moment });
        }
        if let [only] = portions[..] {
            return Patch::whole(only.fill);
        }
        portions.sort_by(|a, b| b.amount.total_cmp(&a.amount));
        let (first, second, share) = chosen_pair(portions);
        let least = u8::from(must_show(second, first));
        let most = 8 - u8::from(must_show(first, second));
        match (((1.0 - share) * 8.0).round() as u8).clamp(least, most) {
            0 => Patch::whole(first),
            8 => Patch::whole(second),
            eighths => Patch { first, second, eighths, is_upright, is_sliver: false },
        }
    }

    /// It is empty again afterwards.
    pub fn take(&mut self) -> Vec<Patch> {
        let patch = |portions: &mut Vec<Portion>| {
            let patch = Self::patch(portions, self.is_upright);
            portions.clear();
            patch
        };
        let mut patches: Vec<_> = self.cells.iter_mut().map(patch).collect();
        mark_slivers(&mut patches);
        patches
    }
}
