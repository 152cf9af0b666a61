//! The styles of a document.

/// The semantic style of a piece of text. Each renderer maps it to a colour or a font weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Bad,
    Warning,
}
