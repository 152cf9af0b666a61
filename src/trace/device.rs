//! One process on one device. It hands each call to the part that turns it into the track's events.

use std::collections::VecDeque;

use super::allocations::{Allocations, Owner};
use super::backward::ForwardModules;
use super::dictionary::Dictionary;
use super::error::MemoryError;
use super::evidence::Evidence;
use super::history;
use super::message::{LiveArray, Stack, TorchDevice, TorchFailure, XlaFigures};
use super::queue::Failure;
use super::record::{Call, op};
use super::scribe::{Labels, Scribe};
use super::sink::Sink;
use super::torch::Torch;
use super::xla::Xla;
use crate::model::{
    Annotation, Bytes, Change, Framework, Gpu, PoolKind, Reading, Refusal, Time, Totals, TrackInfo,
};
use crate::store::Journal;

/// What all of a process's devices share.
#[derive(Default)]
pub struct Shared {
    pub dictionary: Dictionary,
    /// The settings of PyTorch's allocator.
    pub torch_conf: String,
    pub is_driver_traced: bool,
}

/// The track as it is written.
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

pub struct Device {
    track: usize,
    pen: Pen,
    /// `None` until NVML has been asked which card it is.
    uuid: Option<String>,
    /// They wait for the calls that came before them.
    samples: VecDeque<(Time, Reading)>,
    driver: Allocations,
    /// For tensors that come straight from the driver's pools.
    forward: ForwardModules,
    torch: Option<Torch>,
    xla: Xla,
    evidence: Evidence,
}

fn torch_of<'a>(torch: &'a mut Option<Torch>, pen: &mut Pen, shared: &Shared) -> &'a mut Torch {
    torch.get_or_insert_with(|| Torch::new(&mut pen.journal, &shared.torch_conf))
}

impl Device {
    /// Opens the next track.
    pub fn open(info: &TrackInfo, sink: &mut Sink) -> Self {
        let track = sink.history().tracks.len();
        let mut journal = Journal::new(track as u32, info.clone());
        sink.take(&mut journal);
        Self {
            track,
            pen: Pen { journal, labels: Labels::default() },
            uuid: None,
            samples: VecDeque::new(),
            driver: Allocations::default(),
            forward: ForwardModules::default(),
            torch: None,
            xla: Xla::default(),
            evidence: Evidence::new(info.pid.unwrap_or_default()),
        }
    }

    pub fn uuid(&self) -> Option<&str> {
        self.uuid.as_deref()
    }

    pub fn is_concerned_by(&self, call: &Call) -> bool {
        self.xla.knows(call.allocator) || self.driver.is_concerned_by(call)
    }

    pub fn revise(&mut self, change: impl FnOnce(&mut TrackInfo)) {
        self.pen.journal.revise(change);
    }

    /// `others` is what other processes held of the card before this one came.
    pub fn identify(&mut self, ordinal: u16, gpu: Gpu, others: Option<Bytes>) {
        self.revise(|info| {
            info.device = Some(ordinal.into());
            info.device_total = gpu.usable();
            info.device_name = gpu.name.clone();
        });
        self.evidence.note_card(others);
        self.uuid = Some(gpu.uuid);
    }

    pub fn note_xla_settings(&mut self, limit: Bytes, preallocates: bool, fraction: &str) {
        self.xla.note_settings(limit, preallocates, fraction);
    }

    pub fn receive_sample(&mut self, time: Time, mut reading: Reading) {
        self.pen.journal.sample(time, reading);
        // Until its card is known, the device figures may be another card's.
        if self.uuid.is_none() {
            reading.device_used = None;
            reading.process_device = None;
        }
        self.samples.push_back((time, reading));
    }

    /// Takes in the samples from before that time.
    pub fn settle(&mut self, time: Time, sink: &mut Sink) {
        while let Some((_, reading)) = self.samples.pop_front_if(|(taken, _)| *taken < time) {
            let committed = self.totals(sink).committed;
            self.evidence.note_sample(reading, committed);
        }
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

    pub fn announce_unseen_xla(&mut self) {
        let pool = self.xla.main_pool(&mut self.pen.journal);
        self.pen.journal.event(Change::Pool(Box::new(pool)));
    }

    pub fn apply_xla_figures(&mut self, figures: XlaFigures) {
        self.xla.apply(&mut self.pen.journal, &mut self.driver, figures);
    }

    /// Adds what a look has found to the blocks that are here.
    pub fn annotate(&mut self, arrays: &[LiveArray], sink: &mut Sink) {
        self.flush(sink);
        let track = &sink.history().tracks[self.track];
        let journal = &mut self.pen.journal;
        for array in arrays {
            let block = (self.torch.as_ref().and_then(|torch| torch.block_at(array.address)))
                .or_else(|| self.xla.block_at(array.address))
                .or_else(|| self.driver.block_at(array.address));
            let Some(block) = block else { continue };
            let known = track.annotation(block.id).cloned().unwrap_or_default();
            let is_garbage = !array.garbage.is_empty();
            let holder = if is_garbage { &array.garbage } else { &array.held };
            // An earlier look was nearer to the failure, so it wins where it has something to say.
            let mut first = |old, new: &str| match old == Default::default() {
                true => journal.symbol(new),
                false => old,
            };
            let annotation = Annotation {
                name: first(known.name, &array.name),
                held_because: first(known.held_because, holder),
                is_garbage: known.is_garbage
                    || (is_garbage && known.held_because == Default::default()),
                dtype: first(known.dtype, &array.dtype),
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

    /// The last event of a program that failed while the kernel was killing for host memory.
    pub fn record_kills(&mut self, kills: u64, now: Time) {
        self.pen.journal.now = now;
        self.pen.journal.event(Change::Refusal(Box::new(self.evidence.of_kills(kills))));
    }

    fn refuse(&mut self, refusal: Refusal, after: Option<&Gpu>, sink: &mut Sink) {
        let totals = self.totals(sink);
        let card = self.pen.journal.info().device_total;
        let refusal = self.evidence.with_card(refusal, totals, card, after);
        self.pen.journal.event(Change::Refusal(Box::new(refusal)));
    }

    /// Of the driver or of a BFC allocator.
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
        let Failure { call, after, .. } = failure;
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
        self.refuse(refusal, None, sink);
    }

    /// A failure that no call showed.
    pub fn apply_error(&mut self, error: &MemoryError, shared: &mut Shared, sink: &mut Sink) {
        let mut refusal = error.refusal.clone();
        if error.is_from(Framework::Xla) {
            refusal = self.xla.complete(&mut self.pen.journal, refusal);
        }
        // The driver was seen to refuse nothing, so the pinned pool did not ask it.
        if let Some(pool) = &mut refusal.allocator
            && pool.kind == Some(PoolKind::XlaHost)
        {
            pool.stopped_at_limit = shared.is_driver_traced;
        }
        error.complete(&mut self.pen.with(shared), &mut refusal, false);
        if self.pen.journal.info().covers.blocks {
            self.refuse(refusal, None, sink);
        } else {
            // With no calls there is nothing to add to the message's own figures.
            self.pen.journal.event(Change::Refusal(Box::new(refusal)));
        }
    }
}
