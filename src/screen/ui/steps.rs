//! The Steps panel, which lists each command with its driver calls, its result, its duration and
//! what it changed.

use gpumem_analysis::query::effects;
use gpumem_core::model::{StepOutcome, format_duration};
use gpumem_core::store::{Moment, Track};
use ratatui::layout::Rect;

use super::canvas::{
    Canvas, StyledLine, accent, faint, fit_width, join_caption, strong, styled, width, wrap,
};
use super::theme::TextStyle;
use crate::app::{App, AppMode, UserAction};

const START_HINT: &str =
    "Press a to allocate, p for a pool, t for a transfer, or L for the lessons.";
/// The rows for the start hint, and for the reason that the simulator is in use.
const START_HINT_ROWS: usize = 4;
/// From this width, every step has its calls beside it.
const WIDTH_FOR_CALLS: usize = 104;
/// The width of the marker and the step's number.
const NUMBER_WIDTH: usize = 5;
const CALLS_WIDTH: usize = 26;
const RESULT_WIDTH: usize = 12;
/// The widest command, which fits an allocation with its pool and its stream.
const MOST_COMMAND_WIDTH: usize = 40;

/// Returns the steps to list, which exclude a run's initial step and a lesson's set-up.
fn listed(app: &App) -> Vec<usize> {
    let steps = app.cursor.steps();
    let count = if app.hides_future() { app.stop().index + 1 } else { steps.len() };
    let is_set_up =
        |number| app.track().is_some_and(|track| app.cursor.is_setup_step(track, number));
    steps.iter().take(count).skip(1).copied().filter(|&number| !is_set_up(number)).collect()
}

pub fn rows(app: &App) -> usize {
    match listed(app).len() + app.sandbox.remaining_script().len() {
        0 if !app.is_guided() => START_HINT_ROWS,
        count => count + 1,
    }
}

/// Returns the number to display for a step. `expect` lines that passed are not listed, so a lesson
/// renumbers the steps to avoid gaps.
pub fn shown_number(app: &App, number: usize) -> usize {
    let steps = app.cursor.steps();
    if app.is_guided() { steps.partition_point(|&stop| stop < number) } else { number }
}

/// Formats a step as one line, whose column widths depend only on `room`. The current step gets
/// more lines for what does not fit.
fn step_lines(
    app: &App,
    track: &Track,
    number: usize,
    style: TextStyle,
    room: usize,
) -> Vec<StyledLine> {
    let Some(step) = track.step(number) else { return Vec::new() };
    let is_current = style == TextStyle::Strong;
    let mut effects = effects(track, number);
    let result = match &step.outcome {
        StepOutcome::Ok if step.calls.is_empty() => (TextStyle::Faint, "ok".into()),
        StepOutcome::Ok => (TextStyle::Faint, format!("ok {:>7}", format_duration(step.duration))),
        StepOutcome::Error(name) => {
            effects.insert(0, name.clone());
            (TextStyle::Bad, "✕ failed".into())
        }
        StepOutcome::Skipped => (TextStyle::Warning, "skipped".into()),
        outcome => (TextStyle::Bad, outcome.word().into()),
    };
    let has_calls = room >= WIDTH_FOR_CALLS;
    let command_width = (room / 3).min(MOST_COMMAND_WIDTH);
    let marker = if is_current { "▸" } else { " " };
    let mut line = vec![
        accent(format!("{marker}{:>3} ", shown_number(app, number))),
        styled(style, fit_width(&step.command, command_width) + "  "),
    ];
    if has_calls {
        line.push(faint(fit_width(&step.calls, CALLS_WIDTH - 2) + "  "));
    }
    line.push(styled(result.0, fit_width(&result.1, RESULT_WIDTH)));
    let effects_style = match (result.0, style) {
        (TextStyle::Bad, _) => TextStyle::Bad,
        (_, TextStyle::Faint) => TextStyle::Faint,
        _ => TextStyle::Accent,
    };
    let effects = effects.join(", ");
    let fits = width(&line) + effects.chars().count() <= room;
    let mut left_over = Vec::new();
    if step.command.chars().count() > command_width {
        left_over.push(step.command.as_str());
    }
    if !has_calls || step.calls.len() > CALLS_WIDTH - 2 {
        left_over.push(&step.calls);
    }
    if fits || !is_current {
        line.push(styled(effects_style, &effects));
    } else {
        left_over.push(&effects);
    }
    let left_over = join_caption(left_over);
    let mut lines = vec![line];
    if is_current && !left_over.is_empty() {
        lines.extend(wrap(TextStyle::Faint, &" ".repeat(NUMBER_WIDTH), &left_over, room));
    }
    lines
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let track = moment.track;
    let to_come = app.sandbox.remaining_script();
    let hint = match to_come.len() {
        0 => String::new(),
        count => format!("] runs the next of {count} lines, End runs all"),
    };
    let title = match track.info.ended.as_ref().filter(|_| app.mode == AppMode::Explore) {
        Some(death) => styled(TextStyle::Bad, format!("Steps: {death}. R resets")),
        None => strong("Steps"),
    };
    let inside = canvas.title_bar(area, &[title], &hint);
    let listed = listed(app);
    let room = usize::from(inside.width);
    let height = usize::from(inside.height);
    if listed.is_empty() && to_come.is_empty() {
        if app.is_guided() {
            return canvas
                .lines(inside, &wrap(TextStyle::Accent, "", "No command has run yet.", room));
        }
        let reason = app.sandbox.fallback_reason.as_deref();
        let reason = reason.unwrap_or("Nothing is allocated until you ask.");
        let mut lines = wrap(TextStyle::Accent, "", START_HINT, room);
        lines.extend(wrap(TextStyle::Faint, "", reason, room));
        return canvas.lines(inside, &lines);
    }
    let current = listed.partition_point(|&number| number < track.steps_before(moment.position()));
    let near = &listed[current.saturating_sub(height)..(current + height).min(listed.len())];
    let current_number = listed[..current].last().copied();
    let mut lines = Vec::new();
    let mut focus = 0;
    for &number in near {
        let style = match Some(number).cmp(&current_number) {
            std::cmp::Ordering::Less => TextStyle::Plain,
            std::cmp::Ordering::Equal => TextStyle::Strong,
            std::cmp::Ordering::Greater => TextStyle::Faint,
        };
        let step = step_lines(app, track, number, style, room);
        lines.extend(step.into_iter().map(|line| (Some(number), line)));
        if style != TextStyle::Faint {
            focus = lines.len();
        }
    }
    let coming = to_come.iter().take(height).map(|line| faint(format!("   · {}", line.text)));
    lines.extend(coming.map(|text| (None, vec![text])));
    // The current step sits in the middle, with what follows it below.
    let below = height.saturating_sub(1) / 2;
    let end = (focus + below).max(height).min(lines.len());
    for (row, (number, line)) in lines[end.saturating_sub(height)..end].iter().enumerate() {
        canvas.line(inside, row, line);
        if let Some(number) = *number {
            canvas.target(inside, row, UserAction::Seek(track.step_events(number).end));
        }
    }
}
