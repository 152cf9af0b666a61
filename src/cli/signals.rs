//! The signals that the screen answers, and those that end a recording.

use std::sync::mpsc;
use std::time::Duration;

/// A shell reports a death by signal as this plus its number.
const SIGNALLED: u8 = 128;
/// The time allowed for work before an exit. A pipe that nobody reads could block it for ever.
const LAST_WORK: Duration = Duration::from_secs(3);

/// What a shell expects of a program that this signal ended.
pub fn status(number: i32) -> u8 {
    SIGNALLED + number as u8
}

/// Calls `answer` on a thread of its own, with the number of the first signal that ends a program.
/// It works while the calling thread is stuck. Those signals no longer end this process.
pub fn on_end(answer: impl FnOnce(i32) + Send + 'static) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signals = runtime.block_on(async { Signals::ending() })?;
    std::thread::Builder::new().spawn(move || {
        if let Signal::End(number) = runtime.block_on(signals.next()) {
            answer(number);
        }
    })?;
    Ok(())
}

/// Does `work`, unless that takes too long, and exits for the signal.
pub fn exit_after(number: i32, work: impl FnOnce() + Send + 'static) -> ! {
    let (working, done) = mpsc::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        work();
        drop(working);
    });
    let _ = done.recv_timeout(LAST_WORK);
    std::process::exit(status(number).into())
}

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(unix), allow(dead_code))]
pub enum Signal {
    /// With its number.
    End(i32),
    Suspend,
}

#[cfg(unix)]
mod unix {
    use std::task::Poll;

    use gpumem_driver::observe::process::is_signal_ignored;
    use tokio::signal::unix::{SignalKind, signal};

    use super::Signal;

    pub struct Signals(Vec<(i32, tokio::signal::unix::Signal)>);

    const ENDING: [i32; 8] = [
        libc::SIGTERM,
        libc::SIGINT,
        libc::SIGHUP,
        libc::SIGQUIT,
        libc::SIGUSR1,
        libc::SIGUSR2,
        libc::SIGALRM,
        libc::SIGXCPU,
    ];

    impl Signals {
        fn of(numbers: impl Iterator<Item = i32>) -> std::io::Result<Self> {
            numbers
                .map(|number| Ok((number, signal(SignalKind::from_raw(number))?)))
                .collect::<Result<_, _>>()
                .map(Self)
        }

        pub fn new() -> std::io::Result<Self> {
            Self::of(ENDING.into_iter().chain([libc::SIGTSTP]))
        }

        /// Only those that would end this process.
        pub(super) fn ending() -> std::io::Result<Self> {
            Self::of(ENDING.into_iter().filter(|&number| !is_signal_ignored(number)))
        }

        pub async fn next(&mut self) -> Signal {
            let arrived = std::future::poll_fn(|context| {
                for (number, stream) in &mut self.0 {
                    if stream.poll_recv(context).is_ready() {
                        return Poll::Ready(*number);
                    }
                }
                Poll::Pending
            });
            match arrived.await {
                libc::SIGTSTP => Signal::Suspend,
                number => Signal::End(number),
            }
        }
    }

    /// Returns when the shell continues us. The whole group stops, so that `cargo run` gives the
    /// prompt back too.
    pub fn stop() {
        let _ = nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(0),
            nix::sys::signal::Signal::SIGSTOP,
        );
    }
}

#[cfg(unix)]
pub use unix::{Signals, stop};

#[cfg(not(unix))]
pub struct Signals;

#[cfg(not(unix))]
impl Signals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self)
    }

    fn ending() -> std::io::Result<Self> {
        Ok(Self)
    }

    pub async fn next(&mut self) -> Signal {
        const SIGINT: i32 = 2;
        let _ = tokio::signal::ctrl_c().await;
        Signal::End(SIGINT)
    }
}

#[cfg(not(unix))]
pub fn stop() {}
