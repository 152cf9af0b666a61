//! The Step view's first line, which says where the cursor is and what the program is doing.

use gpumem_analysis::debug::{Motion, event_number, requested_at};
use gpumem_core::model::{Bytes, ProcessExit, ProgramStop, StopReason};
use gpumem_core::store::Moment;

use crate::app::{App, ProgramState};
use crate::ui::canvas::{
    CAPTION_SEPARATOR, StyledLine, faint, plain, strong, styled, warning, wrap,
};
use crate::ui::legend;
use crate::ui::theme::TextStyle;

/// Ten minutes is the default timeout of PyTorch's NCCL process groups.
const NCCL_WARNING: &str =
    "NCCL aborts the job if a collective waits too long, by default 10 minutes.";

fn running(motion: Motion, has_breakpoints: bool) -> String {
    let goal = match motion {
        Motion::Breakpoint if !has_breakpoints => return "Running".into(),
        Motion::Breakpoint => "a breakpoint".into(),
        Motion::Event(_) | Motion::Birth(_) => "its next allocation or free".into(),
        Motion::Line => "the next line".into(),
        Motion::Phase => "the next phase".into(),
        Motion::Iteration => "the next iteration".into(),
        Motion::Large(size) => format!("an allocation of {} or more", size.brief()),
        Motion::Position(_) => "that event".into(),
        Motion::Free(_) => "this block's free".into(),
    };
    format!("Running to {goal}…")
}

/// Says what a live program is doing.
fn program(app: &App, moment: Moment) -> Option<String> {
    Some(match (app.program.as_ref()?.status, &app.debugger.program) {
        (Some(_), _) if app.terminal().is_none() => "The trace has ended".into(),
        (Some(ProcessExit::Code(code)), _) => format!("Exited with {code}"),
        (Some(ProcessExit::Signal { number, .. }), _) => format!("Killed by signal {number}"),
        (None, ProgramState::Free) => "Running".into(),
        (None, ProgramState::Entering) => "Running to its first allocation…".into(),
        (None, ProgramState::Running(motion)) => {
            running(*motion, !app.debugger.breakpoints.is_empty())
        }
        (None, ProgramState::Stopped { stop, .. }) if !app.is_at_stop() => match stop.track
            == app.cursor.track_number()
        {
            true => format!("Looking back from {}", event_number(moment.track, moment.track.end())),
            false => format!("Stopped in process {}", stop.track + 1),
        },
        (None, ProgramState::Stopped { stop, .. }) => match stop.reason {
            StopReason::Entry(_) => "Stopped before its first allocation".into(),
            StopReason::Moved | StopReason::Breakpoint(_) => "Stopped".into(),
        },
    })
}

fn ranks(app: &App, stop: &ProgramStop, width: usize) -> Vec<StyledLine> {
    let is_distributed = app.history.tracks.iter().any(|track| track.info.rank.is_some());
    let ProgramStop { waiting, processes, .. } = *stop;
    let stopped = match processes {
        ..2 if !is_distributed => return Vec::new(),
        ..2 => "Other hosts' ranks run on.".into(),
        _ => format!("{waiting} of {processes} processes here wait."),
    };
    wrap(TextStyle::Warning, "", &format!("{stopped} {NCCL_WARNING}"), width)
}

pub fn lines(app: &App, moment: Moment, width: usize) -> Vec<StyledLine> {
    let track = moment.track;
    let here = app.debugger.hit.filter(|(place, _)| {
        (place.track, place.position) == (app.cursor.track_number(), app.position())
    });
    let hit = here.and_then(|(_, number)| app.debugger.breakpoints.numbered(number));
    let used = moment.totals().used;
    let is_peak = used != Bytes::ZERO && used == track.highest().used;
    let peak = if app.program.as_ref().is_some_and(|it| it.is_running()) {
        ", the peak so far"
    } else {
        ", the peak"
    };
    // Breakpoints, the gutter and the variables all count bytes as requested.
    let requested = requested_at(track, moment.position()).to_string();
    let requested = if requested == used.to_string() {
        String::new()
    } else {
        format!(" ({requested} requested)")
    };
    let cause = app.fresh_failure().map(|failure| {
        styled(TextStyle::Bad, format!("OOM: {}; 6 says why", failure.verdict.cause.word()))
    });
    let unused = Some(app.unused_at(moment.position())).filter(|size| !size.is_zero());
    let parts =
        [
            program(app, moment).map(strong),
            hit.filter(|_| cause.is_none()).map(|it| warning(it.to_string())),
            cause,
            track.info.covers.blocks.then(|| {
                strong(format!("{used} used{requested}{}", if is_peak { peak } else { "" }))
            }),
            unused.map(|size| warning(format!("{size} held but not used"))),
            Some(legend::stage(app)).filter(|it| !it.is_empty()).map(plain),
        ];
    let line =
        itertools::intersperse(parts.into_iter().flatten(), faint(CAPTION_SEPARATOR)).collect();
    let ranks = app.debugger.recent_stop().map(|stop| ranks(app, stop, width));
    std::iter::once(line).chain(ranks.unwrap_or_default()).collect()
}
