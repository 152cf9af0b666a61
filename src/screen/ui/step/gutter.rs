//! The columns before a line of source: its live bytes, its breakpoint and its place in the stack.

use std::collections::BTreeMap;

use gpumem_analysis::debug::{DebugFrame, FrameRole, LineBytes};
use gpumem_analysis::query::OwnerBand;
use gpumem_core::model::Bytes;

use crate::app::{App, StepFocus};
use crate::ui::bar::CellScale;
use crate::ui::canvas::{StyledLine, StyledText, accent, faint, plain, strong, styled, warning};
use crate::ui::paint::{CellRow, FillKind, Rasterizer};
use crate::ui::theme::TextStyle;

const SIZE_WIDTH: usize = 10;

/// Draws the columns before a line's text.
pub struct Gutter<'a> {
    pub app: &'a App,
    pub focus: &'a StepFocus<'a>,
    pub file: &'a str,
    pub bytes: &'a BTreeMap<u32, LineBytes>,
    /// A full bar stands for the peak, so bars keep their scale as the cursor moves.
    pub peak: Bytes,
    pub bar_width: usize,
    pub number_width: usize,
}

impl Gutter<'_> {
    fn bar(&self, bytes: Option<&LineBytes>) -> StyledLine {
        let scale = CellScale::new(self.peak, self.bar_width);
        let mut row = Rasterizer::row(self.bar_width);
        let mut start = Bytes::ZERO;
        for (band, size) in bytes.iter().flat_map(|it| OwnerBand::all().zip(it.bands)) {
            if !size.is_zero() {
                row.add(scale.range(start..start + size), FillKind::Band(band));
                start += size;
            }
        }
        CellRow::new(row.take()).line()
    }

    fn marker(&self, number: u32) -> StyledText {
        let is_here =
            |frame: &&DebugFrame| frame.place.file == self.file && frame.place.line == number;
        let chosen = self.focus.chosen_frame();
        match chosen.iter().chain(&self.focus.frames).find(is_here).map(|frame| frame.role) {
            Some(FrameRole::Running) if self.focus.borrowed_from.is_none() => warning("▶"),
            Some(FrameRole::Forward) => accent("◆"),
            Some(_) => faint("▸"),
            None => plain(" "),
        }
    }

    pub fn of(&self, number: u32) -> StyledLine {
        let bytes = self.bytes.get(&number);
        let size = bytes.map_or_else(String::new, |it| it.total().to_string());
        let has_breakpoint = self.app.debugger.breakpoints.at_line(self.file, number).is_some();
        let mut line = vec![strong(format!("{size:>SIZE_WIDTH$} "))];
        line.extend(self.bar(bytes));
        line.push(styled(TextStyle::Bad, if has_breakpoint { "●" } else { " " }));
        line.push(self.marker(number));
        line.push(faint(format!("{number:>0$} ", self.number_width)));
        line
    }
}
