//! Updates everything that is derived from the cursor, after each message.

use std::sync::Arc;

use gpumem_analysis::query::{Code, places, simulated_gpu};
use gpumem_core::model::{Census, Provenance};

use crate::app::cursor::Place;
use crate::app::diagnosis::Question;
use crate::app::job::Workload;
use crate::app::state::App;
use crate::app::tree_work::{Basis, TreeWork};
use crate::app::view::{Mode, View};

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
        self.timeline.follow(self.ruler());
        self.refresh_monitor();
        let marked = self.cursor.mark().map(|mark| mark.run);
        self.owners.refresh(&self.history, self.cursor.run(), marked);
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
            self.monitor.tenants.admit(&Census { gpus, ..Census::default() });
        } else if self.view == View::Processes || self.lesson.is_on() {
            if let Some(moment) = moment {
                self.monitor.note_time(moment.track.period().end);
            }
            self.monitor.refresh(self.history.censuses(), moment.and_then(|it| it.sampling_time()));
        }
    }

    fn refresh_diagnosis(&mut self) {
        let run = self.cursor.run();
        let Some(moment) = self.cursor.moment(&self.history) else { return };
        let Some(study) = self.owners.study(run) else { return };
        let question = Question {
            run,
            moment,
            study,
            failure: self.failure().map(|(id, _)| id),
            wants_report: self.shows_report(),
            wants_ranks: self.view == View::Runs && self.is_job(),
        };
        self.diagnosis.refresh(&self.history, &question);
    }

    fn refresh_tree(&mut self) {
        let Some(moment) = self.cursor.moment(&self.history) else { return };
        let run = self.cursor.run();
        let neighbours = self.named_neighbours(moment);
        let basis = Basis {
            place: Place { run, position: moment.position() },
            mark: self.cursor.mark(),
            owners_edition: self.owners.edition(),
            neighbours,
        };
        let tree = if self.view == View::Sites { &mut self.tree } else { &mut self.outline };
        let Some(study) = self.owners.shared_study(run).filter(|_| !tree.is_built_on(&basis))
        else {
            return;
        };
        let work = TreeWork {
            layout: tree.fall_behind(self.owners.grouping()),
            study,
            marked_study: basis.mark.and_then(|mark| self.owners.shared_study(mark.run)),
            basis,
        };
        // A growing history would have to be copied for a background job, so it is processed here.
        if self.mode != Mode::Replay || Workload::LiveObjects(moment.object_count()).is_quick() {
            let rows = work.rows(&self.history, moment);
            tree.receive(work, rows);
        } else {
            let history = Arc::clone(&self.history);
            tree.building.start(work.clone(), &mut self.outbox, move |_| work.seek_rows(&history));
        }
    }

    fn ask_for_sources(&mut self) {
        let chosen = match self.view {
            View::Sites => self.chosen_block().map(|block| (block.run, block.alive.object.origin)),
            _ if self.view.has_map() => {
                let object = self.map.chosen().and_then(|row| row.object().copied());
                object.map(|object| (self.cursor.run(), object.origin))
            }
            _ => None,
        };
        if let Some((run, origin)) = chosen
            && let Some(track) = self.history.tracks.get(run)
        {
            for (_, place) in
                places(&track.names, origin).filter(|(code, _)| *code != Code::Plumbing)
            {
                self.sources.ask_for(place.file, &mut self.outbox);
            }
        }
    }
}
