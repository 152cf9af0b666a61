//! Terminal input and output for the event loop. It keeps reading keys while the app is busy.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::time::Duration;

use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use futures_core::Stream;
use ratatui::backend::Backend;
use ratatui::buffer::Buffer;
use tokio::time::{Instant, sleep_until};

use super::terminal::BufferedTerminal;
use crate::app::{App, TICK};
use crate::ui::{self, Theme};

/// If a key has produced no frame after this long, a spinner appears, within one display refresh.
const SPINNER_DELAY: Duration = Duration::from_millis(8);
/// After this long, a message explains the wait, and Esc discards the queued keys.
const LONG_WAIT: Duration = Duration::from_millis(300);

/// The terminal's input and output: it sends frames, queues keys that arrive while the app is busy,
/// and shows a spinner meanwhile.
pub struct TerminalIo<'a> {
    terminal: &'a mut BufferedTerminal,
    theme: Theme,
    events: EventStream,
    /// The frame that the terminal is showing.
    shown: Buffer,
    /// The input events that arrived while the app was busy.
    typed_ahead: VecDeque<Event>,
    /// The arrival time of the oldest input that no frame has answered yet.
    awaited_since: Option<Instant>,
    has_hung_up: bool,
}

impl<'a> TerminalIo<'a> {
    pub fn new(terminal: &'a mut BufferedTerminal, theme: Theme) -> Self {
        Self {
            terminal,
            theme,
            events: EventStream::new(),
            shown: Buffer::default(),
            typed_ahead: VecDeque::new(),
            awaited_since: None,
            has_hung_up: false,
        }
    }

    async fn read(&mut self) -> Option<Event> {
        let next = std::future::poll_fn(|context| Pin::new(&mut self.events).poll_next(context));
        let event = next.await.and_then(Result::ok);
        self.has_hung_up = event.is_none();
        event
    }

    /// Returns the next input event, or `None` once the terminal has hung up.
    pub async fn next_event(&mut self) -> Option<Event> {
        match self.typed_ahead.pop_front() {
            None if !self.has_hung_up => self.read().await,
            waiting => waiting,
        }
    }

    /// Takes the next queued event if it is a key that satisfies `is_wanted`.
    pub fn next_key_if(&mut self, is_wanted: impl Fn(KeyEvent) -> bool) -> Option<KeyEvent> {
        let key = self.typed_ahead.front()?.as_key_press_event().filter(|&key| is_wanted(key))?;
        self.typed_ahead.pop_front();
        Some(key)
    }

    pub fn note_input(&mut self) {
        self.awaited_since.get_or_insert_with(Instant::now);
    }

    /// Returns an empty frame of the terminal's current size.
    pub fn blank_frame(&mut self) -> io::Result<Buffer> {
        self.terminal.autoresize()?;
        let blank = Buffer::empty(self.terminal.current_buffer_mut().area);
        // A resize has cleared the terminal.
        if blank.area != self.shown.area {
            self.shown = blank.clone();
        }
        Ok(blank)
    }

    /// A frame that equals the last is not sent, since even an empty difference would write the
    /// codes that begin and end one.
    fn send(&mut self, frame: Buffer) -> io::Result<()> {
        if frame == self.shown {
            return Ok(());
        }
        let backend = self.terminal.backend_mut();
        backend.draw(self.shown.diff_iter(&frame))?;
        self.shown = frame;
        backend.flush()
    }

    pub fn show(&mut self, frame: Buffer) -> io::Result<()> {
        self.awaited_since = self.typed_ahead.iter().any(Event::is_key).then(Instant::now);
        self.send(frame)
    }

    fn keep_for_later(&mut self, event: Event) {
        let is_long = self.awaited_since.is_some_and(|since| since.elapsed() >= LONG_WAIT);
        if let Event::Key(key) = event {
            match (key.code, key.modifiers) {
                _ if key.is_release() => return,
                (KeyCode::Esc, _) if is_long => return self.typed_ahead.retain(|it| !it.is_key()),
                (KeyCode::Char('c'), KeyModifiers::CONTROL) if is_long => self.typed_ahead.clear(),
                _ => {}
            }
            self.note_input();
        }
        self.typed_ahead.push_back(event);
    }

    /// Calls `work` on the app. If that may be slow, it runs on another thread while this one keeps
    /// reading keys and shows a spinner.
    pub async fn work<T: Send + 'static>(
        &mut self,
        app: &mut App,
        work: impl FnOnce(&mut App) -> T + Send + 'static,
    ) -> T {
        if !app.may_be_slow() {
            return work(app);
        }
        let mut lent = std::mem::replace(app, App::new(app.mode));
        let mut task = tokio::task::spawn_blocking(move || (work(&mut lent), lent));
        let mut marked_at = None;
        loop {
            let first_mark_at = self.awaited_since.map(|since| since + SPINNER_DELAY);
            let mark_at = marked_at.map(|time| time + TICK).or(first_mark_at);
            tokio::select! {
                biased;
                outcome = &mut task => {
                    let result;
                    (result, *app) =
                        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
                    return result;
                }
                () = sleep_until(mark_at.unwrap_or_else(Instant::now)), if mark_at.is_some() => {
                    marked_at = Some(Instant::now());
                    let waited = self.awaited_since.map(|since| since.elapsed()).unwrap_or_default();
                    let mut frame = self.shown.clone();
                    ui::draw_waiting(&mut frame, &self.theme, waited, waited >= LONG_WAIT);
                    self.has_hung_up |= self.send(frame).is_err();
                }
                event = self.read(), if !self.has_hung_up => {
                    if let Some(event) = event {
                        self.keep_for_later(event);
                    }
                }
            }
        }
    }
}
