//! Makes the measuring runs of `fit`, which have no terminal and last only until they have shown
//! enough.

mod checkpoints;
mod terminator;
mod tree;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use gpumem_core::model::Record;
use gpumem_core::store::History;
use gpumem_protocol::ring::HaltAt;

use self::terminator::{QUIET_TIMEOUT, SHORT_QUIET_TIMEOUT, STEP, TerminationStep, Terminator};
use self::tree::ProcessTree;
use super::clock;
use super::dry_run::DryRunOptions;
use super::environment::TracedParts;
use super::helper_process::HelperProcess;
use super::setup::RunSetup;
use super::signals::{BlockedSignals, InheritedSignals, PendingSignals};
use super::supervisor::Supervisor;
use super::tracer::{LONGEST_INTERVAL, PAUSE};

/// Evaluating a history takes some milliseconds, in which the rings are not drained.
const EVALUATE_EVERY: Duration = Duration::from_millis(200);
/// The watchdog sees no allocations, and the longer it waits, the likelier the run is to start a
/// save.
const WATCHDOG_QUIET_TIMEOUT: Duration = Duration::from_secs(1);
// These marker files lie in the run's folder, and the hook's measuring.py has the same names.
const IS_MEASURING: &str = "measuring";
/// The hook creates this file once it holds the program at a fatal error.
const HAS_FATAL_OOM: &str = "ran-out";
/// The hook keeps this file while an optimizer has yet to step twice.
const AWAITS_OPTIMIZER: &str = "awaits-optimizer";

/// Receives the records of a trial run of `fit`, and decides when the run has shown enough.
pub trait TrialObserver {
    fn record(&mut self, records: &[Record]);
    /// `awaits_optimizer` says that the program has an optimizer which has hardly stepped yet.
    fn has_seen_enough(&mut self, history: &History, awaits_optimizer: bool) -> bool;
    /// Reports that the run would have been killed by now, were it not saving this file.
    fn wait_for(&mut self, saving: &Path);
}

/// The reason why a trial run of `fit` ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrialEnd {
    Exited(ExitStatus),
    Measured,
    /// The hook held the program at a fatal OOM, and it was killed there.
    OutOfMemory,
    /// We received this signal, and killed the run because of it.
    Interrupted(i32),
}

/// One trial run of `fit`: a traced program that is killed once it has shown its peak memory.
pub struct Trial {
    program: Child,
    /// The watchdog acts when its input closes, which only our death causes.
    watchdog: Option<Child>,
    supervisor: Supervisor,
    /// The hook leaves its marker files here.
    folder: PathBuf,
    signals: PendingSignals,
    inherited: InheritedSignals,
    end: Option<TrialEnd>,
    /// A dry run's saves are thrown away, so none is waited for.
    is_dry: bool,
}

/// Runs the watchdog process. Left alone, a measuring run would train on and save its checkpoints.
pub fn run_watchdog(program: u32) -> io::Result<()> {
    io::stdin().read_to_end(&mut Vec::new())?;
    Terminator::new(ProcessTree::of(program), WATCHDOG_QUIET_TIMEOUT).finish(|| false);
    Ok(())
}

impl Trial {
    /// Starts the program in a process group of its own, with no input. All that it prints goes to
    /// `log`.
    pub fn start(
        words: &[OsString],
        settings: Option<(&str, &str)>,
        dry_run: Option<&DryRunOptions>,
        log: File,
    ) -> io::Result<Self> {
        let setup = RunSetup::new(dry_run)?;
        let path = match setup.folder {
            Ok(ref folder) => folder.path().to_owned(),
            Err(problem) => return Err(problem),
        };
        File::create(path.join(IS_MEASURING))?;
        let parts = TracedParts { with_cupti: true, with_uses: false, with_python: true };
        let mut command = setup.command(words, parts)?;
        command.envs(settings).process_group(0);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let inherited = InheritedSignals::block(BlockedSignals::Fatal)?;
        inherited.restore_in(&mut command);
        let signals = PendingSignals::new(BlockedSignals::Fatal)?;
        let program = command.spawn()?;
        let mut watchdog = HelperProcess::Watchdog.command();
        watchdog.arg(program.id().to_string()).process_group(0);
        let watchdog =
            watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
        let supervisor = Supervisor::new(setup, program.id(), LONGEST_INTERVAL, None);
        let (folder, is_dry) = (path, dry_run.is_some());
        Ok(Self { program, watchdog, supervisor, folder, signals, inherited, end: None, is_dry })
    }

    /// Takes note of a signal that would have ended us, and returns whether it was the second.
    fn is_interrupted_twice(&mut self) -> bool {
        let Some(sent) = self.signals.take().pop() else { return false };
        matches!(
            self.end.replace(TrialEnd::Interrupted(sent.number)),
            Some(TrialEnd::Interrupted(_))
        )
    }

    /// Sets `end` if the run is to be ended now.
    fn evaluate(&mut self, observer: &mut impl TrialObserver) {
        let history = self.supervisor.history();
        let has = |marker| self.folder.join(marker).exists();
        if self.end.is_none() && observer.has_seen_enough(history, has(AWAITS_OPTIMIZER)) {
            self.end = Some(TrialEnd::Measured);
        }
        if !matches!(self.end, Some(TrialEnd::Interrupted(_))) && has(HAS_FATAL_OOM) {
            self.end = Some(TrialEnd::OutOfMemory);
        }
    }

    /// Drains the rings. Returns the processes that have stopped themselves, and whether all have.
    fn collect(&mut self, observer: &mut impl TrialObserver) -> (Vec<u32>, bool) {
        let is_busy = self.supervisor.poll();
        let halted = self.supervisor.halted();
        observer.record(&self.supervisor.take_records());
        if !is_busy && halted.0.is_empty() {
            std::thread::sleep(PAUSE);
        }
        halted
    }

    /// Lets it run until `end` is set, or else returns its status. It waits at each backward pass
    /// while it is evaluated, so that a short job does not get as far as saving its final model.
    fn watch(
        &mut self,
        observer: &mut impl TrialObserver,
        tree: &mut ProcessTree,
    ) -> io::Result<Option<ExitStatus>> {
        let mut evaluated_at = Instant::now();
        loop {
            self.supervisor.ask_to_halt(HaltAt::Backward);
            let (halted, _) = self.collect(observer);
            if let Some(status) = self.program.try_wait()? {
                return Ok(Some(status));
            }
            self.is_interrupted_twice();
            if !halted.is_empty() || evaluated_at.elapsed() >= EVALUATE_EVERY {
                tree.update(&self.supervisor.pids());
                self.evaluate(observer);
                evaluated_at = Instant::now();
            }
            if self.end.is_some() {
                return Ok(None);
            }
            self.supervisor.resume(&halted, HaltAt::Backward);
        }
    }

    fn kill_between_saves(
        &mut self,
        observer: &mut impl TrialObserver,
        tree: ProcessTree,
    ) -> Terminator {
        let is_at_work = self.supervisor.was_traced() && self.end != Some(TrialEnd::OutOfMemory);
        let mut terminator =
            Terminator::new(tree, if is_at_work { QUIET_TIMEOUT } else { SHORT_QUIET_TIMEOUT });
        if self.is_dry {
            // Its loop may have been shorter than the interval between samples.
            self.supervisor.sample(clock::now());
            terminator.kill_now();
            return terminator;
        }
        let mut next_halt = Instant::now();
        loop {
            if Instant::now() >= next_halt {
                self.supervisor.ask_to_halt(HaltAt::Allocation);
            }
            let (halted, are_all) = self.collect(observer);
            if self.is_interrupted_twice() {
                terminator.kill_now();
                return terminator;
            }
            // A process that waits for a stopped one, in a collective, holds the end back only
            // until the run has been quiet.
            match terminator.step(are_all) {
                TerminationStep::Ended => return terminator,
                TerminationStep::Waiting => std::thread::sleep(STEP),
                TerminationStep::Saving if halted.is_empty() && Instant::now() < next_halt => {}
                TerminationStep::Saving => {
                    self.supervisor.resume(&halted, HaltAt::Never);
                    terminator.saving().inspect(|file| observer.wait_for(file));
                    next_halt = Instant::now() + EVALUATE_EVERY;
                }
            }
        }
    }

    pub fn follow(mut self, observer: &mut impl TrialObserver) -> io::Result<(TrialEnd, History)> {
        let mut tree = ProcessTree::of(self.program.id());
        if let Some(status) = self.watch(observer, &mut tree)? {
            tree.update(&self.supervisor.pids());
            self.supervisor.finish(status, false);
            // What it has left running would hold the GPU during the next run.
            Terminator::new(tree, SHORT_QUIET_TIMEOUT).finish(|| self.is_interrupted_twice());
        } else {
            let terminator = self.kill_between_saves(observer, tree);
            self.supervisor.finish_measured();
            terminator.await_end();
        }
        observer.record(&self.supervisor.take_records());
        let status = self.program.wait()?;
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.kill()?;
            watchdog.wait()?;
        }
        self.inherited.restore()?;
        Ok((self.end.unwrap_or(TrialEnd::Exited(status)), self.supervisor.history().clone()))
    }
}
