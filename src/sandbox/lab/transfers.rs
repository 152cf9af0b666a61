//! Timed copies, direct or staged through a pinned pool.

use std::time::Duration;

use gpumem_core::model::{Address, Bytes, Direction, Kind, Transfer};
use gpumem_driver::{Call, Driver, Handle};
use gpumem_formats::script::Size;

use super::held::{Buffer, Sort};
use super::state::Lab;
use super::stop::{Stop, refused};

/// The kind of memory at one end of a copy.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Place {
    Device,
    Pinned,
    Pageable,
    Managed,
}

impl Lab {
    fn place_of(&self, buffer: &Buffer) -> Place {
        let registered = self.meter.host.get(buffer.object.address).is_some_and(|host| host.pinned);
        match buffer.sort {
            _ if registered || buffer.object.kind == Kind::Staging => Place::Pinned,
            Sort::Pageable => Place::Pageable,
            Sort::Managed => Place::Managed,
            _ => Place::Device,
        }
    }

    pub(super) fn copy(
        &mut self,
        from: &str,
        to: &str,
        size: Option<Size>,
        via: Option<&str>,
    ) -> Result<(), Stop> {
        let ends = [self.buffer(from)?, self.buffer(to)?];
        let [source, target] = ends.map(Buffer::extent);
        let places = ends.map(|buffer| self.place_of(buffer));
        let room = source.size.min(target.size);
        let size = size.map_or(room, |size| self.size(size));
        // Past the end of a host buffer the driver would overwrite the worker's own memory.
        if size > room {
            return refused(format!("{size} is more than the smaller buffer's {room}"));
        }
        if ends.iter().any(|buffer| matches!(buffer.sort, Sort::Other(_))) {
            return refused("another process's memory cannot be copied");
        }
        self.effects.requested = Some(size);
        self.touched.buffer = Some(to.into());
        let duration = match via {
            Some(pool) => self.staged(source.start, target.start, size, pool)?,
            None => self.timed(&[Call::Copy { to: target.start, from: source.start, size }])?,
        };
        let direction = match places {
            [Place::Managed, _] | [_, Place::Managed] => Direction::Unknown,
            [Place::Device, Place::Device] => Direction::OnDevice,
            [_, Place::Device] => Direction::ToDevice,
            [Place::Device, _] => Direction::ToHost,
            _ => Direction::OnHost,
        };
        let staging = if via.is_some() { "staging → " } else { "" };
        self.effects.note = format!("{} → {staging}{}", places[0], places[1]);
        self.effects.transfer = Some(Transfer { direction, size, duration: Some(duration) });
        Ok(())
    }

    fn timed(&mut self, calls: &[Call]) -> Result<Duration, Stop> {
        let before = self.meter.backend.call_time();
        for &call in calls {
            self.meter.call(call)?;
        }
        Ok(self.meter.backend.call_time().saturating_sub(before))
    }

    fn staged(
        &mut self,
        from: Address,
        to: Address,
        size: Bytes,
        pool: &str,
    ) -> Result<Duration, Stop> {
        let staging = self.take_from_pool(pool, size, Handle::default())?.start;
        let copied = self.timed(&[
            Call::Copy { to: staging, from, size },
            Call::Copy { to, from: staging, size },
        ]);
        self.return_to_pool(Some(pool), staging, Handle::default())?;
        copied
    }
}
