//! A form's fields: one that is typed in, and one that turns through choices.

use std::fmt::Display;

use crossterm::event::{Event, KeyCode, KeyEvent};
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;

/// In bytes. It separates a few commands from a script that was pasted by mistake.
pub(super) const LONGEST_INPUT: usize = 4000;

pub(super) fn edit(input: &mut Input, key: KeyEvent) {
    if input.value().len() < LONGEST_INPUT || !matches!(key.code, KeyCode::Char(_)) {
        input.handle_event(&Event::Key(key));
    }
}

pub trait Field {
    fn label(&self) -> &'static str;
    fn text(&self) -> String;
    fn press(&mut self, key: KeyEvent);

    /// What it is for, where the label does not say.
    fn hint(&self) -> &'static str {
        ""
    }

    /// For a field that is typed in.
    fn input(&self) -> Option<&Input> {
        None
    }

    /// As `input`, but cleared of a default that has not been touched.
    fn input_to_type_in(&mut self) -> Option<&mut Input> {
        None
    }

    fn choice_count(&self) -> usize {
        0
    }
}

pub(super) struct Typed {
    label: &'static str,
    hint: &'static str,
    input: Input,
    is_default: bool,
}

impl Typed {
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

impl Field for Typed {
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

pub(super) struct Chosen<T> {
    label: &'static str,
    choices: Vec<T>,
    index: usize,
}

impl<T> Chosen<T> {
    /// There must be a choice. The first is the default.
    pub fn new(label: &'static str, choices: Vec<T>) -> Self {
        Self { label, choices, index: 0 }
    }

    pub fn value(&self) -> &T {
        &self.choices[self.index]
    }
}

impl<T: Display> Field for Chosen<T> {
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
