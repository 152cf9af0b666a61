//! The event loop. It never waits for a driver, a file or a child, and it draws only when something
//! has changed.

use std::io::Write;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use crossterm::event::{Event, EventStream, KeyEventKind};
use futures_core::Stream;
use ratatui::buffer::Buffer;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::args::Options;
use super::files::{self, Recorder};
use super::picture::picture;
use super::signals::{self, Signal, Signals};
use super::terminal::{self, Guard, Terminal};
use crate::app::{App, Effect, Message, Notice, Saving, TICK};
use crate::diagnose::whatif::{self, Question};
use crate::formats;
use crate::ui::{self, Pointer, Theme};

/// A flood of records is drawn no faster than this. Keys are drawn at once.
const FRAME: Duration = Duration::from_millis(40);
/// Separates a slow answer from NVML from one that is not coming.
const NVML_PATIENCE: Duration = Duration::from_secs(4);
/// How often a screen on which nothing moves looks whether NVML still answers.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// Tokio's timers round up to a millisecond, so only a time this far back is due at once.
const OVERDUE: Duration = Duration::from_millis(2);
/// Messages that may wait for the screen before their senders have to.
const BACKLOG: usize = 32;
/// A terminal that cannot be read or written has hung up, which ends the screen as SIGHUP does.
const HUNG_UP: Next = Next::End(Some(1));
/// A shell reports a death by signal as this plus its number.
const SIGNALLED: u8 = 128;

/// For the threads that feed the screen. Sending waits while the screen is behind.
#[derive(Clone)]
pub struct Feed {
    messages: mpsc::Sender<Result<Message>>,
    /// When the sampler entered NVML, while it is in there.
    in_nvml_since: Arc<Mutex<Option<Instant>>>,
}

impl Feed {
    /// False once the screen has gone.
    pub fn send(&self, message: Message) -> bool {
        self.messages.blocking_send(Ok(message)).is_ok()
    }

    /// Runs `work` on a thread. Its error closes the screen.
    pub fn spawn(&self, work: impl FnOnce(&Self) -> Result<()> + Send + 'static) {
        let feed = self.clone();
        std::thread::spawn(move || {
            if let Err(error) = work(&feed) {
                // If the screen has gone, there is no one to tell.
                feed.messages.blocking_send(Err(error)).ok();
            }
        });
    }

    pub fn while_in_nvml<T>(&self, call: impl FnOnce() -> T) -> T {
        let mark = |since| {
            if let Ok(mut slot) = self.in_nvml_since.lock() {
                *slot = since;
            }
        };
        mark(Some(Instant::now()));
        let result = call();
        mark(None);
        result
    }

    fn is_stale(&self) -> bool {
        self.in_nvml_since
            .lock()
            .is_ok_and(|since| since.is_some_and(|since| since.elapsed() > NVML_PATIENCE))
    }
}

pub struct Screen {
    pub app: App,
    pub feed: Feed,
    pub messages: mpsc::Receiver<Result<Message>>,
    pub recorder: Recorder,
    theme: Theme,
    force: bool,
    question: Question,
    pointer: Pointer,
    size: (u16, u16),
}

enum Next {
    Carry,
    Suspend,
    End(Option<i32>),
}

impl Screen {
    pub fn new(app: App, options: &Options) -> Result<Self> {
        let (sender, messages) = mpsc::channel(BACKLOG);
        let feed = Feed { messages: sender, in_nvml_since: Arc::default() };
        let question = super::whatif::question(None, None, options)?;
        let theme = terminal::theme(options);
        Ok(Self {
            app,
            feed,
            messages,
            recorder: Recorder::default(),
            theme,
            force: options.force,
            question,
            pointer: Pointer::default(),
            size: (0, 0),
        })
    }

    /// Shows the screen until the user quits, or until a signal, whose number it then returns.
    /// `handle` gets the effects that depend on what is being shown.
    pub fn run(&mut self, mut handle: impl FnMut(Effect)) -> Result<Option<i32>> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut signals = Signals::new()?;
            loop {
                let (guard, mut terminal) = Guard::enter()?;
                let next = self.show(&mut terminal, &mut signals, &mut handle).await;
                // ratatui would print to a terminal that may be gone, and panic.
                std::mem::forget(terminal);
                drop(guard);
                match next? {
                    Next::End(signal) => return Ok(signal),
                    Next::Suspend | Next::Carry => signals::stop(),
                }
            }
        })
    }

    async fn show(
        &mut self,
        terminal: &mut Terminal,
        signals: &mut Signals,
        handle: &mut impl FnMut(Effect),
    ) -> Result<Next> {
        let mut events = EventStream::new();
        let mut shown = Buffer::default();
        let mut is_idle = true;
        let mut draw_at = Some(Instant::now());
        let mut drawn = Instant::now() - FRAME;
        let mut tick_at = Instant::now();
        loop {
            // Input that is already waiting is handled first, but not for longer than a frame.
            if draw_at
                .take_if(|time| std::mem::take(&mut is_idle) || *time + FRAME <= Instant::now())
                .is_some()
            {
                if self.draw(terminal, &mut shown).is_err() {
                    return Ok(HUNG_UP);
                }
                drawn = Instant::now();
            }
            let mut is_urgent = false;
            let next_event =
                std::future::poll_fn(|context| Pin::new(&mut events).poll_next(context));
            let message = tokio::select! {
                biased;
                signal = signals.next() => return Ok(match signal {
                    Signal::End(number) => Next::End(Some(number)),
                    _ => Next::Suspend,
                }),
                event = next_event => {
                    let Some(Ok(event)) = event else { return Ok(HUNG_UP) };
                    is_urgent = true;
                    self.translate(event)
                }
                () = sleep_until(draw_at.unwrap_or(tick_at)), if draw_at.is_some() => {
                    is_idle = true;
                    None
                }
                () = sleep_until(tick_at) => {
                    let wants_ticks = self.app.playback.wants_ticks();
                    tick_at = Instant::now() + if wants_ticks { TICK } else { IDLE_TICK };
                    let is_stale = self.feed.is_stale();
                    if is_stale != self.app.stale {
                        Some(Message::Stale(is_stale))
                    } else {
                        wants_ticks.then_some(Message::Tick)
                    }
                }
                message = self.messages.recv() => message.transpose()?,
            };
            let Some(message) = message else { continue };
            let only_fades =
                matches!(message, Message::Tick) && self.app.playback.next_tick_is_unseen();
            match self.deliver(message, handle) {
                Next::Carry => {}
                next => return Ok(next),
            }
            if self.app.playback.wants_ticks() {
                tick_at = tick_at.min(Instant::now() + TICK);
            }
            // The first figures are not held back behind the empty first frame.
            let pause =
                if is_urgent || self.app.track().is_none() { Duration::ZERO } else { FRAME };
            if !only_fades {
                let due = (drawn + pause).max(Instant::now() - OVERDUE);
                draw_at = Some(draw_at.map_or(due, |earlier| earlier.min(due)));
            }
        }
    }

    /// `shown` is what the terminal has. A frame that equals it is not sent, since even an empty
    /// difference would write the codes that begin and end one.
    fn draw(&mut self, terminal: &mut Terminal, shown: &mut Buffer) -> std::io::Result<()> {
        terminal.autoresize()?;
        let buffer = terminal.current_buffer_mut();
        let drawn = ui::draw(buffer, &self.app, &self.theme);
        self.size = (buffer.area.width, buffer.area.height);
        self.pointer.set_targets(drawn.targets);
        self.app.note_drawn(drawn.measures);
        if buffer == shown {
            buffer.reset();
            return Ok(());
        }
        shown.clone_from(buffer);
        terminal.flush()?;
        terminal.swap_buffers();
        terminal.backend_mut().flush()
    }

    fn translate(&mut self, event: Event) -> Option<Message> {
        Some(match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => Message::Key(key),
            Event::Paste(text) => Message::Paste(text),
            Event::Resize(columns, rows) => {
                let (rows, columns) = ui::pane_size(columns, rows);
                Message::Resized(rows, columns)
            }
            Event::Mouse(mouse) => Message::Act(self.pointer.action(mouse)?),
            _ => return None,
        })
    }

    fn deliver(&mut self, message: Message, handle: &mut impl FnMut(Effect)) -> Next {
        let mut outcomes = Vec::new();
        if let Message::Records(records) = &message
            && let Err(error) = self.recorder.write(records)
        {
            outcomes.push(Err(error));
        }
        for effect in self.app.update(message) {
            match effect {
                Effect::Quit => return Next::End(None),
                Effect::Suspend => return Next::Suspend,
                Effect::Save(saving) if !self.may_write(&saving) => {
                    self.app.update(Message::Exists(saving));
                }
                Effect::Save(saving) => outcomes.push(self.save(saving)),
                Effect::WhatIf => {
                    let history = Arc::clone(&self.app.history);
                    let run = self.app.cursor.run();
                    let question = self.question.clone();
                    self.feed.spawn(move |feed| {
                        let answer = whatif::answer(&history, run, &question);
                        drop(history);
                        feed.send(Message::Answer(answer));
                        Ok(())
                    });
                }
                Effect::Predict(size) => {
                    let Some(sizing) = &self.app.sizing else { continue };
                    let forecast = Arc::clone(&sizing.forecast);
                    self.feed.spawn(move |feed| {
                        feed.send(Message::predicted(&forecast, size));
                        Ok(())
                    });
                }
                Effect::Regroup => {
                    let work = self.app.owners.under_way().cloned();
                    let history = Arc::clone(&self.app.history);
                    self.feed.spawn(move |feed| {
                        let regrouped = work.and_then(|work| work.carry_out(&history));
                        drop(history);
                        feed.send(Message::Regrouped(regrouped.map(Box::new)));
                        Ok(())
                    });
                }
                Effect::ReadSource(file) => self.feed.spawn(move |feed| {
                    if let Some(text) = formats::source_text(Path::new(&file)) {
                        feed.send(Message::Source { file, text });
                    }
                    Ok(())
                }),
                other => handle(other),
            }
        }
        for outcome in outcomes {
            let is_problem = outcome.is_err();
            self.app.update(Message::Notice(Notice {
                text: outcome.unwrap_or_else(|error| format!("{error:#}")),
                is_problem,
            }));
        }
        Next::Carry
    }

    fn may_write(&self, saving: &Saving) -> bool {
        self.force || saving.may_overwrite || !saving.path.is_file()
    }

    fn save(&self, Saving { path, text, may_overwrite }: Saving) -> Result<String> {
        let text = text.unwrap_or_else(|| picture(&self.app, &self.theme, self.size).svg());
        files::create(&path, self.force || may_overwrite)?.write_all(text.as_bytes())?;
        Ok(format!("Saved {}.", path.display()))
    }
}

/// What a shell expects of a program that a signal ended.
pub fn exit_code(signal: Option<i32>) -> std::process::ExitCode {
    signal.map_or(0, |number| SIGNALLED + number as u8).into()
}
