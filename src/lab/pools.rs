//! Commands on pools, streams and graphs.

use std::time::Duration;

use super::held::{Engine, LabPool, Sort, Stream, Wait};
use super::state::Lab;
use super::stop::{Stop, missing};
use crate::allocators::{Allocator, Bfc, Torch};
use crate::driver::{Call, Driver, DriverError, Handle};
use crate::model::{
    Address, Bytes, Change, Extent, Kind, Object, Pool, PoolKind, Queued, Resource, State, Symbol,
    Time, TorchSettings, Tuning, subtract,
};
use crate::script::{DEFAULT, PoolSpec, Size};

/// A new range may be this many times smaller than the window expected, since a real driver's
/// rules are only inferred. It separates a window from the small ranges that a call also maps.
const WINDOW_SLACK: u64 = 4;

impl Lab {
    /// Makes a call that reserves a window, and finds the window by comparing the maps before and
    /// after.
    fn call_with_window(
        &mut self,
        call: Call,
        max: Bytes,
    ) -> (Result<u64, DriverError>, Option<Object>) {
        let before = self.meter.backend.maps();
        let result = self.meter.call(call);
        let card = self.journal.info().device_total.unwrap_or_default();
        let expected = self.meter.backend.pool_rules().window(max, card);
        let new = before.zip(self.meter.backend.maps()).and_then(|(before, after)| {
            subtract(&after, &before)
                .into_iter()
                .filter(|range| range.size >= expected / WINDOW_SLACK)
                .max_by_key(|range| range.size)
        });
        let extent = new.or(result.is_ok().then_some(Extent::new(Address::NULL, expected)));
        let origin = self.journal.origin(call.function().unwrap_or_default(), Vec::new());
        (result, extent.map(|extent| Object { origin, ..Object::new(Kind::Window, extent) }))
    }

    fn cuda_pool(&mut self, name: &str, call: Call, max: Bytes) -> Result<LabPool, Stop> {
        let (handle, window) = self.call_with_window(call, max);
        let handle = Handle(handle?);
        let window = window.ok_or(DriverError::INVALID_VALUE)?;
        let symbol = self.journal.fresh_symbol(name);
        let rules = self.meter.backend.pool_rules();
        let state = if call == Call::DefaultPool { State::Permanent } else { State::Live };
        let limit = (!max.is_zero()).then(|| rules.capacity(max, Bytes::ZERO));
        Ok(LabPool {
            description: Pool {
                name: symbol,
                limit,
                chunk: Some(rules.chunk),
                keep: Some(Bytes::ZERO),
                ..Pool::default()
            },
            engine: Engine::Cuda(handle, Object { name: symbol, pool: symbol, state, ..window }),
        })
    }

    fn framework_pool(
        &mut self,
        name: &str,
        allocator: impl Allocator + 'static,
        settings: String,
        tuning: Tuning,
    ) -> LabPool {
        let state = allocator.state(Bytes::ZERO);
        let name = self.journal.fresh_symbol(name);
        let kind = state.kind.unwrap_or_default();
        let description =
            Pool { name, kind, limit: state.limit.known(), settings, tuning, ..Pool::default() };
        self.effects.note = "it takes nothing until asked".into();
        LabPool { description, engine: Engine::Framework(Box::new(allocator)) }
    }

    pub(super) fn create_pool(&mut self, name: &str, spec: &PoolSpec) -> Result<(), Stop> {
        let card = self.card();
        let (pool, keep) = match *spec {
            PoolSpec::Default { keep } => match self.pools.remove(DEFAULT) {
                Some(known) => {
                    self.meter.log.note("cuDeviceGetMemPool");
                    (known, keep)
                }
                None => (self.cuda_pool(DEFAULT, Call::DefaultPool, Bytes::ZERO)?, keep),
            },
            PoolSpec::Cuda { max, keep } => {
                let max = max.map_or(Bytes::ZERO, |max| max.of(card));
                (self.cuda_pool(name, Call::PoolCreate(max), max)?, keep)
            }
            PoolSpec::Torch { ref conf } => {
                let settings = conf
                    .parse::<TorchSettings>()
                    .map_err(|error| DriverError::Refused(error.to_string()))?;
                let cache = Torch::new(settings, card, None);
                (self.framework_pool(name, cache, conf.clone(), Tuning::of_torch_conf(conf)), None)
            }
            PoolSpec::Xla { fraction, preallocate } => {
                let settings = format!("fraction={fraction} preallocate={preallocate}");
                let tuning = Tuning { grows_on_demand: !preallocate, ..Tuning::default() };
                let bfc = Bfc::device(card, fraction, preallocate);
                (self.framework_pool(name, bfc, settings, tuning), None)
            }
            PoolSpec::XlaHost { max } => {
                let bfc = Bfc::host(max.map(|max| max.of(card)));
                (self.framework_pool(name, bfc, String::new(), Tuning::default()), None)
            }
        };
        let pool = self.pools.entry(name.into()).or_insert(pool);
        if let (Some(keep), &Engine::Cuda(handle, _)) = (keep, &pool.engine) {
            self.meter.call(Call::PoolKeep { pool: handle, threshold: keep.of(card) })?;
            pool.description.keep = Some(keep.of(card));
        }
        Ok(())
    }

    /// Using the default pool looks it up, which is what reserves its window.
    fn ensure_pool(&mut self, name: &str) -> Result<(), Stop> {
        if self.pools.contains_key(name) {
            Ok(())
        } else if name == DEFAULT {
            self.create_pool(DEFAULT, &PoolSpec::Default { keep: None })
        } else {
            Err(missing(name))
        }
    }

    pub(super) fn take_from_pool(
        &mut self,
        name: &str,
        size: Bytes,
        stream: Handle,
    ) -> Result<Extent, Stop> {
        self.effects.pool = Some(name.into());
        match &mut self.pools.get_mut(name).ok_or_else(|| missing(name))?.engine {
            Engine::Framework(allocator) => {
                let retries = allocator.retries();
                let committed = allocator.committed();
                let had_idle = allocator.used() < committed;
                let block = allocator.allocate(&mut self.meter, size, stream);
                if allocator.retries() > retries && !had_idle {
                    self.effects.note = "it had nothing idle to give back, and tried again".into();
                } else if allocator.retries() > retries {
                    self.effects.note = "it emptied its cache and tried again".into();
                } else if block.is_ok() && allocator.committed() == committed {
                    self.effects.note = "from idle memory".into();
                }
                Ok(block?)
            }
            &mut Engine::Cuda(pool, _) => {
                Ok(Extent::new(self.meter.address(Call::PoolAlloc { pool, size, stream })?, size))
            }
            Engine::Graphs(_) => Err(missing(name)),
        }
    }

    pub(super) fn pool_alloc(
        &mut self,
        name: &str,
        size: Size,
        pool: &str,
        stream: Option<&str>,
    ) -> Result<(), Stop> {
        let requested = self.request(size);
        let on = self.stream(stream)?;
        self.effects.stream = Some(on.number);
        self.ensure_pool(pool)?;
        let extent = self.take_from_pool(pool, requested, on.handle)?;
        let Pool { name: pool, kind, .. } = self.pools[pool].description;
        let function =
            if kind == PoolKind::Cuda { "cuMemAllocFromPoolAsync" } else { kind.title() };
        let block = Object::new(
            if kind == PoolKind::XlaHost { Kind::Staging } else { Kind::Block },
            extent,
        );
        let sort = Sort::InPool { pool, stream: stream.unwrap_or(DEFAULT).into() };
        self.keep(name, sort, function, Object { requested, pool, stream: on.number, ..block });
        Ok(())
    }

    /// Says whether a framework's allocator took the block.
    pub(super) fn return_to_pool(
        &mut self,
        pool: Symbol,
        address: Address,
        stream: Handle,
    ) -> Result<bool, Stop> {
        if let Some(LabPool { engine: Engine::Framework(allocator), .. }) =
            self.pools.values_mut().find(|known| known.description.name == pool)
        {
            allocator.free(&mut self.meter, address, stream)?;
            return Ok(true);
        }
        self.meter.call(Call::PoolFree { address, stream })?;
        Ok(false)
    }

    pub(super) fn pool_free(&mut self, name: &str, pool: Symbol, stream: &str) -> Result<(), Stop> {
        let Object { id: block, address, .. } = self.buffer(name)?.object;
        let on = self.stream(Some(stream))?;
        let wait = if self.return_to_pool(pool, address, on.handle)? {
            Wait::Allocator
        } else {
            Wait::Until(on.busy_until)
        };
        self.effects.queued = Some(Queued::Free { stream: on.number, block });
        self.forget(name, Some(wait));
        Ok(())
    }

    pub(super) fn trim(&mut self, name: &str, keep: Option<Size>) -> Result<(), Stop> {
        self.ensure_pool(name)?;
        let keep = keep.map_or(Bytes::ZERO, |keep| self.size(keep));
        let pool = self.pools.get_mut(name).ok_or_else(|| missing(name))?;
        match &mut pool.engine {
            Engine::Framework(allocator) => {
                allocator.trim(&mut self.meter)?;
                // Even if nothing went, a replay under other settings must know whose turn it was.
                let committed = Some(allocator.committed());
                let trimmed = Pool { committed, ..pool.description.clone() };
                self.journal.event(Change::Pool(Box::new(trimmed)));
            }
            &mut Engine::Cuda(pool, _) => {
                self.meter.call(Call::PoolTrim { pool, keep })?;
            }
            Engine::Graphs(_) => {}
        }
        if matches!(pool.description.kind, PoolKind::Xla | PoolKind::XlaHost) {
            self.effects.note = "XLA never gives memory back".into();
        }
        Ok(())
    }

    pub(super) fn destroy(&mut self, name: &str) -> Result<(), Stop> {
        if name == DEFAULT || self.pools.contains_key(name) {
            return self.destroy_pool(name);
        }
        if let Some(node) = self.graphs.get(name) {
            self.meter.call(Call::GraphDestroy(node.address))?;
            self.graphs.remove(name);
            return Ok(());
        }
        self.meter.call(Call::StreamDestroy(self.stream(Some(name))?.handle))?;
        self.streams.remove(name);
        // Its blocks can still be freed, on the default stream.
        for buffer in self.buffers.values_mut() {
            if let Sort::InPool { stream, .. } = &mut buffer.sort
                && stream == name
            {
                *stream = DEFAULT.into();
            }
        }
        Ok(())
    }

    fn destroy_pool(&mut self, name: &str) -> Result<(), Stop> {
        self.ensure_pool(name)?;
        match &mut self.pools.get_mut(name).ok_or_else(|| missing(name))?.engine {
            Engine::Framework(allocator) => allocator.shut_down(&mut self.meter)?,
            &mut Engine::Cuda(pool, _) => {
                self.meter.call(Call::PoolDestroy(pool))?;
            }
            Engine::Graphs(_) => {}
        }
        let mut pool = self.pools.remove(name).ok_or_else(|| missing(name))?;
        if let Engine::Cuda(_, window) = &mut pool.engine {
            window.state = State::Destroyed;
            pool.description.destroyed = true;
            self.lingering.push(pool);
            return Ok(());
        }
        let symbol = pool.description.name;
        let orphans = self
            .buffers
            .iter()
            .filter(|(_, buffer)| buffer.object.pool == symbol)
            .map(|(name, _)| name.clone());
        for name in orphans.collect::<Vec<_>>() {
            self.forget(&name, None);
        }
        self.journal.event(Change::PoolGone(symbol));
        Ok(())
    }

    pub(super) fn create_stream(&mut self, name: &str) -> Result<(), Stop> {
        let handle = self.meter.handle(Call::StreamCreate)?;
        self.stream_count = self.stream_count.saturating_add(1);
        self.streams
            .insert(name.into(), Stream { handle, number: self.stream_count, busy_until: Time(0) });
        Ok(())
    }

    pub(super) fn busy(&mut self, name: &str, duration: Duration) -> Result<(), Stop> {
        let stream = self.stream(Some(name))?;
        self.meter.call(Call::Busy { stream: stream.handle, duration })?;
        let ends = stream.busy_until.max(self.meter.backend.now()) + duration;
        self.streams.insert(name.into(), Stream { busy_until: ends, ..stream });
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
        let mut latest = Time(0);
        for (known, stream) in &mut self.streams {
            if name.is_none_or(|name| name == known) {
                latest = latest.max(stream.busy_until);
                stream.busy_until = Time(0);
            }
        }
        self.scene.caught_up_to(latest);
        Ok(())
    }

    pub(super) fn create_graph(
        &mut self,
        name: &str,
        size: Size,
        max: Option<Size>,
    ) -> Result<(), Stop> {
        let size = self.request(size);
        let call = Call::GraphCreate { size, max: max.map_or(Bytes::ZERO, |max| self.size(max)) };
        let (result, window) = if self.graph_pool.is_some() {
            (self.meter.call(call), None)
        } else {
            self.call_with_window(call, Bytes::ZERO)
        };
        let pool = self.journal.symbol("graphs");
        if let Some(window) = window {
            let chunk = Some(self.meter.backend.pool_rules().chunk);
            let description = Pool { name: pool, kind: PoolKind::Graph, chunk, ..Pool::default() };
            let engine =
                Engine::Graphs(Object { name: pool, pool, state: State::Permanent, ..window });
            self.graph_pool = Some(LabPool { description, engine });
        }
        let node = Object::new(Kind::Graph, Extent::new(Address(result?), size));
        let symbol = self.journal.symbol(name);
        let origin = self.journal.origin("cuGraphAddMemAllocNode", Vec::new());
        self.effects.address = Some(node.address);
        self.graphs.insert(name.into(), Object { name: symbol, pool, origin, ..node });
        Ok(())
    }

    /// Device memory that launching this graph would add.
    pub(super) fn launch_cost(&self, name: &str) -> Option<Bytes> {
        let committed = self.graph_pool.as_ref()?.description.committed.unwrap_or_default();
        Some(self.graphs.get(name)?.size.beyond(committed))
    }

    pub(super) fn launch(&mut self, name: &str, stream: Option<&str>) -> Result<(), Stop> {
        let node = *self.graphs.get(name).ok_or_else(|| missing(name))?;
        let call = Call::GraphLaunch { graph: node.address, stream: self.stream(stream)?.handle };
        self.effects.requested = Some(node.size);
        if !self.meter.fits_imposed(self.launch_cost(name).unwrap_or_default()) {
            return Err(self.meter.deny(call, Resource::Device).into());
        }
        self.meter.call(call)?;
        Ok(())
    }
}
