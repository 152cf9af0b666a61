//! Steps a learner through a lesson. The player says which commands to run, and is told when they
//! have run.

use std::convert::Infallible;
use std::sync::Arc;

use gpumem_core::model::{Fit, Outcome, Step};
use gpumem_core::store::History;
use gpumem_formats::script::{Figure, Line, Mistake};

use super::fitting;
use super::lesson::{Lesson, Slide};
use super::prose::{self, Paragraph};
use super::recording::{Place, Tour};
use super::template;
use crate::lab::describe_figure;

/// Whether a lesson's step is shown before or after its commands have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Before,
    After,
}

/// The script lines that a lesson's player has handed out and is waiting on.
#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    /// A restart and all the lesson's lines, up to this phase of the current step.
    Replay(Phase),
    /// Only the lines that have yet to run to reach this phase of the current step.
    Lines(Phase),
    /// The `expect` lines that check the learner's attempt at a task.
    Goal,
}

/// A learner's progress through a lesson. It runs nothing itself: it returns the script lines to
/// run, and is told when they have finished.
pub struct Player {
    pub lesson: Lesson,
    /// The index of the current step.
    pub at: usize,
    pub phase: Phase,
    pub answers: Vec<Option<usize>>,
    /// Whether the learner has run their own commands since the lesson's last one.
    pub detour: bool,
    /// The goal that the learner's last attempt at a task did not meet.
    pub shortcoming: Option<String>,
    /// The answer to the lesson's `fit:` line.
    pub fit: Option<Arc<Fit>>,
    /// The `restart` line that starts the lesson on its GPU or profile.
    opening: Line,
    /// The moment after the opening restart, and after each of the lesson's lines that has run.
    places: Vec<Place>,
    /// The moments that the steps show, for a lesson that has a recording instead of commands.
    tour: Option<Tour>,
    awaited: Option<Awaited>,
    /// Where the learner's own solution to the current task ended.
    solved_at: Option<Place>,
}

/// Returns the moments after the last `count` steps. Each script line makes exactly one step.
fn last_places(history: &History, count: usize) -> Vec<Place> {
    let runs = history.tracks.iter().enumerate().rev();
    let mut places: Vec<_> = runs
        .flat_map(|(run, track)| {
            (0..track.step_count()).rev().map(move |step| (run, track.step_events(step).end))
        })
        .take(count)
        .collect();
    places.reverse();
    places
}

impl Player {
    fn new(lesson: Lesson, opening: Line, first: usize) -> Self {
        Self {
            at: first.min(lesson.slides.len() - 1),
            answers: vec![None; lesson.slides.len()],
            lesson,
            phase: Phase::Before,
            detour: false,
            shortcoming: None,
            fit: None,
            opening,
            places: Vec::new(),
            tour: None,
            awaited: None,
            solved_at: None,
        }
    }

    /// Returns a player, and the lines that bring the sandbox to the start of step `first`.
    pub fn start(lesson: Lesson, opening: Line, first: usize) -> (Self, Vec<Line>) {
        let mut player = Self::new(lesson, opening, first);
        let lines = player.replay(Phase::Before);
        (player, lines)
    }

    /// Returns a player for a lesson that walks through the recording in `history`.
    pub fn on_recording(
        lesson: Lesson,
        history: &History,
        fit: Option<Arc<Fit>>,
        first: usize,
    ) -> Result<Self, Mistake> {
        let tour = Some(Tour::plan(&lesson, history)?);
        Ok(Self { tour, fit, ..Self::new(lesson, Line::restart(), first) })
    }

    pub fn slide(&self) -> &Slide {
        &self.lesson.slides[self.at]
    }

    fn lines(&self) -> impl Iterator<Item = &Line> {
        self.lesson.slides.iter().flat_map(|slide| &slide.lines)
    }

    fn lines_in(&self, slides: usize) -> usize {
        self.lesson.slides[..slides].iter().map(|slide| slide.lines.len()).sum()
    }

    /// How many of the lesson's lines have run in that phase of the current step.
    fn lines_by(&self, phase: Phase) -> usize {
        match phase {
            Phase::Before => self.lines_in(self.at) + self.slide().set_up,
            Phase::After => self.lines_in(self.at + 1),
        }
    }

    fn lines_run(&self) -> usize {
        self.places.len().saturating_sub(1)
    }

    fn replay(&mut self, phase: Phase) -> Vec<Line> {
        self.awaited = Some(Awaited::Replay(phase));
        let lines = self.lines().take(self.lines_by(phase));
        std::iter::once(&self.opening).chain(lines).cloned().collect()
    }

    /// Goes to that phase of the current step, and returns what has to run for that.
    fn reach(&mut self, phase: Phase) -> Vec<Line> {
        if self.detour {
            return self.replay(phase);
        }
        let lines: Vec<_> =
            self.lines().take(self.lines_by(phase)).skip(self.lines_run()).cloned().collect();
        if lines.is_empty() {
            self.phase = phase;
        } else {
            self.awaited = Some(Awaited::Lines(phase));
        }
        lines
    }

    pub fn is_busy(&self) -> bool {
        self.awaited.is_some()
    }

    pub fn is_task(&self) -> bool {
        !self.slide().goal.is_empty() && self.phase == Phase::Before
    }

    pub fn is_asking(&self) -> bool {
        self.slide().question.is_some() && self.phase == Phase::Before
    }

    pub fn was_solved_by_hand(&self) -> bool {
        self.solved_at.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.at + 1 == self.lesson.slides.len()
            && (self.phase == Phase::After || !self.slide().acts())
    }

    /// Moves forward, and returns the lines that have to run for that.
    pub fn advance(&mut self) -> Vec<Line> {
        match self.phase {
            _ if self.is_busy() || self.is_over() => Vec::new(),
            Phase::Before if self.detour && self.is_task() => {
                self.awaited = Some(Awaited::Goal);
                self.slide().goal.clone()
            }
            Phase::Before if self.slide().acts() => self.play_slide(),
            _ => {
                self.at += 1;
                self.phase = Phase::Before;
                self.solved_at = None;
                self.rejoin()
            }
        }
    }

    /// Runs the step's own commands: for a task, its solution.
    pub fn play_slide(&mut self) -> Vec<Line> {
        self.reach(Phase::After)
    }

    /// Undoes the learner's own commands, by returning the lines that replay the lesson up to here.
    pub fn rejoin(&mut self) -> Vec<Line> {
        if self.is_busy() { Vec::new() } else { self.reach(self.phase) }
    }

    /// Moves back one step or phase. Only the cursor moves; nothing is undone.
    pub fn back(&mut self) {
        match self.phase {
            _ if self.is_busy() => {}
            Phase::After => self.phase = Phase::Before,
            Phase::Before if self.at == 0 => {}
            Phase::Before => {
                self.at -= 1;
                self.phase = if self.slide().acts() { Phase::After } else { Phase::Before };
            }
        }
        self.solved_at = None;
        self.shortcoming = None;
    }

    /// Tells the player that its lines have run. If `whole` is false, some did not, and the next
    /// move replays the lesson from the start.
    pub fn finished(&mut self, history: &History, whole: bool) {
        self.shortcoming = None;
        match self.awaited.take() {
            None => {}
            Some(_) if !whole => self.detour = true,
            Some(Awaited::Replay(phase)) => {
                self.places = last_places(history, 1 + self.lines_by(phase));
                self.detour = false;
                self.phase = phase;
            }
            Some(Awaited::Lines(phase)) => {
                self.places.extend(last_places(history, self.lines_by(phase) - self.lines_run()));
                self.phase = phase;
            }
            Some(Awaited::Goal) => {
                let places = last_places(history, self.slide().goal.len());
                self.shortcoming = failed_among(history, &places);
                if self.shortcoming.is_none() {
                    self.phase = Phase::After;
                    self.solved_at = places.last().copied();
                }
            }
        }
    }

    fn place_in(&self, phase: Phase) -> Option<Place> {
        match (&self.tour, phase) {
            (Some(tour), Phase::Before) => Some(tour.place_after(self.at)),
            (Some(tour), Phase::After) => Some(tour.place_after(self.at + 1)),
            (None, Phase::After) if self.solved_at.is_some() => self.solved_at,
            (None, _) => self.places.get(self.lines_by(phase)).copied(),
        }
    }

    /// The moment that the lesson's text is about.
    pub fn place(&self) -> Option<Place> {
        self.place_in(self.phase)
    }

    /// Returns the moments after the `setup>` lines that have run.
    pub fn set_up_places(&self) -> impl Iterator<Item = Place> {
        let slides = self.lesson.slides.iter();
        let is_set_up = slides.flat_map(|it| (0..it.lines.len()).map(|line| line < it.set_up));
        self.places.iter().skip(1).zip(is_set_up).filter(|(_, is)| *is).map(|(&place, _)| place)
    }

    /// Describes a `setup>` or `expect` line of this step that failed, in which case the step's
    /// text may be wrong too.
    pub fn surprise(&self, history: &History) -> Option<String> {
        if self.was_solved_by_hand() {
            return None;
        }
        let own = 1 + self.lines_in(self.at)..1 + self.lines_by(self.phase);
        self.failed_set_up(history).or_else(|| failed_among(history, self.places.get(own)?))
    }

    /// Describes a `setup>` line of this step that failed. Those lines run unseen, so a failure has
    /// to be reported.
    pub fn failed_set_up(&self, history: &History) -> Option<String> {
        let first = 1 + self.lines_in(self.at);
        let mut steps = steps_at(history, self.places.get(first..first + self.slide().set_up)?);
        let failed =
            steps.find(|step| matches!(step.outcome, Outcome::Refused | Outcome::Error(_)))?;
        Some(format!("`setup> {}` failed: {}", failed.command, failed.outcome.word()))
    }

    /// Turns a step's text into paragraphs, with its figures filled in as they are in `phase`.
    pub fn read(&self, text: &str, phase: Phase, history: &History) -> Vec<Paragraph> {
        let unknown = if self.is_busy() { "…" } else { "(unknown)" };
        let Ok(filled) = template::fill(text, |name| {
            Ok::<_, Infallible>(self.value(name, phase, history).unwrap_or_else(|| unknown.into()))
        });
        prose::paragraphs(&filled, self.lesson.format)
    }

    /// A `let`'s figure as it was at its line, or any other figure as it is in that phase.
    fn value(&self, name: &str, phase: Phase, history: &History) -> Option<String> {
        let describe = |(run, position): Place, figure: &Figure| {
            let of_role =
                self.tour.as_ref().and_then(|it| it.role_figure(history, position, figure));
            of_role
                .map(|size| size.to_string())
                .or_else(|| describe_figure(history, run, position, figure))
        };
        match self.lesson.values.iter().rfind(|definition| definition.name == name) {
            Some(definition) => describe(self.place_at_line(definition.line)?, &definition.figure),
            None if fitting::is_figure(name) => fitting::figure(self.fit.as_ref()?, name),
            None => describe(self.place_in(phase)?, &Figure::parse(name).ok()?),
        }
    }

    /// Returns the moment after the last command or `at>` above a line of the lesson's file.
    fn place_at_line(&self, number: usize) -> Option<Place> {
        if let Some(tour) = &self.tour {
            let is_above = |slide: &Slide| slide.destination.is_some_and(|(_, line)| line < number);
            let moved = self.lesson.slides.iter().rposition(is_above);
            return Some(tour.place_after(moved.map_or(0, |slide| slide + 1)));
        }
        let mut lines_run = 0;
        for (index, line) in self.lines().enumerate() {
            let is_in_file = line.number > 0;
            if is_in_file && line.number < number {
                lines_run = index + 1;
            }
        }
        self.places.get(lines_run).copied()
    }
}

/// Returns the steps that end at these moments.
fn steps_at<'a>(history: &'a History, places: &[Place]) -> impl Iterator<Item = &'a Step> {
    places.iter().filter_map(|&(run, position)| history.tracks[run].step_before(position))
}

/// Describes the first `expect` that failed among the steps that end at these moments.
fn failed_among(history: &History, places: &[Place]) -> Option<String> {
    let failed = steps_at(history, places).find(|step| step.outcome == Outcome::Failed)?;
    Some(format!("`{}` does not hold: {}", failed.command, failed.note))
}
