//! The Transfers panel, which shows the latest copies as bars of their bandwidth.

use gpumem_core::model::{CopyDirection, EventId, Transfer, format_duration, format_rate};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;

use super::canvas::{Canvas, StyledLine, faint, fit_width, plain, strong};
use super::paint::{CellRow, FillKind, Shade};
use super::theme::LabelStyle;
use crate::app::UserAction;

/// The widest route, which fits "pageable → staging → device".
const MOST_ROUTE_WIDTH: usize = 27;
/// The width of a rate, a size and a duration.
const FIGURES_WIDTH: usize = 31;
/// A copy within the GPU is tens of times as fast as one over PCIe, and would dwarf those bars. Its
/// bar is therefore cut off at this many times the fastest PCIe copy.
const MAX_RATIO_TO_PCIE: f64 = 1.5;

pub fn count(moment: Moment, most: usize) -> usize {
    moment.track.transfers(EventId::FIRST..moment.position()).rev().take(most).count()
}

fn bar(share: f64, width: usize, fill_kind: FillKind, shade: Shade) -> StyledLine {
    let mut cell_row = CellRow::filled(width, share * width as f64, fill_kind.shaded(shade));
    if share > 1.0 {
        let words = format!(" ╱╱ {share:.0} times this ▶");
        let start = width.saturating_sub(words.chars().count() + 2);
        cell_row.label(start as f64..width as f64, LabelStyle::Strong, &[words]);
    }
    cell_row.line()
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let track = moment.track;
    let rows = usize::from(area.height).saturating_sub(1);
    let mut copies: Vec<_> =
        track.transfers(EventId::FIRST..moment.position()).rev().take(rows).collect();
    copies.reverse();
    let fastest = |counts: fn(&Transfer) -> bool| {
        let counted = copies.iter().filter(|(_, copy)| counts(copy));
        counted.filter_map(|(_, copy)| copy.gigabytes_per_second()).reduce(f64::max)
    };
    let over_pcie = fastest(|copy| copy.direction != CopyDirection::OnDevice);
    let scale = fastest(|_| true)
        .map(|all| over_pcie.map_or(all, |link| all.min(link * MAX_RATIO_TO_PCIE)));
    let remark = match scale {
        Some(scale) => format!("a full bar is {}", format_rate(scale)),
        None if copies.is_empty() => String::new(),
        None => "bars are sizes: a copy that the program does not wait for has no rate".into(),
    };
    let inside = canvas.panel(area, "Transfers", &remark);
    if copies.is_empty() {
        return canvas.note(inside, "Nothing has been copied yet.");
    }
    let largest = copies.iter().map(|(_, copy)| copy.size).max().unwrap_or_default();
    // A sandbox step's note says which kind of host memory was involved.
    let route = |&(id, copy): &(EventId, &Transfer)| {
        track.step(track.steps_before(id)).map_or(copy.direction.label(), |step| &step.note)
    };
    let longest = copies.iter().map(|copy| route(copy).chars().count()).max().unwrap_or(0);
    let route_width = longest.min(MOST_ROUTE_WIDTH);
    let width = usize::from(inside.width).saturating_sub(route_width + FIGURES_WIDTH + 1);
    for (row, &(id, copy)) in copies.iter().enumerate() {
        let route = route(&(id, copy));
        let rate = copy.gigabytes_per_second();
        let share = match scale {
            Some(scale) => rate.map_or(0.0, |rate| rate / scale),
            None => copy.size.fraction_of(largest),
        };
        let is_on_device = copy.direction == CopyDirection::OnDevice;
        let fill_kind = if is_on_device { FillKind::Kernel } else { FillKind::Pinned };
        let shade = Shade::alternating(row);
        let rate = rate.map_or("rate unknown".into(), format_rate);
        let time = copy.duration.map(format_duration).unwrap_or_default();
        let mut line = vec![plain(fit_width(route, route_width) + " ")];
        line.extend(bar(share, width, fill_kind, shade));
        line.push(strong(format!("{rate:>13}")));
        line.push(faint(format!("{:>10}{time:>8}", copy.size)));
        canvas.line(inside, row, &line);
        canvas.target(inside, row, UserAction::Seek(id + 1));
    }
}
