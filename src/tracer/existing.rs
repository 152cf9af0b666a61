//! Gathers what a process held before we attached, which opens each of its tracks as a baseline.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{Address, Bytes, Extent, coalesce};
use gpumem_formats::torch::TraceAction;
use gpumem_protocol::attach::ExistingKind;
use gpumem_protocol::record::op;

use super::allocations::PAGE;
use super::call::Call;
use super::message::{AllocatorStates, Message, Stack, TorchDevice, TorchLimit, XlaFigures};

/// XLA's allocator rounds every request up to a multiple of this.
const XLA_GRANULE: Bytes = Bytes(256);

/// What the agent has reported so far of the memory that was there before it.
#[derive(Default)]
pub struct ExistingMemory {
    pub states: AllocatorStates,
    /// The key is a device, whether the entry is no reservation, and its address.
    of_driver: BTreeMap<(u16, bool, Address), (ExistingKind, Extent)>,
    /// This has the size of each of JAX's arrays, by its address.
    xla_arrays: BTreeMap<Address, Bytes>,
    is_xla_untracked: bool,
    /// What events have allocated or freed since is left to those events.
    taken_from_driver: Vec<Extent>,
    touched_in_xla: BTreeSet<Address>,
}

/// XLA's main pool on one GPU, as it was when we attached.
pub struct ExistingXla {
    pub figures: XlaFigures,
    pub regions: Vec<Extent>,
    /// These have their requested sizes. They are `None` if only the pool's totals can be followed.
    pub buffers: Option<Vec<(Extent, Bytes)>>,
}

/// One GPU's part of what was there.
pub struct ExistingOnDevice<'a> {
    /// These belong to no framework. Reservations come first.
    pub of_driver: Vec<(ExistingKind, Extent)>,
    pub torch: Option<(&'a TorchDevice, &'a [Stack])>,
    pub torch_limit: Option<Bytes>,
    pub xla: Option<ExistingXla>,
}

impl ExistingMemory {
    /// Returns whether the call was part of the list, and so is no event.
    pub fn note_call(&mut self, call: &Call) -> bool {
        let is_segment = matches!(
            call.torch_action(),
            Some(TraceAction::SegmentAlloc | TraceAction::SegmentMap)
        );
        match call.op {
            op::EXISTING => {
                let key = |kind| (call.device, kind != ExistingKind::Reservation, call.address());
                let kind = ExistingKind::of(call.function);
                self.of_driver.extend(kind.map(|kind| (key(kind), (kind, call.extent()))));
            }
            op::BFC_ALLOC | op::BFC_FREE => _ = self.touched_in_xla.insert(call.address()),
            op::ALLOC | op::MANAGED | op::PINNED | op::POOL_ALLOC | op::MAP => {
                self.taken_from_driver.push(call.extent());
            }
            _ if is_segment => self.taken_from_driver.push(call.extent()),
            _ => {}
        }
        call.op == op::EXISTING
    }

    pub fn note_message(&mut self, message: &Message) {
        match message {
            Message::Arrays(scan) if scan.are_xlas => {
                self.xla_arrays.extend(scan.arrays.iter().map(|it| (it.address, it.bytes)));
            }
            Message::Attached(segments) => {
                self.taken_from_driver.extend(segments.iter().map(|it| Extent::new(it.0, it.1)));
            }
            Message::XlaStarts { is_tracked } => self.is_xla_untracked = !is_tracked,
            _ => {}
        }
    }

    fn torch_devices(&self) -> &[TorchDevice] {
        self.states.torch.as_ref().map_or(&[], |it| &it.history.devices)
    }

    /// A GPU that XLA has only a limit for holds nothing.
    fn xla_devices(&self) -> impl Iterator<Item = &XlaFigures> {
        let all = self.states.xla.iter().flat_map(|it| &it.devices);
        all.filter(|it| it.pool_bytes.is_some_and(|size| !size.is_zero()))
    }

    pub fn devices(&self) -> BTreeSet<u16> {
        let of_driver = self.of_driver.keys().map(|&(device, ..)| device);
        let of_torch = self.torch_devices().iter().map(|it| it.device);
        of_driver.chain(of_torch).chain(self.xla_devices().map(|it| it.device)).collect()
    }

    /// XLA tells only its pool's size. Its regions are the allocations that hold its arrays, and then
    /// the largest that fit in the rest.
    fn take_xla(&self, figures: XlaFigures, all: &mut Vec<(ExistingKind, Extent)>) -> ExistingXla {
        let arrays_in = |it: Extent| self.xla_arrays.range(it.start..it.end());
        let on_device = all.iter().filter(|(kind, _)| *kind == ExistingKind::Device);
        let mut regions: Vec<Extent> = on_device.map(|&(_, extent)| extent).collect();
        regions.sort_by_key(|&it| Reverse((arrays_in(it).next().is_some(), it.size)));
        let mut left = figures.pool_bytes.unwrap_or_default();
        regions.retain(|region| {
            let fits = !left.is_zero() && region.size <= left.round_up(PAGE);
            left = if fits { left.saturating_sub(region.size) } else { left };
            fits
        });
        all.retain(|(kind, extent)| *kind != ExistingKind::Device || !regions.contains(extent));
        let untouched = regions.iter().flat_map(|&it| arrays_in(it));
        let untouched = untouched
            .filter(|(start, size)| !self.touched_in_xla.contains(start) && !size.is_zero());
        let buffers =
            untouched.map(|(&at, &size)| (Extent::new(at, size.round_up(XLA_GRANULE)), size));
        ExistingXla {
            figures,
            buffers: (!self.is_xla_untracked).then(|| buffers.collect()),
            regions,
        }
    }

    pub fn on(&self, device: u16) -> ExistingOnDevice<'_> {
        let torch = self.states.torch.as_ref();
        let part = self.torch_devices().iter().find(|it| it.device == device);
        let held = part.into_iter().flat_map(|it| &it.state).map(|it| &it.entry);
        let segments = held.filter(|it| it.action != Some(TraceAction::Alloc));
        let segments = segments.map(|it| Extent::new(it.address, it.size));
        let claimed = coalesce(segments.chain(self.taken_from_driver.iter().copied()));
        let is_claimed = |extent: Extent| {
            let first = claimed.partition_point(|it| it.end() <= extent.start);
            claimed.get(first).is_some_and(|it| it.start < extent.end())
        };
        let listed = self.of_driver.iter().filter(|((on, ..), _)| *on == device).map(|(_, &it)| it);
        let mut of_driver: Vec<_> = listed
            .filter(|&(kind, it)| kind == ExistingKind::Reservation || !is_claimed(it))
            .collect();
        let figures = self.xla_devices().find(|it| it.device == device);
        let limit_of = |limit: &TorchLimit| limit.allowed.filter(|_| limit.device == device);
        ExistingOnDevice {
            xla: figures.map(|&figures| self.take_xla(figures, &mut of_driver)),
            of_driver,
            torch: part.zip(torch.map(|it| &it.history.stacks[..])),
            torch_limit: torch.and_then(|it| it.limits.iter().find_map(limit_of)),
        }
    }
}
