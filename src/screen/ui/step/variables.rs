//! The Variables panel: the names that hold device memory, and then what no name accounts for.

use gpumem_analysis::debug::{UnnamedBlocks, recorded_variables, tensor_type, unnamed_blocks};
use gpumem_core::model::{Bytes, ObjectKind, Variable, VariableList, text};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;

use crate::app::{App, StepFocus};
use crate::ui::canvas::{
    Canvas, StyledLine, faint, fit_ends, fit_site, fit_width, plain, strong, styled, wrap,
};
use crate::ui::legend::{self, swatch};
use crate::ui::paint::FillKind;
use crate::ui::theme::TextStyle;

const SIZE_WIDTH: usize = 10;
const LEAST_WIDTH: u16 = 42;
const MOST_WIDTH: u16 = 72;
/// From this width, each variable has its function beside it.
const WIDTH_FOR_SCOPES: usize = 64;
const SCOPE_WIDTH: usize = 16;

/// Returns the panel's width when it stands beside the source.
pub fn width_in(screen: u16) -> u16 {
    (screen * 3 / 8).clamp(LEAST_WIDTH, MOST_WIDTH)
}

/// One row of the panel: a variable, or the blocks of an owner.
struct VariableRow {
    fill: FillKind,
    name: String,
    contents: String,
    scope: String,
    bytes: Bytes,
    style: TextStyle,
}

impl VariableRow {
    fn of(app: &App, moment: Moment, variable: &Variable, style: TextStyle) -> Self {
        let block = variable.block.and_then(|id| moment.object(id));
        let dtype = variable.dtype.as_deref().unwrap_or_default();
        Self {
            fill: block.map_or(FillKind::Unknown, |it| {
                FillKind::of_object(it.object.kind, it.born, app.bands())
            }),
            name: variable.name.clone(),
            contents: match &variable.shape {
                Some(shape) => tensor_type(dtype, shape),
                None => text::count(variable.tensors, "tensor"),
            },
            scope: match variable.function.as_str() {
                "" => String::new(),
                "<module>" => "global".into(),
                function => format!("in {function}"),
            },
            bytes: variable.bytes,
            style: if variable.is_shared { TextStyle::Faint } else { style },
        }
    }

    fn line(&self, width: usize) -> StyledLine {
        let scope = if width >= WIDTH_FOR_SCOPES { SCOPE_WIDTH } else { 0 };
        let room = width.saturating_sub(SIZE_WIDTH + scope + 3);
        // A long name may take the room that its contents leave.
        let contents = self.contents.chars().count().min(room / 2 + 2).min(room);
        let name = (room / 2).max(self.name.chars().count()).min(room - contents);
        let fitted = if self.name.contains(' ') {
            fit_site(&self.name, name)
        } else {
            fit_ends(&self.name, name)
        };
        vec![
            swatch(self.fill),
            styled(self.style, format!(" {fitted} ")),
            faint(fit_width(&self.contents, room - name) + &fit_width(&self.scope, scope)),
            styled(self.style, format!("{:>SIZE_WIDTH$}", self.bytes)),
        ]
    }
}

/// Returns the variables' rows with the chosen frame's first. If not all fit, the smallest of the
/// other frames go first.
fn variable_lines(
    app: &App,
    moment: Moment,
    focus: &StepFocus,
    list: &VariableList,
    width: usize,
    rows: usize,
) -> Vec<StyledLine> {
    let place = focus.chosen_frame().map(|frame| frame.place);
    let is_own = |it: &&Variable| {
        place.is_some_and(|place| (place.function, place.file) == (&*it.function, &*it.file))
    };
    let (own, others): (Vec<_>, Vec<_>) = list.variables.iter().partition(is_own);
    let styled = own
        .iter()
        .map(|it| (it, TextStyle::Strong))
        .chain(others.iter().map(|it| (it, TextStyle::Plain)));
    let shown: Vec<_> = styled
        .map(|(variable, style)| {
            (variable.is_shared, VariableRow::of(app, moment, variable, style))
        })
        .collect();
    let all = shown.len();
    let fitting = if all > rows { rows.saturating_sub(1).max(1) } else { all };
    let mut weights: Vec<_> = shown
        .iter()
        .enumerate()
        .map(|(index, (is_shared, row))| {
            (index < own.len().min(fitting / 2), !is_shared, row.bytes, std::cmp::Reverse(index))
        })
        .collect();
    weights.sort_unstable_by(|a, b| b.cmp(a));
    let mut kept: Vec<_> = weights.into_iter().take(fitting).map(|weight| weight.3.0).collect();
    kept.sort_unstable();
    let mut lines: Vec<_> = kept.into_iter().map(|index| shown[index].1.line(width)).collect();
    if all > lines.len() && lines.len() < rows {
        lines.push(vec![faint(format!("  and {} more", all - lines.len()))]);
    }
    lines
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment, focus: &StepFocus) {
    let app = canvas.app;
    let Some(analysis) = app.analysis() else { return };
    let (width, height) = (usize::from(area.width), usize::from(area.height).saturating_sub(1));
    let stop = app.debugger.stop().filter(|_| app.is_at_stop());
    let recorded;
    let list = match stop.map(|stop| stop.variables.as_ref()) {
        Some(Some(list)) => list,
        Some(None) => return canvas.empty_panel(area, "Variables", "Asking Python…"),
        None => {
            recorded = recorded_variables(moment);
            &recorded
        }
    };
    let inside = canvas.panel(area, "Variables", "holding device memory");
    let style = if stop.is_some() { TextStyle::Warning } else { TextStyle::Faint };
    let mut note = list.note.as_ref().map_or_else(Vec::new, |note| wrap(style, "", note, width));
    note.truncate(height / 2);
    let unnamed = unnamed_blocks(moment, analysis, app.owners.grouping(), list);
    let rest = height - note.len();
    // What no variable holds gets a third of the rows, or as many as the variables leave.
    let for_unnamed =
        if unnamed.is_empty() { 0 } else { (unnamed.len() + 1).min((rest / 3).max(1)) };
    let mut lines =
        variable_lines(app, moment, focus, list, width, rest.saturating_sub(for_unnamed));
    if !unnamed.is_empty() {
        let total: Bytes = unnamed.iter().map(|it| it.bytes).sum();
        let heading = if lines.is_empty() { "Blocks" } else { "In no variable" };
        let heading = fit_width(
            &format!("{heading}, {}", legend::grouping(app)),
            width.saturating_sub(SIZE_WIDTH),
        );
        lines.push(vec![faint(heading), strong(format!("{total:>SIZE_WIDTH$}"))]);
    }
    let row = |blocks: UnnamedBlocks| VariableRow {
        fill: FillKind::of_object(ObjectKind::Block, blocks.largest, app.bands()),
        name: blocks.owner,
        contents: text::count(blocks.count, "block"),
        scope: String::new(),
        bytes: blocks.bytes,
        style: TextStyle::Plain,
    };
    lines.extend(unnamed.into_iter().take(rest).map(|blocks| row(blocks).line(width)));
    if lines.is_empty() {
        lines.push(vec![plain("No device memory is in use.")]);
    }
    lines.truncate(rest);
    canvas.lines(inside, &lines);
    canvas.cover_bottom(inside, &note);
}
