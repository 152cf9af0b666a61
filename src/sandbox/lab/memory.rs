//! Commands that make and free named memory.

use std::collections::BTreeSet;

use gpumem_core::model::{Address, Bytes, Extent, Kind, Object, Resource};
use gpumem_driver::{ALIGNMENT, Call, Driver, PAGE};
use gpumem_formats::script::{DEFAULT, Size};

use super::held::{Buffer, Sort};
use super::redraw::labelled;
use super::state::Lab;
use super::stop::{Stop, refused};

impl Lab {
    fn make(
        &mut self,
        name: &str,
        sort: Sort,
        call: Call,
        describe: impl FnOnce(Address) -> Object,
    ) -> Result<(), Stop> {
        let object = describe(self.meter.address(call)?);
        self.keep(name, sort, call.function().unwrap_or_default(), object);
        Ok(())
    }

    pub(super) fn alloc(&mut self, name: &str, size: Size) -> Result<(), Stop> {
        let requested = self.request(size);
        self.make(name, Sort::Plain, Call::Alloc(requested), |start| {
            // A block of up to a page lies in a shared page, which is counted as committed instead.
            let committed = if requested > PAGE { requested.round_up(PAGE) } else { Bytes::ZERO };
            Object {
                requested,
                committed,
                ..Object::new(Kind::Block, Extent::new(start, requested.round_up(ALIGNMENT)))
            }
        })
    }

    pub(super) fn host(&mut self, name: &str, size: Size, pinned: bool) -> Result<(), Stop> {
        let size = self.request(size);
        let (sort, call) = if pinned {
            (Sort::Pinned, Call::PinnedAlloc(size))
        } else {
            (Sort::Pageable, Call::HostAlloc(size))
        };
        self.make(name, sort, call, |start| Object::new(Kind::Host, Extent::new(start, size)))
    }

    pub(super) fn managed(&mut self, name: &str, size: Size) -> Result<(), Stop> {
        let size = self.request(size);
        let all = size + self.managed;
        if let Some(free) = self.meter.device_free().filter(|&free| all > free) {
            return refused(format!(
                "{all} of managed memory is more than the card's free {free}, and that can hang \
                 a GPU"
            ));
        }
        self.make(name, Sort::Managed, Call::ManagedAlloc(size), |start| {
            Object::new(Kind::Managed, Extent::new(start, size))
        })
    }

    pub(super) fn on_host(
        &mut self,
        name: &str,
        call: impl Fn(Extent) -> Call,
    ) -> Result<(), Stop> {
        let buffer = self.buffer(name)?;
        if !matches!(buffer.sort, Sort::Pageable | Sort::Pinned | Sort::Managed) {
            return refused(format!("`{name}` is not host memory"));
        }
        let extent = buffer.extent();
        self.effects.requested = Some(extent.size);
        self.touched.buffer = Some(name.into());
        self.meter.call(call(extent))?;
        Ok(())
    }

    pub(super) fn reserve(&mut self, name: &str, size: Size) -> Result<(), Stop> {
        let size = self.request(size);
        let sort = Sort::Reservation { mappings: BTreeSet::new() };
        self.make(name, sort, Call::Reserve(size), |start| {
            Object::new(Kind::Window, Extent::new(start, size))
        })
    }

    fn part_of(&mut self, name: &str, offset: Size, size: Size) -> Result<Extent, Stop> {
        let buffer = self.buffer(name)?;
        let whole = buffer.extent();
        if !matches!(buffer.sort, Sort::Reservation { .. }) {
            return refused(format!("`{name}` is not a reservation"));
        }
        let part = Extent::new(whole.start + self.size(offset), self.request(size));
        // The driver would accept an address that belongs to a neighbour, and damage that one.
        if self.scene.is_taken(Extent::between(part.start.max(whole.end()), part.end())) {
            return refused(format!("that reaches past the end of `{name}`, into another object"));
        }
        Ok(part)
    }

    fn mappings_of(&mut self, name: &str) -> Option<&mut BTreeSet<Extent>> {
        match self.buffers.get_mut(name) {
            Some(Buffer { sort: Sort::Reservation { mappings }, .. }) => Some(mappings),
            _ => None,
        }
    }

    /// The object that shows one of a reservation's mappings.
    fn run_of(&mut self, name: &str, mapping: Extent) -> Object {
        let offset = mapping.start - self.buffers[name].object.address;
        let name = format!("{name}+{}", offset.literal());
        labelled(&mut self.journal, &name, "cuMemCreate+Map", Object::backed(Kind::Block, mapping))
    }

    pub(super) fn map(&mut self, name: &str, offset: Size, size: Size) -> Result<(), Stop> {
        let part = self.part_of(name, offset, size)?;
        self.meter.call(Call::Map(part))?;
        if let Some(mappings) = self.mappings_of(name) {
            mappings.insert(part);
        }
        let run = self.run_of(name, part);
        self.scene.runs.put(run);
        Ok(())
    }

    /// Forgets those of a reservation's mappings that overlap `part`.
    fn drop_mappings(&mut self, name: &str, part: Extent) {
        let Some(mappings) = self.mappings_of(name) else { return };
        let below = mappings.range(..Extent::new(part.end(), Bytes::ZERO)).rev().copied();
        let dropped: Vec<_> = below.take_while(|mapping| mapping.overlaps(part)).collect();
        for mapping in &dropped {
            mappings.remove(mapping);
        }
        for mapping in dropped {
            let run = self.run_of(name, mapping);
            self.scene.runs.withdraw(&run);
        }
    }

    pub(super) fn unmap(&mut self, name: &str, offset: Size, size: Size) -> Result<(), Stop> {
        let part = self.part_of(name, offset, size)?;
        self.meter.call(Call::Unmap(part))?;
        self.drop_mappings(name, part);
        Ok(())
    }

    pub(super) fn other(&mut self, name: &str, size: Size) -> Result<(), Stop> {
        if self.meter.backend.is_exclusive() {
            return refused("this GPU is in exclusive mode, which allows no second process");
        }
        let size = self.request(size);
        let before = self.meter.reading();
        let needed = size + before.context.unwrap_or_default();
        self.effects.requested = Some(needed);
        self.meter.check_shared_room(Call::Alloc(size), needed)?;
        if !self.meter.fits_imposed(needed) {
            return Err(self.meter.deny(Call::Alloc(size), Resource::Device).into());
        }
        self.meter.log.note("cuMemAlloc in a second process");
        let handle = self.meter.backend.start_other(size).inspect_err(|error| {
            if error.is_out_of_memory() {
                self.meter.note_refusal(Call::Alloc(size));
            }
        })?;
        let after = self.meter.backend.reading().device_used;
        let taken = after.zip(before.device_used).map(|(after, before)| after.beyond(before));
        let object = Object::backed(Kind::Other, Extent::new(Address::NULL, taken.unwrap_or(size)));
        self.keep(name, Sort::Other(handle), "cuMemAlloc", Object { requested: size, ..object });
        Ok(())
    }

    pub(super) fn free(&mut self, name: &str, stream: Option<&str>) -> Result<(), Stop> {
        let buffer = self.buffer(name)?;
        let extent = buffer.extent();
        let calls = match &buffer.sort {
            Sort::InPool { pool, stream: own, stream_number } => {
                // A destroyed stream's blocks can still be freed, on the default stream.
                let exists = self.streams.get(own).is_some_and(|it| it.number == *stream_number);
                let stream = stream.unwrap_or(if exists { own } else { DEFAULT }).to_owned();
                return self.pool_free(name, &pool.clone(), &stream);
            }
            Sort::Plain | Sort::Managed => vec![Call::Free(extent.start)],
            Sort::Pinned => vec![Call::PinnedFree(extent.start)],
            Sort::Pageable if self.meter.host.get(extent.start).is_some_and(|host| host.pinned) => {
                vec![Call::Unpin(extent.start), Call::HostFree(extent.start)]
            }
            Sort::Pageable => vec![Call::HostFree(extent.start)],
            Sort::Reservation { .. } => vec![Call::Unreserve(extent)],
            &Sort::Other(process) => {
                self.meter.backend.stop_other(process);
                self.effects.note = "the second process has ended".into();
                Vec::new()
            }
        };
        self.touched.buffer = Some(name.into());
        for call in calls {
            self.meter.call(call)?;
        }
        self.drop_mappings(name, Extent::EVERYWHERE);
        self.forget(name, None);
        Ok(())
    }
}
