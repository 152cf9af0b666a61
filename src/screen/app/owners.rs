//! The current grouping, and the owner that it assigns to each block of the current track.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpumem_analysis::diagnose::main_failure;
use gpumem_analysis::query::{Grouping, OwnerBands, TrackAnalysis, UnusedMemory};
use gpumem_core::model::EventId;
use gpumem_core::store::{History, Track};

use super::job::{JobSlot, QUICK_EVENTS};
use super::message::AppOutbox;

/// The current grouping of blocks (by call site, module, pool and so on), and the cached indexes
/// that give each block its group and colour.
#[derive(Default)]
pub struct OwnerState {
    /// The grouping that the user chose. It applies to every track that supports it.
    chosen: Option<Grouping>,
    /// The `TrackAnalysis` of the current track and of the marked one, keyed by track number.
    analyses: BTreeMap<usize, Arc<TrackAnalysis>>,
    /// The current track's number and its owners' colour bands.
    bands: Option<(usize, OwnerBands)>,
    /// The marked track's number, the `generation` that its bands match, and those bands. It is
    /// `None` unless the mark is in another track.
    marked_bands: Option<(usize, u64, OwnerBands)>,
    /// The groupings of the track that has the bands, and its end when they were found.
    offered: (EventId, Vec<Grouping>),
    /// The job that computes new bands. Its key is the index that it reads.
    regrouping: JobSlot<Arc<TrackAnalysis>, OwnerBands>,
    generation: u64,
    /// The current track's unused memory, with the analysis and the count of annotations that it
    /// was worked out from.
    unused: Option<(Arc<TrackAnalysis>, u64, UnusedMemory)>,
}

impl OwnerState {
    pub fn analysis(&self, track: usize) -> Option<&TrackAnalysis> {
        self.analyses.get(&track).map(Arc::as_ref)
    }

    pub(super) fn shared_analysis(&self, track: usize) -> Option<Arc<TrackAnalysis>> {
        self.analyses.get(&track).cloned()
    }

    pub(super) fn bands(&self) -> Option<&OwnerBands> {
        self.bands.as_ref().map(|(_, bands)| bands)
    }

    /// Returns the current track's unused memory, if it has any.
    pub fn unused(&self) -> Option<&UnusedMemory> {
        self.unused.as_ref().map(|(.., unused)| unused).filter(|unused| !unused.is_empty())
    }

    /// New annotations alone renew it only in a short track, since that reads every event.
    fn refresh_unused(&mut self, track: &Track, number: usize) {
        let analysis = &self.analyses[&number];
        let is_quick = track.events_in_memory() <= QUICK_EVENTS;
        self.unused.take_if(|(of, annotations, _)| {
            !Arc::ptr_eq(of, analysis) || (is_quick && *annotations != track.annotations_received)
        });
        self.unused.get_or_insert_with(|| {
            let oom = main_failure(track).map(|(id, _)| id);
            (
                Arc::clone(analysis),
                track.annotations_received,
                UnusedMemory::of(track, analysis, oom),
            )
        });
    }

    pub fn has_ranges(&self) -> bool {
        self.offered.1.contains(&Grouping::Range)
    }

    pub fn marked_bands(&self) -> Option<&OwnerBands> {
        self.marked_bands.as_ref().map(|(.., bands)| bands)
    }

    pub fn grouping(&self) -> Grouping {
        self.bands().map_or(Grouping::Name, |bands| bands.grouping)
    }

    /// Returns the grouping that a background job is computing to replace the current one.
    pub fn pending_grouping(&self) -> Option<Grouping> {
        self.chosen.filter(|&chosen| self.regrouping.is_busy() && chosen != self.grouping())
    }

    /// Returns a counter that changes whenever blocks may have changed owners.
    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    /// Switches to the next grouping that the track supports, and returns all that it supports.
    pub(super) fn regroup(
        &mut self,
        track: &Track,
        number: usize,
        shares_gpu: bool,
    ) -> Vec<Grouping> {
        let Some(analysis) = self.analysis(number) else { return Vec::new() };
        if self.offered.0 != track.end() {
            self.offered = (track.end(), Grouping::offered(track, analysis));
        }
        let mut offered = self.offered.1.clone();
        offered.retain(|&grouping| shares_gpu || grouping != Grouping::Process);
        let present = self.pending_grouping().unwrap_or(self.grouping());
        let later = offered.iter().skip_while(|&&grouping| grouping != present);
        self.chosen = later.skip(1).chain(&offered).next().copied();
        if track.events_in_memory() <= QUICK_EVENTS {
            self.bands = None;
        }
        offered
    }

    /// Starts a background job if the chosen grouping is not the one shown. The job reads every
    /// event, and the old colours stay until it ends.
    pub(super) fn start_regrouping(&mut self, history: &Arc<History>, outbox: &mut AppOutbox) {
        let Some((track, OwnerBands { grouping: shown, .. })) = self.bands else { return };
        let due = self.chosen.filter(|chosen| *chosen != shown && self.offered.1.contains(chosen));
        if let Some((grouping, analysis)) = due.zip(self.shared_analysis(track)) {
            let history = Arc::clone(history);
            self.regrouping.start(Arc::clone(&analysis), outbox, move |_| {
                OwnerBands::of(&history.tracks[track], &analysis, grouping)
            });
        }
    }

    /// Takes the job's result, but drops it if the current track, its index or the user's choice
    /// has changed meanwhile.
    pub(super) fn collect(&mut self) {
        if let Some((asked, regrouped)) = self.regrouping.take()
            && let Some((track, bands)) = &mut self.bands
            && self.analyses.get(track).is_some_and(|analysis| Arc::ptr_eq(analysis, &asked))
            && self.chosen == Some(regrouped.grouping)
        {
            *bands = regrouped;
            self.generation += 1;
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
        self.analyses.clear();
        self.bands = None;
    }

    /// Installs the index and the bands of a track that has been reloaded.
    pub(super) fn adopt(&mut self, track: usize, analysis: TrackAnalysis, bands: OwnerBands) {
        self.analyses.insert(track, Arc::new(analysis));
        self.bands = Some((track, bands));
        self.generation += 1;
    }

    /// Has a stopped program analysed up to its last event. In a long track that takes too long for
    /// each step, and is done only where a phase may have begun.
    pub(super) fn catch_up_with_stop(&mut self, track: &Track, number: usize) {
        let is_quick = track.events_in_memory() <= QUICK_EVENTS;
        let is_stale =
            |it: &TrackAnalysis| if is_quick { it.lags(track) } else { it.may_lack_stage(track) };
        if self.analysis(number).is_some_and(is_stale) {
            self.analyses.remove(&number);
        }
        self.update_analysis(track, number);
    }

    pub(super) fn update_analysis(&mut self, track: &Track, number: usize) {
        if self.analysis(number).is_none_or(|analysis| analysis.is_outdated(track)) {
            self.analyses.insert(number, Arc::new(TrackAnalysis::of(track)));
            self.bands.take_if(|(of, _)| *of == number);
            self.generation += 1;
        }
    }

    pub(super) fn refresh(&mut self, history: &History, number: usize, marked: Option<usize>) {
        let Some(track) = history.tracks.get(number) else { return };
        self.analyses.retain(|&of, _| of == number || Some(of) == marked);
        self.update_analysis(track, number);
        if let Some(marked) = marked
            && let Some(track) = history.tracks.get(marked)
        {
            self.update_analysis(track, marked);
        }
        self.refresh_unused(track, number);
        let analysis = &self.analyses[&number];
        match &mut self.bands {
            Some((of, bands)) if *of == number => bands.catch_up(track, analysis),
            _ => {
                let offered = Grouping::offered(track, analysis);
                let grouping = self.chosen.filter(|it| offered.contains(it)).unwrap_or(offered[0]);
                self.bands = Some((number, OwnerBands::of(track, analysis, grouping)));
                self.offered = (track.end(), offered);
                self.generation += 1;
            }
        }
        self.refresh_marked_bands(history, marked.filter(|&marked| marked != number));
    }

    fn refresh_marked_bands(&mut self, history: &History, marked: Option<usize>) {
        self.marked_bands
            .take_if(|(of, edition, _)| (Some(*of), *edition) != (marked, self.generation));
        let Some(number) = marked else { return };
        let Some(track) = history.tracks.get(number) else { return };
        let Some(analysis) = self.analyses.get(&number) else { return };
        let Some((_, shown)) = &self.bands else { return };
        let made = || (number, self.generation, shown.for_other_track(track, analysis));
        self.marked_bands.get_or_insert_with(made).2.catch_up(track, analysis);
    }
}
