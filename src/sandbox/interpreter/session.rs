//! The sandbox's entry point: a session runs script lines, and starts a new process and track at
//! each `restart`.

use std::collections::BTreeSet;

use gpumem_analysis::diagnose::LiveDiagnosis;
use gpumem_core::model::{CommandVerb, Finding, ProcessEnd, Record, Step, StepOutcome, Verdict};
use gpumem_core::store::{History, Track};
use gpumem_driver::cuda::{Interrupt, RealGpu, VisibleGpu, WorkerStartError};
use gpumem_driver::sim::{GpuProfile, ProfileError, Simulator};
use gpumem_driver::{Backend, DriverError};
use gpumem_formats::script::{Command, RestartOptions, ScriptError, ScriptLine};

use super::figures::FigureReader;
use super::state::Interpreter;

/// `restart sim=off` goes back to what the session began with.
const OWN_TARGET: &str = "off";

/// What a sandbox session runs its commands on: a real GPU, or the simulator with a description of
/// the GPU to simulate.
#[derive(Clone, Debug)]
pub enum SessionTarget {
    Gpu(VisibleGpu),
    Simulator(Box<GpuProfile>),
}

/// Why a sandbox session has no process to run commands in.
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    BadProfile(#[from] ProfileError),
    #[error(transparent)]
    WorkerDidNotStart(#[from] WorkerStartError),
    #[error("there is no worker process; `restart` starts one")]
    NoWorker,
    #[error("{0}")]
    Ended(ProcessEnd),
}

pub fn check_profile(name: &str) -> Result<(), SessionError> {
    GpuProfile::load_repeatably(name)?;
    Ok(())
}

/// Checks the profile of every `restart` line, so that a bad one is reported before anything runs.
pub fn check_profiles(lines: &[ScriptLine]) -> Result<(), ScriptError> {
    let mut checked = BTreeSet::from([OWN_TARGET]);
    for line in lines {
        if let Command::Restart(RestartOptions { profile: Some(name), .. }) = &line.command
            && checked.insert(name)
        {
            check_profile(name).map_err(|problem| ScriptError::new(line.number, problem))?;
        }
    }
    Ok(())
}

/// A sandbox session, which runs script lines on a GPU or the simulator and keeps their history.
/// Each `restart` begins a new process, with a `Track` of its own.
pub struct Session {
    own_target: SessionTarget,
    target: SessionTarget,
    seed: u64,
    aslr: bool,
    interrupt: Interrupt,
    interpreter: Option<Interpreter>,
    history: History,
    /// `reader` and `diagnosis` hold state about the last track only.
    reader: FigureReader,
    diagnosis: LiveDiagnosis,
    /// The records that `take_records` has not yet returned.
    unsent: Vec<Record>,
}

impl Session {
    /// Starts a session. On a real GPU this starts the worker process, so call it from a thread
    /// that outlives the session.
    pub fn start(
        target: SessionTarget,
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
            interpreter: None,
            history: History::default(),
            reader: FigureReader::default(),
            diagnosis: LiveDiagnosis::default(),
            unsent: Vec::new(),
        };
        session.restart(&RestartOptions::default(), CommandVerb::Start, "start")?;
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
        self.diagnosis.verdict(&self.history)
    }

    /// What has kept growing in the last run.
    pub fn findings(&mut self) -> Vec<Finding> {
        let track = self.history.tracks.last();
        track.map(|track| self.diagnosis.findings(track)).unwrap_or_default()
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.unsent)
    }

    fn collect(&mut self) {
        for record in self.interpreter.iter_mut().flat_map(|it| it.journal.drain()) {
            self.history.apply(record.clone());
            self.unsent.push(record);
        }
    }

    fn restart(
        &mut self,
        options: &RestartOptions,
        verb: CommandVerb,
        opening: &str,
    ) -> Result<(), SessionError> {
        match options.profile.as_deref() {
            Some(OWN_TARGET) => self.target = self.own_target.clone(),
            Some(name) => {
                self.target = SessionTarget::Simulator(GpuProfile::load_repeatably(name)?.into())
            }
            None => {}
        }
        // The old worker must be gone before the new one reads the GPU.
        self.interpreter = None;
        self.interrupt.set(false);
        let aslr = options.aslr.unwrap_or(self.aslr);
        let seed = aslr.then_some(options.seed.unwrap_or(self.seed));
        let backend: Box<dyn Backend> = match &self.target {
            SessionTarget::Gpu(gpu) => Box::new(RealGpu::start(gpu, aslr, self.interrupt.clone())?),
            SessionTarget::Simulator(profile) => Box::new(Simulator::new(*profile.clone(), seed)),
        };
        let number = self.history.tracks.len() as u32;
        let label = options.label.clone().unwrap_or_default();
        self.reader = FigureReader::default();
        self.diagnosis = LiveDiagnosis::default();
        let interpreter = self.interpreter.insert(Interpreter::new(backend, number, label));
        // The first step only reads the fresh process.
        interpreter.finish_step(verb, opening, Ok(()));
        self.collect();
        Ok(())
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_raised()
    }

    /// Returns the warning that the user must confirm before `line` runs, if there is one.
    pub fn warning_to_confirm(&mut self, line: &ScriptLine) -> Option<String> {
        self.interpreter.as_mut()?.warning_to_confirm(&line.command)
    }

    /// Runs a line as one step. A command that fails is recorded as a result; an error means that
    /// there is no process to run in.
    pub fn run(&mut self, line: &ScriptLine, confirmed: bool) -> Result<(), SessionError> {
        if let Command::Restart(options) = &line.command {
            return self.restart(options, CommandVerb::Restart, &line.text);
        }
        let alive = self.interpreter.as_mut().filter(|it| !it.is_dead());
        let interpreter = alive.ok_or(SessionError::NoWorker)?;
        if let Command::Expect(expectation) = &line.command {
            let (holds, note) = self.reader.check(&self.history, &mut self.diagnosis, expectation);
            let outcome = if holds { StepOutcome::Ok } else { StepOutcome::Failed };
            let reading = interpreter.reading_now();
            interpreter.record(Step {
                verb: CommandVerb::Expect,
                command: line.text.clone(),
                outcome,
                note,
                reading,
                ..Step::default()
            });
        } else {
            interpreter.run(line, confirmed);
        }
        self.collect();
        self.track().info.ended.map_or(Ok(()), |ending| Err(SessionError::Ended(ending)))
    }

    /// Notices a worker that died between commands.
    pub fn poll(&mut self) {
        if let Some(interpreter) = self.interpreter.as_mut().filter(|it| !it.is_dead())
            && interpreter.driver.backend.death().is_some()
        {
            let result = Err(DriverError::WorkerGone("its memory is free again".into()).into());
            interpreter.finish_step(CommandVerb::WorkerDied, "(the worker died)", result);
            self.collect();
        }
    }
}
