//! Loads and steps lessons. The built-in ones are plain files that use nothing a teacher's cannot.

mod course;
mod destination;
mod file;
mod fit_spec;
mod lesson;
mod player;
mod prose;
mod recording;
mod template;

pub use course::{CLASS, COURSE, built_in, built_in_recording};
pub use lesson::{Lesson, LessonPanel, QuizQuestion};
pub use player::{LessonPlayer, StepPhase};
pub use prose::{Emphasis, LessonParagraph};

#[cfg(test)]
mod tests;
