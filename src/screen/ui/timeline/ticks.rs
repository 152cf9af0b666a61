//! Chooses and formats round values for the ticks of chart axes.

use gpumem_core::model::{Bytes, KIB};

use crate::ui::bar::CellScale;
use crate::ui::canvas::{StyledText, faint, fit_width, plain};

/// The width of the vertical axis, which fits "1200 MiB" and its tick.
pub const GUTTER: usize = 9;
/// The round tick intervals, as multiples of any binary unit.
const ROUND_SIZES: [u64; 24] = [
    1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 30, 40, 50, 60, 75, 80, 100, 128, 150, 200, 256, 400, 512,
];
/// Ticks are no further apart than this many rows.
const MOST_ROWS_APART: usize = 12;
const SECOND: u64 = 1_000_000_000;
/// The round tick intervals from ten seconds up, in seconds, since a clock's round numbers are not
/// powers of ten.
const ROUND_TIMES: [u64; 14] =
    [10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400, 604_800];

/// A chart's vertical axis of bytes, whose ticks fall exactly on the upper edges of rows.
#[derive(Clone, Copy)]
pub struct ByteAxis {
    step: Bytes,
    /// The rows from one tick to the next.
    apart: usize,
}

/// Returns the first round size of at least `least`. If the axis reaches the next unit, it is a
/// power of two, so that ticks meet that unit's whole numbers.
fn round_size_from(least: Bytes, reach: Bytes) -> Bytes {
    let units = std::iter::successors(Some(1u64), |unit| unit.checked_mul(KIB.0));
    let mut sizes = units.flat_map(|unit| {
        let stays_in_unit = reach.0 / unit < KIB.0;
        let counts =
            ROUND_SIZES.into_iter().filter(move |count| stays_in_unit || count.is_power_of_two());
        counts.map(move |count| Bytes(count) * unit)
    });
    sizes.find(|&size| size >= least).unwrap_or(Bytes::MAX)
}

/// Formats a size without trailing zeros, in a smaller unit if the larger would round it.
fn exact_label(size: Bytes) -> String {
    let usual = size.brief();
    if usual.parse() == Ok(size) && usual.len() < GUTTER {
        return usual;
    }
    let mut literal = size.literal();
    literal.insert(literal.find(char::is_alphabetic).unwrap_or(literal.len()), ' ');
    literal
}

impl ByteAxis {
    /// Chooses the axis that reaches `reach` and wastes the least height. Close ticks are
    /// preferred: each row between them counts as 4% wasted, or as half a row if that is less.
    pub fn new(reach: Bytes, rows: usize) -> Self {
        let closest = match rows {
            ..=3 => 1,
            4..=13 => 2,
            _ => 3,
        };
        let furthest = if rows <= 3 { rows } else { (rows / 2).min(MOST_ROWS_APART) };
        let with = |apart: usize| {
            let least = Bytes(reach.0.div_ceil(rows.max(1) as u64)) * apart as u64;
            Self { step: round_size_from(least, reach), apart }
        };
        let cost_of_a_row = (0.5 / rows as f64).min(0.04);
        let cost = |scale: &Self| {
            (scale.step / scale.apart as u64).scaled(1.0 + cost_of_a_row * scale.apart as f64)
        };
        (closest..=furthest).map(with).min_by_key(cost).unwrap_or(with(1))
    }

    /// Returns the scale from bytes to rows.
    pub fn cell_scale(self) -> CellScale {
        CellScale::new(self.step, self.apart)
    }

    /// Returns the axis label of a row, counted from 1 at the bottom.
    pub fn label(self, row: usize) -> StyledText {
        if !row.is_multiple_of(self.apart) {
            return plain(" ".repeat(GUTTER));
        }
        tick(&exact_label(self.step * (row / self.apart) as u64))
    }
}

fn tick(words: &str) -> StyledText {
    faint(format!("{:>GUTTER$}", fit_width(words, GUTTER - 1).trim_end().to_owned() + "▔"))
}

/// Returns the "0" label for the row under a chart.
pub fn zero() -> StyledText {
    tick("0")
}

/// Returns the first of 1, 2, 5, 10, 20 and so on that is at least `least`.
pub fn round_count_from(least: u64) -> u64 {
    let powers = std::iter::successors(Some(1u64), |power| power.checked_mul(10));
    let mut counts = powers.flat_map(|power| [1, 2, 5].map(|digit| power.saturating_mul(digit)));
    counts.find(|&count| count >= least).unwrap_or(u64::MAX)
}

/// Returns the first round duration that is at least `least`. Both are in nanoseconds.
pub fn round_time_from(least: u64) -> u64 {
    let count = round_count_from(least);
    let mut times = ROUND_TIMES.into_iter().map(|seconds| seconds * SECOND);
    times.find(|&time| count >= 10 * SECOND && time >= least).unwrap_or(count)
}

/// Formats a time with the precision that ticks `step` apart need. Both are in nanoseconds.
pub fn time_label(time: u64, step: u64) -> String {
    let units = [(3600 * SECOND, "h"), (60 * SECOND, "min")];
    let divides = |&(unit, _): &(u64, _)| time > 0 && time.is_multiple_of(unit);
    if let Some((unit, word)) = units.into_iter().find(divides) {
        return format!("{} {word}", time / unit);
    }
    let (unit, word) = match time {
        0 => return "0".into(),
        1..1_000_000 => (1000, "µs"),
        1_000_000..SECOND if step < SECOND / 10 => (1_000_000, "ms"),
        _ => (SECOND, "s"),
    };
    let decimals = unit.ilog10().saturating_sub(step.max(1).ilog10()) as usize;
    format!("{:.decimals$} {word}", time as f64 / unit as f64)
}
