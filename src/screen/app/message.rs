//! The app's inputs (`AppMessage`), and its outputs: side effects (`Effect`) and notices.

use std::path::PathBuf;
use std::sync::Arc;

use crossterm::event::KeyEvent;
use gpumem_analysis::debug::DebugRequest;
use gpumem_analysis::fit::SizePredictor;
use gpumem_analysis::query::compare::PeakComparison;
use gpumem_analysis::query::map_grid::GridSize;
use gpumem_core::model::{Bytes, FitReport, Record, Time};
use gpumem_core::store::History;
use gpumem_formats::follow::FollowUpdate;
use gpumem_formats::script::ScriptLine;

use super::action::UserAction;
use super::command_log::ExecutedLine;

/// A status or error message that is shown at the bottom of the screen until the next key.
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

/// A real GPU that the user asked for by name. Lessons use it instead of the simulator.
#[derive(Clone, Copy, Debug)]
pub struct NamedGpu {
    pub free: Option<Bytes>,
}

/// The sizes that are known only after a frame is drawn, which the app needs for scrolling and
/// zooming.
#[derive(Clone, Copy, Debug, Default)]
pub struct DrawMetrics {
    /// How many rows of the view's scrolling page did not fit, if it has one.
    pub page_hidden: Option<usize>,
    /// How many rows of the overlay did not fit.
    pub overlay_hidden: usize,
    pub map: Option<GridSize>,
}

/// An input to `App::update`, from the terminal, a timer or another thread.
pub enum AppMessage {
    Key(KeyEvent),
    Paste(String),
    /// An action that the mouse produced.
    Act(UserAction),
    /// A tenth of a second has passed. It is sent only while something is animated.
    Tick,
    /// A sample at this time found the GPUs unchanged since the last report.
    Unchanged(Time),
    /// The traced program's pane now has this many rows and columns.
    Resized(u16, u16),
    Records(Vec<Record>),
    /// A file is loading: the bytes read so far, and the total if it is known.
    Loading(Bytes, Option<Bytes>),
    Loaded(Box<History>),
    /// A followed recording has been overwritten. All its records will be sent again.
    Replaced,
    /// An `Effect::Job` has ended, and its result waits in its slot.
    JobEnded,
    /// The opened file turned out to be a script.
    Script(Vec<ScriptLine>),
    /// The sandbox has started. `notice` explains why it uses the simulator, if that was not asked
    /// for.
    Ready {
        notice: Option<String>,
        gpu: Option<NamedGpu>,
    },
    /// The sandbox has stopped before the first of `lines`, which the user must confirm.
    NeedsConfirmation {
        question: String,
        lines: Vec<ScriptLine>,
    },
    /// The typed text names a profile that cannot be loaded, so none of it has run.
    Rejected {
        typed: String,
        problem: String,
    },
    /// These lines have run. Their records follow.
    Ran(Vec<ExecutedLine>),
    /// The sandbox has finished a batch, or stopped it with an error.
    Done(anyhow::Result<()>),
    Notice(Notice),
    /// A save was skipped, because the file already exists.
    FileExists(SaveRequest),
    /// NVML has stopped answering (`true`), or answers again (`false`).
    NvmlStale(bool),
    /// The result of `compare`: a history with the old track and the new one, and their comparison.
    Compared(Box<History>, Box<PeakComparison>),
    /// The result of `fit`, and the model that predicts a run of any size.
    Fitted(Arc<SizePredictor>, Box<FitReport>),
}

impl From<FollowUpdate> for AppMessage {
    fn from(update: FollowUpdate) -> Self {
        match update {
            FollowUpdate::Records(records) => Self::Records(records),
            FollowUpdate::Replaced => Self::Replaced,
            FollowUpdate::Damaged(text) => Self::Notice(Notice::problem(text)),
        }
    }
}

/// A request to write a script or a screenshot to a file.
#[derive(Clone, Debug, PartialEq)]
pub struct SaveRequest {
    pub path: PathBuf,
    /// The file's contents. `None` saves the screen as SVG.
    pub text: Option<String>,
    pub may_overwrite: bool,
}

/// Script lines for the sandbox to run in order.
#[derive(Default)]
pub struct CommandBatch {
    pub lines: Vec<ScriptLine>,
    /// The user has confirmed the first line.
    pub confirmed: bool,
    /// The text that the user typed for these lines, if the profiles that it names still need
    /// checking.
    pub typed: Option<String>,
}

impl From<Vec<ScriptLine>> for CommandBatch {
    fn from(lines: Vec<ScriptLine>) -> Self {
        Self { lines, ..Self::default() }
    }
}

/// A side effect that the app asks its event loop to perform, since the app does no I/O itself.
pub enum Effect {
    Run(CommandBatch),
    /// Abandons the sandbox's running command.
    Interrupt,
    Save(SaveRequest),
    /// Runs the work on another thread, and then sends `AppMessage::JobEnded`.
    Job(Box<dyn FnOnce() + Send>),
    /// Starts sampling the process with this PID.
    Watch(u32),
    /// Attaches to the process with this PID, once the screen has closed.
    Attach(u32),
    /// Writes these bytes to the traced program's terminal.
    WriteToProgram(Vec<u8>),
    ResizeOutput(u16, u16),
    Debug(DebugRequest),
    Suspend,
    Quit,
}

/// The effects that the app has requested while handling a message, and the notice to show.
#[derive(Default)]
pub struct AppOutbox {
    pub(super) effects: Vec<Effect>,
    /// The current notice, which stays until the next key.
    pub notice: Option<Notice>,
}

impl AppOutbox {
    pub(super) fn inform(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice { text: text.into(), is_problem: false });
    }

    pub(super) fn show_error(&mut self, problem: impl ToString) {
        self.notice = Some(Notice::problem(problem));
    }

    pub(super) fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }
}
