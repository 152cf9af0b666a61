//! Begins and ends tracing in a process that was started without it. Only the agent calls this.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpumem_protocol::attach::{AgentRequest, SUPERVISOR_LOCK};

use super::settings::{self, TraceSettings};
use super::{cupti, existing, gate, handshake, ranges, uses, writer};

const NAP: Duration = Duration::from_millis(20);
const CHECK_EVERY: Duration = Duration::from_millis(250);

/// Subscribing would load the driver, so that waits until the program has started CUDA itself.
static AWAITS_CUDA: AtomicBool = AtomicBool::new(false);

/// Returns whether there is a ring. The frameworks' events are held back until the gate is opened.
pub fn begin(settings: TraceSettings, traces: bool) -> bool {
    settings::replace(settings);
    gate::close();
    ranges::forget();
    AWAITS_CUDA.store(traces, Relaxed);
    writer::open_anew()
}

/// Starts to trace the driver's calls, if that is wanted and the program has started CUDA.
pub fn subscribe() {
    if AWAITS_CUDA.load(Relaxed) && existing::has_cuda_started() {
        AWAITS_CUDA.store(false, Relaxed);
        // Kernels may have been unloaded unseen since an earlier attachment.
        uses::forget_kernels();
        handshake::hello(super::trace_driver());
    }
}

/// Waits until there is something to do. If the supervisor has gone, this detaches at once, since the
/// GIL may be slow to come.
pub fn await_request() -> AgentRequest {
    let mut checked = Instant::now();
    while let Some(ring) = writer::ring() {
        let request = ring.take_request();
        if request != AgentRequest::Nothing {
            return request;
        }
        std::thread::sleep(NAP);
        if checked.elapsed() >= CHECK_EVERY {
            checked = Instant::now();
            if !settings::is_locked(SUPERVISOR_LOCK) {
                end();
            } else if AWAITS_CUDA.load(Relaxed) && existing::has_cuda_started() {
                return AgentRequest::Subscribe;
            }
        }
    }
    AgentRequest::End
}

/// Leaves the library inert. XLA's wrappers stay, and only test for the ring.
pub fn end() {
    cupti::unsubscribe();
    uses::stop();
    writer::close();
    gate::open();
}
