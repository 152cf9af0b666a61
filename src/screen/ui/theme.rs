//! Maps meanings to terminal styles, at every colour depth from true colour to none.

use ratatui::style::{Color, Modifier, Style};

use super::paint::{Class, Fill, Hue, Patch, Stuff, hue, hues, text_hue};

/// How many colours the terminal supports: none, 16, 256 or 24-bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    None,
    Sixteen,
    Palette,
    True,
}

/// The emphasis of a label that is drawn on a coloured block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Lit,
}

/// The meaning of a piece of text, from which the theme chooses its colour and emphasis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ink {
    Plain,
    Strong,
    Faint,
    Border,
    Accent,
    Good,
    Bad,
    Warning,
    /// The selected row, tab or field.
    Chosen,
    /// What has just changed, or what a lesson points at.
    Lit,
    /// A badge in the header. It is green for `true`, and amber, as a warning, for `false`.
    Badge(bool),
    /// Text in the colour of the fill that it refers to.
    Of(Stuff),
    /// A label drawn on top of a fill.
    On(Fill, Tone),
    /// Chart cells instead of text: each character stands for one such cell.
    Paint(Patch),
}

/// The terminal's colour depth, whether its background is light, and whether output is limited to
/// ASCII.
#[derive(Clone, Copy, Debug)]
pub struct Theme {
    pub depth: Depth,
    pub light: bool,
    pub ascii: bool,
}

/// The block characters for each number of filled eighths, from the left and from the bottom.
const PARTLY_FULL: [[char; 8]; 2] =
    [[' ', '▏', '▎', '▍', '▌', '▋', '▊', '▉'], [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇']];
/// A thin line across a row, and along one, where an edge cannot be drawn in its place.
const SLIVERS: [char; 2] = ['│', '─'];
const DARK_LETTERS: [u8; 3] = [0x13, 0x16, 0x1d];
const LIGHT_LETTERS: [u8; 3] = [0xf4, 0xf6, 0xfa];

impl Theme {
    /// Returns the default text and background colours for a screenshot. On a terminal, its own are
    /// used.
    pub fn page(&self) -> ([u8; 3], [u8; 3]) {
        if self.light {
            ([0x1f, 0x24, 0x2e], [0xfc, 0xfc, 0xfa])
        } else {
            ([0xe1, 0xe6, 0xef], DARK_LETTERS)
        }
    }

    pub fn colour(&self, hue: Hue) -> Color {
        let [red, green, blue] = hue.channels(self.light);
        match self.depth {
            Depth::None => Color::Reset,
            Depth::Sixteen => hue.basic,
            Depth::Palette => Color::Indexed(hue.index(self.light)),
            Depth::True => Color::Rgb(red, green, blue),
        }
    }

    /// Returns the colour that covers a cell of this fill, or `None` if a pattern stands in. With
    /// sixteen colours the only muted one is used for idle memory, and other muted fills get
    /// patterns.
    fn ground(&self, fill: Fill) -> Option<Color> {
        let hue = hue(fill);
        let is_patterned = match self.depth {
            Depth::None => true,
            Depth::Sixteen if fill.stuff == Stuff::Idle => false,
            Depth::Sixteen => hue.is_quiet() || fill.stuff == Stuff::Pending,
            Depth::Palette | Depth::True => false,
        };
        (!is_patterned && fill.stuff != Stuff::Nothing).then(|| self.colour(hue))
    }

    /// Renders a cell with one fill. A glyph in the background's colour is invisible, but tells the
    /// fills apart in copied text.
    fn whole(&self, fill: Fill) -> (char, Style) {
        let pattern = fill.stuff.pattern(self.ascii);
        let Some(ground) = self.ground(fill) else {
            let colour = if pattern == ' ' { Color::Reset } else { self.colour(hue(fill)) };
            return (pattern, Style::reset().fg(colour));
        };
        // Terminals that enforce a least contrast leave only block elements alone.
        let glyph = match fill.stuff.class() {
            _ if self.ascii => ' ',
            Class::Used | Class::Refused => '█',
            Class::Idle => '▒',
            Class::Outside => '▓',
            Class::Reserved => '░',
            Class::Empty => ' ',
        };
        (glyph, Style::reset().fg(ground).bg(ground))
    }

    /// Renders a split cell without eighth blocks or a second colour: as the larger fill, or as a
    /// thin line for a sliver that must show.
    fn rough(&self, patch: Patch) -> (char, Style) {
        let is_second_larger = patch.eighths > 4;
        let (larger, smaller) = if is_second_larger {
            (patch.second, patch.first)
        } else {
            (patch.first, patch.second)
        };
        let must_show = (smaller.stuff.is_used() && !larger.stuff.is_used())
            || (larger.stuff == Stuff::Nothing && patch.second == larger);
        if patch.is_sliver && must_show {
            let style = Style::reset().fg(self.colour(hue(smaller)));
            let style = self.ground(larger).map_or(style, |ground| style.bg(ground));
            return (SLIVERS[usize::from(patch.is_upright)], style);
        }
        self.whole(larger)
    }

    pub fn cell(&self, patch: Patch) -> (char, Style) {
        if let Some(fill) = patch.only() {
            return self.whole(fill);
        }
        let glyph = PARTLY_FULL[usize::from(patch.is_upright)][usize::from(8 - patch.eighths)];
        let is_top_of_use = patch.first.stuff.is_used() && !patch.second.stuff.is_used();
        let plain = Style::reset();
        match (self.ground(patch.first), self.ground(patch.second)) {
            _ if self.ascii => self.rough(patch),
            (Some(first), Some(second)) => (glyph, plain.fg(first).bg(second)),
            (Some(first), None) => (glyph, plain.fg(first)),
            (None, Some(second)) => (glyph, plain.fg(second).add_modifier(Modifier::REVERSED)),
            (None, None) if is_top_of_use => (glyph, plain),
            (None, None) => self.rough(patch),
        }
    }

    fn letters_on(&self, fill: Fill, tone: Tone) -> Style {
        // No fill has the colour of the terminal's own letters.
        if tone == Tone::Lit {
            return self.style(Ink::Strong).add_modifier(Modifier::REVERSED);
        }
        let Some(ground) = self.ground(fill) else {
            return self.style(match tone {
                Tone::Plain => Ink::Plain,
                Tone::Strong | Tone::Lit => Ink::Strong,
                Tone::Faint => Ink::Faint,
            });
        };
        let hue = hue(fill);
        let is_pale = hue.is_pale(self.light);
        let [red, green, blue] = if is_pale { DARK_LETTERS } else { LIGHT_LETTERS };
        let letters = match self.depth {
            Depth::Sixteen if matches!(ground, Color::Blue | Color::Red | Color::DarkGray) => {
                Color::White
            }
            Depth::Sixteen | Depth::None => Color::Black,
            _ if tone == Tone::Faint && hue.is_quiet() => self.colour(hues::GREY),
            Depth::Palette => Color::Indexed(if is_pale { 233 } else { 255 }),
            Depth::True => Color::Rgb(red, green, blue),
        };
        // Among sixteen colours, bold black is grey.
        let is_bold = tone == Tone::Strong && self.depth != Depth::Sixteen;
        let emphasis = if is_bold { Modifier::BOLD } else { Modifier::empty() };
        Style::reset().fg(letters).bg(ground).add_modifier(emphasis)
    }

    pub fn style(&self, ink: Ink) -> Style {
        let hue = match ink {
            Ink::On(fill, tone) => return self.letters_on(fill, tone),
            Ink::Paint(patch) => return self.cell(patch).1,
            Ink::Plain | Ink::Strong => None,
            Ink::Faint => Some(hues::GREY),
            Ink::Border => Some(hues::SLATE),
            Ink::Accent | Ink::Chosen => Some(hues::TEAL),
            Ink::Good | Ink::Badge(true) => Some(hues::GREEN),
            Ink::Bad => Some(hues::RED),
            Ink::Warning | Ink::Lit | Ink::Badge(false) => Some(hues::AMBER),
            Ink::Of(stuff) => Some(text_hue(stuff)),
        };
        let emphasis = match ink {
            Ink::Chosen | Ink::Lit | Ink::Badge(_) => Modifier::REVERSED | Modifier::BOLD,
            Ink::Strong | Ink::Bad => Modifier::BOLD,
            Ink::Accent if self.depth == Depth::None => Modifier::BOLD,
            _ => Modifier::empty(),
        };
        Style::reset().fg(hue.map_or(Color::Reset, |hue| self.colour(hue))).add_modifier(emphasis)
    }
}
