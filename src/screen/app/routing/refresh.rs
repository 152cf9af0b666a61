//! Updates everything that is derived from the cursor, after each message.

use std::sync::Arc;

use gpumem_analysis::query::{CodeKind, classified_frames, simulated_gpu};
use gpumem_core::model::{GpuInventory, Provenance};

use crate::app::cursor::TrackMoment;
use crate::app::diagnosis::DiagnosisRequest;
use crate::app::job::WorkSize;
use crate::app::state::App;
use crate::app::tree_job::{TreeInputs, TreeJob};
use crate::app::view::{AppMode, View};

impl App {
    pub(super) fn refresh(&mut self) {
        let has_moved = self.cursor.refresh(&self.history);
        if has_moved {
            // A run's first step only opens it, so it changes nothing.
            self.playback.set_flashing(self.cursor.steps().len() > 1);
        }
        if (has_moved || self.map.is_stale())
            && let Some(moment) = self.cursor.moment(&self.history)
        {
            self.map.rebuild(moment, self.cursor.latest_events(&self.history));
        }
        self.timeline.follow(self.timeline_extent());
        self.refresh_monitor();
        let marked = self.cursor.mark().map(|mark| mark.track);
        self.owners.refresh(&self.history, self.cursor.track_number(), marked);
        self.refresh_diagnosis();
        if matches!(self.view, View::Overview | View::Sites) {
            self.refresh_tree();
        }
        self.ask_for_sources();
    }

    fn refresh_monitor(&mut self) {
        let moment = self.cursor.moment(&self.history);
        if let Some(moment) = moment.filter(|it| it.track.info.provenance == Provenance::Simulated)
        {
            let gpus = vec![simulated_gpu(moment)];
            self.monitor.gpu_owners.assign_bands(&GpuInventory { gpus, ..GpuInventory::default() });
        } else if self.view == View::Processes || self.lesson.is_on() {
            if let Some(moment) = moment {
                self.monitor.note_time(moment.track.period().end);
            }
            self.monitor
                .refresh(self.history.inventories(), moment.and_then(|it| it.sampling_time()));
        }
    }

    fn refresh_diagnosis(&mut self) {
        let track = self.cursor.track_number();
        let Some(moment) = self.cursor.moment(&self.history) else { return };
        let Some(analysis) = self.owners.analysis(track) else { return };
        let question = DiagnosisRequest {
            track,
            moment,
            analysis,
            failure: self.failure().map(|(id, _)| id),
            wants_report: self.shows_report(),
            wants_ranks: self.view == View::Runs && self.is_job(),
        };
        self.diagnosis.refresh(&self.history, &question);
    }

    fn refresh_tree(&mut self) {
        let Some(moment) = self.cursor.moment(&self.history) else { return };
        let track = self.cursor.track_number();
        let neighbours = self.named_neighbours(moment);
        let basis = TreeInputs {
            place: TrackMoment { track, position: moment.position() },
            mark: self.cursor.mark(),
            owners_generation: self.owners.generation(),
            neighbours,
        };
        let tree = if self.view == View::Sites { &mut self.tree } else { &mut self.overview_tree };
        let Some(analysis) =
            self.owners.shared_analysis(track).filter(|_| !tree.is_built_on(&basis))
        else {
            return;
        };
        let work = TreeJob {
            layout: tree.invalidate(self.owners.grouping()),
            analysis,
            marked_analysis: basis.mark.and_then(|mark| self.owners.shared_analysis(mark.track)),
            inputs: basis,
        };
        // A growing history would have to be copied for a background job, so it is processed here.
        if self.mode != AppMode::Replay || WorkSize::LiveObjects(moment.object_count()).is_quick() {
            let rows = work.rows(&self.history, moment);
            tree.receive(work, rows);
        } else {
            let history = Arc::clone(&self.history);
            tree.building.start(work.clone(), &mut self.outbox, move |_| work.seek_rows(&history));
        }
    }

    fn ask_for_sources(&mut self) {
        let chosen = match self.view {
            View::Sites => {
                self.chosen_block().map(|block| (block.track_number, block.alive.object.origin))
            }
            _ if self.view.has_map() => {
                let object = self.map.chosen().and_then(|row| row.object().copied());
                object.map(|object| (self.cursor.track_number(), object.origin))
            }
            _ => None,
        };
        if let Some((track_number, origin)) = chosen
            && let Some(track) = self.history.tracks.get(track_number)
        {
            for (_, place) in classified_frames(&track.names, origin)
                .filter(|(code, _)| *code != CodeKind::Plumbing)
            {
                self.sources.ask_for(place.file, &mut self.outbox);
            }
        }
    }
}
