//! Connects the supervisor to a screen in another process: records go to standard output, and
//! commands come from standard input. It never waits for the screen, and buffers only so much for
//! it.

use std::io::{self, BufRead, Write};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use gpumem_analysis::debug::DebugRequest;
use gpumem_core::model::{ProgramStop, Record, RecordEntry, TrackInfo};
use gpumem_core::store::History;
use gpumem_core::store::recording::Writer;
use serde::{Deserialize, Serialize};

use super::program::Program;
use super::signals::RawSignal;
use super::terminal::TerminalSize;

/// While the screen has more than this to read, the program's output waits here.
const BUSY_BACKLOG: usize = 1 << 20;
/// At least this many of the last bytes of that output are kept.
const KEPT_OUTPUT: usize = 1 << 20;
/// This many bytes hold about half an hour of training.
const MOST_BACKLOG: usize = 256 << 20;
const LEFT_OUT: &[u8] =
    b"\r\n[gpumem-tui: the screen fell behind, and some output is left out]\r\n";
const FELL_BEHIND: &str =
    "The screen was stopped for too long, so its trace ends early. A recording has all of it.";

/// A request from the screen to the tracer's process: keys to type, a resize, a signal, or a
/// command of the debugger. It is sent as one line of JSON.
#[derive(Serialize, Deserialize)]
pub enum ScreenRequest {
    Type(Vec<u8>),
    Resize(TerminalSize),
    Signal(RawSignal),
    Debug(DebugRequest),
    /// The user has left an attached process, and the screen waits for the last records.
    Detach,
}

/// A writer to standard output that never blocks, because a background thread does the writing.
struct BackgroundWriter {
    chunks: Sender<Vec<u8>>,
    backlog: Arc<AtomicUsize>,
}

impl BackgroundWriter {
    fn new(backlog: Arc<AtomicUsize>) -> Self {
        let (chunks, waiting) = mpsc::channel::<Vec<u8>>();
        let unsent = Arc::clone(&backlog);
        std::thread::spawn(move || {
            for chunk in waiting {
                // A screen that is gone shows as the end of standard input, so the error can be
                // ignored.
                let _ = io::stdout().write_all(&chunk).and_then(|()| io::stdout().flush());
                unsent.fetch_sub(chunk.len(), Relaxed);
            }
        });
        Self { chunks, backlog }
    }
}

impl Write for BackgroundWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.backlog.fetch_add(bytes.len(), Relaxed);
        self.chunks.send(bytes.into()).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The tracer's end of the pipes to the screen's process.
pub struct ScreenConnection {
    writer: Writer<BackgroundWriter>,
    backlog: Arc<AtomicUsize>,
    controls: Receiver<ScreenRequest>,
    output: Vec<u8>,
    has_fallen_behind: bool,
    pub asks_to_detach: bool,
}

impl ScreenConnection {
    pub fn new() -> io::Result<Self> {
        let (sender, controls) = mpsc::channel();
        std::thread::spawn(move || {
            let lines = io::stdin().lock().lines().map_while(Result::ok);
            let mut requests = lines.filter_map(|line| serde_json::from_str(&line).ok());
            requests.try_for_each(|request: ScreenRequest| sender.send(request))
        });
        let backlog = Arc::default();
        let writer = Writer::new(BackgroundWriter::new(Arc::clone(&backlog)))?;
        Ok(Self {
            writer,
            backlog,
            controls,
            output: Vec::new(),
            has_fallen_behind: false,
            asks_to_detach: false,
        })
    }

    /// The thread that takes the bytes lasts as long as the writer, so this cannot fail.
    fn write(&mut self, records: &[Record]) {
        let _ = records.iter().try_for_each(|record| self.writer.write(record));
        let _ = self.writer.flush();
    }

    pub fn show_trace(&mut self, records: &[Record], history: &History) {
        if self.has_fallen_behind {
            return;
        }
        self.write(records);
        self.has_fallen_behind = self.backlog.load(Relaxed) > MOST_BACKLOG;
        if self.has_fallen_behind {
            for (number, track) in (0..).zip(&history.tracks) {
                let mut info = TrackInfo { is_cut_off: true, ..track.info.clone() };
                info.notes.push(FELL_BEHIND.into());
                self.write(&[Record { track: number, entry: RecordEntry::Info(Box::new(info)) }]);
            }
        }
    }

    pub fn show_stop(&mut self, stop: Option<&ProgramStop>) {
        self.write(&[Record { track: 0, entry: RecordEntry::Stop(stop.cloned().map(Box::new)) }]);
    }

    pub fn has_fallen_behind(&self) -> bool {
        self.has_fallen_behind
    }

    pub fn keep_output(&mut self, written: &[u8]) {
        if self.output.len() > 2 * KEPT_OUTPUT {
            self.output.splice(..self.output.len() - KEPT_OUTPUT, LEFT_OUT.iter().copied());
        }
        self.output.extend(written);
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }

    /// The screen gets the program's output and exit, which a recording does not hold.
    pub fn show_program(&mut self, status: Option<ExitStatus>) {
        let is_due = status.is_some() || self.backlog.load(Relaxed) < BUSY_BACKLOG;
        if is_due && !self.output.is_empty() {
            let entry = RecordEntry::Output(self.take_output());
            self.write(&[Record { track: 0, entry }]);
        }
        if let Some(status) = status {
            self.write(&[Record { track: 0, entry: RecordEntry::Exit(status.into()) }]);
        }
    }

    pub fn has_sent_all(&self) -> bool {
        self.backlog.load(Relaxed) == 0 && self.output.is_empty()
    }

    /// Returns whether the screen is still there. An attached process is no `program` of ours.
    pub fn pass_controls(
        &mut self,
        mut program: Option<&mut Program>,
        mut debug: impl FnMut(DebugRequest),
    ) -> bool {
        loop {
            let terminal = program.iter_mut().flat_map(|it| &mut it.terminal);
            match self.controls.try_recv() {
                Ok(ScreenRequest::Type(bytes)) => terminal.for_each(|it| it.type_in(&bytes)),
                Ok(ScreenRequest::Resize(terminal_size)) => {
                    terminal.for_each(|it| it.resize(terminal_size))
                }
                Ok(ScreenRequest::Signal(sent)) => program.iter_mut().for_each(|it| it.relay(sent)),
                Ok(ScreenRequest::Debug(request)) => debug(request),
                Ok(ScreenRequest::Detach) => self.asks_to_detach = true,
                Err(TryRecvError::Empty) => return true,
                Err(TryRecvError::Disconnected) => return false,
            }
        }
    }
}
