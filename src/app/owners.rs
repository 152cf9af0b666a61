//! The grouping in force, and who owns what under it in the track on show.

use std::collections::BTreeMap;

use crate::query::{Bands, Grouping, Study};
use crate::store::{History, Track};

#[derive(Default)]
pub struct Owners {
    /// The user's choice. It holds for each track that has it.
    chosen: Option<Grouping>,
    /// Of the track on show and of the marked one, by their numbers.
    studies: BTreeMap<usize, Study>,
    /// With the number of their track.
    bands: Option<(usize, Bands)>,
    edition: u64,
}

impl Owners {
    pub fn study(&self, run: usize) -> Option<&Study> {
        self.studies.get(&run)
    }

    pub(super) fn bands(&self) -> Option<&Bands> {
        self.bands.as_ref().map(|(_, bands)| bands)
    }

    pub fn grouping(&self) -> Grouping {
        self.bands().map_or(Grouping::Name, |bands| bands.grouping)
    }

    /// It changes whenever blocks may have changed their owners.
    pub(super) fn edition(&self) -> u64 {
        self.edition
    }

    /// Goes on to the next grouping that the track has, and returns all that it has.
    pub(super) fn regroup(
        &mut self,
        track: &Track,
        run: usize,
        shares_its_card: bool,
    ) -> Vec<Grouping> {
        let Some(study) = self.study(run) else { return Vec::new() };
        let offered = Grouping::offered(track, study, shares_its_card);
        let later = offered.iter().skip_while(|&&grouping| grouping != self.grouping());
        self.chosen = later.skip(1).chain(&offered).next().copied();
        self.bands = None;
        offered
    }

    /// `None` leaves it to the track.
    pub(super) fn choose(&mut self, grouping: Option<Grouping>) {
        if self.chosen != grouping {
            self.chosen = grouping;
            self.bands = None;
        }
    }

    /// For another history, whose tracks have the same numbers.
    pub(super) fn forget(&mut self) {
        self.studies.clear();
        self.bands = None;
    }

    fn renew_study(&mut self, track: &Track, run: usize) {
        if self.study(run).is_none_or(|study| study.is_outdated(track)) {
            self.studies.insert(run, Study::of(track));
            self.bands.take_if(|(of, _)| *of == run);
            self.edition += 1;
        }
    }

    pub(super) fn refresh(&mut self, history: &History, run: usize, marked: Option<usize>) {
        let Some(track) = history.tracks.get(run) else { return };
        self.studies.retain(|&of, _| of == run || Some(of) == marked);
        self.renew_study(track, run);
        if let Some(marked) = marked
            && let Some(track) = history.tracks.get(marked)
        {
            self.renew_study(track, marked);
        }
        let study = &self.studies[&run];
        match &mut self.bands {
            Some((of, bands)) if *of == run => bands.catch_up(track, study),
            _ => {
                // Neighbours come and go, and the user's choice should outlast them.
                let offered = Grouping::offered(track, study, true);
                let chosen = self.chosen.filter(|chosen| offered.contains(chosen));
                self.bands = Some((run, Bands::of(track, study, chosen.unwrap_or(offered[0]))));
                self.edition += 1;
            }
        }
    }
}
