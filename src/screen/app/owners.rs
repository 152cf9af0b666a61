//! The current grouping, and the owner that it assigns to each block of the current track.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpumem_analysis::query::{Bands, Grouping, Study};
use gpumem_core::model::EventId;
use gpumem_core::store::{History, Track};

use super::job::{JobSlot, Workload};
use super::outbox::Outbox;

/// The current grouping (by role, site, pool and so on), and the cached indexes that give each
/// block its owner and colour.
#[derive(Default)]
pub struct Owners {
    /// The grouping that the user chose. It applies to every track that supports it.
    chosen: Option<Grouping>,
    /// The `TrackIndex` of the current track and of the marked one, keyed by track number.
    studies: BTreeMap<usize, Arc<Study>>,
    /// The current track's number and its owners' colour bands.
    bands: Option<(usize, Bands)>,
    /// The marked track's number, the `generation` that its bands match, and those bands. It is
    /// `None` unless the mark is in another track.
    marked_bands: Option<(usize, u64, Bands)>,
    /// The groupings of the track that has the bands, and its end when they were found.
    offered: (EventId, Vec<Grouping>),
    /// The job that computes new bands. Its key is the index that it reads.
    regrouping: JobSlot<Arc<Study>, Bands>,
    edition: u64,
}

impl Owners {
    pub fn study(&self, run: usize) -> Option<&Study> {
        self.studies.get(&run).map(Arc::as_ref)
    }

    pub(super) fn shared_study(&self, run: usize) -> Option<Arc<Study>> {
        self.studies.get(&run).cloned()
    }

    pub(super) fn bands(&self) -> Option<&Bands> {
        self.bands.as_ref().map(|(_, bands)| bands)
    }

    pub fn marked_bands(&self) -> Option<&Bands> {
        self.marked_bands.as_ref().map(|(.., bands)| bands)
    }

    pub fn grouping(&self) -> Grouping {
        self.bands().map_or(Grouping::Name, |bands| bands.grouping)
    }

    /// Returns the grouping that a background job is computing to replace the current one.
    pub fn coming(&self) -> Option<Grouping> {
        self.chosen.filter(|&chosen| self.regrouping.is_busy() && chosen != self.grouping())
    }

    /// Returns a counter that changes whenever blocks may have changed owners.
    pub(super) fn edition(&self) -> u64 {
        self.edition
    }

    /// Switches to the next grouping that the track supports, and returns all that it supports.
    pub(super) fn regroup(
        &mut self,
        track: &Track,
        run: usize,
        shares_its_card: bool,
    ) -> Vec<Grouping> {
        let Some(study) = self.study(run) else { return Vec::new() };
        if self.offered.0 != track.end() {
            self.offered = (track.end(), Grouping::offered(track, study));
        }
        let mut offered = self.offered.1.clone();
        offered.retain(|&grouping| shares_its_card || grouping != Grouping::Process);
        let present = self.coming().unwrap_or(self.grouping());
        let later = offered.iter().skip_while(|&&grouping| grouping != present);
        self.chosen = later.skip(1).chain(&offered).next().copied();
        if Workload::Events(track.events_in_memory()).is_quick() {
            self.bands = None;
        }
        offered
    }

    /// Starts a background job if the chosen grouping is not the one shown. The job reads every
    /// event, and the old colours stay until it ends.
    pub(super) fn start_regrouping(&mut self, history: &Arc<History>, outbox: &mut Outbox) {
        let Some((run, shown)) = self.bands.as_ref().map(|(run, it)| (*run, it.grouping)) else {
            return;
        };
        let due = self.chosen.filter(|chosen| *chosen != shown && self.offered.1.contains(chosen));
        if let Some((grouping, study)) = due.zip(self.shared_study(run)) {
            let history = Arc::clone(history);
            self.regrouping.start(Arc::clone(&study), outbox, move |_| {
                Bands::of(&history.tracks[run], &study, grouping)
            });
        }
    }

    /// Takes the job's result, but drops it if the current track, its index or the user's choice
    /// has changed meanwhile.
    pub(super) fn collect(&mut self) {
        if let Some((asked, regrouped)) = self.regrouping.take()
            && let Some((run, bands)) = &mut self.bands
            && self.studies.get(run).is_some_and(|study| Arc::ptr_eq(study, &asked))
            && self.chosen == Some(regrouped.grouping)
        {
            *bands = regrouped;
            self.edition += 1;
        }
    }

    /// Sets the grouping. `None` selects the track's default.
    pub(super) fn choose(&mut self, grouping: Option<Grouping>) {
        if self.chosen != grouping {
            self.chosen = grouping;
            self.bands = None;
        }
    }

    /// Clears the caches when the history is replaced, since the new one reuses the track numbers.
    pub(super) fn forget(&mut self) {
        self.studies.clear();
        self.bands = None;
    }

    /// Installs the index and the bands of a track that has been reloaded.
    pub(super) fn adopt(&mut self, run: usize, study: Study, bands: Bands) {
        self.studies.insert(run, Arc::new(study));
        self.bands = Some((run, bands));
        self.edition += 1;
    }

    pub(super) fn renew_study(&mut self, track: &Track, run: usize) {
        if self.study(run).is_none_or(|study| study.is_outdated(track)) {
            self.studies.insert(run, Arc::new(Study::of(track)));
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
                let offered = Grouping::offered(track, study);
                let chosen = self.chosen.filter(|chosen| offered.contains(chosen));
                self.bands = Some((run, Bands::of(track, study, chosen.unwrap_or(offered[0]))));
                self.offered = (track.end(), offered);
                self.edition += 1;
            }
        }
        self.refresh_marked_bands(history, marked.filter(|&marked| marked != run));
    }

    fn refresh_marked_bands(&mut self, history: &History, marked: Option<usize>) {
        self.marked_bands
            .take_if(|(of, edition, _)| (Some(*of), *edition) != (marked, self.edition));
        let Some((run, track)) = marked.and_then(|run| Some((run, history.tracks.get(run)?)))
        else {
            return;
        };
        let Some((study, (_, shown))) = self.studies.get(&run).zip(self.bands.as_ref()) else {
            return;
        };
        let made = || (run, self.edition, shown.alike(track, study));
        self.marked_bands.get_or_insert_with(made).2.catch_up(track, study);
    }
}
