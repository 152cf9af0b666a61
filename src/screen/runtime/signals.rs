//! Ends the process after a signal, even while its main thread is stuck.

use std::sync::mpsc;
use std::time::Duration;

use gpumem_core::signal::exit_code;
use gpumem_formats::Recorder;

use crate::platform::{Signal, SignalListener};

/// The time allowed for cleanup before an exit. A pipe that nobody reads could block it for ever.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);

/// Calls `answer` on its own thread with the number of the first termination signal, even if the
/// calling thread is stuck. Those signals no longer end the process by themselves.
pub fn on_termination(answer: impl FnOnce(i32) + Send + 'static) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signals = runtime.block_on(async { SignalListener::ending() })?;
    std::thread::Builder::new().spawn(move || {
        if let Signal::End(number) = runtime.block_on(signals.next()) {
            answer(number);
        }
    })?;
    Ok(())
}

/// Runs `work` for at most `CLEANUP_TIMEOUT`, and then exits with the signal's exit code.
pub fn exit_after(number: i32, work: impl FnOnce() + Send + 'static) -> ! {
    let (working, done) = mpsc::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        work();
        drop(working);
    });
    let _ = done.recv_timeout(CLEANUP_TIMEOUT);
    std::process::exit(exit_code(number).into())
}

/// Makes a termination signal finish the recording before it ends a command that has no screen.
pub fn finish_on_signal(recorder: &Recorder) -> std::io::Result<()> {
    if recorder.is_recording() {
        let recorder = recorder.shared();
        on_termination(|number| exit_after(number, || drop(recorder)))?;
    }
    Ok(())
}
