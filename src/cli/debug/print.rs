//! Prints the results of `debug -x`, as text or as JSON.

use std::io;

use gpumem_analysis::debug::{
    Breakpoint, Direction, EventSummary, MemoryEvent, allocator_action, event_number, one_line,
    position_of_number, requested_at, tensor_type,
};
use gpumem_analysis::query::TrackAnalysis;
use gpumem_core::model::{Bytes, EventId, Variable, VariableList, text};
use gpumem_core::store::{Moment, Track};
use serde::Serialize;
use serde_json::json;

use crate::cli::output::{Output, Tone};

/// The JSON object for the event that a move stopped after.
#[derive(Serialize)]
struct EventRow {
    #[serde(flatten)]
    summary: EventSummary,
    used: Bytes,
    allocator: String,
    breakpoint: Option<u32>,
    rank: Option<u32>,
}

/// Prints a position that no allocation, free or OOM has led to.
fn bare(
    track: &Track,
    position: EventId,
    action: &str,
    words: &str,
    output: &mut Output,
) -> io::Result<()> {
    let (number, used) = (event_number(track, position), requested_at(track, position));
    if !output.is_json {
        return output.line(&format!("{number:>6}  {words} · {used} used"));
    }
    output.json(&json!({
        "action": action, "bytes": null, "site": null, "iteration": null, "phase": null, "event": number, "used": used,
    }))
}

/// Prints that a move has come to the start or the end.
pub fn boundary(track: &Track, direction: Direction, output: &mut Output) -> io::Result<()> {
    match direction {
        Direction::Forward => bare(track, track.end(), "end", "end", output),
        Direction::Backward => bare(track, position_of_number(track, 0), "start", "start", output),
    }
}

/// Prints the event that led to a position.
pub fn event(
    track: &Track,
    analysis: &TrackAnalysis,
    position: EventId,
    breakpoint: Option<&Breakpoint>,
    output: &mut Output,
) -> io::Result<()> {
    let words = one_line(track, analysis, position - 1).join(" · ");
    let Some(event) = MemoryEvent::at(track, position - 1) else {
        return bare(track, position, "other", &words, output);
    };
    let (summary, used) =
        (EventSummary::of(track, analysis, &event), requested_at(track, position));
    if output.is_json {
        let (allocator, breakpoint) =
            (allocator_action(track, &event), breakpoint.map(|it| it.number));
        return output.json(&EventRow {
            summary,
            used,
            allocator,
            breakpoint,
            rank: track.info.rank,
        });
    }
    let rest = [
        Some(format!("{used} used")),
        analysis.stage_at(event.id).map(|stage| stage.to_string()),
        track.info.rank.map(|rank| format!("rank {rank}")),
        breakpoint.map(Breakpoint::to_string),
    ];
    output.styled_line(Tone::Strong, &format!("{:>6}  {words}", summary.number))?;
    output.line(&format!("{:8}{}", "", Vec::from_iter(rest.into_iter().flatten()).join(" · ")))
}

pub fn variables(moment: Moment, list: &VariableList, output: &mut Output) -> io::Result<()> {
    let named: std::collections::BTreeSet<_> = list.blocks.iter().collect();
    let named: Bytes =
        named.into_iter().filter_map(|&id| Some(moment.object(id)?.object.requested)).sum();
    let unnamed = requested_at(moment.track, moment.position()).saturating_sub(named);
    if output.is_json {
        let row = |Variable { name, bytes, shape, dtype, tensors, function, is_shared, .. }: &Variable| {
            let function = Some(function).filter(|it| !it.is_empty());
            json!({"name": name, "bytes": bytes, "shape": shape, "dtype": dtype, "tensors": tensors, "function": function, "shared": is_shared})
        };
        let variables: Vec<_> = list.variables.iter().map(row).collect();
        return output
            .json(&json!({"variables": variables, "unnamed_bytes": unnamed, "note": list.note}));
    }
    let width = list.variables.iter().map(|it| it.name.chars().count()).max().unwrap_or(0);
    for variable in &list.variables {
        let contents = match &variable.shape {
            Some(shape) => tensor_type(variable.dtype.as_deref().unwrap_or_default(), shape),
            None => text::count(variable.tensors, "tensor"),
        };
        let scope = if variable.function.is_empty() {
            String::new()
        } else {
            format!("in {}", variable.function)
        };
        let shared = if variable.is_shared { ", shared" } else { "" };
        output.line(&format!(
            "{:>18}  {:width$}  {contents:20} {scope}{shared}",
            variable.bytes, variable.name
        ))?;
    }
    output.line(&format!("{unnamed:>18}  in other blocks"))?;
    list.note.as_ref().map_or(Ok(()), |note| output.paragraph(Tone::Warning, "        ", note))
}
