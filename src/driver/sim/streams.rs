//! Simulates streams and events. Each is represented only by the time at which its work ends.

use std::time::Duration;

use gpumem_core::model::Time;

use super::Simulator;
use crate::{DriverError, Handle, Result};

const INVALID_HANDLE: DriverError = DriverError::named("CUDA_ERROR_INVALID_HANDLE");

impl Simulator {
    pub(super) fn create_stream(&mut self) -> Handle {
        let stream = self.new_handle();
        self.streams.insert(stream, self.now);
        stream
    }

    /// Destroys a stream. Its queued work continues, so it stays in the table for a synchronise to
    /// wait for.
    pub(super) fn destroy_stream(&mut self, stream: Handle) -> Result<()> {
        if stream == Handle::default() {
            return Err(INVALID_HANDLE);
        }
        self.check_stream(stream)?;
        self.release_on_sync(Some(stream));
        Ok(())
    }

    pub(super) fn check_stream(&self, stream: Handle) -> Result<()> {
        if self.streams.contains_key(&stream) { Ok(()) } else { Err(INVALID_HANDLE) }
    }

    /// Returns when work that is queued on the stream now would start.
    pub(super) fn idle_at(&self, stream: Handle) -> Result<Time> {
        self.streams.get(&stream).map(|&time| time.max(self.now)).ok_or(INVALID_HANDLE)
    }

    pub(super) fn enqueue(&mut self, stream: Handle, duration: Duration) -> Result<()> {
        let ends = self.idle_at(stream)? + duration;
        self.streams.insert(stream, ends);
        self.all_idle_at = self.all_idle_at.max(ends);
        Ok(())
    }

    fn wait_until(&mut self, time: Time) {
        // The difference saturates, so a time in the past costs nothing.
        self.spend(time - self.now);
    }

    /// Waits for one stream, or for all.
    pub(super) fn wait_for(&mut self, only: Option<Handle>) {
        let end = only.map_or(Some(self.all_idle_at), |stream| self.streams.get(&stream).copied());
        self.wait_until(end.unwrap_or(self.now));
    }

    pub(super) fn synchronise(&mut self, stream: Option<Handle>) -> Result<()> {
        if let Some(stream) = stream {
            self.check_stream(stream)?;
        }
        self.wait_for(stream);
        self.release_on_sync(stream);
        Ok(())
    }

    pub(super) fn record_event(&mut self, stream: Handle) -> Result<Handle> {
        let time = self.idle_at(stream)?;
        let event = self.new_handle();
        self.events.insert(event, time);
        Ok(event)
    }

    pub(super) fn event_done(&mut self, event: Handle, wait: bool) -> Result<bool> {
        let time = *self.events.get(&event).ok_or(INVALID_HANDLE)?;
        if wait {
            self.wait_until(time);
        }
        let is_done = time <= self.now;
        if is_done {
            self.events.remove(&event);
        }
        Ok(is_done)
    }
}
