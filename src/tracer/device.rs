//! Builds the track of one process on one GPU, by handing each call to the part that understands
//! it.

use std::cell::RefCell;
use std::rc::Rc;

use gpumem_core::model::{
    Address, Annotation, BEFORE_ATTACHING, Bytes, Change, EventId, Framework, LastUse, LocalMemory,
    Object, ObjectKind, Oom, OriginId, PoolKind, Reading, RecordEntry, Symbol, Time, Totals,
    TrackInfo, VariableList, text,
};
use gpumem_core::store::Journal;
use gpumem_protocol::attach::ExistingKind;
use gpumem_protocol::record::op;

use super::allocations::{Allocations, Requester};
use super::backward::ForwardModules;
use super::call::Call;
use super::exception::OomException;
use super::existing::ExistingOnDevice;
use super::gpu_samples::GpuSamples;
use super::gpu_usage::GpuUsage;
use super::message::{HeapScan, Stack, TorchDevice, TorchOom, XlaFigures};
use super::queue::FailedCall;
use super::scanned::ScannedBlocks;
use super::sink::Sink;
use super::symbolizer::demangled;
use super::torch::TorchCache;
use super::torch_history;
use super::track_writer::{ProcessContext, TrackWriter};
use super::uses::{UseTracker, UseUpdate};
use super::variables::{NamedArray, VariableScan};
use super::xla::XlaPools;

const UNKNOWN_GPU: &str =
    "NVML did not show which of the GPUs this is, so its figures are unknown.";

/// The state of one process on one GPU: its driver allocations, its frameworks' allocators and its
/// NVML samples.
pub struct DeviceTrack {
    pub track: usize,
    writer: TrackWriter,
    pub samples: GpuSamples,
    scanned: ScannedBlocks,
    driver: Allocations,
    /// This names the modules of tensors that come straight from the driver's pools.
    forward: ForwardModules,
    torch: Option<TorchCache>,
    xla: XlaPools,
    usage: GpuUsage,
    uses: UseTracker,
}

fn torch_of<'a>(torch: &'a mut Option<TorchCache>, writer: &mut TrackWriter) -> &'a mut TorchCache {
    let TrackWriter { journal, process, .. } = writer;
    torch.get_or_insert_with(|| TorchCache::new(journal, &process.borrow().torch_conf))
}

impl DeviceTrack {
    /// Opens the next track.
    pub fn open(info: &TrackInfo, process: &Rc<RefCell<ProcessContext>>, sink: &mut Sink) -> Self {
        let track = sink.history().tracks.len();
        let mut journal = Journal::new(track as u32, info.clone());
        sink.take(&mut journal);
        Self {
            track,
            writer: TrackWriter::new(journal, Rc::clone(process)),
            samples: GpuSamples::new(
                info.pid.unwrap_or_default(),
                Rc::clone(&process.borrow().found),
            ),
            scanned: ScannedBlocks::default(),
            driver: Allocations::default(),
            forward: ForwardModules::default(),
            torch: None,
            xla: XlaPools::default(),
            usage: GpuUsage::default(),
            uses: UseTracker::default(),
        }
    }

    pub fn is_concerned_by(&self, call: &Call) -> bool {
        self.xla.knows(call.allocator) || self.driver.is_concerned_by(call)
    }

    pub fn revise(&mut self, change: impl FnOnce(&mut TrackInfo)) {
        self.writer.revise(change);
    }

    /// Copies what NVML has shown about the GPU into the track's description.
    pub fn describe_gpu(&mut self) {
        if self.samples.knows_more_than(self.writer.info()) {
            self.writer.revise(|info| self.samples.describe(info));
        }
    }

    /// Settles which GPU this is, once the process has ended and no more samples can come.
    pub fn conclude(&mut self) {
        self.samples.identity.conclude();
        self.describe_gpu();
        if self.samples.is_gpu_unknown() {
            self.writer.note(UNKNOWN_GPU);
        }
    }

    /// An exec ends all that the program held, and its numbers for stacks and streams.
    pub fn clear(&mut self, sink: &mut Sink) {
        self.flush(sink);
        let end = sink.history().tracks[self.track].latest();
        let mut objects: Vec<_> = end.objects().collect();
        // What lies inside another object goes before that does.
        objects.sort_by_key(|it| {
            (it.object.kind != ObjectKind::Block, it.object.parent.is_none(), it.born)
        });
        for alive in objects {
            self.writer.remove(alive.object);
        }
        for pool in end.pools() {
            self.writer.event(Change::PoolGone(pool.name));
        }
        self.writer.forget_ids();
        (self.driver, self.forward, self.torch, self.xla) = Default::default();
    }

    pub fn note_xla_settings(&mut self, limit: Bytes, preallocates: bool, fraction: &str) {
        self.xla.note_settings(limit, preallocates, fraction);
    }

    /// Takes in the samples from before that time.
    pub fn settle(&mut self, time: Time, sink: &mut Sink) {
        while let Some(observation) = self.samples.pop_before(time) {
            let committed = self.totals(sink).committed;
            let reading = self.samples.read(&observation, committed, || self.driver.managed());
            self.describe_gpu();
            self.writer.sample(observation.inventory.time, reading);
            self.usage.observe(&reading, committed);
        }
    }

    /// Returns NVML's figures from just after an OOM at the track's current time.
    fn read_after(&mut self, sink: &mut Sink) -> Option<Reading> {
        let committed = self.totals(sink).committed;
        let next = self.samples.soon_after(self.writer.now);
        let after = next.map(|it| self.samples.read(&it, committed, || self.driver.managed()));
        self.samples.identity.conclude();
        self.describe_gpu();
        after
    }

    /// The next events get that time, unless some have had a later one.
    pub fn move_to(&mut self, time: Time, sink: &mut Sink) {
        self.settle(time, sink);
        self.writer.now = self.writer.now.max(time);
    }

    /// Sends on the waiting records, and then what they and the uses so far tell of last uses.
    /// Returns the id that the next event will get.
    pub fn flush(&mut self, sink: &mut Sink) -> EventId {
        let end = |sink: &Sink| sink.history().tracks[self.track].end();
        if !self.writer.process.borrow().tracks_uses {
            sink.take(&mut self.writer);
            return end(sink);
        }
        self.uses.observe(self.writer.unsent(), end(sink));
        sink.take(&mut self.writer);
        self.uses.report_idle(self.writer.now, end(sink));
        for UseUpdate { object, last_use, stack } in self.uses.take_updates() {
            let origin = self.writer.origin_of_stack("", stack);
            let last_use = last_use.map(|it| LastUse { origin, ..it });
            let known = sink.history().tracks[self.track].annotation(object.id).cloned();
            self.writer.annotate(&object, Annotation { last_use, ..known.unwrap_or_default() });
        }
        sink.take(&mut self.writer);
        end(sink)
    }

    pub fn apply_use(&mut self, call: &Call, sink: &mut Sink) {
        let position = self.flush(sink);
        self.uses.apply(call, position);
    }

    /// Tells use tracking about a call that has just been applied.
    pub fn note_for_uses(&mut self, call: &Call, sink: &mut Sink) {
        let position = self.flush(sink);
        self.uses.note_call(call, position);
    }

    /// Gives every live block its last use so far.
    pub fn report_uses(&mut self, sink: &mut Sink) {
        let position = self.flush(sink);
        self.uses.report_all(position);
        self.flush(sink);
    }

    /// Keeps the kernel with the most local memory, since the driver reserves only for that.
    fn note_local_memory(&mut self, call: &Call) {
        let [per_thread, threads, name, _] = call.arguments;
        let kernel = text::clean(&demangled(self.writer.process.borrow().keys.name(name))).into();
        let origin = self.writer.origin_of_stack("", call.stack);
        let local = LocalMemory { kernel, per_thread: Bytes(per_thread), threads, origin };
        if self.writer.info().local_memory.as_ref().is_none_or(|it| it.size() < local.size()) {
            self.writer.revise(|info| info.local_memory = Some(local));
        }
    }

    fn totals(&mut self, sink: &mut Sink) -> Totals {
        self.flush(sink);
        sink.history().tracks[self.track].latest().totals()
    }

    pub fn mark_gap(&mut self, lost: Option<u64>) {
        self.writer.event(Change::Gap(lost));
    }

    pub fn apply_call(&mut self, call: &Call, is_torchs: bool) {
        if call.op == op::TORCH {
            let torch = torch_of(&mut self.torch, &mut self.writer);
            return torch.apply(&mut self.writer, &mut self.driver, call);
        }
        if call.op == op::LOCAL_MEMORY {
            return self.note_local_memory(call);
        }
        let journal = &mut self.writer;
        let is_torchs =
            is_torchs || self.torch.as_mut().is_some_and(|it| it.follow_mapping(journal, call));
        let bfc = (call.allocator != 0).then(|| self.xla.allocator(journal, call.allocator));
        match (call.op, bfc) {
            (op::BFC_ALLOC, Some(bfc)) => bfc.allocate(journal, &self.driver, call),
            (op::BFC_FREE, Some(bfc)) => {
                let origin = journal.origin_of_free(call);
                bfc.free(journal, call.extent(), origin);
            }
            (op::COPY, _) => journal.event(Change::Transfer(call.transfer())),
            (_, Some(bfc)) => self.driver.apply(journal, call, Requester::Xla(bfc.pool.name)),
            _ if is_torchs => self.driver.apply(journal, call, Requester::Torch),
            _ => self.driver.apply(journal, call, Requester::Program),
        }
        if call.op == op::POOL_ALLOC {
            self.forward.annotate(journal, call, self.driver.block_at(call.address()));
        } else if call.range != 0
            && let Some(block) = self.block_at(call.address())
        {
            let TrackWriter { journal, process, .. } = &mut self.writer;
            let range = journal.symbol(process.borrow().keys.name(call.range));
            journal.annotate(&block, Annotation { range, ..Annotation::default() });
        }
        if let Some(torch) = self.torch.as_mut().filter(|_| call.op == op::UNRESERVE) {
            torch.cache.forget_reserved_range(call.address());
        }
    }

    /// Opens the track with what was there as we attached.
    pub fn begin_from(&mut self, existing: ExistingOnDevice, time: Time, sink: &mut Sink) {
        self.samples.identity.note_context();
        let journal = &mut self.writer;
        journal.now = time;
        sink.take(journal);
        let origin = journal.origin(&format!("allocated {BEFORE_ATTACHING}"), Vec::new());
        let framework = existing.torch.map(|_| "PyTorch").or(existing.xla.as_ref().map(|_| "XLA"));
        let outside = framework.map_or(origin, |it| {
            journal.origin(&format!("allocated outside {it} {BEFORE_ATTACHING}"), Vec::new())
        });
        for allocation in existing.of_driver {
            let origin = if allocation.0 == ExistingKind::Device { outside } else { origin };
            self.driver.add_existing(journal, allocation, Requester::Program, origin);
        }
        if let Some(part) = existing.torch {
            let state = torch_history::existing_state(journal, part, origin);
            let torch = torch_of(&mut self.torch, journal);
            torch.restate(journal, &mut self.driver, &state);
            existing.torch_limit.inspect(|&limit| torch.cache.set_limit(journal, Some(limit)));
        }
        if let Some(xla) = existing.xla {
            self.xla.add_existing(journal, &mut self.driver, xla, origin);
        }
        // The baseline counts the events that follow it, so it is created after them but sent first.
        let mut records = std::mem::take(journal.unsent());
        let events = records.iter().filter(|it| matches!(it.entry, RecordEntry::Event(_)));
        journal.event(Change::Baseline(events.count() as u32));
        journal.unsent().append(&mut records);
        self.flush(sink);
    }

    /// Blocks from before tracing was in full effect may have been used unseen.
    pub fn hide_uses(&mut self, sink: &mut Sink) {
        self.flush(sink);
        self.uses.hide_all();
    }

    pub fn apply_history(&mut self, part: &TorchDevice, stacks: &[Stack]) {
        let torch = torch_of(&mut self.torch, &mut self.writer);
        torch_history::replay(&mut self.writer, &mut self.driver, torch, part, stacks);
    }

    pub fn limit_torch(&mut self, allowed: Option<Bytes>) {
        torch_of(&mut self.torch, &mut self.writer).cache.set_limit(&mut self.writer, allowed);
    }

    pub fn announce_unseen_xla(&mut self) {
        let pool = self.xla.main_pool(&mut self.writer);
        self.writer.event(Change::Pool(Box::new(pool)));
    }

    pub fn apply_xla_figures(&mut self, figures: XlaFigures) {
        self.xla.apply(&mut self.writer, &mut self.driver, figures);
    }

    pub fn origin_of_stack(&mut self, stack: u64, sink: &mut Sink) -> OriginId {
        let origin = self.writer.origin_of_stack("", stack);
        self.flush(sink);
        origin
    }

    fn block_at(&self, address: Address) -> Option<Object> {
        (self.torch.as_ref().and_then(|torch| torch.cache.block_at(address)))
            .or_else(|| self.xla.block_at(address))
            .or_else(|| self.driver.block_at(address))
            .copied()
    }

    /// Lists the variables that hold this GPU's memory, and gives their blocks a shape. Names are
    /// not kept, since they change as the program goes on.
    pub fn list_variables(&mut self, scan: &VariableScan, sink: &mut Sink) -> VariableList {
        let position = self.flush(sink);
        self.uses.report_changed(position);
        self.flush(sink);
        let track = &sink.history().tracks[self.track];
        for (array, dtype) in scan.typed_arrays() {
            let Some(block) = self.block_at(array.address).filter(|it| it.requested == array.bytes)
            else {
                continue;
            };
            let known = track.annotation(block.id).cloned().unwrap_or_default();
            if known.shape.is_none() {
                let (shape, dtype) = (Some(array.shape.clone()), self.writer.symbol(dtype));
                self.writer.annotate(&block, Annotation { shape, dtype, ..known });
            }
        }
        self.flush(sink);
        scan.list(|array: &NamedArray| match self.block_at(array.address) {
            Some(block) if block.pool != Symbol::default() => Some((block.id, block.requested)),
            // CuPy's pool is not traced, and cuts several arrays from one of the driver's blocks.
            _ => Some((self.driver.container_of(array.address)?, array.bytes)),
        })
    }

    /// Adds what a heap scan has found to the blocks that are here.
    pub fn annotate(&mut self, scan: &HeapScan, sink: &mut Sink) {
        let position = self.flush(sink);
        let track = &sink.history().tracks[self.track];
        self.scanned.forget_evicted(track);
        for array in &scan.arrays {
            let Some(block) = self.block_at(array.address) else { continue };
            let known = track.annotation(block.id).cloned().unwrap_or_default();
            let annotation =
                self.scanned.merge(scan, array, &block, &known, position, &mut self.writer);
            if annotation != known {
                self.writer.annotate(&block, annotation);
            }
        }
    }

    /// Records a host OOM, for a program that failed while the kernel's OOM killer was active.
    pub fn record_kills(&mut self, kills: u64, now: Time) {
        self.writer.now = now;
        self.writer.event(Change::Oom(Box::new(self.usage.of_kills(kills))));
    }

    fn record_oom(&mut self, oom: Oom, after: Option<&Reading>, sink: &mut Sink) {
        let totals = self.totals(sink);
        let gpu_total = self.writer.info().device_total;
        let oom = self.usage.with_gpu_usage(oom, totals, gpu_total, after);
        let is_failure = !oom.recovered;
        self.writer.event(Change::Oom(Box::new(oom)));
        if is_failure {
            self.report_uses(sink);
        }
    }

    /// Builds the OOM of a failed driver call or of a failed BFC request.
    fn oom_of_call(&mut self, call: &Call) -> Oom {
        let is_driver_traced = self.writer.process.borrow().is_driver_traced;
        let journal = &mut self.writer;
        let of_call = self.usage.of_call(call, &self.driver.pools, journal.info().device_total);
        let mut oom = Oom { origin: journal.origin_of(call), ..of_call };
        if call.allocator == 0 {
            return oom;
        }
        let bfc = self.xla.allocator(journal, call.allocator);
        if call.is_driver_call() {
            bfc.failed_growth = Some(oom.clone());
        } else {
            oom = bfc.oom(oom, &self.driver, is_driver_traced);
            self.xla.add_limit(call.allocator, &mut oom);
        }
        oom
    }

    pub fn apply_failure(&mut self, failure: &FailedCall, sink: &mut Sink) {
        let call = &failure.call;
        let after = self.read_after(sink);
        if call.op == op::POOL_ALLOC {
            let committed = self.totals(sink).committed;
            let growth = self.usage.unexplained(committed, after.as_ref());
            self.driver.pools.note_failed_growth(&mut self.writer, call, growth);
        }
        let mut oom = if call.torch_action().is_some() {
            let torch = torch_of(&mut self.torch, &mut self.writer);
            torch.oom(&mut self.writer, call, failure.torch.as_ref())
        } else {
            self.oom_of_call(call)
        };
        oom.recovered = failure.is_superseded;
        if let Some(error) = &failure.error {
            let has_stack = self.writer.process.borrow().keys.is_python(call.stack);
            error.complete(&mut self.writer, &mut oom, has_stack);
        }
        self.record_oom(oom, after.as_ref(), sink);
    }

    pub fn apply_torch_failure(&mut self, reported: &TorchOom, sink: &mut Sink) {
        let torch = torch_of(&mut self.torch, &mut self.writer);
        let oom = torch.oom_from_hook(&mut self.writer, reported);
        let after = self.read_after(sink);
        self.record_oom(oom, after.as_ref(), sink);
    }

    /// Records an OOM that only a Python exception reported.
    pub fn apply_error(&mut self, error: &OomException, sink: &mut Sink) {
        let mut oom = error.oom.clone();
        if error.is_from(Framework::Xla) {
            oom = self.xla.complete(&mut self.writer, oom);
        }
        // No driver call failed, so the pinned pool stopped at its own limit.
        if let Some(pool) = &mut oom.allocator
            && pool.kind == Some(PoolKind::XlaHost)
        {
            pool.stopped_at_limit = self.writer.process.borrow().is_driver_traced;
        }
        error.complete(&mut self.writer, &mut oom, false);
        if self.writer.info().covers.blocks {
            let after = self.read_after(sink);
            self.record_oom(oom, after.as_ref(), sink);
        } else {
            // With no calls there is nothing to add to the message's own figures.
            self.writer.event(Change::Oom(Box::new(oom)));
        }
    }
}
