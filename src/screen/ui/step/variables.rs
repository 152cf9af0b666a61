//! The Variables panel: the names that hold device memory, and then what no name accounts for.

use std::borrow::Cow;
use std::cmp::Reverse;

use gpumem_analysis::debug::{UnnamedBlocks, recorded_variables, tensor_type, unnamed_blocks};
use gpumem_core::model::{Bytes, ObjectKind, Variable, VariableList, text};
use gpumem_core::store::Moment;
use itertools::Itertools;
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
        let unused = block.and_then(|it| app.unused_span(it.born));
        Self {
            fill: block.map_or(FillKind::Unknown, |it| match unused.is_some() {
                true => FillKind::Unused,
                false => FillKind::of_object(it.object.kind, it.born, app.bands()),
            }),
            name: variable.name.clone(),
            contents: match &variable.shape {
                _ if unused.is_some_and(|it| it.is_final) => "held but not used".into(),
                // The run has stopped, and the program may have needed the block later.
                _ if unused.is_some() => "not used lately".into(),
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

    /// `contents` is the width of the column of types, which all rows share.
    fn line(&self, width: usize, contents: usize) -> StyledLine {
        let scope = if width >= WIDTH_FOR_SCOPES { SCOPE_WIDTH } else { 0 };
        let room = width.saturating_sub(SIZE_WIDTH + scope + 3);
        // A long name takes what its own type leaves of that column.
        let beside_name = room.saturating_sub(self.name.chars().count());
        let contents =
            (contents + 1).min(room * 3 / 5).min(beside_name.max(self.contents.len() + 1));
        let fit = if self.name.contains(' ') { fit_site } else { fit_ends };
        vec![
            swatch(self.fill),
            styled(self.style, format!(" {} ", fit(&self.name, room - contents))),
            faint(fit_width(&self.contents, contents) + &fit_width(&self.scope, scope)),
            styled(self.style, format!("{:>SIZE_WIDTH$}", self.bytes)),
        ]
    }

    fn of_blocks(app: &App, blocks: UnnamedBlocks) -> Self {
        Self {
            fill: FillKind::of_object(ObjectKind::Block, blocks.largest, app.bands()),
            name: blocks.owner,
            contents: text::count(blocks.count, "block"),
            scope: String::new(),
            bytes: blocks.bytes,
            style: TextStyle::Plain,
        }
    }
}

/// Returns as many variables as fit, with the chosen frame's first. Those get up to half the rows,
/// and the rest go to the largest.
fn variable_rows(
    app: &App,
    moment: Moment,
    focus: &StepFocus,
    list: &VariableList,
    rows: usize,
) -> Vec<VariableRow> {
    let place = focus.chosen_frame().map(|frame| frame.place);
    let is_own = |it: &Variable| {
        place.is_some_and(|place| (place.function, place.file) == (&*it.function, &*it.file))
    };
    let ordered = list.variables.iter().sorted_by_key(|it| !is_own(it)).enumerate();
    let weight = |&(index, it): &(usize, &Variable)| {
        Reverse((is_own(it) && index < rows / 2, !it.is_shared, it.bytes))
    };
    let kept = ordered.sorted_by_key(weight).take(rows).sorted_by_key(|&(index, _)| index);
    let style = |it| if is_own(it) { TextStyle::Strong } else { TextStyle::Plain };
    kept.map(|(_, it)| VariableRow::of(app, moment, it, style(it))).collect()
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment, focus: &StepFocus) {
    let app = canvas.app;
    let Some(analysis) = app.analysis() else { return };
    let (width, height) = (usize::from(area.width), usize::from(area.height).saturating_sub(1));
    let stop = app.debugger.recent_stop().filter(|_| app.is_at_stop());
    let is_stale = stop.is_some() && app.debugger.stop().is_none_or(|it| it.variables.is_none());
    let list = match stop.map(|stop| stop.variables.as_ref()) {
        Some(Some(list)) => Cow::Borrowed(list),
        Some(None) => return canvas.empty_panel(area, "Variables", "Asking Python…"),
        None => Cow::Owned(recorded_variables(moment)),
    };
    let style = if stop.is_some() { TextStyle::Warning } else { TextStyle::Faint };
    let mut note = list.note.as_ref().map_or_else(Vec::new, |note| wrap(style, "", note, width));
    note.truncate(height / 2);
    let unnamed = unnamed_blocks(moment, analysis, app.owners.grouping(), &list);
    let rest = height - note.len();
    // What no variable holds gets a third of the rows, or as many as the variables leave.
    let for_unnamed =
        if unnamed.is_empty() { 0 } else { (unnamed.len() + 1).min((rest / 3).max(1)) };
    let mut variables = variable_rows(app, moment, focus, &list, rest.saturating_sub(for_unnamed));
    if width < WIDTH_FOR_SCOPES {
        let repeated: Vec<_> = variables.iter().map(|row| row.name.clone()).duplicates().collect();
        for row in variables.iter_mut().filter(|row| repeated.contains(&row.name)) {
            row.name = format!("{} {}", row.name, row.scope);
        }
    }
    let hidden = list.variables.len() - variables.len();
    let caption = match hidden {
        _ if is_stale => "as at the last stop".into(),
        0 => "holding device memory".into(),
        _ => format!("{hidden} more not shown"),
    };
    let inside = canvas.panel(area, "Variables", &caption);

    let total: Bytes = unnamed.iter().map(|it| it.bytes).sum();
    let others: Vec<_> =
        unnamed.into_iter().take(rest).map(|it| VariableRow::of_blocks(app, it)).collect();
    let contents = variables.iter().chain(&others).map(|row| row.contents.len()).max().unwrap_or(0);
    let mut lines: Vec<_> = variables.iter().map(|row| row.line(width, contents)).collect();
    if !others.is_empty() {
        let heading = if lines.is_empty() { "Blocks" } else { "Other blocks" };
        let heading = fit_width(
            &format!("{heading}, {}", legend::grouping(app)),
            width.saturating_sub(SIZE_WIDTH),
        );
        lines.push(vec![faint(heading), strong(format!("{total:>SIZE_WIDTH$}"))]);
    }
    lines.extend(others.iter().map(|row| row.line(width, contents)));
    if lines.is_empty() {
        lines.push(vec![plain("No device memory is in use.")]);
    }
    lines.truncate(rest);
    canvas.lines(inside, &lines);
    canvas.cover_bottom(inside, &note);
}
