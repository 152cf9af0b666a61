//! The meanings that an area of a chart can have, which decide its colour and pattern.

use gpumem_analysis::query::{BANDS, Band, Bands, Holding};
use gpumem_core::model::{EventId, Kind, Phase, Share};

/// What an area of a chart stands for, such as an owner's used memory or idle memory. The theme
/// maps it to a colour or a pattern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Stuff {
    #[default]
    Nothing,
    Free,
    /// Memory used by one owner, which has the same colour in every panel.
    Band(Band),
    /// Used memory whose owners are unknown, because that part of the track is kept only in
    /// outline.
    Outlined,
    Idle,
    Pending,
    Rounding,
    Reserved,
    Context,
    Others,
    Unknown,
    Pinned,
    Host,
    /// The part of a failed allocation that there was room for.
    Request,
    /// The part of a failed allocation that did not fit.
    Shortfall,
    Kernel,
    Phase(Phase),
}

/// A lighter or darker variant of a fill's colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Shade {
    #[default]
    Usual,
    /// The shade of every second neighbour, so that adjacent areas can be told apart.
    Deep,
    /// The shade of what is selected, or has just changed.
    Lit,
}

impl Shade {
    /// Returns the normal shade for even numbers, and the alternate one for odd numbers.
    pub fn in_turn(number: usize) -> Self {
        if number % 2 == 1 { Self::Deep } else { Self::Usual }
    }
}

/// How an area of a chart is painted: what it stands for, and in which shade.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fill {
    pub stuff: Stuff,
    pub shade: Shade,
}

/// A broad group of fill kinds, such as used or idle. An edge between two classes marks a total, so
/// it is the one kept when a cell contains several edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Used,
    Idle,
    Outside,
    Reserved,
    Refused,
    Empty,
}

/// The Unicode and ASCII pattern of each band, for terminals without colour.
const BAND_PATTERNS: [(char, char); BANDS] = [
    ('█', '#'),
    ('▓', '@'),
    ('╬', '+'),
    ('%', '%'),
    ('≡', '='),
    ('║', 'H'),
    ('●', 'o'),
    ('$', '$'),
    ('*', '*'),
];

impl Stuff {
    /// Returns an allocation's fill: its owner's colour in device memory, and otherwise the colour
    /// of its kind of memory.
    pub fn of_object(kind: Kind, born: EventId, bands: Option<&Bands>) -> Self {
        match kind {
            Kind::Block => Self::Band(bands.map_or(Band::FIRST, |bands| bands.of_block(born))),
            Kind::Pinned | Kind::Staging => Self::Pinned,
            Kind::Host | Kind::Managed => Self::Host,
            Kind::Other => Self::Others,
            _ => Self::Reserved,
        }
    }

    pub fn class(self) -> Class {
        match self {
            Self::Band(_)
            | Self::Outlined
            | Self::Pinned
            | Self::Host
            | Self::Kernel
            | Self::Shortfall => Class::Used,
            Self::Idle | Self::Pending | Self::Rounding => Class::Idle,
            Self::Context | Self::Others | Self::Unknown | Self::Phase(_) => Class::Outside,
            Self::Reserved => Class::Reserved,
            Self::Request => Class::Refused,
            Self::Nothing | Self::Free => Class::Empty,
        }
    }

    pub fn is_used(self) -> bool {
        self.class() == Class::Used
    }

    /// Returns the character that identifies this fill where colour cannot.
    pub fn pattern(self, is_ascii: bool) -> char {
        let (unicode, ascii) = match self {
            Self::Nothing => (' ', ' '),
            Self::Free => ('·', '.'),
            Self::Band(band) => BAND_PATTERNS[band.index()],
            Self::Outlined => ('╱', '/'),
            Self::Idle => ('▒', ':'),
            Self::Pending => ('▚', '&'),
            Self::Rounding => (',', ','),
            Self::Reserved => ('░', '-'),
            Self::Context => ('≈', '~'),
            Self::Others => ('○', '0'),
            Self::Unknown => ('?', '?'),
            Self::Pinned => ('■', 'P'),
            Self::Host => ('□', 'h'),
            Self::Request => ('✕', 'x'),
            Self::Shortfall => ('!', '!'),
            Self::Kernel => ('»', '>'),
            Self::Phase(Phase::Forward) => ('›', '>'),
            Self::Phase(Phase::Backward) => ('‹', '<'),
            Self::Phase(Phase::Optimizer) => ('+', '+'),
            Self::Phase(Phase::Setup | Phase::Between) => ('·', '.'),
        };
        if is_ascii { ascii } else { unicode }
    }

    pub fn shaded(self, shade: Shade) -> Fill {
        Fill { stuff: self, shade }
    }
}

impl From<Share> for Stuff {
    fn from(share: Share) -> Self {
        match share {
            Share::Used => Self::Band(Band::FIRST),
            Share::Idle => Self::Idle,
            Share::Reserved => Self::Reserved,
            Share::Pinned => Self::Pinned,
            Share::Host => Self::Host,
            Share::Context => Self::Context,
            Share::Others => Self::Others,
            Share::Unattributed | Share::Unknown => Self::Unknown,
            Share::Free => Self::Free,
        }
    }
}

impl From<Holding> for Stuff {
    fn from(holding: Holding) -> Self {
        match holding {
            Holding::Band(band) => Self::Band(band),
            // The first colour is this process's own.
            Holding::Neighbour(number) => Self::Band(Band::nth(1 + number % (BANDS - 2))),
            Holding::Outlined => Self::Outlined,
            Holding::Share(share) => share.into(),
        }
    }
}

impl From<Stuff> for Fill {
    fn from(stuff: Stuff) -> Self {
        stuff.shaded(Shade::Usual)
    }
}
