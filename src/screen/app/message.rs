//! What comes in to the app, and what it asks to have done.

use std::path::PathBuf;
use std::sync::Arc;

use crossterm::event::KeyEvent;
use gpumem_analysis::fit::Forecast;
use gpumem_analysis::query::compare::Comparison;
use gpumem_analysis::query::field::Frame;
use gpumem_analysis::whatif::WhatIfError;
use gpumem_core::model::{Answer, Bytes, Fit, Point, Record, Time};
use gpumem_core::store::History;
use gpumem_formats::follow::Update;
use gpumem_formats::script::Line;

use super::action::Action;
use super::detail::{DetailRequest, Detailed};
use super::log::Ran;
use super::owners::Regrouped;
use super::tree_work::Grown;

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub text: String,
    pub is_problem: bool,
}

/// A real GPU that was asked for by name, which lessons then use.
#[derive(Clone, Copy, Debug)]
pub struct NamedGpu {
    pub free: Option<Bytes>,
}

/// What only drawing can tell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measures {
    /// How many rows of the view's page, and of an overlay's, did not fit.
    pub page_hidden: Option<usize>,
    pub overlay_hidden: usize,
    pub map: Option<Frame>,
}

pub enum Message {
    Key(KeyEvent),
    Paste(String),
    /// From the mouse.
    Act(Action),
    /// A tenth of a second, while the app wants them.
    Tick,
    /// The GPUs were still as last reported at this time.
    Unchanged(Time),
    /// The rows and columns of a traced program's pane.
    Resized(u16, u16),
    Records(Vec<Record>),
    Loading(Bytes, Option<Bytes>),
    Loaded(Box<History>),
    /// A recording that is followed has been written anew. All its records will come again.
    Replaced,
    /// The answer to `Effect::ReadDetail`; `None` if that was stopped.
    Detail(anyhow::Result<Option<Box<Detailed>>>),
    /// The file was a script.
    Script(Vec<Line>),
    /// The lab has started. `notice` says why on the simulator, if that was not asked for.
    Ready {
        notice: Option<String>,
        gpu: Option<NamedGpu>,
    },
    /// The first of `lines` needs confirming, so the lab has stopped before it.
    Caution {
        question: String,
        lines: Vec<Line>,
    },
    /// A line has run. Its records follow.
    Ran(Vec<Ran>),
    Done(anyhow::Result<()>),
    Notice(Notice),
    /// The file is there already, and was left alone.
    Exists(Saving),
    Stale(bool),
    Answer(Result<Answer, WhatIfError>),
    /// The old track and the new one.
    Compared(Box<History>, Box<Comparison>),
    Fitted(Arc<Forecast>, Box<Fit>),
    /// A size that is beyond any card has no run.
    Predicted(Box<Point>, Option<Box<History>>),
    Regrouped(Option<Box<Regrouped>>),
    Grown(Box<Grown>),
    /// A file that a stack names.
    Source {
        file: String,
        text: String,
    },
}

impl From<Update> for Message {
    fn from(update: Update) -> Self {
        match update {
            Update::Records(records) => Self::Records(records),
            Update::Replaced => Self::Replaced,
            Update::Damaged(text) => Self::Notice(Notice { text, is_problem: true }),
        }
    }
}

impl Message {
    /// The answer to `Effect::Predict`.
    pub fn predicted(forecast: &Forecast, size: u64) -> Self {
        Self::Predicted(Box::new(forecast.point(size)), forecast.history_at(size).map(Box::new))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Saving {
    pub path: PathBuf,
    /// `None` saves the screen.
    pub text: Option<String>,
    pub may_overwrite: bool,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// `confirmed` is about the first line only.
    Run {
        lines: Vec<Line>,
        confirmed: bool,
    },
    /// Abandon the running command.
    Interrupt,
    Save(Saving),
    WhatIf,
    /// The run at this size.
    Predict(u64),
    /// Carry out what `Owners` has under way.
    Regroup,
    /// Carry out the app's `tree_work`.
    GrowTree,
    ReadDetail(DetailRequest),
    StopReading,
    /// Answered only if the file is at hand.
    ReadSource(String),
    Watch(u32),
    /// For a traced program's terminal.
    Type(Vec<u8>),
    ResizeOutput(u16, u16),
    Suspend,
    Quit,
}
