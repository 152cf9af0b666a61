//! Carries out the debugger's commands. A move searches the history first, then the rest of its
//! file, and last has a live program run on.

use anyhow::{Context, Result, ensure};
use gpumem_analysis::debug::{
    Condition, DebugRequest, Direction, Hit, Motion, Search, SearchOutcome, event_number,
    position_of_number,
};
use gpumem_analysis::query::fullest_position;
use gpumem_core::model::{Bytes, EventId, ProgramStop, StopReason, text};
use gpumem_formats::debug::{DebugCommand, MoveTarget, parse_commands, search_stored};

use crate::app::action::DebugAction;
use crate::app::cursor::TrackMoment;
use crate::app::debugger::ProgramState;
use crate::app::message::Effect;
use crate::app::program_terminal::ProgramTerminal;
use crate::app::state::App;
use crate::app::view::View;

/// A key that is held down must not run the program far beyond where it is let go.
const MOST_QUEUED_KEYS: usize = 8;
const SKIPPED_EVICTED: &str = "Events of which only totals are kept were passed over.";
const RELEASED: &str = "The program was let go, so that it can handle a signal.";
const AT_THE_PEAK: &str =
    "This is the peak. l shows the line that holds the most, and then the next.";

/// Says that a move has found nothing.
fn nothing_found(search: &Search) -> String {
    let side = if search.direction == Direction::Forward { "later" } else { "earlier" };
    match search.motion {
        Motion::Event(Bytes::ZERO) => format!("There is no {side} event."),
        Motion::Event(size) => {
            format!("No {side} event has {} or more; z shows smaller ones.", size.brief())
        }
        Motion::Line => format!("No {side} event is at another line."),
        Motion::Phase => format!("No {side} phase begins."),
        Motion::Iteration => format!("No {side} iteration begins."),
        Motion::Large(size) => format!("No {side} allocation has {} or more.", size.brief()),
        Motion::Birth(_) => "This block's allocation is not in the history.".into(),
        Motion::Free(_) => "This block is never freed.".into(),
        Motion::Position(_) => "No event has that number.".into(),
        Motion::Breakpoint => format!("No {side} event is at a breakpoint."),
    }
}

impl App {
    /// Opens the Step view with a breakpoint at OOMs: at the start of a file, or for a program that
    /// will stop before its first allocation.
    pub fn start_debugging(&mut self) {
        self.debugger.breakpoints.add(Condition::Oom);
        self.view = View::Step;
        self.timeline.set_by_clock(false);
        if self.program.is_some() {
            self.debugger.program = ProgramState::Entering;
        }
    }

    pub fn is_program_alive(&self) -> bool {
        self.program.as_ref().is_some_and(ProgramTerminal::is_running)
    }

    fn search_for(&self, motion: Motion, direction: Direction) -> Search {
        Search { motion, direction, breakpoints: self.debugger.breakpoints.clone() }
    }

    fn run_program(&mut self, motion: Motion) {
        let track = self.cursor.track_number();
        let from = self.debugger.stop().and(self.track()).map(|it| (track, it.end()));
        let search = self.search_for(motion, Direction::Forward);
        self.outbox.push(Effect::Debug(DebugRequest::Run { search, from }));
        if let Some(stop) =
            self.debugger.last_stop.as_mut().filter(|_| motion == Motion::Breakpoint)
        {
            stop.variables = None;
        }
        self.debugger.program = ProgramState::Running(motion);
        self.cursor.seek(&self.history, None);
    }

    /// Lets a stopped program go, so that it can act on Ctrl-C.
    pub(super) fn release_program(&mut self) {
        if !matches!(self.debugger.program, ProgramState::Free) {
            self.debugger.cancel();
            self.outbox.push(Effect::Debug(DebugRequest::Release));
        }
    }

    pub(super) fn receive_stop(&mut self, stop: Option<Box<ProgramStop>>) {
        let Some(stop) = stop else {
            self.debugger.program = ProgramState::Free;
            self.debugger.cancel();
            return self.outbox.inform(RELEASED);
        };
        let place = TrackMoment { track: stop.track, position: stop.position };
        if !self.debugger.note_stop(&stop) {
            // News of the last stop can cross the request that ended it.
            if let ProgramState::Stopped { stop: known, .. } = &mut self.debugger.program {
                *known = stop;
            }
            return;
        }
        let Some(track) = self.history.tracks.get(stop.track) else { return };
        self.outbox.notice.take_if(|notice| !notice.is_problem);
        self.owners.catch_up_with_stop(track, stop.track);
        self.cursor.is_track_chosen = true;
        self.go_to(stop.track, Some(stop.position));
        self.map.follow_changes();
        if self.timeline.by_clock() {
            self.timeline.set_by_clock(false);
        }
        if let StopReason::Breakpoint(number) = stop.reason {
            self.debugger.hit = Some((place, number));
            if !self.program.as_ref().is_some_and(ProgramTerminal::has_keyboard) {
                self.show(View::Step);
            }
        }
        self.debugger.program = ProgramState::Stopped { stop, has_asked_for_variables: false };
    }

    pub(super) fn ask_for_variables(&mut self) {
        if let ProgramState::Stopped { has_asked_for_variables: has_asked @ false, .. } =
            &mut self.debugger.program
        {
            *has_asked = true;
            self.outbox.push(Effect::Debug(DebugRequest::Variables));
        }
    }

    fn arrive(&mut self, search: &Search, hit: Option<Hit>) {
        let is_forward = search.direction == Direction::Forward;
        let Some(Hit { position, breakpoint }) = hit else {
            if is_forward && self.is_program_alive() {
                return self.run_program(search.motion);
            }
            self.outbox.inform(nothing_found(search));
            return match search.motion {
                Motion::Breakpoint if is_forward => self.cursor.seek(&self.history, None),
                Motion::Breakpoint | Motion::Event(Bytes::ZERO) if !is_forward => {
                    self.cursor.seek_stop(&self.history, 0)
                }
                _ => {}
            };
        };
        let place = TrackMoment { track: self.cursor.track_number(), position };
        self.debugger.hit = breakpoint.map(|number| (place, number));
        self.timeline.resume_following();
        self.seek_to(position);
        self.map.follow_changes();
    }

    fn move_by(&mut self, target: MoveTarget, direction: Direction) -> Result<()> {
        let number = self.cursor.track_number();
        let track = self.history.tracks.get(number).context("nothing has been traced yet")?;
        self.owners.update_analysis(track, number);
        let analysis = self.owners.analysis(number);
        let position = self.position();
        let motion = target.motion(track, position, self.debugger.least)?;
        analysis.map_or(Ok(()), |it| motion.check(track, it, self.is_program_alive()))?;
        let search = self.search_for(motion, direction);
        let mut ids = search.ids_from(track, position);
        // The cursor rests only at the end of a sandbox command, which can have several events.
        if direction == Direction::Backward && track.step_count() > 0 {
            ids.end = track.step_events(track.steps_before(position - 1)).start;
        }
        let hit = match (search.run(track, analysis, ids.clone()), track.stored_at.clone()) {
            (SearchOutcome::Found(hit), _) => Some(hit),
            (SearchOutcome::Exhausted, _) => None,
            (SearchOutcome::Evicted(_), None) => {
                self.outbox.inform(SKIPPED_EVICTED);
                search.run_past_evicted(track, analysis, ids)
            }
            (SearchOutcome::Evicted(evicted), Some(stored_at)) => {
                let (ids, budget) = (search.starting_at(ids, &evicted), self.detail_loader.budget);
                self.debugger.searching.start(
                    (number, search.clone()),
                    &mut self.outbox,
                    move |progress| search_stored(&search, &stored_at, budget, ids, progress),
                );
                return Ok(());
            }
        };
        self.arrive(&search, hit);
        Ok(())
    }

    /// Has a program that is running heed the breakpoints as they are now.
    fn rearm(&mut self) {
        let motion = match self.debugger.program {
            ProgramState::Running(motion) => motion,
            ProgramState::Free if self.is_program_alive() => Motion::Breakpoint,
            _ => return,
        };
        let search = self.search_for(motion, Direction::Forward);
        self.outbox.push(Effect::Debug(DebugRequest::Run { search, from: None }));
        self.debugger.program = ProgramState::Running(motion);
    }

    fn carry_out(&mut self, command: DebugCommand) -> Result<()> {
        match command {
            DebugCommand::Break(condition) => {
                let never = self
                    .track()
                    .filter(|_| !self.is_program_alive())
                    .and_then(|it| condition.why_never(it));
                let set = self.debugger.breakpoints.add(condition);
                match never {
                    Some(reason) => self.outbox.show_error(format!("Set {set}, but {reason}.")),
                    None => self.outbox.inform(format!("Set {set}.")),
                }
                self.rearm();
            }
            DebugCommand::Delete(number) => {
                self.debugger.breakpoints.delete(number)?;
                self.rearm();
            }
            DebugCommand::Move(target, direction) => self.move_by(target, direction)?,
            DebugCommand::GoTo(number) => {
                let track = self.track().context("nothing has been traced yet")?;
                let last = event_number(track, track.end());
                let position = position_of_number(track, number);
                if number > last {
                    ensure!(self.is_program_alive(), "the last event is {last}");
                    self.run_program(Motion::Position(position));
                } else {
                    self.seek_to(position);
                    self.map.follow_changes();
                }
            }
            DebugCommand::Peak => self.go_to_peak(),
            DebugCommand::Hide(size) => self.debugger.least = size,
            DebugCommand::Variables => {
                self.show(View::Step);
                self.step_view.shows_variables = Some(true);
            }
            DebugCommand::Wait(time) => {
                self.debugger
                    .waiting
                    .start((), &mut self.outbox, move |_| std::thread::sleep(time));
            }
        }
        Ok(())
    }

    /// Carries out the commands that wait, until one takes time. An error drops the rest.
    pub(super) fn run_debugger_queue(&mut self) {
        while !self.debugger.is_busy()
            && self.detail_loader.wanted.is_none()
            && let Some(command) = self.debugger.queue.pop_front()
        {
            if let Err(problem) = self.carry_out(command) {
                self.debugger.queue.clear();
                self.outbox.show_error(sentence(&problem.to_string()));
            }
        }
    }

    /// A program that runs to a breakpoint may never get there, so no command waits for that.
    pub(super) fn debug(&mut self, command: DebugCommand) -> Result<()> {
        let is_open_ended =
            matches!(self.debugger.program, ProgramState::Running(Motion::Breakpoint));
        let takes_no_time = matches!(
            command,
            DebugCommand::Break(_) | DebugCommand::Delete(_) | DebugCommand::Hide(_)
        );
        let is_idle = !self.debugger.is_busy() && self.detail_loader.wanted.is_none();
        if self.debugger.queue.is_empty() && (is_idle || is_open_ended || takes_no_time) {
            return self.carry_out(command);
        }
        self.debugger.queue.push_back(command);
        Ok(())
    }

    /// Runs a line from the prompt. Each command after the first waits for the one before.
    pub(super) fn submit_to_debugger(&mut self, text: &str) -> Result<()> {
        let mut commands = parse_commands(text)?.into_iter();
        self.debugger.typed.push(text.into());
        commands.next().map_or(Ok(()), |first| self.debug(first))?;
        self.debugger.queue.extend(commands);
        Ok(())
    }

    pub(super) fn collect_search(&mut self) {
        self.debugger.waiting.take();
        match self.debugger.searching.take() {
            Some(((track, search), Ok(hit))) if track == self.cursor.track_number() => {
                self.arrive(&search, hit)
            }
            Some((_, Err(problem))) => self.outbox.show_error(problem),
            _ => {}
        }
    }

    pub(super) fn act_in_debugger(&mut self, action: DebugAction) {
        let is_running =
            matches!(self.debugger.program, ProgramState::Free | ProgramState::Running(_));
        let command = match action {
            DebugAction::ContinueOrPause if is_running && self.is_program_alive() => {
                self.debugger.cancel();
                return self.run_program(Motion::Event(Bytes::ZERO));
            }
            DebugAction::ContinueOrPause => {
                DebugCommand::Move(MoveTarget::Breakpoint, Direction::Forward)
            }
            DebugAction::Move(target, direction) => DebugCommand::Move(target, direction),
            _ => return self.choose_in_step_view(action),
        };
        if self.debugger.queue.len() < MOST_QUEUED_KEYS
            && let Err(problem) = self.debug(command)
        {
            self.outbox.show_error(sentence(&problem.to_string()));
        }
    }

    pub(super) fn go_to_peak(&mut self) {
        self.cursor.seek(&self.history, self.track().map(fullest_position));
        if self.view == View::Step && self.track().is_some_and(|it| !it.names.stacks().is_empty()) {
            self.outbox.inform(AT_THE_PEAK);
        }
    }

    /// Puts the cursor before a file's first event, for `debug`.
    pub(super) fn go_to_start(&mut self, track: usize) {
        self.go_to(track, Some(EventId::FIRST));
        self.view = View::Step;
    }
}

/// Turns an error's clause into a sentence.
fn sentence(clause: &str) -> String {
    text::capitalized(clause) + "."
}
