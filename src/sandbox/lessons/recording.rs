//! A lesson that walks through a recording: where its steps go, and the roles' figures there.

use gpumem_analysis::diagnose;
use gpumem_analysis::query::{Band, Bands, Grouping, Study};
use gpumem_core::model::{Bytes, EventId, Role};
use gpumem_core::store::History;
use gpumem_formats::script::{Figure, Mistake, Quantity};
use strum::IntoEnumIterator;

use super::lesson::Lesson;

/// A moment in a history: a track's index, and a moment in that track.
pub type Place = (usize, EventId);

/// The moments that a lesson's steps show in its recording, with the roles' sizes for the lesson's
/// figures.
pub(super) struct Tour {
    run: usize,
    /// The moment before the first step, and the moment after each step.
    positions: Vec<EventId>,
    roles: Option<Bands>,
}

impl Tour {
    /// Resolves each step's `at>` in the track that `explain` would report on.
    pub fn plan(lesson: &Lesson, history: &History) -> Result<Self, Mistake> {
        let run = diagnose::subject(history)
            .ok_or_else(|| Mistake::new(1, "its recording holds no process"))?;
        let track = &history.tracks[run];
        let study = Study::of(track);
        let mut position = track.detail_from(EventId::FIRST);
        let mut positions = vec![position];
        for slide in &lesson.slides {
            if let Some((destination, line)) = slide.destination {
                let found = destination.position(track, &study);
                position = track.detail_from(found.map_err(|error| Mistake::new(line, error))?);
            }
            positions.push(position);
        }
        let roles = study.has_roles().then(|| Bands::of(track, &study, Grouping::Role));
        Ok(Self { run, positions, roles })
    }

    pub fn place_after(&self, slides: usize) -> Place {
        (self.run, self.positions[slides])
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
        let sums = self.roles.as_ref()?.at(history.tracks.get(self.run)?, position);
        (figure.quantity == Quantity::Used && !figure.change)
            .then(|| sums[Band::of_role(role).index()])
    }
}
