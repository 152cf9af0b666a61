//! Records which version of each source file ran, and on request its text.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashSet;
use gpumem_core::model::{FastMap, Record, RecordEntry, RecordedSource, Symbol};
use gpumem_core::store::History;
use gpumem_formats::source;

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
    wanted: Sender<(u32, String)>,
    /// There is one answer for each file, which is `None` if it cannot be read.
    read: Receiver<Option<Record>>,
    unanswered: usize,
}

fn read(path: &str, started: SystemTime, with_text: bool) -> Option<RecordedSource> {
    let text = source::source_text(Path::new(path))?;
    let is_as_it_ran = Path::new(path).metadata().ok()?.modified().is_ok_and(|it| it <= started);
    let checksum = is_as_it_ran.then(|| source::checksum(&text));
    let is_own = !path.contains("-packages/") && !path.contains("/lib/python");
    let is_python = is_as_it_ran && path.ends_with(".py");
    Some(RecordedSource {
        path: path.into(),
        checksum,
        variables: if is_python { source::variables(&text, is_own) } else { Vec::new() },
        text: (with_text && is_as_it_ran).then_some(text),
    })
}

impl SourceRecorder {
    pub fn start(what: SourceRecording) -> Option<Self> {
        let started = SystemTime::now();
        let (wanted, requests) = mpsc::channel::<(u32, String)>();
        let (answers, answered) = mpsc::channel();
        let mut files = FastMap::default();
        let answer = move |(track, path): (u32, String)| {
            let first = || read(&path, started, what == SourceRecording::Text);
            let known = files.entry(path.clone()).or_insert_with(first).as_mut();
            // Only the first track gets the text.
            let source = known.map(|it| RecordedSource { text: it.text.take(), ..it.clone() });
            answers.send(source.map(|it| Record { track, entry: RecordEntry::Source(it.into()) }))
        };
        (what != SourceRecording::Nothing).then_some(())?;
        std::thread::Builder::new()
            .spawn(move || requests.into_iter().try_for_each(answer))
            .ok()?;
        Some(Self { known: HashSet::default(), wanted, read: answered, unanswered: 0 })
    }

    /// Asks for the files of the new stacks among `records`, and appends those that have been read.
    /// With `is_last` it waits for them.
    pub fn add_to(&mut self, records: &mut Vec<Record>, history: &History, is_last: bool) {
        for Record { track, entry } in records.iter() {
            if let RecordEntry::Stack(node) = entry
                && self.known.insert((*track, node.frame.file))
            {
                let path = history.tracks[*track as usize].names.text(node.frame.file);
                self.unanswered += usize::from(self.wanted.send((*track, path.into())).is_ok());
            }
        }
        let deadline = Instant::now() + if is_last { LAST_WAIT } else { Duration::ZERO };
        while self.unanswered > 0
            && let Ok(answer) =
                self.read.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.unanswered -= 1;
            records.extend(answer);
        }
    }
}
