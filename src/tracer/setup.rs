//! Prepares what a traced program is started with: the run's folder, and a dry run's GPUs.

use std::ffi::OsString;
use std::io;
use std::process::Command;

use super::dry_run::{DryRun, DryRunOptions};
use super::environment::{self, TracedParts};
use super::folder::RunFolder;

/// The files that one traced run needs, which are removed when this is dropped.
pub struct RunSetup {
    /// Without a folder, the program is only sampled.
    pub folder: io::Result<RunFolder>,
    pub dry_run: Option<DryRun>,
}

impl RunSetup {
    /// Only a dry run can fail here, since its program must not start as a real one.
    pub fn new(dry_run: Option<&DryRunOptions>) -> io::Result<Self> {
        let Some(options) = dry_run else {
            return Ok(Self { folder: RunFolder::new(), dry_run: None });
        };
        let folder = RunFolder::new()?;
        Ok(Self { dry_run: Some(DryRun::new(options, folder.path())?), folder: Ok(folder) })
    }

    /// `words` are the program and its arguments.
    pub fn command(&self, words: &[OsString], parts: TracedParts) -> io::Result<Command> {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(program);
        command.args(arguments);
        let traced = self.folder.iter().flat_map(|it| environment::changes(it, words, parts));
        let changes = traced.chain(self.dry_run.iter().flat_map(DryRun::environment));
        environment::apply(changes, &mut command);
        self.dry_run.iter().for_each(|dry_run| dry_run.confine(&mut command));
        Ok(command)
    }
}
