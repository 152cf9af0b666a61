//! The Reservations panel, a table of what each command did to the virtual address space.

use gpumem_analysis::query::{WindowChange, window_change};
use gpumem_core::model::{Bytes, Outcome, State, Verb};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;

use super::canvas::{Canvas, Line, fit, piece};
use super::paint::Stuff;
use super::theme::Ink;

/// The width of a size and its outcome, of which "out of memory" is the longest.
const FIGURES_WIDTH: usize = 27;
/// The width of a driver call's name.
const CALL_WIDTH: usize = 25;

pub fn lines(moment: Moment, width: usize) -> Vec<Line> {
    let track = moment.track;
    let name_width = width.saturating_sub(FIGURES_WIDTH);
    let row = |inks: [Ink; 3], command: &str, call: &str, size: &str, fate: &str| {
        let name = fit(command, name_width.saturating_sub(CALL_WIDTH + 1))
            + " "
            + &fit(call, CALL_WIDTH.min(name_width));
        vec![
            piece(inks[0], name),
            piece(inks[1], format!("{size:>12}")),
            piece(inks[2], format!("  {fate}")),
        ]
    };
    let mut lines = vec![row([Ink::Faint; 3], "command", "call", "addresses", "returned")];
    for number in 1..track.steps_before(moment.position()) {
        let Some(step) = track.step(number) else { continue };
        let (size, ink, fate) = match window_change(track, number) {
            Some(WindowChange::Made(window)) => {
                let (ink, fate) = match moment.object(window.id).map(|alive| alive.object.state) {
                    Some(State::Permanent) => (Ink::Bad, "never"),
                    Some(State::Destroyed) => (Ink::Warning, "not yet"),
                    Some(_) => (Ink::Plain, "on destroy"),
                    None => (Ink::Good, "returned"),
                };
                (window.size.since(Bytes::ZERO), ink, fate)
            }
            _ if matches!(step.outcome, Outcome::Error(_)) => {
                ("failed".into(), Ink::Bad, "out of memory")
            }
            Some(WindowChange::Released(size)) => (Bytes::ZERO.since(size), Ink::Plain, ""),
            None if matches!(step.verb, Verb::Graph | Verb::Alloc | Verb::Destroy | Verb::Wait) => {
                ("0".into(), Ink::Plain, "")
            }
            None => continue,
        };
        lines.push(row(
            [Ink::Plain, Ink::Of(Stuff::Reserved), ink],
            &step.command,
            &step.calls,
            &size,
            fate,
        ));
    }
    lines
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let remark = moment
        .reading()
        .address_space
        .map_or_else(String::new, |size| format!("{size} reserved in all"));
    let inside = canvas.panel(area, "Reservations", &remark);
    let mut lines = lines(moment, inside.width.into());
    // The heading stays, and the oldest rows go.
    let excess = lines.len().saturating_sub(inside.height.into());
    lines.drain(1..(1 + excess).min(lines.len()));
    canvas.lines(inside, &lines);
}
