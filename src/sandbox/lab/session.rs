//! The sandbox's entry point: a session runs script lines, and starts a new process and track at
//! each `restart`.

use std::collections::BTreeSet;

use gpumem_analysis::diagnose::Follower;
use gpumem_core::model::{Ending, Finding, Outcome, Record, Step, Verb, Verdict};
use gpumem_core::store::{History, Track};
use gpumem_driver::cuda::{Card, Interrupt, RealGpu, StartError};
use gpumem_driver::sim::{Profile, ProfileError, Simulator};
use gpumem_driver::{Backend, DriverError};
use gpumem_formats::script::{Command, Line, Mistake, Restart};

use super::figures::Reader;
use super::state::Lab;

/// `restart sim=off` goes back to what the session began with.
const OWN_TARGET: &str = "off";

/// What a session runs its commands on: a real GPU, or the simulator with a profile.
#[derive(Clone, Debug)]
pub enum Target {
    Gpu(Card),
    Simulator(Box<Profile>),
}

/// Why there is no process to run commands in.
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    BadProfile(ProfileError),
    #[error(transparent)]
    WorkerDidNotStart(StartError),
    #[error("there is no worker process; `restart` starts one")]
    NoWorker,
    #[error("{0}")]
    Ended(Ending),
}

fn load_profile(name: &str) -> Result<Profile, SessionError> {
    Profile::load_repeatably(name).map_err(SessionError::BadProfile)
}

pub fn check_profile(name: &str) -> Result<(), SessionError> {
    load_profile(name)?;
    Ok(())
}

/// Checks the profile of every `restart` line, so that a bad one is reported before anything runs.
pub fn check_profiles(lines: &[Line]) -> Result<(), Mistake> {
    let mut checked = BTreeSet::from([OWN_TARGET]);
    for line in lines {
        if let Command::Restart(Restart { profile: Some(name), .. }) = &line.command
            && checked.insert(name)
        {
            check_profile(name).map_err(|problem| Mistake::new(line.number, problem))?;
        }
    }
    Ok(())
}

/// A sandbox session, which runs script lines on a GPU or the simulator and keeps their history.
/// Each `restart` begins a new process and a new track.
pub struct Session {
    own_target: Target,
    target: Target,
    seed: u64,
    aslr: bool,
    interrupt: Interrupt,
    lab: Option<Lab>,
    history: History,
    /// `reader` and `diagnosis` hold state about the last track only.
    reader: Reader,
    follower: Follower,
    /// The records that `take_records` has not yet returned.
    unsent: Vec<Record>,
}

impl Session {
    /// Starts a session. On a real GPU this starts the worker process, so call it from a thread
    /// that outlives the session.
    pub fn start(
        target: Target,
        seed: u64,
        aslr: bool,
        interrupt: Interrupt,
    ) -> Result<Self, SessionError> {
        let mut session = Self {
            own_target: target.clone(),
            target,
            seed,
            aslr,
            interrupt,
            lab: None,
            history: History::default(),
            reader: Reader::default(),
            follower: Follower::default(),
            unsent: Vec::new(),
        };
        session.restart(&Restart::default(), Verb::Start, "start")?;
        Ok(session)
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn track(&self) -> &Track {
        &self.history.tracks[self.history.tracks.len() - 1]
    }

    /// The diagnosis of the last command's OOM, if it had one.
    pub fn verdict(&mut self) -> Option<Verdict> {
        self.follower.verdict(&self.history)
    }

    /// What has kept growing in the last run.
    pub fn findings(&mut self) -> Vec<Finding> {
        let track = self.history.tracks.last();
        track.map(|track| self.follower.findings(track)).unwrap_or_default()
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.unsent)
    }

    fn collect(&mut self) {
        for record in self.lab.iter_mut().flat_map(|lab| lab.journal.drain()) {
            self.history.apply(record.clone());
            self.unsent.push(record);
        }
    }

    fn restart(
        &mut self,
        options: &Restart,
        verb: Verb,
        opening: &str,
    ) -> Result<(), SessionError> {
        match options.profile.as_deref() {
            Some(OWN_TARGET) => self.target = self.own_target.clone(),
            Some(name) => self.target = Target::Simulator(Box::new(load_profile(name)?)),
            None => {}
        }
        // The old worker must be gone before the new one reads the card.
        self.lab = None;
        self.interrupt.set(false);
        let aslr = options.aslr.unwrap_or(self.aslr);
        let backend: Box<dyn Backend> = match &self.target {
            Target::Gpu(card) => Box::new(
                RealGpu::start(card, aslr, self.interrupt.clone())
                    .map_err(SessionError::WorkerDidNotStart)?,
            ),
            Target::Simulator(profile) => Box::new(Simulator::new(
                (**profile).clone(),
                aslr.then_some(options.seed.unwrap_or(self.seed)),
            )),
        };
        let number = self.history.tracks.len() as u32;
        let label = options.label.clone().unwrap_or_default();
        self.reader = Reader::default();
        self.follower = Follower::default();
        // The first step only reads the fresh process.
        self.lab.insert(Lab::new(backend, number, label)).conclude(verb, opening, Ok(()));
        self.collect();
        Ok(())
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_raised()
    }

    /// Returns the warning that the user must confirm before `line` runs, if there is one.
    pub fn caution(&mut self, line: &Line) -> Option<String> {
        self.lab.as_mut()?.caution(&line.command)
    }

    /// Runs a line as one step. A command that fails is recorded as a result; an error means that
    /// there is no process to run in.
    pub fn run(&mut self, line: &Line, confirmed: bool) -> Result<(), SessionError> {
        if let Command::Restart(options) = &line.command {
            return self.restart(options, Verb::Restart, &line.text);
        }
        let lab = self.lab.as_mut().filter(|lab| !lab.is_dead()).ok_or(SessionError::NoWorker)?;
        if let Command::Expect(expectation) = &line.command {
            let (holds, note) = self.reader.check(&self.history, &mut self.follower, expectation);
            let outcome = if holds { Outcome::Ok } else { Outcome::Failed };
            let reading = lab.reading_now();
            lab.record(Step {
                verb: Verb::Expect,
                command: line.text.clone(),
                outcome,
                note,
                reading,
                ..Step::default()
            });
        } else {
            lab.run(line, confirmed);
        }
        self.collect();
        self.track().info.ended.map_or(Ok(()), |ending| Err(SessionError::Ended(ending)))
    }

    /// Notices a worker that died between commands.
    pub fn poll(&mut self) {
        if let Some(lab) = self.lab.as_mut().filter(|lab| !lab.is_dead())
            && lab.meter.backend.death().is_some()
        {
            let error = DriverError::WorkerGone("its memory is free again".into());
            lab.conclude(Verb::WorkerDied, "(the worker died)", Err(error.into()));
            self.collect();
        }
    }
}
