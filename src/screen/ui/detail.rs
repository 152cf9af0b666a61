//! Describes the selected row of the address map.

use gpumem_analysis::query::SegmentContents;
use gpumem_core::model::{
    Address, BEFORE_ATTACHING, Bytes, ObjectKind, ObjectState, PoolKind, Symbol, UsageCategory,
    format_duration, text,
};
use gpumem_core::store::{LiveObject, Moment};
use ratatui::layout::Rect;

use super::block::{self, StackDetail};
use super::canvas::{Canvas, StyledLine, accent, faint, strong, wrap};
use super::theme::TextStyle;
use crate::app::{App, MapRow, MapRowKind};

fn figure(word: &str, size: Bytes, remark: &str) -> StyledLine {
    vec![faint(format!("{word:<10}")), strong(format!("{size:>10}")), faint(format!("  {remark}"))]
}

fn explanation(alive: LiveObject, pool: Option<PoolKind>) -> &'static str {
    match (alive.object.kind, alive.object.state, pool) {
        (_, ObjectState::Pending, _) => {
            "Freed, but a stream has not got there yet. Only that stream can reuse it."
        }
        (_, ObjectState::Destroyed, _) => {
            "Its range is released once its blocks are freed and the host synchronises."
        }
        (_, ObjectState::Permanent, _) => {
            "This address range is never released. Which chunks are backed is inferred."
        }
        (ObjectKind::ReservedRange, _, Some(PoolKind::Cuda)) => {
            "Destroying it releases its address range. Which chunks are backed is inferred."
        }
        (ObjectKind::ReservedRange, ..) => {
            "Virtual addresses cost no memory until something is mapped there."
        }
        (ObjectKind::Segment, _, Some(PoolKind::Torch)) => {
            "It can go back to the driver only when no block in it is in use."
        }
        (ObjectKind::Segment, _, Some(_)) => "XLA keeps it until the process ends.",
        (ObjectKind::Segment, ..) => {
            "Small blocks share this page. It returns when the last is freed."
        }
        (ObjectKind::Host, ..) => "A page takes memory only once it is written.",
        (ObjectKind::Pinned, ..) => "Resident at once, and the GPU can copy it directly.",
        (ObjectKind::Graph, ..) => {
            "A graph commits memory at launch. Only `trim graphs` releases it."
        }
        (ObjectKind::Managed, ..) => {
            "It moves to whichever side touches it; where it is now is not known."
        }
        _ => "",
    }
}

/// Says when and how an object was allocated, as in "made at step 5 by cuMemAlloc".
fn allocation_note(moment: Moment, alive: LiveObject) -> String {
    let object = alive.object;
    let track = moment.track;
    let when = match track.step_count() {
        0 if track.is_restated(alive.born) && track.evicted() == 0 && track.gaps == 0 => {
            "before the trace began".into()
        }
        0 if track.is_restated(alive.born) => "in a part that was not kept in detail".into(),
        0 if !track.info.has_real_times() => String::new(),
        0 => format!("{} ago", format_duration(moment.age(alive))),
        _ => format!("at step {}", track.steps_before(alive.born)),
    };
    let call = track.names.call(object.origin);
    let is_known = !call.is_empty() && !call.ends_with(BEFORE_ATTACHING);
    let call = if is_known { format!(" by {call}") } else { String::new() };
    if when.is_empty() && call.is_empty() { when } else { format!("made {when}{call}") }
}

fn describe(app: &App, moment: Moment, alive: LiveObject, width: usize) -> Vec<StyledLine> {
    let object = alive.object;
    let opening = format!("{} {}", object.kind.noun(), allocation_note(moment, alive));
    let mut lines = wrap(TextStyle::Plain, "", &opening, width);
    if object.has_address() {
        lines.push(vec![faint(format!("{:<10}{}", "at", object.address))]);
    }
    let pool =
        moment.pools().find(|pool| pool.name == object.pool && object.pool != Symbol::default());
    match object.kind {
        ObjectKind::Segment if moment.track.info.covers.lacks_segments() => {
            lines.push(figure("committed", object.size, "how it is divided is not recorded"));
        }
        ObjectKind::ReservedRange | ObjectKind::Segment => {
            let gpus = moment.device_total().map(|gpu| object.size.fraction_of(gpu));
            let remark = gpus.filter(|&gpus| gpus > 1.0).map(|gpus| format!("{gpus:.1} × the GPU"));
            lines.push(figure("reserved", object.size, &remark.unwrap_or_default()));
            let contents = SegmentContents::of(object, app.map.layout.children(object.id));
            lines.push(figure("committed", contents.committed, ""));
            lines.push(figure("used", contents.used, &text::count(contents.blocks, "block")));
        }
        ObjectKind::Stream => {}
        _ => {
            if object.size == object.requested {
                lines.push(figure("size", object.size, ""));
            } else {
                lines.push(figure("size", object.size, "after rounding"));
                lines.push(figure("asked for", object.requested, ""));
            }
            if object.parent.is_none() && object.kind != ObjectKind::Range {
                lines.push(figure("committed", object.committed, ""));
            }
        }
    }
    if object.stream > 0 {
        lines.push(vec![faint(format!("{:<10}{:>10}", "stream", object.stream))]);
    }
    let mut frames = Vec::new();
    if let Some(block) = app.block(app.cursor.track_number(), alive.born) {
        if object.kind.is_allocation() {
            lines.extend(block::facts(block, width));
        }
        frames = block::stack(app, block, StackDetail::Relevant, width);
    }
    if frames.is_empty() {
        frames = wrap(TextStyle::Faint, "", explanation(alive, pool.map(|pool| pool.kind)), width);
    }
    [lines, frames].concat()
}

/// Returns the title and the lines of the selected row's details.
pub(super) fn lines(app: &App, moment: Moment, width: usize) -> (String, Vec<StyledLine>) {
    let Some(row) = app.map.chosen() else { return ("Details".into(), Vec::new()) };
    let words = match row.kind {
        MapRowKind::Object(_) => "",
        MapRowKind::Ranges(..) => {
            "Addresses of the process itself, its libraries and the driver. The map cannot tell \
             what is behind them."
        }
        MapRowKind::Holes { .. } => {
            "Free addresses. A reservation needs one hole that is large enough."
        }
        MapRowKind::Gap(UsageCategory::Idle, _) => {
            "Committed, and not in use. To other processes it is taken."
        }
        MapRowKind::Gap(UsageCategory::Unknown, _) => {
            "Committed. Only its pool's totals are known."
        }
        MapRowKind::Gap(..) => "Addresses with no memory behind them.",
    };
    let mut lines = Vec::new();
    if !words.is_empty() {
        lines.push(figure("size", row.extent.size, ""));
        lines.extend(wrap(TextStyle::Faint, "", words, width));
    }
    if let Some(alive) = row.subject().and_then(|object| moment.object(object.id)) {
        if !lines.is_empty() {
            lines.push(vec![strong(format!("In {}", app.name(alive)))]);
        }
        lines.extend(describe(app, moment, alive, width));
    }
    (label(&row, app, moment), lines)
}

/// Describes the map's selection in one line.
pub fn summary(app: &App, moment: Moment) -> StyledLine {
    let Some(row) = app.map.chosen() else { return StyledLine::new() };
    let subject = row.subject().and_then(|object| moment.object(object.id));
    let mut facts = Vec::new();
    let mut size = row.extent.size;
    match (row.kind, subject) {
        (MapRowKind::Object(object), Some(alive)) => {
            size = object.requested;
            let taken = object.size.max(object.committed);
            if taken > size {
                facts.push(format!("rounded up by {}", taken - size));
            }
            let role = app.analysis().and_then(|analysis| analysis.role(moment.track, alive));
            facts.extend(role.map(|role| role.to_string()));
        }
        (_, Some(whole)) => facts.push(format!("in {}", app.name(whole))),
        _ => {}
    }
    facts.extend(subject.map(|alive| alive.object.state.remark().into()));
    if row.extent.start != Address::NULL {
        facts.push(format!("at {}", row.extent.start));
    }
    facts.extend(subject.map(|alive| allocation_note(moment, alive)));
    facts.retain(|fact| !fact.is_empty());
    vec![
        accent("◆ "),
        strong(format!("{} {size}", label(&row, app, moment))),
        faint(format!("  {}", facts.join(", "))),
    ]
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let (title, lines) = lines(canvas.app, moment, area.width.into());
    let inside = canvas.panel(area, &title, "Enter: more");
    canvas.lines(inside, &lines);
}

/// The name of a row of the map.
pub fn label(row: &MapRow, app: &App, moment: Moment) -> String {
    match row.kind {
        MapRowKind::Object(object) | MapRowKind::Ranges(object, ..) => {
            moment.object(object.id).map_or_else(String::new, |alive| app.name(alive))
        }
        MapRowKind::Holes { count: 1, .. } => "hole".into(),
        MapRowKind::Holes { count, .. } => format!("{count} holes"),
        MapRowKind::Gap(UsageCategory::Idle, _) => "idle".into(),
        MapRowKind::Gap(UsageCategory::Unknown, _) => "blocks not seen".into(),
        MapRowKind::Gap(..) => "reserved only".into(),
    }
}
