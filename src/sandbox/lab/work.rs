//! Commands that make streams, give them work and wait for it.

use std::time::Duration;

use gpumem_core::model::Queued;
use gpumem_driver::{Call, Driver};

use super::state::Lab;
use super::stop::Stop;

impl Lab {
    pub(super) fn create_stream(&mut self, name: &str) -> Result<(), Stop> {
        let handle = self.meter.handle(Call::StreamCreate)?;
        self.streams.add(name, handle);
        Ok(())
    }

    pub(super) fn busy(&mut self, name: &str, duration: Duration) -> Result<(), Stop> {
        let stream = self.stream(Some(name))?;
        self.meter.call(Call::Busy { stream: stream.handle, duration })?;
        let ends = stream.busy_until.max(self.meter.backend.now()) + duration;
        self.streams.set_busy_until(name, ends);
        self.effects.queued =
            Some(Queued::Kernel { stream: stream.number, length: duration, ends });
        Ok(())
    }

    pub(super) fn sync(&mut self, name: Option<&str>) -> Result<(), Stop> {
        let call = match name {
            Some(_) => Call::StreamSync(self.stream(name)?.handle),
            None => Call::Sync,
        };
        self.meter.call(call)?;
        self.frees.caught_up_to(self.streams.finish(name));
        Ok(())
    }
}
