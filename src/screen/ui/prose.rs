//! Wraps a lesson's paragraphs into lines. A name written as code gets the colour that it has in
//! the charts.

use gpumem_analysis::query::OwnerBand;
use gpumem_sandbox::lessons::{Emphasis, LessonParagraph};
use textwrap::core::Fragment;
use textwrap::wrap_algorithms::wrap_first_fit;

use super::canvas::{StyledLine, StyledText, styled, width};
use super::legend::swatch;
use super::paint::FillKind;
use super::theme::TextStyle;
use super::{glossary, runs};
use crate::app::App;

/// The styled text between two spaces, which is the unit of line wrapping.
#[derive(Debug, Default)]
struct StyledWord(StyledLine);

impl Fragment for StyledWord {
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
fn fill_of_glyph(code: &str) -> Option<FillKind> {
    Some(match code {
        "█" => FillKind::Band(OwnerBand::FIRST),
        "▓" => FillKind::Idle,
        "░" => FillKind::Reserved,
        "▚" => FillKind::Pending,
        "▒" => runs::LIBRARIES,
        _ => return None,
    })
}

fn fill_named(app: &App, name: &str) -> Option<FillKind> {
    let owner =
        app.bands().and_then(|bands| OwnerBand::all().find(|&band| bands.label(band) == name));
    // Used memory has many colours, so the word "used" gets none.
    let kind = glossary::COLOUR_TERMS.iter().skip(1).find(|(word, ..)| *word == name);
    let libraries = (name == "libraries").then_some(runs::LIBRARIES);
    owner.map(FillKind::Band).or(kind.map(|&(_, fill_kind, _)| fill_kind)).or(libraries)
}

fn words(app: &App, paragraph: &LessonParagraph, plain: TextStyle) -> Vec<StyledWord> {
    let mut words = vec![StyledWord::default()];
    for (stress, text) in &paragraph.spans {
        let glyph = fill_of_glyph(text).filter(|_| *stress == Emphasis::Code);
        let named = fill_named(app, text).filter(|_| *stress == Emphasis::Code);
        let style = match (stress, named) {
            (Emphasis::Code, Some(fill_kind)) => TextStyle::ColourOf(fill_kind),
            (Emphasis::Code, None) => TextStyle::Accent,
            _ if paragraph.is_listing => TextStyle::Accent,
            (Emphasis::Strong, _) if plain == TextStyle::Plain => TextStyle::Strong,
            _ => plain,
        };
        for (number, part) in text.split(' ').enumerate() {
            if number > 0 {
                words.push(StyledWord::default());
            }
            let Some(StyledWord(pieces)) = words.last_mut() else { continue };
            pieces.extend(glyph.or(named).filter(|_| number == 0).map(swatch));
            if glyph.is_none() {
                pieces.push(styled(style, part));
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
    paragraphs: &[LessonParagraph],
    plain: TextStyle,
    lead: StyledText,
    room: usize,
) -> Vec<StyledLine> {
    let mut lines = Vec::new();
    for paragraph in paragraphs {
        let lead = styled(lead.0, format!("{}{}", lead.1, paragraph.marker));
        let indent = width(std::slice::from_ref(&lead));
        let words = words(app, paragraph, plain);
        let rows = wrap_first_fit(&words, &[room.saturating_sub(indent) as f64]);
        for (number, row) in rows.into_iter().enumerate() {
            let mut line =
                vec![if number == 0 { lead.clone() } else { styled(plain, " ".repeat(indent)) }];
            let pieces: Vec<StyledLine> = row.iter().map(|word| word.0.clone()).collect();
            line.extend(pieces.join(&styled(plain, " ")));
            lines.push(line);
        }
    }
    lines
}
