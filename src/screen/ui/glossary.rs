//! The glossary in the help, which explains the screen's words, colours and marks.

use gpumem_analysis::query::Band;

use super::canvas::{Line, piece, wrap};
use super::legend::swatch;
use super::paint::Stuff;
use super::theme::Ink;
use crate::app::View;

/// The width of the longest term, plus a gap.
const WORD_WIDTH: usize = 10;

/// The terms that have a colour, with their meanings. A lesson that writes one of them as code gets
/// a swatch beside it.
pub const STUFFS: [(&str, Stuff, &str); 12] = [
    (
        "used",
        Stuff::Band(Band::FIRST),
        "handed to the program. Each owner has a colour, and blocks side by side differ in shade",
    ),
    ("idle", Stuff::Idle, "committed, and kept by an allocator for later: PyTorch's \"cached\""),
    ("reserved", Stuff::Reserved, "virtual addresses set aside, with no memory behind them"),
    ("pending", Stuff::Pending, "freed, but a stream has yet to get there"),
    ("rounding", Stuff::Rounding, "what a block takes beyond what was asked for"),
    (
        "context",
        Stuff::Context,
        "what the driver needs for each process; in the map, its addresses",
    ),
    ("others", Stuff::Others, "held by other processes"),
    (
        "unknown",
        Stuff::Unknown,
        "in use, and explained by no traced call. Its label says whose it is",
    ),
    (
        "pinned",
        Stuff::Pinned,
        "page-locked host memory, which the GPU can copy directly",
    ),
    ("pageable", Stuff::Host, "ordinary host memory"),
    ("request", Stuff::Request, "a failed allocation, where it would have gone"),
    ("short", Stuff::Shortfall, "the part of it that did not fit"),
];

const WORDS: [(&str, &str); 8] = [
    ("committed", "backed by memory: used or idle. PyTorch calls it \"reserved\""),
    ("pool", "an allocator that keeps freed memory for the next request"),
    ("segment", "memory that a pool took from the driver. It is released only when all idle"),
    ("stream", "a queue of work for the GPU"),
    ("╱╱", "folded: the size is given, and not drawn to scale"),
    ("▼ ◆", "the cursor; in the timeline, ◆ is the moment marked with m"),
    ("✕ ⇅", "an out-of-memory error, and a copy"),
    (
        "mouse",
        "click or drag to move a cursor, and turn the wheel to zoom. Drag the timeline's labels \
         or a zoomed map to pan",
    ),
];

pub fn lines(width: usize) -> Vec<Line> {
    let entry = |stuff: Stuff, word: &str, meaning: &str| {
        let mut lines =
            wrap(Ink::Plain, &format!(" {word:<WORD_WIDTH$}"), meaning, width.saturating_sub(1));
        for (number, line) in lines.iter_mut().enumerate() {
            line[0].0 = Ink::Accent;
            line.insert(0, swatch(if number == 0 { stuff } else { Stuff::Nothing }));
        }
        lines
    };
    let views = View::ALL.map(|(digit, _, name)| format!("{digit} {name}")).join(", ");
    let mut lines = vec![Line::new()];
    lines.extend(entry(Stuff::Nothing, "views", &views));
    lines.extend(STUFFS.iter().flat_map(|&(word, stuff, meaning)| entry(stuff, word, meaning)));
    lines.extend(WORDS.iter().flat_map(|(word, meaning)| entry(Stuff::Nothing, word, meaning)));
    lines.extend([Line::new(), vec![piece(Ink::Faint, "`gpumem-tui manual` has the rest.")]]);
    lines
}
