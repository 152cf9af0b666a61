//! Makes the measuring runs of `fit`, which have no terminal and last only until they have shown
//! enough.

mod family;
mod halt;
mod saves;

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

use self::family::Family;
use self::halt::{Halt, Outcome, PATIENCE, SHORT_PATIENCE, STEP};
use super::companion::Companion;
use super::environment;
use super::folder::Folder;
use super::program::command_for;
use super::signals::{Inherited, Pending, Taken};
use super::supervisor::Supervisor;
use super::tracer::{LONGEST_INTERVAL, PAUSE};

/// Evaluating a history takes some milliseconds, in which the rings are not drained.
const JUDGE_EVERY: Duration = Duration::from_millis(200);
/// The watchdog sees no allocations, and the longer it waits, the likelier the run is to start a
/// save.
const GUARDS_PATIENCE: Duration = Duration::from_secs(1);
// These marker files lie in the run's folder, and the hook's measuring.py has the same names.
const IS_MEASURING: &str = "measuring";
/// The hook creates this file once it holds the program at a fatal error.
const HAS_RUN_OUT: &str = "ran-out";
/// The hook keeps this file while an optimizer has yet to step twice.
const AWAITS_OPTIMIZER: &str = "awaits-optimizer";

/// Receives a measuring run's records, and decides when the run has shown enough.
pub trait Judge {
    fn record(&mut self, records: &[Record]);
    /// `awaits_optimizer` says that the program has an optimizer which has hardly stepped yet.
    fn has_seen_enough(&mut self, history: &History, awaits_optimizer: bool) -> bool;
    /// Reports that the run would have been killed by now, were it not saving this file.
    fn wait_for(&mut self, saving: &Path);
}

/// The reason why a measuring run ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrialEnd {
    ByItself(ExitStatus),
    HasShownEnough,
    /// The hook held the program at a fatal OOM, and it was killed there.
    RanOut,
    /// We received this signal, and killed the run because of it.
    Abandoned(i32),
}

/// One measuring run of `fit`: a traced program that is killed once it has shown its peak memory.
pub struct Trial {
    program: Child,
    /// The watchdog acts when its input closes, which only our death causes.
    guard: Option<Child>,
    supervisor: Supervisor,
    /// The hook leaves its marker files here.
    folder: PathBuf,
    signals: Pending,
    inherited: Inherited,
    end: Option<TrialEnd>,
}

/// Runs the watchdog process. Left alone, a measuring run would train on and save its checkpoints.
pub fn guard(program: u32) -> io::Result<()> {
    io::stdin().read_to_end(&mut Vec::new())?;
    Halt::new(Family::of(program), GUARDS_PATIENCE).finish(|| false);
    Ok(())
}

impl Trial {
    /// Starts the program in a process group of its own, with no input. All that it prints goes to
    /// `log`.
    pub fn start(
        words: &[OsString],
        settings: Option<(&str, &str)>,
        log: File,
    ) -> io::Result<Self> {
        let folder = Folder::new()?;
        let path = folder.path().to_owned();
        File::create(path.join(IS_MEASURING))?;
        let mut command = command_for(words, environment::changes(&folder, words, true, true))?;
        command.envs(settings).process_group(0);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let inherited = Inherited::take_over(Taken::Fatal)?;
        inherited.restore_in(&mut command);
        let signals = Pending::new(Taken::Fatal)?;
        let program = command.spawn()?;
        let mut guard = Companion::Guard.command();
        guard.arg(program.id().to_string()).process_group(0);
        let guard =
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
        let supervisor = Supervisor::new(Ok(folder), program.id(), LONGEST_INTERVAL);
        Ok(Self { program, guard, supervisor, folder: path, signals, inherited, end: None })
    }

    /// Takes note of a signal that would have ended us, and returns whether it was the second.
    fn is_user_impatient(&mut self) -> bool {
        let Some(sent) = self.signals.take().pop() else { return false };
        matches!(self.end.replace(TrialEnd::Abandoned(sent.number)), Some(TrialEnd::Abandoned(_)))
    }

    /// Sets `end` if the run is to be ended now.
    fn judge(&mut self, judge: &mut impl Judge) {
        let history = self.supervisor.history();
        let has = |marker| self.folder.join(marker).exists();
        if self.end.is_none() && judge.has_seen_enough(history, has(AWAITS_OPTIMIZER)) {
            self.end = Some(TrialEnd::HasShownEnough);
        }
        if !matches!(self.end, Some(TrialEnd::Abandoned(_))) && has(HAS_RUN_OUT) {
            self.end = Some(TrialEnd::RanOut);
        }
    }

    /// Drains the rings. Returns the processes that have stopped themselves, and whether all have.
    fn collect(&mut self, judge: &mut impl Judge) -> (Vec<u32>, bool) {
        let is_busy = self.supervisor.poll();
        let halted = self.supervisor.halted();
        judge.record(&self.supervisor.take_records());
        if !is_busy && halted.0.is_empty() {
            std::thread::sleep(PAUSE);
        }
        halted
    }

    /// Lets it run until `end` is set, or else returns its status. It waits at each backward pass
    /// while it is judged, so that a short job does not get as far as saving its final model.
    fn watch(
        &mut self,
        judge: &mut impl Judge,
        family: &mut Family,
    ) -> io::Result<Option<ExitStatus>> {
        let mut judged_at = Instant::now();
        loop {
            self.supervisor.ask_to_halt(HaltAt::Backward);
            let (halted, _) = self.collect(judge);
            if let Some(status) = self.program.try_wait()? {
                return Ok(Some(status));
            }
            self.is_user_impatient();
            if !halted.is_empty() || judged_at.elapsed() >= JUDGE_EVERY {
                family.update(&self.supervisor.pids());
                self.judge(judge);
                judged_at = Instant::now();
            }
            if self.end.is_some() {
                return Ok(None);
            }
            self.supervisor.resume(&halted, HaltAt::Backward);
        }
    }

    fn kill_between_saves(&mut self, judge: &mut impl Judge, family: Family) -> Halt {
        let is_at_work = self.supervisor.was_traced() && self.end != Some(TrialEnd::RanOut);
        let mut halt = Halt::new(family, if is_at_work { PATIENCE } else { SHORT_PATIENCE });
        let mut next_halt = Instant::now();
        loop {
            if Instant::now() >= next_halt {
                self.supervisor.ask_to_halt(HaltAt::Allocation);
            }
            let (halted, are_all) = self.collect(judge);
            if self.is_user_impatient() {
                halt.kill_now();
                return halt;
            }
            // A process that waits for a stopped one, in a collective, holds the end back only
            // until the run has been quiet.
            match halt.step(are_all) {
                Outcome::Ended => return halt,
                Outcome::Waiting => std::thread::sleep(STEP),
                Outcome::Saving if halted.is_empty() && Instant::now() < next_halt => {}
                Outcome::Saving => {
                    self.supervisor.resume(&halted, HaltAt::Never);
                    halt.saving().inspect(|file| judge.wait_for(file));
                    next_halt = Instant::now() + JUDGE_EVERY;
                }
            }
        }
    }

    pub fn follow(mut self, judge: &mut impl Judge) -> io::Result<(TrialEnd, History)> {
        let mut family = Family::of(self.program.id());
        if let Some(status) = self.watch(judge, &mut family)? {
            family.update(&self.supervisor.pids());
            self.supervisor.finish(status, false);
            // What it has left running would hold the GPU during the next run.
            Halt::new(family, SHORT_PATIENCE).finish(|| self.is_user_impatient());
        } else {
            let halt = self.kill_between_saves(judge, family);
            self.supervisor.finish_measured();
            halt.await_end();
        }
        judge.record(&self.supervisor.take_records());
        let status = self.program.wait()?;
        if let Some(guard) = &mut self.guard {
            guard.kill()?;
            guard.wait()?;
        }
        self.inherited.give_back()?;
        Ok((self.end.unwrap_or(TrialEnd::ByItself(status)), self.supervisor.history().clone()))
    }
}
