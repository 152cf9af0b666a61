//! Stops one thread of another process through ptrace, for as long as a few system calls take.
#![allow(unsafe_code)]

use std::io;
use std::time::{Duration, Instant};

use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::unistd::Pid;

/// A thread stops within microseconds, unless it is in the kernel and cannot be interrupted.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
const NAP: Duration = Duration::from_micros(20);
/// This is the status of the stop that `PTRACE_INTERRUPT` asks for.
const INTERRUPTED: i32 = libc::SIGTRAP | libc::PTRACE_EVENT_STOP << 8;

/// A thread that we have stopped, between two of its instructions or in a system call.
pub struct StoppedThread(Pid);

/// Returns the status of the thread's stop. It is not collected, so that the kernel still delivers a
/// signal that the thread has stopped for if we die.
fn await_stop(thread: Pid) -> Option<i32> {
    let began = Instant::now();
    while began.elapsed() < LONGEST_WAIT {
        let options = libc::WSTOPPED | libc::__WALL | libc::WNOWAIT | libc::WNOHANG;
        // SAFETY: zeros are a valid `siginfo_t`, which the kernel fills in as that of a SIGCHLD.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (libc::waitid(libc::P_PID, thread.as_raw() as u32, &mut info, options) == 0)
                .then_some(())?;
            if info.si_pid() != 0 {
                return Some(info.si_status());
            }
        }
        std::thread::sleep(NAP);
    }
    None
}

impl StoppedThread {
    /// Calls `work` while the thread is stopped. Returns `None` if it did not stop, or stopped for a
    /// signal.
    ///
    /// The tracer is a thread of ours that then ends, which is how the kernel lets go of a thread in
    /// any state. So the usual way out is the same as that after `kill -9`.
    pub fn with<T: Send>(
        thread: i32,
        work: impl FnOnce(&Self) -> io::Result<T> + Send,
    ) -> io::Result<Option<T>> {
        let thread = Pid::from_raw(thread);
        let trace = || {
            ptrace::seize(thread, ptrace::Options::empty())?;
            ptrace::interrupt(thread)?;
            if await_stop(thread) != Some(INTERRUPTED) {
                return Ok(None);
            }
            let result = work(&Self(thread));
            // The end of our thread would do this too, but only after `join` has returned.
            let _ = ptrace::detach(thread, None);
            result.map(Some)
        };
        std::thread::scope(|scope| {
            let tracer = std::thread::Builder::new().spawn_scoped(scope, trace)?;
            tracer.join().unwrap_or(Ok(None))
        })
    }

    pub fn registers(&self) -> io::Result<user_regs_struct> {
        Ok(ptrace::getregs(self.0)?)
    }

    pub fn set_registers(&self, registers: user_regs_struct) -> io::Result<()> {
        Ok(ptrace::setregs(self.0, registers)?)
    }

    fn exchange_mask(&self, request: libc::c_uint, mut mask: u64) -> io::Result<u64> {
        // SAFETY: both requests take the size of the kernel's signal set, and a pointer to one.
        let result = unsafe { libc::ptrace(request, self.0.as_raw(), size_of::<u64>(), &mut mask) };
        if result == 0 { Ok(mask) } else { Err(io::Error::last_os_error()) }
    }

    pub fn signal_mask(&self) -> io::Result<u64> {
        self.exchange_mask(libc::PTRACE_GETSIGMASK, 0)
    }

    pub fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        self.exchange_mask(libc::PTRACE_SETSIGMASK, mask).map(drop)
    }
}
