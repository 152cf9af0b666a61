//! The Reservations panel, a table of what each command did to the virtual address space.

use gpumem_analysis::query::{ReservedRangeChange, reserved_range_change};
use gpumem_core::model::{Bytes, CommandVerb, ObjectState, StepOutcome};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;

use super::canvas::{Canvas, StyledLine, fit_width, styled};
use super::paint::FillKind;
use super::theme::TextStyle;

/// The width of a size and its outcome, of which "out of memory" is the longest.
const FIGURES_WIDTH: usize = 27;
/// The width of a driver call's name.
const CALL_WIDTH: usize = 25;

pub fn lines(moment: Moment, width: usize) -> Vec<StyledLine> {
    use CommandVerb::{Alloc, Destroy, Graph, Wait};
    let track = moment.track;
    let name_width = width.saturating_sub(FIGURES_WIDTH);
    let row = |styles: [TextStyle; 3], command: &str, call: &str, size: &str, fate: &str| {
        let name = fit_width(command, name_width.saturating_sub(CALL_WIDTH + 1))
            + " "
            + &fit_width(call, CALL_WIDTH.min(name_width));
        vec![
            styled(styles[0], name),
            styled(styles[1], format!("{size:>12}")),
            styled(styles[2], format!("  {fate}")),
        ]
    };
    let mut lines = vec![row([TextStyle::Faint; 3], "command", "call", "addresses", "returned")];
    for number in 1..track.steps_before(moment.position()) {
        let Some(step) = track.step(number) else { continue };
        let (size, style, fate) = match reserved_range_change(track, number) {
            Some(ReservedRangeChange::Made(range)) => {
                let (style, fate) = match moment.object(range.id).map(|alive| alive.object.state) {
                    Some(ObjectState::Permanent) => (TextStyle::Bad, "never"),
                    Some(ObjectState::Destroyed) => (TextStyle::Warning, "not yet"),
                    Some(_) => (TextStyle::Plain, "on destroy"),
                    None => (TextStyle::Good, "returned"),
                };
                (range.size.format_change(Bytes::ZERO), style, fate)
            }
            _ if matches!(step.outcome, StepOutcome::Error(_)) => {
                ("failed".into(), TextStyle::Bad, "out of memory")
            }
            Some(ReservedRangeChange::Released(size)) => {
                (Bytes::ZERO.format_change(size), TextStyle::Plain, "")
            }
            None if [Graph, Alloc, Destroy, Wait].contains(&step.verb) => {
                ("0".into(), TextStyle::Plain, "")
            }
            None => continue,
        };
        let styles = [TextStyle::Plain, TextStyle::ColourOf(FillKind::Reserved), style];
        lines.push(row(styles, &step.command, &step.calls, &size, fate));
    }
    lines
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let reserved = moment.reading().address_space;
    let remark = reserved.map_or_else(String::new, |size| format!("{size} reserved in all"));
    let inside = canvas.panel(area, "Reservations", &remark);
    let mut lines = lines(moment, inside.width.into());
    // The heading stays, and the oldest rows go.
    let excess = lines.len().saturating_sub(inside.height.into());
    lines.drain(1..(1 + excess).min(lines.len()));
    canvas.lines(inside, &lines);
}
