//! Carries out what the app asks for. What takes long gets a thread.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use gpumem_analysis::whatif;
use gpumem_core::store::History;
use gpumem_core::store::recording::Budget;
use gpumem_formats::{self as formats, Progress};

use super::event_loop::{Next, Screen};
use super::picture::picture;
use crate::app::{DetailRequest, Effect, Message, Notice, Saving};

fn notice(outcome: Result<String>) -> Message {
    let is_problem = outcome.is_err();
    let text = outcome.unwrap_or_else(|error| format!("{error:#}"));
    Message::Notice(Notice { text, is_problem })
}

impl Screen {
    pub(super) fn report(&mut self, outcome: Result<String>) {
        self.app.update(notice(outcome));
    }

    pub(super) fn carry_out(
        &mut self,
        effects: Vec<Effect>,
        handle: &mut impl FnMut(Effect),
    ) -> Next {
        for effect in effects {
            match effect {
                Effect::Quit => return Next::End(None),
                Effect::Suspend => return Next::Suspend,
                Effect::Save(saving) if !self.may_write(&saving) => {
                    self.app.update(Message::Exists(saving));
                }
                Effect::Save(saving) => self.save(saving),
                Effect::WhatIf => {
                    let run = self.app.cursor.run();
                    let question = self.question.clone();
                    self.work_on_history(move |history| {
                        Message::Answer(whatif::answer(history, run, &question))
                    });
                }
                Effect::Predict(size) => {
                    let Some(sizing) = &self.app.sizing else { continue };
                    let forecast = Arc::clone(&sizing.forecast);
                    self.feed.spawn_behind(move |feed| {
                        feed.send(Message::predicted(&forecast, size));
                    });
                }
                Effect::Regroup => {
                    let work = self.app.owners.under_way().cloned();
                    self.work_on_history(move |history| {
                        let regrouped = work.and_then(|work| work.carry_out(history));
                        Message::Regrouped(regrouped.map(Box::new))
                    });
                }
                Effect::GrowTree => {
                    let Some(work) = self.app.tree_work.clone() else { continue };
                    self.work_on_history(|history| Message::Grown(work.carry_out(history).into()));
                }
                Effect::ReadDetail(request) => {
                    self.reading = Progress::default();
                    let progress = self.reading.clone();
                    self.feed.spawn_behind(move |feed| {
                        let DetailRequest { stored_at, numbers, .. } = &request;
                        let read =
                            formats::read_again(stored_at, Budget::USUAL, numbers, &progress);
                        let answer = if progress.is_cancelled() {
                            Ok(None)
                        } else {
                            read.map(|track| Some(Box::new(request.answer(track))))
                        };
                        feed.send(Message::Detail(answer));
                    });
                }
                Effect::StopReading => self.reading.cancel(),
                Effect::ReadSource(file) => self.feed.spawn_behind(move |feed| {
                    if let Some(text) = formats::source_text(Path::new(&file)) {
                        feed.send(Message::Source { file, text });
                    }
                }),
                other => handle(other),
            }
        }
        Next::Carry
    }

    /// The history is let go before the answer arrives, or the next change to it would copy it.
    fn work_on_history(&self, work: impl FnOnce(&History) -> Message + Send + 'static) {
        let history = Arc::clone(&self.app.history);
        self.feed.spawn_behind(move |feed| {
            let answer = work(&history);
            drop(history);
            feed.send(answer);
        });
    }

    fn may_write(&self, saving: &Saving) -> bool {
        self.force || saving.may_overwrite || !saving.path.is_file()
    }

    fn save(&mut self, Saving { path, text, may_overwrite }: Saving) {
        let text = text.unwrap_or_else(|| picture(&self.app, &self.theme, self.size).svg());
        let force = self.force || may_overwrite;
        // A pipe or a device waits for its reader. A file is written at once, so `q` cannot cut it.
        let may_wait = path.exists() && !path.is_file();
        let write = move || {
            formats::create(&path, force)?.write_all(text.as_bytes())?;
            Ok(format!("Saved {}.", path.display()))
        };
        if may_wait {
            self.feed.spawn_behind(move |feed| {
                feed.send(notice(write()));
            });
        } else {
            self.report(write());
        }
    }
}
