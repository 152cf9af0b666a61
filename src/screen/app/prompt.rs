//! The input line at the bottom of the screen, for a command or a search.

use crossterm::event::{Event, KeyCode, KeyEvent};
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;

use super::reply::OverlayChoice;

/// The longest text that can be entered. It allows a few commands, but not a script pasted by
/// mistake.
pub(super) const MAX_INPUT_BYTES: usize = 4000;

/// Applies a key to a text input, unless it would add a character beyond `MAX_INPUT_BYTES`.
pub(super) fn edit(input: &mut Input, key: KeyEvent) {
    if input.value().len() < MAX_INPUT_BYTES || !matches!(key.code, KeyCode::Char(_)) {
        input.handle_event(&Event::Key(key));
    }
}

/// The input line for a command or a search. Commands have history and Tab completion.
#[derive(Default)]
pub struct Prompt {
    pub is_search: bool,
    pub input: Input,
    pub problem: Option<String>,
    /// The completions to list when Tab finds more than one.
    pub candidates: Vec<String>,
    /// How many entries back in the command history the input is.
    recalled: usize,
}

impl Prompt {
    pub(super) fn command(start: &str) -> Self {
        Self { input: start.into(), ..Self::default() }
    }

    pub(super) fn search() -> Self {
        Self { is_search: true, ..Self::default() }
    }

    /// Handles a key, and returns `None` while the prompt stays open. It recalls the `earlier`
    /// commands, and `complete` gives the words that a line may go on with.
    pub(super) fn press(
        &mut self,
        key: KeyEvent,
        earlier: &[String],
        complete: impl FnOnce(&str) -> Vec<String>,
    ) -> Option<OverlayChoice> {
        self.problem = None;
        self.candidates.clear();
        let text = self.input.value().trim();
        match key.code {
            KeyCode::Esc => return Some(OverlayChoice::Close),
            KeyCode::Enter if text.is_empty() => return Some(OverlayChoice::Close),
            KeyCode::Enter if self.is_search => return Some(OverlayChoice::Search(text.into())),
            KeyCode::Enter => return Some(OverlayChoice::Command(text.into())),
            _ if self.is_search => edit(&mut self.input, key),
            KeyCode::Tab => self.complete(complete(self.input.value())),
            KeyCode::Up => self.recall(earlier, self.recalled + 1),
            KeyCode::Down => self.recall(earlier, self.recalled.saturating_sub(1)),
            _ => edit(&mut self.input, key),
        }
        None
    }

    fn recall(&mut self, earlier: &[String], back: usize) {
        self.recalled = back.min(earlier.len());
        self.input = earlier.get(earlier.len() - self.recalled).cloned().unwrap_or_default().into();
    }

    fn complete(&mut self, candidates: Vec<String>) {
        let line = self.input.value();
        let Some(first) = candidates.first() else { return };
        let mut prefixes = first.char_indices().map(|(at, c)| &first[..at + c.len_utf8()]);
        let is_shared = |prefix: &&str| candidates.iter().all(|other| other.starts_with(prefix));
        let shared = prefixes.rfind(is_shared).unwrap_or_default();
        let before_word = &line[..line.rfind([' ', ';']).map_or(0, |at| at + 1)];
        let space = if candidates.len() == 1 && !shared.ends_with(['=', ':']) { " " } else { "" };
        self.input = format!("{before_word}{shared}{space}").into();
        if candidates.len() > 1 {
            self.candidates = candidates;
        }
    }
}
