//! Overlays, which take the keyboard while they are open: the prompt, forms, menus and scrolling
//! pages.

use anyhow::{Result, ensure};
use crossterm::event::{KeyCode, KeyEvent};
use gpumem_core::model::text;
use gpumem_formats::script::{self, ScriptScope};
use tui_input::InputRequest;

use super::form::Form;
use super::form_field::MAX_INPUT_BYTES;
use super::menu::Menu;
use super::prompt::Prompt;
use super::reply::OverlayReply;

/// How many rows a key scrolls a page by: half of what the smallest screen shows.
const STRIDE: usize = 4;

/// The scroll offset of an overlay's page. It is clamped after drawing, when the page's length is
/// known.
#[derive(Clone, Copy, Default)]
pub struct Scroll {
    pub top: usize,
}

impl Scroll {
    fn press(&mut self, code: KeyCode) -> OverlayReply {
        self.top = match code {
            KeyCode::Down | KeyCode::PageDown | KeyCode::Char('j' | ' ') => self.top + STRIDE,
            KeyCode::Up | KeyCode::PageUp | KeyCode::Char('k') => self.top.saturating_sub(STRIDE),
            _ => return OverlayReply::Close,
        };
        OverlayReply::Stay
    }
}

/// A dialog or prompt that is drawn over the view and takes the keyboard while it is open.
pub enum Overlay {
    Prompt(Prompt),
    Form(Box<Form>),
    Menu(Menu),
    Help(Scroll),
    /// The details and the whole stack of the block that is selected in the tree.
    Block(Scroll),
}

impl Overlay {
    /// Handles a key. The prompt recalls the `earlier` commands, and completes the names in
    /// `scope`.
    pub(super) fn press(
        &mut self,
        key: KeyEvent,
        earlier: &[String],
        scope: impl FnOnce() -> ScriptScope,
    ) -> OverlayReply {
        match self {
            Self::Prompt(prompt) => prompt.press(key, earlier, scope),
            Self::Form(form) => form.press(key),
            Self::Menu(menu) => menu.press(key.code),
            Self::Help(scroll) | Self::Block(scroll) => scroll.press(key.code),
        }
    }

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
            Self::Form(form) => form.input_to_type_in(),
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
