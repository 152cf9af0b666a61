//! What an overlay answers a key with.

use std::sync::Arc;

use gpumem_core::model::Fit;
use gpumem_core::store::History;
use gpumem_formats::script::{Line, Mistake};
use gpumem_sandbox::lessons::Lesson;

use super::bench::Start;
use super::message::Saving;

pub(super) enum Reply {
    Stay,
    Close,
    /// Closes the overlay, unless there is a problem that it can show.
    Choose(Choice),
}

#[derive(Clone)]
pub(super) enum Choice {
    Command(String),
    Search(String),
    SaveScript(String),
    SaveScreen(String),
    /// Opens the prompt with the start of a command.
    Begin(String),
    /// A command that was typed with the cursor in the past.
    Typed(String, Start),
    Confirm(Vec<Line>),
    Decline,
    Save(Saving),
    Nothing,
    ZoomIn,
    Lesson(LessonRequest),
    LeaveLesson,
}

#[derive(Clone)]
pub(super) struct LessonRequest {
    pub simulated: Box<Lesson>,
    pub on_gpu: Box<Lesson>,
    pub step: usize,
    pub may_use_gpu: bool,
    /// A teacher's own, which the app cannot read for itself.
    pub recording: Option<Arc<History>>,
    /// Likewise.
    pub fit: Option<Arc<Fit>>,
}

impl LessonRequest {
    /// Parsing reads the profiles that the lesson names, so a lesson from a file is parsed before
    /// the screen opens.
    pub fn new(text: &str, step: usize) -> Result<Self, Mistake> {
        let (simulated, on_gpu) =
            (Lesson::parse(text, false)?.into(), Lesson::parse(text, true)?.into());
        Ok(Self { simulated, on_gpu, step, may_use_gpu: true, recording: None, fit: None })
    }
}
