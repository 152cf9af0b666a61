//! Runs the commands of `debug -x`, on a file or on a live program.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Result, anyhow};
use gpumem_analysis::debug::{
    Breakpoint, Breakpoints, DebugRequest, Direction, Hit, Motion, Search, SearchOutcome,
    event_number, position_of_number, recorded_variables,
};
use gpumem_analysis::query::{TrackAnalysis, fullest_position};
use gpumem_core::model::{Bytes, EventId, ProgramStop, StopReason};
use gpumem_core::store::recording::{Detail, EventBudget};
use gpumem_core::store::{History, Track};
use gpumem_formats::debug::{DebugCommand, MoveTarget, search_stored};
use gpumem_formats::{LoadProgress, read_again};

use super::print;
use crate::cli::errors::bad_input;
use crate::cli::output::Output;

/// What the commands have to wait for before they can go on.
enum Awaited {
    /// The program stops after a move, or with `false` at its start.
    Stop {
        is_printed: bool,
    },
    Variables,
    Time(Instant),
}

/// The commands that are left, and where the earlier ones have led.
pub struct Batch {
    commands: VecDeque<DebugCommand>,
    breakpoints: Breakpoints,
    least: Bytes,
    track: usize,
    /// After a move that came to the end, this lies beyond it, so that `back` finds the last event.
    position: EventId,
    awaited: Option<Awaited>,
    /// The analysis of the current track, until that changes.
    analysis: Option<TrackAnalysis>,
    budget: EventBudget,
}

/// What became of a command.
enum Progress {
    Done,
    /// The move ended at an event that has to be read from the recording first.
    NeedsDetail(Hit),
    Asks(DebugRequest),
}

impl Batch {
    pub fn new(commands: Vec<DebugCommand>) -> Self {
        Self {
            commands: commands.into(),
            breakpoints: Breakpoints::default(),
            least: Bytes::ZERO,
            track: 0,
            position: EventId::FIRST,
            awaited: Some(Awaited::Stop { is_printed: false }),
            analysis: None,
            budget: EventBudget::USUAL,
        }
    }

    fn arrive(&mut self, track: &Track, hit: Hit, output: &mut Output) -> Result<Progress> {
        if track.evicted_span(hit.position).is_some()
            || track.event(hit.position - 1).is_none() && track.stored_at.is_some()
        {
            return match track.stored_at {
                Some(_) => Ok(Progress::NeedsDetail(hit)),
                None => Err(anyhow!("only totals are kept of that event")),
            };
        }
        self.position = hit.position;
        let analysis = self.analysis.get_or_insert_with(|| TrackAnalysis::of(track));
        let breakpoint = hit.breakpoint.and_then(|number| self.breakpoints.numbered(number));
        print::event(track, analysis, hit.position, breakpoint, output)?;
        Ok(Progress::Done)
    }

    fn leave_history(
        &mut self,
        track: &Track,
        direction: Direction,
        output: &mut Output,
    ) -> Result<Progress> {
        let is_forward = direction == Direction::Forward;
        self.position = if is_forward { track.end() + 1 } else { position_of_number(track, 0) };
        print::boundary(track, direction, output)?;
        Ok(Progress::Done)
    }

    fn search_for(&self, motion: Motion, direction: Direction) -> Search {
        Search { motion, direction, breakpoints: self.breakpoints.clone() }
    }

    fn run_program(&mut self, track: &Track, search: Search) -> Progress {
        self.awaited = Some(Awaited::Stop { is_printed: true });
        Progress::Asks(DebugRequest::Run { search, from: Some((self.track, track.end())) })
    }

    fn move_by(
        &mut self,
        track: &Track,
        target: MoveTarget,
        direction: Direction,
        is_live: bool,
        output: &mut Output,
    ) -> Result<Progress> {
        let motion = target.motion(track, self.position.min(track.end()), self.least)?;
        let search = self.search_for(motion, direction);
        let analysis = &*self.analysis.get_or_insert_with(|| TrackAnalysis::of(track));
        motion.check(track, analysis, is_live)?;
        let ids = search.ids_from(track, self.position);
        let hit = match (search.run(track, Some(analysis), ids.clone()), &track.stored_at) {
            (SearchOutcome::Found(hit), _) => Some(hit),
            (SearchOutcome::Exhausted, _) => None,
            (SearchOutcome::Evicted(_), None) => {
                output.print_stderr("events of which only totals are kept were passed over");
                search.run_past_evicted(track, Some(analysis), ids)
            }
            (SearchOutcome::Evicted(evicted), Some(stored_at)) => {
                let ids = search.starting_at(ids, &evicted);
                search_stored(&search, stored_at, self.budget, ids, &LoadProgress::default())?
            }
        };
        match hit {
            Some(hit) => self.arrive(track, hit, output),
            None if is_live && direction == Direction::Forward => {
                Ok(self.run_program(track, search))
            }
            None => self.leave_history(track, direction, output),
        }
    }

    /// `stop` is given while a live program waits.
    fn carry_out(
        &mut self,
        command: DebugCommand,
        track: &Track,
        stop: Option<&ProgramStop>,
        output: &mut Output,
    ) -> Result<Progress> {
        match command {
            DebugCommand::Break(condition) => {
                if let Some(reason) = condition.why_never(track).filter(|_| stop.is_none()) {
                    output.print_stderr(&format!("`break {condition}` cannot stop: {reason}"));
                }
                self.breakpoints.add(condition);
            }
            DebugCommand::Delete(number) => self.breakpoints.delete(number)?,
            DebugCommand::Move(target, direction) => {
                return self.move_by(track, target, direction, stop.is_some(), output);
            }
            DebugCommand::GoTo(0) => return self.leave_history(track, Direction::Backward, output),
            DebugCommand::GoTo(number) => {
                let last = event_number(track, track.end());
                if number > last && stop.is_some() {
                    let motion = Motion::Position(position_of_number(track, number));
                    return Ok(self.run_program(track, self.search_for(motion, Direction::Forward)));
                }
                anyhow::ensure!(number <= last, "`goto {number}`: the last event is {last}");
                return self.arrive(
                    track,
                    Hit { position: position_of_number(track, number), breakpoint: None },
                    output,
                );
            }
            DebugCommand::Peak => {
                let hit = Hit { position: fullest_position(track), breakpoint: None };
                return match event_number(track, hit.position) {
                    0 => self.leave_history(track, Direction::Backward, output),
                    _ => self.arrive(track, hit, output),
                };
            }
            DebugCommand::Hide(size) => self.least = size,
            DebugCommand::Variables if stop.is_some_and(|it| self.position >= it.position) => {
                self.awaited = Some(Awaited::Variables);
                return Ok(Progress::Asks(DebugRequest::Variables));
            }
            DebugCommand::Variables => {
                let live_set = track.live_set_at(self.position);
                let moment = track.moment(&live_set);
                print::variables(moment, &recorded_variables(moment), output)?;
            }
            DebugCommand::Wait(time) if stop.is_some() => {
                self.awaited = Some(Awaited::Time(Instant::now() + time))
            }
            DebugCommand::Wait(time) => {
                output.flush()?;
                std::thread::sleep(time);
            }
        }
        Ok(Progress::Done)
    }

    pub fn run_on_file(
        &mut self,
        track: &mut Track,
        budget: EventBudget,
        output: &mut Output,
    ) -> Result<()> {
        self.budget = budget;
        self.position = position_of_number(track, 0);
        while let Some(command) = self.commands.pop_front() {
            let progress = self.carry_out(command, track, None, output);
            let progress = progress
                .map_err(|it| if it.is::<std::io::Error>() { it } else { bad_input(it) })?;
            if let (Progress::NeedsDetail(hit), Some(stored_at)) =
                (progress, track.stored_at.clone())
            {
                *track = read_again(
                    &stored_at,
                    budget,
                    Detail::Around(&[hit.position]),
                    &LoadProgress::default(),
                )
                .map_err(bad_input)?;
                self.analysis = None;
                anyhow::ensure!(
                    matches!(self.arrive(track, hit, output)?, Progress::Done),
                    "only totals are kept of that event"
                );
            }
        }
        Ok(())
    }

    /// Goes on while a program waits, until it has to be asked for something. The last request
    /// releases it.
    pub fn run_at_stop(
        &mut self,
        history: &History,
        stop: &ProgramStop,
        output: &mut Output,
    ) -> Result<Option<DebugRequest>> {
        let track = &history.tracks[stop.track];
        match (&self.awaited, &stop.variables) {
            (Some(Awaited::Time(due)), _) if Instant::now() < *due => return Ok(None),
            (Some(Awaited::Variables), None) => return Ok(None),
            (Some(Awaited::Variables), Some(list)) => {
                print::variables(track.latest(), list, output)?
            }
            (&Some(Awaited::Stop { is_printed }), _) => {
                (self.track, self.position, self.analysis) = (stop.track, stop.position, None);
                let breakpoint =
                    if let StopReason::Breakpoint(it) = stop.reason { Some(it) } else { None };
                if is_printed {
                    self.arrive(track, Hit { position: stop.position, breakpoint }, output)?;
                }
            }
            (Some(Awaited::Time(_)) | None, _) => {}
        }
        self.awaited = None;
        while self.awaited.is_none() {
            let Some(command) = self.commands.pop_front() else {
                return Ok(Some(DebugRequest::Release));
            };
            if let Progress::Asks(request) = self.carry_out(command, track, Some(stop), output)? {
                return Ok(Some(request));
            }
        }
        Ok(None)
    }

    /// Runs the remaining commands on the history of a program that has ended.
    pub fn run_after_end(&mut self, history: &History, output: &mut Output) -> Result<()> {
        let Some(track) = history.tracks.get(self.track) else { return Ok(()) };
        (self.position, self.analysis) = (track.end() + 1, None);
        if let Some(Awaited::Stop { is_printed: true }) = self.awaited.take() {
            self.leave_history(track, Direction::Forward, output)?;
        }
        for Breakpoint { condition, .. } in self.breakpoints.iter() {
            let is_nowhere = history.tracks.iter().all(|it| condition.why_never(it).is_some());
            if let Some(reason) = condition.why_never(track).filter(|_| is_nowhere) {
                output.print_stderr(&format!("`break {condition}` never stopped: {reason}"));
            }
        }
        while let Some(command) = self.commands.pop_front() {
            if !matches!(command, DebugCommand::Wait(_)) {
                self.carry_out(command, track, None, output)?;
            }
        }
        Ok(())
    }
}
