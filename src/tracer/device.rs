//! Builds the track of one process on one GPU, by handing each call to the part that understands
//! it.

use std::cell::RefCell;
use std::rc::Rc;

use gpumem_core::model::{
    Annotation, Bytes, Change, Framework, Kind, PoolKind, Reading, Refusal, Time, Totals, TrackInfo,
};
use gpumem_core::store::Journal;
use gpumem_protocol::record::op;

use super::allocations::{Allocations, Owner};
use super::backward::ForwardModules;
use super::call::Call;
use super::card::Card;
use super::dictionary::Dictionary;
use super::error::MemoryError;
use super::gpu_view::GpuView;
use super::history;
use super::identity::Found;
use super::message::{Scanned, Stack, TorchDevice, TorchFailure, XlaFigures};
use super::queue::Failure;
use super::scribe::{Labels, Scribe};
use super::sink::Sink;
use super::torch::Torch;
use super::xla::Xla;

const UNKNOWN_GPU: &str =
    "NVML did not show which of the GPUs this is, so its figures are unknown.";

/// The state that all the tracks of one process share.
#[derive(Default)]
pub struct Shared {
    pub dictionary: Dictionary,
    /// This holds the settings of PyTorch's allocator, in the syntax of `PYTORCH_CUDA_ALLOC_CONF`.
    pub torch_conf: String,
    pub is_driver_traced: bool,
    pub found: Rc<RefCell<Found>>,
}

/// The parts of a `TrackWriter` that one track owns: its journal and its interned ids.
struct Pen {
    journal: Journal,
    labels: Labels,
}

impl Pen {
    fn with<'a>(&'a mut self, shared: &'a mut Shared) -> Scribe<'a> {
        let dictionary = &mut shared.dictionary;
        Scribe { journal: &mut self.journal, labels: &mut self.labels, dictionary }
    }
}

/// The state of one process on one GPU: its driver allocations, its frameworks' allocators and its
/// NVML samples.
pub struct Device {
    track: usize,
    pen: Pen,
    pub view: GpuView,
    driver: Allocations,
    /// This names the modules of tensors that come straight from the driver's pools.
    forward: ForwardModules,
    torch: Option<Torch>,
    xla: Xla,
    evidence: Card,
}

fn torch_of<'a>(torch: &'a mut Option<Torch>, pen: &mut Pen, shared: &Shared) -> &'a mut Torch {
    torch.get_or_insert_with(|| Torch::new(&mut pen.journal, &shared.torch_conf))
}

impl Device {
    /// Opens the next track.
    pub fn open(info: &TrackInfo, shared: &Shared, sink: &mut Sink) -> Self {
        let track = sink.history().tracks.len();
        let mut journal = Journal::new(track as u32, info.clone());
        sink.take(&mut journal);
        Self {
            track,
            pen: Pen { journal, labels: Labels::default() },
            view: GpuView::new(info.pid.unwrap_or_default(), Rc::clone(&shared.found)),
            driver: Allocations::default(),
            forward: ForwardModules::default(),
            torch: None,
            xla: Xla::default(),
            evidence: Card::default(),
        }
    }

    pub fn is_concerned_by(&self, call: &Call) -> bool {
        self.xla.knows(call.allocator) || self.driver.is_concerned_by(call)
    }

    pub fn revise(&mut self, change: impl FnOnce(&mut TrackInfo)) {
        self.pen.journal.revise(change);
    }

    /// Copies what NVML has shown about the GPU into the track's description.
    pub fn describe_gpu(&mut self) {
        if self.view.knows_more_than(self.pen.journal.info()) {
            self.pen.journal.revise(|info| self.view.describe(info));
        }
    }

    /// Settles which GPU this is, once the process has ended and no more samples can come.
    pub fn conclude(&mut self) {
        self.view.identity.conclude();
        self.describe_gpu();
        if self.view.is_gpu_unknown() {
            self.pen.journal.note(UNKNOWN_GPU);
        }
    }

    /// An exec ends all that the program held, and its numbers for stacks and streams.
    pub fn clear(&mut self, sink: &mut Sink) {
        self.flush(sink);
        let end = sink.history().tracks[self.track].latest();
        let mut objects: Vec<_> = end.objects().collect();
        // What lies inside another object goes before that does.
        objects
            .sort_by_key(|it| (it.object.kind != Kind::Block, it.object.parent.is_none(), it.born));
        for alive in objects {
            self.pen.journal.remove(alive.object);
        }
        for pool in end.pools() {
            self.pen.journal.event(Change::PoolGone(pool.name));
        }
        (self.pen.labels, self.driver, self.forward, self.torch, self.xla) = Default::default();
    }

    pub fn note_xla_settings(&mut self, limit: Bytes, preallocates: bool, fraction: &str) {
        self.xla.note_settings(limit, preallocates, fraction);
    }

    /// Takes in the samples from before that time.
    pub fn settle(&mut self, time: Time, sink: &mut Sink) {
        while let Some(observation) = self.view.pop_before(time) {
            let committed = self.totals(sink).committed;
            let reading = self.view.read(&observation, committed, || self.driver.managed());
            self.describe_gpu();
            self.pen.journal.sample(observation.census.time, reading);
            self.evidence.observe(&reading, committed);
        }
    }

    /// Returns NVML's figures from just after an OOM at the track's current time.
    fn read_after(&mut self, sink: &mut Sink) -> Option<Reading> {
        let committed = self.totals(sink).committed;
        let next = self.view.soon_after(self.pen.journal.now);
        let after = next.map(|it| self.view.read(&it, committed, || self.driver.managed()));
        self.view.identity.conclude();
        self.describe_gpu();
        after
    }

    /// The next events get that time, unless some have had a later one.
    pub fn move_to(&mut self, time: Time, sink: &mut Sink) {
        self.settle(time, sink);
        self.pen.journal.now = self.pen.journal.now.max(time);
    }

    pub fn flush(&mut self, sink: &mut Sink) {
        sink.take(&mut self.pen.journal);
    }

    fn totals(&mut self, sink: &mut Sink) -> Totals {
        self.flush(sink);
        sink.history().tracks[self.track].latest().totals()
    }

    pub fn mark_gap(&mut self, lost: Option<u64>) {
        self.pen.journal.event(Change::Gap(lost));
    }

    pub fn apply_call(&mut self, call: &Call, is_torchs: bool, shared: &mut Shared) {
        if call.op == op::TORCH {
            let torch = torch_of(&mut self.torch, &mut self.pen, shared);
            return torch.apply(&mut self.pen.with(shared), &mut self.driver, call);
        }
        let journal = &mut self.pen.with(shared);
        let is_torchs =
            is_torchs || self.torch.as_mut().is_some_and(|it| it.follow_mapping(journal, call));
        let bfc = (call.allocator != 0).then(|| self.xla.allocator(journal, call.allocator));
        match (call.op, bfc) {
            (op::BFC_ALLOC, Some(bfc)) => bfc.allocate(journal, &self.driver, call),
            (op::BFC_FREE, Some(bfc)) => bfc.free(journal, call.address()),
            (op::COPY, _) => journal.event(Change::Transfer(call.transfer())),
            (_, Some(bfc)) => self.driver.apply(journal, call, Owner::Xla(bfc.pool.name)),
            _ if is_torchs => self.driver.apply(journal, call, Owner::Torch),
            _ => self.driver.apply(journal, call, Owner::Program),
        }
        if call.op == op::POOL_ALLOC {
            self.forward.annotate(journal, call, self.driver.block_at(call.address()));
        }
        if let Some(torch) = self.torch.as_mut().filter(|_| call.op == op::UNRESERVE) {
            torch.forget_window(call.address());
        }
    }

    pub fn apply_history(&mut self, part: &TorchDevice, stacks: &[Stack], shared: &mut Shared) {
        let torch = torch_of(&mut self.torch, &mut self.pen, shared);
        history::replay(&mut self.pen.with(shared), &mut self.driver, torch, part, stacks);
    }

    pub fn limit_torch(&mut self, allowed: Option<Bytes>, shared: &Shared) {
        torch_of(&mut self.torch, &mut self.pen, shared).set_limit(&mut self.pen.journal, allowed);
    }

    pub fn announce_unseen_xla(&mut self) {
        let pool = self.xla.main_pool(&mut self.pen.journal);
        self.pen.journal.event(Change::Pool(Box::new(pool)));
    }

    pub fn apply_xla_figures(&mut self, figures: XlaFigures) {
        self.xla.apply(&mut self.pen.journal, &mut self.driver, figures);
    }

    /// Adds what a heap scan has found to the blocks that are here.
    pub fn annotate(&mut self, scanned: &Scanned, sink: &mut Sink) {
        self.flush(sink);
        let track = &sink.history().tracks[self.track];
        let journal = &mut self.pen.journal;
        for array in &scanned.arrays {
            let block = (self.torch.as_ref().and_then(|torch| torch.block_at(array.address)))
                .or_else(|| self.xla.block_at(array.address))
                .or_else(|| self.driver.block_at(array.address));
            let Some(block) = block else { continue };
            let known = track.annotation(block.id).cloned().unwrap_or_default();
            let is_garbage = !array.garbage.is_empty();
            let holder = if is_garbage { &array.garbage } else { &array.held };
            // An earlier scan was nearer to the failure, so it wins where it has something to say.
            let mut first = |old, new: &str| match old == Default::default() {
                true => journal.symbol(new),
                false => old,
            };
            let annotation = Annotation {
                name: first(known.name, &array.name),
                held_because: first(known.held_because, holder),
                is_garbage: known.is_garbage
                    || (is_garbage && known.held_because == Default::default()),
                dtype: first(
                    known.dtype,
                    scanned.dtypes.get(array.dtype).map_or("", String::as_str),
                ),
                // What the optimizer or the model owns belongs there, whichever module made it.
                module: match array.module.as_str() {
                    "" => known.module,
                    owner => journal.symbol(owner),
                },
                role: known.role.or(array.role),
                shape: known.shape.clone().or_else(|| Some(array.shape.clone())),
                ..known
            };
            if annotation != known {
                journal.annotate(block, annotation);
            }
        }
    }

    /// Records a host OOM, for a program that failed while the kernel's OOM killer was active.
    pub fn record_kills(&mut self, kills: u64, now: Time) {
        self.pen.journal.now = now;
        self.pen.journal.event(Change::Refusal(Box::new(self.evidence.of_kills(kills))));
    }

    fn refuse(&mut self, refusal: Refusal, after: Option<&Reading>, sink: &mut Sink) {
        let totals = self.totals(sink);
        let card = self.pen.journal.info().device_total;
        let refusal = self.evidence.with_card(refusal, totals, card, after);
        self.pen.journal.event(Change::Refusal(Box::new(refusal)));
    }

    /// Builds the OOM of a failed driver call or of a failed BFC request.
    fn refusal_of(&mut self, call: &Call, shared: &mut Shared) -> Refusal {
        let is_driver_traced = shared.is_driver_traced;
        let journal = &mut self.pen.with(shared);
        let of_call = self.evidence.of_call(call, &self.driver.pools, journal.info().device_total);
        let mut refusal = Refusal { origin: journal.origin_of(call), ..of_call };
        if call.allocator == 0 {
            return refusal;
        }
        let bfc = self.xla.allocator(journal, call.allocator);
        if call.is_drivers() {
            bfc.failed_growth = Some(refusal.clone());
        } else {
            refusal = bfc.refusal(refusal, &self.driver, is_driver_traced);
            self.xla.add_limit(call.allocator, &mut refusal);
        }
        refusal
    }

    pub fn apply_failure(&mut self, failure: &Failure, shared: &mut Shared, sink: &mut Sink) {
        let call = &failure.call;
        let after = self.read_after(sink);
        if call.op == op::POOL_ALLOC {
            let committed = self.totals(sink).committed;
            let growth = self.evidence.unexplained(committed, after.as_ref());
            self.driver.pools.note_failed_growth(&mut self.pen.journal, call, growth);
        }
        let mut refusal = if call.torch_action().is_some() {
            let torch = torch_of(&mut self.torch, &mut self.pen, shared);
            torch.refusal(&mut self.pen.with(shared), call, failure.torch.as_ref())
        } else {
            self.refusal_of(call, shared)
        };
        refusal.recovered = failure.is_superseded;
        if let Some(error) = &failure.error {
            let has_stack = shared.dictionary.is_python(call.stack);
            error.complete(&mut self.pen.with(shared), &mut refusal, has_stack);
        }
        self.refuse(refusal, after.as_ref(), sink);
    }

    pub fn apply_torch_failure(
        &mut self,
        told: &TorchFailure,
        shared: &mut Shared,
        sink: &mut Sink,
    ) {
        let torch = torch_of(&mut self.torch, &mut self.pen, shared);
        let refusal = torch.refusal_told(&mut self.pen.with(shared), told);
        let after = self.read_after(sink);
        self.refuse(refusal, after.as_ref(), sink);
    }

    /// Records an OOM that only a Python exception reported.
    pub fn apply_error(&mut self, error: &MemoryError, shared: &mut Shared, sink: &mut Sink) {
        let mut refusal = error.refusal.clone();
        if error.is_from(Framework::Xla) {
            refusal = self.xla.complete(&mut self.pen.journal, refusal);
        }
        // No driver call failed, so the pinned pool stopped at its own limit.
        if let Some(pool) = &mut refusal.allocator
            && pool.kind == Some(PoolKind::XlaHost)
        {
            pool.stopped_at_limit = shared.is_driver_traced;
        }
        error.complete(&mut self.pen.with(shared), &mut refusal, false);
        if self.pen.journal.info().covers.blocks {
            let after = self.read_after(sink);
            self.refuse(refusal, after.as_ref(), sink);
        } else {
            // With no calls there is nothing to add to the message's own figures.
            self.pen.journal.event(Change::Refusal(Box::new(refusal)));
        }
    }
}
