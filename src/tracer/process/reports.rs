//! Acts on each record and message that a process reports, or queues it to become an event.

use std::fs;

use gpumem_core::model::{Coverage, Time, text};
use gpumem_driver::observe::process;
use gpumem_protocol::record::op;

use super::TracedProcess;
use crate::call::Call;
use crate::cupti::{INSTALL_ADVICE, explain_error};
use crate::exception::OomException;
use crate::folder::read_untrusted;
use crate::gpu_monitor::GpuMonitor;
use crate::message::Message;
use crate::queue::QueuedReport;
use crate::sink::Sink;

const CUPTI_SUCCESS: u64 = 0;
const NO_HOOK: &str = "Tensors were not traced: the Python hook did not load (python -I, -E or -S, \
    a replaced PYTHONPATH, or --no-python).";
const FRAMEWORK_LIBRARIES: [&str; 3] = ["libtorch_cuda", "xla_cuda_plugin", "jaxlib"];

impl TracedProcess {
    fn note_traced(&mut self) {
        self.devices.revise(|info| info.covers = Coverage::TRACED);
    }

    fn has_framework(&self) -> bool {
        let is_framework = |mapping: &process::Mapping| {
            FRAMEWORK_LIBRARIES.iter().any(|library| mapping.path.contains(library))
        };
        process::maps(self.pid).is_ok_and(|maps| maps.iter().any(is_framework))
    }

    fn hello(&mut self, call: &Call) {
        let is_traced = call.cupti_status() == CUPTI_SUCCESS;
        self.devices.shared.borrow_mut().is_driver_traced = is_traced;
        self.devices.shared.borrow_mut().tracks_uses = is_traced && call.tracks_uses();
        match call.cupti_status() {
            CUPTI_SUCCESS => self.note_traced(),
            op::SLOT_GIVEN_UP => {
                self.queue.push(call.time(), QueuedReport::Gap(None));
                self.note(
                    "The program's profiler took over CUPTI, so the driver's calls are \
                     missing from the gap on. A framework's own allocations are not.",
                );
            }
            op::SLOT_LEFT_FREE => self.note_untraced("--no-cupti was given"),
            op::NO_CUPTI => self.note_untraced(&format!("CUPTI was not found; {INSTALL_ADVICE}")),
            error => self.note_untraced(&explain_error(error)),
        }
        if call.has_hook() && !call.reads_python() {
            self.note(
                "The driver's calls have no Python stacks: only those of CPython 3.10 to 3.15 can \
                 be read.",
            );
        }
        self.lacks_hook = !call.has_hook() && self.has_framework();
        // Without the driver's calls, there is no telling whether it has any tensors.
        if self.lacks_hook && !self.devices.shared.borrow().is_driver_traced {
            self.note(NO_HOOK);
        }
    }

    fn read_message(&mut self, call: &Call, sink: &mut Sink) {
        let path = self.folder.join(format!("{}-{}.message", self.pid, call.handle()));
        let file = read_untrusted(&path).unwrap_or_default();
        let _ = fs::remove_file(path);
        let Some(message) = Message::read(&file) else {
            return self.note("A message from the Python hook could not be read.");
        };
        let time = call.time();
        self.existing.iter_mut().for_each(|existing| existing.note_message(&message));
        match message {
            Message::Existing(states) => {
                if let Some(existing) = &mut self.existing {
                    existing.states = states;
                }
                return;
            }
            Message::Attached(_) => {
                self.queue.push(time, QueuedReport::Message(Box::new(message)));
                return self.begin_from_existing(time, sink);
            }
            Message::Scanned => {
                self.owed_scans = self.owed_scans.saturating_sub(1);
                return;
            }
            Message::Cells(cells) => {
                for cell in cells {
                    let title = sink.add_cell(self.pid, &text::clean(&cell.title), cell.text);
                    self.devices.shared.borrow_mut().keys.cell_titles.insert(cell.file, title);
                }
                return;
            }
            Message::Note(note) => return self.note(&note),
            Message::Doubt(doubt) => {
                return self.note_dry_run(|notes| notes.doubts.push(text::clean(&doubt).into()));
            }
            Message::Variables(scan) => {
                self.variables = Some(scan);
                return;
            }
            Message::TorchFailure(reported) => {
                return self.queue.push_torch_failure(time, reported);
            }
            Message::Error(exception) => {
                if let Some(error) = OomException::of(exception) {
                    self.queue.push_error(time, error);
                }
                return;
            }
            Message::TorchStarts { ref conf, is_tracked } => {
                self.note_traced();
                self.devices.shared.borrow_mut().torch_conf = conf.clone();
                self.devices.shared.borrow_mut().tracks_uses &= is_tracked;
                self.owes_history = !is_tracked;
                self.queue.reports_late |= !is_tracked;
            }
            Message::XlaStarts { .. } => self.queue.reports_late = true,
            Message::XlaFigures(ref state) => {
                self.note_traced();
                self.devices.note_xla_settings(state, sink);
            }
            Message::End => self.owes_history = false,
            Message::TorchLimit(_) | Message::TorchHistory(_) | Message::Arrays(_) => {}
        }
        self.queue.push(time, QueuedReport::Message(Box::new(message)));
    }

    /// Opens the tracks with what was there, and names that without the usual delay.
    fn begin_from_existing(&mut self, time: Time, sink: &mut Sink) {
        let Some(existing) = self.existing.take() else { return };
        self.note_traced();
        if existing.devices().is_empty() {
            self.note("It held no GPU memory at the moment of attaching.");
        }
        self.devices.begin_from(&existing, self.queue.first_time().unwrap_or(time), sink);
        while let Some((time, item)) = self.queue.pop_early(time) {
            self.devices.apply(time, item, sink);
        }
    }

    pub(super) fn receive(&mut self, call: Call, monitor: &mut GpuMonitor, sink: &mut Sink) {
        if call.op == op::USE {
            return self.queue.push_call(call);
        }
        if self.existing.as_mut().is_some_and(|existing| existing.note_call(&call)) {
            return;
        }
        self.gpus.note_call(&call);
        match call.op {
            op::HELLO => return self.hello(&call),
            op::MESSAGE => return self.read_message(&call, sink),
            op::UUID => return,
            op::EXIT => {
                self.exit_code = Some(call.handle() as i32);
                return;
            }
            op::ALLOC | op::MANAGED | op::CREATE | op::POOL_ALLOC if self.lacks_hook => {
                self.lacks_hook = false;
                self.note(NO_HOOK);
            }
            _ => {}
        }
        // The track is opened now, so that the GPU is sampled while the call waits in the queue.
        if let Some(ordinal) = self.devices.named_by(&call) {
            self.devices.open(Some(ordinal), sink);
            self.gpus.note_use(ordinal, call.time());
        }
        if call.has_failed() {
            self.gpus.sample_after(call.time(), monitor, &mut self.devices);
            self.queue.push_failure(call);
        } else {
            self.queue.push_call(call);
        }
    }
}
