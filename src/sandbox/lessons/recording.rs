//! A lesson that walks through a recording: where its steps go, and the roles' figures there.

use gpumem_analysis::diagnose;
use gpumem_analysis::query::{Grouping, OwnerBand, OwnerBands, TrackAnalysis};
use gpumem_core::model::{Bytes, EventId, Role};
use gpumem_core::store::History;
use gpumem_formats::script::{Figure, Quantity, ScriptError};
use strum::IntoEnumIterator;

use super::lesson::Lesson;

/// A moment in a `History`: the index of a `Track` (one process on one GPU), and a position in it.
pub type HistoryMoment = (usize, EventId);

/// The moments that a lesson's steps show in its recording, with the sizes of parameters, gradients
/// and so on for the lesson's text.
pub(super) struct RecordingStops {
    track: usize,
    /// The moment before the first step, and the moment after each step.
    positions: Vec<EventId>,
    roles: Option<OwnerBands>,
}

impl RecordingStops {
    /// Resolves each step's `at>` in the track that `explain` would report on.
    pub fn plan(lesson: &Lesson, history: &History) -> Result<Self, ScriptError> {
        let number = diagnose::main_track(history)
            .ok_or_else(|| ScriptError::new(1, "its recording holds no process"))?;
        let track = &history.tracks[number];
        let analysis = TrackAnalysis::of(track);
        let mut position = track.detail_from(EventId::FIRST);
        let mut positions = vec![position];
        for slide in &lesson.slides {
            if let Some((destination, line)) = slide.destination {
                let found = destination.position(track, &analysis);
                position = track.detail_from(found.map_err(|error| ScriptError::new(line, error))?);
            }
            positions.push(position);
        }
        let roles = analysis.has_roles().then(|| OwnerBands::of(track, &analysis, Grouping::Role));
        Ok(Self { track: number, positions, roles })
    }

    pub fn moment_after(&self, slides: usize) -> HistoryMoment {
        (self.track, self.positions[slides])
    }

    /// Returns the value of a role's figure, such as `activation.used`, or `None` for any other
    /// figure.
    pub fn role_figure(
        &self,
        history: &History,
        position: EventId,
        figure: &Figure,
    ) -> Option<Bytes> {
        let role = Role::iter().find(|role| Some(role.to_string()) == figure.of)?;
        let sums = self.roles.as_ref()?.at(history.tracks.get(self.track)?, position);
        (figure.quantity == Quantity::Used && !figure.change)
            .then(|| sums[OwnerBand::of_role(role).index()])
    }
}
