//! The way to the screen from other threads.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use gpumem_formats::Recorder;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::app::{Message, Notice};

/// Separates a slow answer from NVML from one that is not coming.
const NVML_PATIENCE: Duration = Duration::from_secs(4);
/// Messages that may wait for the screen before their senders have to.
const BACKLOG: usize = 32;

/// For the threads that feed the screen. Sending waits while the screen is behind.
#[derive(Clone)]
pub struct Feed {
    messages: mpsc::Sender<Result<Message>>,
    recorder: Arc<Recorder>,
    /// When the sampler entered NVML, while it is in there.
    in_nvml_since: Arc<Mutex<Option<Instant>>>,
}

impl Feed {
    /// With the screen's end of it.
    pub(super) fn new(recorder: Recorder) -> (Self, mpsc::Receiver<Result<Message>>) {
        let (messages, receiver) = mpsc::channel(BACKLOG);
        (Self { messages, recorder: recorder.into(), in_nvml_since: Arc::default() }, receiver)
    }

    /// Records are also written to the recording, on the sender's thread. Returns false once the
    /// screen has gone.
    pub fn send(&self, message: Message) -> bool {
        if let Message::Records(records) = &message
            && let Err(problem) = self.recorder.write(records)
        {
            self.send(Message::Notice(Notice::problem(problem)));
        }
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

    /// Runs `work` on a thread that gives way to those that answer keys, and sends its message.
    pub(super) fn spawn_behind(&self, work: impl FnOnce() -> Message + Send + 'static) {
        self.spawn(|feed| {
            crate::platform::lower_thread_priority();
            feed.send(work());
            Ok(())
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

    pub(super) fn is_stale(&self) -> bool {
        self.in_nvml_since
            .lock()
            .is_ok_and(|since| since.is_some_and(|since| since.elapsed() > NVML_PATIENCE))
    }
}
