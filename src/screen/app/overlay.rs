//! Overlays, which take the keyboard while they are open: the prompt, forms, menus and scrolling
//! pages.

use anyhow::{Result, ensure};
use crossterm::event::KeyCode;
use gpumem_core::model::text;
use gpumem_formats::script;
use tui_input::InputRequest;

use super::form::Form;
use super::menu::Menu;
use super::prompt::{MAX_INPUT_BYTES, Prompt};
use super::reply::OverlayChoice;

/// How many rows a key scrolls a page by: half of what the smallest screen shows.
const STRIDE: usize = 4;

/// Scrolls a page whose first visible row is `top`, or closes it for any other key. The offset is
/// clamped after drawing, when the page's length is known.
pub(super) fn scroll(top: &mut usize, code: KeyCode) -> Option<OverlayChoice> {
    *top = match code {
        KeyCode::Down | KeyCode::PageDown | KeyCode::Char('j' | ' ') => *top + STRIDE,
        KeyCode::Up | KeyCode::PageUp | KeyCode::Char('k') => top.saturating_sub(STRIDE),
        _ => return Some(OverlayChoice::Close),
    };
    None
}

/// A dialog or prompt that is drawn over the view and takes the keyboard while it is open.
pub enum Overlay {
    Prompt(Prompt),
    Form(Box<Form>),
    Menu(Menu),
    /// The help, with its scroll offset.
    Help(usize),
    /// The details and the whole stack of the block that is selected in the tree, with their scroll
    /// offset.
    Block(usize),
}

impl Overlay {
    /// Returns the place for a validation error, if this overlay can show one.
    pub(super) fn problem(&mut self) -> Option<&mut Option<String>> {
        match self {
            Self::Prompt(prompt) => Some(&mut prompt.problem),
            Self::Form(form) => Some(&mut form.problem),
            Self::Menu(_) | Self::Help(_) | Self::Block(_) => None,
        }
    }

    /// Inserts pasted text into the focused input, joined into one line.
    pub(super) fn paste(&mut self, pasted: &str) -> Result<()> {
        let input = match self {
            Self::Prompt(prompt) => Some(&mut prompt.input),
            Self::Form(form) => form.fields[form.focus].input_to_type_in(),
            Self::Menu(_) | Self::Help(_) | Self::Block(_) => None,
        };
        let Some(input) = input else { return Ok(()) };
        let statements: Vec<_> = pasted.split(['\n', '\r']).flat_map(script::statements).collect();
        let line = statements.join("; ");
        ensure!(
            input.value().len() + line.len() <= MAX_INPUT_BYTES,
            "That is too long to paste; save it as a script and open that."
        );
        for c in text::clean(&line).chars() {
            input.handle(InputRequest::InsertChar(c));
        }
        Ok(())
    }
}
