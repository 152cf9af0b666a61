//! Runs side by side, each as a strip of its address space. Runs with the same label form a column.

use gpumem_analysis::query::expanse::small_space;
use gpumem_core::model::{Address, Bytes, Kind, Share};
use gpumem_core::store::Track;
use ratatui::layout::{Constraint, Layout, Rect};

use super::bar::{self, Measure};
use super::canvas::{Canvas, Line, fit, piece, window};
use super::paint::{Blend, Ribbon, Shade, Stuff};
use super::theme::Ink;
use crate::app::{Action, App};

/// The most columns. With more, the strips would be too short to compare on an 80-column screen.
const MOST_COLUMNS: usize = 3;
/// A column wider than this names a failure's cause.
const WIDTH_FOR_CAUSE: u16 = 60;
/// The room for " ✕ " and a cause, or for " ✕ fail".
const CAUSE_WIDTH: usize = 20;
const OUTCOME_WIDTH: usize = 7;
/// The width of the marker, the run's number and a gap.
const NUMBER_WIDTH: usize = 4;
/// The width of a peak and a rank's name.
const PEAK_WIDTH: usize = 52;
pub const LIBRARIES: Stuff = Stuff::Kernel;

fn peak(track: &Track) -> Bytes {
    track.highest().committed
}

/// Returns a track's peak as text and a bar, whose full width stands for `highest`.
fn peak_line(track: &Track, highest: Bytes, width: usize) -> Line {
    let info = &track.info;
    let name = if info.label.is_empty() { info.device_name.clone() } else { info.title() };
    let words = fit(&format!("{:>10} at most  {name}", peak(track)), width.min(PEAK_WIDTH));
    let bar = bar::simple(
        peak(track),
        highest,
        width.saturating_sub(PEAK_WIDTH),
        Stuff::from(Share::Used),
    );
    [vec![piece(Ink::Plain, words)], bar].concat()
}

/// Returns a strip of a track's address space. The small ranges that fragment it are what matters,
/// so they are bright.
fn strip(track: &Track, space: Bytes, width: usize, shade: Shade) -> Line {
    let measure = Measure::new(space, width);
    let mut blend = Blend::row(width);
    blend.add(0.0..width as f64, Stuff::Free);
    let objects = track.latest().objects().map(|alive| alive.object);
    for root in objects.filter(|object| object.parent.is_none() && object.has_address()) {
        let cells =
            measure.range(root.address - Address::NULL..root.extent().end() - Address::NULL);
        let fill =
            if root.kind == Kind::Range { LIBRARIES.into() } else { Stuff::Reserved.shaded(shade) };
        blend.remove(cells.clone(), Stuff::Free);
        blend.add(cells, fill);
    }
    Ribbon::new(blend.take()).line()
}

/// Whether some run's address space is small enough to be a strip.
pub fn has_strips(app: &App) -> bool {
    app.history.tracks.iter().any(|track| small_space(track).is_some())
}

fn column(canvas: &mut Canvas, area: Rect, runs: &[usize], title: &str) {
    let app = canvas.app;
    let tracks = &app.history.tracks;
    let failed = runs.iter().filter(|&&run| tracks[run].first_failure().is_some()).count();
    let hidden = runs.len().saturating_sub(usize::from(area.height).saturating_sub(1));
    let more = if hidden > 0 { format!(" · {hidden} not shown") } else { String::new() };
    let inside = canvas.panel(area, title, &format!("{failed} of {} failed{more}", runs.len()));
    let chosen = runs
        .iter()
        .position(|&run| run == app.cursor.run())
        .filter(|_| app.presentation().marks_selection);
    let highest = runs.iter().map(|&run| peak(&tracks[run])).max().unwrap_or_default();
    let names_cause = inside.width > WIDTH_FOR_CAUSE;
    let outcome_width = if names_cause { CAUSE_WIDTH } else { OUTCOME_WIDTH };
    for (row, index) in window(runs.len(), chosen.unwrap_or(0), inside.height.into()).enumerate() {
        let track = &tracks[runs[index]];
        let outcome = match app.diagnosis.first_cause(runs[index]) {
            Some(cause) if names_cause => piece(Ink::Bad, format!(" ✕ {}", cause.word())),
            Some(_) => piece(Ink::Bad, " ✕ fail"),
            None => piece(Ink::Good, " ✓ ok"),
        };
        let number = piece(
            Ink::Accent,
            format!(
                "{}{:>2} ",
                if chosen == Some(index) { "▸" } else { " " },
                if app.presentation().uses_history_numbers { runs[index] } else { index } + 1
            ),
        );
        let width = usize::from(inside.width).saturating_sub(outcome_width + NUMBER_WIDTH);
        let picture = match small_space(track) {
            Some(space) => {
                strip(track, space, width, if row % 2 == 1 { Shade::Lit } else { Shade::Usual })
            }
            None => peak_line(track, highest, width),
        };
        canvas.line(inside, row, &[vec![number], picture, vec![outcome]].concat());
        canvas.target(inside, row, Action::SelectRow(runs[index]));
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let app = canvas.app;
    let tracks = &app.history.tracks;
    let all: Vec<usize> =
        (0..if app.presentation().hides_future { app.cursor.run() + 1 } else { tracks.len() })
            .collect();
    let groups = all.chunk_by(|&a, &b| tracks[a].info.label == tracks[b].info.label);
    let is_series = |group: &&[usize]| group.len() > 1 && !tracks[group[0]].info.label.is_empty();
    let mut series: Vec<_> = groups.rev().take_while(is_series).take(MOST_COLUMNS).collect();
    series.reverse();
    if series.is_empty() && !app.presentation().lists_every_run {
        return canvas.empty_panel(
            area,
            "Runs",
            "Each launch will show here as a strip of its address space.",
        );
    }
    if app.presentation().lists_every_run
        && series.first().is_none_or(|first| first[0] > app.cursor.run())
        || series.is_empty()
    {
        return column(canvas, area, &all, "Runs");
    }
    let areas = Layout::horizontal(vec![Constraint::Fill(1); series.len()]).spacing(2).split(area);
    for (runs, &area) in series.iter().zip(areas.iter()) {
        column(canvas, area, runs, &tracks[runs[0]].info.label);
    }
}
