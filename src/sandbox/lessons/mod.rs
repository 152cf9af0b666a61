//! Loads and steps lessons. The built-in ones are plain files that use nothing a teacher's cannot.

mod course;
mod destination;
mod file;
mod fitting;
mod lesson;
mod player;
mod prose;
mod recording;
mod template;

pub use course::{CLASS, COURSE, built_in, built_in_recording};
pub use lesson::{Lesson, Panel, Question};
pub use player::{Phase, Player};
pub use prose::{Paragraph, Stress};

#[cfg(test)]
mod tests;
