//! Records which version of each source file ran, and on request its text.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashSet;
use gpumem_core::model::{FastMap, Record, RecordEntry, RecordedSource, Symbol};
use gpumem_formats::source;
use procfs::process::Process;

use super::attach::root_of;
use super::sink::Sink;

/// The end of a run waits no longer than this for a slow file system.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// What is recorded of the source files that the stacks name.
#[derive(Clone, Copy, PartialEq)]
pub enum SourceRecording {
    Nothing,
    Checksums,
    Text,
}

/// Reads source files on a thread of its own, so that the rings never wait for a file system.
pub struct SourceRecorder {
    known: HashSet<(u32, Symbol)>,
    /// Each request has a track and a path, and the text if it is a notebook's cell.
    wanted: Sender<(u32, String, Option<String>)>,
    stores_text: bool,
    /// There is one answer for each file, which is `None` if it cannot be read.
    read: Receiver<Option<Record>>,
    unanswered: usize,
}

/// Where a program's files are, and since when it has been running.
struct SourceReader {
    /// This is the program's root folder, if it is not ours.
    root: Option<File>,
    started: SystemTime,
    with_text: bool,
}

impl SourceReader {
    fn read_file(&self, path: &str) -> Option<RecordedSource> {
        let file = match &self.root {
            Some(root) => format!("/proc/self/fd/{}/{path}", root.as_raw_fd()).into(),
            None => PathBuf::from(path),
        };
        let text = source::source_text(&file)?;
        let is_as_it_ran = file.metadata().ok()?.modified().is_ok_and(|it| it <= self.started);
        let is_own = !path.contains("-packages/") && !path.contains("/lib/python");
        let is_python = is_as_it_ran && Path::new(path).extension().is_some_and(|it| it == "py");
        // The screen could not find a file under another root by itself.
        let with_text = self.with_text || self.root.is_some();
        Some(RecordedSource {
            path: path.into(),
            checksum: is_as_it_ran.then(|| source::checksum(&text)),
            variables: if is_python { source::variables(&text, is_own) } else { Vec::new() },
            text: (with_text && is_as_it_ran).then_some(text),
        })
    }
}

/// A later cell can read any variable, so a cell's own mentions would mislead.
fn of_cell(path: String, text: String) -> RecordedSource {
    let checksum = Some(source::checksum(&text));
    RecordedSource { path, checksum, text: Some(text), variables: Vec::new() }
}

fn start_time(pid: u32) -> Option<SystemTime> {
    let ticks = Process::new(pid as i32).ok()?.stat().ok()?.starttime;
    let uptime = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).ok()?;
    // The tick is rounded up, so that a file which was written just before counts as it ran.
    let after_boot = Duration::from_millis((ticks + 1) * 1000 / procfs::ticks_per_second());
    SystemTime::now().checked_sub(Duration::from(uptime).saturating_sub(after_boot))
}

impl SourceRecorder {
    /// Starts for a program that is starting now.
    pub fn start(what: SourceRecording) -> Option<Self> {
        Self::reading(what, None, SystemTime::now())
    }

    /// Starts for a process that has been running.
    pub fn for_process(what: SourceRecording, pid: u32) -> Option<Self> {
        let root = root_of(pid).map(File::open).transpose().ok()?;
        Self::reading(what, root, start_time(pid)?)
    }

    fn reading(what: SourceRecording, root: Option<File>, started: SystemTime) -> Option<Self> {
        let stores_text = what == SourceRecording::Text;
        let reader = SourceReader { root, started, with_text: stores_text };
        let (wanted, requests) = mpsc::channel();
        let (answers, answered) = mpsc::channel();
        let mut files = FastMap::default();
        let answer = move |(track, path, cell): (u32, String, Option<String>)| {
            let source = cell.map(|text| of_cell(path.clone(), text)).or_else(|| {
                let known = files.entry(path.clone()).or_insert_with(|| reader.read_file(&path));
                // Only the first track gets the text.
                known.as_mut().map(|it| RecordedSource { text: it.text.take(), ..it.clone() })
            });
            answers.send(source.map(|it| Record { track, entry: RecordEntry::Source(it.into()) }))
        };
        (what != SourceRecording::Nothing).then_some(())?;
        std::thread::Builder::new()
            .spawn(move || requests.into_iter().try_for_each(answer))
            .ok()?;
        Some(Self { known: HashSet::default(), wanted, stores_text, read: answered, unanswered: 0 })
    }

    /// Asks for the files of the new stacks among `records`, and returns those that have been read.
    /// With `is_last` it waits for them.
    pub fn read_for(&mut self, records: &[Record], sink: &Sink, is_last: bool) -> Vec<Record> {
        for &Record { track: number, ref entry } in records {
            if let RecordEntry::Stack(node) = entry
                && self.known.insert((number, node.frame.file))
            {
                let track = &sink.history().tracks[number as usize];
                let path = track.names.text(node.frame.file).to_owned();
                let cell = sink.cells.get(&(track.info.pid.unwrap_or(0), path.clone())).cloned();
                self.unanswered += usize::from(self.wanted.send((number, path, cell)).is_ok());
            }
        }
        let deadline = Instant::now() + if is_last { LAST_WAIT } else { Duration::ZERO };
        let mut sources = Vec::new();
        while self.unanswered > 0
            && let Ok(answer) =
                self.read.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.unanswered -= 1;
            sources.extend(answer);
        }
        sources
    }

    /// Returns the sources without the text that is only for the screen.
    pub fn as_stored(&self, sources: &[Record]) -> Vec<Record> {
        let mut stored = sources.to_vec();
        for record in stored.iter_mut().filter(|_| !self.stores_text) {
            if let RecordEntry::Source(source) = &mut record.entry {
                source.text = None;
            }
        }
        stored
    }
}
