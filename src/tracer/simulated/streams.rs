//! Simulates streams, events and the capture of graphs. All work is done as soon as it is queued.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::time::Instant;

use crate::abi::{INVALID_VALUE, Out, SUCCESS, Status, checked, locked, new_handle};
use crate::cupti::traced;
use crate::runtime::{noted, take_for_driver};

/// These are the lowest and the highest priority of a stream.
const PRIORITIES: (c_int, c_int) = (0, -5);
/// PyTorch's pool of 128 streams takes 70 MiB on an H100. It never destroys them.
const STREAM_SIZE: u64 = (70 << 20) / 128;
/// Programs divide by an elapsed time, so none is shorter than this many milliseconds.
const LEAST_ELAPSED: f32 = 0.001;

/// When an event was last recorded, and the graph that its stream was then being captured into.
#[derive(Clone, Copy)]
struct RecordedEvent {
    time: Instant,
    capture: Option<u64>,
}

/// This has the graph that each stream is being captured into.
static CAPTURES: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
static EVENTS: Mutex<BTreeMap<u64, RecordedEvent>> = Mutex::new(BTreeMap::new());

fn capture_of(stream: u64) -> Option<u64> {
    locked(&CAPTURES).get(&stream).copied()
}

#[unsafe(no_mangle)]
pub extern "C" fn cudaStreamCreate(stream: Out<u64>) -> Status {
    stream.set_ok(checked(take_for_driver(STREAM_SIZE)).map(|()| new_handle()))
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceGetStreamPriorityRange(lowest: Out<c_int>, highest: Out<c_int>) -> Status {
    lowest.set(PRIORITIES.0);
    highest.set(PRIORITIES.1)
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamGetPriority(_stream: u64, priority: Out<c_int>) -> Status {
    priority.set(PRIORITIES.0)
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamSynchronize(stream: u64) -> Status {
    traced("cuStreamSynchronize", &[stream], || SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cudaLaunchHostFunc(_stream: u64, function: extern "C" fn(u64), data: u64) -> Status {
    function(data);
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn cudaEventRecord(event: u64, stream: u64) -> Status {
    let recorded = RecordedEvent { time: Instant::now(), capture: capture_of(stream) };
    locked(&EVENTS).insert(event, recorded);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaEventDestroy(event: u64) -> Status {
    locked(&EVENTS).remove(&event);
    SUCCESS
}

/// The time is the host's, since the device does no work.
#[unsafe(no_mangle)]
pub extern "C" fn cudaEventElapsedTime(milliseconds: Out<f32>, start: u64, end: u64) -> Status {
    let events = locked(&EVENTS);
    let elapsed = events.get(&start).zip(events.get(&end)).map(|(start, end)| {
        (end.time.saturating_duration_since(start.time).as_secs_f32() * 1e3).max(LEAST_ELAPSED)
    });
    noted(milliseconds.set_ok(elapsed.ok_or(INVALID_VALUE)))
}

/// A stream that waits for an event of a capture joins that capture.
#[unsafe(no_mangle)]
extern "C" fn cudaStreamWaitEvent(stream: u64, event: u64) -> Status {
    let graph = locked(&EVENTS).get(&event).and_then(|event| event.capture);
    let mut captures = locked(&CAPTURES);
    if let Some(graph) = graph.filter(|graph| captures.values().any(|open| open == graph)) {
        captures.insert(stream, graph);
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamBeginCapture(stream: u64) -> Status {
    locked(&CAPTURES).insert(stream, new_handle());
    traced("cuStreamBeginCapture_v2", &[stream], || SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamEndCapture(stream: u64, graph: Out<u64>) -> Status {
    let ended = capture_of(stream);
    locked(&CAPTURES).retain(|_, open| Some(*open) != ended);
    let parameters = [stream, graph.address()];
    noted(traced("cuStreamEndCapture", &parameters, || graph.set_ok(ended.ok_or(INVALID_VALUE))))
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamIsCapturing(stream: u64, is_capturing: Out<c_int>) -> Status {
    is_capturing.set(capture_of(stream).is_some().into())
}

#[unsafe(no_mangle)]
pub extern "C" fn cudaStreamGetCaptureInfo(
    stream: u64,
    is_capturing: Out<c_int>,
    id: Out<u64>,
    graph: Out<u64>,
) -> Status {
    id.set(capture_of(stream).unwrap_or(0));
    graph.set(capture_of(stream).unwrap_or(0));
    cudaStreamIsCapturing(stream, is_capturing)
}

/// PyTorch warns of a graph that has no node.
#[unsafe(no_mangle)]
extern "C" fn cudaGraphGetNodes(_graph: u64, first: Out<u64>, count: Out<u64>) -> Status {
    first.set(new_handle());
    count.set(1)
}

#[unsafe(no_mangle)]
extern "C" fn cudaGraphLaunch(executable: u64, stream: u64) -> Status {
    traced("cuGraphLaunch", &[executable, stream], || SUCCESS)
}
