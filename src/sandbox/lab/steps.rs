//! Carries out one command, and records it as a step.

use gpumem_core::model::{Bytes, Change, Outcome, Reading, Step, Verb};
use gpumem_driver::{Call, Driver, DriverError};
use gpumem_formats::script::{Ceiling, Command, Line, Size};

use super::guards::EXCLUSIVE;
use super::state::Lab;
use super::stop::{Stop, refused};

impl Lab {
    pub(super) fn run(&mut self, line: &Line, confirmed: bool) {
        let result = match self.crowding(&line.command).filter(|_| !confirmed) {
            Some(caution) => refused(format!("{caution} Pass --yes to allow it.")),
            None => self.perform(&line.command),
        };
        self.conclude(line.command.verb(), &line.text, result);
    }

    fn perform(&mut self, command: &Command) -> Result<(), Stop> {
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
                self.meter.backend.sleep(*duration);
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

    /// Runs a command that is a single driver call.
    fn call(&mut self, call: Call) -> Result<(), Stop> {
        self.meter.call(call)?;
        Ok(())
    }

    fn create_context(&mut self) -> Result<(), Stop> {
        if self.meter.backend.is_exclusive() {
            self.effects.note = EXCLUSIVE.into();
        }
        self.meter.call(Call::Context)?;
        let total = self.meter.backend.bytes(Call::TotalMemory)?;
        self.journal.revise(|info| info.device_total = Some(total));
        Ok(())
    }

    fn limit(&mut self, ceiling: Ceiling, size: Size, on_top: bool) -> Result<(), Stop> {
        let reading = self.meter.reading();
        let in_use = match ceiling {
            Ceiling::Address => reading.address_space,
            Ceiling::Device => self.meter.device_in_use(),
            Ceiling::Pinned => reading.pinned,
            Ceiling::Host => reading.host_rss,
        };
        // A new device limit is a share of the real card, not of the limit before it.
        let card = match ceiling {
            Ceiling::Device => self.journal.info().device_total.unwrap_or_default(),
            _ => self.card(),
        };
        let base = if on_top { in_use.unwrap_or_default() } else { Bytes::ZERO };
        let limit = base + size.of(card);
        match ceiling {
            Ceiling::Address => self.meter.backend.limit_addresses(limit)?,
            Ceiling::Device if limit > card => {
                return refused(format!(
                    "the card has only {card}, so it cannot simulate one of {limit}"
                ));
            }
            Ceiling::Device => self.meter.device_limit = Some(limit),
            Ceiling::Pinned => self.meter.pinned_limit = Some(limit),
            Ceiling::Host => self.meter.host_limit = Some(limit),
        }
        self.effects.note = format!(
            "{} {limit}",
            if ceiling == Ceiling::Address { "RLIMIT_AS is" } else { "the tool imposes" }
        );
        Ok(())
    }

    /// Records what the command changed, its OOM if it had one, and the step itself.
    pub(super) fn conclude(&mut self, verb: Verb, command: &str, result: Result<(), Stop>) {
        let log = self.meter.take_log();
        self.journal.now = self.meter.backend.now();
        let died = self.notice_death();
        if !died {
            self.redraw_scene(log.main_call());
        }
        let reading = if died { self.meter.backend.reading() } else { self.meter.reading() };
        let effects = std::mem::take(&mut self.effects);
        let ran_out = match &result {
            Err(Stop::Driver(error)) => {
                error.is_out_of_memory() || log.denial.is_some_and(|denial| denial.by_host_guard)
            }
            _ => false,
        };
        if ran_out {
            let refusal = self.evidence(&effects, log.denial, &reading);
            self.journal.event(Change::Refusal(Box::new(refusal)));
        }
        if let Some(transfer) = effects.transfer {
            self.journal.event(Change::Transfer(transfer));
        }
        let (outcome, note) = match result {
            Ok(()) => (Outcome::Ok, effects.note),
            Err(Stop::Skipped(reason)) => (Outcome::Skipped, reason),
            Err(Stop::Driver(DriverError::Cuda(name))) => {
                (Outcome::Error(name.into()), effects.note)
            }
            Err(Stop::Driver(DriverError::Refused(reason))) => (Outcome::Refused, reason),
            Err(Stop::Driver(DriverError::Unsupported(reason))) => {
                (Outcome::Error("CUDA_ERROR_NOT_SUPPORTED".into()), reason)
            }
            Err(Stop::Driver(DriverError::WorkerGone(reason))) => {
                (Outcome::Error("WORKER_DIED".into()), reason)
            }
        };
        let imposed = ran_out && log.denial.is_some_and(|denial| denial.imposed);
        self.record(Step {
            verb,
            command: command.into(),
            calls: log.summary(),
            outcome,
            duration: log.duration,
            address: effects.address,
            note,
            imposed,
            reading,
            queued: effects.queued,
        });
    }

    pub(super) fn record(&mut self, step: Step) {
        self.journal.event(Change::Step(Box::new(step)));
    }

    /// Returns whether the worker is dead. If it is, this records the removal of all its objects.
    fn notice_death(&mut self) -> bool {
        let Some(death) = self.meter.backend.death() else { return false };
        self.clear_scene();
        self.journal.revise(|info| info.ended = Some(death));
        true
    }

    pub(super) fn is_dead(&self) -> bool {
        self.journal.info().ended.is_some()
    }

    pub(super) fn reading_now(&mut self) -> Reading {
        self.journal.now = self.meter.backend.now();
        self.meter.reading()
    }
}
