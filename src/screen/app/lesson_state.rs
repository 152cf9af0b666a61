//! The lesson that is playing, if there is one, and which machine lessons run on.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use gpumem_core::model::FitReport;
use gpumem_core::store::History;
use gpumem_formats::script::{ScriptError, ScriptLine, parse_line};
use gpumem_sandbox::lessons::{COURSE, LessonPlayer, StepPhase, built_in_recording};

use super::action::LessonAction;
use super::menu::Menu;
use super::message::NamedGpu;

use super::reply::{LessonRequest, OverlayChoice};
use super::sandbox_client::INITIAL_MACHINE;

/// Automatic playback stays on a screen this long, plus the time to read it.
const PAUSE: Duration = Duration::from_millis(1500);
/// The reading time per word, which is about 215 words a minute.
const PER_WORD: Duration = Duration::from_millis(280);
/// A question and its answers count as this many words.
const WORDS_PER_QUESTION: usize = 25;

/// The outcome of starting a lesson.
pub(super) enum LessonStart {
    /// The lesson has started, and these lines bring the sandbox to the requested step.
    InSandbox(Vec<ScriptLine>),
    /// The lesson has started, and shows this recording.
    OnRecording(Arc<History>),
    /// The lesson cannot run on the GPU, and this menu offers the simulator.
    CannotUseGpu(Menu),
}

/// The lesson that is playing or waiting to start, if any, and the machine that lessons run on.
#[derive(Default)]
pub struct LessonState {
    player: Option<LessonPlayer>,
    /// The lesson to start once the sandbox is ready.
    pub(super) first: Option<Result<LessonRequest, ScriptError>>,
    pub(super) gpu: Option<NamedGpu>,
    keeps_machine: bool,
}

impl LessonState {
    /// Queues a lesson to start once the sandbox is ready. `step` counts from 0.
    pub fn open_with(&mut self, text: &str, step: usize) {
        self.first = Some(LessonRequest::new(text, step));
    }

    /// Gives the queued lesson the recording that it names, and the result of its `fit:` line.
    pub fn supply_recording(&mut self, recording: Arc<History>, fit: Option<Arc<FitReport>>) {
        if let Some(Ok(request)) = &mut self.first {
            request.recording = Some(recording);
            request.fit = fit;
        }
    }

    /// Stops lessons from choosing their own simulated machine, because `--sim` chose one.
    pub fn keep_machine(&mut self) {
        self.keeps_machine = true;
    }

    pub fn player(&self) -> Option<&LessonPlayer> {
        self.player.as_ref()
    }

    /// Returns text such as "step 2 of 7".
    pub fn progress(&self) -> Option<String> {
        let player = self.player()?;
        Some(format!("step {} of {}", player.slide_index + 1, player.lesson.slides.len()))
    }

    /// How long the current screen takes to read.
    pub fn reading_time(&self) -> Duration {
        let Some(player) = self.player() else { return PAUSE };
        let slide = player.slide();
        let count = |text: &str| text.split(' ').count();
        let words = match player.phase {
            StepPhase::Before if player.is_asking() => count(&slide.before) + WORDS_PER_QUESTION,
            StepPhase::Before => count(&slide.before),
            StepPhase::After => count(&slide.after),
        };
        PAUSE + PER_WORD * words as u32
    }

    pub fn is_on(&self) -> bool {
        self.player.is_some()
    }

    /// Returns the objects and pools to highlight instead of those that have just changed.
    pub fn highlighted_names(&self) -> &[String] {
        self.player().map_or(&[], |player| &player.slide().light)
    }

    /// Whether the lesson forces the highlight on recent changes on or off. Outside a lesson, it
    /// shows briefly.
    pub fn highlights_changes(&self) -> Option<bool> {
        let player = self.player()?;
        let has_acted = player.phase == StepPhase::After || player.has_diverged;
        Some(has_acted && player.lesson.recording.is_none())
    }

    pub(super) fn course_menu(&self) -> Menu {
        let mut menu = Menu::new("Lessons", None);
        for ((name, text), key) in COURSE.into_iter().zip('a'..) {
            let Ok(request) = LessonRequest::new(text, 0) else { continue };
            let lesson = &request.simulated;
            let label = format!("{name:<22} {:>2} min  {}", lesson.minutes, lesson.title);
            menu.add(key, label, OverlayChoice::Lesson(request));
        }
        if self.is_on() {
            menu.add('x', "leave this lesson, and explore", OverlayChoice::LeaveLesson);
        }
        menu
    }

    /// Lessons run on their own simulated machine, unless a GPU was asked for by name.
    pub(super) fn begin(&mut self, request: LessonRequest) -> anyhow::Result<LessonStart> {
        let gpu = self.gpu.filter(|_| request.may_use_gpu);
        let lesson = *if gpu.is_some() { &request.on_gpu } else { &request.simulated }.clone();
        if let Some(name) = &lesson.recording {
            let load = |name: &str| {
                built_in_recording(name).ok_or_else(|| anyhow!("`{name}` has not been read"))
            };
            let history = request.recording.map_or_else(|| load(name).map(Arc::new), Ok)?;
            let fit = match (request.fit, &lesson.fit_spec) {
                (None, Some(fitting)) => Some(Arc::new(fitting.answer(load)?)),
                (fit, _) => fit,
            };
            let player = LessonPlayer::on_recording(lesson, &history, fit, request.step)
                .map_err(|mistake| anyhow!("line {mistake}"))?;
            self.player = Some(player);
            return Ok(LessonStart::OnRecording(history));
        }
        if let Some(obstacle) = gpu.and_then(|gpu| lesson.why_not_on_gpu(gpu.free)) {
            let simulated = LessonRequest { may_use_gpu: false, ..request };
            let mut menu = Menu::new("This lesson cannot run on this GPU", Some(obstacle));
            menu.add('s', "play it on the simulator", OverlayChoice::Lesson(simulated));
            return Ok(LessonStart::CannotUseGpu(menu));
        }
        let stays = gpu.is_some() || (self.keeps_machine && request.may_use_gpu);
        let machine = if stays { INITIAL_MACHINE } else { &lesson.profile };
        let opening = parse_line(&format!("restart sim={machine}"), 0)?;
        let (player, lines) = LessonPlayer::start(lesson, opening, request.step);
        self.player = Some(player);
        Ok(LessonStart::InSandbox(lines))
    }

    pub(super) fn leave(&mut self) {
        self.player = None;
    }

    /// Notes that the learner has run commands of their own.
    pub(super) fn note_detour(&mut self) {
        if let Some(player) = &mut self.player {
            player.has_diverged = true;
            player.unmet_goal = None;
        }
    }

    /// Applies the learner's action, and returns the lines to run for it. Returns `None` if the
    /// action is not possible.
    pub(super) fn apply_action(&mut self, turn: LessonAction) -> Option<Vec<ScriptLine>> {
        let player = self.player.as_mut()?;
        Some(match turn {
            LessonAction::Advance => player.advance(),
            LessonAction::Answer(answer) => {
                if answer >= player.slide().question.as_ref()?.answers.len() {
                    return None;
                }
                player.answers[player.slide_index] = Some(answer);
                player.advance()
            }
            LessonAction::Solve => player.play_slide(),
            LessonAction::Rejoin => player.rejoin(),
            LessonAction::Retreat => {
                player.back();
                player.rejoin()
            }
        })
    }

    /// Tells the lesson that a batch has ended, with all its lines run if `whole`. Returns whether
    /// the lesson was waiting for it.
    pub(super) fn finish(&mut self, history: &History, whole: bool) -> bool {
        let waiting = self.player.as_mut().filter(|player| player.is_busy());
        waiting.map(|player| player.finished(history, whole)).is_some()
    }
}
