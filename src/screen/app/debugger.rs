//! The debugger's state: its breakpoints, the commands that wait, and what a live program is doing.

use std::collections::VecDeque;

use gpumem_analysis::debug::{Breakpoints, Condition, Hit, Motion, Search};
use gpumem_analysis::query::SourceLocation;
use gpumem_core::model::{Bytes, ProgramStop};
use gpumem_formats::debug::DebugCommand;

use super::cursor::TrackMoment;
use super::job::JobSlot;
use super::menu::Menu;
use super::reply::OverlayChoice;

/// The sizes below which `z` hides events, in turn.
const HIDDEN_SIZES: [Bytes; 3] = [Bytes::mib(1), Bytes::mib(16), Bytes::mib(256)];

/// What the debugger has a live program doing.
#[derive(Default)]
pub enum ProgramState {
    /// The program runs freely or has ended, or a file is being debugged.
    #[default]
    Free,
    /// The program has yet to come to its first allocation.
    Entering,
    Running(Motion),
    Stopped {
        stop: Box<ProgramStop>,
        has_asked_for_variables: bool,
    },
}

/// The breakpoints and the moves in progress, for a file or a live program.
#[derive(Default)]
pub struct Debugger {
    pub breakpoints: Breakpoints,
    /// Smaller events are neither listed nor stepped to.
    pub least: Bytes,
    pub program: ProgramState,
    /// Where the last move ended, if that was at the breakpoint with this number.
    pub hit: Option<(TrackMoment, u32)>,
    /// The latest stop, with the latest variables. They stay on screen during a step, which would
    /// otherwise flicker.
    pub(super) last_stop: Option<ProgramStop>,
    /// The commands that wait for an earlier one to end.
    pub(super) queue: VecDeque<DebugCommand>,
    pub(super) typed: Vec<String>,
    /// The search of a recording's file, with the track that it is in.
    pub(super) searching: JobSlot<(usize, Search), anyhow::Result<Option<Hit>>>,
    pub(super) waiting: JobSlot<(), ()>,
}

impl Debugger {
    pub fn stop(&self) -> Option<&ProgramStop> {
        if let ProgramState::Stopped { stop, .. } = &self.program { Some(stop) } else { None }
    }

    /// Returns the stop that the program waits at, or is stepping from.
    pub fn recent_stop(&self) -> Option<&ProgramStop> {
        let is_near = match self.program {
            ProgramState::Running(motion) => motion != Motion::Breakpoint,
            ProgramState::Stopped { .. } => true,
            ProgramState::Free | ProgramState::Entering => false,
        };
        self.last_stop.as_ref().filter(|_| is_near)
    }

    /// Remembers a stop, and returns whether it is another than the last.
    pub(super) fn note_stop(&mut self, stop: &ProgramStop) -> bool {
        let last = self.last_stop.take();
        let place = |it: &ProgramStop| (it.track, it.position, it.reason);
        let is_new = last.as_ref().map(place) != Some(place(stop));
        let earlier = last.filter(|it| it.track == stop.track).and_then(|it| it.variables);
        self.last_stop =
            Some(ProgramStop { variables: stop.variables.clone().or(earlier), ..stop.clone() });
        is_new
    }

    pub fn is_searching(&self) -> bool {
        self.searching.is_busy()
    }

    /// Returns whether the next move has to wait for the last.
    pub(super) fn is_busy(&self) -> bool {
        matches!(self.program, ProgramState::Entering | ProgramState::Running(_))
            || self.searching.is_busy()
            || self.waiting.is_busy()
    }

    /// Abandons a search and the commands behind it. Returns whether there was one.
    pub(super) fn cancel(&mut self) -> bool {
        self.queue.clear();
        self.searching.cancel();
        self.searching.is_busy()
    }

    pub(super) fn hide_more(&mut self) {
        self.least = HIDDEN_SIZES.into_iter().find(|&size| size > self.least).unwrap_or_default();
    }

    /// Builds the menu of breakpoints. `place` is the chosen line of source, and `module` the current
    /// event's.
    pub(super) fn menu(&self, place: Option<SourceLocation>, module: &str) -> Menu {
        let mut menu = Menu::new("Breakpoints", None);
        let command = OverlayChoice::Debug;
        let prompt = |start: &str| OverlayChoice::OpenPrompt(format!("break {start}"));
        if let Some(place) = place {
            match self.breakpoints.at_line(place.file, place.line) {
                Some(known) => {
                    let delete = command(DebugCommand::Delete(Some(known.number)));
                    menu.add('b', format!("no longer break at {}", place.brief()), delete);
                }
                None => {
                    let line = Condition::Line { file: place.file.into(), line: place.line };
                    let label = format!("break at each allocation under {}", place.brief());
                    menu.add('b', label, command(DebugCommand::Break(line)));
                }
            }
        }
        menu.add('s', "break at an allocation of at least a size …", prompt("size >= "));
        menu.add('u', "break when used memory rises above a level …", prompt("used > "));
        menu.add(
            'm',
            "break at the allocations of a module …",
            prompt(&format!("module {module}")),
        );
        menu.add('l', "break at any FILE:LINE …", prompt(""));
        if self.breakpoints.iter().all(|it| it.condition != Condition::Oom) {
            menu.add('o', "break at an OOM", command(DebugCommand::Break(Condition::Oom)));
        }
        for (known, key) in self.breakpoints.iter().zip('1'..='9') {
            menu.add(
                key,
                format!("delete {known}"),
                command(DebugCommand::Delete(Some(known.number))),
            );
        }
        menu
    }
}
