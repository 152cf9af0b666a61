//! Carries out one command, and records it as a step.

use gpumem_core::model::{Bytes, Change, CommandVerb, Reading, Step, StepOutcome};
use gpumem_driver::{Call, Driver, DriverError};
use gpumem_formats::script::{Command, LimitKind, ScriptLine, ScriptSize};

use super::error::{CommandError, refused};
use super::guards::EXCLUSIVE;
use super::state::Interpreter;

impl Interpreter {
    pub(super) fn run(&mut self, line: &ScriptLine, confirmed: bool) {
        let result = match self.shared_gpu_warning(&line.command).filter(|_| !confirmed) {
            Some(warning) => refused(format!("{warning} Pass --yes to allow it.")),
            None => self.perform(&line.command),
        };
        self.finish_step(line.command.verb(), &line.text, result);
    }

    fn perform(&mut self, command: &Command) -> Result<(), CommandError> {
        self.check_name_is_free(command)?;
        match command {
            Command::Init => self.call(Call::Init),
            Command::Context => self.create_context(),
            Command::Alloc { name, size, pool: None, .. } => self.alloc(name, *size),
            Command::Alloc { name, size, pool: Some(pool), stream } => {
                self.pool_alloc(name, *size, pool, stream.as_deref())
            }
            Command::Free { name, stream } => self.free(name, stream.as_deref()),
            Command::Pool { name, spec } => self.create_pool(name, spec),
            Command::Trim { pool, keep } => self.trim(pool, *keep),
            Command::TrimGraphs => self.call(Call::GraphTrim),
            Command::Destroy { name } => self.destroy(name),
            Command::Stream { name } => self.create_stream(name),
            Command::Busy { stream, duration } => self.busy(stream, *duration),
            Command::Sync { stream } => self.sync(stream.as_deref()),
            Command::Wait { duration } => {
                self.driver.backend.sleep(*duration);
                Ok(())
            }
            Command::Graph { name, size, max } => self.create_graph(name, *size, *max),
            Command::Launch { name, stream } => self.launch(name, stream.as_deref()),
            Command::Reserve { name, size } => self.reserve(name, *size),
            Command::Map { name, offset, size } => self.map(name, *offset, *size),
            Command::Unmap { name, offset, size } => self.unmap(name, *offset, *size),
            Command::Host { name, size, pinned } => self.host(name, *size, *pinned),
            Command::Touch { name } => self.on_host(name, Call::Touch),
            Command::Pin { name } => self.on_host(name, Call::Pin),
            Command::Unpin { name } => self.on_host(name, |extent| Call::Unpin(extent.start)),
            Command::Managed { name, size } => self.managed(name, *size),
            Command::Copy { from, to, size, via } => self.copy(from, to, *size, via.as_deref()),
            Command::Other { name, size } => self.other(name, *size),
            Command::Limit { ceiling, size, on_top } => self.limit(*ceiling, *size, *on_top),
            Command::Restart(_) | Command::Expect(_) => {
                refused("this command belongs to the session")
            }
        }
    }

    fn create_context(&mut self) -> Result<(), CommandError> {
        if self.driver.backend.is_exclusive() {
            self.effects.note = EXCLUSIVE.into();
        }
        self.driver.call(Call::Context)?;
        let total = self.driver.backend.bytes(Call::TotalMemory)?;
        self.journal.revise(|info| info.device_total = Some(total));
        Ok(())
    }

    fn limit(
        &mut self,
        ceiling: LimitKind,
        size: ScriptSize,
        on_top: bool,
    ) -> Result<(), CommandError> {
        let reading = self.driver.reading();
        let in_use = match ceiling {
            LimitKind::Address => reading.address_space,
            LimitKind::Device => self.driver.device_in_use(),
            LimitKind::Pinned => reading.pinned,
            LimitKind::Host => reading.host_rss,
        };
        // A new device limit is a share of the real GPU, not of the limit before it.
        let gpu = match ceiling {
            LimitKind::Device => self.journal.info().device_total.unwrap_or_default(),
            _ => self.gpu_size(),
        };
        let base = if on_top { in_use.unwrap_or_default() } else { Bytes::ZERO };
        let limit = base + size.of(gpu);
        match ceiling {
            LimitKind::Address => self.driver.backend.limit_addresses(limit)?,
            LimitKind::Device if limit > gpu => {
                return refused(format!(
                    "the GPU has only {gpu}, so it cannot simulate one of {limit}"
                ));
            }
            LimitKind::Device => self.driver.device_limit = Some(limit),
            LimitKind::Pinned => self.driver.pinned_limit = Some(limit),
            LimitKind::Host => self.driver.host_limit = Some(limit),
        }
        let source =
            if ceiling == LimitKind::Address { "RLIMIT_AS is" } else { "the tool imposes" };
        self.effects.note = format!("{source} {limit}");
        Ok(())
    }

    /// Records what the command changed, its OOM if it had one, and the step itself.
    pub(super) fn finish_step(
        &mut self,
        verb: CommandVerb,
        command: &str,
        result: Result<(), CommandError>,
    ) {
        let log = self.driver.take_log();
        self.journal.now = self.driver.backend.now();
        let died = self.notice_death();
        if !died {
            self.record_changes(log.main_call());
        }
        let reading = if died { self.driver.backend.reading() } else { self.driver.reading() };
        let effects = std::mem::take(&mut self.effects);
        let ran_out = matches!(&result, Err(CommandError::Driver(error))
            if error.is_out_of_memory() || log.hit_host_guard());
        if ran_out {
            let oom = self.oom_record(&effects, &log, &reading);
            self.journal.event(Change::Oom(Box::new(oom)));
        }
        if let Some(transfer) = effects.transfer {
            self.journal.event(Change::Transfer(transfer));
        }
        let (outcome, note) = match result {
            Ok(()) => (StepOutcome::Ok, effects.note),
            Err(CommandError::Skipped(reason)) => (StepOutcome::Skipped, reason),
            Err(CommandError::Driver(error)) => match error {
                DriverError::Cuda(name) => (StepOutcome::Error(name.into()), effects.note),
                DriverError::Refused(reason) => (StepOutcome::Refused, reason),
                DriverError::Unsupported(reason) => {
                    (StepOutcome::Error("CUDA_ERROR_NOT_SUPPORTED".into()), reason)
                }
                DriverError::WorkerGone(reason) => {
                    (StepOutcome::Error("WORKER_DIED".into()), reason)
                }
            },
        };
        self.record(Step {
            verb,
            command: command.into(),
            calls: log.summary(),
            outcome,
            duration: log.duration,
            address: effects.address,
            note,
            imposed: ran_out && log.hit_imposed_limit(),
            reading,
            queued: effects.queued,
        });
    }

    pub(super) fn record(&mut self, step: Step) {
        self.journal.event(Change::Step(Box::new(step)));
    }

    /// Returns whether the worker is dead. If it is, this records the removal of all its objects.
    fn notice_death(&mut self) -> bool {
        let Some(death) = self.driver.backend.death() else { return false };
        self.remove_all_objects();
        self.journal.revise(|info| info.ended = Some(death));
        true
    }

    pub(super) fn is_dead(&self) -> bool {
        self.journal.info().ended.is_some()
    }

    pub(super) fn reading_now(&mut self) -> Reading {
        self.journal.now = self.driver.backend.now();
        self.driver.reading()
    }
}
