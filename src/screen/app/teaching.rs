//! The lesson that is playing, if there is one, and which machine lessons run on.

use std::sync::Arc;
use std::time::Duration;

use gpumem_core::model::Fit;
use gpumem_core::store::History;
use gpumem_formats::script::{Line, Mistake, parse_line};
use gpumem_sandbox::lessons::{COURSE, Phase, Player, built_in_recording};

use super::action::Turn;
use super::bench::OWN_MACHINE;
use super::menu::Menu;
use super::message::NamedGpu;
use super::presentation::Presentation;
use super::reply::{Choice, LessonRequest};

/// Self-running play stays on a screen this long, plus the time to read it.
const PAUSE: Duration = Duration::from_millis(1500);
/// About 215 words a minute.
const PER_WORD: Duration = Duration::from_millis(280);
/// A question and its answers count as this many words.
const WORDS_PER_QUESTION: usize = 25;

/// What comes of asking for a lesson.
pub(super) enum Opening {
    /// It has begun, and these lines bring the machine to its step.
    Begun(Vec<Line>),
    /// It has begun, and is about this history.
    Recorded(Arc<History>),
    /// The GPU cannot hold it, and this offers the simulator.
    Hindered(Menu),
}

#[derive(Default)]
pub struct Teaching {
    player: Option<Player>,
    /// To begin once the lab is ready.
    first: Option<Result<LessonRequest, Mistake>>,
    gpu: Option<NamedGpu>,
    keeps_machine: bool,
}

impl Teaching {
    /// Has a lesson begin, at this step counted from 0, once the lab is ready.
    pub fn open_with(&mut self, text: &str, step: usize) {
        self.first = Some(LessonRequest::new(text, step));
    }

    /// The file that this first lesson names as its recording, and the answer to its `fit:` line.
    pub fn supply_recording(&mut self, recording: Arc<History>, fit: Option<Arc<Fit>>) {
        if let Some(Ok(request)) = &mut self.first {
            request.recording = Some(recording);
            request.fit = fit;
        }
    }

    /// `--sim` chose the machine, so lessons do not choose their own.
    pub fn keep_machine(&mut self) {
        self.keeps_machine = true;
    }

    pub fn player(&self) -> Option<&Player> {
        self.player.as_ref()
    }

    /// As "step 2 of 7".
    pub fn progress(&self) -> Option<String> {
        let player = self.player()?;
        Some(format!("step {} of {}", player.at + 1, player.lesson.slides.len()))
    }

    /// How long the current screen takes to read.
    pub fn reading_time(&self) -> Duration {
        let Some(player) = self.player() else { return PAUSE };
        let slide = player.slide();
        let count = |text: &str| text.split(' ').count();
        let words = match player.phase {
            Phase::Before if player.is_asking() => count(&slide.before) + WORDS_PER_QUESTION,
            Phase::Before => count(&slide.before),
            Phase::After => count(&slide.after),
        };
        PAUSE + PER_WORD * words as u32
    }

    pub fn is_on(&self) -> bool {
        self.player.is_some()
    }

    pub(super) fn presentation(&self) -> Presentation<'_> {
        let Some(player) = self.player() else { return Presentation::FULL };
        let slide = player.slide();
        let has_acted = player.phase == Phase::After || player.detour;
        Presentation {
            lights_changes: Some(has_acted && player.lesson.recording.is_none()),
            lit_names: &slide.light,
            monitor_period: slide.monitor,
            only_lane: slide.lane,
            ..Presentation::GUIDED
        }
    }

    pub(super) fn course_menu(&self) -> Menu {
        let mut menu = Menu::new("Lessons", None);
        for ((name, text), key) in COURSE.into_iter().zip('a'..) {
            let Ok(request) = LessonRequest::new(text, 0) else { continue };
            let lesson = &request.simulated;
            let label = format!("{name:<22} {:>2} min  {}", lesson.minutes, lesson.title);
            menu.add(key, label, Choice::Lesson(request));
        }
        if self.is_on() {
            menu.add('x', "leave this lesson, and explore", Choice::LeaveLesson);
        }
        menu
    }

    /// The lab has started. Gives the lesson that was waiting for it.
    pub(super) fn become_ready(
        &mut self,
        gpu: Option<NamedGpu>,
    ) -> Option<Result<LessonRequest, Mistake>> {
        self.gpu = gpu;
        self.first.take()
    }

    /// Lessons run on their own simulated machine, unless a GPU was asked for by name.
    pub(super) fn begin(&mut self, request: LessonRequest) -> anyhow::Result<Opening> {
        let gpu = self.gpu.filter(|_| request.may_use_gpu);
        let lesson = *if gpu.is_some() { &request.on_gpu } else { &request.simulated }.clone();
        if let Some(name) = &lesson.recording {
            let load = |name: &str| {
                built_in_recording(name)
                    .ok_or_else(|| anyhow::anyhow!("`{name}` has not been read"))
            };
            let history = request.recording.map_or_else(|| load(name).map(Arc::new), Ok)?;
            let fit = match (request.fit, &lesson.fitting) {
                (None, Some(fitting)) => Some(Arc::new(fitting.answer(load)?)),
                (fit, _) => fit,
            };
            let player = Player::on_recording(lesson, &history, fit, request.step)
                .map_err(|mistake| anyhow::anyhow!("line {mistake}"))?;
            self.player = Some(player);
            return Ok(Opening::Recorded(history));
        }
        if let Some(obstacle) = gpu.and_then(|gpu| lesson.obstacle(gpu.free)) {
            let simulated = LessonRequest { may_use_gpu: false, ..request };
            let mut menu = Menu::new("This lesson cannot run on this GPU", Some(obstacle));
            menu.add('s', "play it on the simulator", Choice::Lesson(simulated));
            return Ok(Opening::Hindered(menu));
        }
        let stays = gpu.is_some() || (self.keeps_machine && request.may_use_gpu);
        let machine = if stays { OWN_MACHINE } else { &lesson.profile };
        let opening = parse_line(&format!("restart sim={machine}"), 0)?;
        let (player, lines) = Player::start(lesson, opening, request.step);
        self.player = Some(player);
        Ok(Opening::Begun(lines))
    }

    pub(super) fn leave(&mut self) {
        self.player = None;
    }

    /// The learner has sent commands of their own.
    pub(super) fn note_detour(&mut self) {
        if let Some(player) = &mut self.player {
            player.detour = true;
            player.shortcoming = None;
        }
    }

    /// Makes the move if it is possible, and gives the lines that have to run for it.
    pub(super) fn take_turn(&mut self, turn: Turn) -> Option<Vec<Line>> {
        let player = self.player.as_mut()?;
        Some(match turn {
            Turn::Advance => player.advance(),
            Turn::Answer(answer) => {
                if answer >= player.slide().question.as_ref()?.answers.len() {
                    return None;
                }
                player.answers[player.at] = Some(answer);
                player.advance()
            }
            Turn::Solve => player.play_slide(),
            Turn::Rejoin => player.rejoin(),
            Turn::Retreat => {
                player.back();
                player.rejoin()
            }
        })
    }

    /// Lines have run, all of them if `whole`. Says whether the lesson was waiting for them.
    pub(super) fn finish(&mut self, history: &History, whole: bool) -> bool {
        let Some(player) = self.player.as_mut().filter(|player| player.is_busy()) else {
            return false;
        };
        player.finished(history, whole);
        true
    }
}
