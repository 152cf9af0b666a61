//! Lets the owner ask a running supervisor for its history, through files in its folder.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpumem_core::store::{History, recording};
use gpumem_driver::observe::process;
use gpumem_formats::export::{ExportFormat, export};

use super::folder::{self, LIBRARY_NAME};
use super::tracer::PAUSE;

pub const REQUEST_EXTENSION: &str = "ask";
const ANSWER_EXTENSION: &str = "answer";
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

/// Writes the history beside the request, and then removes that as the sign that it is whole.
pub fn answer(request: &Path, history: &History) {
    let _ = File::create_new(request.with_extension(ANSWER_EXTENSION)).and_then(|file| {
        let mut output = BufWriter::new(file);
        export(history, ExportFormat::Recording, &mut output).and_then(|()| output.flush())
    });
    let _ = fs::remove_file(request);
}

/// Returns the folder of the supervisor that traces a process, if any.
pub fn supervisor_of(pid: u32) -> Option<PathBuf> {
    let maps = process::maps(pid).ok()?;
    let ours = maps.iter().filter(|it| it.path.contains(".ring") || it.path.contains(LIBRARY_NAME));
    let folders = ours.filter_map(|it| Path::new(&it.path).parent()?.strip_prefix("/").ok());
    let root = PathBuf::from(format!("/proc/{pid}/root"));
    folders.map(|it| root.join(it)).find(|it| folder::has_supervisor(it))
}

/// Returns the history that the supervisor in that folder has so far.
pub fn ask(folder: &Path) -> io::Result<History> {
    let suffix = format!(".{REQUEST_EXTENSION}");
    let request = tempfile::Builder::new().suffix(&suffix).tempfile_in(folder)?;
    let began = Instant::now();
    while request.path().exists() {
        if began.elapsed() > ANSWER_WITHIN {
            return Err(io::Error::other("it has not answered in 30 s, and may be stopped"));
        }
        std::thread::sleep(PAUSE);
    }
    let path = request.path().with_extension(ANSWER_EXTENSION);
    let file = File::open(&path)?;
    let _ = fs::remove_file(path);
    recording::read(BufReader::new(file)).map_err(io::Error::other)
}
