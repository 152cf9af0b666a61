//! What a key or a click asks for.

use super::view::View;
use gpumem_core::model::EventId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    View(View),
    Focus(isize),
    Back,
    Select(isize),
    SelectRow(usize),
    Open,
    /// Closes the branch of the tree that the chosen row is in.
    Leave,
    Regroup,
    TurnOver,
    Sort,
    ZoomIn,
    ZoomOut,
    /// The other form of the map or of the timeline.
    Switch,
    /// To another piece of the map.
    Across(isize),
    Mouse(Gesture),
    Search,
    Step(isize),
    Move(isize),
    Seek(EventId),
    First,
    Latest,
    Play,
    NextFailure,
    Peak,
    Mark,
    Clock,
    Run(isize),
    /// The rank on show with another.
    Compare,
    /// To another predicted run: by so many sizes, or leaps of them.
    Resize(i64),
    LeapInSize(i64),
    Form(Purpose),
    Prompt,
    End,
    Undo,
    Reset,
    Lessons,
    Lesson(Turn),
    Type,
    Help,
    Quit,
}

impl Action {
    pub(super) fn moves_in_time(self) -> bool {
        use Action::{First, Latest, Move, NextFailure, Peak, Play, Step};
        matches!(self, Step(_) | Move(_) | First | Latest | Play | NextFailure | Peak)
    }
}

/// What the mouse does to a picture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gesture {
    Map {
        row: usize,
        column: usize,
        deed: Deed,
    },
    /// About a place, as a share of the width.
    ZoomTimeline {
        place: f64,
        is_inwards: bool,
    },
    /// By a share of the width.
    PanTimeline(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deed {
    Click,
    Drag,
    Zoom { is_inwards: bool },
}

/// What a form is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Alloc,
    Free,
    Pool,
    Transfer,
    SaveScript,
    SaveScreen,
}

/// A learner's move in a lesson.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Advance,
    Retreat,
    Answer(usize),
    Solve,
    Rejoin,
}
