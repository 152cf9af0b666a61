//! The event loop. It never waits for a driver, a file or a child, and it draws only when something
//! has changed.

use std::mem::take;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::Result;
use crossterm::event::{Event, KeyEventKind};
use gpumem_analysis::whatif::WhatIfQuestion;
use gpumem_core::model::{Record, RecordEntry};
use gpumem_formats::Recorder;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::feed::ScreenSender;
use super::saver::Saver;
use super::screenshot::screenshot;
use super::signals;
use super::terminal::{self, BufferedTerminal, TerminalGuard};
use super::terminal_io::TerminalIo;
use crate::app::{App, AppMessage, Effect, Notice, TICK};
use crate::platform::{self, Signal, SignalListener};
use crate::ui::{self, MouseState, Theme};

/// A flood of records is drawn no faster than this. Keys are drawn at once.
const FRAME: Duration = Duration::from_millis(40);
/// How often an idle screen checks whether NVML still answers.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// Tokio's timers round up to a millisecond, so only a time this far back is due at once.
const OVERDUE: Duration = Duration::from_millis(2);
/// A terminal that cannot be read or written has hung up, which ends the screen as SIGHUP does.
const HUNG_UP: LoopControl = LoopControl::End(Some(1));
/// A loop that has not handled a signal after this long is stuck, for example on a recording's full
/// pipe.
const STUCK: Duration = Duration::from_secs(5);
/// Keys wait this long for a save, since they may answer its question or quit before its error.
const SAVE_WAIT: Duration = Duration::from_secs(1);

/// The command-line options that configure the screen.
pub struct ScreenSettings {
    pub theme: Theme,
    /// Whether saving overwrites a file without asking.
    pub force: bool,
    /// The allocator settings that the What-if view tries.
    pub question: WhatIfQuestion,
    /// The recorder, which receives every record that is sent to the screen.
    pub recorder: Recorder,
}

/// The interactive screen's event loop. It owns the app, delivers input and messages to it, draws
/// it and performs its effects.
pub struct EventLoop {
    pub app: App,
    pub feed: ScreenSender,
    pub messages: mpsc::Receiver<Result<AppMessage>>,
    recorder: Recorder,
    theme: Theme,
    saver: Saver,
    /// When the save began whose outcome has not arrived yet.
    saving_since: Option<Instant>,
    pointer: MouseState,
    size: (u16, u16),
}

/// What the event loop does next: continue, suspend the process, or exit, with the signal's number
/// if one caused it.
enum LoopControl {
    Continue,
    Suspend,
    End(Option<i32>),
}

impl EventLoop {
    pub fn new(mut app: App, settings: ScreenSettings) -> Self {
        let ScreenSettings { theme, force, question, recorder } = settings;
        app.what_if.question = question;
        let (feed, messages) = ScreenSender::new(recorder.shared());
        let (saver, pointer) = (Saver::new(force), MouseState::default());
        Self {
            app,
            feed,
            messages,
            recorder,
            theme,
            saver,
            saving_since: None,
            pointer,
            size: (0, 0),
        }
    }

    /// Shows the screen until the user quits or a signal ends it, and returns the signal's number
    /// in that case. `handle` receives the effects that depend on the data source.
    pub fn run(&mut self, mut handle: impl FnMut(Effect)) -> Result<Option<i32>> {
        let _running = self.exit_if_stuck()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ending = runtime.block_on(async {
            let mut signals = SignalListener::new()?;
            loop {
                let (guard, mut terminal) = TerminalGuard::enter()?;
                let next = self.show(&mut terminal, &mut signals, &mut handle).await;
                // ratatui would print to a terminal that may be gone, and panic.
                std::mem::forget(terminal);
                drop(guard);
                match next? {
                    LoopControl::End(signal) => return Ok(signal),
                    // Its supervisor would stop too, and so could not let a stopped job go on.
                    _ if self.app.is_program_alive() && self.app.terminal().is_none() => {
                        let notice =
                            Notice::problem("Suspending could hold up the job; q detaches");
                        self.app.update(AppMessage::Notice(notice));
                    }
                    LoopControl::Suspend | LoopControl::Continue => platform::suspend(),
                }
            }
        });
        // Finishing the files can get stuck too.
        self.saver.wait();
        drop(take(&mut self.recorder));
        ending
    }

    /// Starts a watchdog that ends the process after a signal, unless the returned guard is dropped
    /// in time.
    fn exit_if_stuck(&self) -> Result<impl Sized + use<>> {
        let (running, ended) = std::sync::mpsc::channel::<()>();
        let recorder = self.recorder.shared();
        signals::on_termination(move |number| {
            if ended.recv_timeout(STUCK) == Err(RecvTimeoutError::Timeout) {
                signals::exit_after(number, || {
                    terminal::restore();
                    drop(recorder);
                });
            }
        })?;
        Ok(running)
    }

    async fn show(
        &mut self,
        terminal: &mut BufferedTerminal,
        signals: &mut SignalListener,
        handle: &mut impl FnMut(Effect),
    ) -> Result<LoopControl> {
        let mut terminal_io = TerminalIo::new(terminal, self.theme);
        let mut is_idle = true;
        let mut draw_at = Some(Instant::now());
        let mut drawn = Instant::now() - FRAME;
        let mut tick_at = Instant::now();
        loop {
            // Input that is already waiting is handled first, but not for longer than a frame.
            let is_due = |time: &mut Instant| take(&mut is_idle) || *time + FRAME <= Instant::now();
            if draw_at.take_if(is_due).is_some() {
                if self.draw(&mut terminal_io).await.is_err() {
                    return Ok(HUNG_UP);
                }
                drawn = Instant::now();
            }
            let mut is_urgent = false;
            self.saving_since.take_if(|since| since.elapsed() >= SAVE_WAIT);
            let message = tokio::select! {
                biased;
                signal = signals.next() => return Ok(match signal {
                    Signal::End(number) => LoopControl::End(Some(number)),
                    _ => LoopControl::Suspend,
                }),
                event = terminal_io.next_event(), if self.saving_since.is_none() => {
                    let Some(event) = event else { return Ok(HUNG_UP) };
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
                    let is_stale = self.feed.is_nvml_stale();
                    if is_stale != self.app.is_nvml_stale {
                        Some(AppMessage::NvmlStale(is_stale))
                    } else {
                        wants_ticks.then_some(AppMessage::Tick)
                    }
                }
                message = self.messages.recv() => message.transpose()?,
            };
            let Some(message) = message else { continue };
            // The user is waiting for a stop, as for the answer to a key.
            let is_stop = |record: &Record| matches!(record.entry, RecordEntry::Stop(_));
            let is_awaited =
                matches!(&message, AppMessage::Records(all) if all.last().is_some_and(is_stop));
            if matches!(message, AppMessage::Notice(_) | AppMessage::FileExists(_)) {
                self.saving_since = None;
            }
            let only_fades =
                matches!(message, AppMessage::Tick) && self.app.playback.next_tick_is_unseen();
            if is_urgent {
                terminal_io.note_input();
            }
            match self.deliver(message, &mut terminal_io, handle).await {
                LoopControl::Continue => {}
                next => return Ok(next),
            }
            if self.app.playback.wants_ticks() {
                tick_at = tick_at.min(Instant::now() + TICK);
            }
            // The first figures are not held back behind the empty first frame.
            let pause = if is_urgent || is_awaited || self.app.track().is_none() {
                Duration::ZERO
            } else {
                FRAME
            };
            if !only_fades {
                let due = (drawn + pause).max(Instant::now() - OVERDUE);
                draw_at = Some(draw_at.map_or(due, |earlier| earlier.min(due)));
            }
        }
    }

    async fn draw(&mut self, terminal_io: &mut TerminalIo<'_>) -> std::io::Result<()> {
        let mut frame = terminal_io.blank_frame()?;
        let theme = self.theme;
        let draw = move |app: &mut App| (ui::draw(&mut frame, app, &theme), frame);
        let (drawn, frame) = terminal_io.work(&mut self.app, draw).await;
        self.size = (frame.area.width, frame.area.height);
        self.pointer.targets = drawn.targets;
        self.app.apply_draw_metrics(drawn.metrics);
        terminal_io.show(frame)
    }

    fn translate(&mut self, event: Event) -> Option<AppMessage> {
        Some(match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => AppMessage::Key(key),
            Event::Paste(text) => AppMessage::Paste(text),
            Event::Resize(columns, rows) => {
                let (rows, columns) = ui::pane_size(columns, rows);
                AppMessage::Resized(rows, columns)
            }
            Event::Mouse(mouse) => AppMessage::Act(self.pointer.action(mouse)?),
            _ => return None,
        })
    }

    async fn deliver(
        &mut self,
        mut message: AppMessage,
        terminal_io: &mut TerminalIo<'_>,
        handle: &mut impl FnMut(Effect),
    ) -> LoopControl {
        // Queued cursor keys are handled together, so that a held key does not build a backlog.
        while let AppMessage::Key(key) = message
            && self.app.only_moves_cursor(key)
            && let Some(next) = terminal_io.next_key_if(|next| self.app.only_moves_cursor(next))
        {
            self.app.press(key);
            message = AppMessage::Key(next);
        }
        let effects = terminal_io.work(&mut self.app, |app| app.update(message)).await;
        for effect in effects {
            match effect {
                Effect::Quit => return LoopControl::End(None),
                Effect::Suspend => return LoopControl::Suspend,
                Effect::Save(saving) => {
                    let screen =
                        || self.app.for_export(|app| screenshot(app, &self.theme, self.size)).svg();
                    let text = saving.text.clone().unwrap_or_else(screen);
                    self.saver.save(saving, text, &self.feed);
                    self.saving_since = Some(Instant::now());
                }
                Effect::Job(job) => self.feed.spawn_low_priority(|| {
                    job();
                    AppMessage::JobEnded
                }),
                other => handle(other),
            }
        }
        LoopControl::Continue
    }
}

/// Returns success, or the exit code that a shell expects of a program ended by this signal.
pub fn exit_code(signal: Option<i32>) -> std::process::ExitCode {
    signal.map_or(0, gpumem_core::signal::exit_code).into()
}
