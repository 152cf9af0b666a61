//! Follows which of the user's own statements was running at each allocation.

use std::ops::Range;

use gpumem_core::model::{Change, EventId, FastMap, NameTable, ObjectKind, OriginId};
use gpumem_core::store::Track;
use indexmap::IndexSet;

use super::frames::{SourceLocation, has_stack, own_frames};
use super::track_analysis::TrackAnalysis;

/// Identifies a statement by the user's frames that lead to it, so that one line of a helper counts
/// once for each of its callers.
pub type StatementId = usize;

/// Consecutive requests for device memory that one statement made.
#[derive(Clone, Copy)]
pub struct Execution {
    pub start: EventId,
    pub statement: StatementId,
}

/// The user's statements in the order in which they asked for device memory.
pub struct Statements<'a> {
    names: &'a NameTable,
    /// Each statement's frames in the user's own code, the outermost first.
    paths: IndexSet<Vec<SourceLocation<'a>>>,
    of_origin: FastMap<OriginId, StatementId>,
    executions: Vec<Execution>,
    /// The starts of each statement's executions, in order.
    starts: FastMap<StatementId, Vec<EventId>>,
}

/// Returns the stack of the request at `id`, if the event is an allocation or an OOM.
pub fn request_origin(track: &Track, id: EventId) -> Option<OriginId> {
    match (&track.event(id)?.change, track.versions(id)) {
        (Change::Oom(oom), _) => (!oom.recovered).then_some(oom.origin),
        (_, (None, Some(new))) => (new.kind == ObjectKind::Block).then_some(new.origin),
        _ => None,
    }
}

impl<'a> Statements<'a> {
    pub fn of(track: &'a Track, analysis: &TrackAnalysis) -> Self {
        let (paths, of_origin, executions, starts) = Default::default();
        let mut all = Self { names: &track.names, paths, of_origin, executions, starts };
        for id in track.ids(track.all()).filter(|&id| !track.is_restated(id)) {
            let Some(own) = request_origin(track, id) else { continue };
            // Autograd's threads have no stack, and work for the statement that called `backward`.
            let backward = analysis.backward_origin(id).filter(|&it| has_stack(all.names, it));
            let statement = all.of_origin(backward.unwrap_or(own));
            if all.executions.last().is_none_or(|last| last.statement != statement) {
                all.executions.push(Execution { start: id, statement });
                all.starts.entry(statement).or_default().push(id);
            }
        }
        all
    }

    pub fn of_origin(&mut self, origin: OriginId) -> StatementId {
        *self.of_origin.entry(origin).or_insert_with(|| {
            let mut path: Vec<_> = own_frames(self.names, origin).collect();
            path.reverse();
            self.paths.insert_full(path).0
        })
    }

    /// Returns the statement of a stack that `of_origin` has already been asked about.
    pub fn known(&self, origin: OriginId) -> Option<StatementId> {
        self.of_origin.get(&origin).copied()
    }

    /// Returns a statement's frames in the user's own code, the outermost first.
    pub fn path(&self, statement: StatementId) -> &[SourceLocation<'a>] {
        &self.paths[statement]
    }

    /// Returns the statement of the last request at or before `id`.
    pub fn at(&self, id: EventId) -> Option<StatementId> {
        let begun = self.executions.partition_point(|it| it.start <= id);
        Some(self.executions[..begun].last()?.statement)
    }

    /// Returns the executions that begin among `events`.
    pub fn executions(&self, events: Range<EventId>) -> &[Execution] {
        let before = |id| self.executions.partition_point(|it| it.start < id);
        &self.executions[before(events.start)..before(events.end.max(events.start))]
    }

    /// Returns the starts of a statement's executions that begin among `events`.
    pub fn starts(&self, statement: StatementId, events: Range<EventId>) -> &[EventId] {
        let starts = self.starts.get(&statement).map_or(&[][..], Vec::as_slice);
        let before = |id| starts.partition_point(|&start| start < id);
        &starts[before(events.start)..before(events.end.max(events.start))]
    }
}
