//! Carries out the Step view's keys that choose what it shows, and leave the cursor where it is.

use gpumem_analysis::debug::largest_lines;

use crate::app::action::DebugAction;
use crate::app::overlay::Overlay;
use crate::app::prompt::Prompt;
use crate::app::sources::SourceFile;
use crate::app::state::App;

impl App {
    /// Moves the chosen line of source. Where there is no text, it goes among the lines with bytes.
    pub(super) fn move_in_source(&mut self, rows: isize) {
        let Some((place, track)) = self.step_focus().and_then(|it| it.place()).zip(self.track())
        else {
            return;
        };
        self.step_view.line = match self.sources.file(track, place.file) {
            Some(SourceFile::Text { lines, .. }) => Some(
                place.line.saturating_add_signed(rows as i32).clamp(1, lines.len().max(1) as u32),
            ),
            _ => {
                let lines = self.line_bytes(place.file);
                let later =
                    lines.range(place.line.saturating_add(1)..).take(rows.unsigned_abs()).last();
                let earlier = lines.range(..place.line).rev().take(rows.unsigned_abs()).last();
                if rows > 0 { later } else { earlier }
                    .map_or(Some(place.line), |(&line, _)| Some(line))
            }
        };
    }

    pub(super) fn choose_in_step_view(&mut self, action: DebugAction) {
        let focus = self.step_focus();
        match action {
            DebugAction::Frame(by) => {
                let last = |frames: usize| frames.saturating_sub(1);
                self.step_view.frame =
                    focus.map(|it| it.frame.saturating_add_signed(by).min(last(it.frames.len())));
                self.step_view.line = None;
            }
            DebugAction::SelectFrame(frame) => {
                (self.step_view.frame, self.step_view.line) = (Some(frame), None)
            }
            DebugAction::LargestLine => {
                let lines = self.moment().zip(self.analysis());
                let lines = lines.map(|(moment, it)| largest_lines(moment, it)).unwrap_or_default();
                if lines.is_empty() {
                    self.outbox.inform("No block with a line is alive here.");
                }
                self.step_view.show_next_of(&lines);
            }
            DebugAction::SelectLine(line) => self.step_view.line = Some(line),
            DebugAction::Breakpoints => {
                let block = focus.as_ref().and_then(|it| it.event?.block).zip(self.track());
                let module = block.and_then(|(it, track)| {
                    Some(track.names.text(track.annotation(it.id)?.module))
                });
                let menu =
                    self.debugger.menu(focus.and_then(|it| it.place()), module.unwrap_or_default());
                self.overlay = Some(Overlay::Menu(menu));
            }
            DebugAction::GoTo => self.overlay = Some(Overlay::Prompt(Prompt::command("goto "))),
            DebugAction::HideSmall => self.debugger.hide_more(),
            DebugAction::ToggleVariables => {
                self.step_view.shows_variables = Some(!self.prefers_variables())
            }
            DebugAction::ContinueOrPause | DebugAction::Move(..) => {}
        }
    }
}
