//! Draws each GPU's memory over time, stacked by process, user or command.

use std::time::Duration;

use gpumem_analysis::query::{AbsentOwner, Trend, fullest_in};
use gpumem_core::model::{Bytes, GpuStatus, MIB, Time, UsageCategory, format_duration};
use itertools::Itertools;
use ratatui::layout::{Constraint, Layout, Rect};

use super::bar::{self, plain_slice};
use super::canvas::{
    Canvas, StyledLine, faint, join_caption, split_left, split_top, strong, visible_rows, warning,
};
use super::mouse::MouseTarget;
use super::paint::{CellRow, FillKind, Shade};
use super::processes;
use super::theme::{LabelStyle, TextStyle};
use super::timeline::chart::{StackedChart, draw_cursor, layers};
use super::timeline::ticks::{self, ByteAxis, GUTTER, round_time_from, time_label};
use crate::app::{App, AppMode};

/// The smallest useful chart. The height includes its title.
const LEAST_WIDTH: u16 = 38;
const LEAST_HEIGHT: usize = 3;
/// From this height a GPU gets a bar, and labels under its chart. Charts are placed side by side to
/// reach it.
const ROOMY_HEIGHT: usize = 9;
/// From this width a GPU's title includes its model name.
const WIDTH_FOR_NAME: u16 = 76;
const COLUMNS_PER_TICK: usize = 14;

/// The time axis of a GPU's chart. Column edges are multiples of a column's duration, so that the
/// chart scrolls without flickering.
struct MonitorAxis {
    end: Time,
    column_nanos: u64,
    columns: usize,
}

impl MonitorAxis {
    fn new(app: &App, columns: usize) -> Self {
        let each = (app.monitor.period(app.mode).as_nanos() as u64 / columns.max(1) as u64).max(1);
        let end = Time(app.monitor.now().0.div_ceil(each).saturating_mul(each));
        Self { end, column_nanos: each, columns }
    }

    fn of(&self, column: usize) -> std::ops::Range<Time> {
        let edge = |column: usize| {
            Time(self.end.0.saturating_sub((self.columns - column) as u64 * self.column_nanos))
        };
        edge(column)..edge(column + 1)
    }

    /// Returns the axis labels, which say how long ago at round times.
    fn labels(&self, is_live: bool) -> CellRow {
        let mut cell_row = CellRow::blank(self.columns);
        let latest = if is_live { "now╵" } else { "end╵" };
        cell_row.overwrite(self.columns.saturating_sub(4), TextStyle::Faint, latest);
        let step = round_time_from(self.column_nanos * COLUMNS_PER_TICK as u64);
        let column_at = |ago: u64| self.columns.checked_sub((ago / self.column_nanos) as usize);
        for (ago, column) in (1..).map_while(|it| Some((it * step, column_at(it * step)?))) {
            cell_row.overwrite(column, TextStyle::Faint, &format!("╵-{}", time_label(ago, step)));
        }
        cell_row
    }
}

fn title(app: &App, gpu: &GpuStatus, width: u16) -> StyledLine {
    let mut title = vec![strong(format!("GPU {}", gpu.index))];
    if width >= WIDTH_FOR_NAME {
        title.push(faint(format!(" {}", gpu.name.trim_start_matches("NVIDIA "))));
    }
    let trend = app.monitor.trend(gpu, None);
    if let Some(time) = gpu.free.and_then(|free| trend.time_to_fill(free)) {
        // It is an estimate, so it has no decimals of a second.
        let time = format_duration(Duration::from_secs(time.as_secs().max(1))).replace(".0 ", " ");
        title.push(warning(format!("  full in {time}")));
    }
    title
}

fn figures(app: &App, gpu: &GpuStatus) -> String {
    let Some((used, usable)) = gpu.used.zip(gpu.usable()) else { return "unknown".into() };
    let growth = match app.monitor.trend(gpu, None) {
        Trend::Rising { per_minute, over } => {
            let over = time_label(over.as_nanos() as u64, 1_000_000_000);
            vec![format!("+{per_minute}/min"), format!("if it goes on as in the last {over}")]
        }
        Trend::NotRising => vec!["not rising".into()],
        Trend::Unknown => Vec::new(),
    };
    let driver = gpu.driver.map(|driver| format!("the driver keeps {driver} more"));
    let nvml = (!processes::is_simulated(app) && !gpu.shares_host_memory())
        .then(|| format!("NVML {} MiB", used.0.div_ceil(MIB.0)));
    let unit = usable.to_string().split_off(usable.to_string().find(' ').unwrap_or(0));
    let taken = format!("{} of {usable}", used.to_string().trim_end_matches(&unit));
    let taken =
        if gpu.shares_host_memory() { format!("{taken} shared with the host") } else { taken };
    // A history's own figures are of the very instant, and may be far from the sample.
    let is_in_history = app.mode != AppMode::Explore && app.bands().is_some();
    let taken = if is_in_history { format!("{taken} when last sampled") } else { taken };
    join_caption([taken].into_iter().chain(growth).chain(nvml).chain(driver))
}

/// Labels the band of a process that has left the GPU, since the table lists only current ones. If
/// the label does not fit, its first word is used.
fn label_departed(rows: &mut [CellRow], absentee: &AbsentOwner) {
    let AbsentOwner { band, label, columns: places } = absentee;
    for words in [label, label.split(' ').next().unwrap_or_default()] {
        for (row, column) in (0..rows.len()).cartesian_product(places.clone()) {
            let fill = rows[row].solid_fill_at(column);
            let is_own = fill.is_some_and(|fill| fill.kind == FillKind::Band(*band));
            if is_own && rows[row].write(column, LabelStyle::Strong, &format!(" {words}")) {
                return;
            }
        }
    }
}

fn history(canvas: &mut Canvas, area: Rect, gpu: &GpuStatus, usable: Bytes, has_labels: bool) {
    let app = canvas.app;
    let rows = usize::from(area.height).saturating_sub(has_labels.into());
    let cells = split_left(area, GUTTER).1;
    let times = MonitorAxis::new(app, cells.width.into());
    let gpu_owners = &app.monitor.gpu_owners;
    let states: Vec<_> = (0..times.columns)
        .map(|column| fullest_in(app.history.inventories(), gpu, &times.of(column)))
        .collect();
    let stacked = |state: &GpuStatus| layers(&gpu_owners.stack(state), Shade::Normal);
    let columns: Vec<_> =
        states.iter().map(|state| state.map(stacked).unwrap_or_default()).collect();
    let scale = ByteAxis::new(usable, rows);
    let mut chart = StackedChart::new(&columns, scale, rows, scale.cell_scale().cells(usable));
    let unwatched = columns.iter().take_while(|layers| layers.is_empty()).count();
    if let Some(middle) = chart.rows.get_mut(rows / 2) {
        let start = (unwatched / 2).saturating_sub(8);
        middle.place(start as f64..unwatched as f64, LabelStyle::Faint, "before watching");
    }
    for absentee in gpu_owners.absent_owners(&states, gpu) {
        label_departed(&mut chart.rows, &absentee);
    }
    let at_cursor =
        |&column: &usize| app.cursor_time().is_some_and(|time| times.of(column).contains(&time));
    draw_cursor(&mut chart.rows, (0..times.columns).find(at_cursor));
    canvas.lines(area, &chart.lines());
    canvas.line(area, rows, &times.labels(app.mode != AppMode::Replay).after(ticks::zero()));
    canvas.targets.push((area, MouseTarget::Monitor));
}

/// Draws a GPU's title and its current usage as a bar of `rows` rows. Returns the area below.
pub fn draw_now(canvas: &mut Canvas, area: Rect, gpu: &GpuStatus, rows: usize) -> Rect {
    let app = canvas.app;
    let inside = canvas.title_bar(area, &title(app, gpu, area.width), &figures(app, gpu));
    let Some(usable) = gpu.usable() else { return inside };
    let mut slices = app.monitor.gpu_owners.slices(gpu);
    slices.extend(gpu.free.map(|free| plain_slice(UsageCategory::Free, "free", free)));
    canvas.lines(inside, &bar::lines(&slices, usable, inside.width.into(), rows));
    split_top(inside, rows).1
}

fn draw_gpu(canvas: &mut Canvas, area: Rect, gpu: &GpuStatus, is_lowest: bool) {
    let height = usize::from(area.height);
    let is_roomy = height.saturating_sub(is_lowest.into()) >= ROOMY_HEIGHT;
    let bar_rows = if is_roomy { (height / ROOMY_HEIGHT).min(3) } else { 0 };
    let below = draw_now(canvas, area, gpu, bar_rows);
    // A gap keeps the bar from reading as the top of the chart.
    let chart = split_top(below, is_roomy.into()).1;
    match gpu.usable() {
        Some(usable) => history(canvas, chart, gpu, usable, is_roomy || is_lowest),
        None => canvas.note(below, "NVML has no figures for it."),
    }
}

/// Draws a chart for each GPU. If not all fit, it draws those around the selected process's GPU.
pub fn draw(canvas: &mut Canvas, area: Rect, gpus: &[GpuStatus]) {
    // The lowest charts have one more row, for the labels.
    let height = usize::from(area.height).saturating_sub(1);
    let most_across = usize::from(area.width / LEAST_WIDTH).clamp(1, gpus.len().max(1));
    let is_roomy = |&across: &usize| height / gpus.len().div_ceil(across) >= ROOMY_HEIGHT;
    // More than two side by side leave little history, so they are for when two do not fit.
    let fits = |&across: &usize| height / gpus.len().div_ceil(across) > LEAST_HEIGHT;
    let usual = most_across.min(2);
    let across =
        (1..=usual).find(is_roomy).or((usual..=most_across).find(fits)).unwrap_or(most_across);
    let lines: Vec<_> = gpus.chunks(across).collect();
    let chosen = processes::listed(gpus).get(canvas.app.row).map(|(gpu, _)| *gpu);
    let chosen_line = lines.iter().position(|line| chosen.is_some_and(|gpu| line.contains(gpu)));
    let shown =
        &lines[visible_rows(lines.len(), chosen_line.unwrap_or(0), (height / LEAST_HEIGHT).max(1))];

    let each = height / shown.len().max(1);
    let mut rest = area;
    for (number, line) in shown.iter().enumerate() {
        let is_lowest = number + 1 == shown.len();
        let (band, below) = split_top(rest, each + usize::from(is_lowest));
        let places = Layout::horizontal(vec![Constraint::Fill(1); across]).spacing(2).split(band);
        for (gpu, &place) in line.iter().zip(places.iter()) {
            draw_gpu(canvas, place, gpu, is_lowest);
        }
        rest = below;
    }
}
