//! Describes one block: its role, when it was allocated, and its stack.

use gpumem_analysis::debug::event_number;
use gpumem_analysis::query::Site;
use gpumem_analysis::query::{CodeKind, classified_frames};
use gpumem_core::model::{LastUse, Symbol, text};

use super::canvas::{self, StyledLine, accent, faint, fit_ends, plain, strong, styled, wrap};
use super::legend::swatch;
use super::paint::FillKind;
use super::theme::TextStyle;
use crate::app::{App, BlockRef};

/// The most frames to show. A damaged file or a runaway recursion can have any number, and CPython
/// stops at this depth.
const MOST_FRAMES: usize = 1000;
/// The width of the label before each fact.
const LABEL_WIDTH: usize = 10;

/// Selects the frames of a block's call stack to show.
#[derive(Clone, Copy, PartialEq)]
pub enum StackDetail {
    Whole,
    /// Omits dispatch, decorators and generated code.
    Relevant,
}

fn fact(word: &str, words: &str, width: usize) -> Vec<StyledLine> {
    let mut lines = wrap(TextStyle::Plain, &format!("{word:<LABEL_WIDTH$}"), words, width);
    for line in &mut lines {
        line[0].0 = TextStyle::Faint;
    }
    lines
}

fn describe_last_use(BlockRef { track, analysis, .. }: BlockRef, last_use: LastUse) -> String {
    if last_use.may_be_hidden {
        return "unknown: a CUDA graph, a pointer table or another process may use it".into();
    }
    if !last_use.was_used {
        return "none: no kernel or copy has named it".into();
    }
    let site = Site::outer_line(&track.names, last_use.origin).map(|site| site.to_string());
    let stage = analysis.stage_at(last_use.before - 1).map(|stage| stage.to_string());
    let event = format!("after event {}", event_number(track, last_use.before));
    site.into_iter().chain(stage).chain([event]).collect::<Vec<_>>().join(", ")
}

/// Returns lines for the block's role and its reason, the phase that allocated it, and its
/// annotations.
pub fn facts(block: BlockRef, width: usize) -> Vec<StyledLine> {
    let BlockRef { track, analysis, alive, .. } = block;
    let mut lines = Vec::new();
    let mut add = |word: &str, words: &str| lines.extend(fact(word, words, width));
    match (analysis.role(track, alive), analysis.role_reason(track, alive)) {
        (Some(role), Some(reason)) => add("role", &format!("{role} (inferred): {reason}")),
        (Some(role), None) => add("role", &role.to_string()),
        (None, _) => {}
    }
    if let Some(stage) = analysis.stage_at(alive.born).filter(|_| !track.is_restated(alive.born)) {
        add("made", &stage.to_string());
    }
    if let Some(note) = track.annotation(alive.object.id) {
        if let Some(shape) = &note.shape {
            add("shape", &format!("{}{shape:?}", track.names.text(note.dtype)));
        }
        let told = [
            ("name", note.name),
            ("module", note.module),
            ("range", note.range),
            ("made by", note.operation),
            ("held by", note.held_because),
        ];
        for (word, symbol) in told.into_iter().filter(|&(_, symbol)| symbol != Symbol::default()) {
            add(word, track.names.text(symbol));
        }
        if let Some(last_use) = note.last_use {
            add("last use", &describe_last_use(block, last_use));
        }
    }
    lines
}

/// Returns the line with the block's size, address, pool and stream.
fn heading(app: &App, block: BlockRef) -> StyledLine {
    let object = block.alive.object;
    let mut remarks = Vec::new();
    if object.requested != object.size {
        let (size, _) = object.size.format_distinct(object.requested);
        remarks.push(format!("{size} after rounding"));
    }
    if object.has_address() {
        remarks.push(format!("at {}", object.address));
    }
    if object.pool != Symbol::default() {
        remarks.push(format!("pool {}", block.track.names.text(object.pool)));
    }
    if object.stream > 0 {
        remarks.push(format!("stream {}", object.stream));
    }
    let fill_kind = if block.track_number == app.cursor.track_number() {
        FillKind::of_object(object.kind, block.alive.born, app.bands())
    } else {
        FillKind::Unknown
    };
    vec![
        swatch(fill_kind),
        faint(format!(" {:<1$} ", object.kind.noun(), LABEL_WIDTH - 3)),
        strong(object.requested.to_string()),
        faint(format!("  {}", remarks.join(", "))),
    ]
}

/// Returns the block's stack, innermost frame first. The user's own frames are bold, and each has
/// its source line if that is available.
pub fn stack(app: &App, block: BlockRef, extent: StackDetail, width: usize) -> Vec<StyledLine> {
    let BlockRef { track, analysis, alive, .. } = block;
    let all = classified_frames(&track.names, alive.object.origin);
    let is_shown =
        |code| extent == StackDetail::Whole || matches!(code, CodeKind::User | CodeKind::Library);
    let mut shown: Vec<_> = all.clone().filter(|&(code, _)| is_shown(code)).collect();
    if shown.is_empty() {
        shown = all.filter(|&(code, _)| code != CodeKind::Plumbing).collect();
    }
    let mut lines = Vec::new();
    if let Some(backward) = analysis.backward_site(track, alive) {
        let caller = analysis.site_with_caller(track, alive).caller;
        let from = caller.map_or_else(String::new, |caller| format!(", from {caller}"));
        lines.push(vec![plain(format!("{backward}{from}"))]);
    }
    for &(code, place) in shown.iter().take(MOST_FRAMES) {
        let style = match code {
            CodeKind::User => TextStyle::Strong,
            CodeKind::Library => TextStyle::Plain,
            CodeKind::Framework | CodeKind::Plumbing => TextStyle::Faint,
        };
        let mut line = vec![styled(style, place.to_string())];
        if extent == StackDetail::Whole {
            let room = width.saturating_sub(canvas::width(&line) + 2);
            line.push(faint(format!("  {}", fit_ends(place.folder(), room))));
        }
        lines.push(line);
        if let Some(source) = app.sources.line(track, place) {
            lines.push(vec![accent(format!("    {source}"))]);
        }
    }
    if shown.len() > MOST_FRAMES {
        let rest = text::count(shown.len() - MOST_FRAMES, "more frame");
        lines.push(vec![faint(format!("and {rest}"))]);
    }
    lines
}

/// Returns the block's full description: heading, facts, allocating call and stack.
pub fn lines(app: &App, block: BlockRef, extent: StackDetail, width: usize) -> Vec<StyledLine> {
    let mut lines = vec![heading(app, block)];
    lines.extend(facts(block, width));
    let BlockRef { track, alive, .. } = block;
    let number = track.steps_before(alive.born);
    if let Some(step) = track.step(number) {
        lines.extend(fact("made", &format!("at step {number}, `{}`", step.command), width));
    }
    let call = track.names.call(alive.object.origin);
    if !call.is_empty() {
        lines.extend(fact("call", call, width));
    }
    let stack = stack(app, block, extent, width.saturating_sub(LABEL_WIDTH));
    for (number, line) in stack.into_iter().enumerate() {
        let lead = if number == 0 { "stack" } else { "" };
        lines.push([vec![faint(format!("{lead:<LABEL_WIDTH$}"))], line].concat());
    }
    lines
}
