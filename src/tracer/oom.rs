//! Builds an OOM event from a failed call and from what is known of the process and its GPU.

use gpumem_core::model::{
    ADDRESS_STEP, Address, Bytes, Oom, PoolKind, Reading, RequestedResource, Totals, text,
};
use gpumem_driver::observe::process::USER_ADDRESS_SPACE;
use gpumem_protocol::record::op;

use super::call::Call;
use super::gpu_usage::GpuUsage;
use super::pools::{MemPools, reservation_for};

/// The resource that a driver call needs, and how much of it.
struct ResourceRequest {
    resource: RequestedResource,
    requested: Option<Bytes>,
    /// The call needs this much contiguous virtual address space.
    addresses: Option<Bytes>,
}

impl ResourceRequest {
    fn of(call: &Call, pools: &MemPools, gpu_total: Option<Bytes>) -> Self {
        let size = call.size();
        let addresses = |requested, addresses| Self {
            resource: RequestedResource::Addresses,
            requested,
            addresses,
        };
        let memory = |resource| Self { resource, requested: Some(size), addresses: None };
        // The first use of the default pool or of graph memory has to reserve its address range.
        let is_first_use = match call.op {
            op::POOL_ALLOC => call.named_pool().is_none() && pools.state_for(call).is_none(),
            op::GRAPH_NODE => !pools.has_graph_memory(),
            _ => false,
        };
        let stepped = Some(size.round_up(ADDRESS_STEP));
        match call.op {
            _ if is_first_use && call.reserved_range().is_none() => {
                addresses(Some(size), gpu_total.map(reservation_for))
            }
            op::POOL_CREATE if !size.is_zero() => addresses(None, Some(reservation_for(size))),
            op::DEFAULT_POOL | op::POOL_CREATE => addresses(None, gpu_total.map(reservation_for)),
            op::RESERVE => addresses(Some(size), Some(size)),
            op::ALLOC | op::MANAGED => Self {
                resource: RequestedResource::Device,
                requested: Some(call.whole_size()),
                addresses: stepped,
            },
            // Registering memory names its address, and needs no more addresses.
            op::PINNED if call.address() != Address::NULL => memory(RequestedResource::Pinned),
            op::PINNED => Self { addresses: stepped, ..memory(RequestedResource::Pinned) },
            op::CREATE if call.is_located_on_host() => memory(RequestedResource::Pinned),
            op::POOL_ALLOC if call.named_pool().is_some_and(|pool| pools.is_on_host(pool)) => {
                memory(RequestedResource::Pinned)
            }
            op::CREATE | op::POOL_ALLOC | op::GRAPH_NODE | op::ARRAY | op::BFC_ALLOC => {
                memory(RequestedResource::Device)
            }
            // These take device memory too, and do not say how much.
            _ => Self { resource: RequestedResource::Context, requested: None, addresses: None },
        }
    }
}

impl GpuUsage {
    /// Returns how much more the process held just after an OOM than its calls account for.
    pub fn unexplained(&self, committed: Bytes, after: Option<&Reading>) -> Bytes {
        let share = after.and_then(|reading| reading.process_device);
        share.unwrap_or_default().saturating_sub(self.own(committed))
    }

    /// Builds the OOM of a failed call, without NVML's figures. `gpu_total` is the GPU's total
    /// memory.
    pub fn of_call(&self, call: &Call, pools: &MemPools, gpu_total: Option<Bytes>) -> Oom {
        let request = ResourceRequest::of(call, pools, gpu_total);
        let state = call.process_state();
        let is_from_pool =
            call.op == op::POOL_ALLOC && request.resource != RequestedResource::Pinned;
        let host = self.last.host_total.zip(state.resident);
        Oom {
            allocator: if is_from_pool { pools.state_for(call) } else { None },
            addresses_needed: request.addresses,
            addresses_used: state.addresses_used,
            address_limit: state.address_limit,
            addresses_free: state.addresses_used.map(|used| USER_ADDRESS_SPACE - used),
            largest_hole: state.largest_hole,
            // A process that cannot make its context holds nothing.
            own: (call.op == op::CONTEXT).then_some(Bytes::ZERO),
            host_used: state.resident,
            host_available: host.map(|(total, resident)| total - resident.min(total)),
            ..Oom::new(call.function_name(), request.resource, request.requested)
        }
    }

    /// Builds the host OOM for that many kills by the kernel's OOM killer while the program ran.
    pub fn of_kills(&self, kills: u64) -> Oom {
        let note = format!(
            "The program failed, and the kernel killed {} for host memory while it ran.",
            text::count(kills, "process")
        );
        Oom {
            host_used: self.last.host_rss,
            host_limit: self.last.host_total,
            notes: vec![note],
            ..Oom::new("", RequestedResource::Host, None)
        }
    }

    /// Adds who held the GPU's memory. `totals` are the track's, and `after` is the NVML reading
    /// that followed the OOM.
    pub fn with_gpu_usage(
        &self,
        oom: Oom,
        totals: Totals,
        gpu_total: Option<Bytes>,
        after: Option<&Reading>,
    ) -> Oom {
        // What a CUDA pool holds is only inferred, so there NVML's word for the process is better.
        let is_from_pool = oom.allocator.as_ref().and_then(|it| it.kind) == Some(PoolKind::Cuda);
        let share = after.and_then(|reading| reading.process_device);
        let expected = self.own(totals.committed);
        // A share above the allocations was read before the process had freed much.
        let share = share.filter(|&it| it > totals.committed && (is_from_pool || it < expected));
        let own = oom.own.or(share).unwrap_or(expected);
        self.complete(Oom { pinned: Some(totals.pinned), ..oom }, own, gpu_total, after)
    }
}
