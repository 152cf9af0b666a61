//! Horizontal stacked bars, drawn to scale and labelled with each slice's name and size.

use std::ops::Range;

use gpumem_analysis::query::{Holding, Slice};
use gpumem_core::model::{Bytes, Share};

use super::canvas::{Line, fit_site};
use super::paint::{Blend, Fill, Ribbon, Shade, Stuff};
use super::theme::Tone;

/// A name is never shortened below this width, where it would be unrecognisable.
const SHORTEST_NAME: usize = 6;

/// A scale that converts bytes to terminal cells.
#[derive(Clone, Copy)]
pub struct Measure {
    cells: f64,
    bytes: Bytes,
}

impl Measure {
    /// Creates a scale on which `bytes` take `cells` cells.
    pub fn new(bytes: Bytes, cells: usize) -> Self {
        Self { cells: cells as f64, bytes }
    }

    pub fn cells(self, size: Bytes) -> f64 {
        size.share_of(self.bytes) * self.cells
    }

    pub fn range(self, sizes: Range<Bytes>) -> Range<f64> {
        self.cells(sizes.start)..self.cells(sizes.end)
    }

    /// Describes the scale, as in "1 cell = 48.0 MiB".
    pub fn in_words(self) -> String {
        format!("1 cell = {}", self.bytes / self.cells as u64)
    }
}

pub fn plain_slice(share: Share, label: &str, size: Bytes) -> Slice {
    Slice { holding: Holding::Share(share), label: label.into(), size }
}

/// Returns an unlabelled bar of one colour, whose full width stands for `scale`.
pub fn simple(size: Bytes, scale: Bytes, width: usize, fill: impl Into<Fill>) -> Line {
    Ribbon::filled(width, Measure::new(scale, width).cells(size), fill).line()
}

/// Returns a stacked bar with no highlights, whose full width stands for `scale`.
pub fn lines(slices: &[Slice], scale: Bytes, width: usize, rows: usize) -> Vec<Line> {
    Bar::new(slices, Measure::new(scale, width), width, rows, Light::default()).lines()
}

/// The parts of a stacked bar to highlight: recent growth, and slices with the given names.
#[derive(Clone, Copy, Default)]
pub struct Light<'a> {
    /// How many bytes of each slice are new.
    pub gains: &'a [(Holding, Bytes)],
    pub names: &'a [String],
}

/// A rendered horizontal bar of labelled slices, one or more rows high.
pub struct Bar<'a> {
    pub rows: Vec<Ribbon>,
    /// The slices whose name and size did not both fit on them.
    pub unnamed: Vec<&'a Slice>,
}

/// Writes a slice's name and size on it, on two rows if the bar has two. Returns whether both fit
/// in full.
fn name(rows: &mut [Ribbon], cells: Range<f64>, slice: &Slice, is_lit: bool) -> bool {
    let tone = if is_lit { Tone::Lit } else { Tone::Strong };
    let room = (cells.end.floor() - cells.start.ceil()).max(0.0) as usize;
    let mut names = vec![slice.label.clone()];
    let without_remark = slice.label.split(['(', ',']).next().unwrap_or_default().trim_end();
    names.push(fit_site(without_remark, room.max(SHORTEST_NAME)).trim_end().into());
    let size = slice.size.to_string();
    let first = rows.len().saturating_sub(2) / 2;
    match &mut rows[first..] {
        [] => false,
        [only] => {
            names.insert(0, format!("{} {size}", slice.label));
            only.label(cells, tone, &names) == Some(0)
        }
        [upper, lower, ..] => {
            let Some(wording) = upper.label(cells.clone(), tone, &names) else { return false };
            lower.label(cells, Tone::Plain, &[size, slice.size.brief()]).is_some() && wording == 0
        }
    }
}

impl<'a> Bar<'a> {
    pub fn new(
        slices: &'a [Slice],
        measure: Measure,
        width: usize,
        rows: usize,
        light: Light,
    ) -> Self {
        let mut blend = Blend::row(width);
        let mut ranges = Vec::new();
        let mut start = Bytes::ZERO;
        for (number, slice) in slices.iter().enumerate() {
            let end = start + slice.size;
            let gain = light.gains.iter().find(|(holding, _)| *holding == slice.holding);
            let gain = gain.map_or(Bytes::ZERO, |&(_, gain)| gain.min(slice.size));
            let stuff = Stuff::from(slice.holding);
            let follows_its_like = number > 0 && slices[number - 1].holding == slice.holding;
            let usual = stuff.shaded(if follows_its_like { Shade::Deep } else { Shade::Usual });
            // Free memory grows at its start, and everything else at its end.
            let (lit, rest) = match stuff {
                Stuff::Free => (start..start + gain, start + gain..end),
                _ => (end - gain..end, start..end - gain),
            };
            blend.add(measure.range(rest), usual);
            blend.add(measure.range(lit), stuff.shaded(Shade::Lit));
            ranges.push(measure.range(start..end));
            start = end;
        }
        let mut rows = vec![Ribbon::new(blend.take()); rows];
        let mut unnamed = Vec::new();
        for (slice, cells) in slices.iter().zip(ranges) {
            // A driver or a file can state a part that is far larger than its whole.
            let cells = cells.start.min(width as f64)..cells.end.min(width as f64);
            let is_lit = light.names.contains(&slice.label);
            if !slice.label.is_empty() && !name(&mut rows, cells, slice, is_lit) {
                unnamed.push(slice);
            }
        }
        Self { rows, unnamed }
    }

    pub fn lines(&self) -> Vec<Line> {
        self.rows.iter().map(Ribbon::line).collect()
    }
}

#[cfg(test)]
mod tests;
