//! The stack frames that the debugger shows for an event.

use gpumem_core::model::{NameTable, OriginId};
use gpumem_core::store::Track;

use super::event::{EventAction, MemoryEvent};
use crate::query::{CodeKind, SourceLocation, TrackAnalysis, classified_frames};

/// How a frame relates to its event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameRole {
    /// The frame was running.
    Running,
    /// The frame made the autograd node that is running, in the forward pass.
    Forward,
    /// The frame allocated the block. It stands in where the stack of a free was not seen.
    Allocating,
}

/// One frame that the user can go up or down to.
#[derive(Clone, Copy, Debug)]
pub struct DebugFrame<'a> {
    pub place: SourceLocation<'a>,
    pub code: CodeKind,
    pub role: FrameRole,
}

/// Returns the innermost line of the user's code, or else of a library. Native code has only the
/// second kind.
pub(super) fn user_line(names: &NameTable, origin: OriginId) -> Option<SourceLocation<'_>> {
    let frames = classified_frames(names, origin);
    let innermost = |wanted| frames.clone().find(|&(code, _)| code == wanted);
    innermost(CodeKind::User).or_else(|| innermost(CodeKind::Library)).map(|(_, place)| place)
}

/// Returns the user's lines in a stack, or else those of libraries. Two calls of one helper differ in
/// these.
pub(super) fn user_lines(names: &NameTable, origin: OriginId) -> Vec<(&str, u32)> {
    let frames = classified_frames(names, origin);
    let has_own = frames.clone().any(|(code, _)| code == CodeKind::User);
    let wanted = if has_own { CodeKind::User } else { CodeKind::Library };
    frames.filter(|&(code, _)| code == wanted).map(|(_, place)| (place.file, place.line)).collect()
}

impl<'a> DebugFrame<'a> {
    /// Returns the frames of a stack that have a line and are no wrappers, outermost first.
    pub fn all_of(names: &'a NameTable, origin: OriginId, role: FrameRole) -> Vec<Self> {
        let frames = classified_frames(names, origin);
        let shown = frames.filter(|(code, place)| *code != CodeKind::Plumbing && place.line > 0);
        let mut frames: Vec<_> = shown.map(|(code, place)| Self { place, code, role }).collect();
        frames.reverse();
        frames
    }
}

/// Returns an event's frames, outermost first. Autograd's thread has none of its own, so it gets
/// those of the call to `backward`, and then those of the forward operation that made its node.
pub fn frames_of<'a>(
    track: &'a Track,
    analysis: &TrackAnalysis,
    event: &MemoryEvent,
) -> Vec<DebugFrame<'a>> {
    let frames_in = |origin, role| DebugFrame::all_of(&track.names, origin, role);
    let mut frames = frames_in(event.origin, FrameRole::Running);
    if event.has_own_line(track) {
        return frames;
    }
    if let Some(origin) = analysis.backward_origin(event.id) {
        frames = frames_in(origin, FrameRole::Running);
        // The frames inside `backward` are those of its first allocation, and have long returned.
        frames.truncate(
            frames.iter().rposition(|it| it.code != CodeKind::Framework).map_or(0, |it| it + 1),
        );
    }
    match (event.action, event.block) {
        (EventAction::Alloc, Some(block)) => {
            let forward = track.annotation(block.id).map(|it| it.forward).unwrap_or_default();
            frames.extend(frames_in(forward, FrameRole::Forward));
        }
        (EventAction::Free, Some(block)) if frames.is_empty() => {
            frames = frames_in(block.origin, FrameRole::Allocating);
        }
        _ => {}
    }
    frames
}

/// Returns the index of the frame to show first: the user's innermost, or else a library's.
pub fn default_frame(frames: &[DebugFrame]) -> usize {
    let innermost = |wanted| frames.iter().rposition(|frame| frame.code == wanted);
    let chosen = innermost(CodeKind::User).or_else(|| innermost(CodeKind::Library));
    chosen.unwrap_or(frames.len().saturating_sub(1))
}
