//! Starts a worker process and exchanges requests and replies with it, from the parent's side.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gpumem_core::model::ProcessEnd;

use super::WorkerStartError;
use super::worker::{SUBCOMMAND, WorkerReply, WorkerRequest};
use crate::{Call, DriverError, Result, platform};

/// How often a wait checks for an interrupt. It is short enough to feel immediate.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A shared flag with which another thread can abandon a CUDA worker that is stuck in a call.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn set(&self, raised: bool) {
        self.0.store(raised, Ordering::Relaxed);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Forwards the worker's replies until either end closes. Other lines were printed by a library,
/// and are skipped.
fn forward_replies(output: ChildStdout, sender: &Sender<WorkerReply>) {
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let Ok(reply) = serde_json::from_slice(&line) else { continue };
        if sender.send(reply).is_err() {
            return;
        }
    }
}

/// The parent's handle to a CUDA worker process. Dropping it kills the worker.
pub(super) struct WorkerProcess {
    child: Child,
    replies: Receiver<WorkerReply>,
    pub interrupt: Interrupt,
    pub call_time: Duration,
    pub driver_version: i32,
}

impl WorkerProcess {
    /// Starts a worker. It dies when the calling *thread* ends, so call this from a long-lived
    /// thread.
    pub fn spawn(visible: Option<&str>, interrupt: Interrupt) -> Result<Self, WorkerStartError> {
        let program = platform::own_program().map_err(WorkerStartError::Spawn)?;
        let mut command = Command::new(program);
        command.args([SUBCOMMAND, &std::process::id().to_string()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        if let Some(device) = visible {
            command.env("CUDA_VISIBLE_DEVICES", device);
        }
        platform::set_title(&mut command, "gpumem-tui");
        let mut child = command.spawn().map_err(WorkerStartError::Spawn)?;
        let (sender, replies) = mpsc::channel();
        if let Some(output) = child.stdout.take() {
            let forward = move || forward_replies(output, &sender);
            std::thread::Builder::new().spawn(forward).map_err(WorkerStartError::Spawn)?;
        }
        let mut worker =
            Self { child, replies, interrupt, call_time: Duration::ZERO, driver_version: 0 };
        match worker.receive().map_err(WorkerStartError::WorkerGone)? {
            WorkerReply::Loaded(version) => worker.driver_version = version?,
            _ => return Err(WorkerStartError::UnexpectedAnswer),
        }
        Ok(worker)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn exit_status(&mut self) -> Option<ProcessEnd> {
        self.child.try_wait().ok().flatten().map(|status| ProcessEnd::WorkerDied(status.into()))
    }

    /// Stops the worker, and returns the error that says how it ended.
    fn stop_with_error(&mut self) -> DriverError {
        self.stop();
        let reason = self.exit_status().map(|death| death.to_string());
        DriverError::WorkerGone(reason.unwrap_or_else(|| "the worker process died".into()))
    }

    /// Kills and reaps the worker. In exclusive compute mode the next worker cannot start until
    /// this one is gone.
    fn stop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn receive(&mut self) -> Result<WorkerReply> {
        loop {
            match self.replies.recv_timeout(POLL_INTERVAL) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Timeout) if !self.interrupt.is_raised() => {}
                Err(_) => return Err(self.stop_with_error()),
            }
        }
    }

    pub fn request(&mut self, request: &WorkerRequest) -> Result<WorkerReply> {
        let line = serde_json::to_string(request).unwrap_or_default() + "\n";
        match self.child.stdin.as_mut().map(|input| input.write_all(line.as_bytes())) {
            Some(Ok(())) => self.receive(),
            _ => Err(self.stop_with_error()),
        }
    }

    /// Sends a request whose reply is a number, and adds its duration to `call_time`.
    pub fn perform(&mut self, request: &WorkerRequest) -> Result<u64> {
        let WorkerReply::Done(result, duration) = self.request(request)? else {
            return Err(self.stop_with_error());
        };
        self.call_time += duration;
        result
    }

    pub fn call(&mut self, call: Call) -> Result<u64> {
        self.perform(&WorkerRequest::Call(call))
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.stop();
    }
}
