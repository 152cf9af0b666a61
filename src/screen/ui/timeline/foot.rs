//! The rows under the timeline's charts: the training phases and the axis labels.

use gpumem_analysis::query::series::Height;
use gpumem_core::model::{Outcome, Phase, Stage, Step, Verb};
use gpumem_core::store::Track;

use super::axis::{Axis, Unit};
use super::ticks::{round_count_from, round_time_from, time_label};
use crate::app::App;
use crate::ui::canvas::fit;
use crate::ui::paint::{Patch, Ribbon, Shade, Stuff};
use crate::ui::steps::shown_number;
use crate::ui::theme::{Ink, Tone};

/// Room for a tick's label, with a gap after it.
const COLUMNS_PER_TICK: usize = 9;
const MILLION: u64 = 1_000_000;
/// A step needs this many columns to have its own label.
const LEAST_STEP: usize = 5;
/// An iteration needs this many columns to show its phases: three for each.
const LEAST_ITERATION: usize = 9;

fn stage_wordings(stage: Stage) -> Vec<String> {
    let number = stage.iteration.map(|number| format!("{number}")).unwrap_or_default();
    match stage.phase {
        Phase::Setup => vec!["set-up".into()],
        Phase::Forward if stage.iteration.is_some() => {
            vec![
                format!("iteration {number}: forward"),
                format!("{number}: forward"),
                format!("{number}: fwd"),
                number,
            ]
        }
        Phase::Forward => vec!["forward".into(), "fwd".into()],
        Phase::Backward => vec!["backward".into(), "bwd".into()],
        Phase::Optimizer => vec!["optimizer".into(), "opt".into()],
        Phase::Between => Vec::new(),
    }
}

/// Groups consecutive equal items, and returns each item with its range of columns.
fn runs<T: PartialEq + Copy>(items: &[T]) -> Vec<(T, std::ops::Range<f64>)> {
    let mut start = 0;
    let mut runs = Vec::new();
    for alike in items.chunk_by(|a, b| a == b) {
        runs.push((alike[0], start as f64..(start + alike.len()) as f64));
        start += alike.len();
    }
    runs
}

/// Returns a row of iteration numbers, for when phases are too short to see.
fn iterations(stages: &[Option<Stage>], count: u32) -> Ribbon {
    let per_label =
        round_count_from((count as usize * COLUMNS_PER_TICK).div_ceil(stages.len()) as u64);
    let groups: Vec<_> =
        stages.iter().map(|stage| Some(u64::from((*stage)?.iteration?) / per_label)).collect();
    let patch = |group: &Option<u64>| match group {
        Some(group) if group % 2 == 1 => Patch::whole(Stuff::Phase(Phase::Forward)),
        _ => Patch::whole(Stuff::Phase(Phase::Between).shaded(Shade::Lit)),
    };
    let mut ribbon = Ribbon::new(groups.iter().map(patch));
    for (_, cells) in runs(&groups) {
        let first = stages[cells.start as usize].and_then(|stage| stage.iteration);
        if let Some(number) = first {
            ribbon.label(
                cells,
                Tone::Plain,
                &[format!("iteration {number}"), format!("it. {number}")],
            );
        }
    }
    ribbon
}

/// Returns a row with each column's training phase, or `None` if the track has no phases.
pub fn phases(app: &App, heights: &[Height]) -> Option<Ribbon> {
    let study = app.study().filter(|study| study.stages().next().is_some())?;
    let track = app.track()?;
    let stage = |height: &Height| {
        study.stage_at(height.peak.previous().filter(|_| track.has_detail(height.peak))?)
    };
    // A column that spans many iterations would show any phase.
    if track.evicted() > 0 && heights.iter().filter_map(stage).count() * 2 < heights.len() {
        return None;
    }
    let stages: Vec<_> = heights.iter().map(stage).collect();
    let numbers = || stages.iter().filter_map(|stage| (*stage)?.iteration);
    let count = numbers().max().zip(numbers().min()).map_or(0, |(last, first)| last - first + 1);
    if count as usize * LEAST_ITERATION > stages.len() {
        return Some(iterations(&stages, count));
    }
    let stuff = |stage: &Option<Stage>| stage.map_or(Stuff::Nothing, |it| Stuff::Phase(it.phase));
    let mut ribbon = Ribbon::new(stages.iter().map(stuff).map(Patch::whole));
    for (stage, cells) in runs(&stages) {
        // The last cell stays empty, so that two words never touch.
        let cells = cells.start..cells.end - 1.0;
        ribbon.label(cells, Tone::Plain, &stage.map(stage_wordings).unwrap_or_default());
    }
    Some(ribbon)
}

/// Returns a step's short label: "+a" if it allocates `a`, "-a" if it frees it, and otherwise its
/// verb.
fn step_in_brief(step: &Step) -> String {
    let name = step.command.split(' ').nth(1).unwrap_or_default();
    match step.verb {
        Verb::Alloc | Verb::Host | Verb::Managed | Verb::Other | Verb::Reserve => {
            format!("+{name}")
        }
        Verb::Free | Verb::Destroy => format!("-{name}"),
        Verb::Restart => Verb::Start.to_string(),
        verb => verb.to_string(),
    }
}

/// Returns a row with each step's label under its columns, or `None` if steps are too narrow.
fn steps(app: &App, track: &Track, axis: &Axis) -> Option<Ribbon> {
    let numbers: Vec<_> = axis.columns.iter().map(|column| column.step).collect();
    let mut ribbon = Ribbon::blank(numbers.len());
    for (number, cells) in runs(&numbers) {
        let columns = cells.start as usize..cells.end as usize;
        let step = track.step(number?).filter(|_| columns.len() >= LEAST_STEP)?;
        let is_set_up = app.cursor.is_set_up(track, number?);
        let words = if is_set_up { "set-up".into() } else { step_in_brief(step) };
        let ink = match axis.cursor {
            _ if step.outcome != Outcome::Ok => Ink::Bad,
            Some(cursor) if columns.contains(&cursor) => Ink::Strong,
            _ => Ink::Faint,
        };
        ribbon.overwrite(columns.start, ink, &fit(&words, columns.len() - 1));
    }
    Some(ribbon)
}

pub fn labels(app: &App, track: &Track, axis: &Axis) -> Ribbon {
    if let Some(steps) = steps(app, track, axis) {
        return steps;
    }
    let width = axis.columns.len();
    let length = axis.in_view.end - axis.in_view.start;
    let least = length.div_ceil((width / COLUMNS_PER_TICK).max(1) as u64);
    let step =
        if axis.unit == Unit::Clock { round_time_from(least) } else { round_count_from(least) };
    let mut ribbon = Ribbon::blank(width);
    // Zero is skipped, because the vertical axis already has one there.
    let ticks =
        (axis.in_view.start.div_ceil(step).max(1)..).map_while(|number| number.checked_mul(step));
    for (tick, column) in ticks.map_while(|tick| Some((tick, axis.column_at(tick)?))) {
        let words = match axis.unit {
            Unit::Clock => time_label(tick, step),
            Unit::Event if step.is_multiple_of(MILLION) => format!("{}M", tick / MILLION),
            Unit::Event => tick.to_string(),
            Unit::Step => {
                let number = app.cursor.steps().get(tick as usize);
                number.map(|&number| shown_number(app, number).to_string()).unwrap_or_default()
            }
        };
        ribbon.overwrite(column, Ink::Faint, &format!("╵{words}"));
    }
    ribbon
}
