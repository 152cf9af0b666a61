//! The commands that create and launch CUDA graphs.

use gpumem_core::model::{Address, Bytes, Extent, Kind, Object, Pool, PoolKind, Resource, State};
use gpumem_driver::{Call, Driver};
use gpumem_formats::script::Size;

use super::held::{Engine, LabPool};
use super::state::Lab;
use super::stop::{Stop, missing};

impl Lab {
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
            self.graph_pool = Some(LabPool::new(description, engine));
        }
        let node = Object::new(Kind::Graph, Extent::new(Address(result?), size));
        let symbol = self.journal.symbol(name);
        let origin = self.journal.origin("cuGraphAddMemAllocNode", Vec::new());
        self.effects.address = Some(node.address);
        let node = Object { name: symbol, pool, origin, ..node };
        self.graphs.insert(name.into(), node);
        self.scene.runs.put(node);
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
        let cost = self.launch_cost(name).unwrap_or(node.size);
        self.meter.check_shared_room(call, cost)?;
        if !self.meter.fits_imposed(self.launch_cost(name).unwrap_or_default()) {
            return Err(self.meter.deny(call, Resource::Device).into());
        }
        self.meter.call(call)?;
        Ok(())
    }
}
