//! The channel through which other threads send messages to the screen.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use gpumem_formats::Recorder;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::app::{AppMessage, Notice};

/// NVML counts as not answering once a call has taken this long.
const NVML_TIMEOUT: Duration = Duration::from_secs(4);
/// How many messages can be queued before senders block.
const BACKLOG: usize = 32;

/// A handle that other threads use to send messages to the screen. Sending blocks while the
/// screen's queue is full.
#[derive(Clone)]
pub struct ScreenSender {
    messages: mpsc::Sender<Result<AppMessage>>,
    recorder: Arc<Recorder>,
    /// The time at which the sampler's current NVML call began.
    in_nvml_since: Arc<Mutex<Option<Instant>>>,
}

impl ScreenSender {
    /// Creates the sender, and the receiver for the event loop.
    pub(super) fn new(recorder: Recorder) -> (Self, mpsc::Receiver<Result<AppMessage>>) {
        let (messages, receiver) = mpsc::channel(BACKLOG);
        (Self { messages, recorder: recorder.into(), in_nvml_since: Arc::default() }, receiver)
    }

    /// Sends a message. Records are also written to the recording, on the calling thread. Returns
    /// false once the screen has closed.
    pub fn send(&self, message: AppMessage) -> bool {
        if let AppMessage::Records(records) = &message
            && let Err(problem) = self.recorder.write(records)
        {
            self.send(AppMessage::Notice(Notice::problem(problem)));
        }
        self.messages.blocking_send(Ok(message)).is_ok()
    }

    /// Runs `work` on a new thread. If it returns an error, the screen closes with that error.
    pub fn spawn(&self, work: impl FnOnce(&Self) -> Result<()> + Send + 'static) {
        let screen = self.clone();
        std::thread::spawn(move || {
            if let Err(error) = work(&screen) {
                // If the screen has gone, there is no one to tell.
                screen.messages.blocking_send(Err(error)).ok();
            }
        });
    }

    /// Runs `work` on a low-priority thread, and sends the message that it returns.
    pub(super) fn spawn_low_priority(&self, work: impl FnOnce() -> AppMessage + Send + 'static) {
        self.spawn(|screen| {
            crate::platform::lower_thread_priority();
            screen.send(work());
            Ok(())
        });
    }

    /// Runs an NVML call and notes when it began, so that the screen can tell if NVML hangs.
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

    pub(super) fn is_nvml_stale(&self) -> bool {
        let since = self.in_nvml_since.lock().ok().and_then(|since| *since);
        since.is_some_and(|since| since.elapsed() > NVML_TIMEOUT)
    }
}
