//! A lesson, as read from its file.

use std::time::Duration;

use gpumem_analysis::query::Grouping;
use gpumem_analysis::query::lanes::Measure;
use gpumem_core::model::Bytes;
use gpumem_formats::script::{Figure, Line};

use super::destination::Destination;
use super::fitting::Fitting;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Panel {
    Memory,
    Map,
    Timeline,
    Lifetimes,
    Steps,
    Pools,
    Processes,
    Why,
    Sites,
    Runs,
    Reservations,
    Addresses,
    Host,
    /// The map as a list.
    Table,
    /// Addresses up, and time across.
    Placement,
    Streams,
    Transfers,
    /// Blocks and idle pieces by size.
    Sizes,
    /// The peak against the size of the batch.
    Fit,
}

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub text: String,
    pub answers: Vec<String>,
    pub right: Option<usize>,
}

/// One step of a lesson.
#[derive(Clone, Debug, Default)]
pub struct Slide {
    pub title: String,
    /// Of its heading, in the file.
    pub(super) line: usize,
    pub panels: Vec<Panel>,
    pub light: Vec<String>,
    pub zoom: Option<String>,
    pub grouping: Option<Grouping>,
    pub by_clock: bool,
    /// The timeline's only lane.
    pub lane: Option<Measure>,
    /// Shows what a monitor that looks this seldom would see.
    pub monitor: Option<Duration>,
    /// As `prose` reads them.
    pub before: String,
    pub after: String,
    pub question: Option<Question>,
    /// Its set-up first. For a task, then its solution and its goal.
    pub lines: Vec<Line>,
    /// How many of the lines run unseen, before the step is shown.
    pub set_up: usize,
    /// Where it goes in the lesson's recording, and the line that says so.
    pub destination: Option<(Destination, usize)>,
    /// The commands as written, with loops rolled up and without `expect`.
    pub preview: Vec<String>,
    /// What a learner's own attempt must satisfy. Only a task has any.
    pub goal: Vec<Line>,
    pub(super) has_solution: bool,
}

impl Slide {
    /// Whether it has a before and an after.
    pub fn acts(&self) -> bool {
        self.lines.len() > self.set_up || self.destination.is_some()
    }
}

/// A `let`: a name for what a figure was at that line of the lesson.
#[derive(Clone, Debug)]
pub struct Definition {
    pub name: String,
    pub line: usize,
    pub figure: Figure,
}

#[derive(Clone, Debug, Default)]
pub struct Lesson {
    pub format: u32,
    pub title: String,
    pub about: String,
    pub minutes: u32,
    pub profile: String,
    pub gpu_needs: Option<Bytes>,
    /// Why it cannot run on a real GPU.
    pub no_gpu: Option<String>,
    /// The file that it walks through, in place of running commands.
    pub recording: Option<String>,
    /// The runs that its chart and its figures of `fit` come from.
    pub fitting: Option<Fitting>,
    pub slides: Vec<Slide>,
    pub values: Vec<Definition>,
}

impl Lesson {
    /// Why it cannot run on a GPU with this much free memory.
    pub fn obstacle(&self, free: Option<Bytes>) -> Option<String> {
        if self.no_gpu.is_some() {
            return self.no_gpu.clone();
        }
        let (needed, free) = self.gpu_needs.zip(free)?;
        (needed > free)
            .then(|| format!("It needs {needed} of free device memory, and this GPU has {free}."))
    }
}
