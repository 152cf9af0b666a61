//! Keeps a track for each GPU that a process uses, and routes each queued item to the right one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use gpumem_core::model::{Time, TrackInfo};
use gpumem_protocol::record::op;

use super::bfc::BfcName;
use super::call::Call;
use super::device::DeviceTrack;
use super::existing::ExistingMemory;
use super::message::{Message, TorchLimit, XlaState};
use super::queue::QueuedReport;
use super::sink::Sink;
use super::track_writer::ProcessContext;

/// The state of one traced process on each GPU that it uses.
pub struct DeviceTracks {
    /// Each new track starts from this description.
    info: TrackInfo,
    /// Until a device is known, one entry waits under `None`.
    pub by_ordinal: BTreeMap<Option<u16>, DeviceTrack>,
    pub shared: Rc<RefCell<ProcessContext>>,
    /// This is the ordinal of the latest call's device.
    current: Option<u16>,
    /// Python is freeing everything, which would hide what the program was left with.
    is_python_ending: bool,
}

impl DeviceTracks {
    pub fn new(info: TrackInfo, sink: &mut Sink) -> Self {
        let shared = Rc::default();
        Self {
            by_ordinal: BTreeMap::from([(None, DeviceTrack::open(&info, &shared, sink))]),
            info,
            shared,
            current: None,
            is_python_ending: false,
        }
    }

    pub fn info(&self) -> &TrackInfo {
        &self.info
    }

    /// Changes what all the tracks say, those still to come too.
    pub fn revise(&mut self, change: impl Fn(&mut TrackInfo)) {
        change(&mut self.info);
        for device in self.by_ordinal.values_mut() {
            device.revise(&change);
        }
    }

    /// The first device that is named takes over the track that has been waiting under `None`.
    pub fn open(&mut self, ordinal: Option<u16>, sink: &mut Sink) -> &mut DeviceTrack {
        let waiting = self.by_ordinal.remove(&None);
        let open = || DeviceTrack::open(&self.info, &self.shared, sink);
        self.by_ordinal.entry(ordinal).or_insert_with(|| waiting.unwrap_or_else(open))
    }

    /// Returns the device that a call names, or `None` if it names none or may well act on another.
    pub fn named_by(&self, call: &Call) -> Option<u16> {
        match call.op {
            op::FREE | op::UNMAP | op::RELEASE | op::CONTEXT_GONE => None,
            _ if call.allocator == 0 => Some(call.device),
            _ => BfcName(self.shared.borrow().keys.name(call.allocator)).device(),
        }
    }

    /// Memory can be freed, mapped or asked of a pool while another device is current.
    fn ordinal_for(&self, call: &Call) -> u16 {
        let concerned = self.by_ordinal.iter().find(|(_, device)| device.is_concerned_by(call));
        let ordinal = concerned.and_then(|(&ordinal, _)| ordinal);
        ordinal.or_else(|| self.named_by(call)).or(self.current).unwrap_or(0)
    }

    /// Returns the device of the latest call, or else the first.
    pub fn current(&mut self, sink: &mut Sink) -> &mut DeviceTrack {
        let key = self.current.or_else(|| *self.by_ordinal.keys().next()?);
        self.open(key, sink)
    }

    /// Makes a device current and moves its clock to `time`. Without an ordinal it takes the
    /// current device, or else the first track.
    fn select(&mut self, ordinal: Option<u16>, time: Time, sink: &mut Sink) -> &mut DeviceTrack {
        self.current = ordinal.or(self.current);
        let device = self.current(sink);
        device.move_to(time, sink);
        if ordinal.is_some() {
            device.samples.identity.note_context();
        }
        device
    }

    fn visit_all(
        &mut self,
        time: Time,
        sink: &mut Sink,
        act: impl Fn(&mut DeviceTrack, &mut Sink),
    ) {
        for device in self.by_ordinal.values_mut() {
            device.move_to(time, sink);
            act(device, sink);
        }
    }

    fn apply_message(&mut self, message: Message, time: Time, sink: &mut Sink) {
        match message {
            Message::TorchFailure(reported) => {
                self.select(Some(reported.device), time, sink).apply_torch_failure(&reported, sink);
            }
            Message::TorchLimit(TorchLimit { device, allowed }) => {
                self.select(Some(device), time, sink).limit_torch(allowed);
            }
            Message::TorchHistory(history) => {
                for part in &history.devices {
                    self.select(Some(part.device), time, sink).apply_history(part, &history.stacks);
                }
            }
            Message::XlaFigures(XlaState { mut devices, .. }) => {
                // The fullest comes last, and so is current for an error that names no device.
                devices.sort_by_key(|figures| figures.bytes_in_use);
                for figures in devices {
                    self.select(Some(figures.device), time, sink).apply_xla_figures(figures);
                }
            }
            Message::Arrays(arrays) => {
                self.visit_all(time, sink, |device, sink| device.annotate(&arrays, sink));
            }
            Message::XlaStarts { is_tracked: false } => {
                self.select(None, time, sink).announce_unseen_xla();
            }
            Message::Attached(_) => self.visit_all(time, sink, DeviceTrack::hide_uses),
            Message::End => self.is_python_ending = true,
            // These are taken in as they arrive.
            Message::Note(_)
            | Message::Doubt(_)
            | Message::Error(_)
            | Message::Variables(_)
            | Message::Cells(_)
            | Message::Existing(_)
            | Message::Scanned
            | Message::TorchStarts { .. }
            | Message::XlaStarts { .. } => {}
        }
    }

    /// Takes in XLA's settings ahead of the queued events.
    pub fn note_xla_settings(&mut self, state: &XlaState, sink: &mut Sink) {
        for figures in &state.devices {
            let device = self.open(Some(figures.device), sink);
            device.note_xla_settings(figures.bytes_limit, state.preallocates, &state.fraction);
        }
    }

    /// Opens each GPU's track with what it held as we attached.
    pub fn begin_from(&mut self, existing: &ExistingMemory, time: Time, sink: &mut Sink) {
        if let Some(torch) = &existing.states.torch {
            self.shared.borrow_mut().torch_conf.clone_from(&torch.conf);
        }
        existing.states.xla.iter().for_each(|state| self.note_xla_settings(state, sink));
        for ordinal in existing.devices() {
            let device = self.open(Some(ordinal), sink);
            device.begin_from(existing.on(ordinal), time, sink);
            self.current = self.current.or(Some(ordinal));
        }
    }

    /// After an exec at that time, a new program has the process, and the old one's memory is gone.
    pub fn begin_again(&mut self, time: Time, sink: &mut Sink) {
        self.visit_all(time, sink, |device, sink| device.clear(sink));
        let found = Rc::clone(&self.shared.borrow().found);
        self.shared.replace(ProcessContext { found, ..ProcessContext::default() });
        self.is_python_ending = false;
    }

    /// Turns an item into events.
    pub fn apply(&mut self, time: Time, item: QueuedReport, sink: &mut Sink) {
        match item {
            QueuedReport::Call { .. } if self.is_python_ending => {}
            QueuedReport::Call { call, .. } if call.op == op::USE => {
                self.by_ordinal.values_mut().for_each(|device| device.apply_use(&call, sink));
            }
            QueuedReport::Call { call, .. } if matches!(call.op, op::UNMAP | op::CONTEXT_GONE) => {
                self.visit_all(time, sink, |device, _| device.apply_call(&call, false));
            }
            QueuedReport::Call { call, is_torchs } => {
                let device = self.select(Some(self.ordinal_for(&call)), time, sink);
                device.apply_call(&call, is_torchs);
                device.note_for_uses(&call, sink);
            }
            QueuedReport::Failure(failure) => {
                let ordinal = self.ordinal_for(&failure.call);
                self.select(Some(ordinal), time, sink).apply_failure(&failure, sink);
            }
            QueuedReport::Error(error) => {
                self.select(error.exception.device(), time, sink).apply_error(&error, sink);
            }
            QueuedReport::Gap(lost) => self.select(None, time, sink).mark_gap(lost),
            QueuedReport::Message(message) => self.apply_message(*message, time, sink),
        }
    }
}
