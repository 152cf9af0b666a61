//! Wraps a lesson's paragraphs into lines. A name written as code gets the colour that it has in
//! the charts.

use gpumem_analysis::query::Band;
use gpumem_sandbox::lessons::{Paragraph, Stress};
use textwrap::core::Fragment;
use textwrap::wrap_algorithms::wrap_first_fit;

use super::canvas::{Line, piece, width};
use super::legend::swatch;
use super::paint::Stuff;
use super::theme::Ink;
use super::{glossary, runs};
use crate::app::App;

/// The styled text between two spaces, which is the unit of line wrapping.
#[derive(Debug, Default)]
struct Word(Line);

impl Fragment for Word {
    fn width(&self) -> f64 {
        width(&self.0) as f64
    }

    fn whitespace_width(&self) -> f64 {
        1.0
    }

    fn penalty_width(&self) -> f64 {
        0.0
    }
}

/// Returns the fill for a glyph that lessons in format 1 use to refer to a colour.
fn stuff_of_glyph(code: &str) -> Option<Stuff> {
    Some(match code {
        "█" => Stuff::Band(Band::FIRST),
        "▓" => Stuff::Idle,
        "░" => Stuff::Reserved,
        "▚" => Stuff::Pending,
        "▒" => runs::LIBRARIES,
        _ => return None,
    })
}

fn stuff_named(app: &App, name: &str) -> Option<Stuff> {
    let owner = app.bands().and_then(|bands| Band::all().find(|&band| bands.label(band) == name));
    // Used memory has many colours, so the word "used" gets none.
    let kind = glossary::STUFFS.iter().skip(1).find(|(word, ..)| *word == name);
    let libraries = (name == "libraries").then_some(runs::LIBRARIES);
    owner.map(Stuff::Band).or(kind.map(|&(_, stuff, _)| stuff)).or(libraries)
}

fn words(app: &App, paragraph: &Paragraph, plain: Ink) -> Vec<Word> {
    let mut words = vec![Word::default()];
    for (stress, text) in &paragraph.spans {
        let glyph = stuff_of_glyph(text).filter(|_| *stress == Stress::Code);
        let named = stuff_named(app, text).filter(|_| *stress == Stress::Code);
        let ink = match (stress, named) {
            (Stress::Code, Some(stuff)) => Ink::Of(stuff),
            (Stress::Code, None) => Ink::Accent,
            _ if paragraph.is_listing => Ink::Accent,
            (Stress::Strong, _) if plain == Ink::Plain => Ink::Strong,
            _ => plain,
        };
        for (number, part) in text.split(' ').enumerate() {
            if number > 0 {
                words.push(Word::default());
            }
            let Some(Word(pieces)) = words.last_mut() else { continue };
            pieces.extend(glyph.or(named).filter(|_| number == 0).map(swatch));
            if glyph.is_none() {
                pieces.push(piece(ink, part));
            }
        }
    }
    words.retain(|word| width(&word.0) > 0);
    words
}

/// Wraps paragraphs to `room` columns. Each starts with `lead` and its own marker, and its other
/// lines are indented to match.
pub fn lines(
    app: &App,
    paragraphs: &[Paragraph],
    plain: Ink,
    lead: (Ink, &str),
    room: usize,
) -> Vec<Line> {
    let mut lines = Vec::new();
    for paragraph in paragraphs {
        let lead = piece(lead.0, format!("{}{}", lead.1, paragraph.marker));
        let indent = width(std::slice::from_ref(&lead));
        let words = words(app, paragraph, plain);
        let rows = wrap_first_fit(&words, &[room.saturating_sub(indent) as f64]);
        for (number, row) in rows.into_iter().enumerate() {
            let mut line =
                vec![if number == 0 { lead.clone() } else { piece(plain, " ".repeat(indent)) }];
            let pieces: Vec<Line> = row.iter().map(|word| word.0.clone()).collect();
            line.extend(pieces.join(&piece(plain, " ")));
            lines.push(line);
        }
    }
    lines
}
