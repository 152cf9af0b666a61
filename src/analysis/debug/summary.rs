//! Describes an event, for the Step view's list, the Overview's line and the JSON of `debug -x`.

use gpumem_core::model::{Bytes, Change, EventId, Phase, Role};
use gpumem_core::store::Track;
use serde::Serialize;

use super::allocator::allocator_action;
use super::event::{EventAction, MemoryEvent, event_number};
use super::stack::{FrameRole, default_frame, frames_of};
use crate::query::{Site, TrackAnalysis};

/// All that is known about an event, apart from what its allocator did.
#[derive(Clone, Debug, Serialize)]
pub struct EventSummary {
    pub action: EventAction,
    pub bytes: Option<Bytes>,
    /// Where it happened, with the user's line that led there. Many frees have none.
    pub site: Option<String>,
    pub iteration: Option<u32>,
    pub phase: Option<Phase>,
    #[serde(rename = "event")]
    pub number: u64,
    /// The user's innermost running line, as `file:line`.
    pub line: Option<String>,
    /// The innermost line outside the framework, as `file:line`, or else the autograd node.
    #[serde(skip)]
    pub brief_site: String,
    /// The autograd node, and the innermost line of the forward operation that made it.
    pub node: Option<String>,
    pub forward_site: Option<String>,
    pub role: Option<Role>,
    pub module: Option<String>,
    pub shape: Option<Box<[u64]>>,
    pub dtype: Option<String>,
}

/// Formats a tensor's type and shape as JAX prints them: `bf16[8,1024]`.
pub fn tensor_type(dtype: &str, shape: &[u64]) -> String {
    let short = [("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")];
    let shorten =
        |&(long, short): &(&str, &str)| Some(format!("{short}{}", dtype.strip_prefix(long)?));
    let dtype = short.iter().find_map(shorten).unwrap_or_else(|| dtype.into());
    format!("{dtype}{shape:?}").replace(' ', "")
}

impl EventSummary {
    pub fn of(track: &Track, analysis: &TrackAnalysis, event: &MemoryEvent) -> Self {
        let names = &track.names;
        let known = |symbol| Some(names.text(symbol)).filter(|it| !it.is_empty()).map(String::from);
        let block = event.live_block(track);
        let note = event.block.and_then(|block| track.annotation(block.id));
        let allocated = block.filter(|_| event.action == EventAction::Alloc);
        let site = match allocated {
            Some(block) => {
                analysis.known_site(track, block).map(|_| analysis.site_with_caller(track, block))
            }
            None if event.is_stop() => analysis.oom_site(track, event.id, event.origin),
            None => None,
        };
        let mut running = frames_of(track, analysis, event);
        running.retain(|frame| frame.role == FrameRole::Running);
        let forward = allocated.and(note).and_then(|it| Site::allocating_line(names, it.forward));
        let stage = analysis.stage_at(event.id);
        Self {
            action: event.action,
            bytes: event.size,
            site: site.map(|site| site.to_string()),
            brief_site: site.map_or_else(String::new, |it| match it.site {
                Site::Line(place) | Site::Lambda { body: place, .. } if place.line > 0 => {
                    place.brief()
                }
                Site::Backward(Some(node)) => node.into(),
                site => site.to_string(),
            }),
            iteration: stage.and_then(|stage| stage.iteration),
            phase: stage.map(|stage| stage.phase),
            number: event_number(track, event.id + 1),
            line: running.get(default_frame(&running)).map(|frame| frame.place.brief()),
            node: match allocated.and_then(|block| analysis.backward_site(track, block)) {
                Some(Site::Backward(node)) => node.map(String::from),
                _ => None,
            },
            forward_site: forward.map(|site| site.to_string()),
            role: block.and_then(|block| analysis.role(track, block)),
            module: note.and_then(|note| known(note.module)),
            shape: note.and_then(|note| note.shape.clone()),
            dtype: note.and_then(|note| known(note.dtype)),
        }
    }

    /// Returns the size with the sign of its effect on used memory.
    pub fn signed_size(&self) -> String {
        let sign = match self.action {
            EventAction::Alloc => "+",
            EventAction::Free => "-",
            EventAction::Oom | EventAction::Copy => "",
        };
        format!("{sign}{}", Bytes::or_unknown(self.bytes))
    }

    pub fn tensor_type(&self) -> Option<String> {
        Some(tensor_type(self.dtype.as_deref().unwrap_or_default(), self.shape.as_deref()?))
    }
}

/// Describes an event that the debugger does not stop at, such as a new segment.
fn other_event(track: &Track, id: EventId) -> Option<String> {
    Some(match (&track.event(id)?.change, track.versions(id)) {
        (_, (None, Some(new))) => format!("new {} of {}", new.kind.noun(), new.size),
        (_, (Some(old), None)) => format!("{} of {} released", old.kind.noun(), old.size),
        (_, (Some(_), Some(new))) => format!("{} of {} changed", new.kind.noun(), new.size),
        (Change::Pool(pool), _) => format!("pool {} described", track.names.text(pool.name)),
        (Change::PoolGone(name), _) => format!("pool {} destroyed", track.names.text(*name)),
        (Change::Oom(oom), _) => {
            format!("a request of {} failed, and was retried", Bytes::or_unknown(oom.requested))
        }
        (Change::Step(step), _) => format!("`{}`: {}", step.command, step.outcome.word()),
        (Change::Gap(_), _) => "events were lost here".into(),
        _ => return None,
    })
}

/// Describes any event as the parts of one line, the most telling first.
pub fn one_line(track: &Track, analysis: &TrackAnalysis, id: EventId) -> Vec<String> {
    let Some(event) = MemoryEvent::at(track, id) else {
        return Vec::from_iter(other_event(track, id).filter(|_| !track.is_restated(id)));
    };
    let summary = EventSummary::of(track, analysis, &event);
    let parts = [
        Some(format!("{} {}", summary.action, summary.signed_size())),
        summary.line.clone(),
        summary.tensor_type(),
        summary.role.map(|role| role.to_string()),
        Some(allocator_action(track, &event)),
        summary.node,
        summary.forward_site.map(|site| format!("forward at {site}")),
        summary.module,
    ];
    parts.into_iter().flatten().collect()
}
