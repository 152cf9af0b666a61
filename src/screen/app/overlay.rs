//! What takes the keyboard for a while: the prompt, a form, a menu, a page to read.

use anyhow::{Result, ensure};
use crossterm::event::{KeyCode, KeyEvent};
use gpumem_core::model::text;
use gpumem_formats::script::{self, Scope};
use tui_input::InputRequest;

use super::field::LONGEST_INPUT;
use super::form::Form;
use super::menu::Menu;
use super::prompt::Prompt;
use super::reply::Reply;

/// The rows that a key scrolls a page by: half of what the smallest screen shows.
const STRIDE: usize = 4;

/// How far a page is scrolled. Only the drawing knows how far it can be.
#[derive(Clone, Copy, Default)]
pub struct Scroll {
    pub top: usize,
}

impl Scroll {
    fn press(&mut self, code: KeyCode) -> Reply {
        self.top = match code {
            KeyCode::Down | KeyCode::PageDown | KeyCode::Char('j' | ' ') => self.top + STRIDE,
            KeyCode::Up | KeyCode::PageUp | KeyCode::Char('k') => self.top.saturating_sub(STRIDE),
            _ => return Reply::Close,
        };
        Reply::Stay
    }
}

pub enum Overlay {
    Prompt(Prompt),
    Form(Box<Form>),
    Menu(Menu),
    Help(Scroll),
    /// The block that is chosen in the tree, with its whole stack.
    Block(Scroll),
}

impl Overlay {
    /// The prompt recalls the `earlier` commands, and completes the names in `scope`.
    pub(super) fn press(
        &mut self,
        key: KeyEvent,
        earlier: &[String],
        scope: impl FnOnce() -> Scope,
    ) -> Reply {
        match self {
            Self::Prompt(prompt) => prompt.press(key, earlier, scope),
            Self::Form(form) => form.press(key),
            Self::Menu(menu) => menu.press(key.code),
            Self::Help(scroll) | Self::Block(scroll) => scroll.press(key.code),
        }
    }

    /// Where it shows what is wrong with the user's input, if it can.
    pub(super) fn problem(&mut self) -> Option<&mut Option<String>> {
        match self {
            Self::Prompt(prompt) => Some(&mut prompt.problem),
            Self::Form(form) => Some(&mut form.problem),
            Self::Menu(_) | Self::Help(_) | Self::Block(_) => None,
        }
    }

    /// Puts the text where the user is typing, as one line.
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
            input.value().len() + line.len() <= LONGEST_INPUT,
            "That is too long to paste; save it as a script and open that."
        );
        for c in text::clean(&line).chars() {
            input.handle(InputRequest::InsertChar(c));
        }
        Ok(())
    }
}
