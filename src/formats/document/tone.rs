//! The styles of a document.

/// What a piece of text means to its reader. Each rendering chooses a colour or a weight for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Bad,
    Warning,
}
