//! Brings all that is derived from the cursor up to date, after each message.

use crate::app::cursor::Place;
use crate::app::diagnosis::Question;
use crate::app::state::App;
use crate::app::tree::Basis;
use crate::app::view::View;
use crate::model::{Census, Provenance};
use crate::query::tree::Side;
use crate::query::{Code, places, simulated_gpu};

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
            failure: self.failure().map(|(index, _)| index),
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
            neighbours: neighbours.clone(),
        };
        let tree = if self.view == View::Sites { &self.tree } else { &self.outline };
        let Some(study) = self.owners.study(run).filter(|_| !tree.is_built_on(&basis)) else {
            return;
        };
        let now = Side { run, moment, study, neighbours: &neighbours };
        let history = &self.history;
        let marked = basis.mark.and_then(|Place { run, position }| {
            let track = history.tracks.get(run)?;
            let ledger = track.seek(position);
            let neighbours = self.named_neighbours(track.moment(&ledger));
            Some((run, track, ledger, neighbours))
        });
        let mark = marked.as_ref().and_then(|(run, track, ledger, neighbours)| {
            let study = self.owners.study(*run)?;
            Some(Side { run: *run, moment: track.moment(ledger), study, neighbours })
        });
        let tree = if self.view == View::Sites { &mut self.tree } else { &mut self.outline };
        tree.rebuild(basis, self.owners.grouping(), now, mark);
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
