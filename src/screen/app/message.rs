//! What comes in to the app, and what it asks to have done.

use std::path::PathBuf;
use std::sync::Arc;

use crossterm::event::KeyEvent;
use gpumem_analysis::fit::Forecast;
use gpumem_analysis::query::compare::Comparison;
use gpumem_analysis::query::field::Frame;
use gpumem_core::model::{Bytes, Fit, Record, Time};
use gpumem_core::store::History;
use gpumem_formats::follow::Update;
use gpumem_formats::script::Line;

use super::action::Action;
use super::log::Ran;

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub text: String,
    pub is_problem: bool,
}

impl Notice {
    pub fn problem(problem: impl ToString) -> Self {
        Self { text: problem.to_string(), is_problem: true }
    }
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
    /// An `Effect::Job` has ended, and its result waits in its slot.
    JobEnded,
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
    /// What the user typed names a profile that cannot be loaded, so none of it has run.
    Rejected {
        typed: String,
        problem: String,
    },
    /// A line has run. Its records follow.
    Ran(Vec<Ran>),
    Done(anyhow::Result<()>),
    Notice(Notice),
    /// The file is there already, and was left alone.
    Exists(Saving),
    Stale(bool),
    /// The old track and the new one.
    Compared(Box<History>, Box<Comparison>),
    Fitted(Arc<Forecast>, Box<Fit>),
}

impl From<Update> for Message {
    fn from(update: Update) -> Self {
        match update {
            Update::Records(records) => Self::Records(records),
            Update::Replaced => Self::Replaced,
            Update::Damaged(text) => Self::Notice(Notice::problem(text)),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Saving {
    pub path: PathBuf,
    /// `None` saves the screen.
    pub text: Option<String>,
    pub may_overwrite: bool,
}

/// Lines for the lab to run in order.
#[derive(Default)]
pub struct Batch {
    pub lines: Vec<Line>,
    /// The user has confirmed the first line.
    pub confirmed: bool,
    /// What the user typed for these lines, if the profiles that it names are yet to be checked.
    pub typed: Option<String>,
}

impl From<Vec<Line>> for Batch {
    fn from(lines: Vec<Line>) -> Self {
        Self { lines, ..Self::default() }
    }
}

pub enum Effect {
    Run(Batch),
    /// Abandon the running command.
    Interrupt,
    Save(Saving),
    /// Work for another thread, which is to be followed by `Message::JobEnded`.
    Job(Box<dyn FnOnce() + Send>),
    Watch(u32),
    /// For a traced program's terminal.
    Type(Vec<u8>),
    ResizeOutput(u16, u16),
    Suspend,
    Quit,
}
