//! Timed copies, direct or staged through a pinned pool.

use std::time::Duration;

use gpumem_core::model::{Address, Bytes, CopyDirection, ObjectKind, Transfer};
use gpumem_driver::{Call, Driver, Handle};
use gpumem_formats::script::ScriptSize;

use super::error::{CommandError, refused};
use super::named::{BufferKind, NamedBuffer};
use super::state::Interpreter;

/// The kind of memory at one end of a copy.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum CopyEndpoint {
    Device,
    Pinned,
    Pageable,
    Managed,
}

impl Interpreter {
    fn endpoint_of(&self, buffer: &NamedBuffer) -> CopyEndpoint {
        let registered = self.driver.host.is_pinned(buffer.object.address);
        match buffer.kind {
            _ if registered || buffer.object.kind == ObjectKind::Staging => CopyEndpoint::Pinned,
            BufferKind::Pageable => CopyEndpoint::Pageable,
            BufferKind::Managed => CopyEndpoint::Managed,
            _ => CopyEndpoint::Device,
        }
    }

    pub(super) fn copy(
        &mut self,
        from: &str,
        to: &str,
        size: Option<ScriptSize>,
        via: Option<&str>,
    ) -> Result<(), CommandError> {
        let ends = [self.buffer(from)?, self.buffer(to)?];
        let [source, target] = ends.map(NamedBuffer::extent);
        let endpoints = ends.map(|buffer| self.endpoint_of(buffer));
        let room = source.size.min(target.size);
        let size = size.map_or(room, |size| self.size(size));
        // Past the end of a host buffer the driver would overwrite the worker's own memory.
        if size > room {
            return refused(format!("{size} is more than the smaller buffer's {room}"));
        }
        if ends.iter().any(|buffer| matches!(buffer.kind, BufferKind::Other(_))) {
            return refused("another process's memory cannot be copied");
        }
        self.effects.requested = Some(size);
        self.touched.buffer = Some(to.into());
        let duration = match via {
            Some(pool) => self.staged(source.start, target.start, size, pool)?,
            None => self.timed(&[Call::Copy { to: target.start, from: source.start, size }])?,
        };
        let direction = match endpoints {
            [CopyEndpoint::Managed, _] | [_, CopyEndpoint::Managed] => CopyDirection::Unknown,
            [CopyEndpoint::Device, CopyEndpoint::Device] => CopyDirection::OnDevice,
            [_, CopyEndpoint::Device] => CopyDirection::ToDevice,
            [CopyEndpoint::Device, _] => CopyDirection::ToHost,
            _ => CopyDirection::OnHost,
        };
        let staging = if via.is_some() { "staging → " } else { "" };
        self.effects.note = format!("{} → {staging}{}", endpoints[0], endpoints[1]);
        self.effects.transfer = Some(Transfer { direction, size, duration: Some(duration) });
        Ok(())
    }

    fn timed(&mut self, calls: &[Call]) -> Result<Duration, CommandError> {
        let before = self.driver.backend.call_time();
        for &call in calls {
            self.driver.call(call)?;
        }
        Ok(self.driver.backend.call_time().saturating_sub(before))
    }

    fn staged(
        &mut self,
        from: Address,
        to: Address,
        size: Bytes,
        pool: &str,
    ) -> Result<Duration, CommandError> {
        let staging = self.take_from_pool(pool, size, Handle::default())?.start;
        let copied = self.timed(&[
            Call::Copy { to: staging, from, size },
            Call::Copy { to, from: staging, size },
        ]);
        self.return_to_pool(Some(pool), staging, Handle::default())?;
        copied
    }
}
