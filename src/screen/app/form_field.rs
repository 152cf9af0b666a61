//! The fields of a form: text fields and choice fields.

use std::fmt::Display;

use crossterm::event::{Event, KeyCode, KeyEvent};
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;

/// The longest text that can be entered. It allows a few commands, but not a script pasted by
/// mistake.
pub(super) const MAX_INPUT_BYTES: usize = 4000;

/// Applies a key to a text input, unless it would add a character beyond `MAX_INPUT_BYTES`.
pub(super) fn edit(input: &mut Input, key: KeyEvent) {
    if input.value().len() < MAX_INPUT_BYTES || !matches!(key.code, KeyCode::Char(_)) {
        input.handle_event(&Event::Key(key));
    }
}

/// One labelled input of a form.
pub trait FormField {
    fn label(&self) -> &'static str;
    fn text(&self) -> String;
    fn press(&mut self, key: KeyEvent);

    /// Returns an explanation to show under the field, or an empty string.
    fn hint(&self) -> &'static str {
        ""
    }

    /// Returns the text input, if this is a text field.
    fn input(&self) -> Option<&Input> {
        None
    }

    /// Returns the text input for editing, if this is a text field. An untouched default is cleared
    /// first.
    fn input_to_type_in(&mut self) -> Option<&mut Input> {
        None
    }

    fn choice_count(&self) -> usize {
        0
    }
}

/// A form field for free text, which starts with a default.
pub(super) struct TextField {
    label: &'static str,
    hint: &'static str,
    input: Input,
    is_default: bool,
}

impl TextField {
    pub fn new(label: &'static str, default: &str) -> Self {
        Self { label, hint: "", input: default.into(), is_default: true }
    }

    pub fn with_hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub fn value(&self) -> &str {
        self.input.value().trim()
    }
}

impl FormField for TextField {
    fn label(&self) -> &'static str {
        self.label
    }

    fn text(&self) -> String {
        self.input.value().into()
    }

    fn press(&mut self, key: KeyEvent) {
        // A character replaces the default, and any other key begins to edit it.
        if self.is_default && matches!(key.code, KeyCode::Char(_)) {
            self.input.reset();
        }
        self.is_default = false;
        edit(&mut self.input, key);
    }

    fn hint(&self) -> &'static str {
        self.hint
    }

    fn input(&self) -> Option<&Input> {
        Some(&self.input)
    }

    fn input_to_type_in(&mut self) -> Option<&mut Input> {
        if std::mem::take(&mut self.is_default) {
            self.input.reset();
        }
        Some(&mut self.input)
    }
}

/// A form field that cycles through a fixed list of choices.
pub(super) struct ChoiceField<T> {
    label: &'static str,
    choices: Vec<T>,
    index: usize,
}

impl<T> ChoiceField<T> {
    /// `choices` must not be empty. The first is the default.
    pub fn new(label: &'static str, choices: Vec<T>) -> Self {
        Self { label, choices, index: 0 }
    }

    pub fn value(&self) -> &T {
        &self.choices[self.index]
    }
}

impl<T: Display> FormField for ChoiceField<T> {
    fn label(&self) -> &'static str {
        self.label
    }

    fn text(&self) -> String {
        self.value().to_string()
    }

    fn press(&mut self, key: KeyEvent) {
        let count = self.choices.len();
        match key.code {
            KeyCode::Left | KeyCode::Up => self.index = (self.index + count - 1) % count,
            KeyCode::Right | KeyCode::Down | KeyCode::Char(' ') => {
                self.index = (self.index + 1) % count;
            }
            _ => {}
        }
    }

    fn choice_count(&self) -> usize {
        self.choices.len()
    }
}
