//! A table of the processes on every GPU.

use gpumem_analysis::query::{Trend, simulated_gpu};
use gpumem_core::model::{Bytes, GpuProcess, GpuStatus, Provenance};
use itertools::Itertools;
use ratatui::layout::Rect;

use super::bar;
use super::canvas::{
    Canvas, StyledLine, accent, faint, fit_width, join_caption, part_shown, plain, strong, styled,
    visible_rows, warning, wrap,
};
use super::legend::swatch;
use super::paint::FillKind;
use super::theme::TextStyle;
use crate::app::{App, AppMode, UserAction, View};

/// The width of the marker, the swatch, the GPU's number and the PID, with their gaps.
const LEAD_WIDTH: usize = 15;
const USER_WIDTH: usize = 9;
const SIZE_WIDTH: usize = 11;
const GROWTH_WIDTH: usize = 16;
/// The widest command, which fits an interpreter and a script's name.
const MOST_COMMAND_WIDTH: usize = 28;
/// From this width there is room for host memory and addresses.
const WIDTH_FOR_HOST: usize = 96;

pub fn is_simulated(app: &App) -> bool {
    app.track().is_some_and(|track| track.info.provenance == Provenance::Simulated)
}

/// Returns the GPUs as they were at the cursor, or a message that says why there are none.
pub fn gpus(app: &App) -> Result<Vec<GpuStatus>, String> {
    match (app.moment().filter(|_| is_simulated(app)), app.gpu_inventory()) {
        (Some(moment), _) => Ok(vec![simulated_gpu(moment)]),
        (None, Some(inventory)) if inventory.gpus.is_empty() => Err(format!(
            "There is no GPU to show: {}. `gpumem-tui watch PID` still maps a process.",
            inventory.problem.as_deref().unwrap_or("none is listed")
        )),
        (None, Some(inventory)) => Ok(inventory.gpus.clone()),
        (None, None) if app.mode == AppMode::Replay => {
            Err("This file does not list the GPU's processes.".into())
        }
        (None, None) => Err("Waiting for NVML…".into()),
    }
}

/// Returns every process with its GPU, in row order.
pub fn listed(gpus: &[GpuStatus]) -> Vec<(&GpuStatus, &GpuProcess)> {
    gpus.iter().flat_map(|gpu| gpu.processes.iter().flatten().map(move |it| (gpu, it))).collect()
}

fn notes(gpus: &[GpuStatus], width: usize) -> Vec<StyledLine> {
    let notes = gpus.iter().flat_map(|gpu| &gpu.notes).sorted().dedup();
    notes.flat_map(|note| wrap(TextStyle::Warning, "", note, width)).collect()
}

/// Returns how many rows the table needs below its title.
pub fn rows(app: &App, width: usize) -> usize {
    match gpus(app) {
        Ok(gpus) => 1 + listed(&gpus).len() + notes(&gpus, width).len(),
        Err(reason) => wrap(TextStyle::Faint, "", &reason, width).len(),
    }
}

/// The column widths of the process table.
struct ProcessColumns {
    command: usize,
    bar: usize,
    has_host: bool,
}

impl ProcessColumns {
    fn new(width: usize) -> Self {
        let has_host = width >= WIDTH_FOR_HOST;
        let sizes = SIZE_WIDTH * if has_host { 3 } else { 1 };
        let room = width.saturating_sub(LEAD_WIDTH + USER_WIDTH + sizes + GROWTH_WIDTH);
        let command = room.min(MOST_COMMAND_WIDTH);
        Self { command, bar: room - command, has_host }
    }

    fn heading(&self) -> String {
        let wide = self.command + self.bar;
        let mut words = format!("   GPU     PID {:USER_WIDTH$}{:wide$}", "user", "command");
        words += &format!("{:>SIZE_WIDTH$}{:>GROWTH_WIDTH$}", "device", "growth");
        if self.has_host {
            words += &format!("{:>SIZE_WIDTH$}{:>SIZE_WIDTH$}", "host", "addresses");
        }
        words
    }

    fn line(&self, app: &App, gpu: &GpuStatus, process: &GpuProcess) -> StyledLine {
        let fill_kind = FillKind::Band(app.monitor.gpu_owners.band(process));
        let is_on_show = app.track().is_some_and(|track| track.info.pid == Some(process.pid));
        // The simulated GPU has no PIDs.
        let pid = if process.pid == 0 { String::new() } else { process.pid.to_string() };
        let user = fit_width(process.user.as_deref().unwrap_or_default(), USER_WIDTH - 1);
        let command = fit_width(process.title().unwrap_or("(not visible)"), self.command);
        let mut line = vec![
            swatch(fill_kind),
            faint(format!("{:>4}{pid:>8} {user} ", gpu.index)),
            if is_on_show { strong(command) } else { plain(command) },
        ];
        let usable = gpu.usable().unwrap_or(Bytes::MAX);
        line.extend(bar::simple(process.device.unwrap_or_default(), usable, self.bar, fill_kind));
        let size = |style, size: Option<Bytes>| {
            let style = if size.is_some() { style } else { TextStyle::Faint };
            styled(style, format!("{:>SIZE_WIDTH$}", Bytes::or_unknown(size)))
        };
        line.push(size(TextStyle::Strong, process.device));
        let (style, growth) = match app.monitor.trend(gpu, Some(process)) {
            Trend::Rising { per_minute, .. } => warning(format!("+{per_minute}/min")),
            Trend::NotRising => faint("not rising"),
            Trend::Unknown => faint(if is_simulated(app) { "" } else { "not known yet" }),
        };
        line.push(styled(style, format!("{growth:>GROWTH_WIDTH$}")));
        if self.has_host {
            line.push(size(TextStyle::Plain, process.host_rss));
            line.push(size(TextStyle::Plain, process.address_space));
        }
        line
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let app = canvas.app;
    let basis = if is_simulated(app) { "simulated" } else { "measured by NVML" };
    let gpus = match gpus(app) {
        Ok(gpus) => gpus,
        Err(reason) => return canvas.empty_panel(area, "Processes", &reason),
    };
    let listed = listed(&gpus);
    let width = usize::from(area.width);
    let notes = notes(&gpus, width);
    let room = usize::from(area.height).saturating_sub(2 + notes.len()).max(1);
    let shown = visible_rows(listed.len(), app.row, room);
    let colours = format!("colours by {}", app.monitor.gpu_owners.grouping);
    let caption = join_caption([part_shown(&shown, listed.len()), colours, basis.into()]);
    let inside = canvas.panel(area, "Processes", &caption);
    let columns = ProcessColumns::new(width);
    let heading =
        if listed.is_empty() { "No process is listed.".into() } else { columns.heading() };
    let mut lines = vec![vec![faint(heading)]];
    for index in shown {
        let (gpu, process) = listed[index];
        canvas.target(inside, lines.len(), UserAction::SelectRow(index));
        let marker = if index == app.row && app.view == View::Processes { "▸" } else { " " };
        lines.push([vec![accent(marker)], columns.line(app, gpu, process)].concat());
    }
    lines.extend(notes);
    canvas.lines(inside, &lines);
}
