//! A run that we make for our own ends: out of sight, and only until it has shown enough.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::folder::Folder;
use super::program::Program;
use super::signals::Inherited;
use super::supervisor::Supervisor;
use super::tracer::{LONGEST_INTERVAL, PAUSE};
use crate::model::{Ending, Record};
use crate::store::History;

/// Judging a history takes some milliseconds, in which the rings are not drained.
const JUDGE_EVERY: Duration = Duration::from_millis(200);
/// The first is what Ctrl-C sends, so that a program's own clearing up runs.
const WAYS_TO_STOP: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL];
/// Before the next of those.
const PATIENCE: Duration = Duration::from_secs(10);
/// For what the program leaves running, which would hold the card during the next run.
const PATIENCE_WITH_CHILDREN: Duration = Duration::from_secs(2);

pub trait Judge {
    fn record(&mut self, records: &[Record]);
    fn has_seen_enough(&mut self, history: &History) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrialEnd {
    ByItself(ExitStatus),
    HasShownEnough,
    /// We got this signal, and stopped it for that.
    Abandoned(i32),
}

pub struct Trial {
    program: Program,
    supervisor: Supervisor,
    inherited: Inherited,
}

impl Trial {
    /// All that the program prints goes to `log`.
    pub fn start(
        words: &[OsString],
        settings: Option<(&str, &str)>,
        log: File,
    ) -> io::Result<Self> {
        let name = words.first().ok_or(io::ErrorKind::NotFound)?;
        let folder = Folder::new()?;
        let mut environment = folder.environment(name, true, true);
        environment.extend(settings.map(|(variable, value)| (variable, value.into())));
        let inherited = Inherited::take_over()?;
        let program = Program::start_aside(words, environment, log, inherited)?;
        let supervisor = Supervisor::new(Ok(folder), program.pid(), LONGEST_INTERVAL);
        Ok(Self { program, supervisor, inherited })
    }

    pub fn follow(mut self, judge: &mut impl Judge) -> io::Result<(TrialEnd, History)> {
        let mut end = None;
        let mut ways = WAYS_TO_STOP.into_iter();
        let mut next_way_at = Instant::now();
        let mut judged_at = Instant::now();
        let status = loop {
            let is_busy = self.supervisor.poll();
            judge.record(&self.supervisor.take_records());
            if let Some(status) = self.program.status()? {
                break status;
            }
            if let Some(signal) = self.program.take_request_to_end() {
                end = Some(TrialEnd::Abandoned(signal));
                next_way_at = Instant::now();
            }
            if end.is_none() && judged_at.elapsed() >= JUDGE_EVERY {
                let is_enough = judge.has_seen_enough(self.supervisor.history());
                end = is_enough.then_some(TrialEnd::HasShownEnough);
                judged_at = Instant::now();
            }
            if end.is_some() && Instant::now() >= next_way_at {
                self.program.signal_group(ways.next());
                next_way_at = Instant::now() + PATIENCE;
            }
            if !is_busy {
                std::thread::sleep(PAUSE);
            }
        };
        self.supervisor.finish(status);
        judge.record(&self.supervisor.take_records());
        self.end_children();
        self.inherited.give_back()?;
        Ok((end.unwrap_or(TrialEnd::ByItself(status)), self.supervisor.history().clone()))
    }

    /// Its group, and the traced processes that have left that for a session of their own.
    fn end_children(&self) {
        let infos = self.supervisor.history().tracks.iter().map(|track| &track.info);
        let strays = infos.filter(|info| info.ended == Some(Ending::OutlivedMain));
        let strays: Vec<_> =
            strays.filter_map(|info| Some(Pid::from_raw(info.pid? as i32))).collect();
        // Says whether any is left. With `None`, that is all that it does.
        let send = |signal: Option<Signal>| {
            let reached = strays.iter().filter(|&&pid| kill(pid, signal).is_ok()).count();
            self.program.signal_group(signal) || reached > 0
        };
        let since = Instant::now();
        let mut are_left = send(Some(Signal::SIGTERM));
        while are_left && since.elapsed() < PATIENCE_WITH_CHILDREN {
            std::thread::sleep(PAUSE);
            are_left = send(None);
        }
        if are_left {
            send(Some(Signal::SIGKILL));
        }
    }
}
