//! The operating-system services that the screen needs, with one interface for all systems.

pub use system::*;

/// A signal that the screen handles: a request to exit or to suspend.
#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    /// The signal with this number asks the process to end.
    End(i32),
    Suspend,
}

/// Lowers the calling thread's priority, so that the threads that handle keys come first. Only
/// Linux can do that for one thread, and a failure is harmless.
pub fn lower_thread_priority() {
    // At this niceness a thread gets about a tenth of a core that it shares with another.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

#[cfg(unix)]
mod system {
    use std::io;
    use std::task::Poll;

    use gpumem_driver::observe::process::is_signal_ignored;
    use tokio::signal::unix::{self, SignalKind};

    use super::Signal;

    /// A listener for signals, which then no longer have their default effect.
    pub struct SignalListener(Vec<(i32, unix::Signal)>);

    /// Returns the usual termination signals, and those with which a scheduler ends a job.
    fn ending() -> impl Iterator<Item = i32> {
        let of_schedulers = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGXCPU];
        gpumem_core::signal::TERMINATING.into_iter().chain(of_schedulers)
    }

    impl SignalListener {
        fn of(numbers: impl Iterator<Item = i32>) -> io::Result<Self> {
            let listen = |number| Ok((number, unix::signal(SignalKind::from_raw(number))?));
            numbers.map(listen).collect::<Result<_, _>>().map(Self)
        }

        pub fn new() -> io::Result<Self> {
            Self::of(ending().chain([libc::SIGTSTP]))
        }

        /// Listens only for the signals that would end this process.
        pub(crate) fn ending() -> io::Result<Self> {
            Self::of(ending().filter(|&number| !is_signal_ignored(number)))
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

    /// Stops the process, and returns when the shell continues it. The whole process group stops,
    /// so that `cargo run` also returns to the prompt.
    pub fn suspend() {
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(0), nix::sys::signal::SIGSTOP);
    }

    /// Enables reports of clicks, drags and the wheel only. Reporting every movement would keep a
    /// slow connection busy.
    pub const ENABLE_MOUSE: crossterm::style::Print<&str> =
        crossterm::style::Print("\x1b[?1000h\x1b[?1002h\x1b[?1006h");
}

#[cfg(not(unix))]
mod system {
    use std::io;

    use super::Signal;

    /// A listener for Ctrl-C.
    pub struct SignalListener;

    impl SignalListener {
        pub fn new() -> io::Result<Self> {
            Ok(Self)
        }

        pub(crate) fn ending() -> io::Result<Self> {
            Ok(Self)
        }

        pub async fn next(&mut self) -> Signal {
            const SIGINT: i32 = 2;
            let _ = tokio::signal::ctrl_c().await;
            Signal::End(SIGINT)
        }
    }

    pub fn suspend() {}

    pub use crossterm::event::EnableMouseCapture as ENABLE_MOUSE;
}
