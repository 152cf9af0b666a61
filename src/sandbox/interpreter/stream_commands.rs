//! Commands that make streams, give them work and wait for it.

use std::time::Duration;

use gpumem_core::model::QueuedWork;
use gpumem_driver::{Call, Driver};

use super::error::CommandError;
use super::state::Interpreter;

impl Interpreter {
    pub(super) fn create_stream(&mut self, name: &str) -> Result<(), CommandError> {
        let handle = self.driver.handle(Call::StreamCreate)?;
        self.streams.add(name, handle);
        Ok(())
    }

    pub(super) fn busy(&mut self, name: &str, duration: Duration) -> Result<(), CommandError> {
        let stream = self.stream(Some(name))?;
        self.driver.call(Call::Busy { stream: stream.handle, duration })?;
        let ends = stream.busy_until.max(self.driver.backend.now()) + duration;
        self.streams.set_busy_until(name, ends);
        self.effects.queued =
            Some(QueuedWork::Kernel { stream: stream.number, length: duration, ends });
        Ok(())
    }

    pub(super) fn sync(&mut self, name: Option<&str>) -> Result<(), CommandError> {
        let call = match name {
            Some(_) => Call::StreamSync(self.stream(name)?.handle),
            None => Call::Sync,
        };
        self.driver.call(call)?;
        self.frees.caught_up_to(self.streams.finish(name));
        Ok(())
    }
}
