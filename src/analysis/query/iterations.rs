//! Cuts a run into the iterations of the loop that a given request lies in.

use std::ops::Range;

use gpumem_core::model::{EventId, Phase};
use gpumem_core::store::Track;

use super::statements::{Statements, request_origin};
use super::track_analysis::TrackAnalysis;

/// The iterations of one loop, as consecutive ranges of events.
#[derive(Default)]
pub struct Iterations {
    starts: Vec<EventId>,
    /// The end of the last iteration.
    end: EventId,
}

impl Iterations {
    /// Finds the loop of the request at `focus`. A model's passes mark its iterations, each with
    /// the code before it that makes its input. In the program's own code, each return to the
    /// request's statement does.
    pub fn around(
        track: &Track,
        analysis: &TrackAnalysis,
        statements: &Statements,
        focus: EventId,
    ) -> Self {
        let detail = track.detailed_ranges().find(|it| it.contains(&focus)).unwrap_or(track.all());
        let phase = request_origin(track, focus).and_then(|it| analysis.phase_of(track, focus, it));
        let mut starts = Vec::new();
        let mut between = None;
        for (stage, events) in analysis.stages().filter(|(_, it)| detail.contains(&it.start)) {
            if stage.phase == Phase::Forward {
                starts.push(between.unwrap_or(events.start));
            }
            between = (stage.phase == Phase::Between).then_some(events.start);
        }
        if let Some(statement) = statements.at(focus).filter(|_| phase == Some(Phase::Between)) {
            let returns = statements.starts(statement, detail.clone());
            if returns.len() > starts.len() {
                starts = returns.into();
            }
        }
        Self { starts, end: detail.end }
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    /// Returns the index of the iteration that the event at `id` lies in.
    pub fn index_of(&self, id: EventId) -> Option<usize> {
        self.starts.partition_point(|&start| start <= id).checked_sub(1)
    }

    pub fn events(&self, index: usize) -> Range<EventId> {
        self.starts[index]..self.starts.get(index + 1).copied().unwrap_or(self.end)
    }
}
