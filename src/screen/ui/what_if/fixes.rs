//! The changes to the program in the What-if view: their table, and the timeline that the chosen
//! combination gives.

use gpumem_analysis::query::OwnerBand;
use gpumem_analysis::query::lanes::LimitLine;
use gpumem_core::model::{Bytes, ProgramFixes, ReplayedFix};

use crate::ui::canvas::{StyledLine, faint, plain, styled, wrap};
use crate::ui::legend::{flow_entries, word_entry};
use crate::ui::paint::FillKind;
use crate::ui::theme::TextStyle;
use crate::ui::timeline::chart::{ColumnLayers, StackedChart};
use crate::ui::timeline::ticks::{ByteAxis, GUTTER};

const KEPT: FillKind = FillKind::Band(OwnerBand::FIRST);
const SAVED: FillKind = FillKind::Idle;
/// The chart has at least this many rows, and at most this many.
const CHART_ROWS: (usize, usize) = (4, 18);

/// Returns the highest level in one of `width` equal slices of a timeline.
fn level_in(timeline: &[Bytes], column: usize, width: usize) -> Bytes {
    let start = column * timeline.len() / width;
    let end = ((column + 1) * timeline.len() / width).max(start + 1);
    timeline.get(start..end).and_then(|slice| slice.iter().copied().max()).unwrap_or_default()
}

/// Draws the changed run, with what the changes save stacked on top of it.
fn chart(
    fixes: &ProgramFixes,
    changed: &ReplayedFix,
    width: usize,
    rows: usize,
) -> Vec<StyledLine> {
    let columns = width.saturating_sub(GUTTER).max(1);
    let layers = |column| -> ColumnLayers {
        let [before, after] =
            [&fixes.recorded, changed].map(|it| level_in(&it.timeline, column, columns));
        vec![(KEPT.into(), after), (SAVED.into(), before.saturating_sub(after))]
    };
    let layers: Vec<_> = (0..columns).map(layers).collect();
    let reach = fixes.recorded.peak_requested.max(changed.peak_requested);
    let mut chart = StackedChart::new(&layers, ByteAxis::new(reach, rows), rows, 0.0);
    if let Some(size) = fixes.capacity {
        chart.draw_ceiling(LimitLine { label: "room for", size });
    }
    let mut entries =
        vec![word_entry(KEPT, "requested, with the changes"), word_entry(SAVED, "saved")];
    if fixes.recorded_share < 1.0 {
        let column = (fixes.recorded_share * columns as f64) as usize;
        chart.rows[0].overwrite(column.min(columns - 1), TextStyle::Bad, "✕");
        entries
            .push(vec![styled(TextStyle::Bad, "✕"), faint(" the OOM; what follows is continued")]);
    }
    [chart.lines(), flow_entries(entries, width, 1)].concat()
}

/// `chosen` is the index of the change that the keys act on, and `height` is the view's.
pub fn lines(fixes: &ProgramFixes, chosen: usize, width: usize, height: usize) -> Vec<StyledLine> {
    let combined = fixes.combined.as_ref().unwrap_or(&fixes.recorded);
    let row = |mark: &str, style, fix: &ReplayedFix| {
        let style = if fix.fits == Some(false) && style == TextStyle::Plain {
            TextStyle::Bad
        } else {
            style
        };
        vec![plain(mark), styled(style, fix.row())]
    };
    let mut lines = vec![vec![faint(format!("    {}", ReplayedFix::heading()))]];
    lines.push(row("    ", TextStyle::Plain, &fixes.recorded));
    for (index, fix) in fixes.each.iter().enumerate() {
        let is_combined = fix.kinds.iter().all(|kind| combined.kinds.contains(kind));
        let style = if index == chosen { TextStyle::Highlighted } else { TextStyle::Plain };
        lines.push(row(if is_combined { "[x] " } else { "[ ] " }, style, fix));
    }
    lines.extend((combined.kinds.len() > 1).then(|| row("    ", TextStyle::Strong, combined)));
    if let Some(fix) = fixes.each.get(chosen) {
        lines.extend(wrap(TextStyle::Good, "    ", &format!("{}.", fix.fix), width));
    }
    let rows = (height.saturating_sub(lines.len()) / 2).clamp(CHART_ROWS.0, CHART_ROWS.1);
    lines.extend(chart(fixes, combined, width, rows));
    lines.push(StyledLine::new());
    lines
}
