//! The event loop. It never waits for a driver, a file or a child, and it draws only when something
//! has changed.

use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::Result;
use crossterm::event::{Event, KeyEventKind};
use gpumem_analysis::whatif::Question;
use gpumem_formats::Recorder;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::feed::Feed;
use super::picture::picture;
use super::saver::Saver;
use super::signals;
use super::stage::Stage;
use super::terminal::{self, Guard, Terminal};
use crate::app::{App, Effect, Message, TICK};
use crate::platform::{self, Signal, Signals};
use crate::ui::{self, Pointer, Theme};

/// A flood of records is drawn no faster than this. Keys are drawn at once.
const FRAME: Duration = Duration::from_millis(40);
/// How often an idle screen checks whether NVML still answers.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// Tokio's timers round up to a millisecond, so only a time this far back is due at once.
const OVERDUE: Duration = Duration::from_millis(2);
/// A terminal that cannot be read or written has hung up, which ends the screen as SIGHUP does.
const HUNG_UP: Next = Next::End(Some(1));
/// A loop that has not handled a signal after this long is stuck, for example on a recording's full
/// pipe.
const STUCK: Duration = Duration::from_secs(5);

/// The command-line options that configure the screen.
pub struct Settings {
    pub theme: Theme,
    /// Whether saving overwrites a file without asking.
    pub force: bool,
    /// The allocator settings that the What-if view tries.
    pub question: Question,
    /// The recorder, which receives every record that is sent to the screen.
    pub recorder: Recorder,
}

/// The interactive screen's event loop. It owns the app, delivers input and messages to it, draws
/// it and performs its effects.
pub struct Screen {
    pub app: App,
    pub feed: Feed,
    pub messages: mpsc::Receiver<Result<Message>>,
    recorder: Recorder,
    theme: Theme,
    saver: Saver,
    pointer: Pointer,
    size: (u16, u16),
}

/// What the event loop does next: continue, suspend the process, or exit, with the signal's number
/// if one caused it.
enum Next {
    Carry,
    Suspend,
    End(Option<i32>),
}

impl Screen {
    pub fn new(mut app: App, Settings { theme, force, question, recorder }: Settings) -> Self {
        app.what_if.question = question;
        let (feed, messages) = Feed::new(recorder.shared());
        Self {
            app,
            feed,
            messages,
            recorder,
            theme,
            saver: Saver::new(force),
            pointer: Pointer::default(),
            size: (0, 0),
        }
    }

    /// Shows the screen until the user quits or a signal ends it, and returns the signal's number
    /// in that case. `handle` receives the effects that depend on the data source.
    pub fn run(&mut self, mut handle: impl FnMut(Effect)) -> Result<Option<i32>> {
        let _running = self.exit_if_stuck()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ending = runtime.block_on(async {
            let mut signals = Signals::new()?;
            loop {
                let (guard, mut terminal) = Guard::enter()?;
                let next = self.show(&mut terminal, &mut signals, &mut handle).await;
                // ratatui would print to a terminal that may be gone, and panic.
                std::mem::forget(terminal);
                drop(guard);
                match next? {
                    Next::End(signal) => return Ok(signal),
                    Next::Suspend | Next::Carry => platform::suspend(),
                }
            }
        });
        // Finishing the files can get stuck too.
        self.saver.wait();
        drop(std::mem::take(&mut self.recorder));
        ending
    }

    /// Starts a watchdog that ends the process after a signal, unless the returned guard is dropped
    /// in time.
    fn exit_if_stuck(&self) -> Result<impl Sized + use<>> {
        let (running, ended) = std::sync::mpsc::channel::<()>();
        let recorder = self.recorder.shared();
        signals::on_end(move |number| {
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
        terminal: &mut Terminal,
        signals: &mut Signals,
        handle: &mut impl FnMut(Effect),
    ) -> Result<Next> {
        let mut stage = Stage::new(terminal, self.theme);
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
                if self.draw(&mut stage).await.is_err() {
                    return Ok(HUNG_UP);
                }
                drawn = Instant::now();
            }
            let mut is_urgent = false;
            let message = tokio::select! {
                biased;
                signal = signals.next() => return Ok(match signal {
                    Signal::End(number) => Next::End(Some(number)),
                    _ => Next::Suspend,
                }),
                event = stage.next_event() => {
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
            if is_urgent {
                stage.note_input();
            }
            match self.deliver(message, &mut stage, handle).await {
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

    async fn draw(&mut self, stage: &mut Stage<'_>) -> std::io::Result<()> {
        let mut frame = stage.blank_frame()?;
        let theme = self.theme;
        let draw = move |app: &mut App| (ui::draw(&mut frame, app, &theme), frame);
        let (drawn, frame) = stage.work(&mut self.app, draw).await;
        self.size = (frame.area.width, frame.area.height);
        self.pointer.set_targets(drawn.targets);
        self.app.note_drawn(drawn.measures);
        stage.show(frame)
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

    async fn deliver(
        &mut self,
        mut message: Message,
        stage: &mut Stage<'_>,
        handle: &mut impl FnMut(Effect),
    ) -> Next {
        // Queued cursor keys are handled together, so that a held key does not build a backlog.
        while let Message::Key(key) = message
            && self.app.only_moves(key)
            && let Some(next) = stage.next_key_if(|next| self.app.only_moves(next))
        {
            self.app.move_past(key);
            message = Message::Key(next);
        }
        let effects = stage.work(&mut self.app, |app| app.update(message)).await;
        for effect in effects {
            match effect {
                Effect::Quit => return Next::End(None),
                Effect::Suspend => return Next::Suspend,
                Effect::Save(saving) => {
                    let screen = || picture(&self.app, &self.theme, self.size).svg();
                    let text = saving.text.clone().unwrap_or_else(screen);
                    self.saver.save(saving, text, &self.feed);
                }
                Effect::Job(job) => self.feed.spawn_behind(|| {
                    job();
                    Message::JobEnded
                }),
                other => handle(other),
            }
        }
        Next::Carry
    }
}

/// Returns success, or the exit code that a shell expects of a program ended by this signal.
pub fn exit_code(signal: Option<i32>) -> std::process::ExitCode {
    signal.map_or(0, gpumem_core::signal::exit_code).into()
}
